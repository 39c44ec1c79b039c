"""FoundationDB in the rehearsal: the upgrade that destroyed a cluster behind a budget of N-1."""

import contextlib
import dataclasses

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import BUDGETS
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb import (
    Data,
    FaultDomain,
    Layout,
    ModelFoundationDB,
    OperatedFoundationDB,
    RealFoundationDB,
)
from nodeevictor.lab.foundationdb.layout import HOLDS_DATA
from nodeevictor.lab.foundationdb.real.deployment import RealServers
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms, Programs
from nodeevictor.lab.foundationdb.redundancy import MODES
from nodeevictor.lab.machines import volumes as storage_classes
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import (
    NODE_DEADLINE,
    SPEED,
    Backend,
    Client,
    Database,
    Volumes,
)

_ZONES = "abcde"
_MODEL_NODES = 10
# A pod holds 3.2 GiB, which takes 160 s of the model's time to copy.
_DATA = Data(shards=64, shard_bytes=256 * 2**20, copy_rate=20 * 2**20)
# In real time the first node can wait 15 minutes, while the operator replaces every group.
_REAL_DEADLINE = 1800
_WHAT_RUNS = {
    "model": f"a model of FoundationDB at {SPEED} times the pace",
    "server": "real FoundationDB under a stand-in operator",
    "real": "real FoundationDB under its real operator",
}


class FoundationDBDatabase:
    def __init__(self, database: ModelFoundationDB | RealServers, policy: Json):
        self.deployment = database
        self._lab = database.lab
        self._exit = contextlib.AsyncExitStack()
        layout = database.layouts[0]
        self.members = layout.storage + layout.logs
        self.policy: Json = {k: v for k, v in (database.policy() | policy).items() if v is not None}
        self._volumes_seen: set[str] = set()
        self._journal_read = 0
        self._told: dict[str, str] = {}

    @property
    def labels(self) -> dict[str, str]:
        return self.deployment.labels | HOLDS_DATA

    async def start(self) -> None:
        await self._exit.enter_async_context(self.deployment)
        self._new_storage_pods()
        self._told = self._facts()

    def client(self) -> contextlib.AbstractAsyncContextManager[Client]:
        return self.deployment.writer()

    @property
    def zones_down(self) -> set[str]:
        return self.deployment.zones_down

    async def zones_up(self) -> set[str]:
        zones = {group.fault_domain for group in self.deployment.groups().values()}
        return zones - {""} - self.zones_down

    async def news(self) -> list[str]:
        journal = self.deployment.operator.journal
        lines = [f"the operator {line}" for line in journal[self._journal_read :]]
        self._journal_read = len(journal)
        for group in self._new_storage_pods():
            lines.append(f"{group} is Ready on an empty disk{await self._allowance()}")
        facts = self._facts()
        lines += [fact for topic, fact in facts.items() if fact != self._told.get(topic)]
        self._told |= facts
        return lines

    async def is_whole(self) -> bool:
        return self.deployment.is_healthy()

    @property
    def bytes_copied(self) -> int | None:
        database = self.deployment
        return database.bytes_copied if isinstance(database, ModelFoundationDB) else None

    @property
    def times_copied(self) -> float | None:
        copies = MODES[self.deployment.layouts[0].redundancy].storage_copies
        copied = self.bytes_copied
        return copied and copied / (copies * _DATA.shards * _DATA.shard_bytes)

    async def close(self) -> None:
        await self._exit.aclose()

    def _new_storage_pods(self) -> list[str]:
        """The groups that have turned Ready on a volume not seen before."""
        found = []
        for group in self.deployment.groups("storage"):
            if (pod := self.deployment.pod_of(group)) and pod.is_ready:
                claim = self._lab.view.claims.get(f"{pod.name}-data", pod.namespace)
                if claim and claim.uid not in self._volumes_seen:
                    self._volumes_seen.add(claim.uid)
                    found.append(group)
        return found

    async def _allowance(self) -> str:
        budgets = await self._lab.kube.list_all(BUDGETS.path(self.deployment.namespace), Object)
        return "".join(
            f"; disruptions allowed: {budget.status.get('disruptionsAllowed', 0)}"
            for budget in budgets
        )

    def _facts(self) -> dict[str, str]:
        database, status = self.deployment, self.deployment.operator.status
        facts = {}
        if status.is_available:
            zone = database.maintenance_zone
            facts["maintenance"] = f"maintenance is {f'on for zone {zone}' if zone else 'off'}"
            if generation := status.cluster.get("generation"):
                facts["recovery"] = f"recovered into generation {generation}"
        if isinstance(database, OperatedFoundationDB) and (
            tolerance := status.cluster.get("fault_tolerance")
        ):
            facts["tolerance"] = f"its fault tolerance is {min(tolerance.values())}"
        if isinstance(database, ModelFoundationDB):
            facts["loss"] = f"{database.lost_shards} of {_DATA.shards} shards have no copy left"
        return facts


