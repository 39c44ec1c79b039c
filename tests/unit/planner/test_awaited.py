"""A retired member that others wait for, as a voter whose successor has yet to join."""

import dataclasses

import pytest
from msgspec.structs import replace

from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Storage
from tests.unit.planner.world import traits


@pytest.mark.parametrize("needs_replacement", [True, False])
def test_a_wait_for_it_names_the_claim_that_keeps_it_away(world, monkeypatch, needs_replacement):
    store = world.add("db", "a1 b1 c1", Storage.LOCAL, traits(Strategy.EXCLUSION))
    store.veto = Hold(Reason.TOO_FEW_COPIES, "a voter is missing")
    gone = world.replica("db-0")
    gone.running, gone.up, gone.has_data, gone.excluded, gone.node = False, False, False, True, None
    gone.extras = {"stranded": True, "claims": ("data",)}
    read = store.read

    def read_with_the_flag(now):
        read(now)
        members = dict(store.observation.members)
        members["db-0"] = replace(members["db-0"], needs_replacement=needs_replacement)
        store.observation = dataclasses.replace(store.observation, members=members)

    monkeypatch.setattr(store, "read", read_with_the_flag)
    world.drain("b1")
    world.run()
    assert world.reason("db-1") is (
        Reason.STRANDED_CLAIM if needs_replacement else Reason.TOO_FEW_COPIES
    )
