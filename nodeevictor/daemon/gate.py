"""Answers an eviction. A drainer's eviction of a guarded pod is never approved."""

import enum
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.daemon.cluster import controls_of
from nodeevictor.daemon.guard import Guard
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.requests import Requests
from nodeevictor.daemon.services import Services
from nodeevictor.daemon.terms import read_terms
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.kube.resources import NODES, PODS, POLICIES
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.planner.preview import preview

PROBE_MARK = "nodeevictor-probe-"
_PLAN_GOOD_FOR = 3.0
_ENDED_BY_A_REQUEST = (Reason.MARK_DELAY, Reason.DRAINER_AT_WORK, Reason.NEEDS_REQUEST)


@dataclass(frozen=True, slots=True, kw_only=True)
class Eviction:
    namespace: str
    pod: str
    username: str
    token: str = ""  # our own evictions carry the credential's
    pod_uid: str = ""  # its precondition, if it has one
    dry_run: bool = False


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
    def __init__(self, services: Services, requests: Requests, loop: Loop):
        self._services = services
        self._requests = requests
        self._loop = loop

    async def answer(self, eviction: Eviction) -> Answer:
        services, credential = self._services, self._services.credential
        if eviction.username == credential.username and secrets.compare_digest(
            eviction.token.encode(), credential.token.encode()
        ):
            if eviction.dry_run and PROBE_MARK in eviction.pod:
                return Answer(Outcome.PROBE, probe_echo(eviction.pod))
            return Answer(Outcome.ALLOW)
        if eviction.username in services.settings.allowed_evictors:
            return Answer(Outcome.ALLOW)
        if cause := services.cluster.unsynced:
            return held(Hold(Reason.NOT_SYNCED, cause))

        guards = [g for g in self._loop.guards_in(eviction.namespace) if g.uses_webhook]
        for guard in guards:
            pod = guard.observer.pod(eviction.pod) if guard.observer else None
            is_its = pod and self._loop.guard_of(pod) is guard
            if pod and is_its and not self._may_be_successor(guard, pod):
                return self._hold(eviction, guard, pod, pod.spec.node_name)

        # The cache may trail, so that it knows nothing of a pod proves nothing.
        path = PODS.path(eviction.namespace, eviction.pod)
        pod = await services.kube.find(path, Pod, attempts=1)
        if pod is None:
            return await self._not_found(eviction, guards, None)
        owner = self._loop.guard_of(pod)
        if owner is None or not owner.uses_webhook:
            return await self._unless_newly_guarded(pod)
        if self._may_be_successor(owner, pod) and await self._is_out_of_the_way(owner, pod):
            return await self._not_found(eviction, [owner], pod)
        return self._hold(eviction, owner, pod, pod.spec.node_name)

    def _hold(
        self,
        eviction: Eviction,
        guard: Guard,
        pod: Pod | None,
        node: str,
        member: Member | None = None,
    ) -> Answer:
        member = member or guard.member_named(eviction.pod)
        if eviction.dry_run:
            return self._preview(guard, member)
        key = (eviction.namespace, eviction.pod)
        for_another_pod = (
            pod and pod.spec.node_name and eviction.pod_uid not in ("", pod.metadata.uid)
        )
        if node and not for_another_pod:
            self._requests.attempted(key, pod, node)

        for verdict in guard.verdicts:
            is_its = member and (verdict.member, verdict.node) == (member.id, node)
            if is_its and verdict.holds_node and verdict.hold.reason not in _ENDED_BY_A_REQUEST:
                return held(verdict.hold)
        if hold := guard.blind or guard.invalid:
            return held(hold)
        if pod and pod.is_terminating:
            return held(Hold(Reason.TERMINATING, f"{eviction.pod} is stopping"))
        if self._requests.is_withdrawn(key):
            cause = "this request has ended: the node was uncordoned, or the pod has restarted"
            return held(Hold(Reason.WITHDRAWN, cause, "Cordon the node, or stop asking for 30 s"))
        if not node:
            cause = f"{eviction.pod} is on no node, so there is nothing to move it from"
            return held(Hold(Reason.NEEDS_REQUEST, cause, "Delete the pod to have it made again"))
        cause = f"{eviction.pod} is guarded by DrainPolicy {guard.key}, which has noted the request"
        return held(Hold(Reason.CHECKING, cause, "nodeevictor evicts it as soon as that is safe"))

    def _preview(self, guard: Guard, member: Member | None) -> Answer:
        hold = guard.blind or guard.invalid
        if hold is None and member is None:
            hold = Hold(Reason.CHECKING, "the daemon has not seen this pod yet")
        elif hold is None and member:
            snapshot = self._loop.snapshot(
                each
                for each in self._loop.guards()
                if each.progress.moves
                or any(m.node == member.node for m in each.members().values())
            )
            hold = preview(snapshot, guard.key, member.id, now=self._services.clock())
        if hold:
            return held(hold)
        warning = (
            f"guarded by DrainPolicy {guard.key}: a real drain waits for nodeevictor to evict it"
        )
        return Answer(Outcome.ALLOW, warning)

    def _may_be_successor(self, guard: Guard, pod: Pod) -> bool:
        departure = guard.placements.departures.get(pod.metadata.name)
        if departure:
            return departure.pod_uid != pod.metadata.uid
        # We missed the departure, if it is Pending with its disk on a marked node.
        member = None if pod.spec.node_name else guard.member_named(pod.metadata.name)
        return member is not None and member.node in self._services.cluster.marked_since

    async def _is_out_of_the_way(self, guard: Guard, pod: Pod) -> bool:
        """An eviction names no node, so a 404 for a pod on a marked node would give it up."""
        if not pod.spec.node_name:
            return True
        departure = guard.placements.departures.get(pod.metadata.name)
        if departure is None or departure.node == pod.spec.node_name:
            return False
        node = await self._live_node(pod.spec.node_name)
        return node is not None and not self._services.cluster.is_marked(node)

    async def _not_found(
        self, eviction: Eviction, guards: Sequence[Guard], pod: Pod | None
    ) -> Answer:
        """404, unless the drain would then end on a node that has a needed disk."""
        # A name that has left under one policy is no business of the others.
        for guard in [g for g in guards if eviction.pod in g.placements.departures] or guards:
            if not eviction.pod.startswith(tuple(guard.terms.name_prefixes)):
                continue
            if guard.blind:
                return held(guard.blind)
            if blocker := await self._unreleased_disk(guard, eviction.pod, pod):
                return self._hold(eviction, guard, pod, blocker.node or "", blocker)
        if pod is None:
            return Answer(Outcome.NOT_FOUND, f'pods "{eviction.pod}" not found')
        return Answer(Outcome.NOT_FOUND, f"{eviction.pod} has left the draining node")

    async def _unreleased_disk(self, guard: Guard, name: str, live: Pod | None) -> Member | None:
        departure = guard.placements.departures.get(name)
        for member in guard.members().values():
            if member.storage is not Storage.LOCAL or member.node is None:
                continue
            if member.pod == name:
                if live and live.spec.node_name and member.pod_uid == live.metadata.uid:
                    continue  # it runs elsewhere, on another disk
            elif member.scheduled or not departure or departure.node != member.node:
                continue  # otherwise it may be this pod's successor under a new name
            node = await self._live_node(member.node)
            if node is None:
                continue
            wanted = self._services.cluster.is_marked(node) or self._requests.was_made(
                (guard.namespace, name)
            )
            if wanted and not self._is_freed(guard, member, node):
                return member
        return None

    def _is_freed(self, guard: Guard, member: Member, node: Node) -> bool:
        controls = controls_of(node)
        # Stored, so that it would survive a crash, and confirmed by the latest plan.
        stored = any(
            (disk.member, disk.node_uid) == (member.id, node.metadata.uid)
            and (controls.reboots or not disk.for_reboot_only)
            for disk in guard.record.state.progress.freed
        )
        confirmed = any(
            (verdict.member, verdict.node) == (member.id, member.node) and not verdict.holds_node
            for verdict in guard.verdicts
        )
        recent = guard.planned and self._services.clock() - guard.planned[0] < _PLAN_GOOD_FOR
        return stored and confirmed and bool(recent) and not controls.paused

    async def _unless_newly_guarded(self, pod: Pod) -> Answer:
        services, namespace = self._services, pod.metadata.namespace
        known = {
            (guard.record.subject.uid, guard.record.policy.metadata.generation)
            for guard in self._loop.guards_in(namespace)
        }
        for policy in await services.kube.list_all(POLICIES.path(namespace), Policy, attempts=1):
            if (policy.metadata.uid, policy.metadata.generation) in known:
                continue
            surroundings = services.surroundings(namespace)
            terms = read_terms(policy.spec, surroundings, last_target={}, mid_drain=False)
            if terms.driver is None or terms.presumes(pod):
                cause = f"DrainPolicy {namespace}/{policy.metadata.name} has only just changed"
                return held(Hold(Reason.NOT_SYNCED, cause))
        # The policy may have reached the cache during our look-ups.
        guard = self._loop.guard_of(pod)
        if guard and guard.uses_webhook:
            return held(Hold(Reason.NOT_SYNCED, f"DrainPolicy {guard.key} has only just changed"))
        return Answer(Outcome.ALLOW)

    async def _live_node(self, name: str) -> Node | None:
        return await self._services.kube.find(NODES.path(name=name), Node, attempts=1)


def probe_echo(pod: str) -> str:
    return f"probe {pod} reached the gate"
