"""Unready replicas count, and a crash loop blocks nothing for ever."""

import pytest

from nodeevictor.model.annotations import Controls
from nodeevictor.model.drain_state import Progress, Stage, Strategy
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload.bench import (
    BROKEN_AFTER,
    LONG,
    RUNNING,
    Bench,
    deployment,
    stateful_set,
)
from tests.support.objects import move

THREE = "db-0:a1 db-1:b1 db-2:c1"
ONE_ZONE = "db-0:a1 db-1:a2 db-2:a3"
REBOOTS = Controls(reboots=True)


@pytest.mark.parametrize("since", [0, LONG])
@pytest.mark.parametrize(("other", "reason"), [("b1", "MemberDown"), ("a2", "MaxUnavailable")])
@pytest.mark.parametrize("kind", [stateful_set, deployment])
def test_of_an_unready_and_a_ready_replica_only_the_unready_one_goes(kind, other, reason, since):
    bench = Bench(kind(2), f"db-0:a1 db-1:{other}")
    bench.set_ready("db-0", False, since=since)
    bench.drain(other)
    assert (bench.run(), bench.reason("db-1")) == ([], reason)
    bench.drain("a1")
    assert bench.run() == ["db-0"]
    assert bench.run(after=LONG) == []


@pytest.mark.parametrize("storage", [Storage.LOCAL, Storage.EPHEMERAL])
@pytest.mark.parametrize(
    ("strategy", "reason"), [(None, "NoSafeStrategy"), (Strategy.REBUILD, "TooFewCopies")]
)
def test_a_crash_loop_is_no_licence_to_destroy_its_data(storage, strategy, reason):
    bench = Bench(stateful_set(3), "db-0:a1 db-1:a2 db-2:c1", storage, strategy=strategy)
    bench.crash_loop("db-0", "db-1")
    bench.drain("a1")
    assert (bench.run(), bench.reason("db-0")) == ([], reason)


@pytest.mark.parametrize("kind", [stateful_set, deployment])
def test_crash_loops_in_several_zones_all_go_and_open_no_zone(kind):
    bench = Bench(kind(3), THREE)
    bench.crash_loop("db-0", "db-1")
    bench.drain("a1", "b1", "c1")
    assert (bench.run(), bench.reason("db-2")) == (["db-0", "db-1"], "MemberDown")
    assert bench.progress.open_zones == []


