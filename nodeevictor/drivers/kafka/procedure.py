"""Follows an exclusion, in which a broker's replicas are reassigned before it goes. Does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.drivers.common.copying import STALLS_AFTER, Copying
from nodeevictor.drivers.common.identity import StoredIdentity
from nodeevictor.drivers.common.procedures import Restart
from nodeevictor.drivers.kafka.cluster_state import ClusterState
from nodeevictor.drivers.kafka.placement import Changes, Placement
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, MoveStatus
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import counted, format_duration, format_names


class Share(StoredIdentity, frozen=True):
    """How many replicas a broker had when its move began, and so gets back afterwards."""

    replicas: int = 0


def is_emptying(move: Move) -> bool:
    """Whether the move is an exclusion whose member has yet to leave."""
    return move.strategy is Strategy.EXCLUSION and move.is_active


def bytes_left(state: ClusterState, broker: int) -> int:
    """Return what the new replicas must still copy before the broker is empty."""
    left = 0
    for each in state.held.get(broker, ()):
        copied = (state.stored(new, each) for new in each.adding if broker in each.removing)
        left += state.size_of(each) - min(copied, default=0)
    return left


@dataclass(frozen=True, slots=True, kw_only=True)
class Reassign:
    """The procedure that holds a broker until no partition names it, and later until it is back."""

    state: ClusterState
    members: Mapping[str, MemberStatus]
    racks: Mapping[int, str]
    homes: frozenset[int]  # the brokers that may be given replicas, once they serve
    copying: Mapping[str, Copying]  # by member
    taken_at: float = field(compare=False)

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return what the move waits for, before its member leaves or afterwards."""
        if move.is_active:
            return MoveStatus(self._awaited_copy(move))
        member = self.members.get(move.member)
        if member and member.health is Health.DRAINED:  # it is to get its share back
            return MoveStatus(Hold(Reason.RECOVERING, f"{move.member} {member.detail}"))
        return Restart(self.members).status(move, successors)

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether a replica can be reassigned, or a move is not yet recorded as prepared."""
        moves = [move for move in request.moves if is_emptying(move)]
        is_unrecorded = any(move.prepare_state is not PrepareState.DONE for move in moves)
        return is_unrecorded or bool(moves and self.changes(request))

    def changes(self, request: Prepare) -> Changes:
        """Return the reassignments that this request needs and that can start now."""
        names = (move.member for move in request.moves if is_emptying(move))
        leaving = {self.state.ids[name] for name in names if name in self.state.ids}
        placement = Placement(self.state, self.racks)
        for broker in sorted(leaving):
            placement.empty(broker, (self.homes & self.state.serving) - leaving)
        return placement.changes

    def _awaited_copy(self, move: Move) -> Hold | None:
        state, member, broker = self.state, move.member, self.state.ids.get(move.member)
        if broker is None or (member in state.failures and state.unclaimed):
            return Hold(Reason.MEMBER_DOWN, f"it is not known which broker {member} is")
        held, copying = state.held.get(broker, ()), self.copying.get(member)
        if not held:
            return None
        transfer = copying.transfer if copying else None
        doing = f"{member} is being emptied, and has {counted(len(held), 'replica')} left"
        if offline := next((each for each in held if not each.in_sync), None):
            remedy = "The copy goes on once it has one"
            if member in state.failures:
                remedy += f". If it needs {member} for that, uncordon {move.node}"
            return Hold(Reason.STALLED, f"{doing}, but {offline} has no leader", remedy, transfer)
        if down := {new for each in held for new in each.adding} - state.serving:
            cause = f"{doing}, but {format_names(map(state.name_of, down))} is not taking them"
            return Hold(Reason.MEMBER_DOWN, cause, transfer=transfer)
        homes = self.homes - {broker}
        homeless = Placement(state, self.racks).empty(broker, homes & state.serving)
        if homeless and not any(each.is_moving for each in held):
            cause = f"no broker can take {homeless[0]} from {member}"
            if away := format_names(map(state.name_of, homes - state.serving)):
                return Hold(Reason.MEMBER_DOWN, f"{cause} while {away} is down", transfer=transfer)
            remedy = "Add a broker or disk space in its rack, or set strategy: Rebuild"
            return Hold(Reason.NO_CAPACITY, cause, remedy, transfer)
        if copying and copying.has_stalled(self.taken_at):
            cause = f"no data has left {member} for {format_duration(STALLS_AFTER)}"
            remedy = "Raise the replication throttle, or see the brokers' logs"
            return Hold(Reason.STALLED, cause, remedy, transfer)
        return Hold(Reason.REPLICATING, doing, transfer=transfer)
