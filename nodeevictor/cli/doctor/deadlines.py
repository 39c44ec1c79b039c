"""Checks that Karpenter would wait for each database's moves. Pure.

Karpenter replaces nodes when they drift or expire, so nobody gets to run `plan` first.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nodeevictor.cli.doctor.findings import FAIL, SKIP, WARN, Finding, Topic
from nodeevictor.cli.session import Target
from nodeevictor.cluster.node_claims import NODE_POOL_LABEL
from nodeevictor.kube.objects import Pod
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.units import format_duration, format_names
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.karpenter import REMEDY, GracePeriods, Limit
from nodeevictor.upgrade.plan.assessment import assess
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.scenario import KARPENTER, Scenario
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

_found = Topic.DEADLINES.found


def check(
    published: PublishedState, periods: GracePeriods, pods: Sequence[Pod], target: Target
) -> Iterator[Finding]:
    """Yield a finding for each database whose moves Karpenter might not wait for."""
    used = (
        published.nodes[name] for name in published.policies_by_node.keys() & published.nodes.keys()
    )
    if any(NODE_POOL_LABEL in node.metadata.labels for node in used):
        if periods.unread_claims:
            yield _found(FAIL, periods.unread_claims)
        if periods.unread_pools:
            yield _found(SKIP, periods.unread_pools)
    by_node = defaultdict(list)
    for pod in pods:
        by_node[pod.spec.node_name].append(pod)
    for policy in published.policies:
        limits = {}
        for name in sorted(published.nodes.keys() & {member.node for member in policy.members}):
            node, own = published.nodes[name], list(filter(policy.guards, by_node[name]))
            found = periods.limit(node, own, published.now), periods.limit_of_pool(node, own)
            if any(found) and policy.members_on(name):
                limits[name] = min(filter(None, found), key=lambda each: each.seconds)
        if limits:
            yield from _check_policy(published, policy, limits, target)


def _check_policy(
    published: PublishedState, policy: PublishedPolicy, limits: Mapping[str, Limit], target: Target
) -> Iterator[Finding]:
    def size(node: str) -> int:
        return sum(member.data_bytes or 0 for member in policy.members_on(node))

    def zones(node: str) -> set[str | None]:
        return {member.zone for member in policy.members_on(node)}

    if at_once := [name for name, limit in limits.items() if limit.seconds <= 0]:
        where = f"{policy.key} on {format_names(at_once)}"
        yield _found(FAIL, f"{where}: {limits[at_once[0]].shortfall}")
        return
    # The worst case is the node with the least time for its data, behind another zone's recovery.
    worst = max(limits, key=lambda name: (1 + size(name)) / limits[name].seconds)
    ahead = max((name for name in limits if zones(name) != zones(worst)), key=size, default=None)
    limit, nodes = limits[worst], [ahead, worst] if ahead else [worst]
    scenario = Scenario(nodes=nodes, drainer=KARPENTER, surge=True, deadline=limit.seconds)
    result = assess(Evidence(published, scenario, Contents(), (), {}))
    fit = next(each for each in result.nodes if each.name == worst)
    plan = target.command("nodeevictor", "plan", *nodes)
    facts = f"{policy.key} on {worst}: {limit.terms}, which leaves {format_duration(limit.seconds)}"
    if fit.stalls:
        held = format_names({blocker.reason for blocker in result.blockers})
        yield _found(FAIL, f"{facts}. Its drain would be held past that, by {held}", plan)
    elif fit.fits is False:
        takes = f"about {format_duration(fit.seconds)}" if fit.seconds else "longer"
        yield _found(FAIL, f"{facts}. Its drain would take {takes}. {REMEDY}", plan)
    elif fit.fits is None and any(m.storage >= Storage.EPHEMERAL for m in policy.members):
        yield _found(WARN, f"{facts}. Nothing shows yet that its data moves in that time", plan)
