"""Sets each hold beside its drainer's deadline. Nothing here bears on whether a member may go."""

from msgspec.structs import replace

from nodeevictor.model.drain_state import Move, Strategy, pace_key
from nodeevictor.model.holds import STALLED_AFTER, Hold, Phase, Reason, Transfer
from nodeevictor.model.plan import Verdict
from nodeevictor.model.snapshot import Deadline, Node
from nodeevictor.model.units import format_instant
from nodeevictor.planner.builder import Draft

# Holds that end as the moves before them do. Any other has no end that can be foreseen.
_QUEUEING = (
    Reason.OTHER_ZONE_OPEN,
    Reason.RECOVERING,
    Reason.MAX_UNAVAILABLE,
    Reason.TOO_FEW_COPIES,
    Reason.STALE_READING,
    Reason.SETTLING,
)
_MOMENTARY = (Reason.CHECKING, Reason.MOVING_LEADER, Reason.ENTERING_MAINTENANCE)
# Blocked, but often for a moment only.
_MAY_PASS = (Reason.UNREADABLE, Reason.ACTION_FAILED, Reason.INTERNAL_ERROR)
# Near a deadline, a copy counts as stalled once it has been idle for this part of the time left.
_PATIENCE, _LEAST_PATIENCE = 0.1, 30.0
_LAST_MINUTES = 180.0  # of a deadline whose beginning is unknown
_FAR_FUTURE = 365 * 24 * 3600.0


def with_outlook(draft: Draft) -> tuple[Verdict, ...]:
    forecast = _Forecast(draft)
    return tuple(forecast.complete(verdict) for verdict in draft.verdicts.values())


