"""Turns changes of state into Events."""

from collections.abc import Callable, Sequence

from nodeevictor.daemon.services import Services
from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState, Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Node
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.events import ObjectReference

# These last a moment, and an Event or a timeline entry for each would bury the others.
FLEETING = frozenset({Reason.CHECKING, Reason.STALE_READING, Reason.EVICTING, Reason.FORCED})
# A move will start though no drainer has asked, which whoever cordoned the node may not expect.
_UNASKED = frozenset({Reason.MARK_DELAY, Reason.DRAINER_AT_WORK})
_DRAINER_ASKS_WITHIN = 2.0  # of its own cordon, which is then worth no warning


def record_move_events(
    services: Services,
    policy: ObjectReference,
    old: DrainState,
    new: DrainState,
    on_forced: Callable[[Move], None],
) -> None:
    emit = services.events.emit
    for zone in sorted(set(old.open_zones) - set(new.open_zones)):
        emit("ZoneClosed", f"zone {zone} is no longer open", policy)
    for zone in sorted(set(new.open_zones) - set(old.open_zones)):
        emit("ZoneOpened", f"members of zone {zone} may leave", policy)
    for closed in set(new.tainted_nodes) - set(old.tainted_nodes):
        why, end = "the drainer is running out of time", "its retry"
        if closed.for_notice:
            why, end = "a drainer has given notice", "that ends"
        message = (
            f"{why}, so {closed.node} takes no new pods until {end}, "
            f"or {format_instant(closed.until)}. To open it, set {names.EVACUATE}=false"
        )
        emit("NodeClosed", message, policy, services.node_subject(closed.node))
    before = {move.key: move for move in old.moves}
    after = {move.key: move for move in new.moves}
    for key, move in (before | after).items():
        was, now = before.get(key), after.get(key)
        subjects = (policy, services.node_subject(move.node))
        if was and was.is_active and (now is None or now.stage is Stage.WITHDRAWN):
            emit("MoveWithdrawn", f"{move.member} stays on {move.node}", *subjects)
        if now and now.forced and not (was and was.forced):
            services.metrics.forced_releases.inc()
            on_forced(now)
        if _ended_early(now) and not _ended_early(was):
            message = (
                f"maintenance has ended with {move.member} still away, so the database can heal"
            )
            emit(Reason.MAINTENANCE_EXPIRED.label, message, *subjects, warning=True)


def _ended_early(move: Move | None) -> bool:
    ended = (Strategy.MAINTENANCE, Stage.RELEASED, PrepareState.CLEARED)
    return move is not None and (move.strategy, move.stage, move.prepare_state) == ended


def record_eviction_event(
    services: Services, policy: ObjectReference, move: Move, node: Node
) -> None:
    services.metrics.evictions.inc()
    subjects = (policy, services.node_subject(move.node))
    if move.forced:
        message = f"evicted {move.pod} with NO evidence of safety: {node.annotations.force_release}"
        services.events.emit("ForcedRelease", message, *subjects, warning=True)
    else:
        how = f" under {move.strategy}" if move.strategy else ""
        services.events.emit("Evicted", f"evicted {move.pod} from {move.node}{how}", *subjects)


class HoldNarrator:
    """Says once why a member is held, and again when the reason changes."""

    def __init__(self, services: Services, policy: ObjectReference):
        self._services = services
        self._policy = policy
        self._said: dict[tuple[str, str], Reason | None] = {}
        self._member_status: set[tuple[str, str]] = set()
        self._warned: set[tuple[str, float | None]] = set()

    def record_events(self, member_decisions: Sequence[MemberDecision]) -> None:
        self._said = {
            (v.member, v.node): self._said.get((v.member, v.node)) for v in member_decisions
        }
        self._warned &= {
            (member_decision.node, member_decision.deadline) for member_decision in member_decisions
        }
        for member_decision in member_decisions:
            if (
                member_decision.late
                and (member_decision.node, member_decision.deadline) not in self._warned
            ):
                self._warned.add((member_decision.node, member_decision.deadline))
                self._say("DeadlineAtRisk", member_decision, warning=True)
            reason, key = (
                member_decision.hold.reason,
                (member_decision.member, member_decision.node),
            )
            if reason in FLEETING or self._said[key] is reason:
                continue
            if reason in _UNASKED and self._has_just_been_marked(member_decision.node):
                continue
            self._said[key] = reason
            self._say(
                reason.label,
                member_decision,
                warning=reason.phase is Phase.BLOCKED or reason in _UNASKED,
            )

    def warn(self, stranded: Hold | None, tolerations: Sequence[str]) -> None:
        """Of what is wrong whether or not a drain is under way."""
        found = {("ToleratesDrainer", f"{each}. Remove that toleration.") for each in tolerations}
        if stranded:
            found.add((stranded.reason.label, stranded.message))
        for reason, message in sorted(found - self._member_status):
            self._services.events.emit(reason, message, self._policy, warning=True)
        self._member_status = found

    def _has_just_been_marked(self, node: str) -> bool:
        since = self._services.cluster.marked_since.get(node)
        return since is not None and self._services.clock() - since < _DRAINER_ASKS_WITHIN

    def _say(self, reason: str, member_decision: MemberDecision, *, warning: bool) -> None:
        self._services.events.emit(
            reason,
            f"{self._policy.namespace}/{member_decision.pod}: {member_decision.hold.message}",
            self._policy,
            self._services.node_subject(member_decision.node),
            warning=warning,
        )
