"""Evidence, signals, and whose turn it is."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import OtherPods, Storage, UnmanagedPdb
from nodeevictor.planner.preview import preview
from tests.unit.planner.world import Replica

LOCAL = Storage.LOCAL


def finish_move(world, member, node):
    world.stop_pod(member)
    world.start_pod(member, node)
    world.run()


def budget(allowed, *, name="pdb", allows_nothing=False):
    members = frozenset(f"db-{n}" for n in range(9))
    return UnmanagedPdb(name=name, members=members, allowed=allowed, allows_nothing=allows_nothing)


HINDRANCES = {
    Reason.UNREADABLE: lambda world, store: setattr(store, "readable", False),
    Reason.MEMBER_DOWN: lambda world, store: setattr(world.replica("db-1"), "up", False),
    Reason.UNHEALTHY: lambda world, store: setattr(store, "degraded", Hold(Reason.UNHEALTHY, "x")),
    Reason.NO_CAPACITY: lambda world, store: setattr(store, "veto", Hold(Reason.NO_CAPACITY, "x")),
    Reason.PAUSED: lambda world, store: store.extras.update(paused=True),
    Reason.POLICY_DELETED: lambda world, store: store.extras.update(deleted=True),
    Reason.NOT_SYNCED: lambda world, store: store.extras.update(
        not_synced=Hold(Reason.NOT_SYNCED, "x")
    ),
    Reason.INVALID_POLICY: lambda world, store: store.extras.update(
        invalid=Hold(Reason.INVALID_POLICY, "x")
    ),
    Reason.BUDGET_EXHAUSTED: lambda world, store: store.extras.update(budgets=(budget(0),)),
    Reason.BUDGET_FORBIDS: lambda world, store: store.extras.update(
        budgets=(budget(1), budget(1, name="twin"))
    ),
    Reason.STALE_READING: lambda world, store: setattr(store, "disrupted_at", world.now + 99),
    Reason.UNKNOWN_ZONE: lambda world, store: setattr(world.replica("db-0"), "zone", None),
}


@pytest.mark.parametrize("reason", HINDRANCES, ids=lambda reason: reason.label)
def test_each_hindrance_holds_with_its_own_reason_and_starts_nothing(world, reason):
    store = world.add("db", "a1 b1 c1")
    HINDRANCES[reason](world, store)
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.evicted, store.maintained) == (reason, [], set())
    assert world.plan["db"].drain_active


def test_an_old_reading_releases_nothing(world):
    world.add("db", "a1 b1 c1", Storage.NONE)
    world.step()
    world.now += 10
    world.drain("a1")
    world.step(3, read=False)
    assert (world.reason("db-0"), world.evicted) == (Reason.STALE_READING, [])


def test_a_reading_of_an_earlier_pod_proves_nothing_of_its_successor(world):
    world.add("db", "a1 b1 c1", Storage.NONE)
    world.step()
    world.replica("db-1").uid = "new"
    world.drain("a1")
    world.step(3, read=False)
    assert (world.reason("db-0"), world.evicted) == (Reason.STALE_READING, [])


def test_a_pod_that_is_terminating_is_down_whatever_the_database_says(world):
    world.add("db", "a1 b1 c1")
    world.replica("db-1").terminating = True
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.evicted) == (Reason.STALE_READING, [])


def test_a_member_with_no_pod_and_no_name_is_down(world):
    world.add("db", "a1 b1").unnamed_missing = 1
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.evicted) == (Reason.MEMBER_DOWN, [])


def test_a_node_that_holds_two_zones_cannot_go_whole(world):
    world.add("db", "a1 a1 b1 c1 d1", LOCAL)
    world.replica("db-1").zone = "z"
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.evicted) == (Reason.CROWDED_NODE, [])


def test_one_pass_spends_no_more_than_an_obeyed_pdb_allows(world):
    world.add("db", "a1 a2 b1", Storage.NONE).extras["budgets"] = (budget(1),)
    world.drain("a1", "a2")
    world.step(2)
    assert (world.evicted, world.reason("db-1")) == (["db-0"], Reason.BUDGET_EXHAUSTED)


@pytest.mark.parametrize(
    ("down", "expected"),
    [("", Reason.RELEASED), ("1", Reason.MEMBER_DOWN), ("12", Reason.LAST_COPY)],
)
def test_a_disk_that_was_scaled_away_is_spare_once_the_rest_is_whole(world, down, expected):
    world.add("db", "a1 b1 c1", LOCAL).size = 2
    world.stop_pod("db-0")
    world.replica("db-0").scaled_down = True
    for number in down:
        world.replica(f"db-{number}").up = False
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.is_freed("db-0")) == (expected, not down)


def test_settle_counts_good_readings_and_starts_again_after_a_bad_one(world):
    store = world.add("db", "a1 b1 c1", Storage.NONE, settle=10)
    world.drain("a1")
    world.step(9)
    store.readable = False
    world.step()
    store.readable = True
    world.step(10)
    assert (world.reason("db-0"), world.evicted) == (Reason.SETTLING, [])
    world.step(2)
    assert world.evicted == ["db-0"]


def test_time_that_nobody_watched_does_not_count_as_settled(world):
    world.add("db", "a1 b1 c1", Storage.NONE, settle=10)
    world.step()
    world.now += 86_400
    world.drain("a1")
    world.run()
    assert world.reason("db-0") is Reason.SETTLING


@pytest.mark.parametrize(("limit", "together"), [(None, 3), (2, 2), (1, 1)])
def test_a_zones_members_go_together_up_to_max_unavailable(world, limit, together):
    world.add("db", "a1 a2 a3 b1 c1", max_unavailable=limit)
    world.drain("a1", "a2", "a3", "b1")
    world.run()
    assert world.evicted == ["db-0", "db-1", "db-2"][:together]
    assert world.reason("db-3") is Reason.OTHER_ZONE_OPEN


def test_the_open_zones_requested_members_finish_first(world):
    world.add("db", "b1 a1 b2 c1", max_unavailable=1)
    world.drain("b1")
    world.run()
    world.drain("a1")
    world.step()
    world.drain("b2")
    finish_move(world, "db-0", "b9")
    assert world.evicted == ["db-0", "db-2"]


def test_a_surge_member_adds_nothing_to_what_may_go(world):
    store = world.add("db", "a1 a2 b1", LOCAL)
    world.drain("a1", "a2")
    world.run()
    store.replicas["db-9"] = Replica("b1", "b")
    world.run()
    store.size = 4
    world.run()
    assert (world.evicted, world.reason("db-1")) == (["db-0"], Reason.TOO_FEW_COPIES)


def test_a_member_that_is_down_anyway_may_go_and_its_sound_neighbour_may_not(world):
    world.add("db", "a1 a2 b1", max_unavailable=1)
    world.replica("db-1").up = False
    world.drain("a1", "a2")
    world.run()
    assert (world.evicted, world.reason("db-0")) == (["db-1"], Reason.MAX_UNAVAILABLE)


def test_a_refused_move_yields_its_zone_to_the_member_that_failed(world):
    store = world.add("db", "a1 b1 c1")
    world.drain("a1")
    world.step()
    world.replica("db-1").up = False
    world.drain("b1")
    world.step(40)
    assert (world.evicted, store.maintained) == (["db-1"], {"db-1"})


@pytest.mark.parametrize(
    ("delay", "waited", "last_request", "expected"),
    [
        (300, 200, None, Reason.MARK_DELAY),
        (300, 300, None, Reason.TERMINATING),
        (300, 300, 1100, Reason.DRAINER_AT_WORK),
        (300, 300, 1200, Reason.TERMINATING),
        (None, 9999, None, Reason.NEEDS_REQUEST),
    ],
)
def test_a_mark_waits_for_its_delay_and_for_a_drainer_at_work(
    world, delay, waited, last_request, expected
):
    world.add("db", "a1 b1 c1", mark_delay=delay)
    world.mark("a1")
    world.now += waited
    world.last_request_at = last_request and world.now - last_request
    world.run()
    assert world.reason("db-0") is expected


def test_a_request_goes_before_a_mark_and_lapses_after_ten_minutes(world):
    store = world.add("db", "a1 b1 c1", LOCAL, mark_delay=0)
    world.mark("a1")
    world.drain("b1")
    store.readable = False
    world.step(seconds=599)
    assert (world.reason("db-0"), world.reason("db-1")) == (Reason.NEEDS_REQUEST, Reason.UNREADABLE)
    world.step()
    assert world.reason("db-1") is Reason.NEEDS_REQUEST


@pytest.mark.parametrize("how", ["uncordon", "pause"])
def test_a_withdrawn_signal_undoes_what_was_set(world, how):
    store = world.add("db", "a1 b1 c1")
    world.drain("a1")
    world.step()
    assert store.maintained
    store.readable = False
    world.uncordon("a1") if how == "uncordon" else setattr(world, "paused", True)
    world.run()
    assert (store.maintained, store.drain_state.moves, world.evicted) == (set(), (), [])


def test_force_needs_no_evidence_but_obeys_a_pause(world):
    store = world.add("db", "a1", LOCAL)
    store.readable = False
    world.drain("a1")
    world.nodes["a1"].annotations = Annotations(force_release="why", paused=True)
    world.run()
    assert world.evicted == []
    world.nodes["a1"].annotations = Annotations(force_release="why")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert (world.evicted, world.is_freed("db-0")) == (["db-0"], True)


def test_force_set_ahead_of_a_drain_waits_for_it(world):
    world.add("db", "a1 b1 c1", LOCAL)
    world.nodes["a1"].annotations = Annotations(force_release="why")
    world.run()
    assert world.evicted == []
    world.mark("a1")
    world.run()
    assert world.evicted == ["db-0"]


def test_a_node_waits_for_members_that_can_leave_by_themselves(world):
    world.add("db", "a1 b1 c1", LOCAL)
    world.add("web", "a1 b1", Storage.NONE).readable = False
    world.drain("a1")
    world.run()
    assert (world.reason("db-0"), world.evicted) == (Reason.SHARED_NODE, [])
    world.stores["web"].readable = True
    world.run()
    assert world.evicted == ["web-0", "db-0"]


def test_no_pod_of_a_node_goes_until_every_policy_has_recorded_its_move(world):
    world.add("db", "a1 b1 c1", LOCAL)
    world.add("other", "a1 b1 c1", LOCAL)
    world.drain("a1")
    world.step(5, crash=lambda key: "before" if key == "other" else None)
    assert world.evicted == []
    world.run()
    assert world.evicted == ["db-0", "other-0"]


@pytest.mark.parametrize(
    ("other_pods", "waited", "expected"),
    [
        (None, 500, Reason.CHECKING),
        (OtherPods(unguarded=("x/y",)), 100, Reason.UNGUARDED_PODS),
        (OtherPods(unguarded=("x/y",)), 120, Reason.TERMINATING),
        (OtherPods(unaccounted=("x/y",)), 500, Reason.SHARED_NODE),
    ],
)
def test_the_wait_for_other_pods_is_bounded_unless_they_are_guarded(
    world, other_pods, waited, expected
):
    world.add("db", "a1 b1 c1", LOCAL)
    world.nodes["a1"].other_pods = other_pods
    world.drain("a1")
    world.now += waited
    world.run()
    assert world.reason("db-0") is expected


def test_policies_of_one_database_share_one_open_zone(world):
    world.add("east", "a1 b1").shares = world.add("west", "c1 d1").shares = "one"
    world.drain("a1", "c1")
    world.run()
    assert (world.evicted, world.reason("west-0")) == (["east-0"], Reason.OTHER_ZONE_OPEN)


def test_policies_of_one_database_on_one_node_are_blocked_with_a_reason(world):
    world.add("east", "a1 b1", LOCAL).shares = world.add("west", "a1 d1", LOCAL).shares = "one"
    world.drain("a1")
    world.run()
    assert (world.evicted, world.reason("west-0")) == ([], Reason.CROWDED_NODE)


def test_a_preview_tells_what_a_drain_would_meet(world):
    world.add("db", "a1 b1 c1", LOCAL, settle=99)
    world.add("web", "a1 b1", Storage.NONE)
    world.step()
    assert preview(world.snapshot(), "db", "db-0", now=world.now + 60) is None
    world.replica("web-1").up = False
    world.step()
    assert preview(world.snapshot(), "db", "db-0", now=world.now).reason is Reason.SHARED_NODE
