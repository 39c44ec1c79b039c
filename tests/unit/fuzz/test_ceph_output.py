"""What Ceph answers. A release needs every fact, as another parser reads the same bytes."""

import contextlib
import copy
import functools
import json

import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.ceph.bench import DriverHarness
from tests.drivers.ceph.lab_model import commands
from tests.drivers.ceph.stand_in import move_of, unprepared
from tests.support.observations import released
from tests.unit.fuzz.damage import fuzz, loosely

READS = ("osd dump", "osd crush dump", "quorum_status", "pg dump osds pgs_brief")
LAST_WORDS = {
    Strategy.MAINTENANCE: "osd ok-to-stop 0",
    Strategy.EXCLUSION: "osd safe-to-destroy 0",
}
WORDS = ("active+remapped", "noout", "take", "emit", "osd", "choose_indep")
BENIGN = {"active", "clean", "scrubbing", "deep", "snaptrim", "snaptrim_wait"}


def at_once(coroutine):
    """Nothing under the bench waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


@pytest.fixture(autouse=True, scope="module")
def _no_threads():
    async def here(function, *arguments):
        return function(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asyncio.to_thread", here)
        patch.setattr("asyncio.timeout", lambda _: contextlib.nullcontext())
        yield


def lets_go(observation, move):
    observation.needs_prepare(Prepare((move,), ()))
    (
        observation.status(move).irreversible,
        observation.status(move).lapsed,
        observation.status(released(move)).hold,
    )
    observation.check([move_of(observation, "osd.1", Strategy.EXCLUSION)], [move])
    if observation.members[move.member].health is Health.DRAINED:
        return True
    holds = (observation.check([move], []), unprepared(observation, move))
    return not [hold.message for hold in holds if hold]


@functools.cache
def on_the_brink(strategy):
    """A bench whose next reading is the first to let osd.0 go."""
    harness = DriverHarness()
    move = at_once(harness.prepare(move_of(at_once(harness.read()), "osd.0", strategy)))
    while True:
        harness.wait(3)
        before = copy.deepcopy(harness)
        if lets_go(at_once(harness.read(move)), move):
            return before, move


@pytest.mark.parametrize("strategy", LAST_WORDS)
@fuzz(150)
def test_a_changed_answer_never_crashes_and_releases_only_with_every_fact(strategy, rng):
    healthy, move = on_the_brink(strategy)
    harness = copy.deepcopy(healthy)
    harness.model.crush_version += 1  # so that the CRUSH map is asked for again
    said = {each: commands.run(harness.model, each)[1] for each in (*READS, LAST_WORDS[strategy])}
    command = rng.choice(list(said))
    said[command] = rng.damage(json.loads(said[command]), WORDS)
    harness.edits[command] = (0, said[command], b"")
    try:
        if not lets_go(at_once(harness.read(move)), move):
            return
    except DriverError:
        return
    if (answer := loosely(said[command])) is None:
        return  # it has a number that only C++ prints
    if command.startswith("pg"):
        assert len(answer["pg_stats"]) == len(harness.model.groups)
        for group in answer["pg_stats"]:
            assert {"active", "clean"} <= set(group["state"].split("+")) <= BENIGN
    elif command == "osd dump":
        assert any((osd["osd"], osd["uuid"]) == (0, "uuid-1") for osd in answer["osds"])
    elif "ok-to-stop" in command:
        assert answer["ok_to_stop"] is True
        assert 0 in answer["osds"]
    elif "safe-to-destroy" in command:
        assert 0 in answer["safe_to_destroy"]
