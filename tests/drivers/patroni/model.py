"""PostgreSQL under Patroni: every member holds everything, and one of them leads."""

from collections.abc import Mapping

from nodeevictor.kube.client import Json
from tests.simulation.cluster import Pod
from tests.simulation.databases.base import Setting
from tests.simulation.databases.stateful import Member, Stateful
from tests.simulation.scenario import DatabasePlan

_POSITION = 2**32


class Patroni(Stateful):
    reading_age = 6

    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self.labels = {"cluster-name": plan.name}
        self._is_synchronous = self.rng.random() < 0.4

    def driver_section(self) -> Json:
        return {"patroni": {"cluster": self.name}}

    def answer(self, pod: Pod, path: str, query: Mapping[str, str], order: Json | None) -> Json:
        member = self.members[pod.name]
        if not self.is_alive(member):
            raise ConnectionRefusedError
        if order:
            self._switch_over(self.members[order["leader"]], self.members[order["candidate"]])
            return {}
        if path == "/config":
            return {"synchronous_mode": self._is_synchronous}
        return self._status(member)

    def leads(self, pod: Pod) -> bool:
        return self.leader is self.members[pod.name]

    def _switch_over(self, leader: Member, candidate: Member) -> None:
        if leader is not self.leader or not self.is_healthy(candidate):
            raise ValueError("switchover is not possible")
        self.leader = candidate
        self.journal.note(f"{candidate.name} takes over from {leader.name}")
        self.journal.reach("a Patroni switchover")

    def _status(self, member: Member) -> Json:
        if not member.holds:
            return {"state": "creating replica", "patroni": {"name": member.name}}
        replicas = [
            each
            for each in self.members.values()
            if each is not self.leader and self.is_alive(each) and each.holds
        ]
        standby = next(filter(self.is_healthy, replicas), None) if self._is_synchronous else None
        status: Json = {
            "state": "running",
            "timeline": 1,
            "database_system_identifier": self.name,
            "patroni": {"name": member.name},
        }
        if member is self.leader:
            senders = [
                {
                    "application_name": each.name,
                    "state": "streaming",
                    "sync_state": "sync" if each is standby else "async",
                }
                for each in replicas
            ]
            return status | {
                "role": "primary",
                "xlog": {"location": _POSITION},
                "replication": senders,
            }
        return status | {
            "role": "replica",
            "xlog": {"replayed_location": _POSITION if self.is_healthy(member) else _POSITION // 2},
            "replication_state": "streaming",
            "sync_standby": member is standby,
        }


KINDS = {"patroni": Patroni}
CONTRACT_PLAN = {"kind": "patroni", "copies": 4, "excludes": False}
