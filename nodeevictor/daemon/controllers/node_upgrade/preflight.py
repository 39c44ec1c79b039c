"""The checks before an upgrade starts: those of `plan`, of its platform, and of other upgrades."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.model.node_upgrade import MOST_NODES, NodeUpgradeSpec
from nodeevictor.model.units import format_names
from nodeevictor.platforms.contract import Platform, PlatformError
from nodeevictor.upgrade.live.plan import make_plan
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.node_upgrade import blockers_of, scenario_for
from nodeevictor.upgrade.published import PublishedState


@dataclass(frozen=True, slots=True)
class Preflight:
    """The nodes that an upgrade would have, and what keeps it from starting."""

    nodes: Sequence[Node]
    blockers: Sequence[str]
    seconds: float | None = None  # the plan's time, if it is known


async def preflight(
    kube: Kube, own_namespace: str, uid: str, spec: NodeUpgradeSpec, platform: Platform
) -> Preflight:
    """Check an upgrade that has not started, against live reads. It changes nothing."""
    published = await read_published(kube, own_namespace)
    selector = spec.nodes.as_selector()
    nodes = [n for n in published.nodes.values() if selector.matches(n.metadata.labels)]
    if not nodes:
        return Preflight(nodes, [f"no node matches {selector.as_query()}"])
    if len(nodes) > MOST_NODES:
        cause = f"{len(nodes)} nodes match, and an upgrade may have {MOST_NODES}. Make several"
        return Preflight(nodes, [cause])
    listed = await kube.list_all(NODE_UPGRADES.path(), objects.NodeUpgrade)
    others = [NodeUpgrade.of(each) for each in listed if each.metadata.uid != uid]
    if found := [*_shared_nodes(nodes, others), *_contradictions(spec, nodes, published)]:
        return Preflight(nodes, found)

    names = {node.metadata.name for node in nodes}
    scenario = scenario_for(spec, sorted(names))
    # A lack of nodes is waited for. So the plan counts on them, and shows what they would not mend.
    scenario = replace(scenario, surge=True) if scenario.evacuation else scenario
    plan = await make_plan(kube, published, scenario)
    found = blockers_of(plan, has_all_its_room=True)
    try:
        rest = [node for name, node in published.nodes.items() if name not in names]
        found += await platform.blockers(nodes, rest)
    except PlatformError as error:
        found.append(str(error))
    return Preflight(nodes, found, plan.seconds)


def _shared_nodes(nodes: Sequence[Node], others: Sequence[NodeUpgrade]) -> Iterator[str]:
    for other in others:
        if other.status is None:
            yield f"NodeUpgrade {other.name} may have these nodes: {other.problem}"
            continue
        theirs = {node.uid for node in other.status.nodes}
        if shared := [node.metadata.name for node in nodes if node.metadata.uid in theirs]:
            yield (
                f"NodeUpgrade {other.name} already has {format_names(shared)}. This one starts "
                "once those nodes have gone, or that one is deleted"
            )


def _contradictions(
    spec: NodeUpgradeSpec, nodes: Sequence[Node], published: PublishedState
) -> Iterator[str]:
    if spec.to and not spec.platform:  # a platform's new nodes may have the old ones' labels
        to = spec.to.as_selector()
        matching = {n for n, node in published.nodes.items() if to.matches(node.metadata.labels)}
        if matching and matching <= {node.metadata.name for node in nodes}:
            yield f"spec.to matches only nodes that are to be emptied: {format_names(matching)}"
    for policy in published.policies if spec.platform and spec.platform.drains_by_itself else ():
        rules = policy.summary.rules if policy.summary else None
        if (
            rules
            and rules.mark_is_request
            and any(policy.members_on(n.metadata.name) for n in nodes)
        ):
            yield (
                f"{policy.key} has gate: Budget, so the daemon cannot see which node the platform "
                "drains. Use method: Replace"
            )
