"""A workload of nine pods under `kubectl drain`, beside the same behind a plain PDB.

All contenders run at once, each on nodes of its own, so that they share the machine's noise.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks import stage
from benchmarks.figures import Figure, Findings
from benchmarks.stage import NAME, POOL, ZONES, BenchmarkError
from nodeevictor.kube.client import Json
from nodeevictor.lab import workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.machines.images import IdleContainer, Launch, Sink

_IMAGE = "lab/passes-its-probe"
_WORKLOAD = {"workload": {"kind": "StatefulSet", "name": NAME}}


class Contender(NamedTuple):
    namespace: str
    title: str
    by_zone: bool
    policy: Json | None = None


_CONTENDERS = (
    Contender("one", "Guarded", False, _WORKLOAD),
    Contender("pdb-one", "Behind a PDB of one", False),
    Contender("zone", "Guarded by zone", True, _WORKLOAD | {"maxUnavailable": "Zone"}),
    # It lets a zone go at once as well, but does nothing to keep a second one up.
    Contender("pdb-zone", "Behind a PDB of a zone's size", True),
)


async def measure(smoke: bool = False) -> Findings:
    members, ready_after, repeats = (3, 1, 1) if smoke else (9, 5, 3)
    async with stage.new_lab() as lab:
        await lab.daemon().start()
        lab.kubelet.images[_IMAGE] = _Image()
        sites = [_Site(lab, each, members) for each in _CONTENDERS]
        await asyncio.gather(*(site.start(ready_after) for site in sites))
        rounds = [await asyncio.gather(*(s.upgrade() for s in sites)) for _ in range(repeats)]
    times = list(zip(*rounds, strict=True))
    ratios = [[a / b for a, b in zip(*pair, strict=True)] for pair in (times[:2], times[2:])]
    return Findings(
        [
            Figure("Against a PDB of one", "x", ratios[0], at_most=None if smoke else 1),
            Figure("By zone, against a PDB of a zone's size", "x", ratios[1]),
            *(Figure(each.title, "s", took) for each, took in zip(_CONTENDERS, times, strict=True)),
        ]
    )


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
        probe = {"exec": {"command": ["true"]}, "initialDelaySeconds": ready_after}
        await lab.apply(
            workloads.stateful_set(
                NAME,
                namespace,
                members,
                storage_class=volumes.ZONAL,
                container={"image": _IMAGE, "readinessProbe": probe},
                pod_spec={"nodeSelector": {POOL: namespace}},
            )
        )
        await lab.wait_ready(namespace, members)
        allowed = members // len(ZONES) if self._contender.by_zone else 1
        await stage.add_budget(lab, namespace, {"app": NAME}, members, allowed)
        if policy := self._contender.policy:
            await stage.guard(lab, namespace, policy)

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
