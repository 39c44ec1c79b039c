"""The table of the webhook's answers to an eviction. Pure.

The first row that applies gives the answer. No row approves a drainer's eviction of a guarded pod:
the daemon evicts such a pod itself, once the database can spare it.
"""

from collections.abc import Sequence

from nodeevictor.cluster import fit
from nodeevictor.daemon.admission import holds
from nodeevictor.daemon.admission.table import (
    Allow,
    Deny,
    Eviction,
    Live,
    Lookup,
    NeedLive,
    NotFound,
    ProbeReply,
    Question,
    Row,
    Verdict,
    WouldHold,
    first_answer,
)
from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy import anchors
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK, probe_echo
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import can_be_a_name
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member, Storage

Asked = Question[Eviction]


def decide(request: Eviction, views: Views, live: Live) -> Verdict | NeedLive:
    """Return the answer to an eviction, or the object that must be read live before one is known.

    After a live read, the caller asks again from the first row, because the caches may have changed
    while it waited.
    """
    return first_answer(TABLE, Question(request, views, live))


def probe(q: Asked) -> ProbeReply | None:
    """The daemon's probe of the webhook gets the reply that it looks for."""
    request = q.request
    is_probe = request.dry_run and PROBE_MARK in request.name
    if is_probe and q.views.is_daemon(request.username, request.token):
        return ProbeReply(probe_echo(request.name))
    return None


def own_eviction(q: Asked) -> Allow | None:
    """The daemon's own eviction is allowed."""
    return Allow() if q.views.is_daemon(q.request.username, q.request.token) else None


def allowed_evictor(q: Asked) -> Allow | None:
    """An eviction by a user in the setting `allowedEvictors` is allowed."""
    return Allow() if q.request.username in q.views.allowed_evictors else None


def observed_pod(q: Asked) -> Allow | None:
    """A cached pod of a policy that only observes is allowed, with a warning."""
    for policy in q.gated:
        if policy.is_observing and _cached_pod(q, policy):
            return _let_pass(q, policy)
    return None


def observed_namespace(q: Asked) -> Allow | None:
    """Any pod is allowed where every policy only observes, even while the caches are behind."""
    return Allow() if q.gated and not q.enforcing else None


def caches_behind(q: Asked) -> Deny | None:
    """While a cluster-wide cache is behind, as at start-up, hold every pod not allowed so far."""
    return Deny(Hold(Reason.NOT_SYNCED, cause)) if (cause := q.views.unsynced) else None


def guarded_pod(q: Asked) -> Verdict | None:
    """A cached pod of a policy is held from memory, unless it may be a successor."""
    for policy in q.enforcing:
        if (pod := _cached_pod(q, policy)) and not _may_be_successor(q, policy, pod):
            return holds.for_member(q, policy, pod, pod.spec.node_name)
    return None


def anchor_pod(q: Asked) -> Verdict | NeedLive | None:
    """An anchor is held while a member or a needed disk is on its node, and until it is deleted.

    An anchor's name stands for every member on its node, whether or not the anchor exists.
    """
    anchor = q.views.cached_anchor(q.request.namespace, q.request.name)
    node = anchor.spec.node_name if anchor else q.views.node_of_anchor(q.request.name)
    if not node or (anchor is None and q.request.namespace != q.views.own_namespace):
        return None
    if hold := holds.for_anchor(q, node, anchor):
        return hold
    if anchor is None:
        return None
    return Deny(Hold(Reason.EVICTING, f"{q.request.name} is about to be removed"))


def impossible_name(q: Asked) -> NotFound | None:
    """A name that no pod can have gets a 404, and is not looked up."""
    if can_be_a_name(q.request.namespace) and can_be_a_name(q.request.name):
        return None
    return NotFound(f'pods "{q.request.name}" not found')


