"""Decides whether someone else may delete a member's pod or claim during a drain.

Such a deletion is not prepared as a move is. It passes only where it takes no second zone down.
"""

from collections.abc import Collection, Iterable

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Database, Member

_MISSED_READINGS = 2
_ABOUT_TO_GO = (Reason.CHECKING, Reason.STALE_READING, Reason.SETTLING)
_AFTERWARDS = "Try again once that member is back"


def is_down(database: Database, member: Member, now: float) -> bool:
    """Whether the member does not serve, so that the end of its pod takes nothing down.

    The pods of one group are down together.
    """
    own_moves = (move for move in database.drain_state.moves if move.member == member.id)
    if any(move.stage is Stage.RELEASED and _takes_down(move) for move in own_moves):
        return True  # it counts as down until its move has ended
    traits = database.traits
    limit = _MISSED_READINGS * traits.rest_interval + traits.read_timeout
    observation = _last_observation(database, now, limit)
    if isinstance(observation, Hold):
        return not member.ready or bool(member.node_failure)
    if member.ready and now - observation.taken_at > traits.max_reading_age:
        return bool(member.node_failure)  # it may have come up since
    statuses = observation.members
    own = statuses.get(member.id)
    if member.node_failure or own is None or own.pod_uid not in ("", member.pod_uid):
        return not member.ready or bool(member.node_failure)
    if own.health is not Health.UP and not own.is_emptying:
        return True
    group = {name for name, each in statuses.items() if own.group and each.group == own.group}
    evicted = {move.member for move in database.drain_state.moves if not move.is_active}
    return any(
        statuses[name].health is Health.DOWN or name in evicted for name in group - {member.id}
    )


def refusal(
    database: Database,
    member: Member,
    now: float,
    *,
    moves: Iterable[Move],
    decisions: Iterable[MemberDecision],
    stopping: Collection[str],
) -> Hold | None:
    """Return why the database cannot do without this member now, or None if it can.

    `moves` and `stopping`, the IDs of members whose pods are going, are from live reads.
    """
    observation = _last_observation(database, now, database.traits.max_reading_age)
    if isinstance(observation, Hold):
        return observation
    zone = _zone_of(database, observation, member.id)

    def is_elsewhere(other: str, its_zone: str | None) -> bool:
        # Only a database with zones of its own is known to survive the loss of a whole zone.
        shares_zone = database.traits.own_zones and zone is not None and its_zone == zone
        return other != member.id and not shares_zone

    for move in (*moves, *database.drain_state.moves):
        if _takes_down(move) and is_elsewhere(move.member, move.zone):
            cause = f"zone {move.zone} is being drained, and {move.member} has yet to recover"
            return Hold(Reason.OTHER_ZONE_OPEN, cause, _AFTERWARDS)
    for other in sorted(observation.members.keys() | database.members.keys()):
        its_zone = _zone_of(database, observation, other)
        if is_elsewhere(other, its_zone) and _is_missed(database, observation, other, stopping):
            place = f" in zone {its_zone}" if its_zone else ""
            if other in observation.members and observation.members[other].is_emptying:
                cause = f"{other}{place} is being excluded"
                return Hold(Reason.OTHER_ZONE_OPEN, cause, "Try again once it is empty")
            return Hold(Reason.MEMBER_DOWN, f"{other}{place} is not up, in mid-drain", _AFTERWARDS)
    if observation.unnamed_missing:
        cause = f"{observation.unnamed_missing} of the members have no pod, in mid-drain"
        return Hold(Reason.MEMBER_DOWN, cause, _AFTERWARDS)
    if degraded := observation.degraded:
        return Hold(
            degraded.reason, f"{degraded.cause}, in mid-drain", "Try again once it is whole"
        )
    # A drain that waits only for a reading goes first, so that a rollout cannot starve it.
    for each in decisions:
        reason = each.hold.reason
        is_next = reason in _ABOUT_TO_GO or reason.phase in (Phase.PREPARING, Phase.RELEASING)
        its_zone = _zone_of(database, observation, each.member)
        if (
            is_next
            and each.strategy is not Strategy.EXCLUSION
            and is_elsewhere(each.member, its_zone)
        ):
            cause = f"{each.member} is about to leave {each.node}"
            return Hold(Reason.OTHER_ZONE_OPEN, cause, _AFTERWARDS)
    return None


def _last_observation(database: Database, now: float, limit: float) -> Observation | Hold:
    observation = database.observation
    if observation is None or now - observation.taken_at > limit:
        return Hold(Reason.STALE_READING, "the database has not been read lately", "Try again")
    if blocker := observation.blocker:
        return Hold(blocker.reason, blocker.cause, "Try again once that has passed")
    return observation


def _takes_down(move: Move) -> bool:
    return move.open_zone is not None and move.stage not in (Stage.RECOVERED, Stage.WITHDRAWN)


def _is_missed(
    database: Database, observation: Observation, name: str, stopping: Collection[str]
) -> bool:
    """Whether the database needs this member, and does not have it."""
    status, member = observation.members.get(name), database.members.get(name)
    if status is None:
        return member is not None and not member.scaled_down
    if status.health in (Health.DRAINED, Health.REPLACING):
        return False
    if status.health is Health.DOWN or name in stopping:
        return True
    if member is None:
        return bool(status.pod_uid)  # a member with none is in another Kubernetes cluster
    return status.pod_uid != member.pod_uid or member.terminating or bool(member.node_failure)


def _zone_of(database: Database, observation: Observation, name: str) -> str | None:
    own = observation.members if database.traits.own_zones else database.members
    return own[name].zone if name in own else None
