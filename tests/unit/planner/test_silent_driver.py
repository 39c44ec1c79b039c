"""An observation that leaves out its constraints or a procedure lets no member go."""

import dataclasses

import pytest

from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Storage
from tests.unit.planner.world import BLIND, REBUILDS


@pytest.mark.parametrize("traits", [REBUILDS, BLIND])
@pytest.mark.parametrize(
    ("left_out", "reason"),
    [
        ({"constraints": (), "procedures": {}}, Reason.INTERNAL_ERROR),
        ({"constraints": ()}, Reason.INTERNAL_ERROR),
        ({"procedures": {}}, Reason.NO_SAFE_STRATEGY),
    ],
)
def test_a_driver_that_says_nothing_holds(world, monkeypatch, traits, left_out, reason):
    """Two of the three members share a zone, which the planner's own rules would let go at once."""
    store = world.add("db", "a1 a2 b1", Storage.NETWORK, traits)
    read = store.read

    def read_and_say_nothing(now):
        read(now)
        store.observation = dataclasses.replace(store.observation, **left_out)

    monkeypatch.setattr(store, "read", read_and_say_nothing)
    world.drain("a1", "a2")
    world.run()
    assert (world.evicted, store.drain_state.moves) == ([], ())
    assert world.reason("db-0") is world.reason("db-1") is reason

    monkeypatch.undo()
    world.run()
    assert sorted(world.evicted) == ["db-0", "db-1"]