class _Forecast:
    def __init__(self, draft: Draft):
        self._draft = draft
        self._moves = {(m.member, m.node): m for m in (*draft.queue, *draft.moves.values())}
        self._transfers = {
            move.member: transfer
            for move in draft.moves.values()
            if (transfer := _transfer(draft, move))
        }
        rates = [each.bytes_per_second or 0 for each in self._transfers.values()]
        self._live_rate = max(rates, default=0)
        self._idle = [each for each in self._transfers.values() if each.idle_seconds]
        self._has_stalled_move = any(
            verdict.hold.reason is Reason.STALLED for verdict in draft.verdicts.values()
        )
        self._opens_in = self._turns()

    def complete(self, verdict: Verdict) -> Verdict:
        draft, reading = self._draft, self._draft.database.reading
        move = self._moves.get((verdict.member, verdict.node))
        verdict = replace(
            verdict,
            zone=move.zone if move else draft.zone_of(verdict.member),
            strategy=move.strategy if move else None,
            read_at=reading.taken_at if reading else None,
        )
        node = draft.snapshot.nodes.get(verdict.node)
        if not verdict.holds_node or node is None:
            return verdict
        member = draft.database.members.get(verdict.member)
        deadline = node.deadline.for_member(member) if node.deadline else None
        transfer = verdict.hold.transfer or self._transfers.get(verdict.member)
        is_stuck = self._is_stuck(verdict.hold, transfer, deadline)
        wait = self._wait(verdict, move) if move and not is_stuck else None
        verdict = replace(
            verdict,
            checks=draft.checks.get(verdict.member, ()),
            transfer=transfer,
            estimate=draft.now + wait if wait is not None and wait < _FAR_FUTURE else None,
        )
        if node.deadline is None or deadline is None:
            return verdict
        end = verdict.estimate or verdict.hold.until
        is_late = max(draft.now, end or 0) > deadline
        near_at = node.deadline.near_at or deadline - _LAST_MINUTES
        has_no_end = is_stuck or (
            end is None and draft.now >= near_at and verdict.hold.reason not in _MOMENTARY
        )
        if (is_late or has_no_end) and verdict.hold.reason.phase is not Phase.RELEASING:
            warning = _warning(node, node.deadline, deadline, end, draft.now)
            verdict = replace(verdict, hold=replace(verdict.hold, warning=warning))
        return replace(verdict, deadline=deadline)

    def _is_stuck(self, hold: Hold, own: Transfer | None, deadline: float | None) -> bool:
        """Whether the hold waits for a person, or for a copy that has stopped."""
        if hold.reason.phase is Phase.BLOCKED and hold.reason not in _MAY_PASS:
            return True
        patience = STALLED_AFTER
        if deadline is not None:
            patience = min(patience, max(_LEAST_PATIENCE, _PATIENCE * (deadline - self._draft.now)))
        awaited = [own] if own else []
        if not own and hold.reason in _QUEUEING:
            if self._has_stalled_move:
                return True
            awaited = self._idle
        return any(
            each.bytes_left and each.idle_seconds >= (patience if each.has_begun else STALLED_AFTER)
            for each in awaited
        )

    def _wait(self, verdict: Verdict, move: Move) -> float | None:
        reason = verdict.hold.reason
        if reason.phase not in (Phase.PREPARING, Phase.RELEASING) and reason not in _QUEUEING:
            return None
        own = self._durations(move)
        if move.key in self._draft.moves:
            return own[0] if own else None
        before = self._opens_in.get(move.zone)
        if reason is not Reason.OTHER_ZONE_OPEN and reason in _QUEUEING:
            before = self._longest([m for m in self._draft.moves.values() if m.zone == move.zone])
        if own is None and move.strategy is not Strategy.EXCLUSION:
            own = 0, 0  # only an exclusion holds its node for long
        if before is None and own is None:
            return None
        # Where one of the two is unknown, the other is still the least that it will take.
        return (before or 0) + (own[0] if own else 0) or None

    def _turns(self) -> dict[str | None, float | None]:
        """Seconds until each waiting zone opens."""
        draft = self._draft
        zones: dict[str | None, list[Move]] = {}
        for move in draft.queue:
            if move.key not in draft.moves:
                zones.setdefault(move.zone, []).append(move)
        start = self._longest(list(draft.moves.values()))
        opens: dict[str | None, float | None] = {}
        for zone, moves in zones.items():
            opens[zone] = None if start is None else start + draft.database.rules.settle
            takes = self._longest(moves)
            start = None if start is None else (opens[zone] or 0) + (takes or 0)
        return opens

    def _longest(self, moves: list[Move]) -> float | None:
        known = [each[1] for each in map(self._durations, moves) if each]
        return max(known, default=None) if moves else 0

    def _durations(self, move: Move) -> tuple[float, float] | None:
        """Seconds from now until the member has left, and until the database has recovered."""
        draft, transfer = self._draft, self._transfers.get(move.member)
        pace = draft.paces.get(pace_key(move.strategy))
        if transfer and transfer.seconds_left is not None:
            after = pace.total_seconds - pace.hold_seconds if pace else 0
            return transfer.seconds_left, transfer.seconds_left + after
        if pace:
            hold, total = pace.scaled(move.data_bytes)
            spent = draft.now - move.started_at
            return (max(0, hold - spent), total - spent) if total > spent else None
        if move.strategy is Strategy.EXCLUSION and move.data_bytes and self._live_rate:
            return (move.data_bytes / self._live_rate,) * 2
        return None


def _transfer(draft: Draft, move: Move) -> Transfer | None:
    """From the last reading, even one too old to act on, so that a warning does not flicker."""
    reading = draft.database.reading
    if reading is None or reading.failure or draft.database.blind:
        return None
    if move.is_active and move.strategy is Strategy.EXCLUSION:
        hold = reading.unprepared(move, draft.order(reading, (move,)))
    else:
        hold = None if move.is_active else reading.unrecovered(move)
    return hold.transfer if hold else None


def _warning(node: Node, deadline: Deadline, at: float, estimate: float | None, now: float) -> str:
    when = f"{format_instant(at)} ({deadline.source})"
    if now > at:
        fact = f"The deadline, {when}, has passed."
    elif estimate is None:
        fact = f"Nothing shows that this will end before the deadline, {when}."
    else:
        fact = f"This should end at {format_instant(estimate)}, after the deadline, {when}."
    if deadline.forces:
        advice = "The drainer then deletes the pod: stop it, or extend its deadline"
    else:
        advice = "Do not force the upgrade: let it fail, and retry it once this has ended"
    return f"{fact} {advice}. Next time, first run: nodeevictor evacuate {node.name}"
