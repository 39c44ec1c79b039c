"""What the checks' results mean for a move. Does no I/O."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.drivers.workload.observation import InitialState, WorkloadState
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MoveStatus, Observation
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import format_names


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The checks' constraint, and the procedure in which a move is over only once they pass."""

    state: WorkloadState
    failure: Hold | None  # of the first check that fails
    down: frozenset[str]  # members that could not be checked
    given_up: frozenset[str]  # members that have left by Rebuild, which the checks allowed

    def added_to(self, observation: Observation) -> Observation:
        """Return the workload's observation with the checks in force."""
        return dataclasses.replace(
            observation,
            constraints=(*observation.constraints, self),
            procedures=dict.fromkeys(observation.procedures, self),
            degraded=self.failure,
        )

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the checks keep these members.

        A member that is down may be why a check fails, so only a disk that it would lose is held.
        """
        if not any(self._is_up(move) for move in leaving):
            return self.failure if any(map(self._loses_a_disk, leaving)) else None
        if self.failure is None and (others := self.down - {move.member for move in leaving}):
            cause = f"the checks need every member up, and {format_names(others)} is not"
            return Hold(Reason.MEMBER_DOWN, cause)
        return self.failure

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return the workload's status, which waits for the checks once the member is back."""
        status = self.state.status(move, successors)
        took_nothing = InitialState.of(move).was_down and move.strategy is not Strategy.REBUILD
        return status if status.hold or move.is_active or took_nothing else MoveStatus(self.failure)

    def needs_prepare(self, request: Prepare) -> bool:
        """Return False, because a check has nothing to prepare."""
        return False

    def _is_up(self, move: Move) -> bool:
        member_status = self.state.members.get(move.member)
        return member_status is not None and member_status.health is Health.UP

    def _loses_a_disk(self, move: Move) -> bool:
        """A move with no node's UID asks about the claim of a disk that is lost or released."""
        is_decided = move.stage is Stage.RELEASED or move.member in self.given_up
        return move.strategy is Strategy.REBUILD and bool(move.node_uid) and not is_decided
