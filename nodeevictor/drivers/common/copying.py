"""Measures how fast an exclusion copies its data away, from the bytes left. Does no I/O."""

from dataclasses import dataclass

from nodeevictor.model.holds import Transfer

STALLS_AFTER = 600
_WINDOW = 300  # data leaves a shard at a time, so the rate is an average
_SPACING = 5

Points = tuple[tuple[float, int], ...]  # (time, bytes), oldest first


@dataclass(frozen=True, slots=True)
class Copying:
    """The progress of one member's copy, over the readings so far."""

    transfer: Transfer
    least_bytes: int
    advanced_at: float  # when the data last reached a new low
    points: Points

    @classmethod
    def start(cls, left: int, total: int, now: float) -> "Copying":
        """Return the progress of a copy that is measured from now on."""
        return cls(Transfer(left, total), left, now, ((now, left),))

    def advance(self, left: int, now: float) -> "Copying":
        """Return the progress after one more reading, with the mean rate of the last minutes."""
        points = tuple(p for p in self.points if now - p[0] <= _WINDOW) or self.points[-1:]
        then, had = points[0]
        rate = (had - left) / (now - then) if had > left and now > then else None
        if now - points[-1][0] >= _SPACING:
            points = (*points, (now, left))
        advanced_at = now if left < self.least_bytes else self.advanced_at
        transfer = Transfer(left, max(left, self.transfer.bytes_total), rate, now - advanced_at)
        return Copying(transfer, min(left, self.least_bytes), advanced_at, points)

    def has_stalled(self, now: float) -> bool:
        """Whether no data has left for `STALLS_AFTER` seconds."""
        return now - self.advanced_at > STALLS_AFTER


def follow(before: Copying | None, left: int, now: float) -> Copying:
    """Return a copy's progress after a reading. `before` is None at the first one."""
    if before is None:
        return Copying.start(left, left, now)
    if left > before.transfer.bytes_total:
        # A database may count 0 until it has worked out what to copy. That is no progress.
        transfer = Transfer(left, left, None, now - before.advanced_at)
        return Copying(transfer, left, before.advanced_at, ((now, left),))
    return before.advance(left, now)
