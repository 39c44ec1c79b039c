"""The safety rules: whether a database can spare these members now."""

from collections.abc import Iterator, Sequence

from nodeevictor.model.drain_state import Move, Setup, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Check
from nodeevictor.model.units import format_duration, format_instant, format_names
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.groups import collateral, group_of, groups_of, loses_a_copy
from nodeevictor.planner.obstacles import (
    costs_nothing,
    explained,
    no_room,
    obstacle_of,
    only_lacks_room,
)


def refusal(draft: Draft, moves: Sequence[Move]) -> Hold | None:
    """Why these members, which leave as one, may not go on top of those already away."""
    return next((check.failure for check in checks(draft, moves) if check.failure), None)


def checks(draft: Draft, moves: Sequence[Move]) -> Iterator[Check]:
    """The rules in order. They go on past a failure, unless the rest depend on that rule."""
    reading = draft.evidence()
    yield Check("The reading is fresh", reading if isinstance(reading, Hold) else None)
    if isinstance(reading, Hold):
        return
    going = [move for move in moves if not is_retired(draft, reading, move.member)]
    formers = [move for move in going if _is_former(draft, reading, move.member)]
    if formers:
        yield Check("The disk is no longer needed", _still_needed(draft, reading, formers[0]))
    going = [move for move in going if move not in formers]
    if not going:
        return
    keys = {move.key for move in going}
    away = draft.select(draft.away - keys)
    if reading.group_size > 1:
        yield Check("The rest of its group can go", collateral(draft, reading, going))
    if all(m.strategy is not Strategy.REBUILD and costs_nothing(draft, m.member) for m in going):
        yield Check("It is down already, and nothing gets worse", reading.refusal(going, away))
        return
    impossible = _never_possible(draft, reading, going)
    yield Check("It could go at full health", impossible)
    if impossible:
        return
    yield Check("No other zone is open", _zone_taken(draft, reading, going))
    yield Check("The other zones are sound", _unsound(draft, reading, going, away))
    yield Check("No other node is failing", _failing(draft, reading, going, away))
    yield Check("Enough members remain", _too_many(draft, reading, going, away))
    if reading.rollout:
        yield Check("The rollout leaves room for it", _rolling_out(draft, reading, going, away))
    if any(standing.obstacle for standing in reading.members.values()):
        yield Check("Its pod will find a node", no_room(draft, reading, going))
    yield Check("The database can spare it", reading.refusal(going, away))


def proven_copies(draft: Draft, reading: Reading) -> tuple[int, int]:
    """How many members are up and settled, and how many must be for another's data to go."""
    sound, _ = _groups(draft, reading)
    failing = {group_of(reading, m.id) for m in draft.database.members.values() if m.failing}
    # One that is being excluded keeps its copy until another has it.
    losing = (m for m in draft.moves.values() if m.forced or m.strategy is not Strategy.EXCLUSION)
    leaving = groups_of(reading, losing)
    return len(sound - failing - leaving), _copies_needed(_full_size(reading))


def is_retired(draft: Draft, reading: Reading, member_id: str) -> bool:
    standing = reading.members.get(member_id)
    return standing is not None and standing.health is Health.RETIRED


def is_done_without(draft: Draft, reading: Reading, member_id: str) -> bool:
    """Whether no other member can be waiting for this one."""
    return is_retired(draft, reading, member_id) and not reading.members[member_id].awaited


def _is_former(draft: Draft, reading: Reading, member_id: str) -> bool:
    member = draft.database.members.get(member_id)
    return member is not None and member.former and member_id not in reading.members


def _still_needed(draft: Draft, reading: Reading, move: Move) -> Hold | None:
    """A disk that was scaled away is spare only if the database is whole without it."""
    if draft.snapshot.nodes[move.node].controls.reboots:
        return None
    counted = _counted_members(draft, reading)
    down = [member for member in counted if not draft.is_up(reading, member)]
    if len(down) == len(counted):
        cause = f"{move.member} left its disk on {move.node}, and no member is up"
        return Hold(Reason.LAST_COPY, cause, "Start the database again, or delete the claim")
    if down or reading.unnamed_missing:
        who = format_names(down) or "a member"
        return Hold(Reason.MEMBER_DOWN, f"{move.member} left its disk, and {who} is not up")
    unsettled = next((member for member in counted if not draft.is_settled(reading, member)), None)
    return _not_calm(draft, reading) or _settling(draft, unsettled)


def _not_calm(draft: Draft, reading: Reading) -> Hold | None:
    since, settle = draft.database.steadiness.calm_since, draft.database.rules.settle
    too_recent = settle and (since is None or reading.taken_at - since < settle)
    return reading.unrest or (_too_recent(draft, "the database", since) if too_recent else None)


def _settling(draft: Draft, member: str | None) -> Hold | None:
    if member is None:
        return None
    _, since = draft.database.steadiness.up_since.get(member, ("", None))
    return _too_recent(draft, member, since)


