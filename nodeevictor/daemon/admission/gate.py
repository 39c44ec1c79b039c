"""Answers an eviction. A drainer's eviction of a guarded pod is never approved."""

import enum
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from nodeevictor.cluster import fit
from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.references import node_reference
from nodeevictor.cluster.signals import sender
from nodeevictor.daemon.disks import anchors
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.config import parse_policy
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests, may_restart
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK, probe_echo
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.kube.resources import NODES, PODS, POLICIES, can_be_a_name
from nodeevictor.model import snapshot
from nodeevictor.model.clock import Clock
from nodeevictor.model.drainers import Drainer
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.planner.preview import preview
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

_SENDERS_KEPT = 16
_ENDED_BY_A_REQUEST = (Reason.MARK_DELAY, Reason.DRAINER_AT_WORK, Reason.NEEDS_REQUEST)


@dataclass(frozen=True, slots=True, kw_only=True)
class Eviction:
    namespace: str
    pod: str
    username: str
    token: str = ""  # our own evictions carry the credential's
    pod_uid: str = ""  # its precondition, if it has one
    dry_run: bool = False
    requested_by: str = ""  # the descheduler's annotation


class Outcome(enum.Enum):
    ALLOW = "allow"
    NOT_FOUND = "not_found"
    HOLD = "hold"
    PROBE = "probe"


@dataclass(frozen=True, slots=True)
class Answer:
    outcome: Outcome
    message: str = ""
    imminent: bool = False  # the pod is seconds from going


def held(hold: Hold) -> Answer:
    imminent = hold.reason in (Reason.EVICTING, Reason.FORCED, Reason.TERMINATING)
    return Answer(Outcome.HOLD, f"{hold.reason.label}: {hold.message}", imminent)


