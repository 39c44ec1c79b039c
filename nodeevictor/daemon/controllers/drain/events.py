"""Turns moves, holds and mistaken annotations into Kubernetes Events."""

from collections.abc import Callable

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.cluster.references import node_reference
from nodeevictor.daemon.policy.disruptions import toleration_warnings
from nodeevictor.daemon.policy.results import FLEETING
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube import objects
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import DrainState, Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Node
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.events import Events, ObjectReference
from nodeevictor.telemetry.metrics import Metrics

# A move will start though no drainer has asked, which whoever cordoned the node may not expect.
_UNASKED = frozenset({Reason.MARK_DELAY, Reason.DRAINER_AT_WORK})
_DRAINER_ASKS_WITHIN = 2.0  # of its own cordon, which is then worth no warning


class MoveNarrator:
    """Emits Events and updates metrics for what one policy's executor has done."""

    def __init__(self, cluster: Cluster, events: Events, metrics: Metrics, policy: ObjectReference):
        self._cluster = cluster
        self._events = events
        self._metrics = metrics
        self._policy = policy

    def record_moves(
        self, old: DrainState, new: DrainState, on_forced: Callable[[Move], None]
    ) -> None:
        """Emit an Event for each notable difference between two stored drain states."""
        emit, policy = self._events.emit, self._policy
        for zone in sorted(set(old.open_zones) - set(new.open_zones)):
            emit("ZoneClosed", f"the moves in zone {zone} have ended", policy)
        for zone in sorted(set(new.open_zones) - set(old.open_zones)):
            emit("ZoneOpened", f"members of zone {zone} may leave", policy)
        for closed in set(new.tainted_nodes) - set(old.tainted_nodes):
            why, end = "the drainer is running out of time", "its retry"
            if closed.for_notice:
                why, end = "a drainer has given notice", "that ends"
            message = (
                f"{why}, so {closed.node} takes no new pods until {end}, "
                f"or {format_instant(closed.until)}. To allow new pods, set {names.EVACUATE}=false"
            )
            emit("NodeClosed", message, policy, node_reference(self._cluster, closed.node))
        before = {move.key: move for move in old.moves}
        after = {move.key: move for move in new.moves}
        for key, move in (before | after).items():
            was, now = before.get(key), after.get(key)
            subjects = (policy, node_reference(self._cluster, move.node))
            if was and was.is_active and (now is None or now.stage is Stage.WITHDRAWN):
                emit("MoveWithdrawn", f"{move.member} stays on {move.node}", *subjects)
            if now and now.forced and not (was and was.forced):
                self._metrics.forced_releases.inc(policy=policy.key)
                on_forced(now)
            if _ended_early(now) and not _ended_early(was):
                away = f"maintenance has ended with {move.member} still away"
                message = f"{away}, so the database can heal"
                emit(Reason.MAINTENANCE_EXPIRED.label, message, *subjects, warning=True)

    def record_eviction(self, move: Move, node: Node) -> None:
        """Count an eviction of ours, and emit its Event."""
        self._metrics.evictions.inc()
        subjects = (self._policy, node_reference(self._cluster, move.node))
        if move.forced:
            why = node.annotations.force_release
            message = f"evicted {move.pod} with NO evidence of safety: {why}"
            self._events.emit("ForcedRelease", message, *subjects, warning=True)
        else:
            how = f" under {move.strategy}" if move.strategy else ""
            self._events.emit("Evicted", f"evicted {move.pod} from {move.node}{how}", *subjects)

    def record_claim_deletion(self, claim: str, pod: str) -> None:
        """Emit the Event for a claim that we have deleted."""
        message = f"deleted the claim {claim}, so that {pod} starts afresh elsewhere"
        self._events.emit("ClaimDeleted", message, self._policy)


def _ended_early(move: Move | None) -> bool:
    ended = (Strategy.MAINTENANCE, Stage.RELEASED, PrepareState.CLEARED)
    return move is not None and (move.strategy, move.stage, move.prepare_state) == ended


