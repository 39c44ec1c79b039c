"""A workload of nine pods under `kubectl drain`, beside a plain PDB and rollout-operator.

All contenders run at once, each on nodes of its own, so that they share the machine's noise.
"""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks import rollout_operator, stage
from benchmarks.figures import Figure, Findings
from benchmarks.stage import NAME, POOL, ZONES, BenchmarkError
from nodeevictor.kube.client import Json
from nodeevictor.lab import workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.machines.images import IdleContainer, Launch, Sink
from nodeevictor.lab.objects import ZONE_LABEL

_IMAGE = "lab/passes-its-probe"
_WORKLOAD = {"workload": {"kind": "StatefulSet", "name": NAME}}


class Contender(NamedTuple):
    namespace: str
    title: str
    by_zone: bool
    policy: Json | None = None


_ONE = Contender("one", "Guarded", False, _WORKLOAD)
_PDB = Contender("pdb", "Behind a PDB of one", False)
_ZONE = Contender("zone", "Guarded by zone", True, _WORKLOAD | {"maxUnavailable": "Zone"})
_ROLLOUT = Contender("rollout", "Behind rollout-operator, by zone", True)


async def measure(smoke: bool = False) -> Findings:
    members, ready_after, repeats = (3, 1, 1) if smoke else (9, 5, 3)
    if not (program := rollout_operator.find()):
        print(f"{rollout_operator.PROGRAM} is not on PATH, so it is left out.\n", flush=True)
    contenders = [_ONE, _PDB, _ZONE, *([_ROLLOUT] if program else [])]
    async with stage.new_lab() as lab, contextlib.AsyncExitStack() as stack:
        await lab.daemon().start()
        lab.kubelet.images[_IMAGE] = _Image()
        sites = [_Site(lab, each, members) for each in contenders]
        await asyncio.gather(*(site.start(ready_after) for site in sites))
        if program:
            guarding = rollout_operator.guarding(lab, program, _ROLLOUT.namespace)
            await stack.enter_async_context(guarding)
        rounds = [await asyncio.gather(*(s.upgrade() for s in sites)) for _ in range(repeats)]
    times = dict(zip((each.title for each in contenders), zip(*rounds, strict=True), strict=True))

    def ratio(what: str, ours: Contender, theirs: Contender) -> Figure:
        pairs = zip(times[ours.title], times[theirs.title], strict=True)
        return Figure(what, "x", [a / b for a, b in pairs], at_most=None if smoke else 1)

    figures = [ratio("Against a PDB of one", _ONE, _PDB)]
    if program:
        figures.append(ratio("By zone, against rollout-operator", _ZONE, _ROLLOUT))
    return Findings([*figures, *(Figure(title, "s", took) for title, took in times.items())])


class _Container(IdleContainer):
    async def exec(self, argv: Sequence[str], stdout: Sink, stderr: Sink) -> int:
        return 0


class _Image:
    async def start(self, launch: Launch) -> _Container:
        return _Container()


class _Site:
    """One contender's pods, on network volumes and one node in each zone."""

    def __init__(self, lab: Lab, contender: Contender, members: int):
        self._lab, self._contender, self._members = lab, contender, members
        self._namespace = contender.namespace
        self._generation = 0

    async def start(self, ready_after: int) -> None:
        lab, namespace, members = self._lab, self._namespace, self._members
        await lab.create_namespace(namespace)
        self._nodes = await self._add_nodes()
        if self._contender is _ROLLOUT:  # it needs a StatefulSet for each zone
            for zone in ZONES:
                name = f"{NAME}-zone-{zone}"
                labels = {"name": name, **rollout_operator.GROUP}
                size = members // len(ZONES)
                body = self._stateful_set(name, size, ready_after, labels, {ZONE_LABEL: zone})
                body["metadata"]["labels"] = labels
                body["spec"]["updateStrategy"] = {"type": "OnDelete"}
                await lab.apply(body)
        else:
            await lab.apply(self._stateful_set(NAME, members, ready_after, {"app": NAME}, {}))
        await lab.wait_ready(namespace, members)
        if self._contender is not _ROLLOUT:
            allowed = members // len(ZONES) if self._contender.by_zone else 1
            await stage.add_budget(lab, namespace, {"app": NAME}, members, allowed)
        if policy := self._contender.policy:
            await stage.guard(lab, namespace, policy)

    def _stateful_set(
        self, name: str, size: int, ready_after: int, labels: dict[str, str], nodes: dict[str, str]
    ) -> Json:
        probe = {"exec": {"command": ["true"]}, "initialDelaySeconds": ready_after}
        return workloads.stateful_set(
            name,
            self._namespace,
            size,
            storage_class=volumes.ZONAL,
            labels=labels,
            container={"image": _IMAGE, "readinessProbe": probe},
            pod_spec={"nodeSelector": {POOL: self._namespace, **nodes}},
        )

    async def upgrade(self) -> float:
        """The seconds until the last of three drains, one after another, has ended."""
        old, self._nodes = self._nodes, await self._add_nodes()
        began = time.monotonic()
        for node in old:
            drain = await self._lab.drain(node)
            if await drain.wait(300):
                raise BenchmarkError(f"the drain of {node} failed")
        took = time.monotonic() - began
        await self._lab.wait_ready(self._namespace, self._members)
        return took

    async def _add_nodes(self) -> list[str]:
        self._generation += 1
        name = f"{self._namespace}-{self._generation}"
        return list((await stage.add_pool(self._lab, name, ZONES, self._namespace)).nodes)
