"""Decides which exclusions run together.

A member that is being excluded serves until it is empty, so its exclusion takes no zone down. Many
nodes are therefore emptied at once, and a database's fixed waits are paid once for all of them.
"""

from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Observation
from nodeevictor.model.units import format_names
from nodeevictor.planner.builder import DecisionBuilder


def is_only_copying(move: Move) -> bool:
    """Whether the move is an exclusion that has begun, and whose member is not about to stop."""
    return move.is_serving and move.prepare_state is PrepareState.DONE


def is_being_emptied(
    builder: DecisionBuilder, observation: Observation, member_id: str, beside: Move
) -> bool:
    """Whether a member that is being excluded still serves, as far as the move `beside` goes.

    Someone else's exclusion counts only beside another exclusion, since they may stop it early.
    """
    status, member = observation.members.get(member_id), builder.database.members.get(member_id)
    if status is None or member is None or not status.is_emptying:
        return False
    if status.pod_uid != member.pod_uid or member.terminating:
        return False
    return beside.is_serving or any(
        move.member == member_id and move.is_serving for move in builder.moves.values()
    )


def cannot_join(builder: DecisionBuilder, observation: Observation, move: Move) -> Hold | None:
    """Return why a new exclusion must wait for those that are running."""
    if move.key in builder.moves:
        return None
    running = [
        m for m in builder.moves.values() if m.strategy is Strategy.EXCLUSION and m.is_active
    ]
    nodes, cap = {each.node for each in running}, builder.database.rules.max_excluded_nodes
    if move.node not in nodes and len(nodes) >= cap:
        cause = f"maxExcludedNodes is {cap}, and that is used up by {format_names(nodes)}"
        return Hold(Reason.MAX_EXCLUDED_NODES, cause)
    elsewhere = [each for each in running if each.zone not in (None, move.zone)]
    if not elsewhere:
        return None
    cause = _drainer_waits(builder, move, elsewhere) or _no_room(
        builder, observation, move, running
    )
    remedy = "The drain goes on once that zone's exclusions are done"
    first = f"zone {elsewhere[0].zone} goes first"
    return Hold(Reason.OTHER_ZONE_OPEN, f"{first}, since {cause}", remedy) if cause else None


def awaits_places(builder: DecisionBuilder, move: Move) -> Hold | None:
    """Return a hold for the first exclusion of a batch, until it is known which others can join.

    If it went ahead, an operator would pay its waits once for it and once more for the others.
    """
    is_first = not any(each.strategy is Strategy.EXCLUSION for each in builder.moves.values())
    if not (move.is_serving and is_first and builder.database.traits.replaces_first):
        return None
    queued = [each for each in builder.queue if each.is_serving]
    if all(each.zone == move.zone for each in queued):
        return None
    database = builder.database
    nodes = list(dict.fromkeys(each.node for each in queued))[: database.rules.max_excluded_nodes]
    members = [database.members[each.member] for each in queued if each.node in nodes]
    builder.seeking_room.update(member.id for member in members)
    if any(member.scheduled and member.no_room is None for member in members):
        return Hold(Reason.CHECKING, "the daemon is looking for room for the replacements")
    return None


def _drainer_waits(builder: DecisionBuilder, move: Move, elsewhere: list[Move]) -> str:
    """Copies share their speed, so one that nobody waits for must not use up a drainer's time."""

    def is_asked_for(each: Move) -> bool:
        node = builder.snapshot.nodes.get(each.node)
        if node is None or node.voluntary:
            return False
        return node.request is not None or builder.database.rules.mark_is_request

    awaited = {each.node for each in elsewhere if is_asked_for(each)}
    if not awaited or is_asked_for(move):
        return ""
    return f"a drainer is waiting for {format_names(awaited)}"


def _no_room(
    builder: DecisionBuilder, observation: Observation, move: Move, running: list[Move]
) -> str:
    """An operator that lacks replacements excludes a few members of its own choice.

    It might then empty no node at all, and no new node would come to end that.
    """
    if not builder.database.traits.replaces_first:
        return ""
    unplaced = [each for each in running if not observation.status(each).irreversible]
    members = builder.database.members
    wanting = [members[each.member] for each in (move, *unplaced) if each.member in members]
    builder.seeking_room.update(member.id for member in wanting)
    for member in wanting:
        if member.no_room is None:
            return f"no place has been found yet for the replacement of {member.id}"
        if member.no_room:
            return f"the replacement of {member.id} has nowhere to go: {member.no_room}"
    return ""
