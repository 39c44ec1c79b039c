"""The attempts of a platform that drains the nodes itself, as EKS's own update does. Pure."""

from nodeevictor.model.node_upgrade import PlatformUpdate
from nodeevictor.model.units import format_instant, parse_instant
from nodeevictor.platforms.contract import Update, UpdateOutcome

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 900.0


def following(last: PlatformUpdate | None, now: float) -> PlatformUpdate:
    """Return the record of the next attempt, which must be stored before the attempt is started."""
    attempt, fruitless = (last.attempt + 1, last.fruitless) if last else (1, 0)
    return PlatformUpdate.of(attempt=attempt, started_at=format_instant(now), fruitless=fruitless)


def as_reported(
    record: PlatformUpdate, update: Update, progress_at: str | None, now: float
) -> PlatformUpdate:
    """Return the record with what the platform says of the attempt."""
    record = record.changed(id=update.id)
    if update.outcome is UpdateOutcome.RUNNING:
        return record
    has_moved = parse_instant(progress_at or record.started_at) > parse_instant(record.started_at)
    return record.changed(
        ended_at=format_instant(now),
        succeeded=update.outcome is UpdateOutcome.SUCCEEDED or None,
        fruitless=0 if has_moved else record.fruitless + 1,
    )


def next_due_at(last: PlatformUpdate | None) -> float:
    """Return when the next attempt may start. Each launches nodes, so vain ones are spaced out."""
    if last is None or last.ended_at is None or not last.fruitless:
        return 0
    pause: float = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(last.fruitless, 20))
    return parse_instant(last.ended_at) + pause
