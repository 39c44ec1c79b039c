"""The safety rules: whether a database can spare these members now."""

from collections.abc import Iterator, Sequence

from nodeevictor.model.drain_state import Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.plan import Check
from nodeevictor.model.units import format_duration, format_instant, format_names
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.exclusions import cannot_join, is_being_emptied, is_only_copying
from nodeevictor.planner.groups import collateral, group_of, groups_of, loses_a_copy
from nodeevictor.planner.obstacles import (
    costs_nothing,
    explained,
    no_room,
    obstacle_of,
    only_lacks_room,
)


def refusal(builder: DecisionBuilder, moves: Sequence[Move]) -> Hold | None:
    """Return why these members may not leave together, on top of those that are away already."""
    return next((check.failure for check in checks(builder, moves) if check.failure), None)


def checks(builder: DecisionBuilder, moves: Sequence[Move]) -> Iterator[Check]:
    """Yield the result of each safety rule, in order.

    A failure does not end the list, unless the later rules depend on the one that failed.
    """
    observation = builder.recent_observation()
    yield Check(
        "The database was read moments ago", observation if isinstance(observation, Hold) else None
    )
    if isinstance(observation, Hold):
        return
    leaving = [move for move in moves if not is_drained(builder, observation, move.member)]
    formers = [move for move in leaving if _is_former(builder, observation, move.member)]
    if formers:
        yield Check(
            "The database no longer needs this disk",
            _still_needed(builder, observation, formers[0]),
        )
    leaving = [move for move in leaving if move not in formers]
    if not leaving:
        return
    keys = {move.key for move in leaving}
    absent = builder.select(builder.absent - keys)
    if observation.group_size > 1:
        yield Check(
            "The other pods of its group can be spared too",
            collateral(builder, observation, leaving),
        )
    if all(
        m.strategy is not Strategy.REBUILD and costs_nothing(builder, m.member) for m in leaving
    ):
        yield Check(
            "The member is down already, so moving it does no harm",
            observation.check(leaving, absent),
        )
        return
    impossible = _never_possible(builder, observation, leaving)
    yield Check("A healthy database could spare this member", impossible)
    if impossible:
        return
    if all(map(is_only_copying, leaving)):  # it takes nothing down, so a failure need not undo it
        yield Check("The database's own rules allow it", observation.check(leaving, absent))
        return
    yield Check("No other zone is being drained", _zone_taken(builder, observation, leaving))
    if leaving[0].is_serving:
        yield Check(
            "It can be excluded along with the others",
            cannot_join(builder, observation, leaving[0]),
        )
    yield Check(
        "The members in other zones are healthy", _unhealthy(builder, observation, leaving, absent)
    )
    yield Check(
        "No other member's node is failing", _failing(builder, observation, leaving, absent)
    )
    yield Check("Enough members stay up", _too_many(builder, observation, leaving, absent))
    # A rollout that the webhook holds may be waiting for this very member to go.
    if observation.rollout and not (
        observation.rollout.can_be_held and builder.database.holds_rollouts
    ):
        yield Check(
            "The rollout cannot take too many others down",
            _rolling_out(builder, observation, leaving, absent),
        )
    if any(member_status.startup_blocker for member_status in observation.members.values()):
        yield Check(
            "The member's next pod will find a node", no_room(builder, observation, leaving)
        )
    yield Check("The database's own rules allow it", observation.check(leaving, absent))


def proven_copies(builder: DecisionBuilder, observation: Observation) -> tuple[int, int]:
    """Return how many members are up and settled, and how many must be to give up a copy."""
    healthy, _ = _groups(builder, observation)
    failing = {
        group_of(observation, m.id) for m in builder.database.members.values() if m.node_failure
    }
    # One that is being excluded keeps its copy until another has it.
    losing = (m for m in builder.moves.values() if m.forced or m.strategy is not Strategy.EXCLUSION)
    leaving = groups_of(observation, losing)
    return len(healthy - failing - leaving), _copies_needed(_full_size(observation))


def is_drained(builder: DecisionBuilder, observation: Observation, member_id: str) -> bool:
    """Whether the observation shows that the database needs nothing of this member."""
    member_status = observation.members.get(member_id)
    return member_status is not None and member_status.health is Health.DRAINED


