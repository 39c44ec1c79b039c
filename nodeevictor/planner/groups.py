"""Members that are available only together. A member of no group is a group of its own."""

from collections.abc import Iterable

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Reading
from nodeevictor.model.snapshot import Member, Node
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.signals import standstill
from nodeevictor.planner.strategies import choose_strategy


def group_of(reading: Reading, member_id: str) -> str:
    standing = reading.members.get(member_id)
    return (standing.group if standing else "") or member_id


def groups_of(reading: Reading, moves: Iterable[Move]) -> set[str]:
    return {group_of(reading, move.member) for move in moves}


def mates(draft: Draft, reading: Reading, member_id: str) -> list[tuple[Member, Node]]:
    """The rest of the member's group, as far as it is on nodes."""
    standing = reading.members.get(member_id)
    if standing is None or not standing.group:
        return []
    return [
        (member, node)
        for member in draft.database.members.values()
        if member.id != member_id
        and group_of(reading, member.id) == standing.group
        and (node := draft.snapshot.nodes.get(member.node or ""))
    ]


def zone_for(draft: Draft, member_id: str) -> str | None:
    """A group that spans zones goes in the turn of the zone that it was first asked out of.

    It may never come back while another of its disks waits for a turn of its own.
    """
    reading = draft.database.reading
    for move in draft.moves.values():
        is_mate = reading and group_of(reading, move.member) == group_of(reading, member_id)
        if is_mate and move.member != member_id and move.zone is not None:
            return move.zone
    return draft.zone_of(member_id)


def collateral(draft: Draft, reading: Reading, going: Iterable[Move]) -> Hold | None:
    """The group's controller deletes its other pods past every gate, so they are judged too."""
    for move in going:
        for member, node in mates(draft, reading, move.member):
            outcome = standstill(draft.snapshot, draft.database, node) or choose_strategy(
                draft.database, member, node
            )
            if member.scheduled and isinstance(outcome, Hold):
                cause = f"{member.id} would go with {move.member}, and {outcome.cause}"
                return Hold(outcome.reason, cause, outcome.remedy)
    return None


def loses_a_copy(draft: Draft, reading: Reading, move: Move) -> bool:
    return move.strategy is Strategy.REBUILD or any(
        choose_strategy(draft.database, member, node) is Strategy.REBUILD
        for member, node in mates(draft, reading, move.member)
    )