def _too_recent(draft: Draft, who: str, since: float | None) -> Hold:
    settle = draft.database.rules.settle
    cause = f"{who} has been healthy for less than {format_duration(settle)}"
    until = "" if since is None else f", until {format_instant(since + settle)}"
    return Hold(Reason.SETTLING, cause + until)


def _full_size(reading: Reading) -> int:
    """In groups, as every count of copies is."""
    return reading.size // reading.group_size


def _size(draft: Draft, reading: Reading) -> int:
    return min(reading.size, draft.database.progress.size or reading.size) // reading.group_size


def _copies_needed(size: int) -> int:
    return 2 if size > 2 else 1


def _never_possible(draft: Draft, reading: Reading, going: Sequence[Move]) -> Hold | None:
    """What would be refused even at full health."""
    who, node = format_names(move.member for move in going), going[0].node
    if any(move.zone is None for move in going):
        return Hold(Reason.UNKNOWN_ZONE, f"the zone of {who} is unknown")
    if len({move.zone for move in going}) > 1:
        return Hold(Reason.CROWDED_NODE, f"{node} holds {who}, which are in different zones")
    size, count = _full_size(reading), len(groups_of(reading, going))
    if any(loses_a_copy(draft, reading, move) for move in going):
        if size <= count:
            return Hold(Reason.LAST_COPY, f"{node} holds the only copy of the data, in {who}")
        if size - count < _copies_needed(size):
            cause = f"{node} holds {who}, and losing them would leave a single copy"
            return Hold(Reason.CROWDED_NODE, cause)
    limit = draft.database.rules.max_unavailable
    if limit is not None and count > limit:
        cause = f"{who} must leave {node} together, and maxUnavailable is {limit}"
        return Hold(Reason.CROWDED_NODE, cause, f"Raise maxUnavailable to {count}")
    return None


def _zone_taken(draft: Draft, reading: Reading, going: Sequence[Move]) -> Hold | None:
    zone = going[0].zone
    for sibling in draft.siblings:
        for move in sibling.moves.values():
            if move.zone is not None:
                cause = f"zone {move.zone} is open under {sibling.database.key}, the same database"
                return Hold(Reason.OTHER_ZONE_OPEN, cause)
    for move in draft.moves.values():
        if move.zone not in (None, zone):
            state = reading.unrecovered(move) if move.stage is Stage.RELEASED else None
            doing = f"is leaving {move.node}" if move.is_active else "is completing its move"
            cause = state.cause if state else f"{move.member} {doing}"
            if state and state.reason is Reason.NO_ROOM and _lacks_room(draft, reading, state):
                return Hold(state.reason, f"zone {move.zone} stays open, as {cause}", state.remedy)
            return Hold(Reason.OTHER_ZONE_OPEN, f"zone {move.zone} is open: {cause}")
    if any(move.strategy is Strategy.MAINTENANCE for move in going):
        for move in draft.moves.values():
            if move.stage is Stage.RELEASED and move.setup is Setup.LIFTED:
                cause = f"maintenance of zone {zone} ended with {move.member} still away"
                return Hold(Reason.MAINTENANCE_EXPIRED, cause)
    return None


def _lacks_room(draft: Draft, reading: Reading, state: Hold) -> bool:
    pending = [name for name, standing in reading.members.items() if standing.obstacle == state]
    return not pending or obstacle_of(draft, reading, pending) is not None


def _counted_members(draft: Draft, reading: Reading) -> list[str]:
    """Every member that either we or the database know of, and that the database needs."""
    spare = (Health.RETIRED, Health.REPLACING)
    return [
        member
        for member in sorted(reading.members.keys() | draft.database.members.keys())
        if not _is_former(draft, reading, member)
        and (member not in reading.members or reading.members[member].health not in spare)
    ]


def _groups(draft: Draft, reading: Reading) -> tuple[set[str], set[str]]:
    """Those whose members are all up and settled, and the others."""
    counted = _counted_members(draft, reading)
    unsound = {
        group_of(reading, member)
        for member in counted
        if not (draft.is_up(reading, member) and draft.is_settled(reading, member))
    }
    return {group_of(reading, member) for member in counted} - unsound, unsound


def _excused(reading: Reading, going: Sequence[Move], away: Sequence[Move]) -> set[str]:
    """The groups whose absence belongs to the open zone. A move with no zone excuses nothing."""
    sharing = (m for m in going if m.member in reading.members and reading.members[m.member].group)
    return groups_of(reading, [*sharing, *(move for move in away if move.zone)])


