"""Which strategy is picked, and how each runs."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Request, Storage
from tests.unit.planner.world import BLIND, EXCLUDES, REBUILDS
from tests.unit.planner.world import traits as only_maintenance

MAINTENANCE, EXCLUSION, REBUILD = Strategy
NONE, NETWORK, EPHEMERAL, LOCAL = Storage
BLOCKED = Reason.NO_SAFE_STRATEGY


@pytest.mark.parametrize(
    ("storage", "traits", "signal", "wanted", "expected"),
    [
        (NONE, BLIND, "drain", None, None),
        (NONE, EXCLUDES, "drain", EXCLUSION, None),
        (NETWORK, BLIND, "drain", None, MAINTENANCE),
        (NETWORK, EXCLUDES, "drain", None, MAINTENANCE),
        (NETWORK, EXCLUDES, "drain", EXCLUSION, EXCLUSION),
        (LOCAL, EXCLUDES, "drain", None, EXCLUSION),
        (LOCAL, EXCLUDES, "reboot", None, MAINTENANCE),
        (LOCAL, EXCLUDES, "drain", MAINTENANCE, BLOCKED),
        (LOCAL, EXCLUDES, "restart", EXCLUSION, MAINTENANCE),
        (LOCAL, REBUILDS, "drain", None, REBUILD),
        (LOCAL, BLIND, "drain", None, BLOCKED),
        (LOCAL, BLIND, "drain", REBUILD, REBUILD),
        (LOCAL, BLIND, "restart", None, MAINTENANCE),
        (LOCAL, BLIND, "unknown", None, BLOCKED),
        (LOCAL, EXCLUDES, "unknown", None, BLOCKED),
        (LOCAL, REBUILDS, "unknown", None, REBUILD),
        (NETWORK, BLIND, "unknown", None, MAINTENANCE),
        (EPHEMERAL, REBUILDS, "reboot", None, REBUILD),
        (EPHEMERAL, REBUILDS, "restart", None, REBUILD),
        (EPHEMERAL, EXCLUDES, "restart", None, BLOCKED),
        (EPHEMERAL, BLIND, "restart", None, BLOCKED),
    ],
)
def test_the_strategy_suits_the_data(world, storage, traits, signal, wanted, expected):
    store = world.add("db", "a1 b1 c1", storage, traits, strategy=wanted)
    if signal in ("restart", "unknown"):
        world.replica("db-0").restart = Request(
            world.now, world.now, keeps_node=signal == "restart"
        )
    else:
        world.drain("a1")
        world.nodes["a1"].annotations = Annotations(reboots=signal == "reboot")
    world.step()
    if expected is BLOCKED:
        assert (world.reason("db-0"), store.drain_state.moves) == (BLOCKED, ())
    else:
        assert [move.strategy for move in store.drain_state.moves] == [expected]


def test_maintenance_is_set_before_the_eviction_and_cleared_after_the_return(world):
    store = world.add("db", "a1 b1 c1")
    world.drain("a1")
    world.step()
    assert (store.maintained, world.evicted) == ({"db-0"}, [])
    world.step()
    assert world.evicted == ["db-0"]
    world.stop_pod("db-0")
    world.start_pod("db-0", "a2", up=False)
    world.run()
    assert store.maintained == {"db-0"}
    world.replica("db-0").up = True
    world.run()
    assert (store.maintained, store.drain_state.moves) == (set(), ())
    assert not world.plan["db"].drain_active


def test_maintenance_ends_at_its_limit_and_the_zone_stays_open(world):
    store = world.add("db", "a1 a2 b1 c1 d1", maintenance_limit=60)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.step(2, seconds=40)
    assert (store.maintained, store.drain_state.open_zones) == (set(), ["a"])
    world.drain("a2", "b1")
    world.run()
    assert world.reason("db-1") is Reason.MAINTENANCE_EXPIRED
    assert world.reason("db-2") is Reason.OTHER_ZONE_OPEN
    assert store.maintained == set()


def test_maintenance_that_vanished_is_not_just_set_again(world):
    store = world.add("db", "a1 b1 c1")
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    store.maintained.clear()
    world.run()
    assert store.maintained == set()


def test_maintenance_ends_once_the_disk_will_not_return(world):
    store = world.add("db", "a1 b1 c1", LOCAL)
    world.nodes["a1"].annotations = Annotations(reboots=True)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert world.is_freed("db-0")
    world.nodes["a1"].annotations = Annotations()
    world.replica("db-1").up = False
    world.run()
    assert (store.maintained, world.is_freed("db-0")) == (set(), False)


def test_an_exclusion_holds_until_the_member_is_empty(world):
    store = world.add("db", "a1 b1 c1", LOCAL, EXCLUDES)
    world.drain("a1")
    world.run()
    assert [each.excluded for each in store.replicas.values()] == [True, False, False]
    assert (world.reason("db-0"), world.evicted) == (Reason.REPLICATING, [])
    world.replica("db-0").has_data = False
    world.run()
    assert world.evicted == ["db-0"]


def test_an_exclusion_outlives_its_drain_and_a_pause_and_says_so(world):
    store = world.add("db", "a1 b1 c1", LOCAL, EXCLUDES)
    world.drain("a1")
    world.run()
    world.paused = True
    world.run()
    assert (world.reason("db-0"), len(store.drain_state.moves)) == (Reason.PAUSED, 1)
    world.paused = False
    world.uncordon("a1")
    world.run()
    assert (world.reason("db-0"), len(store.drain_state.moves)) == (Reason.IRREVERSIBLE, 1)
    world.replica("db-0").has_data = False
    world.stop_pod("db-0")  # by its operator
    world.run()
    assert (store.drain_state.moves, world.evicted) == ((), [])


def test_an_exclusion_that_was_never_requested_is_withdrawn(world):
    store = world.add("db", "a1 b1 c1", LOCAL, EXCLUDES)
    world.drain("a1")
    world.step(crash=lambda key: "after")
    world.uncordon("a1")
    world.run()
    assert (store.drain_state, world.replica("db-0").excluded) == (DrainState(last_zone="a"), False)


def test_a_deleted_pod_does_not_cut_an_exclusion_short(world):
    world.add("db", "a1 b1 c1", LOCAL, EXCLUDES)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert (world.reason("db-0"), world.is_freed("db-0")) == (Reason.REPLICATING, False)


def test_a_running_exclusion_shows_its_progress_while_a_newcomer_settles(world):
    world.add("db", "a1 b1 c1", LOCAL, EXCLUDES, settle=20)
    world.step(21)
    world.drain("a1")
    world.run()
    world.replica("db-1").uid = "restarted"
    world.run()
    assert world.reason("db-0") is Reason.REPLICATING


@pytest.mark.parametrize(
    ("nodes", "down", "expected"),
    [
        ("a1", None, Reason.LAST_COPY),
        ("a1 a1", None, Reason.LAST_COPY),
        ("a1 b1", None, Reason.TERMINATING),
        ("a1 b1 c1", None, Reason.TERMINATING),
        ("a1 a1 b1", None, Reason.CROWDED_NODE),
        ("a1 a2 b1", "db-1", Reason.TOO_FEW_COPIES),
        ("a1 a2 b1 c1", "db-1", Reason.TERMINATING),
        ("a1 b1 c1", "db-0", Reason.TERMINATING),
    ],
)
def test_rebuild_leaves_two_proven_copies_or_one_of_two(world, nodes, down, expected):
    world.add("db", nodes, LOCAL)
    if down:
        world.replica(down).up = False
    world.drain("a1")
    world.run()
    assert world.reason("db-0") is expected


def test_a_disk_is_freed_for_one_drain_only(world):
    world.add("db", "a1 b1 c1", LOCAL)
    world.drain("a1")
    world.run()
    assert not world.is_freed("db-0")  # its pod is still stopping
    world.stop_pod("db-0")
    world.run()
    assert world.is_freed("db-0")
    world.uncordon("a1")
    world.step()
    world.replica("db-1").up = False
    world.drain("a1")
    world.run()
    assert (world.is_freed("db-0"), world.reason("db-0")) == (False, Reason.MEMBER_DOWN)


@pytest.mark.parametrize("reason", [Reason.MEMBER_DOWN, Reason.PAUSED, Reason.UNREADABLE])
def test_a_freed_disk_is_held_again_while_its_evidence_does_not_stand(world, reason):
    store = world.add("db", "a1 b1 c1", LOCAL)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert world.reason("db-0") is Reason.RELEASED
    world.replica("db-1").up = reason is not Reason.MEMBER_DOWN
    world.paused, store.readable = reason is Reason.PAUSED, reason is not Reason.UNREADABLE
    world.step()
    assert world.reason("db-0") is reason


def test_a_reboot_goes_ahead_after_its_maintenance_has_expired(world):
    store = world.add("db", "a1 b1 c1", LOCAL, maintenance_limit=60)
    world.nodes["a1"].annotations = Annotations(reboots=True)
    world.drain("a1")
    world.run()
    world.replica("db-1").up = False
    world.stop_pod("db-0")
    world.step(4, seconds=30)
    world.replica("db-1").up = True
    world.run()
    assert (world.reason("db-0"), store.maintained) == (Reason.RELEASED, set())
    assert [disk.for_reboot_only for disk in store.drain_state.freed] == [True]


@pytest.mark.parametrize(
    ("wanted", "expected"), [(None, Reason.NO_SAFE_STRATEGY), (EXCLUSION, Reason.REPLICATING)]
)
def test_a_scale_down_starts_an_exclusion_only_if_the_policy_names_it(world, wanted, expected):
    world.add("db", "a1 b1 c1", LOCAL, EXCLUDES, strategy=wanted)
    world.nodes["a1"].scaling_down = True
    world.drain("a1")
    world.run()
    assert world.reason("db-0") is expected


def test_maintenance_ends_for_the_whole_zone_once_a_local_disks_node_is_gone(world):
    store = world.add("db", "a1 a2 b1 c1 d1", LOCAL)
    for node in ("a1", "a2"):
        world.nodes[node].annotations = Annotations(reboots=True)
        world.drain(node)
    world.run()
    world.stop_pod("db-0")
    world.stop_pod("db-1")
    world.run()
    assert store.maintained == {"db-0", "db-1"}
    del world.nodes["a1"]
    world.run()
    assert store.maintained == set()


@pytest.mark.parametrize(("storage", "traits"), [(LOCAL, EXCLUDES), (NETWORK, REBUILDS)])
def test_a_pod_that_someone_deletes_gets_nothing_set_without_admission(world, storage, traits):
    store = world.add("db", "a1 b1 c1", storage, traits)
    world.drain("a1")
    world.step(crash=lambda key: "after")
    world.replica("db-0").terminating, world.replica("db-1").up = True, False
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert (world.replica("db-0").excluded, store.maintained) == (False, set())


def test_an_exclusion_follows_a_pod_that_is_made_again_on_its_node(world):
    world.add("db", "a1 b1 c1", LOCAL, EXCLUDES)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.start_pod("db-0", "a1")
    world.run()
    assert world.reason("db-0") is Reason.REPLICATING
    world.replica("db-0").has_data = False
    world.run()
    assert world.evicted == ["db-0"]


def test_a_disk_that_was_scaled_away_is_freed_under_a_driver_that_only_restarts(world):
    world.add("db", "a1 b1 c1", LOCAL, only_maintenance()).size = 2
    world.stop_pod("db-0")
    world.replica("db-0").scaled_down = True
    world.drain("a1")
    world.run()
    assert world.is_freed("db-0")
