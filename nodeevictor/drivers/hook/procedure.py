"""Follows a move through what the sidecars report about it. Does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.common.copying import Copying
from nodeevictor.drivers.common.procedures import DrainUntilEmpty, Restart
from nodeevictor.drivers.hook.merged_state import MergedState
from nodeevictor.drivers.hook.moves import excludes, move_id, reported
from nodeevictor.model.drain_state import Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import MemberStatus, MoveStatus
from nodeevictor.model.plan import Prepare

RETRY_AFTER = 2.0
RENEW_AFTER = 60.0


@dataclass(frozen=True, slots=True, kw_only=True)
class HookProcedure:
    """The procedure in which a sidecar prepares each move, and reports when it is ready."""

    merged: MergedState
    members: Mapping[str, MemberStatus]
    prepared_at: Mapping[str, float]  # by move ID; lost in a restart, which only renews early
    copying: Mapping[str, Copying]  # by move ID
    taken_at: float = field(compare=False)  # a later reading that says the same is equal

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return what the move waits for, before its member leaves or afterwards."""
        hold = (
            self._unprepared(move, successors)
            if move.is_active
            else Restart(self.members).awaited_return(move)
        )
        return MoveStatus(
            hold, lapsed=self._has_lapsed(move), irreversible=self._is_irreversible(move)
        )

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether a sidecar must be told to prepare a move, for the first time or again."""
        return any(self._is_due(move, request.successors) for move in request.moves)

    def _is_due(self, move: Move, successors: Sequence[str]) -> bool:
        if (
            move.strategy is None
            or self._has_lapsed(move)
            or self._lacks_successor(move, successors)
        ):
            return False
        listing = reported(self.merged, move)
        if listing is None and not move.is_active:
            return False  # nothing is started for a member that has left
        if move.prepare_state is not PrepareState.DONE or move_id(move) not in self.prepared_at:
            return True
        is_stuck = move.is_active and (
            listing is None
            or move.member == self.merged.leader
            or (listing.pending and not excludes(move))
        )
        since = self.taken_at - self.prepared_at[move_id(move)]
        return since >= (RETRY_AFTER if is_stuck else RENEW_AFTER)

    def _unprepared(self, move: Move, successors: Sequence[str]) -> Hold | None:
        if move.strategy is None:
            return None
        member, listing = move.member, reported(self.merged, move)
        if self._lacks_successor(move, successors):
            return Hold(Reason.NO_SUCCESSOR, f"{member} leads, and no member can take over")
        if excludes(move):
            return self._unexcluded(move)
        if member == self.merged.leader:
            return Hold(Reason.MOVING_LEADER, f"{member} is handing over its leadership")
        if listing is None or move.prepare_state is not PrepareState.DONE:
            pending = "the database has yet to confirm it"
        elif not (pending := listing.pending):
            return None
        cause = f"the {move.strategy} of {member} is being prepared: {pending}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once that is done")

    def _is_irreversible(self, move: Move) -> bool:
        """Only while it runs: one that is complete is finished like any other."""
        listing = reported(self.merged, move)
        return bool(excludes(move) and listing and listing.final and self._unexcluded(move))

    def _has_lapsed(self, move: Move) -> bool:
        """Something ended it, perhaps a failure elsewhere, so it must not just be set again."""
        was_set = move.strategy is Strategy.MAINTENANCE and move.prepare_state is PrepareState.DONE
        return was_set and reported(self.merged, move) is None

    def _lacks_successor(self, move: Move, successors: Sequence[str]) -> bool:
        return move.is_active and move.member == self.merged.leader and not successors

    def _unexcluded(self, move: Move) -> Hold | None:
        listing, copying = reported(self.merged, move), self.copying.get(move_id(move))
        exclusion = DrainUntilEmpty(
            members=self.members,
            excluding={move.member: listing.pending} if listing else {},
            copying={move.member: copying} if copying else {},
            taken_at=self.taken_at,
        )
        return exclusion.status(replace(move, stage=Stage.PREPARING), ()).hold
