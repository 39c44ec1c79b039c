"""Runs many seeds in worker processes, and adds up what they did."""

import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TypeVar
from unittest import mock

from tests.simulation.run import Outcome, run_seed
from tests.simulation.scenario import LARGE

T = TypeVar("T")
R = TypeVar("R")
SIZES = ((3, 9), (10, LARGE), (LARGE + 1, 100), (101, 200))


@dataclass(slots=True)
class Tally:
    """`states` and `excuses` count the seeds that reached each, and `faults` every injection."""

    seeds: int = 0
    first: int | None = None
    last: int = 0
    simulated_seconds: float = 0
    cpu_seconds: float = 0
    steps: int = 0
    evictions: int = 0
    nodes_drained: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    with_defaults: Counter[str] = field(default_factory=Counter)  # by kind
    sizes: Counter[str] = field(default_factory=Counter)
    databases: Counter[str] = field(default_factory=Counter)
    drainers: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    states: Counter[str] = field(default_factory=Counter)
    excuses: Counter[str] = field(default_factory=Counter)
    failed: list[int] = field(default_factory=list)

    def add(self, outcome: Outcome) -> None:
        scenario = outcome.scenario
        self.seeds += 1
        self.first = scenario.seed if self.first is None else min(self.first, scenario.seed)
        self.last = max(self.last, scenario.seed)
        self.simulated_seconds += outcome.simulated_seconds
        self.cpu_seconds += outcome.cpu_seconds
        self.steps += outcome.steps
        self.evictions += outcome.states["an eviction by the daemon"]
        self.nodes_drained += outcome.states["a node drained"]
        self.kinds[scenario.kind] += 1
        self.with_defaults[scenario.kind] += any(not each.policy for each in scenario.databases)
        self.sizes.update(
            f"{low} to {high}" for low, high in SIZES if low <= scenario.nodes <= high
        )
        self.databases.update({each.kind for each in scenario.databases})
        self.drainers.update({each.drainer for each in scenario.drains})
        self.faults += outcome.faults
        self.states.update(outcome.states.keys())
        self.excuses.update(outcome.excuses.keys())
        self.failed += [scenario.seed] if outcome.violation else []


def run_seeds(
    seeds: Iterable[int],
    *,
    jobs: int,
    seconds: float | None = None,
    database: str | None = None,
    share: float = 1,
) -> Iterator[Outcome]:
    """In the order in which they end. After `seconds`, no more are begun.

    In `share` of the seeds, the first database is of the kind `database`.
    """
    if seconds is not None:
        ends_at = time.monotonic() + seconds
        seeds = itertools.takewhile(lambda _: time.monotonic() < ends_at, seeds)
    return in_workers(functools.partial(_run_share, database, share), seeds, jobs=jobs)


def _run_share(database: str | None, share: float, seed: int) -> Outcome:
    is_given = random.Random(f"share {seed}").random() < share
    return run_seed(seed, database=database if is_given else None)


def in_workers(work: Callable[[T], R], items: Iterable[T], *, jobs: int) -> Iterator[R]:
    """The workers share one hash seed, since the order of a set decides the order of some calls."""
    pending, context = iter(items), multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PYTHONHASHSEED="0"))
        pool = ProcessPoolExecutor(jobs, context, initializer=_prepare_worker)
        stack.callback(pool.shutdown, cancel_futures=True)
        running: set[Future[R]] = set()
        while True:
            more = itertools.islice(pending, 2 * jobs - len(running))
            running |= {pool.submit(work, item) for item in more}
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    gc.freeze()  # so that the collection after each seed skips the modules
