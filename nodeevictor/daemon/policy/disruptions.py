"""Notices members that go down by a way that passes no webhook, such as a node's failure."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.cluster.references import node_reference
from nodeevictor.cluster.tolerations import tolerated_mark
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.view import Disruptions, PolicyView, Unrecovered
from nodeevictor.kube import objects
from nodeevictor.kube.objects import CORDON, Pod, PodSpec
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import DrainState, Move, Stage, Strategy
from nodeevictor.model.drainers import Table
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Member, Node, Storage
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

_KEPT = 100
_CLOCKS_DIFFER = 2.0
_LONGEST_DOUBT = 60.0
NODE_IS_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def node_failure(pod: Pod, node: objects.Node | None) -> tuple[str, str] | None:
    """Return what is about to end a scheduled pod: its kind, and a phrase to follow its name."""
    name = pod.spec.node_name
    if node is None:
        return "NodeLost", f"is on {name}, which is gone"
    for taint in node.spec.taints:
        if taint.effect != "NoExecute":
            continue
        if taint.key in NODE_IS_DOWN:
            return "NodeLost", f"is on {name}, which is {taint.key.rpartition('/')[2]}"
        tolerations = [each for each in pod.spec.tolerations if each.tolerates(taint)]
        if not tolerations or any(each.toleration_seconds is not None for each in tolerations):
            return "NoExecute", f"is on {name}, which has the taint {taint.key}:NoExecute"
    return None


def toleration_warning(pod: PodSpec, table: Table) -> str:
    """Return a warning if the pod tolerates a cordon or a drainer's taint, or else nothing."""
    for row in sorted(table.values(), key=lambda row: not row.skips_tolerating):
        if (taint := tolerated_mark(pod, row)) and row.skips_tolerating:
            return f"its pods tolerate {taint}, so {row.name} skips them, and they come back"
        if taint:
            return f"its pods tolerate {taint}, so they come back to a node that {row.name} drains"
    if pod.tolerates(CORDON):
        return f"its pods tolerate {CORDON.key}, so they come back to a cordoned node"
    return ""


def toleration_warnings(view: PolicyView, table: Table) -> list[str]:
    """Return the different warnings about the tolerations of a policy's pods."""
    specs = {pod.spec.tolerations: pod.spec for pod in view.pods.values()}
    return sorted({toleration_warning(spec, table) for spec in specs.values()} - {""})


def open_zones(view: PolicyView, drain_state: DrainState) -> list[str]:
    """Return the zones whose members may be down: by our moves, a failure or someone's DELETE."""
    unrecovered = _still_unrecovered(view)
    doomed = (
        member
        for member in _on_failing_nodes(view)
        if member.id not in unrecovered and not is_expected(view, member)
    )
    zones = {each.zone for each in unrecovered.values()} | {_zone_of(view, m) for m in doomed}
    return sorted({*drain_state.open_zones, *zones})


