"""Whether the database still needs a local disk that has no pod. These are functions of a view."""

from collections.abc import Callable, Container

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.drain_state import Stage
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Member, Node

_PLAN_GOOD_FOR = 3.0
_AWAITS_A_READING = (Reason.STALE_READING, Reason.CHECKING)
_LEAVING = (Phase.RELEASING, Phase.RELEASED)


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


def nodes_to_anchor(
    view: PolicyView, cluster: Cluster, node_named: Callable[[str], Node | None], now: float
) -> tuple[set[str], set[str]]:
    """Return the nodes that need an anchor pod, and the nodes that only keep one that they have.

    Drainers ask only for pods, so a needed disk with no pod holds its node through an anchor pod.
    """
    wanted: set[str] = set()
    spared: set[str] = set()
    is_gone = view.is_deleted and not view.pods and not are_at_risk(view, cluster.marked_since)
    if view.is_observing or view.in_own_namespace or is_gone:
        return wanted, spared
    if view.not_synced:
        spared = {name for _, name in cluster.nodes.items}
    leaving = {m.member for m in view.drain_state.moves if m.stage is not Stage.PREPARING}
    for member in view.without_pod:
        node = node_named(member.node or "")
        if node is None or (not member.scheduled and is_disk_released(view, member, node, now)):
            continue
        if is_empty(view, member):
            continue
        decision = view.decision_on(member)
        reason = decision.hold.reason if decision else None
        # The disk of a member that we have just evicted will be released after the next reading.
        is_going = reason in _AWAITS_A_READING or (reason and reason.phase in _LEAVING)
        (spared if node.is_marked and member.id in leaving and is_going else wanted).add(node.name)
    return wanted, spared
