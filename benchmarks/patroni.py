"""The whole upgrade again, with real Patroni and PostgreSQL on network volumes."""

import asyncio
import itertools
import time

from benchmarks import absences, stage
from benchmarks.figures import Absence, Figure, Findings
from benchmarks.stage import NAME, ZONES
from nodeevictor.kube.resources import POLICIES
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import Object
from nodeevictor.lab.patroni import PatroniCluster, Style

_NAMESPACE = "patroni"
_POLL = 0.1
_serial = itertools.count(1)


async def measure(smoke: bool = False) -> Findings:
    """The arms take turns on one cluster, since its restarts need both cores."""
    members, repeats = (3, 1) if smoke else (12, 3)
    zones = [ZONES[number % len(ZONES)] for number in range(members)]
    async with stage.new_lab() as lab:
        await lab.create_namespace(_NAMESPACE)
        nodes = await _add_nodes(lab, zones)
        # As under Crunchy's operator, Ready means that Patroni finds the member caught up.
        cluster = PatroniCluster(
            lab,
            NAME,
            _NAMESPACE,
            replicas=members,
            storage_class=volumes.ZONAL,
            style=Style.CRUNCHY,
        )
        await cluster.start()
        await stage.add_budget(lab, _NAMESPACE, cluster.labels, members)
        await lab.daemon().start()
        ours, theirs = [], []
        for _, runs in itertools.product(range(repeats), (ours, theirs)):
            if runs is ours:
                await stage.guard(lab, _NAMESPACE, {"patroni": {"cluster": NAME}}, rest=10)
            old, nodes = nodes, await _add_nodes(lab, zones)
            runs.append(await _upgrade(lab, cluster, old))
            await cluster.wait_healthy()
            await _remove_policy(lab)
    quick, slow = ([absences.duration(run) for run in arm] for arm in (ours, theirs))
    floors = [absences.floor(run) for run in ours]
    return Findings(
        [
            Figure("Against the floor", "x", [t / f for t, f in zip(quick, floors, strict=True)]),
            Figure(
                "Faster than a PDB of one", "x", [b / a for a, b in zip(quick, slow, strict=True)]
            ),
            Figure("The floor", "s", floors),
            Figure("Guarded", "s", quick),
            Figure("Behind a PDB of one", "s", slow),
        ]
    )


async def _add_nodes(lab: Lab, zones: list[str]) -> NodeGroup:
    return await stage.add_pool(lab, f"pool{next(_serial)}", zones, _NAMESPACE)


async def _remove_policy(lab: Lab) -> None:
    path = POLICIES.path(_NAMESPACE, NAME)
    await lab.kube.delete(path)

    async def is_gone() -> bool:
        return await lab.kube.find(path, Object) is None

    await lab.until(is_gone, "the policy is gone")


async def _upgrade(lab: Lab, cluster: PatroniCluster, old: NodeGroup) -> list[Absence]:
    zones, recoveries = dict(old.nodes), []

    async def is_back(pod: Object) -> bool:
        new = cluster.members().get(pod.name)
        if new is None or new.uid == pod.uid:
            return False
        return new.is_ready or (await cluster.call(pod.name, "GET", "/readiness"))[0] == 200

    async def recover(pod: Object, left: float) -> Absence:
        async with asyncio.timeout(180):
            while not await is_back(pod):  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
        return Absence(pod.name, zones[pod.node_name], left - began, time.monotonic() - began)

    async def replace(node: str) -> None:
        await stage.drain(lab, node)
        await old.destroy(node)

    def evicted(pod: Object, at: float) -> None:
        recoveries.append(asyncio.create_task(recover(pod, at)))

    async with stage.on_eviction(lab, _NAMESPACE, evicted):
        began = time.monotonic()
        await asyncio.gather(*map(replace, zones))
        away = list(await asyncio.gather(*recoveries))
    absences.check(away, cluster.layout.replicas, slack=2 * _POLL)
    return away
