"""Runs one seed, with everything that could differ between two runs taken out of the daemon."""

import contextlib
import gc
import hashlib
import logging
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import structlog

from nodeevictor.daemon.controllers.node_upgrade import steps
from nodeevictor.model.node_upgrade import PlatformSpec
from nodeevictor.platforms.contract import Platform, PlatformContext
from tests.simulation.journal import Violation
from tests.simulation.scenario import Scenario, draw
from tests.simulation.upgrades.user import UpgradeUser
from tests.simulation.world import World


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    scenario: Scenario
    violation: Violation | None
    trace: tuple[str, ...]
    digest: str  # of the whole trace and the count of steps: the same if it replayed exactly
    simulated_seconds: float
    steps: int
    cpu_seconds: float
    faults: Counter[str]
    states: Counter[str]
    excuses: Counter[str]


def run_seed(seed: int, only_faults: tuple[str, ...] = (), database: str | None = None) -> Outcome:
    """It replays across processes only under one PYTHONHASHSEED, which `campaign` sets."""
    began, scenario = time.process_time(), draw(seed, database)
    scenario = replace(
        scenario, only_faults=only_faults or scenario.only_faults, given_database=database
    )
    with seeded(seed):
        world = World(scenario)
        with wired(world):
            world.run()
    journal = world.journal
    trace = tuple(f"{at:8.3f}  {text}" for at, text in journal.lines)
    return Outcome(
        scenario=scenario,
        violation=journal.violation,
        trace=trace,
        digest=hashlib.sha256(repr((trace, world.loop.steps)).encode()).hexdigest()[:12],
        simulated_seconds=world.loop.now,
        steps=world.loop.steps,
        cpu_seconds=time.process_time() - began,
        faults=journal.faults,
        states=journal.states,
        excuses=journal.excuses,
    )


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The collector is off too, since it would close abandoned generators at odd moments."""
    rng, before = random.Random(f"secrets {seed}"), random.getstate()
    gc.collect()
    gc.disable()
    random.seed(seed)
    try:
        with mock.patch("secrets.token_hex", lambda size: rng.randbytes(size).hex()):
            yield
    finally:
        random.setstate(before)
        gc.enable()


@contextlib.contextmanager
def wired(world: World) -> Iterator[None]:
    def logged(logger: object, level: str, entry: Any) -> Any:
        world.journal.crash(f"the daemon logged: {entry['event']}", sys.exception())
        raise structlog.DropEvent

    def platform_for(spec: PlatformSpec | None, context: PlatformContext) -> Platform:
        (user,) = (each for each in world.drainers if isinstance(each, UpgradeUser))
        return user.platform(context)

    with contextlib.ExitStack() as stack:
        stack.callback(structlog.configure, **structlog.get_config())
        if world.scenario.upgrade:  # the simulation's platforms, in place of the clouds
            stack.enter_context(mock.patch.object(steps, "platform_for", platform_for))
        only_errors = structlog.make_filtering_bound_logger(logging.ERROR)
        structlog.configure(processors=[logged], wrapper_class=only_errors)
        yield
