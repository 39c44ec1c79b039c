"""etcd: every member holds everything, and only a majority can elect a leader or commit."""

from collections.abc import Mapping

from nodeevictor.kube.client import Json
from tests.simulation.cluster import Pod
from tests.simulation.databases.base import Setting
from tests.simulation.databases.stateful import Member, Stateful
from tests.simulation.scenario import DatabasePlan

_INDEX = 1_000_000


class Etcd(Stateful):
    """A member with an empty disk rejoins by itself, and is a learner until it has the data."""

    reading_age = 8

    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self.floor = plan.size // 2 + 1
        self._ids = {name: str(100 + n) for n, name in enumerate(self.members)}

    def driver_section(self) -> Json:
        return {"etcd": {"matchLabels": self.labels, "rejoinsWhenEmpty": True}}

    def answer(self, pod: Pod, path: str, query: Mapping[str, str], order: Json | None) -> Json:
        member = self.members[pod.name]
        if not self.is_alive(member):
            raise ConnectionRefusedError
        if order:
            self._transfer(member, order["targetID"])
            return {}
        if path.endswith("/status"):
            return self._status(member)
        if path.endswith("/list"):
            listed = [
                {"ID": self._ids[name], "name": name, "isLearner": not each.holds}
                for name, each in self.members.items()
            ]
            return {"members": listed}
        if not (self.leader and self._has_quorum() and self.is_healthy(member)):
            raise ValueError("etcdserver: request timed out")
        return {}

    def leads(self, pod: Pod) -> bool:
        return self.leader is self.members[pod.name]

    def shortage_without(self, pod: Pod) -> str:
        voting = [m for m in self.members.values() if m.name != pod.name and self._votes(m)]
        return "" if len(voting) >= self.floor else "no majority would be left"

    def _votes(self, member: Member) -> bool:
        return self.is_alive(member) and bool(member.holds)

    def _has_quorum(self) -> bool:
        return sum(map(self._votes, self.members.values())) >= self.floor

    def _elect(self) -> None:
        if self._has_quorum():
            super()._elect()
        else:
            self.leader = None

    def _transfer(self, leader: Member, target_id: str) -> None:
        (target,) = (self.members[name] for name, each in self._ids.items() if each == target_id)
        if leader is not self.leader or not self.is_healthy(target):
            raise ValueError("etcdserver: not leader, or bad leader transferee")
        self.leader = target
        self.journal.note(f"{target.name} takes over from {leader.name}")

    def _status(self, member: Member) -> Json:
        status = {
            "header": {"cluster_id": "1", "member_id": self._ids[member.name]},
            "raftIndex": str(_INDEX),
            "raftAppliedIndex": str(_INDEX if self.is_healthy(member) else _INDEX // 2),
            "isLearner": not member.holds,
        }
        return status | ({"leader": self._ids[self.leader.name]} if self.leader else {})


KINDS = {"etcd": Etcd}
CONTRACT_PLAN = {"kind": "etcd", "size": 5, "copies": 5, "excludes": False}
