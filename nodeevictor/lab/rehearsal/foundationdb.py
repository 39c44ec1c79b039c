"""FoundationDB in the rehearsal: the upgrade that destroyed a cluster behind a budget of N-1."""

import contextlib
import dataclasses

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import BUDGETS
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb import Data, Layout, ModelFoundationDB, RealFoundationDB
from nodeevictor.lab.foundationdb.layout import HOLDS_DATA
from nodeevictor.lab.foundationdb.real.programs import Programs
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

_ZONES = ("a", "b", "c")
_COPIES = 2
# A pod holds 3.2 GiB, which takes 160 s of the model's time to copy.
_DATA = Data(shards=64, shard_bytes=256 * 2**20, copy_rate=20 * 2**20)
# In real time the first node can wait 15 minutes, while the operator replaces every group.
_REAL_DEADLINE = 1800


class FoundationDBDatabase:
    def __init__(self, database: ModelFoundationDB | RealFoundationDB, policy: Json):
        self._database = database
        self._lab = database.lab
        self._exit = contextlib.AsyncExitStack()
        layout = database.layouts[0]
        self.members = layout.storage + layout.logs
        self.policy: Json = database.policy() | policy
        self._volumes_seen: set[str] = set()
        self._journal_read = 0
        self._told: dict[str, str] = {}

    @property
    def labels(self) -> dict[str, str]:
        return self._database.labels | HOLDS_DATA

    async def start(self) -> None:
        await self._exit.enter_async_context(self._database)
        self._new_storage_pods()
        self._told = self._facts()

    def client(self) -> contextlib.AbstractAsyncContextManager[Client]:
        return self._database.writer()

    async def zones_up(self) -> set[str]:
        return set(_ZONES) - self._database.zones_down

    async def news(self) -> list[str]:
        journal = self._database.operator.journal
        lines = [f"the operator {line}" for line in journal[self._journal_read :]]
        self._journal_read = len(journal)
        for group in self._new_storage_pods():
            lines.append(f"{group} is Ready on an empty disk{await self._allowance()}")
        facts = self._facts()
        lines += [fact for topic, fact in facts.items() if fact != self._told.get(topic)]
        self._told |= facts
        return lines

    async def is_whole(self) -> bool:
        return self._database.is_healthy()

    @property
    def bytes_copied(self) -> int | None:
        database = self._database
        return database.bytes_copied if isinstance(database, ModelFoundationDB) else None

    async def close(self) -> None:
        await self._exit.aclose()

    def _new_storage_pods(self) -> list[str]:
        """The groups that have turned Ready on a volume not seen before."""
        found = []
        for group in self._database.groups("storage"):
            if (pod := self._database.pod_of(group)) and pod.is_ready:
                claim = self._lab.view.claims.get(f"{pod.name}-data", pod.namespace)
                if claim and claim.uid not in self._volumes_seen:
                    self._volumes_seen.add(claim.uid)
                    found.append(group)
        return found

    async def _allowance(self) -> str:
        budgets = await self._lab.kube.list_all(BUDGETS.path(self._database.namespace), Object)
        return "".join(
            f"; disruptions allowed: {budget.status.get('disruptionsAllowed', 0)}"
            for budget in budgets
        )

    def _facts(self) -> dict[str, str]:
        database, status = self._database, self._database.operator.status
        facts = {}
        if status.is_available:
            zone = database.maintenance_zone
            facts["maintenance"] = f"maintenance is {f'on for zone {zone}' if zone else 'off'}"
            if generation := status.cluster.get("generation"):
                facts["recovery"] = f"recovered into generation {generation}"
        if isinstance(database, ModelFoundationDB):
            facts["loss"] = f"{database.lost_shards} of {_DATA.shards} shards have no copy left"
        return facts


def foundationdb(
    volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None
) -> Database:
    """One storage pod on each node. Real servers get the smallest cluster that can lose a zone."""
    scenario = scenario or Scenario()
    is_real, is_local = backend == "real", volumes == "local"
    if scenario.chaos:
        raise LabError("--chaos is rehearsed only with --database patroni")
    if is_real and scenario.copy_time:
        raise LabError("real servers copy at their own pace: --copy-time needs --backend model")
    layout = Layout(
        storage=scenario.nodes or (3 if is_real else 10),
        logs=3,
        stateless=1,
        storage_class=storage_classes.LOCAL if is_local else storage_classes.ZONAL,
        # As in the incident. It would copy data at a reboot, and hide who asked for an exclusion.
        replace_tainted_after=1 if is_local and scenario.drainer == "kubectl" else None,
    )
    data = _DATA
    if scenario.copy_time:
        on_a_node = _COPIES * data.shards * data.shard_bytes / layout.storage
        data = dataclasses.replace(data, copy_rate=on_a_node / scenario.copy_time / SPEED)
    # A scale-down starts no exclusion unless the policy asks for that strategy.
    is_scale_down = is_local and scenario.drainer == "cluster-autoscaler"
    policy = {"strategy": "Exclusion"} if is_scale_down else {}
    if is_real:
        Programs.find()  # before anything is downloaded or started

    def create(lab: Lab, namespace: str) -> FoundationDBDatabase:
        return FoundationDBDatabase(
            RealFoundationDB(lab, namespace, layout)
            if is_real
            else ModelFoundationDB(lab, namespace, layout, speed=SPEED, data=data),
            policy,
        )

    what = "real FoundationDB" if is_real else f"a model of FoundationDB at {SPEED} times the pace"
    disks = "local disks" if is_local else "network volumes"
    return Database(
        description=f"{what}: {layout.storage} storage pods and their logs on {disks}",
        backend="real" if is_real else "model",
        bundles=[],
        node_zones=[_ZONES[index % len(_ZONES)] for index in range(layout.storage)],
        create=create,
        node_deadline=_REAL_DEADLINE if is_real else NODE_DEADLINE,
        speed=1 if is_real else SPEED,
    )
