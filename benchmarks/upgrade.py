"""A whole upgrade of the FoundationDB model, in real time: guarded, and behind a PDB of one."""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass

from benchmarks import absences, stage
from benchmarks.figures import Absence, Figure, Findings
from benchmarks.stage import POOL, ZONES, BenchmarkError
from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb import Data, Layout, ModelFoundationDB
from nodeevictor.lab.foundationdb.layout import CLASS_LABEL, GROUP_LABEL, HOLDS_DATA
from nodeevictor.lab.foundationdb.model.database import JOIN_DELAY
from nodeevictor.lab.foundationdb.model.image import HAS_JOINED
from nodeevictor.lab.foundationdb.servers import CONTAINER
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.objects import Object

_DATA = Data(shards=24, step=0.1)
_STAGGER = 4.0  # seconds between the set-ups
_AT_REST = 80.0  # longer than the first settle
_serial = itertools.count(1)


@dataclass(frozen=True, kw_only=True)
class Arm:
    members: int
    recovery: float
    guarded: bool
    logs: int = 0  # how many of the members are logs. With none, the logs stay where they are


async def measure(smoke: bool = False) -> Findings:
    members, recovery, repeats = (6, 10.0, 1) if smoke else (12, 30.0, 1)
    guarded = Arm(members=members, recovery=recovery, guarded=True)
    budget = Arm(members=members, recovery=recovery, guarded=False)
    with_logs = Arm(members=members, recovery=recovery, guarded=True, logs=len(ZONES))
    async with stage.new_lab() as lab:
        await lab.daemon().start()
        turn = asyncio.Lock()
        arms = [budget] * repeats + ([] if smoke else [with_logs]) + [guarded] * repeats

        async def in_turn(place: int, arm: Arm) -> list[Absence]:
            """The guarded runs come one after another, once the slow ones have been set up."""
            await asyncio.sleep(place * _STAGGER)
            async with turn if arm is guarded else contextlib.nullcontext():
                return await upgrade(lab, arm)

        async with asyncio.TaskGroup() as tasks:
            runs = [tasks.create_task(in_turn(*each)) for each in enumerate(arms)]
    ours, theirs, logs = (
        [run.result() for run, its in zip(runs, arms, strict=True) if its is arm]
        for arm in (guarded, budget, with_logs)
    )
    floor = len(ZONES) * recovery
    quick, slow = ([absences.duration(run) for run in arm] for arm in (ours, theirs))
    gains = [b / a for a, b in zip(quick, slow, strict=True)]
    figures = [
        Figure(f"Against the floor of {floor:g} s", "x", [t / floor for t in quick]),
        Figure("Faster than a PDB of one", "x", gains),
        Figure("Guarded", "s", quick),
        Figure("Behind a PDB of one", "s", slow),
    ]
    if logs:
        what = f"Guarded, where {with_logs.logs} of the members are logs (one run)"
        figures.append(Figure(what, "s", [absences.duration(run) for run in logs]))
    return Findings(figures)


async def upgrade(lab: Lab, arm: Arm) -> list[Absence]:
    namespace = f"upgrade-{next(_serial)}"
    zones = [ZONES[number % len(ZONES)] for number in range(arm.members)]
    await lab.create_namespace(namespace)
    old = await stage.add_pool(lab, f"{namespace}-old", zones, namespace)
    await stage.add_pool(lab, f"{namespace}-rest", ZONES, f"{namespace}-rest")
    model = ModelFoundationDB(lab, namespace, _layout(arm, namespace), speed=1, data=_DATA)
    members = _Members(model, arm.recovery)
    async with model:
        await lab.wait_ready(namespace, len(model.groups()))
        await stage.add_pool(lab, f"{namespace}-new", zones, namespace)
        selector = model.labels | (HOLDS_DATA if arm.logs else {CLASS_LABEL: "storage"})
        await stage.add_budget(lab, namespace, selector, arm.members)
        if arm.guarded:
            await stage.guard(lab, namespace, model.policy(), rest=_AT_REST)

        async def replace(node: str) -> None:
            await stage.drain(lab, node, retry=stage.KUBECTL if arm.guarded else stage.EAGER)
            await old.destroy(node)

        async with stage.on_eviction(lab, namespace, members.take_down):
            members.began = time.monotonic()
            await asyncio.gather(*map(replace, list(old.nodes)))
            away = list(await asyncio.gather(*members.recoveries))
        absences.check(away, arm.members)
        if model.lost_shards or model.bytes_copied:
            raise BenchmarkError(f"{namespace} lost or copied data, and should have done neither")
    return away


def _layout(arm: Arm, pool: str) -> Layout:
    def template(pool: str, **container: Json) -> Json:
        spec = {"containers": [{"name": CONTAINER, **container}], "nodeSelector": {POOL: pool}}
        return {"podTemplate": {"spec": spec}}

    probe = {"exec": {"command": [HAS_JOINED]}, "periodSeconds": 1}
    upgraded, staying = template(pool, readinessProbe=probe), template(f"{pool}-rest")
    claim = {"storageClassName": volumes.ZONAL, "resources": {"requests": {"storage": "100Gi"}}}
    processes = {
        "general": {"volumeClaimTemplate": {"spec": claim}, **staying},
        "storage": upgraded,
        "log": upgraded if arm.logs else staying,
    }
    # Models of one name would be one database to the daemon, with one open zone between them.
    return Layout(name=pool, storage=arm.members - arm.logs, extra_spec={"processes": processes})


class _Members:
    """Keeps an evicted member out of the database for its recovery."""

    def __init__(self, model: ModelFoundationDB, recovery: float):
        self.began = 0.0
        self.recoveries: list[asyncio.Task[Absence]] = []
        self._model = model
        self._recovery = recovery

    def take_down(self, pod: Object, at: float) -> None:
        group = pod.metadata.labels[GROUP_LABEL]
        self._model.stop(group)
        self.recoveries.append(asyncio.create_task(self._recover(group, at)))

    async def _recover(self, group: str, left: float) -> Absence:
        await asyncio.sleep(left + self._recovery - JOIN_DELAY - time.monotonic())
        self._model.start(group)
        await asyncio.sleep(JOIN_DELAY - 2 * _DATA.step)
        while not (zone := self._zone_served_by(group)):  # noqa: ASYNC110
            await asyncio.sleep(_DATA.step / 5)
        return Absence(group, zone, left - self.began, time.monotonic() - self.began)

    def _zone_served_by(self, group: str) -> str | None:
        database = self._model.database
        joined = (p for p in database.processes if p.is_running and p.joins_at <= database.now)
        return next((p.server.zone for p in joined if p.server.group == group), None)