def is_done_without(builder: DecisionBuilder, observation: Observation, member_id: str) -> bool:
    """Whether the member holds no needed data, and no other member waits for its replacement."""
    return (
        is_drained(builder, observation, member_id)
        and not observation.members[member_id].needs_replacement
    )


def _is_former(builder: DecisionBuilder, observation: Observation, member_id: str) -> bool:
    member = builder.database.members.get(member_id)
    return member is not None and member.scaled_down and member_id not in observation.members


def _still_needed(builder: DecisionBuilder, observation: Observation, move: Move) -> Hold | None:
    """A disk that was scaled away is spare only if the database is whole without it."""
    if builder.snapshot.nodes[move.node].annotations.reboots:
        return None
    counted = _counted_members(builder, observation)
    down = [member for member in counted if not builder.is_up(observation, member)]
    if len(down) == len(counted):
        cause = f"{move.member} has no pod, its disk is still on {move.node}, and no member is up"
        return Hold(Reason.LAST_COPY, cause, "Start the database again, or delete the claim")
    if down or observation.unnamed_missing:
        who = format_names(down) or "a member"
        return Hold(
            Reason.MEMBER_DOWN,
            f"the disk of {move.member} may still be needed, since {who} is not up",
        )
    unsettled = next(
        (member for member in counted if not builder.is_settled(observation, member)), None
    )
    return _not_calm(builder, observation) or _settling(builder, unsettled)


def _not_calm(builder: DecisionBuilder, observation: Observation) -> Hold | None:
    since, settle = builder.database.healthy_since.stable_since, builder.database.settle
    too_recent = settle and (since is None or observation.taken_at - since < settle)
    return observation.degraded or (
        _too_recent(builder, "the database", since) if too_recent else None
    )


def _settling(builder: DecisionBuilder, member: str | None) -> Hold | None:
    if member is None:
        return None
    _, since = builder.database.healthy_since.up_since.get(member, ("", None))
    return _too_recent(builder, member, since)


def _too_recent(builder: DecisionBuilder, who: str, since: float | None) -> Hold:
    settle = builder.database.settle
    cause = f"{who} has been healthy for less than {format_duration(settle)}"
    if since is not None and since + settle > builder.now:
        builder.settles_at = min(since + settle, builder.settles_at or since + settle)
    until = "" if since is None else f", until {format_instant(since + settle)}"
    return Hold(Reason.SETTLING, cause + until)


def _full_size(observation: Observation) -> int:
    """In groups, as every count of copies is."""
    return observation.size // observation.group_size


def _size(builder: DecisionBuilder, observation: Observation) -> int:
    return (
        min(observation.size, builder.database.drain_state.size or observation.size)
        // observation.group_size
    )


def _copies_needed(size: int) -> int:
    return 2 if size > 2 else 1


def _never_possible(
    builder: DecisionBuilder, observation: Observation, leaving: Sequence[Move]
) -> Hold | None:
    """What would be refused even at full health."""
    who, node = format_names(move.member for move in leaving), leaving[0].node
    if any(move.zone is None for move in leaving):
        return Hold(Reason.UNKNOWN_ZONE, f"the zone of {who} is unknown")
    if len({move.zone for move in leaving}) > 1:
        return Hold(Reason.CROWDED_NODE, f"{node} holds {who}, which are in different zones")
    size, count = _full_size(observation), len(groups_of(observation, leaving))
    if any(loses_a_copy(builder, observation, move) for move in leaving):
        if size <= count:
            return Hold(Reason.LAST_COPY, f"{node} holds the only copy of the data, in {who}")
        if size - count < _copies_needed(size):
            cause = f"{node} holds {who}, and losing them would leave a single copy"
            return Hold(Reason.CROWDED_NODE, cause)
    limit = builder.database.rules.max_unavailable
    if limit is not None and count > limit:
        cause = f"{who} must leave {node} together, and maxUnavailable is {limit}"
        return Hold(Reason.CROWDED_NODE, cause, f"Raise maxUnavailable to {count}")
    return None


