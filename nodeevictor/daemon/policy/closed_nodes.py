"""Which nodes take no new pods, so that a member that moves lands only where it may stay.

These are an upgrade's nodes, and the nodes outside the destination of an evacuation.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.cluster.destinations import could_take, nodes_outside
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Pod
from nodeevictor.model import names
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.label_selector import parse_selector
from nodeevictor.model.selectors import Selector
from nodeevictor.model.units import format_names, parse_instant

_PENDING_AT_MOST = 60.0  # and then an old node is better than none


@dataclass(frozen=True)
class Destinations:
    """What the destinations of the present evacuations call for."""

    outside: set[str] = field(default_factory=set)  # the nodes to close
    holds: Mapping[str, Hold] = field(default_factory=dict)  # by the node whose members must wait


def destinations(cluster: Cluster, views: Sequence[PolicyView]) -> Destinations:
    """Return the nodes to close for the members that have yet to move, and who waits for that.

    Two destinations that would close each other take turns.
    """
    holds: dict[str, Hold] = {}
    leaving: dict[str, set[str]] = defaultdict(set)  # by the destination's text
    selectors: dict[str, Selector] = {}
    for name in cluster.evacuated:
        try:
            if selector := _destination_of(cluster, name):
                leaving[selector.as_query()].add(name)
                selectors[selector.as_query()] = selector
        except ValueError as error:
            cause = f"{names.EVACUATE_TO} on {name} cannot be read: {error}"
            holds[name] = Hold(Reason.NO_ROOM, cause, "Correct that annotation")
    moving = {move.node for view in views for move in view.drain_state.moves} if leaving else set()
    nodes = cluster.nodes.items.values()
    outside: set[str] = set()
    inside: set[str] = set()
    for text in sorted(leaving, key=lambda text: (moving.isdisjoint(leaving[text]), text)):
        if not (pods := list(_pods_leaving(views, leaving[text]))):
            continue
        selector = selectors[text]
        closed = nodes_outside(selector, pods, nodes) - cluster.evacuated
        used = {node.metadata.name for node in nodes if selector.matches(node.metadata.labels)}
        if closed & inside or used & outside:
            cause = f"the nodes of {text} are closed for an evacuation to other nodes"
            hold = Hold(Reason.WAITING_FOR_TURN, cause, "The move starts once that has ended")
            holds |= dict.fromkeys(leaving[text], hold)
            continue
        outside |= closed
        inside |= used
        if still_open := closed - cluster.tainted_by_us:
            holds |= dict.fromkeys(leaving[text], being_closed(still_open))
    return Destinations(outside, holds)


def being_closed(nodes: set[str]) -> Hold:
    """Return the hold of a member that could still land on these nodes."""
    cause = f"{format_names(nodes)} must first be tainted, to keep new pods off"
    return Hold(Reason.CHECKING, cause, "This passes within seconds, unless a member is Pending")


def needed_by_members(
    cluster: Cluster, views: Sequence[PolicyView], closed: set[str], now: float
) -> set[str]:
    """Return the closed nodes without which a member that is not moving could not start again."""
    needed: set[str] = set()
    for view in views if closed else ():
        moving = {move.member for move in view.drain_state.moves}
        needed |= {
            member.node
            for member in view.without_pod
            if member.node and member.pod_uid and not member.scheduled
            if member.id not in moving and not disks.is_empty(view, member)
        }
        if moving or closed.isdisjoint(view.placement.nodes):
            continue
        unplaced = (view.pods.get(m.id) for m in view.members.values() if m.node is None)
        if pods := [pod for pod in unplaced if pod and _age_of(pod, now) > _PENDING_AT_MOST]:
            needed |= {
                n for n in closed if (node := cluster.nodes.get(n)) and could_take(node, pods)
            }
    return needed & closed


def _destination_of(cluster: Cluster, name: str) -> Selector | None:
    annotations = annotations_of(cluster.nodes.get(name))
    if annotations.evacuate_to:
        return parse_selector(annotations.evacuate_to).as_selector()
    upgrade = cluster.upgrades.by_name.get(annotations.upgrade)
    return upgrade.spec.to.as_selector() if upgrade and upgrade.spec and upgrade.spec.to else None


def _pods_leaving(views: Sequence[PolicyView], nodes: set[str]) -> Iterator[Pod]:
    """Yield the pods of each database that is leaving the nodes, since a successor is like them."""
    for view in views:
        members = (m for m in view.members.values() if m.node in nodes and not m.scaled_down)
        has_moves = any(move.node in nodes for move in view.drain_state.moves)
        if has_moves or not all(disks.is_empty(view, member) for member in members):
            yield from view.pods.values()


def _age_of(pod: Pod, now: float) -> float:
    return now - parse_instant(pod.metadata.creation_timestamp)
