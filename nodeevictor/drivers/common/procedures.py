"""Procedures that drivers share. Does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.drivers.common.copying import STALLS_AFTER, Copying
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, MoveStatus
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import format_duration


@dataclass(frozen=True, slots=True)
class Restart:
    """The procedure that prepares nothing, and waits until the member is up on a new pod."""

    members: Mapping[str, MemberStatus]

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return a status that holds only between the member's departure and its return."""
        return MoveStatus(None if move.is_active else self.awaited_return(move))

    def needs_prepare(self, request: Prepare) -> bool:
        """Return False, because a restart changes nothing in the database beforehand."""
        return False

    def awaited_return(self, move: Move) -> Hold | None:
        """Return a hold until the member is up on a new pod, or is no longer needed."""
        member_status = self.members.get(move.member)
        if member_status is None or member_status.health is Health.DRAINED:
            return None
        if member_status.health is not Health.UP:
            return Hold(Reason.RECOVERING, f"{move.member} {member_status.detail}")
        if member_status.pod_uid == move.pod_uid:
            return Hold(Reason.RECOVERING, f"{move.member} has not restarted yet")
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Switchover:
    """The procedure of a `Restart` in which the leader first hands over to another member."""

    members: Mapping[str, MemberStatus]
    leader: str
    electable: frozenset[str]  # the members that the database would accept as its leader now
    successor_noun: str  # what an electable member is called, such as "synchronous standby"
    is_only_copy: bool = False  # the leader has no replica by design, so it restarts as the leader

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return a status that holds while the member leads, and later until it is back."""
        if not move.is_active or move.member != self.leader or self.is_only_copy:
            return Restart(self.members).status(move, successors)
        if successor := self.successor(successors):
            cause = f"{self.leader} is handing over to {successor}"
            return MoveStatus(Hold(Reason.MOVING_LEADER, cause))
        cause = f"{self.leader} is the leader, and no {self.successor_noun} can take over"
        return MoveStatus(Hold(Reason.NO_SUCCESSOR, cause))

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether the leader is about to leave, and another member can take over."""
        leader_leaves = any(move.member == self.leader and move.is_active for move in request.moves)
        return leader_leaves and self.successor(request.successors) is not None

    def successor(self, successors: Sequence[str]) -> str | None:
        """Return the first of the planner's successors that is electable."""
        return next((member for member in successors if member in self.electable), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainUntilEmpty:
    """The procedure in which the database copies a member's data away before the member leaves."""

    members: Mapping[str, MemberStatus]
    # By member that the database is excluding: what is left to do, or "" if nothing is.
    excluding: Mapping[str, str]
    copying: Mapping[str, Copying]  # by member
    taken_at: float = field(compare=False)

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return a status that holds until the member is empty, and later until it is back."""
        if not move.is_active:
            return Restart(self.members).status(move, successors)
        return MoveStatus(self._awaited_copy(move.member))

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether a member that is to leave has not been excluded yet."""
        return any(move.is_active and move.member not in self.excluding for move in request.moves)

    def _awaited_copy(self, member: str) -> Hold | None:
        pending, copying = self.excluding.get(member), self.copying.get(member)
        is_drained = member in self.members and self.members[member].health is Health.DRAINED
        if is_drained and not pending:
            return None
        if pending is None:
            return Hold(Reason.REPLICATING, f"the database is being asked to exclude {member}")
        transfer = copying.transfer if copying else None
        if copying and copying.has_stalled(self.taken_at):
            cause = f"no data has left {member} for {format_duration(STALLS_AFTER)}"
            return Hold(Reason.STALLED, f"{cause}: {pending}", transfer=transfer)
        why = "" if transfer and transfer.bytes_left else f": {pending}"
        return Hold(Reason.REPLICATING, f"{member} is being excluded{why}", transfer=transfer)