class DisruptionTracker:
    """The owner of one policy's `Disruptions`. It reports each as an Event and an incident.

    It only reports. The planner learns that a member is down from the database's readings.
    """

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        node_named: Callable[[str], Node | None],
        events: Events,
        metrics: Metrics,
    ):
        self.current = Disruptions()
        self._cluster = cluster
        self._clock = clock
        self._node_named = node_named
        self._events = events
        self._metrics = metrics
        self._reported: deque[tuple[str, str]] = deque(maxlen=_KEPT)
        # Deleted pods that may have been empty already: when, which, the kind, and a phrase.
        self._unconfirmed: deque[tuple[float, Member, str, str]] = deque(maxlen=_KEPT)
        self._counted: set[str] = set()  # the unrecovered members that the metric has counted
        self._warned: set[tuple[str, str]] = set()

    def update(self, view: PolicyView) -> None:
        """Settle what the latest reading can settle, and warn of members on failing nodes."""
        unrecovered = _still_unrecovered(view)
        self.current = replace(self.current, unrecovered=unrecovered)
        self._counted &= unrecovered.keys()
        self._evaluate_unconfirmed(view)
        self._warn_of_failing_nodes(view)

    def forced(self, policy: str, move: Move) -> None:
        """Record the incident of a member's release by the `force-release` annotation."""
        why = annotations_of(self._cluster.nodes.get(move.node)).force_release
        message = f"{move.pod} was released with no evidence, by force-release: {why}"
        self._record(policy, move.node, move.zone, "ForcedRelease", move.pod, message)

    def pod_ending(self, before: PolicyView, pod: Pod) -> None:
        """Report a member's pod that is being deleted, unless we evicted it.

        The members in `before` must be as they were while the pod ran.
        """
        name, cluster = pod.spec.node_name, self._cluster
        member = next((m for m in before.members.values() if m.pod_uid == pod.metadata.uid), None)
        if member is None or not name or pod.is_finished or is_expected(before, member):
            return
        kind, how = node_failure(pod, cluster.nodes.get(name)) or ("", "")
        if kind:
            how = f"was deleted, since it {how}"
        elif name in cluster.drained and self._is_overdue(before, member):
            kind, how = "ForcedUpgrade", f"was deleted from {name} when its drainer ran out of time"
        elif name in cluster.marked_since and _was_held(before, member):
            kind, how = "Deleted", f"was deleted while held on {name}"
        how = how or f"was deleted from {name} by someone else"
        moves = before.drain_state.moves
        is_excluded = any(m.member == member.id and m.strategy is Strategy.EXCLUSION for m in moves)
        if is_excluded or (before.observation and before.observation.operator_removes):
            # Its operator deletes it as soon as it is empty, often before we have seen that.
            self._unconfirmed.append((self._clock(), member, kind, how))
            self.current = replace(self.current, is_in_doubt=True)
        else:
            self._report(before, member, name, kind, how)

    def node_deleted(self, before: PolicyView, name: str) -> None:
        """Report the members that a deleted node still had, unless they had been released.

        The members in `before` must be as they were while the node existed.
        """
        freed = {disk.member for disk in before.drain_state.freed}
        for member in before.members.values():
            was_there = member.node == name and (member.scheduled or not member.scaled_down)
            if was_there and member.id not in freed and not is_expected(before, member):
                how = f"was on {name} when that node was deleted"
                self._report(before, member, name, "NodeLost", how)
                if loss := self.current.unrecovered.get(member.id):
                    # The very same pod may yet run, so a pod with any UID counts as recovery.
                    self._set_unrecovered(member, replace(loss, pod_uid="(any)"))

    def _evaluate_unconfirmed(self, view: PolicyView) -> None:
        observation = view.observation
        for suspect in list(self._unconfirmed):
            at, member, kind, how = suspect
            if observation and not observation.blocker and observation.taken_at > at:
                status = observation.members.get(member.id)
                was_needed = status is not None and not (
                    status.health is Health.DRAINED or status.is_removed
                )
            elif self._clock() - at < _LONGEST_DOUBT:
                continue
            else:
                was_needed = True
            self._unconfirmed.remove(suspect)
            if was_needed:
                self._report(view, member, member.node or "", kind, how)
        self.current = replace(self.current, is_in_doubt=bool(self._unconfirmed))

    def _warn_of_failing_nodes(self, view: PolicyView) -> None:
        """A pod can outlast its node by minutes, or for ever if it tolerates that."""
        failing = {(m.pod_uid, m.node_failure): m for m in _on_failing_nodes(view)}
        for key, member in failing.items():
            is_known = key in self._warned or member.id in self.current.unrecovered
            if not (is_known or is_expected(view, member)):
                zone = _zone_of(view, member)
                message = f"{member.pod} {member.node_failure}. Zone {zone} counts as disrupted"
                node = node_reference(self._cluster, member.node or "")
                self._events.emit("NodeFailing", message, view.subject, node, warning=True)
        self._warned = set(failing)

    def _is_overdue(self, view: PolicyView, member: Member) -> bool:
        node = self._node_named(member.node or "")
        if view.decision_on(member) is None or node is None or node.deadline is None:
            return False
        at = node.deadline.near_at or node.deadline.for_member(member)
        return self._clock() >= at - _CLOCKS_DIFFER

    def _report(self, view: PolicyView, member: Member, node: str, kind: str, how: str) -> None:
        """With no `kind`, the deletion bypassed no hold, and so it is no incident."""
        if view.is_observing or (view.is_deleted and not kind):
            return
        if (member.id, member.pod_uid + kind) in self._reported:
            return
        self._reported.append((member.id, member.pod_uid + kind))
        zone = _zone_of(view, member) or node
        forced_off = node if kind and member.storage is not Storage.NONE else ""
        self._set_unrecovered(member, Unrecovered(zone, member.pod_uid, self._clock(), forced_off))
        message = f"{member.pod} {how}. Zone {zone} counts as disrupted until the database recovers"
        if not kind:
            self._events.emit("Disrupted", message, view.subject)
            return
        if member.id not in self._counted:  # a forced upgrade takes the pod, and then its node
            self._counted.add(member.id)
            self._metrics.bypasses.inc(policy=view.key)
        subjects = view.subject, node_reference(self._cluster, node)
        self._events.emit("Bypassed", f"{kind}: {message}", *subjects, warning=True)
        self._record(view.key, node, zone, kind, member.pod, message)

    def _set_unrecovered(self, member: Member, loss: Unrecovered) -> None:
        unrecovered = {**self.current.unrecovered, member.id: loss}
        self.current = replace(self.current, unrecovered=unrecovered)

    def _record(
        self, policy: str, node: str, zone: str | None, kind: str, pod: str, message: str
    ) -> None:
        time = format_instant(self._clock())
        incident = Incident.of(
            time=time, kind=kind, policy=policy, pod=pod, zone=zone, message=message
        )
        recent = (*self.current.recent, (node, incident))
        self.current = replace(self.current, recent=recent[-_KEPT:])


