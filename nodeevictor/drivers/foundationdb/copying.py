"""Measures how fast a leaving group sheds its data. Pure."""

import enum
from dataclasses import dataclass

from nodeevictor.drivers.common.copying import Points, measure_rate
from nodeevictor.drivers.foundationdb.raw_status import Group
from nodeevictor.model.holds import Transfer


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
    points: Points
    transfer: Transfer


def follow(before: Copying | None, group: Group, now: float) -> Copying | None:
    if not group.is_leaving:
        return None
    step, left = _step(group), group.stored_bytes
    total = max(left, before.transfer.bytes_total if before else 0)
    if before is None or before.step is not step:
        return Copying(step, now, left, ((now, left),), Transfer(left, total))

    points, rate = measure_rate(before.points, left, now)
    if step is not Step.EXCLUDED or not group.is_complete:
        rate = None  # a process that drops out of status has shed nothing
    advanced_at = now if left < before.least_bytes else before.advanced_at
    least = min(left, before.least_bytes)
    return Copying(step, advanced_at, least, points, Transfer(left, total, rate, now - advanced_at))


def _step(group: Group) -> Step:
    if group.is_excluded:
        return Step.EMPTY if group.reports_nothing_held and group.is_complete else Step.EXCLUDED
    return Step.MARKED if group.is_marked else Step.LISTED
