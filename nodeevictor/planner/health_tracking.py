"""Tracks how long the readings have been good, for `settle`."""

from nodeevictor.model.observation import Health, Reading, Traits
from nodeevictor.model.snapshot import Steadiness

_MISSED_READINGS = 3


def observe(before: Steadiness, reading: Reading, traits: Traits) -> Steadiness:
    if reading.failure:
        return Steadiness(reading.taken_at)
    if reading.taken_at - before.read_at > _MISSED_READINGS * traits.rest_interval:
        before = Steadiness()  # time that nobody watched proves nothing
    up_since = {}
    for member, standing in reading.members.items():
        if standing.health is Health.UP:
            earlier = before.up_since.get(member)
            unbroken = earlier and earlier[0] == standing.pod_uid
            since = earlier[1] if earlier and unbroken else reading.taken_at
            up_since[member] = standing.pod_uid, since
    calm_since = reading.taken_at if before.calm_since is None else before.calm_since
    return Steadiness(reading.taken_at, None if reading.unrest else calm_since, up_since)


def has_worsened(before: Reading, after: Reading) -> bool:
    """Whether `after` voids a decision that rests on `before` and is still being carried out."""
    if after.failure or (after.unrest and not before.unrest):
        return True
    return after.unnamed_missing > before.unnamed_missing or any(
        standing.health is Health.DOWN
        and (name not in before.members or before.members[name].health is not Health.DOWN)
        for name, standing in after.members.items()
    )


def interrupt(before: Steadiness, pod_uid: str) -> Steadiness:
    """Restarts the count of a pod that was seen to fail between two readings."""
    up_since = {member: since for member, since in before.up_since.items() if since[0] != pod_uid}
    return Steadiness(before.read_at, before.calm_since, up_since)
