"""Windows, and the cluster's cap on copies, decide only when a move starts."""

import pytest
from msgspec.structs import replace

from nodeevictor.model.drain_state import MoveDuration
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Limits, Storage
from tests.unit.planner.world import EXCLUDES

GIB, HOUR = 2**30, 3600
HALTED = Limits(start=Hold(Reason.UPGRADE_HALTED, "it is halted"))


def excluded(*stores):
    return [each.node for store in stores for each in store.replicas.values() if each.excluded]


def limit(world, limits):
    for machine in world.nodes.values():
        machine.extras["limits"] = limits


@pytest.fixture
def store(world):
    """Each member has 100 GiB."""
    store = world.add("db", "a1 b1 c1 d1 e1", Storage.LOCAL, EXCLUDES)
    for replica in store.replicas.values():
        replica.data_bytes = 100 * GIB
    return store


@pytest.fixture
def timed(store):
    """Its last exclusion moved 100 GiB in an hour."""
    last = MoveDuration(hold_seconds=HOUR, total_seconds=HOUR, data_bytes=100 * GIB, measured_at=0)
    store.drain_state = replace(store.drain_state, durations={"Exclusion": last})
    return store


@pytest.mark.parametrize(("hours_left", "started"), [(0.9, []), (1.1, ["a1"]), (2.1, ["a1", "b1"])])
def test_only_the_copies_that_fit_the_window_together_start(world, timed, hours_left, started):
    world.evacuate("a1", "b1", "c1")
    limit(world, Limits(window_ends_at=world.now + hours_left * HOUR, longest_window=5 * HOUR))
    world.run()
    assert excluded(timed) == started
    assert world.reason("db-2") is Reason.OUTSIDE_WINDOW


def test_a_move_that_fits_no_window_says_so(world, timed):
    world.evacuate("a1")
    limit(world, Limits(window_ends_at=world.now + HOUR / 2, longest_window=HOUR / 2))
    world.run()
    assert (excluded(timed), world.reason("db-0")) == ([], Reason.WINDOW_TOO_SHORT)


def test_until_a_copy_has_been_timed_one_node_goes_alone(world, store):
    world.evacuate("a1", "b1")
    limit(world, Limits(window_ends_at=world.now + 5 * HOUR, longest_window=5 * HOUR))
    world.run()
    assert excluded(store) == ["a1"]


def test_a_move_that_has_begun_is_finished(world, store):
    store.irreversible = False
    world.evacuate("a1")
    world.run()
    world.evacuate("b1")
    limit(world, HALTED)
    world.run()
    world.replica("db-0").has_data = False
    world.run()
    assert (world.evicted, world.reason("db-1")) == (["db-0"], Reason.UPGRADE_HALTED)


@pytest.mark.parametrize("bind_drainers", [False, True])
def test_a_drain_is_held_only_if_the_upgrade_started_the_drainer(world, store, bind_drainers):
    limit(world, replace(HALTED, bind_drainers=bind_drainers))
    world.drain("a1")
    world.run()
    assert excluded(store) == ([] if bind_drainers else ["a1"])


def test_the_cap_on_copies_counts_nodes_over_all_databases(world, store):
    other = world.add("other", "a1 b2 c2 d2", Storage.LOCAL, EXCLUDES)
    world.max_copying_nodes = 2
    world.evacuate("a1", "b1", "b2")
    world.run()
    assert excluded(store, other) == ["a1", "b1", "a1"]
    assert world.reason("other-1") is Reason.MAX_COPYING_NODES
    world.replica("db-1").has_data = False
    world.run()
    world.stop_pod("db-1")
    world.run()
    assert "b2" in excluded(other)


def test_a_rebuild_counts_as_a_copy_until_its_member_is_back(world):
    world.add("one", "a1 b1 c1", Storage.LOCAL)
    world.add("two", "a2 b2 c2", Storage.LOCAL)
    world.add("web", "a3 b3 c3", Storage.NETWORK)
    world.max_copying_nodes = 1
    world.drain("a1", "a2", "a3")
    world.run()
    world.stop_pod("one-0")
    world.run()
    assert sorted(world.evicted) == ["one-0", "web-0"]
    assert world.reason("two-0") is Reason.MAX_COPYING_NODES
    world.start_pod("one-0", "a9")
    world.run()
    assert "two-0" in world.evicted
