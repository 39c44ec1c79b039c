"""The table of the webhook's answers to a DELETE of a pod, a claim or a Node. Pure.

A DELETE is held only while its database has a drain in progress: a member or its disk is on a
marked node, or a move is on record. The first row that applies gives the answer.
"""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodeevictor.daemon.admission import holds
from nodeevictor.daemon.admission.table import (
    Allow,
    Deletion,
    Deny,
    Live,
    Lookup,
    NeedLive,
    Question,
    Row,
    Undecided,
    Verdict,
    first_answer,
)
from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy import anchors, disks
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.webhook.deletion_entries import CLUSTER_API_MACHINE, KARPENTERS_FINALIZER
from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.drainers import UNKNOWN
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.model.state import StateError, decode_state
from nodeevictor.model.units import format_names

Asked = Question[Deletion]
_CHECKING = Hold(Reason.CHECKING, "the daemon has not seen this pod yet", "Try again")


def decide(request: Deletion, views: Views, live: Live) -> Verdict | NeedLive:
    """Return the answer to a DELETE, or the object that must be read live before one is known."""
    answer = first_answer(TABLE, Question(request, views, live))
    return _with_way_out(request, answer) if isinstance(answer, Deny) else answer


def without_live_reads(request: Deletion, views: Views, live: Live, cause: str) -> Deny | None:
    """Return the refusal of a DELETE whose live reads failed, if a drain is known to concern it.

    The registration trails the start of a drain. Until it follows, no answer lets the DELETE pass.
    """
    q, pod = Question(request, views, live), request.old_pod
    if pod:
        policies = list(filter(None, [views.policy_for(pod)]))
    elif request.old_node:
        policies = list(views.policies_on(request.name))
    else:
        policies = [policy for policy, _ in _users_of_claim(q)]
    nodes = filter(None, (request.old_node, *live.nodes.values()))
    is_marked = any(map(views.is_marked, nodes))
    if not any(each.holds_deletions and (is_marked or _may_drain(q, each)) for each in policies):
        return None
    return _with_way_out(request, Deny(Hold(Reason.NOT_SYNCED, cause, "Try again")))


def _with_way_out(request: Deletion, answer: Deny) -> Deny:
    where = ("-n", request.namespace) if request.namespace else ()
    annotation = f"{names.FORCE_DELETE}={request.uid}"
    command = shlex.join(("kubectl", *where, "annotate", request.kind, request.name, annotation))
    way_out = f"To force it, run `{command}` and delete it again."
    hold = replace(answer.hold, warning=f"{answer.hold.warning} {way_out}".lstrip())
    return Deny(hold, () if request.dry_run else answer.requests)


def allowed_deleter(q: Asked) -> Allow | None:
    """A DELETE by a collector, or by an operator that a refusal would get stuck, is allowed."""
    return Allow() if q.views.deleters.pass_as(q.request.username) else None


def forced(q: Asked) -> Allow | None:
    """An object whose `force-delete` annotation has its own UID is allowed."""
    return Allow() if q.request.is_forced else None


def ending(q: Asked) -> Allow | None:
    """Anything that has been deleted already is allowed, as is a pod that runs nowhere."""
    pod = q.request.old_pod
    runs_nowhere = pod is not None and (pod.is_finished or not pod.spec.node_name)
    return Allow() if q.request.is_terminating or runs_nowhere else None


def node_on_its_way(q: Asked) -> Allow | None:
    """A Node is allowed if it is not Ready, or if its machine's controller removes it in order.

    Karpenter begins its drain with this DELETE. Cluster API sends it once the machine has gone, and
    soon gives up.
    """
    if (node := q.request.old_node) is None:
        return None
    is_cluster_apis = CLUSTER_API_MACHINE in node.metadata.annotations and node.spec.unschedulable
    is_karpenters = KARPENTERS_FINALIZER in node.metadata.finalizers
    return Allow() if is_karpenters or is_cluster_apis or not q.request.is_ready else None


def caches_behind(q: Asked) -> Verdict | NeedLive | None:
    """While a cluster-wide cache is behind, only what is on a marked node is known to be held."""
    if not (cause := q.views.unsynced):
        return None
    pod = q.request.old_pod
    node = _live_node(q, pod.spec.node_name) if pod else q.request.old_node
    if isinstance(node, NeedLive):
        return node
    is_marked = node is not None and q.views.is_marked(node)
    return Deny(Hold(Reason.NOT_SYNCED, cause)) if is_marked else Undecided(cause)


