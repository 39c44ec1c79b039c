"""What the daemon uses at rest, and whether that grows."""

import asyncio
import statistics
from collections.abc import Sequence

import msgspec

from nodeevictor.lab.daemon import Daemon

_SCRAPES, _SCRAPE_GAP = 8, 0.25
FEWEST_SAMPLES = 6
# Idle connections to the API server linger for a while, each with its buffers.
ALLOWED_GROWTH = {"memory_mib": 2, "tasks": 0, "descriptors": 3, "series": 0}


class Sample(msgspec.Struct, frozen=True, kw_only=True):
    minutes: float
    drains: int
    memory_mib: float
    tasks: int
    descriptors: int
    series: int


class Trend(msgspec.Struct, frozen=True):
    """The medians of a figure in each third of the run. The first third is the warm-up."""

    figure: str
    first: float
    middle: float
    last: float

    @property
    def is_flat(self) -> bool:
        return self.last - self.middle <= ALLOWED_GROWTH[self.figure]


async def take_sample(daemon: Daemon, *, minutes: float, drains: int) -> Sample:
    """The least of several scrapes, since a probe or a renewal may be under way at any one."""
    scrapes = []
    for _ in range(_SCRAPES):
        scrapes.append(await daemon.metrics())
        await asyncio.sleep(_SCRAPE_GAP)

    def least(name: str) -> int:
        return int(min(each[f"nodeevictor_process_{name}"] for each in scrapes))

    return Sample(
        minutes=round(minutes, 1),
        drains=drains,
        memory_mib=round(least("resident_memory_bytes") / 2**20, 2),
        tasks=least("tasks"),
        descriptors=least("open_fds"),
        series=min(map(len, scrapes)),
    )


def trends(samples: Sequence[Sample]) -> list[Trend]:
    third = len(samples) // 3
    parts = samples[: -2 * third], samples[-2 * third : -third], samples[-third:]
    return [
        Trend(figure, *(statistics.median(getattr(e, figure) for e in part) for part in parts))
        for figure in ALLOWED_GROWTH
    ]