def foundationdb(
    volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None
) -> Database:
    """One storage pod on each node. Real servers get the smallest cluster that can lose a zone."""
    scenario, backend = scenario or Scenario(), backend or "model"
    is_model, is_local = backend == "model", volumes == "local"
    if is_model and scenario.chaos and not scenario.method:
        raise LabError("--chaos needs real servers, or --upgrade: use --backend real or server")
    if not is_model and scenario.copy_time:
        raise LabError("real servers copy at their own pace: --copy-time needs --backend model")
    layout = _layout(backend, scenario, is_local=is_local)
    mode, data = MODES[layout.redundancy], _DATA
    if scenario.copy_time:
        on_a_node = mode.storage_copies * data.shards * data.shard_bytes / layout.storage
        data = dataclasses.replace(data, copy_rate=on_a_node / scenario.copy_time / SPEED)
    # A scale-down starts no exclusion unless the policy asks for that strategy.
    is_scale_down = is_local and scenario.drainer == "cluster-autoscaler"
    policy: Json = {"strategy": "Exclusion"} if is_scale_down else {}
    if scenario.method:
        policy["settle"] = None  # not scaled to the model's clock, but as `init` prints it
    if not is_model:  # before anything is downloaded or started
        (OperatorPrograms if backend == "real" else Programs).find()

    def deploy(lab: Lab, namespace: str) -> ModelFoundationDB | RealServers:
        if backend == "real":
            return OperatedFoundationDB(lab, namespace, layout)
        if backend == "server":
            return RealFoundationDB(lab, namespace, layout)
        return ModelFoundationDB(lab, namespace, layout, speed=SPEED, data=data)

    disks = "local disks" if is_local else "network volumes"
    pods = f"{layout.storage} storage pods and their logs on {disks}"
    return Database(
        description=f"{_WHAT_RUNS[backend]}: {pods}",
        backend=backend,
        bundles=[],
        node_zones=[_ZONES[index % mode.coordinators] for index in range(layout.storage)],
        create=lambda lab, namespace: FoundationDBDatabase(deploy(lab, namespace), policy),
        node_deadline=NODE_DEADLINE if is_model else _REAL_DEADLINE,
        speed=SPEED if is_model else 1,
        rights_of="foundationdb" if backend == "real" or scenario.method else None,
    )


def _layout(backend: Backend, scenario: Scenario, *, is_local: bool) -> Layout:
    mode = MODES[scenario.redundancy or "double"]
    nodes = scenario.nodes or (_MODEL_NODES if backend == "model" else mode.coordinators)
    if nodes < mode.coordinators:
        raise LabError(
            f"{mode.name} has {mode.coordinators} coordinators, each in a zone of its own, "
            f"so it needs --nodes {mode.coordinators} or more"
        )
    # As in the incident. It would copy data at a reboot, and hide who asked for an exclusion.
    # The real operator keeps its default, which is to leave cordoned nodes alone.
    replaces_tainted = backend != "real" and is_local and scenario.drainer == "kubectl"
    is_by_node = scenario.fault_domain == "node"
    return Layout(
        storage=nodes,
        logs=mode.coordinators,
        stateless=1,
        redundancy=mode.name,
        storage_class=storage_classes.LOCAL if is_local else storage_classes.ZONAL,
        fault_domain=FaultDomain.NODE if is_by_node else FaultDomain.CLOUD_ZONE,
        replace_tainted_after=1 if replaces_tainted else None,
    )