def anchor_pod(q: Asked) -> Verdict | NeedLive | None:
    """An anchor on a marked node is held for as long as its eviction would be."""
    pod = q.request.old_pod
    if pod is None or not anchors.is_anchor(pod):
        return None
    if q.request.username == q.views.own_username:  # outside the cluster, it has no account
        return Allow()
    node = _live_node(q, pod.spec.node_name)
    if isinstance(node, NeedLive):
        return node
    if node is None or not q.views.is_marked(node) or q.views.is_forced(node):
        return Allow()
    return holds.for_anchor(q, pod.spec.node_name, pod, previews=False) or Allow()


def member_pod(q: Asked) -> Verdict | NeedLive | None:
    """A member's pod is held on a marked node, and while another zone is down."""
    pod = q.request.old_pod
    policy = q.views.policy_for(pod) if pod else None
    if pod is None or policy is None or not policy.holds_deletions:
        return None
    node = _live_node(q, pod.spec.node_name)
    if isinstance(node, NeedLive):
        return node
    if unsettled := _unless_draining(q, policy, node):
        return unsettled
    member = policy.member_named(pod.metadata.name)
    if member is None or member.pod_uid != pod.metadata.uid:
        return Deny(_CHECKING)
    if node is None:
        return Allow()
    is_down, is_marked = q.views.is_down(policy, member), q.views.is_marked(node)
    # A member that has come up, or been included again, since the last reading is needed.
    may_be_needed = (is_down and member.ready) or disks.is_empty(policy, member)
    if may_be_needed and policy.key not in q.live.databases:
        return NeedLive(Lookup.DATABASE, policy.key)
    if _is_empty(q, policy, member):
        return Allow()
    if is_marked and (_endangers_data(q, member) or not (is_down or member.scaled_down)):
        return _strands_others(q, policy, member) or holds.for_member(
            q, policy, pod, node.metadata.name, member, previews=False
        )
    return Allow() if is_down else _unless_a_zone_is_down(q, policy, member)


def member_claim(q: Asked) -> Verdict | NeedLive | None:
    """A needed claim is held on a marked node, and while another zone is down."""
    name = q.request.name
    policies = q.enforcing if q.request.kind == "pvc" else ()
    policy, member = next(_users_of_claim(q), (None, None))
    if policy is None or member is None:
        unlisted = next((each.not_synced for each in policies if each.awaits_its_pods), None)
        return Undecided(unlisted.cause) if unlisted else None
    node = _live_node(q, member.node) if member.node else None
    if isinstance(node, NeedLive):
        return node
    if unsettled := _unless_draining(q, policy, node):
        return unsettled
    if member.stranded or member.scaled_down:
        return Allow()
    if given_up := _if_given_up(q, policy, member, node):
        return given_up
    if node and q.views.is_marked(node):
        cause = (
            f"{name} has the data of {member.id}, which has not been released from {member.node}"
        )
        return Deny(Hold(Reason.NEEDS_REQUEST, cause, "Drain the node, and delete it afterwards"))
    return _unless_a_zone_is_down(q, policy, member)


def occupied_node(q: Asked) -> Verdict | NeedLive | None:
    """A Node is held while it has a member or an unreleased disk of a database in mid-drain."""
    node = q.request.old_node
    for policy in q.views.policies_on(q.request.name) if node else ():
        unsettled = _unless_draining(q, policy, node) if policy.holds_deletions else Allow()
        if isinstance(unsettled, Allow):
            continue
        if unsettled:
            return unsettled
        for member in policy.members.values():
            if member.node != q.request.name:
                continue
            given_up = _if_given_up(q, policy, member, node)
            if isinstance(given_up, NeedLive):
                return given_up
            if not given_up:
                what = "runs on" if member.scheduled else "has a needed disk on"
                cause = f"{member.id} of {policy.key} {what} {member.node}, in mid-drain"
                return Deny(Hold(Reason.NEEDS_REQUEST, cause, "Drain the node first"))
    return None


def unguarded(q: Asked) -> Allow:
    """Anything else is allowed."""
    return Allow()


TABLE: Sequence[Row[Deletion]] = (
    allowed_deleter,
    forced,
    ending,
    node_on_its_way,
    caches_behind,
    anchor_pod,
    member_pod,
    member_claim,
    occupied_node,
    unguarded,
)


def _live_node(q: Asked, name: str) -> Node | NeedLive | None:
    return q.live.nodes[name] if name in q.live.nodes else NeedLive(Lookup.NODE, name)


def _unless_draining(q: Asked, policy: PolicyView, node: Node | None) -> Verdict | NeedLive | None:
    """Return the answer at rest, or None if the database is in mid-drain and is known in full.

    The node and the stored state are live, since the DELETE may follow its cordon at once.
    """
    if node and q.views.is_forced(node):
        return Allow()
    if policy.key not in q.live.policies:
        return NeedLive(Lookup.POLICY, policy.key)
    live = q.live.policies[policy.key]
    if live is None:
        return Allow()
    try:
        decode_state(live.status.get("state"))
    except StateError as error:  # it may record a zone that is down
        return Deny(replace(policy, damage=str(error)).invalid or _CHECKING)
    if not (_may_drain(q, policy) or (node and q.views.is_marked(node))):
        return Allow()
    return Deny(policy.not_synced) if policy.not_synced else None


