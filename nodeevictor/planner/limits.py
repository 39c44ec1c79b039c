"""The limits that a fleet puts on the start of a move: windows, and the cap on copies.

None of them is a safety rule, and none stops a move that has begun.
"""

from collections.abc import Iterable, Sequence

from nodeevictor.model.drain_state import Move, Stage, Strategy, duration_key
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.units import format_duration, format_instant, format_names
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.candidates import Candidate

_LONGEST_FIXED_COST = 600.0  # of a move: an operator's own waits, which no size scales


def start_refusal(batch: Sequence[Candidate], builders: Iterable[DecisionBuilder]) -> Hold | None:
    """Return why a batch that is safe may not start yet."""
    if any(candidate.is_recorded for candidate in batch):
        return None
    holds = (_ends_too_late(candidate) for candidate in batch)
    return next(filter(None, holds), None) or _too_many_copies(batch, builders)


def _too_many_copies(
    batch: Sequence[Candidate], builders: Iterable[DecisionBuilder]
) -> Hold | None:
    """A node's members count as one, since they may have to leave it together."""
    cap = batch[0].builder.snapshot.max_copying_nodes
    if cap is None or not any(_copies(each.builder, each.move) for each in batch):
        return None
    nodes = {m.node for each in builders for m in each.moves.values() if _copies(each, m)}
    if batch[0].node.name in nodes or len(nodes) < cap:
        return None
    cause = f"maxCopyingNodes is {cap}, and that is used up by {format_names(nodes)}"
    return Hold(Reason.MAX_COPYING_NODES, cause)


def _copies(builder: DecisionBuilder, move: Move) -> bool:
    """Whether the move's data is being copied. A rebuild copies after its member has left."""
    member = builder.database.members.get(move.member)
    if move.strategy is Strategy.EXCLUSION:
        return move.is_active and (member is None or member.storage is not Storage.NONE)
    return move.strategy is Strategy.REBUILD and (move.is_active or move.stage is Stage.RELEASED)


def _ends_too_late(candidate: Candidate) -> Hold | None:
    """Return a hold unless the move, and the copies that it slows, should end in the window."""
    builder, move, limits = candidate.builder, candidate.move, candidate.node.limits
    is_bound = candidate.request is None or limits.bind_drainers
    if limits.window_ends_at is None or not is_bound or move.zone is None:
        return None
    beside = [m for m in builder.moves.values() if _copies(builder, m)]
    alone = _expected_seconds(builder, move, [])
    if alone is None:
        if others := {m.node for m in beside} - {move.node}:
            cause = f"no copy has been timed yet, so {format_names(others)} goes alone"
            return Hold(Reason.OUTSIDE_WINDOW, cause, "The move starts once that has ended")
        return None
    if alone > limits.longest_window:
        cause = (
            f"{move.member} should take {format_duration(alone)} to move, and the longest window "
            f"is {format_duration(limits.longest_window)}"
        )
        return Hold(Reason.WINDOW_TOO_SHORT, cause)
    if builder.now + (_expected_seconds(builder, move, beside) or 0) > limits.window_ends_at:
        end = format_instant(limits.window_ends_at)
        return Hold(Reason.OUTSIDE_WINDOW, f"{move.member} would still be moving at {end}")
    return None


def _expected_seconds(builder: DecisionBuilder, move: Move, beside: Sequence[Move]) -> float | None:
    """Return a move's time, by the last of its kind. Copies that run at once share their speed."""
    last = builder.durations.get(duration_key(move.strategy))
    if last is None:
        return None
    measured = last.batch_bytes or last.data_bytes
    if not (_copies(builder, move) and measured and move.data_bytes is not None):
        return last.total_seconds
    wanted = sum(each.data_bytes or 0 for each in (move, *beside))
    return max(last.total_seconds * wanted / measured, min(last.total_seconds, _LONGEST_FIXED_COST))
