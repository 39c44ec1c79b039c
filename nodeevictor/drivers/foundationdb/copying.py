"""Measures how fast a leaving group sheds its data. Pure."""

import enum
from dataclasses import dataclass

from nodeevictor.drivers.foundationdb.sample import Group
from nodeevictor.model.holds import Transfer

# `stored_bytes` falls a shard at a time, so the rate is an average over several minutes.
_WINDOW = 300
_SPACING = 10


class Step(enum.Enum):
    LISTED = enum.auto()
    MARKED = enum.auto()
    EXCLUDED = enum.auto()
    EMPTY = enum.auto()


@dataclass(frozen=True, slots=True)
class Copying:
    step: Step
    advanced_at: float  # when the step last changed, or the data reached a new low
    least_bytes: int
    points: tuple[tuple[float, int], ...]  # (time, bytes), oldest first
    transfer: Transfer


def follow(before: Copying | None, group: Group, now: float) -> Copying | None:
    if not group.is_leaving:
        return None
    step, left = _step(group), group.stored_bytes
    total = max(left, before.transfer.bytes_total if before else 0)
    if before is None or before.step is not step:
        return Copying(step, now, left, ((now, left),), Transfer(left, total))

    points = tuple(p for p in before.points if now - p[0] <= _WINDOW) or before.points[-1:]
    then, had = points[0]
    # A process that drops out of status has shed nothing.
    is_falling = step is Step.EXCLUDED and group.is_complete and had > left and now > then
    rate = (had - left) / (now - then) if is_falling else None
    if now - points[-1][0] >= _SPACING:
        points += ((now, left),)
    advanced_at = now if left < before.least_bytes else before.advanced_at
    least = min(left, before.least_bytes)
    return Copying(step, advanced_at, least, points, Transfer(left, total, rate))


def _step(group: Group) -> Step:
    if group.is_excluded:
        return Step.EMPTY if group.reports_nothing_held and group.is_complete else Step.EXCLUDED
    return Step.MARKED if group.is_marked else Step.LISTED
