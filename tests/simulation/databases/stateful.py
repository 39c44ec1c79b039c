"""A StatefulSet whose members copy shards from one another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from nodeevictor.kube.client import Json
from nodeevictor.lab.machines import volumes
from nodeevictor.model.holds import Reason
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import CLAIMS, Disk, Machine, Pod
from tests.simulation.databases.base import Database, Fate, Setting, owner_reference
from tests.simulation.scenario import DatabasePlan, Volume

_ELECTION_SECONDS = 3
_CLEANER_WAITS = 4


@dataclass(eq=False, slots=True)
class Member:
    name: str
    owns: set[int]  # the shards that it should hold
    pod: Pod | None = None  # while it runs
    disk: Disk | None = None
    down_until: float = 0
    behind_until: float = 0
    copied: int = 0  # seconds spent on the shards that it lacks
    zones: set[str] = field(default_factory=set)  # where it has been since it was last sound
    stranded_for: int = 0

    @property
    def set_name(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def holds(self) -> set[int]:
        return self.disk.shards if self.disk and self.disk.exists else set()


class Stateful(Database):
    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self.shards = range(1 if plan.copies == plan.size else plan.size)
        sets = [f"{plan.name}-r{n}" for n in range(plan.sets)] if plan.sets > 1 else [plan.name]
        names = (f"{sets[n % plan.sets]}-{n // plan.sets}" for n in range(plan.size))
        self.members = {
            name: Member(name, {s for s in self.shards if (n - s) % plan.size < plan.copies})
            for n, name in enumerate(names)
        }
        self.floor = max(1, min(2, plan.size - 1))
        self.leader: Member | None = None
        self._leaderless_for = 0

    def install(self) -> None:
        super().install()
        for name, replicas in Counter(each.set_name for each in self.members.values()).items():
            self._create_set(name, replicas)

    def _labels_of(self, set_name: str) -> dict[str, str]:
        return self.labels | ({"rack": set_name} if self.plan.sets > 1 else {})

    def _create_set(self, name: str, replicas: int) -> None:
        template: Json = {"metadata": {"labels": self._labels_of(name)}, "spec": {}}
        spec: Json = {
            "replicas": replicas,
            "selector": {"matchLabels": self._labels_of(name)},
            "podManagementPolicy": "Parallel",
            "template": template,
        }
        if self.plan.volume is Volume.EPHEMERAL:
            template["spec"] = {"volumes": [{"name": "data", "ephemeral": {}}]}
        else:
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
        self.store.create("statefulsets", self.name, {"metadata": {"name": name}, "spec": spec})

    def is_alive(self, member: Member) -> bool:
        return member.pod is not None and self.loop.now >= member.down_until

    def is_healthy(self, member: Member) -> bool:
        is_current = self.loop.now >= member.behind_until
        return self.is_alive(member) and is_current and member.owns <= member.holds

    def is_needed(self, member: Member) -> bool:
        return True

    def tick(self) -> None:
        for member in self.members.values():
            self._keep_pod(member)
            if self.is_healthy(member):
                assert member.pod
                member.zones = {self.zone_of(member.pod)}
            elif self.is_alive(member) and member.owns - member.holds:
                self._copy(member)
            if member.pod and not self.ready_at_start:
                self.cluster.set_ready(member.pod, self.is_healthy(member))
        self._elect()

    def started(self, pod: Pod) -> None:
        member = self.members[pod.name]
        assert pod.disk
        if member.disk is None:
            pod.disk.shards = set(member.owns)  # the run begins with a database that is whole
        else:
            member.behind_until = self.loop.now + self.rng.choice((0, 1, 3))
        member.pod, member.disk, member.copied, member.down_until = pod, pod.disk, 0, 0
        member.zones.add(self.zone_of(pod))

    def stopped(self, pod: Pod) -> None:
        self.members[pod.name].pod = None

    def crash(self, pod: Pod, seconds: float, *, wipes: bool) -> None:
        member = self.members[pod.name]
        member.down_until = self.loop.now + seconds
        if wipes:
            member.holds.clear()
        if not self.ready_at_start:
            self.cluster.set_ready(pod, False)

    def is_whole(self) -> bool:
        return all(map(self.is_healthy, self.members.values())) and self.leader is not None

    def is_down_for_a_mark(self) -> bool:
        members = self.members.values()
        pinned = {s for m in members if m.disk and m.disk.is_pinning for s in m.holds}
        in_reach = {s for m in members if self.is_alive(m) for s in m.holds}
        return bool(pinned - in_reach)

    def serves(self, pod: Pod) -> bool:
        member = self.members[pod.name]
        return member.pod is pod and self.is_healthy(member) and self.is_needed(member)

    def absentees(self) -> dict[str, set[str]]:
        return {
            name: member.zones | ({self.zone_of(pod)} if pod else set())
            for name, member in self.members.items()
            if self.is_needed(member) and not self.is_healthy(member)
            for pod in [self.cluster.pods.get((self.name, name))]
        }

    def members_down(self) -> set[str]:
        """One that was emptied counts too: the StatefulSet wants it, and the next drain waits."""
        return set(self.absentees()) | {name for name, m in self.members.items() if not m.pod}

    def shortage_without(self, pod: Pod) -> str:
        others = [m for m in self.members.values() if m.name != pod.name and self.is_alive(m)]
        for shard in sorted(self.members[pod.name].holds):
            if not any(shard in other.holds for other in others):
                return f"no other running member has shard {shard}"
        return ""

    def copies_without(self, disk: Disk) -> int | None:
        others = [m.holds for m in self.members.values() if m.disk is not disk]
        return min((sum(shard in held for held in others) for shard in disk.shards), default=None)

    def obstacles(self, machine: Machine, fate: Fate) -> Iterator[Reason]:
        yield from super().obstacles(machine, fate)
        if sum(pod in self.pods() for pod in machine.pods) > 1 and self.plan.size == 2:
            yield Reason.LAST_COPY

    def dies_on(self, machine: Machine, fate: Fate) -> bool:
        """A budget does not tell who is asking, so under gate: Budget kured is not known."""
        may_destroy = fate.destroys or not self.uses_webhook
        return any(
            disk.namespace == self.name and disk.exists and (may_destroy or disk.dies_with_pod)
            for disk in machine.disks
        )

    def _copy(self, member: Member) -> None:
        sources = [m.holds for m in self.members.values() if self.is_alive(m)]
        lacking = member.owns - member.holds
        lost = {s for s in lacking if not any(s in m.holds for m in self.members.values())}
        if lost:  # the checks have judged that loss, and the run should still come to its end
            self.journal.reach("a shard restored from a backup")
        within_reach = lost | {s for s in lacking if any(s in held for held in sources)}
        member.copied += bool(within_reach)
        if member.copied >= self.plan.copy_seconds:
            member.holds.update(within_reach)
            member.copied = 0

    def _elect(self) -> None:
        if self.leader and self.is_healthy(self.leader) and self.is_needed(self.leader):
            return
        self._leaderless_for = 1 if self.leader else self._leaderless_for + 1
        self.leader = None
        healthy = [m for m in self.members.values() if self.is_healthy(m) and self.is_needed(m)]
        if healthy and self._leaderless_for >= _ELECTION_SECONDS:
            self.leader = self.rng.choice(healthy)
            self.hurt("the leadership")

    def _keep_pod(self, member: Member) -> None:
        """The StatefulSet's controller, and the cleaner that a user without deleteClaims runs."""
        claim = f"data-{member.name}"
        if (self.name, member.name) in self.cluster.pods:
            disk = self.cluster.disks.get((self.name, claim))
            is_stranded = disk is not None and not disk.exists
            member.stranded_for = member.stranded_for + 1 if is_stranded else 0
            is_due = self.has_cleaner and member.stranded_for > _CLEANER_WAITS
            if disk and is_due and not self._daemon_deletes_claim(disk):
                self.api.delete(Caller("cleaner"), Target(CLAIMS, self.name, claim), {})
            if member.pod or self.plan.volume is Volume.EPHEMERAL:
                return
            self._keep_claim(claim)
            return
        volume: Json = {"name": "data", "ephemeral": {}}
        if self.plan.volume is not Volume.EPHEMERAL:
            volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim}}
            self._keep_claim(claim)
        owners = [owner_reference("StatefulSet", member.set_name)]
        labels = self._labels_of(member.set_name)
        metadata = {"name": member.name, "labels": labels, "ownerReferences": owners}
        self.store.create("pods", self.name, {"metadata": metadata, "spec": {"volumes": [volume]}})

    def _daemon_deletes_claim(self, disk: Disk) -> bool:
        """It does only while enough other copies are proven, and a person does the rest."""
        healthy = sum(self.is_healthy(m) and self.is_needed(m) for m in self.members.values())
        may_delete = self.plan.delete_claims
        if may_delete is None:
            may_delete = disk.is_given_up
        return may_delete and self.can_rebuild(healthy)

    def can_rebuild(self, healthy: int) -> bool:
        return healthy >= self.floor

    def _keep_claim(self, name: str) -> None:
        if self.store.get(CLAIMS, self.name, name) is None:
            spec = {
                "storageClassName": volumes.LOCAL if self.plan.volume is Volume.LOCAL else "ebs"
            }
            self.store.create(CLAIMS, self.name, {"metadata": {"name": name}, "spec": spec})