def _may_drain(q: Asked, policy: PolicyView) -> bool:
    """Whether the caches or the live policy show a drain, or a state that cannot rule one out."""
    if policy.is_draining(q.views.marked_nodes):
        return True
    if (live := q.live.policies.get(policy.key)) is None:
        return bool(policy.damage)
    try:
        return decode_state(live.status.get("state")).drain_active
    except StateError:
        return True


def _users_of_claim(q: Asked) -> Iterator[tuple[PolicyView, Member]]:
    for policy in q.enforcing if q.request.kind == "pvc" else ():
        yield from ((policy, m) for m in policy.members.values() if q.request.name in m.data_claims)


def _unless_a_zone_is_down(q: Asked, policy: PolicyView, member: Member) -> Verdict | NeedLive:
    """Return the answer for a member that is up, from a new reading and the others' live pods."""
    if not q.views.is_read_lately(policy) and policy.key not in q.live.databases:
        return NeedLive(Lookup.DATABASE, policy.key)
    if policy.key not in q.live.members:
        return NeedLive(Lookup.MEMBERS, policy.key)
    sees_data = policy.traits is not None and policy.traits.sees_data
    pods = (pod for pod in q.live.members[policy.key] if sees_data or pod.is_ready)
    running = {pod.metadata.uid for pod in pods if not pod.is_terminating}
    live = q.live.policies[policy.key]
    assert live is not None
    noted = live.metadata.annotations.get(names.DELETING)

    def is_stopping(other: Member) -> bool:
        deleted = (q.views.is_claim_deleted(policy.namespace, name) for name in other.data_claims)
        is_noted = other.pod_uid == noted
        return (
            other.pod_uid not in running or is_noted or (q.request.kind == "pvc" and any(deleted))
        )

    stopping = {name for name, each in policy.members.items() if is_stopping(each)}
    moves = decode_state(live.status.get("state")).drain_state.moves
    if hold := q.views.deletion_refusal(policy, member, moves=moves, stopping=stopping):
        return Deny(hold)
    return Allow(note=None if q.request.dry_run else (live, member.pod_uid or q.request.uid))


def _strands_others(q: Asked, policy: PolicyView, member: Member) -> Deny | None:
    """Refuse a controller's DELETE without taking it as a request, if that would leave others down.

    A request is for the whole node, and a controller that is no drainer will never replace it.
    A service account that runs `kubectl drain --disable-eviction` looks just like an operator, and
    may stop at this refusal before it comes to the anchor. So the hold says what it must do.
    """
    if q.sender.name != UNKNOWN or not q.request.username.startswith("system:"):
        return None
    node = member.node or ""
    others = [
        each.id
        for view in q.views.policies_on(node)
        for each in view.members.values()
        if each.node == node and each.scheduled and each.storage is Storage.LOCAL
        if (view.key, each.id) != (policy.key, member.id)
    ]
    if not others:
        return None
    cause = (
        f"{node} is marked, and a DELETE of {member.id} alone does not move {format_names(others)}"
    )
    remedy = (
        f"Drain the node, or uncordon it. If {q.request.username} is draining it, have it evict "
        "the pods, or add it to the setting drainers"
    )
    return Deny(Hold(Reason.NEEDS_REQUEST, cause, remedy))


def _endangers_data(q: Asked, member: Member) -> bool:
    """Whether the member's data would be lost with its pod, or left with nothing to hold it."""
    if member.node_failure:
        return False
    is_bare = member.storage is Storage.LOCAL and q.views.anchor_on(member.node or "") is None
    return member.loses_data_with_pod or member.storage is Storage.EPHEMERAL or is_bare


def _is_empty(q: Asked, policy: PolicyView, member: Member) -> bool:
    return disks.is_empty(policy, member) and q.views.is_read_lately(policy)


def _if_given_up(
    q: Asked, policy: PolicyView, member: Member, node: Node | None
) -> Allow | NeedLive | None:
    """Allow it if the member has left a disk that was released for good, or has no needed data."""
    if node and (member.terminating or not member.scheduled):
        described = q.views.describe(node, q.sender)
        for_good = replace(described, annotations=replace(described.annotations, reboots=False))
        if q.views.is_disk_released(policy, member, for_good):
            return Allow()
    if disks.is_empty(policy, member) and policy.key not in q.live.databases:
        return NeedLive(Lookup.DATABASE, policy.key)
    return Allow() if _is_empty(q, policy, member) else None