def missing_pod(q: Asked) -> Verdict | NeedLive | None:
    """A pod that does not exist gets a 404, unless its node has a disk that is still needed.

    The cache may be behind, so only a live read shows that a pod is missing. Every later row is
    about the pod that this read found.
    """
    name = q.request.name
    if name not in q.live.pods:
        return NeedLive(Lookup.POD, name)
    if q.live.pods[name] is not None:
        return None
    return _hold_for_disk(q, q.enforcing, None) or NotFound(f'pods "{name}" not found')


def new_policy(q: Asked) -> Deny | NeedLive | None:
    """A pod is held if a policy that the caches did not know yet may guard it."""
    pod, owner = _live_pod(q)
    is_guarded = owner is not None and owner.uses_webhook
    if q.live.new_policies is None:
        return None if is_guarded else NeedLive(Lookup.POLICIES)
    keys = [key for key, config in q.live.new_policies.items() if config.presumes(pod)]
    if owner and is_guarded:  # the policy reached the cache while the policies were being listed
        keys.append(owner.key)
    if not keys:
        return None
    return Deny(Hold(Reason.NOT_SYNCED, f"DrainPolicy {keys[0]} has only just changed"))


def unguarded_pod(q: Asked) -> Allow | Deny | None:
    """A pod that no policy guards through the webhook is allowed, unless it is a new anchor."""
    pod, owner = _live_pod(q)
    if anchors.is_anchor(pod):
        return Deny(Hold(Reason.NOT_SYNCED, f"{pod.metadata.name} has only just been placed"))
    return Allow() if owner is None or not owner.uses_webhook else None


def observed_new_pod(q: Asked) -> Allow | None:
    """An uncached pod of a policy that only observes is allowed, with a warning."""
    _, owner = _live_pod(q)
    return _let_pass(q, owner) if owner and owner.is_observing else None


def successor(q: Asked) -> Verdict | NeedLive | None:
    """A new pod with the name of one that left a draining node gets a 404.

    The drainer is still retrying the old pod's name. The 404 ends its drain and leaves the new pod
    alone. As for a missing pod, a disk that is still needed turns the 404 into a hold.
    """
    pod, owner = _live_pod(q)
    if not (owner and _may_be_successor(q, owner, pod)):
        return None
    if owner.not_synced:
        # This may be a retry for the pod that has left. Recorded, it would restart the successor.
        return Deny(owner.not_synced)
    is_clear = _is_clear_of_drains(q, owner, pod)
    if isinstance(is_clear, NeedLive):
        return is_clear
    if not is_clear:
        return None
    left = NotFound(f"{q.request.name} has left the draining node")
    return _hold_for_disk(q, [owner], pod) or left


def other_guarded_pod(q: Asked) -> Verdict | None:
    """Hold any guarded pod that no earlier row has answered for.

    The pod is not cached yet, or it has an evicted pod's name and the caller may really want it.
    """
    pod, owner = _live_pod(q)
    return holds.for_member(q, owner, pod, pod.spec.node_name) if owner else None


TABLE: Sequence[Row[Eviction]] = (
    probe,
    own_eviction,
    allowed_evictor,
    observed_pod,
    observed_namespace,
    caches_behind,
    guarded_pod,
    anchor_pod,
    impossible_name,
    missing_pod,
    new_policy,
    unguarded_pod,
    observed_new_pod,
    successor,
    other_guarded_pod,
)


def _cached_pod(q: Asked, policy: PolicyView) -> Pod | None:
    """Return the request's pod from the policy's cache, unless an older policy selects it."""
    pod = policy.pod(q.request.name)
    owner = q.views.policy_for(pod) if pod else None
    return pod if owner and owner.key == policy.key else None


def _live_pod(q: Asked) -> tuple[Pod, PolicyView | None]:
    """Return the pod that `missing_pod` has found, and the policy that selects it."""
    pod = q.live.pods[q.request.name]
    assert pod is not None
    return pod, q.views.policy_for(pod)