def test_pods_that_have_only_just_turned_unready_wait_for_each_other():
    bench = Bench(stateful_set(3), THREE)
    for name in ("db-0", "db-1"):
        bench.set_ready(name, False, crashed=True)
    bench.drain("a1")
    assert (bench.run(after=BROKEN_AFTER - 10), bench.reason("db-0")) == ([], "MemberDown")
    assert bench.run(after=10) == ["db-0"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_unready_pods_that_still_run_go_one_node_at_a_time(kind, successor):
    bench = Bench(kind(3), THREE)
    for name in list(bench.pods):
        bench.set_ready(name, False, since=LONG)
    bench.drain("a1", "b1")
    assert (bench.run(), bench.reason("db-1")) == (["db-0"], "Recovering")
    bench.put(successor, None)
    assert (bench.run(after=LONG), bench.reason("db-1")) == ([], "NoRoom")
    bench.put(successor, "a2", ready=False)
    assert bench.run() == []
    assert bench.run(after=BROKEN_AFTER) == ["db-1"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_pod_that_still_crash_loops_after_its_move_does_not_keep_its_zone_open(kind, successor):
    bench = Bench(kind(3), THREE)
    bench.set_ready("db-0", False, crashed=True)
    bench.drain("a1")
    assert (bench.run(), bench.progress.open_zones) == (["db-0"], ["a"])
    bench.put(successor, "a2", ready=False)
    bench.run()
    assert bench.progress.open_zones == ["a"]
    bench.run(after=BROKEN_AFTER)
    assert (bench.progress.moves, bench.decision.engaged) == ((), False)
    bench.drain("b1")
    assert (bench.run(), bench.reason("db-1")) == ([], "MemberDown")


@pytest.mark.parametrize(
    ("kind", "second", "third"), [(stateful_set, "db-0", "db-0"), (deployment, "new", "newer")]
)
def test_a_pod_that_its_move_broke_keeps_its_zone_open_and_may_move_again(kind, second, third):
    bench = Bench(kind(3), THREE)
    bench.drain("a1")
    bench.run()
    bench.put(second, "b2", ready=False)
    bench.drain("b2", "c1")
    assert bench.run() == []
    assert (bench.run(after=BROKEN_AFTER), bench.reason("db-2")) == ([second], "OtherZoneOpen")
    bench.put(third, "a3")
    assert bench.run() == ["db-2"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_rebuild_is_over_only_once_the_member_is_up_whatever_it_was_before(kind, successor):
    bench = Bench(kind(3), THREE, Storage.EPHEMERAL, strategy=Strategy.REBUILD)
    bench.crash_loop("db-0")
    bench.drain("a1")
    assert bench.run() == ["db-0"]
    bench.put(successor, "a2", ready=False)
    bench.run(after=LONG)
    assert bench.progress.open_zones == ["a"]


def test_a_broken_pod_that_comes_up_before_its_eviction_waits_its_turn_again():
    bench = Bench(stateful_set(3), THREE)
    bench.crash_loop("db-1")
    uid = bench.pods["db-0"]["metadata"]["uid"]
    bench.progress = Progress(
        moves=(move("db-0", zone=None, node="a1", node_uid="a1", pod_uid=uid),)
    )
    bench.drain("a1")
    assert (bench.run(), bench.reason("db-0"), bench.progress.moves) == ([], "MemberDown", ())


def test_the_move_of_a_broken_pod_does_not_excuse_its_zone():
    bench = Bench(stateful_set(3), THREE, max_unavailable=2)
    bench.crash_loop("db-0")
    bench.drain("a1", "b1")
    assert (bench.run(), bench.reason("db-1")) == (["db-0"], "MemberDown")


def test_the_disk_of_a_broken_pod_is_freed_for_a_reboot_and_for_nothing_else():
    bench = Bench(stateful_set(3), THREE, Storage.LOCAL)
    bench.crash_loop("db-0", "db-1")
    bench.drain("a1", controls=REBOOTS)
    assert (bench.run(), bench.reason("db-0")) == (["db-0"], "Released")
    assert [disk.for_reboot_only for disk in bench.progress.freed] == [True]
    bench.drain("a1", controls=Controls())
    bench.run()
    assert (bench.reason("db-0"), bench.progress.freed) == ("NoSafeStrategy", ())


def test_an_evacuation_abandons_a_local_disk_so_a_crash_loop_gains_nothing():
    bench = Bench(stateful_set(3), THREE, Storage.LOCAL)
    bench.crash_loop("db-0", "db-1")
    bench.drain("a1", controls=Controls(reboots=True, evacuate=True))
    assert bench.run() == []


def test_under_ordered_ready_a_pod_that_would_not_be_made_again_stays_unless_it_is_dead():
    survey = stateful_set(3, podManagementPolicy="OrderedReady")
    bench = Bench(survey, "db-0:a1 db-1:a2 db-2:a3", max_unavailable=3)
    bench.set_ready("db-0", False, since=LONG)
    bench.drain("a2")
    assert bench.run() == []
    assert "OrderedReady" in bench.hold("db-1").message
    bench.crash_loop("db-1")
    assert (bench.run(), bench.progress.moves) == (["db-1"], ())
    bench.drain("a1")
    assert bench.run() == ["db-0"]


def test_a_deployment_recovers_from_a_move_beside_a_pod_that_was_unready_before_it():
    bench = Bench(deployment(3), "one:a1 two:b1", max_unavailable=2)
    bench.put("looping", "a2", ready=False, age=LONG)
    bench.drain("a1")
    assert bench.run() == ["one"]
    bench.put("new", "a3", ready=False)
    bench.run(after=LONG)
    assert bench.progress.open_zones == ["a"]
    bench.set_ready("new", True)
    bench.run()
    assert bench.progress.moves == ()


@pytest.mark.parametrize(("ready", "zones"), [(False, ["a"]), (True, [])])
def test_a_move_that_the_first_release_stored_is_still_followed_up(ready, zones):
    bench = Bench(deployment(2), "two:b1")
    stored = move("one", identity="2026-01-01T00:00:00Z", stage=Stage.RELEASED)
    bench.progress = Progress(moves=(stored,))
    bench.put("new", "a2", ready=ready)
    bench.run(after=LONG)
    assert bench.progress.open_zones == zones


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_pods_that_turn_unready_when_a_peer_leaves_do_not_follow_it(kind, successor):
    bench = Bench(kind(3), ONE_ZONE)
    bench.drain("a1", "a2", "a3")
    assert bench.run() == ["db-0"]
    for name in ("db-1", "db-2"):
        bench.set_ready(name, False)
    assert (bench.run(), bench.reason("db-1")) == ([], "Recovering")
    bench.put(successor, "a4", ready=False)
    assert bench.run(after=LONG) == []
    bench.set_ready(successor, True)
    assert bench.run() == ["db-1"]


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_unready_pods_that_share_a_node_go_one_at_a_time_too(kind, successor):
    bench = Bench(kind(3), "db-0:a1 db-1:a1 db-2:c1")
    for name in list(bench.pods):
        bench.set_ready(name, False, since=LONG)
    bench.drain("a1")
    assert bench.run() == ["db-0"]
    bench.put(successor, "a2")
    assert bench.run() == ["db-1"]


def test_an_unready_pod_does_not_wait_for_a_peer_that_waits_for_their_node():
    bench = Bench(stateful_set(3), "db-0:a1 db-1:a1 db-2:c1", Storage.LOCAL)
    for name in list(bench.pods):
        bench.set_ready(name, False, since=LONG)
    bench.drain("a1", controls=REBOOTS)
    bench.run()
    bench.put("db-0", None)
    bench.run()
    assert (bench.evicted, bench.reason("db-1")) == (["db-0", "db-1"], "Released")


def test_a_pod_that_has_yet_to_pass_its_startup_probe_still_runs():
    bench = Bench(stateful_set(3), THREE)
    for name, pod in bench.pods.items():
        bench.set_ready(name, False, since=LONG)
        pod["status"]["containerStatuses"] = [RUNNING | {"started": False}]
    bench.drain("a1", "b1", "c1")
    assert bench.run() == ["db-0"]


def test_under_ordered_ready_an_unready_pod_stays_while_an_earlier_one_is_unready():
    bench = Bench(stateful_set(3, podManagementPolicy="OrderedReady"), ONE_ZONE)
    for name in list(bench.pods):
        bench.set_ready(name, False)
    bench.drain("a2")
    assert bench.run() == []
    assert "OrderedReady" in bench.hold("db-1").message
    bench.set_ready("db-0", True)
    assert bench.run() == ["db-1"]


def test_the_reading_that_ends_a_move_counts_its_unready_replacement():
    bench = Bench(deployment(3), THREE)
    bench.set_ready("db-0", False, crashed=True)
    bench.drain("a1", "b1")
    assert bench.run() == ["db-0"]
    bench.put("new", "a2", ready=False)
    assert (bench.run(after=BROKEN_AFTER), bench.reason("db-1")) == ([], "MemberDown")


def test_the_reading_that_ends_a_move_counts_its_missing_replacement():
    bench = Bench(deployment(3), "one:a1 two:a2 three:b1", max_unavailable=2)
    bench.set_ready("two", False)
    bench.drain("a1", "b1")
    assert bench.run() == ["one"]
    bench.set_ready("two", True)
    assert bench.run() == []


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
def test_a_replacement_is_available_only_after_min_ready_seconds(kind, successor):
    bench = Bench(kind(3, minReadySeconds=300), THREE)
    bench.drain("a1", "b1")
    assert bench.run() == ["db-0"]
    bench.put(successor, "a2")
    assert (bench.run(after=280), bench.reason("db-1")) == ([], "Settling")
    assert f"{successor} has been Ready for less than" in bench.hold("db-1").cause
    assert bench.run(after=20) == ["db-1"]
