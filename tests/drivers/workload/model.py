"""Workloads, which the daemon judges by their pods. Here Ready does mean caught up."""

import itertools
from collections.abc import Iterator

from nodeevictor.kube.client import Json
from nodeevictor.model.holds import Reason
from tests.simulation.cluster import Disk, Machine, Pod
from tests.simulation.databases.base import Database, Fate, Setting, owner_reference
from tests.simulation.databases.stateful import Stateful
from tests.simulation.scenario import DatabasePlan


def _over_allowance(database: Database, down: int) -> str:
    """What the policy allows, or else the most that the user's PDB has ever allowed, or one."""
    plan = database.plan
    allowed = (
        plan.policy.get("maxUnavailable") or (database.budget or {}).get("maxUnavailable") or 1
    )
    return f"{down} are down already, and {allowed} may be" if down >= allowed else ""


class StatefulWorkload(Stateful):
    ready_at_start = False
    reading_age = 5
    is_read_from_pods = True

    def driver_section(self) -> Json:
        if self.plan.sets > 1:
            return {"workload": {"selector": {"matchLabels": self.labels}}}
        return {"workload": {"kind": "StatefulSet", "name": self.name}}

    def shortage_without(self, pod: Pod) -> str:
        return _over_allowance(self, len(self.absentees()))

    def can_rebuild(self, healthy: int) -> bool:
        return "strategy" in self.plan.policy and super().can_rebuild(healthy)

    def obstacles(self, machine: Machine, fate: Fate) -> Iterator[Reason]:
        yield from super().obstacles(machine, fate)
        if "strategy" not in self.plan.policy and self.dies_on(machine, fate):
            yield Reason.NO_SAFE_STRATEGY


class Deployment(Database):
    ready_at_start = False
    reading_age = 5
    floor = 0
    is_read_from_pods = True

    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self._numbers = itertools.count()
        self._ready_at: dict[Pod, float] = {}  # of those that run

    def install(self) -> None:
        super().install()
        spec = {
            "replicas": self.plan.size,
            "selector": {"matchLabels": self.labels},
            "template": {"metadata": {"labels": self.labels}},
        }
        self.store.create("deployments", self.name, {"metadata": {"name": self.name}, "spec": spec})

    def driver_section(self) -> Json:
        return {"workload": {"kind": "Deployment", "name": self.name}}

    def tick(self) -> None:
        for pod, at in self._ready_at.items():
            self.cluster.set_ready(pod, self.loop.now >= at)
        for _ in range(self.plan.size - sum(not pod.is_terminating for pod in self.pods())):
            metadata = {
                "name": f"{self.name}-v1-{next(self._numbers)}",
                "labels": self.labels | {"pod-template-hash": "v1"},
                "ownerReferences": [owner_reference("ReplicaSet", f"{self.name}-v1")],
            }
            self.store.create("pods", self.name, {"metadata": metadata, "spec": {}})

    def started(self, pod: Pod) -> None:
        self._ready_at[pod] = self.loop.now + min(self.plan.copy_seconds, 4)

    def stopped(self, pod: Pod) -> None:
        del self._ready_at[pod]

    def crash(self, pod: Pod, seconds: float, *, wipes: bool) -> None:
        self._ready_at[pod] = self.loop.now + seconds
        self.cluster.set_ready(pod, False)

    def is_whole(self) -> bool:
        return sum(map(self.serves, self._ready_at)) == self.plan.size

    def serves(self, pod: Pod) -> bool:
        return pod.is_running and pod.is_ready

    def absentees(self) -> dict[str, set[str]]:
        """Only a pod that has served belongs to a zone. Its stand-in may be anywhere."""
        failed = (p for p in self.pods() if p.name in self.hurt_at and not self.serves(p))
        return {pod.name: {self.zone_of(pod)} for pod in failed if not pod.is_terminating}

    def members_down(self) -> set[str]:
        return set() if self.is_whole() else {f"a replica of {self.name}"}

    def shortage_without(self, pod: Pod) -> str:
        return _over_allowance(self, self.plan.size - sum(map(self.serves, self._ready_at)))

    def copies_without(self, disk: Disk) -> int | None:
        return None


KINDS = {"statefulset": StatefulWorkload, "deployment": Deployment}
CONTRACT_PLAN = {"kind": "statefulset", "copies": 4, "excludes": False}