def _unsound(
    draft: Draft, reading: Reading, going: Sequence[Move], away: Sequence[Move]
) -> Hold | None:
    """A failure outside the zone is a second zone down."""
    zone = going[0].zone
    opening = not any(
        move.zone == zone and (move.key in draft.away or (move.is_active and move.is_set_up))
        for move in draft.moves.values()
    )
    if reading.unnamed_missing:
        hold = Hold(Reason.MEMBER_DOWN, f"{reading.unnamed_missing} of the members have no pod")
        return explained(draft, reading, hold, ())
    excused = _excused(reading, going, away)
    changed = unsettled = None
    for member in _counted_members(draft, reading):
        where = draft.zone_of(member)
        if group_of(reading, member) in excused or only_lacks_room(draft, reading, member):
            continue
        if not draft.is_up(reading, member):
            if where != zone:
                standing = reading.members.get(member)
                if standing is None or standing.health is Health.UP:
                    changed = changed or member
                    continue
                place = f" in zone {where}" if where else ""
                hold = Hold(Reason.MEMBER_DOWN, f"{member}{place} {standing.detail}")
                return explained(draft, reading, hold, [member])
        elif (opening or where != zone) and not draft.is_settled(reading, member):
            unsettled = unsettled or member
    if changed:
        return Hold(Reason.STALE_READING, f"{changed} has changed since the last reading")
    return (_not_calm(draft, reading) if opening else None) or _settling(draft, unsettled)


def _failing(
    draft: Draft, reading: Reading, going: Sequence[Move], away: Sequence[Move]
) -> Hold | None:
    """A pod on a lost node, or under a NoExecute taint, still looks up for a while."""
    excused = _excused(reading, going, away)
    for member in draft.database.members.values():
        elsewhere = member.node != going[0].node and group_of(reading, member.id) not in excused
        if member.failing and elsewhere and draft.is_up(reading, member.id):
            return Hold(Reason.MEMBER_DOWN, f"{member.id} {member.failing}")
    return None


def _others_down(
    draft: Draft, reading: Reading, going: Sequence[Move], away: Sequence[Move]
) -> set[str]:
    _, unsound = _groups(draft, reading)
    return (unsound | groups_of(reading, (m for m in away if m.zone))) - groups_of(reading, going)


def _makes_it_worse(draft: Draft, reading: Reading, going: Sequence[Move]) -> bool:
    return any(draft.is_up(reading, move.member) for move in going)


def _too_many(
    draft: Draft, reading: Reading, going: Sequence[Move], away: Sequence[Move]
) -> Hold | None:
    leaving, others_down = groups_of(reading, going), _others_down(draft, reading, going, away)
    unavailable = len(others_down) + len(leaving)

    limit = draft.database.rules.max_unavailable
    if limit is not None and unavailable > limit and _makes_it_worse(draft, reading, going):
        cause = f"maxUnavailable is {limit}, and used up by {format_names(others_down)}"
        down = {name for name in reading.members if group_of(reading, name) in others_down}
        if not down.issuperset(others_down):  # their successors have other names
            down |= {n for n, each in reading.members.items() if each.health is Health.REPLACING}
        return explained(draft, reading, Hold(Reason.MAX_UNAVAILABLE, cause), down)

    if any(loses_a_copy(draft, reading, move) for move in (*going, *away)):
        sound, _ = _groups(draft, reading)
        copies = min(len(sound - leaving - others_down), _size(draft, reading) - unavailable)
        needed = _copies_needed(_full_size(reading))
        if copies < needed:
            cause = (
                f"without {format_names(leaving)}, {max(copies, 0)} proven copies would remain, "
                f"and {needed} must"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause)
    return None


def _rolling_out(
    draft: Draft, reading: Reading, going: Sequence[Move], away: Sequence[Move]
) -> Hold | None:
    """A rollout asks nobody, so what it may take down next counts as down already."""
    rollout = reading.rollout
    if rollout is None or not _makes_it_worse(draft, reading, going):
        return None
    spent = groups_of(reading, going) | _others_down(draft, reading, going, away)
    exposed = [name for name in rollout.outdated if group_of(reading, name) not in spent]
    claim = min(rollout.claim, len({group_of(reading, name) for name in exposed}))
    if not claim:
        return None
    doing = f"{rollout.subject} is rolling out, and may take down"
    limit = draft.database.rules.max_unavailable
    if limit is not None and len(spent) + claim > limit:
        cause = f"{doing} {claim} more at any moment, where maxUnavailable is {limit}"
        return Hold(Reason.ROLLING_OUT, cause)
    if elsewhere := [name for name in exposed if draft.zone_of(name) != going[0].zone]:
        return Hold(Reason.ROLLING_OUT, f"{doing} {format_names(elsewhere)} in another zone")
    rebuilds = any(loses_a_copy(draft, reading, move) for move in going)
    if rebuilds and _size(draft, reading) - len(spent) - claim < _copies_needed(
        _full_size(reading)
    ):
        return Hold(Reason.ROLLING_OUT, f"{doing} a copy that must remain")
    return None