def _still_unrecovered(view: PolicyView) -> dict[str, Unrecovered]:
    losses = view.disruptions.unrecovered.items()
    return {member: loss for member, loss in losses if not _has_recovered(view, member, loss)}


def _has_recovered(view: PolicyView, member: str, loss: Unrecovered) -> bool:
    observation = view.observation
    if observation is None or observation.blocker or observation.taken_at <= loss.at:
        return False
    status = observation.members.get(member)
    if status is None:
        is_any_down = any(each.health is Health.DOWN for each in observation.members.values())
        return not is_any_down and not observation.unnamed_missing
    is_failing = member in view.members and view.members[member].node_failure
    is_back = status.health is Health.UP and status.pod_uid != loss.pod_uid and not is_failing
    return is_back or status.health is Health.DRAINED


def _was_held(view: PolicyView, member: Member) -> bool:
    """Whether a DELETE of this member on a marked node is one that the webhook refuses."""
    status = view.observation.members.get(member.id) if view.observation else None
    is_down = not member.ready or (status is not None and status.health is Health.DOWN)
    return member.loses_data_with_pod or not (is_down or member.scaled_down)


def _on_failing_nodes(view: PolicyView) -> list[Member]:
    return [member for member in view.members.values() if member.node_failure]


def _zone_of(view: PolicyView, member: Member) -> str:
    status = view.observation.members.get(member.id) if view.observation else None
    return (status and status.zone) or member.zone or member.node or ""


def is_expected(view: PolicyView, member: Member) -> bool:
    """Return whether the member is empty, or goes down because of a move of ours."""
    statuses = view.observation.members if view.observation else {}
    groups = {name: each.group for name, each in statuses.items()}
    group = groups.get(member.id)
    return disks.is_empty(view, member) or any(
        (move.member, move.node) == (member.id, member.node)
        # A controller takes the whole group down with the one that we evicted.
        or bool(group and groups.get(move.member) == group)
        for move in view.drain_state.moves
        if move.stage not in (Stage.PREPARING, Stage.WITHDRAWN)
    )
