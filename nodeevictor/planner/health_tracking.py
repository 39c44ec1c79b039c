"""Tracks how long the readings have been good, for `settle`."""

from collections.abc import Mapping

from msgspec.structs import replace

from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, MemberStatus, Observation, Traits
from nodeevictor.model.snapshot import HealthySince

_MISSED_READINGS = 3


def observe(before: HealthySince, observation: Observation, traits: Traits) -> HealthySince:
    """Return since when the database and each member have been healthy, after one more reading."""
    if observation.blocker:
        return replace(
            before, read_at=observation.taken_at, stable_since=None, whole_since=None, up_since={}
        )
    if observation.taken_at - before.usable_at > _MISSED_READINGS * traits.rest_interval:
        before = HealthySince()  # time that nobody watched proves nothing
    up_since = {}
    for member, member_status in observation.members.items():
        if member_status.health is Health.UP or member_status.is_emptying:
            earlier = before.up_since.get(member)
            unbroken = earlier and earlier[0] == member_status.pod_uid
            since = earlier[1] if earlier and unbroken else observation.taken_at
            up_since[member] = member_status.pod_uid, since
    stable_since = observation.taken_at if before.stable_since is None else before.stable_since
    whole_since = _whole_since(before, observation, up_since)
    stretch = (
        0 if whole_since is None or observation.degraded else observation.taken_at - whole_since
    )
    return HealthySince(
        observation.taken_at,
        None if observation.degraded else stable_since,
        up_since,
        usable_at=observation.taken_at,
        whole_since=whole_since,
        longest=max(before.longest, stretch),
    )


def _whole_since(
    before: HealthySince, observation: Observation, up_since: Mapping[str, tuple[str, float]]
) -> float | None:
    """Return since when the database has been healthy with its members up, if it is.

    A wait that the driver asks for is no trouble, so it runs beside the first settle.
    A failed zone may be excused from `degraded`, so the members are asked as well.
    """
    if observation.degraded and observation.degraded.reason is not Reason.SETTLING:
        return None
    members = observation.members.items()
    if any(each.health is Health.DOWN and name not in up_since for name, each in members):
        return None
    began = observation.taken_at if before.whole_since is None else before.whole_since
    return max([began, *(since for _, since in up_since.values())])


def has_worsened(before: Observation, after: Observation) -> bool:
    """Whether `after` voids a decision that rests on `before` and is still being carried out."""
    if after.blocker or (after.degraded and not before.degraded):
        return True
    return after.unnamed_missing > before.unnamed_missing or any(
        member_status.health is Health.DOWN and _has_fallen(before.members.get(name), member_status)
        for name, member_status in after.members.items()
    )


def _has_fallen(before: MemberStatus | None, down: MemberStatus) -> bool:
    if before is None or before.health is not Health.DOWN:
        return True
    return before.is_emptying and not down.is_emptying


def interrupt(before: HealthySince, pod_uid: str) -> HealthySince:
    """Return the times without the member whose pod was seen to fail between two readings."""
    up_since = {member: since for member, since in before.up_since.items() if since[0] != pod_uid}
    return replace(before, up_since=up_since)