def _may_be_successor(q: Asked, policy: PolicyView, pod: Pod) -> bool:
    """Whether the pod may have taken the name of one that left a marked node."""
    if departed := policy.departed_pods.get(pod.metadata.name):
        return departed.pod_uid != pod.metadata.uid
    # A Pending pod whose disk is on a marked node follows a departure that the daemon missed.
    member = None if pod.spec.node_name else policy.member_named(pod.metadata.name)
    return member is not None and member.node in q.views.marked_nodes


def _is_clear_of_drains(q: Asked, policy: PolicyView, pod: Pod) -> bool | NeedLive:
    """Whether the eviction cannot be part of a drain of the successor's own node.

    An eviction names no node, so a 404 for a pod on a draining node would give that node up.
    """
    name = pod.spec.node_name
    if not name:
        return True
    departed = policy.departed_pods.get(pod.metadata.name)
    if departed is None or departed.node == name:
        return False
    if q.request.uid == pod.metadata.uid:
        return False  # the caller means this very pod, and not the one that has left
    member = policy.member_named(pod.metadata.name)
    dies_with_node = member is None or member.storage >= Storage.EPHEMERAL
    if dies_with_node and not q.views.is_retried(departed.node):
        return False  # nobody is asking for the old node, so this eviction is for the new one
    if name not in q.live.nodes:
        return NeedLive(Lookup.NODE, name)
    node = q.live.nodes[name]
    # A taint that came after the pod may be the mark of a drainer that the daemon does not know.
    return not (node is None or q.views.is_marked(node) or fit.unsuitable(pod, node, ()))


def _hold_for_disk(
    q: Asked, policies: Sequence[PolicyView], pod: Pod | None
) -> Verdict | NeedLive | None:
    """Return a hold if a 404 would end the drain of a node that has a needed local disk."""
    name = q.request.name
    # If a pod of this name has left under one policy, the other policies have no say.
    for policy in [each for each in policies if name in each.departed_pods] or policies:
        if not name.startswith(tuple(policy.config.name_prefixes)):
            continue
        if policy.not_synced:
            return Deny(policy.not_synced)
        member = _unreleased_disk(q, policy, pod)
        if isinstance(member, NeedLive):
            return member
        if member:
            return holds.for_member(q, policy, pod, member.node or "", member)
    return None


def _unreleased_disk(q: Asked, policy: PolicyView, pod: Pod | None) -> Member | NeedLive | None:
    """Return the member whose local disk the caller might destroy after a 404."""
    name = q.request.name
    departed = policy.departed_pods.get(name)
    for member in policy.members.values():
        if member.storage is not Storage.LOCAL or member.node is None:
            continue
        if member.pod == name:
            if pod and pod.spec.node_name and member.pod_uid == pod.metadata.uid:
                continue  # the member runs elsewhere, on another disk
        elif member.scheduled or not departed or departed.node != member.node:
            continue  # any other member may be this pod's successor under a new name
        node = holds.live_node(q, member.node)
        if isinstance(node, NeedLive):
            return node
        if node is None:
            continue
        # A drainer whose mark the daemon does not know may destroy the node all the same.
        is_at_risk = node.is_marked or q.sender.node != "Stays"
        if is_at_risk and not q.views.is_disk_released(policy, member, node):
            return member
    return None


def _let_pass(q: Asked, policy: PolicyView) -> Allow:
    """Return the approval of a policy that only observes, with the hold that it would give."""
    member = policy.member_named(q.request.name)
    hold = holds.foreseen(q, policy, member)
    why = f"{hold.reason.label}: {hold.cause}" if hold else "it would have waited for its move"
    message = f"DrainPolicy {policy.key} would have held {q.request.name} ({why})"
    nodes = [q.views.node_reference(member.node)] if member and member.node else []
    event = None if q.request.dry_run else WouldHold(message, (policy.subject, *nodes))
    return Allow(f"{message}, but {q.views.mode}", event)
