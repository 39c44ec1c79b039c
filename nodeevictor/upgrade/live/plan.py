"""Gathers the evidence for a plan from the cluster, and has it judged. It writes nothing."""

import asyncio
from collections.abc import Sequence

from nodeevictor.cluster.fit import FullPod
from nodeevictor.cluster.scheduling import find_room
from nodeevictor.kube import resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Budget
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.live.contents import read_contents
from nodeevictor.upgrade.live.karpenter import read_grace_periods
from nodeevictor.upgrade.live.listing import list_objects
from nodeevictor.upgrade.live.volumes import read_unguarded
from nodeevictor.upgrade.plan.assessment import assess, cannot_tell, why_no_plan
from nodeevictor.upgrade.plan.destination import Closing, nodes_to_close, shut_out
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.result import Result
from nodeevictor.upgrade.plan.scenario import Scenario, searches_for_room, worst_placements
from nodeevictor.upgrade.plan.successors import contests
from nodeevictor.upgrade.published import PublishedState


async def make_plan(kube: Kube, published: PublishedState, scenario: Scenario) -> Result:
    """Return how the upgrade would go. Raises `UnknownNameError` for an unknown drainer."""
    if problem := await read_why_no_plan(kube, published, scenario.nodes):
        return cannot_tell(published, scenario, problem)
    contents = await read_contents(kube, published, scenario.nodes)
    budgets = await list_objects(kube, resources.BUDGETS, Budget)
    no_room = await _search_for_room(kube, published, scenario, contents)
    # A NodeUpgrade asks for another node whenever the scheduler has given one away.
    is_moot = no_room or (scenario.evacuation and scenario.surge)
    contested = [] if is_moot else await _search_at_worst(kube, published, scenario, contents)
    unguarded, periods = await read_unguarded(kube, published), await read_grace_periods(kube)
    closing = Closing()
    if closed := nodes_to_close(published, scenario, contents):
        bystanders = await read_contents(kube, published, closed)
        closing = Closing(closed, shut_out(published, scenario, closed, bystanders.pods))
    evidence = Evidence(
        published, scenario, contents, budgets, no_room, unguarded, periods, contested, closing
    )
    return await asyncio.to_thread(assess, evidence)  # in the daemon, the webhook must go on


async def read_why_no_plan(kube: Kube, published: PublishedState, nodes: Sequence[str]) -> str:
    """Return why the daemon would guard nothing, or "". With no policy, name the data at risk."""
    unguarded = () if published.policies else await read_unguarded(kube, published)
    return why_no_plan(published, nodes, unguarded)


async def _search_for_room(
    kube: Kube, published: PublishedState, scenario: Scenario, contents: Contents
) -> dict[tuple[str, str], str]:
    """Return, by namespace and pod, why no node outside the upgrade can take the pod."""
    lacking = {}
    for batch, closed in searches_for_room(published, scenario, contents):
        found = await find_room(kube, batch, published.nodes, closed, contents.unclaimed)
        for meta in (each.pod.metadata for each in batch):
            if why := found[meta.uid]:
                lacking[meta.namespace, meta.name] = _in_plain_words(why)
    return lacking


async def _search_at_worst(
    kube: Kube, published: PublishedState, scenario: Scenario, contents: Contents
) -> list[str]:
    """Return the pods, as namespace/name, whose only room the scheduler may give to another pod."""
    contested = []
    for batch, closed in searches_for_room(published, scenario, contents):
        for free, tied, shut in worst_placements(published, scenario, batch, closed):
            found = await find_room(kube, [*free, *tied], published.nodes, shut, contents.unclaimed)
            metas = (each.pod.metadata for each in tied)
            contested += [f"{meta.namespace}/{meta.name}" for meta in metas if found[meta.uid]]
    for namespace in sorted(contents.namespaces() & {p.namespace for p in published.policies}):
        pods = await kube.list_all(resources.PODS.path(namespace), FullPod)
        for each in contests(published, scenario, contents, {p.metadata.uid: p for p in pods}):
            rivals, closed = each.rivals, each.closed
            found = await find_room(kube, rivals, published.nodes, closed, contents.unclaimed)
            if any(found.values()):
                contested += [f"{namespace}/{tied.pod.metadata.name}" for tied in each.tied]
    return list(dict.fromkeys(contested))


def _in_plain_words(why: str) -> str:
    """Reword a reason that speaks of marked nodes, since a plan's nodes are not marked yet."""
    why = why.replace("every other node is marked", "no other node is open to it")
    return why.replace("the unmarked nodes", "the other nodes")
