"""Unready replicas count, and a crash loop blocks nothing for ever."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, Stage, Strategy
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload.bench import (
    BROKEN_AFTER,
    LONG,
    RUNNING,
    DriverHarness,
    deployment,
    stateful_set,
)
from tests.support.objects import move

THREE = "db-0:a1 db-1:b1 db-2:c1"
ONE_ZONE = "db-0:a1 db-1:a2 db-2:a3"
REBOOTS = Annotations(reboots=True)


@pytest.mark.parametrize("since", [0, LONG])
@pytest.mark.parametrize(("other", "reason"), [("b1", "MemberDown"), ("a2", "MaxUnavailable")])
@pytest.mark.parametrize("kind", [stateful_set, deployment])
def test_of_an_unready_and_a_ready_replica_only_the_unready_one_goes(kind, other, reason, since):
    harness = DriverHarness(kind(2), f"db-0:a1 db-1:{other}")
    harness.set_ready("db-0", False, since=since)
    harness.drain(other)
    assert (harness.run(), harness.reason("db-1")) == ([], reason)
    harness.drain("a1")
    assert harness.run() == ["db-0"]
    assert harness.run(after=LONG) == []


@pytest.mark.parametrize("storage", [Storage.LOCAL, Storage.EPHEMERAL])
@pytest.mark.parametrize(
    ("strategy", "reason"), [(None, "NoSafeStrategy"), (Strategy.REBUILD, "TooFewCopies")]
)
def test_a_crash_loop_is_no_licence_to_destroy_its_data(storage, strategy, reason):
    harness = DriverHarness(stateful_set(3), "db-0:a1 db-1:a2 db-2:c1", storage, strategy=strategy)
    harness.crash_loop("db-0", "db-1")
    harness.drain("a1")
    assert (harness.run(), harness.reason("db-0")) == ([], reason)


@pytest.mark.parametrize("kind", [stateful_set, deployment])
def test_crash_loops_in_several_zones_all_go_and_open_no_zone(kind):
    harness = DriverHarness(kind(3), THREE)
    harness.crash_loop("db-0", "db-1")
    harness.drain("a1", "b1", "c1")
    assert (harness.run(), harness.reason("db-2")) == (["db-0", "db-1"], "MemberDown")
    assert harness.drain_state.open_zones == []


def test_pods_that_have_only_just_turned_unready_wait_for_each_other():
    harness = DriverHarness(stateful_set(3), THREE)
    for name in ("db-0", "db-1"):
        harness.set_ready(name, False, crashed=True)
    harness.drain("a1")
    assert (harness.run(after=BROKEN_AFTER - 10), harness.reason("db-0")) == ([], "MemberDown")
    assert harness.run(after=10) == ["db-0"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_unready_pods_that_still_run_go_one_node_at_a_time(kind, successor):
    harness = DriverHarness(kind(3), THREE)
    for name in list(harness.pods):
        harness.set_ready(name, False, since=LONG)
    harness.drain("a1", "b1")
    assert (harness.run(), harness.reason("db-1")) == (["db-0"], "Recovering")
    harness.put(successor, None)
    assert (harness.run(after=LONG), harness.reason("db-1")) == ([], "NoRoom")
    harness.put(successor, "a2", ready=False)
    assert harness.run() == []
    assert harness.run(after=BROKEN_AFTER) == ["db-1"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_pod_that_still_crash_loops_after_its_move_does_not_keep_its_zone_open(kind, successor):
    harness = DriverHarness(kind(3), THREE)
    harness.set_ready("db-0", False, crashed=True)
    harness.drain("a1")
    assert (harness.run(), harness.drain_state.open_zones) == (["db-0"], ["a"])
    harness.put(successor, "a2", ready=False)
    harness.run()
    assert harness.drain_state.open_zones == ["a"]
    harness.run(after=BROKEN_AFTER)
    assert (harness.drain_state.moves, harness.decision.drain_active) == ((), False)
    harness.drain("b1")
    assert (harness.run(), harness.reason("db-1")) == ([], "MemberDown")


@pytest.mark.parametrize(
    ("kind", "second", "third"), [(stateful_set, "db-0", "db-0"), (deployment, "new", "newer")]
)
def test_a_pod_that_its_move_broke_keeps_its_zone_open_and_may_move_again(kind, second, third):
    harness = DriverHarness(kind(3), THREE)
    harness.drain("a1")
    harness.run()
    harness.put(second, "b2", ready=False)
    harness.drain("b2", "c1")
    assert harness.run() == []
    assert (harness.run(after=BROKEN_AFTER), harness.reason("db-2")) == ([second], "OtherZoneOpen")
    harness.put(third, "a3")
    assert harness.run() == ["db-2"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_rebuild_is_over_only_once_the_member_is_up_whatever_it_was_before(kind, successor):
    harness = DriverHarness(kind(3), THREE, Storage.EPHEMERAL, strategy=Strategy.REBUILD)
    harness.crash_loop("db-0")
    harness.drain("a1")
    assert harness.run() == ["db-0"]
    harness.put(successor, "a2", ready=False)
    harness.run(after=LONG)
    assert harness.drain_state.open_zones == ["a"]


def test_a_broken_pod_that_comes_up_before_its_eviction_waits_its_turn_again():
    harness = DriverHarness(stateful_set(3), THREE)
    harness.crash_loop("db-1")
    uid = harness.pods["db-0"]["metadata"]["uid"]
    harness.drain_state = DrainState(
        moves=(move("db-0", zone=None, node="a1", node_uid="a1", pod_uid=uid),)
    )
    harness.drain("a1")
    assert (harness.run(), harness.reason("db-0"), harness.drain_state.moves) == (
        [],
        "MemberDown",
        (),
    )


def test_the_move_of_a_broken_pod_does_not_excuse_its_zone():
    harness = DriverHarness(stateful_set(3), THREE, max_unavailable=2)
    harness.crash_loop("db-0")
    harness.drain("a1", "b1")
    assert (harness.run(), harness.reason("db-1")) == (["db-0"], "MemberDown")


def test_the_disk_of_a_broken_pod_is_freed_for_a_reboot_and_for_nothing_else():
    harness = DriverHarness(stateful_set(3), THREE, Storage.LOCAL)
    harness.crash_loop("db-0", "db-1")
    harness.drain("a1", annotations=REBOOTS)
    assert (harness.run(), harness.reason("db-0")) == (["db-0"], "Released")
    assert [disk.for_reboot_only for disk in harness.drain_state.freed] == [True]
    harness.drain("a1", annotations=Annotations())
    harness.run()
    assert (harness.reason("db-0"), harness.drain_state.freed) == ("NoSafeStrategy", ())


def test_an_evacuation_abandons_a_local_disk_so_a_crash_loop_gains_nothing():
    harness = DriverHarness(stateful_set(3), THREE, Storage.LOCAL)
    harness.crash_loop("db-0", "db-1")
    harness.drain("a1", annotations=Annotations(reboots=True, evacuate=True))
    assert harness.run() == []


def test_under_ordered_ready_a_pod_that_would_not_be_made_again_stays_unless_it_is_dead():
    resolved = stateful_set(3, podManagementPolicy="OrderedReady")
    harness = DriverHarness(resolved, "db-0:a1 db-1:a2 db-2:a3", max_unavailable=3)
    harness.set_ready("db-0", False, since=LONG)
    harness.drain("a2")
    assert harness.run() == []
    assert "OrderedReady" in harness.hold("db-1").message
    harness.crash_loop("db-1")
    assert (harness.run(), harness.drain_state.moves) == (["db-1"], ())
    harness.drain("a1")
    assert harness.run() == ["db-0"]


def test_a_deployment_recovers_from_a_move_beside_a_pod_that_was_unready_before_it():
    harness = DriverHarness(deployment(3), "one:a1 two:b1", max_unavailable=2)
    harness.put("looping", "a2", ready=False, age=LONG)
    harness.drain("a1")
    assert harness.run() == ["one"]
    harness.put("new", "a3", ready=False)
    harness.run(after=LONG)
    assert harness.drain_state.open_zones == ["a"]
    harness.set_ready("new", True)
    harness.run()
    assert harness.drain_state.moves == ()


@pytest.mark.parametrize(("ready", "zones"), [(False, ["a"]), (True, [])])
def test_a_move_with_no_driver_data_is_still_followed_up(ready, zones):
    harness = DriverHarness(deployment(2), "two:b1")
    stored = move("one", driver_data="", stage=Stage.RELEASED)
    harness.drain_state = DrainState(moves=(stored,))
    harness.put("new", "a2", ready=ready)
    harness.run(after=LONG)
    assert harness.drain_state.open_zones == zones


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_pods_that_turn_unready_when_a_peer_leaves_do_not_follow_it(kind, successor):
    harness = DriverHarness(kind(3), ONE_ZONE)
    harness.drain("a1", "a2", "a3")
    assert harness.run() == ["db-0"]
    for name in ("db-1", "db-2"):
        harness.set_ready(name, False)
    assert (harness.run(), harness.reason("db-1")) == ([], "Recovering")
    harness.put(successor, "a4", ready=False)
    assert harness.run(after=LONG) == []
    harness.set_ready(successor, True)
    assert harness.run() == ["db-1"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_unready_pods_that_share_a_node_go_one_at_a_time_too(kind, successor):
    harness = DriverHarness(kind(3), "db-0:a1 db-1:a1 db-2:c1")
    for name in list(harness.pods):
        harness.set_ready(name, False, since=LONG)
    harness.drain("a1")
    assert harness.run() == ["db-0"]
    harness.put(successor, "a2")
    assert harness.run() == ["db-1"]


def test_an_unready_pod_does_not_wait_for_a_peer_that_waits_for_their_node():
    harness = DriverHarness(stateful_set(3), "db-0:a1 db-1:a1 db-2:c1", Storage.LOCAL)
    for name in list(harness.pods):
        harness.set_ready(name, False, since=LONG)
    harness.drain("a1", annotations=REBOOTS)
    harness.run()
    harness.put("db-0", None)
    harness.run()
    assert (harness.evicted, harness.reason("db-1")) == (["db-0", "db-1"], "Released")


def test_a_pod_that_has_yet_to_pass_its_startup_probe_still_runs():
    harness = DriverHarness(stateful_set(3), THREE)
    for name, pod in harness.pods.items():
        harness.set_ready(name, False, since=LONG)
        pod["status"]["containerStatuses"] = [RUNNING | {"started": False}]
    harness.drain("a1", "b1", "c1")
    assert harness.run() == ["db-0"]


def test_under_ordered_ready_an_unready_pod_stays_while_an_earlier_one_is_unready():
    harness = DriverHarness(stateful_set(3, podManagementPolicy="OrderedReady"), ONE_ZONE)
    for name in list(harness.pods):
        harness.set_ready(name, False)
    harness.drain("a2")
    assert harness.run() == []
    assert "OrderedReady" in harness.hold("db-1").message
    harness.set_ready("db-0", True)
    assert harness.run() == ["db-1"]


def test_the_reading_that_ends_a_move_counts_its_unready_replacement():
    harness = DriverHarness(deployment(3), THREE)
    harness.set_ready("db-0", False, crashed=True)
    harness.drain("a1", "b1")
    assert harness.run() == ["db-0"]
    harness.put("new", "a2", ready=False)
    assert (harness.run(after=BROKEN_AFTER), harness.reason("db-1")) == ([], "MemberDown")


def test_the_reading_that_ends_a_move_counts_its_missing_replacement():
    harness = DriverHarness(deployment(3), "one:a1 two:a2 three:b1", max_unavailable=2)
    harness.set_ready("two", False)
    harness.drain("a1", "b1")
    assert harness.run() == ["one"]
    harness.set_ready("two", True)
    assert harness.run() == []


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_replacement_is_available_only_after_min_ready_seconds(kind, successor):
    harness = DriverHarness(kind(3, minReadySeconds=300), THREE)
    harness.drain("a1", "b1")
    assert harness.run() == ["db-0"]
    harness.put(successor, "a2")
    assert (harness.run(after=280), harness.reason("db-1")) == ([], "Settling")
    assert f"{successor} has been Ready for less than" in harness.hold("db-1").cause
    assert harness.run(after=20) == ["db-1"]
