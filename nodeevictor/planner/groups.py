"""Members that are available only together. A member of no group is a group of its own."""

from collections.abc import Iterable

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Observation
from nodeevictor.model.snapshot import Member, Node
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.signals import standstill
from nodeevictor.planner.strategies import choose_strategy


def group_of(observation: Observation, member_id: str) -> str:
    """Return the name of a member's group, which is its own name if it is in none."""
    member_status = observation.members.get(member_id)
    return (member_status.group if member_status else "") or member_id


def groups_of(observation: Observation, moves: Iterable[Move]) -> set[str]:
    """Return the groups of these moves' members."""
    return {group_of(observation, move.member) for move in moves}


def mates(
    builder: DecisionBuilder, observation: Observation, member_id: str
) -> list[tuple[Member, Node]]:
    """Return the other members of a member's group that are on nodes, each with its node."""
    member_status = observation.members.get(member_id)
    if member_status is None or not member_status.group:
        return []
    return [
        (member, node)
        for member in builder.database.members.values()
        if member.id != member_id
        and group_of(observation, member.id) == member_status.group
        and (node := builder.snapshot.nodes.get(member.node or ""))
    ]


def zone_for(builder: DecisionBuilder, member_id: str) -> str | None:
    """Return the zone in whose turn a member leaves.

    A group that spans zones leaves in the turn of the first zone that was drained. It might never
    come back while another of its disks waited for a turn of its own.
    """
    observation = builder.database.observation
    for move in builder.moves.values():
        is_mate = observation and group_of(observation, move.member) == group_of(
            observation, member_id
        )
        if is_mate and move.member != member_id and move.zone is not None:
            return move.zone
    return builder.zone_of(member_id)


def collateral(
    builder: DecisionBuilder, observation: Observation, leaving: Iterable[Move]
) -> Hold | None:
    """Return a hold if another pod of a leaving member's group may not go.

    The group's controller deletes those pods without an eviction, so they are judged beforehand.
    """
    for move in leaving:
        for member, node in mates(builder, observation, move.member):
            outcome = standstill(builder.snapshot, builder.database, node) or choose_strategy(
                builder.database, member, node
            )
            if member.scheduled and isinstance(outcome, Hold):
                cause = f"{member.id} would go with {move.member}, and {outcome.cause}"
                return Hold(outcome.reason, cause, outcome.remedy)
    return None


def loses_a_copy(builder: DecisionBuilder, observation: Observation, move: Move) -> bool:
    """Whether the move gives up a copy of the data, its member's or that of one of its group."""
    return move.strategy is Strategy.REBUILD or any(
        choose_strategy(builder.database, member, node) is Strategy.REBUILD
        for member, node in mates(builder, observation, move.member)
    )
