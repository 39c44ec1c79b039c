"""Follows the removal of a process group through its steps. Does no I/O."""

import enum
from dataclasses import dataclass, replace

import msgspec

from nodeevictor.drivers.common.copying import Copying
from nodeevictor.drivers.foundationdb.raw_status import Group


class Step(enum.Enum):
    """The steps of a process group's removal, in order."""

    LISTED = enum.auto()
    MARKED = enum.auto()
    EXCLUDED = enum.auto()
    EMPTY = enum.auto()


@dataclass(frozen=True, slots=True)
class Removal:
    """The step that a group's removal has reached, and its progress since that step began."""

    step: Step
    copying: Copying


def follow(before: Removal | None, group: Group, now: float) -> Removal | None:
    """Return the state of the group's removal after a reading, or None if it is not leaving."""
    if not group.is_leaving:
        return None
    step, left = _step(group), group.stored_bytes
    if before is None or before.step is not step:
        total = max(left, before.copying.transfer.bytes_total if before else 0)
        return Removal(step, Copying.start(left, total, now))
    copying = before.copying.advance(left, now)
    if step is not Step.EXCLUDED or not group.is_complete:
        # The bytes of a process that drops out of the status have not been copied anywhere.
        transfer = msgspec.structs.replace(copying.transfer, bytes_per_second=None)
        copying = replace(copying, transfer=transfer)
    return Removal(step, copying)


def _step(group: Group) -> Step:
    if group.is_excluded:
        return Step.EMPTY if group.reports_nothing_held and group.is_complete else Step.EXCLUDED
    return Step.MARKED if group.is_marked else Step.LISTED