class HoldNarrator:
    """The source of the Events that say why one policy's members are held.

    Each hold is told once, and again when its reason changes.
    """

    def __init__(self, cluster: Cluster, clock: Clock, events: Events):
        self._cluster = cluster
        self._clock = clock
        self._events = events
        self._said: dict[tuple[str, str], Reason | None] = {}  # by member and node
        self._late: set[tuple[str, float | None]] = set()  # nodes and deadlines that were told
        self._warnings: set[tuple[str, str]] = set()

    def record_events(self, view: PolicyView) -> None:
        """Emit an Event for each hold and warning in the view that has not been told yet."""
        decisions = view.member_decisions
        self._said = {(d.member, d.node): self._said.get((d.member, d.node)) for d in decisions}
        self._late &= {(decision.node, decision.deadline) for decision in decisions}
        for decision in decisions:
            if decision.late and (decision.node, decision.deadline) not in self._late:
                self._late.add((decision.node, decision.deadline))
                self._say(view, "DeadlineAtRisk", decision, warning=True)
            reason, key = decision.hold.reason, (decision.member, decision.node)
            if reason in FLEETING or self._said[key] is reason:
                continue
            if reason in _UNASKED and self._has_just_been_marked(decision.node):
                continue
            self._said[key] = reason
            is_warning = reason.phase is Phase.BLOCKED or reason in _UNASKED
            self._say(view, reason.label, decision, warning=is_warning)
        self._warn(view)

    def _warn(self, view: PolicyView) -> None:
        """Warn of what is wrong whether or not a drain is under way."""
        tolerations = toleration_warnings(view, self._cluster.drainers)
        found = {("ToleratesDrainer", f"{each}. Remove that toleration.") for each in tolerations}
        if stranded := view.stranded:
            found.add((stranded.reason.label, stranded.message))
        for reason, message in sorted(found - self._warnings):
            self._events.emit(reason, message, view.subject, warning=True)
        self._warnings = found

    def _has_just_been_marked(self, node: str) -> bool:
        since = self._cluster.marked_since.get(node)
        return since is not None and self._clock() - since < _DRAINER_ASKS_WITHIN

    def _say(
        self, view: PolicyView, reason: str, decision: MemberDecision, *, warning: bool
    ) -> None:
        message = f"{view.namespace}/{decision.pod}: {decision.hold.message}"
        node = node_reference(self._cluster, decision.node)
        self._events.emit(reason, message, view.subject, node, warning=warning)


class AnnotationWarner:
    """The source of the warnings about our annotations: unreadable ones, and `force-release`."""

    def __init__(self, cluster: Cluster, events: Events):
        self._cluster = cluster
        self._events = events

    def check_namespace(self) -> None:
        """Warn of unreadable annotations on the daemon's namespace."""
        self._warn_if_unreadable("Namespace", self._cluster.own_namespace)

    def check_policy(self, old: objects.Policy | None, new: objects.Policy | None) -> None:
        """Warn of unreadable annotations on a policy that has changed."""
        self._warn_if_unreadable("DrainPolicy", new)

    def check_node(self, old: objects.Node | None, new: objects.Node | None) -> None:
        """Warn of unreadable annotations, and of a new `force-release`, on a changed node."""
        if new is None:
            return
        self._warn_if_unreadable("Node", new)
        why = self._cluster.signals(new).annotations.force_release
        if why and why != annotations_of(old).force_release:
            message = f"a drain of this node releases its members with no evidence: {why}"
            node = node_reference(self._cluster, new.metadata.name)
            self._events.emit("ForceReleaseSet", message, node, warning=True)

    def _warn_if_unreadable(self, kind: str, subject: objects.Named | None) -> None:
        if subject is None:
            return
        meta = subject.metadata
        for warning in annotations_of(subject).warnings:
            about = ObjectReference(kind, meta.name, meta.uid, meta.namespace)
            self._events.emit("UnreadableAnnotation", warning, about, warning=True)
