"""Whether the database still needs a local disk that has no pod. These are functions of a view."""

from collections.abc import Callable, Container, Set

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.drain_state import Stage
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Member, Node

_PLAN_GOOD_FOR = 3.0


def are_at_risk(view: PolicyView, marked_nodes: Container[str]) -> bool:
    """Return whether the database still exists, and has a disk with no pod on a marked node."""
    exists = view.traits is not None and not view.absence
    return exists and any(member.node in marked_nodes for member in view.without_pod)


def is_disk_released(view: PolicyView, member: Member, node: Node, now: float) -> bool:
    """Return whether this member's local disk may be destroyed with its node.

    The release must be saved in `status.state`, so that it survives a crash, and a plan from the
    last 3 s must agree. Always false on a paused node.
    """
    stored = any(
        (disk.member, disk.node_uid) == (member.id, node.uid)
        and (node.annotations.reboots or not disk.for_reboot_only)
        for disk in view.state.drain_state.freed
    )
    decision = view.decision_on(member)
    confirmed = decision is not None and not decision.holds_node
    recent = view.plan is not None and now - view.plan.planned_at < _PLAN_GOOD_FOR
    return stored and confirmed and recent and not node.annotations.paused


def is_empty(view: PolicyView, member: Member) -> bool:
    """Return whether the last reading proved that the member holds no data that is needed."""
    status = view.observation.members.get(member.id) if view.observation else None
    return status is not None and status.health is Health.DRAINED


def is_kept_from_data(view: PolicyView, member: Member) -> bool:
    """Return whether the member is Pending, before its exclusion has emptied its disk."""
    is_emptying = any(
        move.member == member.id and move.stage is Stage.PREPARING
        for move in view.drain_state.moves
    )
    return (
        is_emptying and bool(member.pod_uid) and not member.scheduled and not is_empty(view, member)
    )


def nodes_to_anchor(
    view: PolicyView, cluster: Cluster, node_named: Callable[[str], Node | None], now: float
) -> Set[str]:
    """Return the nodes on which the policy needs an anchor pod.

    These have a local disk that is not released, or a member that a drainer would skip.
    """
    is_gone = view.is_deleted and not view.pods and not are_at_risk(view, cluster.marked_since)
    if view.is_observing or view.in_own_namespace or view.awaits_its_pods or is_gone:
        return frozenset()
    bare = {
        node.name
        for member in view.without_pod
        if not member.scheduled and (node := node_named(member.node or ""))
        if not (is_disk_released(view, member, node, now) or is_empty(view, member))
    }
    return view.placement.anchored | bare if bare else view.placement.anchored


def nodes_in_doubt(view: PolicyView) -> set[str]:
    """Return the nodes that keep their anchors because the view of the policy is incomplete."""
    if view.is_observing or not (view.not_synced or view.awaits_its_pods):
        return set()
    stored = {disk.node for disk in view.disks.values()} | {h.node for h in view.hosts.values()}
    return stored | view.placement.nodes
