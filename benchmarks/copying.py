"""An evacuation of the FoundationDB model on simulated time, against the copying alone.

The daemon is the real one, and the stand-in operator keeps the real one's waits and limits.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from benchmarks.figures import Figure, Findings
from benchmarks.stage import NAME, ZONES, BenchmarkError
from nodeevictor.lab.foundationdb import Data, FaultDomain, Layout, ModelFoundationDB
from nodeevictor.lab.node_group import NodeGroup
from tests.support.simulated.lab import SimulatedEnv, SimulatedLab

_GIB = 2**30
_SHARDS_ON_A_NODE, _SHARD_BYTES, _COPIES = 4, 4 * _GIB, 2  # each disk of 100 GiB is a third full
_AT_REST = 180  # longer than any wait that follows the database's start


async def measure(smoke: bool = False) -> Findings:
    nodes, copying = (6, 150) if smoke else (24, 600)
    took, copied = await asyncio.to_thread(_simulate, nodes, copying)
    return Findings(
        [
            Figure(
                "Against the copying alone", "x", [took / copying], at_most=None if smoke else 1.5
            ),
            Figure(f"Evacuating {nodes} nodes", "s", [took]),
            Figure("The copying alone", "s", [copying]),
            Figure("Bytes copied, against those on the old nodes", "x", [copied]),
        ]
    )


def _simulate(nodes: int, copying: float) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, SimulatedLab(Path(folder)).running() as lab:
        return lab.run(_evacuate(lab, nodes, copying))


async def _evacuate(lab: SimulatedLab, nodes: int, copying: float) -> tuple[float, float]:
    """The seconds until the old nodes have no member, and the share of the data that was copied."""
    zones = [ZONES[number % len(ZONES)] for number in range(nodes)]
    shards = nodes * _SHARDS_ON_A_NODE
    stored = shards * _SHARD_BYTES * _COPIES
    data = Data(shards=shards, shard_bytes=_SHARD_BYTES, copy_rate=stored / copying)
    layout = Layout(name=NAME, storage=nodes, logs=3, stateless=3, fault_domain=FaultDomain.NODE)
    await lab.create_namespace(NAME)
    await (old := NodeGroup(lab, "old", zones)).create()
    model = ModelFoundationDB(lab, NAME, layout, speed=1, data=data)
    async with SimulatedEnv(lab, NAME) as env, model:
        await env.start_daemon()
        await env.guard(NAME, **model.policy(), settle=None)
        await NodeGroup(lab, "new", zones).create()
        await asyncio.sleep(_AT_REST)

        began, copied = time.monotonic(), model.bytes_copied
        for node in old.nodes:
            await env.annotate_node(node, "evacuate", "true")
        while any(map(model.groups_on, old.nodes)):  # noqa: ASYNC110
            await asyncio.sleep(1)
        if set(model.copies) != {_COPIES} or model.most_zones_down:
            raise BenchmarkError("a copy was lost, or a zone was down")
        return time.monotonic() - began, (model.bytes_copied - copied) / stored
