"""Estimates beside deadlines, what survives a failed upgrade, and the back-off of restarts."""

import itertools

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Reason, Transfer
from nodeevictor.model.mode import Mode
from nodeevictor.model.snapshot import Deadline, Request, Rules, Storage
from tests.unit.planner.world import EXCLUDES


def limit(world, node, seconds, **fields):
    at = world.now + seconds
    deadline = Deadline(at=at, source="a limit", near_at=at - seconds / 5, **fields)
    world.nodes[node].extras["deadline"] = deadline
    return at


def roll_back(world, node):
    world.uncordon(node)
    del world.nodes[node].extras["deadline"]


@pytest.fixture
def store(world):
    store = world.add("db", "a1 b1 c1", Storage.LOCAL, EXCLUDES)
    for replica in store.replicas.values():
        replica.data_bytes = 3000
    return store


@pytest.mark.parametrize(("rate", "late"), [(1, True), (10, False), (None, False)])
def test_a_copy_that_is_too_slow_is_told_as_soon_as_its_rate_is_known(world, store, rate, late):
    store.transfer = Transfer(3000, 3000, rate)
    world.drain("a1")
    at = limit(world, "a1", 900)
    world.run()
    member_decision = world.member_decision("db-0")
    assert (member_decision.late, member_decision.deadline) == (late, at)
    assert member_decision.estimate == (world.now + 3000 / rate if rate else None)
    assert ("nodeevictor evacuate a1" in member_decision.hold.message) is late


def test_a_node_in_the_queue_counts_the_zone_before_it(world, store):
    store.rules = Rules(max_excluded_nodes=1)
    store.transfer = Transfer(1000, 3000, 5)
    world.drain("a1")
    world.run()
    world.drain("b1", "c1")
    limit(world, "c1", 900)
    world.step()
    waits = [world.member_decision(f"db-{n}").estimate - world.now for n in range(3)]
    assert waits == [200, 800, 1400]
    assert world.member_decision("db-2").late


def test_a_pods_grace_period_comes_off_karpenters_deadline(world, store):
    store.transfer = Transfer(700, 3000, 1)
    store.replicas["db-0"].extras["grace_period"] = 300
    world.drain("a1")
    at = limit(world, "a1", 900, less_grace=True, forces=True)
    world.run()
    member_decision = world.member_decision("db-0")
    assert (member_decision.deadline, member_decision.late) == (at - 300, True)
    assert "destroy the node" in member_decision.hold.message


def test_a_deadline_that_has_passed_releases_nothing(world, store):
    world.drain("a1")
    limit(world, "a1", 10, forces=True)
    world.step(30)
    member_decision = world.member_decision("db-0")
    assert (world.evicted, member_decision.hold.reason) == ([], Reason.REPLICATING)
    assert "has passed" in member_decision.hold.warning


def test_a_rebuild_is_estimated_from_the_last_one_and_its_size(world):
    store = world.add("db", "a1 b1 c1", Storage.LOCAL)
    store.replicas["db-0"].data_bytes, store.replicas["db-1"].data_bytes = 100, 300
    for member, node in (("db-0", "a1"), ("db-1", "b1")):
        world.drain(node)
        world.run()
        world.stop_pod(member)
        world.run()
        if member == "db-0":
            world.step(seconds=190)
            world.start_pod(member, "a2")
            world.step()
    assert store.drain_state.durations["Rebuild"].total_seconds == 200
    (move,) = store.drain_state.moves
    world.drain("c1")
    world.step()
    assert world.member_decision("db-2").estimate >= move.started_at + 3 * 200
    # And its own eviction.
    assert world.member_decision("db-2").estimate <= move.started_at + 3 * 200 + 10


def test_the_estimate_outlasts_a_reading_that_is_too_old_to_act_on(world, store):
    store.transfer = Transfer(3000, 3000, 1)
    world.drain("a1")
    limit(world, "a1", 900)
    world.run()
    world.step(seconds=10, read=False)
    assert (world.reason("db-0"), world.member_decision("db-0").late) == (
        Reason.STALE_READING,
        True,
    )


@pytest.mark.parametrize("irreversible", [True, False])
def test_work_in_flight_outlives_a_rollback_and_its_node_waits_for_the_retry(
    world, store, irreversible
):
    store.irreversible = irreversible
    world.drain("a1")
    limit(world, "a1", 10, keep_closed=3600)
    world.step(10)
    roll_back(world, "a1")
    world.run()
    assert world.reason("db-0") is Reason.REPLICATING
    store.replicas["db-0"].has_data = False
    world.run()
    assert world.evicted == ["db-0"]
    world.stop_pod("db-0")
    world.run()
    assert (store.drain_state.moves, [each.node for each in store.drain_state.tainted_nodes]) == (
        (),
        ["a1"],
    )
    assert not world.plan["db"].drain_active
    world.step(seconds=3600)
    assert store.drain_state.tainted_nodes == ()


@pytest.mark.parametrize(("seconds", "keep_closed"), [(3, 3600), (10, 0)])
def test_a_drain_that_is_merely_withdrawn_closes_nothing(world, store, seconds, keep_closed):
    store.irreversible = False
    world.drain("a1")
    limit(world, "a1", 10, keep_closed=keep_closed)
    world.step(seconds)
    roll_back(world, "a1")
    world.run()
    assert (store.drain_state.moves, store.drain_state.tainted_nodes) == ((), ())


@pytest.mark.parametrize("how", ["reopened", "deleted", "standing down", "node gone"])
def test_a_closed_node_is_not_left_behind(world, store, how):
    world.drain("a1")
    limit(world, "a1", 10, keep_closed=3600)
    world.step(10)
    assert store.drain_state.tainted_nodes
    world.nodes["a1"].annotations = Annotations(reopened=how == "reopened")
    store.extras |= {
        "deleted": how == "deleted",
        "mode": Mode.STOPPING if how == "standing down" else Mode.ENFORCING,
    }
    if how == "node gone":
        del world.nodes["a1"]
    world.step()
    assert store.drain_state.tainted_nodes == ()


def restart(world, name, node):
    """Asks once, and returns whether the pod was restarted."""
    before = len(world.evicted)
    world.replica(name).restart = Request(world.now, world.now)
    world.run()
    if len(world.evicted) > before:
        world.stop_pod(name)
        world.step()
        world.start_pod(name, node)
        world.step(2)
    world.replica(name).restart = None
    return len(world.evicted) > before


def test_a_descheduler_that_keeps_asking_waits_twice_as_long_each_time(world):
    world.add("db", "a1 b1 c1")
    times = []
    for _ in range(80):
        if restart(world, "db-0", "a1"):
            times.append(world.now)
        world.step(seconds=24)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(gaps) == 3
    assert all(least <= gap < least + 40 for gap, least in zip(gaps, (300, 600, 1200), strict=True))
    assert restart(world, "db-1", "b1")


def test_pods_that_come_back_under_new_names_meet_the_back_off_after_one_round(world):
    store = world.add("db", "a1 b1")
    for number in range(2):
        assert restart(world, f"db-{number}", "a1")
        store.replicas[f"db-{number + 2}"] = store.replicas.pop(f"db-{number}")
    assert not restart(world, "db-2", "a1")
    assert world.reason("db-2") is Reason.BACK_OFF


def test_a_drain_knows_no_back_off(world):
    world.add("db", "a1 b1 c1")
    assert restart(world, "db-0", "a1")
    world.drain("a1")
    world.run()
    assert world.evicted == ["db-0", "db-0"]
