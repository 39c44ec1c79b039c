"""A client's record of what a database acknowledged, to hold against what it still has."""

import time
from collections.abc import Set
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Loss:
    rows: int
    is_readable: bool
    """If not, every acknowledged row counts as lost."""


class Ledger:
    def __init__(self) -> None:
        self.acknowledged: set[int] = set()
        self._longest_pause = 0.0
        self._last_write: float | None = None

    @property
    def longest_pause(self) -> float:
        """In seconds, counting a pause that has not ended."""
        current = 0.0 if self._last_write is None else time.monotonic() - self._last_write
        return max(self._longest_pause, current)

    def record(self, row: int) -> None:
        self.acknowledged.add(row)
        self._longest_pause, self._last_write = self.longest_pause, time.monotonic()

    def close(self) -> None:
        self._longest_pause, self._last_write = self.longest_pause, None

    def loss(self, present: Set[int] | None) -> Loss:
        """`present` is None for a database that cannot be read."""
        return Loss(len(self.acknowledged.difference(present or ())), present is not None)
