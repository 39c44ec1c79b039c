"""What a benchmark returns: figures, each with one sample for each repeat."""

import math
import statistics
from collections.abc import Sequence

from msgspec import Struct


class Figure(Struct, frozen=True):
    """With no limit, it is there to explain another."""

    what: str
    unit: str
    samples: Sequence[float]
    at_most: float | None = None
    at_least: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def has_target(self) -> bool:
        return self.at_most is not None or self.at_least is not None

    @property
    def misses(self) -> int:
        """How many repeats fall short."""
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        return sum(not low <= sample <= high for sample in self.samples)


class Absence(Struct, frozen=True):
    """A member's time away, in seconds from the start of an upgrade."""

    member: str
    zone: str
    left: float
    back: float


class Findings(Struct, frozen=True):
    figures: Sequence[Figure]


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(share * len(values)) - 1]
