"""What the benchmarks in the lab share."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import BUDGETS, PODS, POLICIES
from nodeevictor.kube.watch import Watch
from nodeevictor.lab import workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.drainers.client import TOO_MANY_REQUESTS, Client, eviction_of
from nodeevictor.lab.drainers.pods import Pod
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.lab.tasks import cancel

ZONES = ("a", "b", "c")
NAME = "orders"
"""Of each namespace's database, policy and budget."""
POOL = "pool"
# Seconds between retries. Eagerness helps only a PDB, since the daemon evicts by itself.
KUBECTL, EAGER = 5.0, 1.0


class BenchmarkError(Exception):
    """The run was not what the figures claim to describe."""


def new_lab() -> Lab:
    logs = os.environ.get("BENCH_LOGS")
    return Lab(logs=Path(logs) if logs else None)


async def add_pool(lab: Lab, name: str, zones: Sequence[str], pool: str) -> NodeGroup:
    group = NodeGroup(lab, name, zones)
    await group.label({POOL: pool})
    await group.create()
    return group


async def guard(
    lab: Lab, namespace: str, spec: Json, *, healthy: bool = True, rest: float = 0
) -> None:
    """`rest` lets the daemon see the database healthy for a while, as before any real upgrade."""
    await lab.apply(manifest(POLICIES.api_version, "DrainPolicy", NAME, namespace, spec=spec))

    async def is_guarded() -> bool:
        policy = await lab.kube.get(POLICIES.path(namespace, NAME), Object)
        found = [policy.condition(kind).get("status") for kind in ("Guarded", "Healthy")]
        return found == ["True", str(healthy)]

    await lab.until(is_guarded, f"the policy in {namespace} is Guarded", 180)
    await asyncio.sleep(rest)


async def add_budget(
    lab: Lab, namespace: str, labels: dict[str, str], members: int, allowed: int = 1
) -> None:
    await lab.apply(workloads.budget(NAME, namespace, labels, minAvailable=members - allowed))

    async def is_counted() -> bool:
        status = (await lab.kube.get(BUDGETS.path(namespace, NAME), Object)).status
        return status.get("disruptionsAllowed") == allowed

    await lab.until(is_counted, f"the budget in {namespace} allows {allowed}")


async def drain(lab: Lab, node: str, *, retry: float = EAGER) -> None:
    """As kubectl does: cordon, evict each pod until that is not refused, and see it gone."""
    client = Client(lab.kube)

    async def evict(pod: Pod) -> None:
        while (answer := await client.evict(pod, eviction_of(pod))).code == TOO_MANY_REQUESTS:
            await asyncio.sleep(retry)
            if is_gone(pod):
                return
        if answer.code not in (201, 404):
            raise BenchmarkError(f"the eviction of {pod.name} got {answer.code}: {answer.message}")
        await lab.until(lambda: is_gone(pod), f"{pod.name} is gone")

    def is_gone(pod: Pod) -> bool:
        seen = lab.view.pods.get(pod.name, pod.namespace)
        return seen is None or seen.uid != pod.uid

    await client.cordon(node)
    await asyncio.gather(*map(evict, await client.pods_on(node)))


@contextlib.asynccontextmanager
async def on_eviction(
    lab: Lab, namespace: str, callback: Callable[[Object, float], None]
) -> AsyncIterator[None]:
    """Calls back with each pod that a watch shows to be deleted, and the monotonic time."""

    def changed(old: Object | None, new: Object | None) -> None:
        if old and not old.is_terminating and (new is None or new.is_terminating):
            callback(old, time.monotonic())

    watch = Watch(lab.kube, PODS.path(namespace), Object, on_change=changed)
    task = lab.background.spawn(watch.run(), f"watch of {namespace}")
    try:
        await lab.until(lambda: watch.synced, f"the pods of {namespace} are listed")
        yield
    finally:
        await cancel(task)
