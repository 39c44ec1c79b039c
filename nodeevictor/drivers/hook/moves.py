"""Matches the daemon's moves with those that the sidecars report. Does no I/O."""

from collections.abc import Sequence

from nodeevictor.drivers.hook.merged_state import MergedState, ReportedMove
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health

_ID_PREFIX = "nodeevictor:"


def move_id(move: Move) -> str:
    """Return the ID by which the sidecars know a move.

    The ID follows from the stored move, so a daemon that restarts still knows its own moves.
    """
    return f"{_ID_PREFIX}{move.member}:{round(move.started_at * 1000)}"


def set_by_others(merged: MergedState, ours: Sequence[Move]) -> Hold | None:
    """Return a hold if the sidecars list someone else's move of a member that is still needed."""
    by_id = {move_id(move): move for move in ours}
    for listed_id, listing in merged.moves.items():
        if listed_id in by_id and _is_same(listing, by_id[listed_id]):
            continue
        finding = merged.members.get(listing.member)
        if finding is None or finding.health is not Health.DRAINED:
            what = f"the {listing.strategy} of {listing.member} ({listed_id})"
            cause = f"someone else has set {what}"
            if listed_id.startswith(_ID_PREFIX):
                cause = f"{what} is still set, and this policy has no such move"
            remedy = "The drain goes on once that ends; finish it by hand if it is left over"
            return Hold(Reason.OTHER_ZONE_OPEN, cause, remedy)
    return None


def excludes(move: Move) -> bool:
    """Whether the move is an exclusion."""
    return move.strategy is Strategy.EXCLUSION


def _is_same(listing: ReportedMove, move: Move) -> bool:
    return (listing.member, listing.strategy) == (move.member, move.strategy)


def reported(merged: MergedState, move: Move) -> ReportedMove | None:
    """Return what the sidecars report about this move, or None if they do not list it."""
    listing = merged.moves.get(move_id(move))
    return listing if listing and _is_same(listing, move) else None