def _zone_taken(
    builder: DecisionBuilder, observation: Observation, leaving: Sequence[Move]
) -> Hold | None:
    zone = leaving[0].zone
    for sibling in builder.same_database:
        for move in sibling.moves.values():
            if move.zone is not None:
                cause = (
                    f"zone {move.zone} is being drained under DrainPolicy {sibling.database.key}, "
                    "which guards the same database"
                )
                return Hold(Reason.OTHER_ZONE_OPEN, cause)
    for move in builder.moves.values():
        if move.open_zone not in (None, zone):
            state = observation.status(move).hold if move.stage is Stage.RELEASED else None
            doing = f"is leaving {move.node}" if move.is_active else "is completing its move"
            cause = state.cause if state else f"{move.member} {doing}"
            if (
                state
                and state.reason is Reason.NO_ROOM
                and _lacks_room(builder, observation, state)
            ):
                return Hold(
                    state.reason, f"zone {move.zone} cannot recover, since {cause}", state.remedy
                )
            return Hold(Reason.OTHER_ZONE_OPEN, f"zone {move.zone} goes first, and {cause}")
    if any(move.strategy is Strategy.MAINTENANCE for move in leaving):
        for move in builder.moves.values():
            if move.stage is Stage.RELEASED and move.prepare_state is PrepareState.CLEARED:
                cause = f"maintenance of zone {zone} ended with {move.member} still away"
                return Hold(Reason.MAINTENANCE_EXPIRED, cause)
    return None


def _lacks_room(builder: DecisionBuilder, observation: Observation, state: Hold) -> bool:
    pending = [
        name
        for name, member_status in observation.members.items()
        if member_status.startup_blocker == state
    ]
    return not pending or obstacle_of(builder, observation, pending) is not None


def _counted_members(builder: DecisionBuilder, observation: Observation) -> list[str]:
    """Every member that either we or the database know of, and that the database needs."""
    spare = (Health.DRAINED, Health.REPLACING)
    return [
        member
        for member in sorted(observation.members.keys() | builder.database.members.keys())
        if not _is_former(builder, observation, member)
        and (member not in observation.members or observation.members[member].health not in spare)
    ]


def _groups(builder: DecisionBuilder, observation: Observation) -> tuple[set[str], set[str]]:
    """Those whose members are all up and settled, and the others."""
    counted = _counted_members(builder, observation)
    unsound = {
        group_of(observation, member)
        for member in counted
        if not (builder.is_up(observation, member) and builder.is_settled(observation, member))
    }
    return {group_of(observation, member) for member in counted} - unsound, unsound


def _excused(observation: Observation, leaving: Sequence[Move], absent: Sequence[Move]) -> set[str]:
    """The groups whose absence belongs to the open zone. A move with no zone excuses nothing."""
    sharing = (
        m
        for m in leaving
        if m.member in observation.members and observation.members[m.member].group
    )
    # A member that is excluded in another zone is meant to serve, so its absence is a failure.
    away = (m for m in absent if m.open_zone or (m.zone and m.zone == leaving[0].zone))
    return groups_of(observation, [*sharing, *away])


def _is_opening(builder: DecisionBuilder, leaving: Move) -> bool:
    """Whether the move is the first of its zone, or for an exclusion the first of its batch."""
    return not any(
        move.open_zone == leaving.zone or (leaving.is_serving and move.is_serving)
        for move in builder.moves.values()
        if move.key in builder.absent or (move.is_active and move.is_set_up)
    )


def _unhealthy(
    builder: DecisionBuilder,
    observation: Observation,
    leaving: Sequence[Move],
    absent: Sequence[Move],
) -> Hold | None:
    """A failure outside the zone is a second zone down."""
    zone, opening = leaving[0].zone, _is_opening(builder, leaving[0])
    if observation.unnamed_missing:
        hold = Hold(Reason.MEMBER_DOWN, f"{observation.unnamed_missing} of the members have no pod")
        return explained(builder, observation, hold, ())
    excused = _excused(observation, leaving, absent)
    changed = unsettled = None
    for member in _counted_members(builder, observation):
        where = builder.zone_of(member)
        if group_of(observation, member) in excused or only_lacks_room(
            builder, observation, member
        ):
            continue
        if not _serves(builder, observation, member, leaving[0]):
            if where != zone:
                member_status = observation.members.get(member)
                if member_status is None or member_status.health is Health.UP:
                    changed = changed or member
                    continue
                place = f" in zone {where}" if where else ""
                hold = Hold(Reason.MEMBER_DOWN, f"{member}{place} {member_status.detail}")
                return explained(builder, observation, hold, [member])
        elif (opening or where != zone) and not builder.is_settled(observation, member):
            unsettled = unsettled or member
    if changed:
        return Hold(Reason.STALE_READING, f"{changed} has changed since the last reading")
    return (_not_calm(builder, observation) if opening else None) or _settling(builder, unsettled)


