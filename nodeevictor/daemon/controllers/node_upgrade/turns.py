"""The order of an upgrade's nodes, and which of them may be emptied next. Pure."""

import itertools
from collections.abc import Callable, Container, Iterable, Sequence

from nodeevictor.model.node_upgrade import Canary, NodeUpgradeSpec, NodeUpgradeStatus, UpgradeNode
from nodeevictor.model.units import parse_duration, parse_instant


def in_order(nodes: Iterable[UpgradeNode]) -> list[UpgradeNode]:
    """Return the nodes zone by zone."""
    return sorted(nodes, key=lambda node: (node.zone, node.name))


def is_finished(node: UpgradeNode, spec: NodeUpgradeSpec) -> bool:
    """Whether the node's turn is over. A platform that drains by itself removes it later."""
    leaves_later = bool(spec.platform and spec.platform.drains_by_itself)
    return node.step == "Done" or (node.step == "Empty" and leaves_later)


def pending_canary(spec: NodeUpgradeSpec, status: NodeUpgradeStatus) -> Canary | None:
    """Return the canary, unless there is none or the upgrade is past it."""
    return None if status.canary_passed_at else spec.canary


def next_turns(
    spec: NodeUpgradeSpec,
    status: NodeUpgradeStatus,
    *,
    eligible: Container[str],
    with_members: Container[str],
) -> list[UpgradeNode]:
    """Return the queued nodes whose turn begins now.

    A zone begins only if all of it fits under the cap, or if no other zone is being emptied. A node
    with no member would prove nothing, so it is no canary.
    """
    busy = [n for n in status.nodes if n.step != "Queued" and not is_finished(n, spec)]
    queued = [n for n in status.nodes if n.step == "Queued" and n.name in eligible]
    free = spec.max_nodes - len(busy)
    if canary := pending_canary(spec, status):
        lacking = canary.nodes - len(canary_nodes(status))
        return [n for n in queued if n.name in with_members][: max(0, min(free, lacking))]
    chosen: list[UpgradeNode] = []
    for zone, group in itertools.groupby(queued, key=lambda node: node.zone):
        nodes, room = list(group), max(0, free - len(chosen))
        if len(nodes) <= room:
            chosen += nodes
            continue
        is_alone = all(other.zone == zone for other in (*busy, *chosen))
        return chosen + (nodes[:room] if is_alone else [])
    return chosen


def beyond_the_limits(
    spec: NodeUpgradeSpec, status: NodeUpgradeStatus, is_at_rest: Callable[[str], bool]
) -> list[UpgradeNode]:
    """Return the nodes that must wait again, since an edit has tightened the cap or the canary."""
    busy = [n for n in status.nodes if n.step != "Queued" and not is_finished(n, spec)]
    idle = [n for n in reversed(busy) if n.step == "Emptying" and is_at_rest(n.name)]
    excess = len(busy) - spec.max_nodes
    if (canary := pending_canary(spec, status)) is None:
        return idle[: max(0, excess)]
    others = [n for n in idle if not n.canary]
    excess = max(0, excess - len(others), len(canary_nodes(status)) - canary.nodes)
    return others + [n for n in idle if n.canary][:excess]


def canary_nodes(status: NodeUpgradeStatus) -> list[UpgradeNode]:
    """Return the nodes that were chosen for the canary."""
    return [node for node in status.nodes if node.canary]


def soak_end(
    spec: NodeUpgradeSpec, status: NodeUpgradeStatus, with_members: Container[str]
) -> float | None:
    """Return when the soak ends, or None while the canary has nodes to go or is not awaited."""
    canary, chosen = pending_canary(spec, status), canary_nodes(status)
    if canary is None or not all(is_finished(node, spec) for node in chosen):
        return None
    could_join = any(n.step == "Queued" and n.name in with_members for n in status.nodes)
    if len(chosen) < canary.nodes and could_join:
        return None
    done = [parse_instant(node.done_at) for node in chosen if node.done_at]
    return max(done) + parse_duration(canary.soak) if done else 0


def with_nodes(status: NodeUpgradeStatus, changed: Sequence[UpgradeNode]) -> NodeUpgradeStatus:
    """Return the status with these entries in place of those that have their UIDs."""
    by_uid = {node.uid: node for node in changed}
    return status.changed(nodes=[by_uid.get(node.uid, node) for node in status.nodes])