class Gate:
    def __init__(
        self,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        requests: EvictionRequests,
        credential: Credential,
        leadership: Leadership,
        events: Events,
        metrics: Metrics,
        clock: Clock,
        *,
        allowed_evictors: Collection[str],
        driver_context: Callable[[str], DriverContext],
        snapshot_of: Callable[[Iterable[str]], snapshot.Snapshot],
    ):
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._requests = requests
        self._credential = credential
        self._leadership = leadership
        self._events = events
        self._metrics = metrics
        self._clock = clock
        self._allowed_evictors = allowed_evictors
        self._driver_context = driver_context
        self._snapshot_of = snapshot_of
        self._row_of = lru_cache(_SENDERS_KEPT)(partial(sender, cluster.drainers))

    async def answer(self, eviction: Eviction) -> Answer:
        credential = self._credential
        if eviction.username == credential.username and secrets.compare_digest(
            eviction.token.encode(), credential.token.encode()
        ):
            if eviction.dry_run and PROBE_MARK in eviction.pod:
                return Answer(Outcome.PROBE, probe_echo(eviction.pod))
            return Answer(Outcome.ALLOW)
        if eviction.username in self._allowed_evictors:
            return Answer(Outcome.ALLOW)
        every = [g for g in self._policies.views_in(eviction.namespace) if g.uses_webhook]
        guards = [guard for guard in every if not guard.is_observing]
        for guard in every:
            pod = guard.pod(eviction.pod)
            if pod and guard.is_observing and self._is_guarded_by(pod, guard):
                return self._let_pass(eviction, guard)
        if every and not guards:
            return Answer(Outcome.ALLOW)
        if cause := self._cluster.unsynced:
            return held(Hold(Reason.NOT_SYNCED, cause))

        for guard in guards:
            pod = guard.pod(eviction.pod)
            is_its = pod and self._is_guarded_by(pod, guard)
            if pod and is_its and not self._may_be_successor(guard, pod):
                return self._hold(eviction, guard, pod, pod.spec.node_name)
        if anchors.MARK in eviction.pod and (answer := await self._for_anchor(eviction, guards)):
            return answer

        if not (can_be_a_name(eviction.namespace) and can_be_a_name(eviction.pod)):
            return Answer(Outcome.NOT_FOUND, f'pods "{eviction.pod}" not found')
        # The cache may trail, so that it knows nothing of a pod proves nothing.
        path = PODS.path(eviction.namespace, eviction.pod)
        pod = await self._kube.find(path, Pod, attempts=1)
        if pod is None:
            return await self._not_found(eviction, guards, None)
        owner = self._policies.policy_for(pod)
        if owner is None or not owner.uses_webhook:
            return await self._unless_newly_guarded(pod)
        if owner.is_observing:
            return self._let_pass(eviction, owner)
        if self._may_be_successor(owner, pod) and owner.not_synced:
            # This may be a retry for the pod that has left. Noted, it would restart the successor.
            return held(owner.not_synced)
        if self._may_be_successor(owner, pod) and await self._is_out_of_the_way(
            eviction, owner, pod
        ):
            return await self._not_found(eviction, [owner], pod)
        return self._hold(eviction, owner, pod, pod.spec.node_name)

    def _current(self, view: PolicyView) -> PolicyView:
        """Return a new view of the same policy, since an await may have outdated this one."""
        current = self._policies.view(view.key)
        return current if current and current.uid == view.uid else view

    def _is_guarded_by(self, pod: Pod, view: PolicyView) -> bool:
        owner = self._policies.policy_for(pod)
        return owner is not None and owner.key == view.key

    def _is_released(self, view: PolicyView, member: Member, node: snapshot.Node) -> bool:
        return disks.is_disk_released(self._current(view), member, node, self._clock())

    def _sender(self, eviction: Eviction) -> Drainer:
        return self._row_of(eviction.username, eviction.requested_by)

    def _let_pass(self, eviction: Eviction, guard: PolicyView) -> Answer:
        """For a policy that only observes."""
        member = guard.member_named(eviction.pod)
        hold = self._foreseen_hold(guard, member)
        why = f"{hold.reason.label}: {hold.cause}" if hold else "it would have waited for its move"
        message = f"DrainPolicy {guard.key} would have held {eviction.pod} ({why})"
        if not eviction.dry_run:
            self._metrics.would_hold.inc()
            subjects = (
                [node_reference(self._cluster, member.node)] if member and member.node else []
            )
            self._events.emit("WouldHold", message, guard.subject, *subjects, any_replica=True)
        return Answer(Outcome.ALLOW, f"{message}, but {self._leadership.standing_down}")

    async def _for_anchor(self, eviction: Eviction, guards: Sequence[PolicyView]) -> Answer | None:
        """An anchor's name stands for every member on its node, whether or not the pod exists."""
        cluster = self._cluster
        anchor = cluster.anchors.get(eviction.pod, eviction.namespace)
        for guard in map(self._current, guards):
            for member in guard.members.values():
                cached = cluster.nodes.get(member.node or "")
                if not cached or anchors.anchor_name(guard, cached.metadata.uid) != eviction.pod:
                    continue
                if hold := self._current(guard).not_synced:
                    return held(hold)
                node = await self._live_node(cached.metadata.name, eviction)
                if node and (member.scheduled or not self._is_released(guard, member, node)):
                    return self._hold(eviction, guard, anchor, node.name, member)
        for guard in map(self._current, guards):
            if anchor in anchors.anchors_of(self._cluster, guard):
                leaving = Hold(Reason.EVICTING, f"{eviction.pod} is about to be removed")
                return held(guard.not_synced or leaving)
        return None

    def _hold(
        self,
        eviction: Eviction,
        guard: PolicyView,
        pod: Pod | None,
        node: str,
        member: Member | None = None,
    ) -> Answer:
        guard = self._current(guard)
        member = member or guard.member_named(eviction.pod)
        if eviction.dry_run:
            return self._preview(guard, member)
        key = (eviction.namespace, eviction.pod)
        for_another_pod = (
            pod and pod.spec.node_name and eviction.pod_uid not in ("", pod.metadata.uid)
        )
        if node and not for_another_pod:
            self._note(eviction, guard, pod, node, member)

        drainer, is_drained = self._sender(eviction), node in self._cluster.drained
        passing = _ENDED_BY_A_REQUEST if drainer.node != "Stays" else ()
        for member_decision in guard.member_decisions:
            is_its = member and (member_decision.member, member_decision.node) == (member.id, node)
            if is_its and member_decision.holds_node and member_decision.hold.reason not in passing:
                return held(member_decision.hold)
        if hold := guard.not_synced or guard.invalid:
            return held(hold)
        if pod and pod.is_terminating:
            return held(Hold(Reason.TERMINATING, f"{eviction.pod} is stopping"))
        if self._requests.is_withdrawn(key):
            cause = "this request has ended: the node was uncordoned, or the pod has restarted"
            return held(Hold(Reason.WITHDRAWN, cause, "Cordon the node, or stop asking for 30 s"))
        if node and not is_drained and not may_restart(drainer):
            cause = f"{drainer.name} drains nodes, and no mark has been seen on {node} yet"
            remedy = "If this lasts, cordon the node, or add the mark to the setting drainers"
            return held(Hold(Reason.NEEDS_REQUEST, cause, remedy))
        if not node:
            cause = f"{eviction.pod} is on no node, so there is nothing to move it from"
            return held(Hold(Reason.NEEDS_REQUEST, cause, "Delete the pod to have it made again"))
        cause = f"{eviction.pod} is guarded by DrainPolicy {guard.key}, which has noted the request"
        return held(Hold(Reason.CHECKING, cause, "nodeevictor evicts it as soon as that is safe"))

    def _note(
        self,
        eviction: Eviction,
        guard: PolicyView,
        pod: Pod | None,
        node: str,
        member: Member | None,
    ) -> None:
        drainer = self._sender(eviction)
        is_anchor = anchors.MARK in eviction.pod and member and member.pod != eviction.pod
        if is_anchor and may_restart(drainer) and node not in self._cluster.drained:
            return  # there is nothing to restart; if a cordon is on its way, so is a retry
        self._requests.attempted((eviction.namespace, eviction.pod), pod, node, drainer)
        # With no pod to note it on, the other replicas learn of the request from the anchor.
        for anchor in anchors.anchors_of(self._cluster, guard) if pod is None else ():
            if anchor.spec.node_name == node and node in self._cluster.drained:
                key = (eviction.namespace, anchor.metadata.name)
                self._requests.attempted(key, anchor, node, drainer)

    def _foreseen_hold(self, guard: PolicyView, member: Member | None) -> Hold | None:
        if hold := guard.not_synced or guard.invalid:
            return hold
        if member is None:
            return Hold(Reason.CHECKING, "the daemon has not seen this pod yet")
        present = self._snapshot_of(
            each.key
            for each in self._policies.views()
            if each.drain_state.moves or any(m.node == member.node for m in each.members.values())
        )
        return preview(present, guard.key, member.id, now=self._clock())

    def _preview(self, guard: PolicyView, member: Member | None) -> Answer:
        if hold := self._foreseen_hold(guard, member):
            return held(hold)
        warning = (
            f"guarded by DrainPolicy {guard.key}: a real drain waits for nodeevictor to evict it"
        )
        return Answer(Outcome.ALLOW, warning)

    def _may_be_successor(self, guard: PolicyView, pod: Pod) -> bool:
        departed = guard.departed_pods.get(pod.metadata.name)
        if departed:
            return departed.pod_uid != pod.metadata.uid
        # We missed the departure, if it is Pending with its disk on a marked node.
        member = None if pod.spec.node_name else guard.member_named(pod.metadata.name)
        return member is not None and member.node in self._cluster.marked_since

    async def _is_out_of_the_way(self, eviction: Eviction, guard: PolicyView, pod: Pod) -> bool:
        """An eviction names no node, so a 404 for a pod on a marked node would give it up."""
        if not pod.spec.node_name:
            return True
        departed = guard.departed_pods.get(pod.metadata.name)
        if departed is None or departed.node == pod.spec.node_name:
            return False
        if eviction.pod_uid == pod.metadata.uid:
            return False  # the caller means this very pod, and not the one that has left
        member = guard.member_named(pod.metadata.name)
        dies_with_node = member is None or member.storage >= Storage.EPHEMERAL
        if dies_with_node and not self._requests.is_retried(departed.node):
            return False  # nobody is asking for the old node, so this is for the new one
        path = NODES.path(name=pod.spec.node_name)
        node = await self._kube.find(path, Node, attempts=1)
        # A taint that came after the pod may be the mark of a drainer that no row knows.
        return not (node is None or self._cluster.is_marked(node) or fit.unsuitable(pod, node, ()))

    async def _not_found(
        self, eviction: Eviction, guards: Sequence[PolicyView], pod: Pod | None
    ) -> Answer:
        """404, unless the drain would then end on a node that has a needed disk."""
        # A name that has left under one policy is no business of the others.
        guards = [self._current(guard) for guard in guards]
        left = [guard for guard in guards if eviction.pod in guard.departed_pods]
        for guard in map(self._current, left or guards):
            if not eviction.pod.startswith(tuple(guard.config.name_prefixes)):
                continue
            if guard.not_synced:
                return held(guard.not_synced)
            if blocker := await self._unreleased_disk(guard, eviction, pod):
                return self._hold(eviction, guard, pod, blocker.node or "", blocker)
        if pod is None:
            return Answer(Outcome.NOT_FOUND, f'pods "{eviction.pod}" not found')
        return Answer(Outcome.NOT_FOUND, f"{eviction.pod} has left the draining node")

    async def _unreleased_disk(
        self, guard: PolicyView, eviction: Eviction, live: Pod | None
    ) -> Member | None:
        name = eviction.pod
        departed = guard.departed_pods.get(name)
        for member in guard.members.values():
            if member.storage is not Storage.LOCAL or member.node is None:
                continue
            if member.pod == name:
                if live and live.spec.node_name and member.pod_uid == live.metadata.uid:
                    continue  # it runs elsewhere, on another disk
            elif member.scheduled or not departed or departed.node != member.node:
                continue  # otherwise it may be this pod's successor under a new name
            node = await self._live_node(member.node, eviction)
            if node is None:
                continue
            # A drainer whose mark we do not know may destroy the node all the same.
            wanted = node.is_marked or self._sender(eviction).node != "Stays"
            if wanted and not self._is_released(guard, member, node):
                return member
        return None

    async def _unless_newly_guarded(self, pod: Pod) -> Answer:
        namespace = pod.metadata.namespace
        known = {(guard.uid, guard.generation) for guard in self._policies.views_in(namespace)}
        for policy in await self._kube.list_all(POLICIES.path(namespace), Policy, attempts=1):
            if (policy.metadata.uid, policy.metadata.generation) in known:
                continue
            context = self._driver_context(namespace)
            config = parse_policy(policy.spec, context, last_target={}, mid_drain=False)
            if config.presumes(pod):
                cause = f"DrainPolicy {namespace}/{policy.metadata.name} has only just changed"
                return held(Hold(Reason.NOT_SYNCED, cause))
        # The policy may have reached the cache during our look-ups.
        guard = self._policies.policy_for(pod)
        if guard and guard.uses_webhook:
            return held(Hold(Reason.NOT_SYNCED, f"DrainPolicy {guard.key} has only just changed"))
        return Answer(Outcome.ALLOW)

    async def _live_node(self, name: str, eviction: Eviction) -> snapshot.Node | None:
        """As it is with this eviction's sender at work on it."""
        node = await self._kube.find(NODES.path(name=name), Node, attempts=1)
        return self._requests.describe(node, asking=self._sender(eviction)) if node else None
