"""The refusals of a member and of an anchor, which both tables of answers give. Pure."""

from nodeevictor.daemon.admission.table import (
    Allow,
    Deny,
    Lookup,
    NeedLive,
    PodRequest,
    Question,
    Removal,
)
from nodeevictor.daemon.policy import anchors
from nodeevictor.daemon.policy.requests import may_restart
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Pod
from nodeevictor.model import snapshot
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member, Storage

_ENDED_BY_A_REQUEST = (Reason.MARK_DELAY, Reason.DRAINER_AT_WORK, Reason.NEEDS_REQUEST)
_WITHDRAWN = Hold(
    Reason.WITHDRAWN,
    "this request has ended: the node was uncordoned, or the pod has restarted",
    "Cordon the node, or stop asking for 30 s",
)


def live_node(q: Question[Removal], name: str) -> snapshot.Node | NeedLive | None:
    """Return the node as it is now, with the caller counted among its drainers."""
    if name not in q.live.nodes:
        return NeedLive(Lookup.NODE, name)
    node = q.live.nodes[name]
    return q.views.describe(node, q.sender) if node else None


def for_anchor(
    q: Question[Removal], name: str, anchor: Pod | None, *, previews: bool = True
) -> Allow | Deny | NeedLive | None:
    """Return the hold of the node `name`, while it has a member or a disk that is not released."""
    for policy in q.views.policies_on(name):
        if not policy.uses_webhook or policy.is_observing:
            continue
        if policy.not_synced:
            return Deny(policy.not_synced)
        node = live_node(q, name)
        if node is None or isinstance(node, NeedLive):
            return node
        for member in policy.members.values():
            if member.node != name or not (member.scheduled or member.storage is Storage.LOCAL):
                continue
            if member.scheduled or not q.views.is_disk_released(policy, member, node):
                return for_member(q, policy, anchor, name, member, previews=previews)
    return None


def for_member(
    q: Question[Removal],
    policy: PolicyView,
    pod: Pod | None,
    node: str,
    member: Member | None = None,
    *,
    previews: bool = True,
) -> Allow | Deny:
    """Return the 429 for a pod or disk on `node`.

    With `previews`, a dry run is told what a whole drain would meet.
    """
    name, sender = q.request.name, q.sender
    member = member or policy.member_named(name)
    if q.request.dry_run and previews:
        if hold := foreseen(q, policy, member):
            return Deny(hold)
        return Allow(
            f"guarded by DrainPolicy {policy.key}: a real drain waits for nodeevictor to evict it"
        )
    requests = _requests_to_record(q, pod, node)

    # The last plan was made before this request, which ends some of that plan's holds.
    outdated = _ENDED_BY_A_REQUEST if sender.node != "Stays" else ()
    for planned in policy.member_decisions:
        is_its = member and (planned.member, planned.node) == (member.id, node)
        if is_its and planned.holds_node and planned.hold.reason not in outdated:
            return Deny(planned.hold, requests)
    if hold := policy.not_synced or policy.invalid:
        return Deny(hold, requests)
    if pod and pod.is_terminating:
        return Deny(Hold(Reason.TERMINATING, f"{name} is stopping"), requests)
    if not node:
        cause = f"{name} is on no node, so there is nothing to move it from"
        hold = Hold(Reason.NEEDS_REQUEST, cause, "Delete the pod to have it made again")
    elif node not in q.views.drained_nodes and not may_restart(sender):
        cause = f"{sender.name} drains nodes, and no mark has been seen on {node} yet"
        remedy = "If this lasts, cordon the node, or add the mark to the setting drainers"
        hold = Hold(Reason.NEEDS_REQUEST, cause, remedy)
    else:
        cause = f"{name} is guarded by DrainPolicy {policy.key}, which has noted the request"
        hold = Hold(Reason.CHECKING, cause, "nodeevictor evicts it as soon as that is safe")
    return Deny(hold, requests, hold_if_withdrawn=_WITHDRAWN)


def foreseen(q: Question[Removal], policy: PolicyView, member: Member | None) -> Hold | None:
    """Return the hold that a drain of the member's node would meet, unless it passes by itself."""
    if hold := policy.not_synced or policy.invalid:
        return hold
    if member is None:
        return Hold(Reason.CHECKING, "the daemon has not seen this pod yet")
    return q.views.foreseen_hold(policy, member)


def _requests_to_record(q: Question[Removal], pod: Pod | None, node: str) -> tuple[PodRequest, ...]:
    request, is_drained = q.request, node in q.views.drained_nodes
    is_for_another_pod = pod and pod.spec.node_name and request.uid not in ("", pod.metadata.uid)
    if not node or is_for_another_pod:
        return ()
    if anchors.MARK in request.name and may_restart(q.sender) and not is_drained:
        return ()  # there is nothing to restart; if a cordon is on its way, so is a retry
    own = PodRequest(request.namespace, request.name, pod, node)
    # With no pod to annotate, the other replicas learn of the request from the node's anchor.
    anchor = q.views.anchor_on(node) if pod is None and is_drained else None
    if anchor is None:
        return (own,)
    return own, PodRequest(anchor.metadata.namespace, anchor.metadata.name, anchor, node)
