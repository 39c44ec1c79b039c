"""What is tested afresh in a zone that is already open, and that its drain still finishes."""

import pytest

from nodeevictor.model.drain_state import Stage
from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.trouble import TROUBLE
from tests.drivers.foundationdb.driver.world import World, excluding, under_maintenance


def opened_by_a_stateless_pod():
    world, _ = under_maintenance("stateless-1")
    world.drain("storage-2")
    return world


@pytest.mark.parametrize("trouble", TROUBLE)
def test_a_second_exclusion_is_not_requested_with(trouble):
    world = excluding("log-2")
    TROUBLE[trouble](world)
    world.drain("storage-2")
    world.step()
    assert (world.removals, world.reason("storage-2")) == ([], Reason.UNHEALTHY)
    assert world.reason("log-2") is Reason.REPLICATING


def test_an_exclusion_that_was_recorded_before_a_crash_is_tested_again():
    world = World.settled()
    world.drain("storage-4")
    world.record_and_crash()
    world.now += 3600
    world.restart_daemon()
    world.set_copies(0, healthy=False)
    world.wait(80)
    world.step()
    assert (world.removals, world.reason("storage-4")) == ([], Reason.UNHEALTHY)


def test_a_second_exclusion_waits_out_the_recovery_of_the_first_but_not_its_copying():
    world = excluding("storage-4")
    world.exclude("storage-4")
    world.set_copies(2, healthy=False)
    world.state["recovery_state"]["seconds_since_last_recovered"] = 0
    world.drain("log-1")
    world.step()
    assert (world.removals, world.reason("log-1")) == ([], Reason.SETTLING)
    world.wait(120)
    world.step()
    assert world.removals == ["log-1"]


def test_a_dead_group_is_excluded_beside_a_zone_mate_although_a_copy_is_missing():
    world = excluding("log-1")
    world.stop("storage-4")
    world.set_copies(1, healthy=False)
    world.set_fault_tolerance(0)
    world.drain("storage-4")
    world.step()
    assert world.removals == ["storage-4"]


@pytest.mark.parametrize("trouble", TROUBLE)
def test_maintenance_is_not_set_in_an_open_zone_with(trouble):
    world = opened_by_a_stateless_pod()
    TROUBLE[trouble](world)
    assert not world.step().prepare
    assert world.reason("storage-2") is Reason.UNHEALTHY


def test_maintenance_that_vanished_is_not_set_again_with_no_zone_to_spare():
    world = opened_by_a_stateless_pod()
    assert world.step().prepare
    world.set_maintenance(None)
    assert world.step().finish
    world.set_fault_tolerance(0)
    assert world.evicted_within(5) == set()
    assert not world.state["maintenance_zone"]
    assert world.reason("storage-2") is Reason.TOO_FEW_COPIES


def test_storage_follows_its_zones_log_once_the_recovery_has_passed():
    world, _ = under_maintenance("log-2")
    world.status["client"]["coordinators"]["coordinators"][1]["reachable"] = False
    world.set_fault_tolerance(0)
    world.state["recovery_state"]["seconds_since_last_recovered"] = 0
    world.drain("storage-2")
    assert world.evicted_within(3) == set()
    world.wait(120)
    assert world.evicted_within(2) == {"storage-2"}


def test_a_recovery_holds_nothing_under_our_own_maintenance():
    world, _ = under_maintenance("storage-1", "log-1")
    world.state["recovery_state"].update(active_generations=2, seconds_since_last_recovered=0)
    world.drain("storage-4")
    assert world.evicted_within(2) == {"storage-4"}


@pytest.mark.parametrize("was_moved", [True, False])
def test_a_wiped_disk_ends_maintenance_while_a_zone_mate_is_away(was_moved):
    world, stopped = under_maintenance("storage-1", *["storage-4"] * was_moved)
    world.bring_back("storage-4", stopped.get("storage-4") or world.take_down("storage-4"))
    world.wipe("storage-4")
    world.wait(40)
    assert world.step().finish.remaining == ()
    assert not world.step().prepare
    assert (world.state["maintenance_zone"], world.maintenance_list) == (None, {})


def test_figures_that_one_status_omits_do_not_end_a_zone_mates_maintenance():
    world, _ = under_maintenance("storage-1")
    world.wipe("storage-4")
    assert not world.step().finish


def test_a_move_starts_over_if_its_entry_is_dropped_while_the_eviction_is_refused():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    assert world.evicted_within(2) == {"storage-2"}
    world.maintenance_list.clear()
    assert [move.stage for move in world.step().finish.moves] == [Stage.WITHDRAWN]
    world.step()
    world.wait(80)
    assert world.evicted_within(2) == {"storage-2"}


def test_a_dropped_entry_holds_nothing_once_its_pod_is_stopping():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    assert world.evicted_within(2) == {"storage-2"}
    world.terminate("storage-2")
    world.maintenance_list.clear()
    assert not world.step().finish
    world.drain("log-2")
    assert world.evicted_within(2) == {"log-2"}


def test_after_the_operators_reset_the_next_group_is_told_whom_it_waits_for():
    world, stopped = under_maintenance("storage-1")
    world.bring_back("storage-1", stopped["storage-1"])
    lag = world.storage_roles("storage-1")[0]["data_lag"]
    lag["seconds"] = 180
    world.maintenance_list.clear()
    world.set_maintenance(None)
    world.drain("storage-4")
    world.step()
    assert world.hold("storage-4").cause == "storage-1 is 3 min behind"
    lag["seconds"] = 1
    assert world.step().finish
    world.step()
    world.wait(80)
    assert world.evicted_within(2) == {"storage-4"}


def test_a_log_is_told_what_keeps_its_zone_from_entering_maintenance():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2", "log-2")
    world.record_and_crash()
    world.spec["version"] = "7.4.5"
    world.read()
    assert world.hold("log-2") == world.hold("storage-2")
    assert world.reason("log-2") is Reason.UNHEALTHY
