"""Damaged answers from OpenSearch give an error or a hold, and never a release or a crash."""

import asyncio

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.plan import Prepare
from tests.drivers.opensearch.recording import CALLS, OWN, Replay
from tests.unit.fuzz.damage import fuzz


def read_damaged(replay, rng):
    holders = [replay.scene, *replay.scene["pods"].values()]
    holder, call = rng.choice([(each, name) for each in holders for name in CALLS if name in each])
    # Of the cluster's answers the routing table matters most.
    if call in OWN and rng.random() < 0.5:
        holder, call = replay.scene, "state"
    holder[call] = 200, rng.damage(holder[call], ("STARTED", "UNASSIGNED", "RELOCATING"))
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            observation = runner.run(replay.read())
        except DriverError:
            return None
    return None if observation.blocker else observation


@fuzz(200)
def test_no_answer_frees_a_node_that_has_shards(rng):
    replay = Replay(rng.choice(("stuck", "relocating")))
    if observation := read_damaged(replay, rng):
        [move] = replay.moves
        observation.needs_prepare(Prepare((move,), ()))
        assert observation.check([move], []) or observation.status(move).hold


@fuzz(200)
def test_no_answer_lets_the_last_copy_restart(rng):
    replay = Replay("away")
    short = next(c for c in replay.copies("rows").values() if c[-1]["state"] == "UNASSIGNED")
    member = replay.scene["state"]["nodes"][short[0]["node"]]["name"]
    if observation := read_damaged(replay, rng):
        assert observation.check([replay.move(member, Strategy.MAINTENANCE)], replay.moves)