def _serves(builder: DecisionBuilder, observation: Observation, member: str, beside: Move) -> bool:
    is_up = builder.is_up(observation, member)
    return is_up or is_being_emptied(builder, observation, member, beside)


def _failing(
    builder: DecisionBuilder,
    observation: Observation,
    leaving: Sequence[Move],
    absent: Sequence[Move],
) -> Hold | None:
    """A pod on a lost node, or under a NoExecute taint, still looks up for a while."""
    excused = _excused(observation, leaving, absent)
    for member in builder.database.members.values():
        elsewhere = (
            member.node != leaving[0].node and group_of(observation, member.id) not in excused
        )
        if (
            member.node_failure
            and elsewhere
            and _serves(builder, observation, member.id, leaving[0])
        ):
            return Hold(Reason.MEMBER_DOWN, f"{member.id} {member.node_failure}")
    return None


def _others_down(
    builder: DecisionBuilder,
    observation: Observation,
    leaving: Sequence[Move],
    absent: Sequence[Move],
) -> set[str]:
    _, unsound = _groups(builder, observation)
    return (unsound | groups_of(observation, (m for m in absent if m.zone))) - groups_of(
        observation, leaving
    )


def _makes_it_worse(
    builder: DecisionBuilder, observation: Observation, leaving: Sequence[Move]
) -> bool:
    return any(builder.is_up(observation, move.member) for move in leaving)


def _too_many(
    builder: DecisionBuilder,
    observation: Observation,
    departing: Sequence[Move],
    absent: Sequence[Move],
) -> Hold | None:
    limit = builder.database.rules.max_unavailable
    loses_copies = any(loses_a_copy(builder, observation, move) for move in (*departing, *absent))
    if limit is None and not loses_copies:
        return None
    leaving, others_down = (
        groups_of(observation, departing),
        _others_down(builder, observation, departing, absent),
    )
    unavailable = len(others_down) + len(leaving)

    if (
        limit is not None
        and unavailable > limit
        and _makes_it_worse(builder, observation, departing)
    ):
        cause = f"maxUnavailable is {limit}, and that is used up by {format_names(others_down)}"
        down = {name for name in observation.members if group_of(observation, name) in others_down}
        if not down.issuperset(others_down):  # their successors have other names
            down |= {
                n for n, each in observation.members.items() if each.health is Health.REPLACING
            }
        return explained(builder, observation, Hold(Reason.MAX_UNAVAILABLE, cause), down)

    if loses_copies:
        healthy, _ = _groups(builder, observation)
        copies = min(
            len(healthy - leaving - others_down), _size(builder, observation) - unavailable
        )
        needed = _copies_needed(_full_size(observation))
        if copies < needed:
            cause = (
                f"without {format_names(leaving)}, {max(copies, 0)} proven copies would remain, "
                f"and {needed} must"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause)
    return None


def _rolling_out(
    builder: DecisionBuilder,
    observation: Observation,
    leaving: Sequence[Move],
    absent: Sequence[Move],
) -> Hold | None:
    """A rollout asks nobody, so what it may take down next counts as down already."""
    rollout = observation.rollout
    if rollout is None or not _makes_it_worse(builder, observation, leaving):
        return None
    spent = groups_of(observation, leaving) | _others_down(builder, observation, leaving, absent)
    exposed = [name for name in rollout.outdated if group_of(observation, name) not in spent]
    claim = min(rollout.claim, len({group_of(observation, name) for name in exposed}))
    if not claim:
        return None
    doing = f"{rollout.subject} is rolling out, and may take down"
    limit = builder.database.rules.max_unavailable
    if limit is not None and len(spent) + claim > limit:
        cause = f"{doing} {claim} more at any moment, where maxUnavailable is {limit}"
        return Hold(Reason.ROLLING_OUT, cause)
    if elsewhere := [name for name in exposed if builder.zone_of(name) != leaving[0].zone]:
        return Hold(Reason.ROLLING_OUT, f"{doing} {format_names(elsewhere)} in another zone")
    rebuilds = any(loses_a_copy(builder, observation, move) for move in leaving)
    if rebuilds and _size(builder, observation) - len(spent) - claim < _copies_needed(
        _full_size(observation)
    ):
        return Hold(Reason.ROLLING_OUT, f"{doing} a copy that must remain")
    return None
