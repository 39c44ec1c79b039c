"""PostgreSQL under CloudNativePG: bare pods, and an operator that moves the primary by itself."""

import base64
from collections.abc import Mapping

from nodeevictor.kube import certificates
from nodeevictor.kube.client import Json
from nodeevictor.lab.machines import volumes
from tests.simulation import budgets
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import CLAIMS, Pod
from tests.simulation.databases.base import Database, Setting, owner_reference
from tests.simulation.databases.stateful import Member, Stateful
from tests.simulation.scenario import DatabasePlan, Volume

_AUTHORITY = base64.b64encode(certificates.new_authority("operator").certificate).decode()
_ROLE = "cnpg.io/instanceRole"
_FAILOVER_SECONDS = 3
_PERSON_WAITS = 6


class CloudNativePG(Stateful):
    """A replica is Ready whether or not it streams. A new instance's pod stands for its Job too."""

    reading_age = 6

    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self.labels = {"cnpg.io/cluster": self.name, "cnpg.io/podRole": "instance"}
        # A user who brings a PDB turns the operator's off.
        self.has_own_budgets = not plan.budget and self.uses_webhook and plan.size > 1
        self._owners = [owner_reference("Cluster", self.name)]
        self._is_synchronous = plan.size > 2 and self.rng.random() < 0.4
        self._timeline = 1

    def driver_section(self) -> Json:
        return {"cloudnativepg": {"cluster": self.name}}

    def install(self) -> None:
        Database.install(self)
        spec: Json = {"instances": self.plan.size, "enablePDB": self.has_own_budgets}
        if self._is_synchronous:
            spec["postgresql"] = {"synchronous": {"method": "any", "number": 1}}
        body = {"metadata": {"name": self.name}, "spec": spec, "status": {}}
        self.store.create("clusters", self.name, body)
        secret = {"metadata": {"name": f"{self.name}-ca"}, "data": {"ca.crt": _AUTHORITY}}
        self.store.create("secrets", self.name, secret)
        for role, least in (("primary", 1), ("replica", self.plan.size - 2)):
            if self.has_own_budgets and least > 0:
                metadata = {"name": f"{self.name}-{role}", "ownerReferences": self._owners}
                selector = {"matchLabels": {"cnpg.io/cluster": self.name, _ROLE: role}}
                limits = {"selector": selector, "minAvailable": least}
                self.store.create(budgets.KIND, self.name, {"metadata": metadata, "spec": limits})

    def _budget_allows(self) -> float:
        return 1 if self.has_own_budgets else super()._budget_allows()

    @property
    def status(self) -> Json:
        cluster = self.store.get("clusters", self.name, self.name)
        assert cluster
        return dict(cluster["status"])

    def leads(self, pod: Pod) -> bool:
        return self.leader is self.members[pod.name]

    def is_whole(self) -> bool:
        status = self.status
        return super().is_whole() and status["currentPrimary"] == status["targetPrimary"]

    def answer(self, pod: Pod, path: str, query: Mapping[str, str], order: Json | None) -> Json:
        member = self.members[pod.name]
        if not (self.is_alive(member) and member.holds):
            raise ConnectionRefusedError
        status: Json = {"pod": {"metadata": {"name": pod.name}}, "systemID": self.name}
        if member is not self.leader:
            return status | {
                "isPrimary": False,
                "timeLineID": 1,  # of its last restart point
                "isWalReceiverActive": self.leader is not None,
                "replayLsn": "1/0" if self.is_healthy(member) else "0/80000000",
            }
        sync_state = "quorum" if self._is_synchronous else "async"
        senders = [
            {"applicationName": each.name, "state": "streaming", "syncState": sync_state}
            for each in self.members.values()
            if each is not member and self.is_alive(each) and each.holds
        ]
        place = {"timeLineID": self._timeline, "currentLsn": "1/0"}
        return status | place | {"isPrimary": True, "replicationInfo": senders}

    def _elect(self) -> None:
        """The operator's pass: a failover, the end of a switchover, or the start of its own."""
        current, target = (self.status.get(key) for key in ("currentPrimary", "targetPrimary"))
        healthy = [each for each in self.members.values() if self.is_healthy(each)]
        self._label(current)
        if self.leader not in healthy:
            self._leaderless_for = 1 if self.leader else self._leaderless_for + 1
            self.leader = None
            if healthy and self._leaderless_for >= _FAILOVER_SECONDS:
                self._promote(self.rng.choice(healthy))
            elif current and self.plan.size > 1:
                self._set_status(targetPrimary="pending")
        elif target != current:
            self.journal.reach("a CloudNativePG switchover")
            old, wanted = self.leader, self.members[str(target)]
            self._promote(wanted if wanted in healthy else old)
            if old is not self.leader:  # it restarts as a replica
                old.down_until = self.loop.now + 2
                self.hurt(old.name)
        elif self._is_cordoned(self.leader) and len(healthy) == self.plan.size:
            successor = next((each for each in healthy if not self._is_cordoned(each)), None)
            if successor:
                self.journal.reach("a switchover by CloudNativePG's operator")
                self._set_status(targetPrimary=successor.name)

    def _promote(self, member: Member) -> None:
        self.journal.note(f"{member.name} is the primary")
        self.leader, self._timeline = member, self._timeline + 1
        self.hurt("the leadership")
        self._set_status(currentPrimary=member.name, targetPrimary=member.name)

    def _set_status(self, **changes: str) -> None:
        self.store.patch("clusters", self.name, self.name, {"status": changes})

    def _label(self, primary: str | None) -> None:
        """The labels, and so the PDBs, trail a switchover."""
        for pod in self.store.all("pods", self.name):
            name = pod["metadata"]["name"]
            role = "primary" if name == primary else "replica"
            if pod["metadata"]["labels"].get(_ROLE) != role:
                self.store.patch("pods", self.name, name, {"metadata": {"labels": {_ROLE: role}}})

    def _is_cordoned(self, member: Member) -> bool:
        assert member.pod
        assert member.pod.machine
        return bool(self.cluster.node(member.pod.machine)["spec"].get("unschedulable"))

    def _keep_pod(self, member: Member) -> None:
        """Unlike a StatefulSet's controller, the operator makes no claim for a pod that exists."""
        name = member.name
        claim = self.store.get(CLAIMS, self.name, name)
        if (self.name, name) in self.cluster.pods:
            self._clear_up(member, claim)
            return
        if claim and "deletionTimestamp" in claim["metadata"]:
            return
        volume: Json = {"name": "pgdata", "ephemeral": {}}
        if self.plan.volume is not Volume.EPHEMERAL:
            volume = {"name": "pgdata", "persistentVolumeClaim": {"claimName": name}}
            if claim is None:
                self._create_claim(name)
        metadata = {"name": name, "labels": self.labels, "ownerReferences": self._owners}
        self.store.create("pods", self.name, {"metadata": metadata, "spec": {"volumes": [volume]}})

    def _clear_up(self, member: Member, claim: Json | None) -> None:
        """A person deletes a stranded claim that the daemon may not, and then its Pending pod."""
        disk = self.cluster.disks.get((self.name, member.name))
        is_stranded = disk is not None and not disk.exists
        is_bare = claim is None and self.plan.volume is not Volume.EPHEMERAL
        member.stranded_for = member.stranded_for + 1 if is_stranded or is_bare else 0
        if member.stranded_for <= _PERSON_WAITS:
            return
        if is_bare:
            self.journal.reach("a CloudNativePG pod that had lost its claim")
            self.api.delete(Caller("cleaner"), Target("pods", self.name, member.name), {})
        elif disk and self.has_cleaner and not self._daemon_deletes_claim(disk):
            self.api.delete(Caller("cleaner"), Target(CLAIMS, self.name, member.name), {})

    def _create_claim(self, name: str) -> None:
        labels = {"cnpg.io/cluster": self.name, "cnpg.io/instanceName": name}
        metadata = {"name": name, "labels": labels | {"cnpg.io/pvcRole": "PG_DATA"}}
        spec = {"storageClassName": volumes.LOCAL if self.plan.volume is Volume.LOCAL else "ebs"}
        body = {"metadata": metadata | {"ownerReferences": self._owners}, "spec": spec}
        self.store.create(CLAIMS, self.name, body)


KINDS = {"cloudnativepg": CloudNativePG}
CONTRACT_PLAN = {"kind": "cloudnativepg", "copies": 4, "excludes": False}
