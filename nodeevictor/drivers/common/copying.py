"""Measures how fast an exclusion sheds its data, from the bytes that are left. Pure."""

from dataclasses import dataclass

from nodeevictor.model.holds import Transfer

STALLS_AFTER = 600
_WINDOW = 300  # data leaves a shard at a time, so the rate is an average
_SPACING = 5

Points = tuple[tuple[float, int], ...]  # (time, bytes), oldest first


@dataclass(frozen=True, slots=True)
class Copying:
    transfer: Transfer
    least_bytes: int
    advanced_at: float  # when the data last reached a new low
    points: Points


def follow(before: Copying | None, left: int, now: float) -> Copying:
    # A database may count 0 until it has worked out what to copy.
    if before is None or left > before.transfer.bytes_total:
        advanced_at = before.advanced_at if before else now
        return Copying(
            Transfer(left, left, None, now - advanced_at), left, advanced_at, ((now, left),)
        )
    points, rate = measure_rate(before.points, left, now)
    advanced_at = now if left < before.least_bytes else before.advanced_at
    return Copying(
        Transfer(left, before.transfer.bytes_total, rate, now - advanced_at),
        min(left, before.least_bytes),
        advanced_at,
        points,
    )


def measure_rate(earlier: Points, left: int, now: float) -> tuple[Points, float | None]:
    """The points to keep, and how many bytes have left each second over them, if any."""
    points = tuple(p for p in earlier if now - p[0] <= _WINDOW) or earlier[-1:]
    then, had = points[0]
    rate = (had - left) / (now - then) if had > left and now > then else None
    return (*points, (now, left)) if now - points[-1][0] >= _SPACING else points, rate
