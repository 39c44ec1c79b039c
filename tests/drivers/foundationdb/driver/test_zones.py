"""When a zone may open, and what an open one may still give up."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import PrepareState, Stage
from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Storage
from nodeevictor.planner.decide import decide
from tests.drivers.foundationdb.driver.trouble import TROUBLE
from tests.drivers.foundationdb.driver.world import KEY, World, under_maintenance


@pytest.mark.parametrize("trouble", TROUBLE)
def test_no_zone_opens_with(trouble):
    world = World.settled()
    TROUBLE[trouble](world)
    world.read()
    assert world.reason("storage-2") is Reason.UNHEALTHY


def test_a_new_daemon_opens_a_zone_130_s_after_a_recovery():
    world = World()
    world.state["recovery_state"]["seconds_since_last_recovered"] = 0
    world.wait(125)
    assert world.reason("storage-2") is Reason.SETTLING
    world.wait(10)
    assert world.may_start("storage-2")


def test_no_zone_opens_if_its_loss_would_stop_the_database():
    world = World.settled()
    world.state["fault_tolerance"]["max_zone_failures_without_losing_availability"] = 0
    world.read()
    assert world.reason("storage-2") is Reason.TOO_FEW_COPIES


def test_an_unknown_redundancy_mode_is_refused():
    world = World()
    world.state["configuration"]["redundancy_mode"] = "three_datacenter"
    assert world.read().blocker.reason is Reason.UNREADABLE


@pytest.mark.parametrize("zone", ["zone-b", "zone-c"])
def test_someone_elses_maintenance_holds_even_its_own_zone(zone):
    world = World.settled(storage=Storage.NETWORK)
    world.set_maintenance(zone)
    world.read()
    assert world.reason("storage-2") is Reason.OTHER_ZONE_OPEN


def test_someone_elses_list_entry_holds():
    world = World.settled(storage=Storage.NETWORK)
    world.maintenance_list["storage-2"] = 1
    world.read()
    assert world.reason("storage-2") is Reason.OTHER_ZONE_OPEN


def test_a_dead_coordinator_can_be_excluded_although_it_keeps_the_database_degraded():
    world = World.settled()
    world.take_down("log-1")
    TROUBLE["a silent coordinator"](world)
    world.set_fault_tolerance(0)
    world.wait(300)
    assert world.reason("log-1") is Reason.REPLICATING
    assert world.reason("log-2") is Reason.MEMBER_DOWN


def test_a_dead_group_excuses_no_loss_outside_its_zone():
    world = World.settled(storage=Storage.NETWORK)
    world.stop("storage-4")
    world.set_copies(1, healthy=False)
    world.state["logs"][0]["log_fault_tolerance"] = 0
    world.read()
    assert world.reason("storage-1") is world.reason("log-1") is Reason.UNHEALTHY


def test_the_last_coordinator_of_a_majority_stays():
    world, _ = under_maintenance("storage-2")
    world.processes("log-3")[0]["roles"] = [{"role": "log"}]
    world.read()
    assert world.reason("log-2") is Reason.TOO_FEW_COPIES


def test_a_failure_elsewhere_holds_the_rest_of_an_open_zone():
    world, _ = under_maintenance("storage-1")
    world.stop("storage-3")
    world.read()
    assert world.reason("storage-4") is world.reason("log-1") is Reason.MEMBER_DOWN


def test_an_open_zone_gives_up_nothing_while_the_operator_is_stopped():
    world, _ = under_maintenance("storage-1")
    world.spec["skip"] = True
    world.read()
    assert world.reason("storage-4") is Reason.STALLED


def test_maintenance_is_not_set_over_a_wiped_disk_in_its_zone():
    world = World.settled(storage=Storage.NETWORK)
    world.storage_roles("storage-4")[0]["id"] = "new"
    world.read()
    assert world.reason("storage-1") is Reason.MEMBER_DOWN


def test_logs_and_stateless_pods_go_with_their_zones_storage_and_are_never_listed():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2", "log-2", "stateless-1")
    assert world.evicted_within(2) == {"storage-2", "log-2", "stateless-1"}
    assert list(world.maintenance_list) == ["storage-2"]


def test_a_log_alone_needs_no_maintenance():
    world, _ = under_maintenance("log-2")
    assert not world.state.get("maintenance_zone")
    assert world.maintenance_list == {}


def test_a_node_that_reboots_keeps_its_local_disk_under_maintenance():
    world = World.settled()
    world.annotations = Annotations(reboots=True)
    world.drain("storage-2")
    assert world.evicted_within(2) == {"storage-2"}
    assert (world.state["maintenance_zone"], world.removals) == ("zone-b", [])


def test_no_pod_goes_when_maintenance_is_about_to_expire():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    world.step()
    world.set_maintenance("zone-b", 100)
    decision = world.step()
    assert decision.prepare
    assert not decision.evict


def test_a_move_starts_over_if_its_list_entry_is_dropped_before_the_eviction():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    world.step()
    world.maintenance_list.clear()
    assert [move.stage for move in world.step().finish.moves] == [Stage.WITHDRAWN]


def test_a_group_is_not_back_while_it_lags_or_has_not_restarted():
    world, stopped = under_maintenance("storage-2")
    world.bring_back("storage-2", stopped["storage-2"])
    world.processes("storage-2")[0]["uptime_seconds"] = 5000
    assert not world.step().finish
    world.processes("storage-2")[0]["uptime_seconds"] = 5
    world.storage_roles("storage-2")[0]["data_lag"]["seconds"] = 61
    assert not world.step().finish
    world.storage_roles("storage-2")[0]["data_lag"]["seconds"] = 1
    assert world.step().finish


def test_a_restarted_daemon_knows_a_new_disk_by_the_move_and_waits_for_the_rebuild():
    world, stopped = under_maintenance("storage-2")
    world.restart_daemon()
    world.bring_back("storage-2", stopped["storage-2"])
    world.storage_roles("storage-2")[0]["id"] = "new"
    assert [move.stage for move in world.step().finish.moves] == [Stage.RELEASED]
    world.wait(140)
    assert world.step().drain_state.moves
    world.wait(20)
    assert not world.step().drain_state.moves


def test_maintenance_that_vanishes_holds_the_rest_of_its_zone():
    world, _ = under_maintenance("storage-1")
    world.set_maintenance(None)
    world.drain("storage-4")
    assert world.evicted_within(4) == set()
    assert world.reason("storage-4") is Reason.MAINTENANCE_EXPIRED
    assert not world.state["maintenance_zone"]


def test_the_operators_reset_after_a_restart_is_no_early_end():
    world, stopped = under_maintenance("storage-2")
    world.bring_back("storage-2", stopped["storage-2"])
    world.storage_roles("storage-2")[0]["data_lag"]["seconds"] = 61
    world.set_maintenance(None)
    world.maintenance_list.clear()
    decision = world.step()
    assert (decision.finish, decision.prepare) == (None, None)
    world.storage_roles("storage-2")[0]["data_lag"]["seconds"] = 1
    assert [move.stage for move in world.step().finish.moves] == [Stage.RECOVERED]


def test_dead_groups_excuse_neither_two_zones_nor_two_lost_copies():
    world = World.settled()
    world.stop("storage-4")
    world.set_copies(1, healthy=False)
    assert world.read().degraded is None
    world.set_copies(0, healthy=False)
    assert world.read().degraded
    world.set_copies(1, healthy=False)
    world.stop("storage-3")
    assert world.read().degraded


def test_a_dead_group_does_not_let_its_zone_take_what_cannot_be_spared():
    world = World.settled(storage=Storage.NETWORK)
    world.stop("storage-4")
    world.state["logs"][0].update(log_replication_factor=3, log_fault_tolerance=2)
    world.read()
    assert world.reason("log-1") is Reason.TOO_FEW_COPIES
    world.state["configuration"]["redundancy_mode"] = "single"
    world.read()
    assert world.reason("storage-1") is Reason.LAST_COPY


def test_an_open_zone_waits_for_someone_elses_maintenance():
    world, _ = under_maintenance("log-2")
    world.set_maintenance("zone-b")
    world.read()
    assert world.reason("storage-2") is Reason.OTHER_ZONE_OPEN


def test_a_log_waits_for_the_maintenance_of_its_zone_even_on_an_older_reading():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2", "log-2")
    world.step()
    assert not decide(world.snapshot(), now=world.now)[KEY].evict


def test_a_daemon_that_died_while_preparing_prepares_again_before_it_evicts():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    world.step()
    world.drain_state = world.drain_state.with_prepare_state(
        world.drain_state.moves, PrepareState.STARTED
    )
    decision = world.step()
    assert decision.prepare
    assert not decision.evict
    assert world.evicted_within(1) == {"storage-2"}


def test_a_dead_stateless_pod_excuses_nothing():
    world = World.settled(storage=Storage.NETWORK)
    world.stop("stateless-1")
    world.set_fault_tolerance(0)
    world.read()
    assert world.reason("storage-2") is world.reason("log-2") is Reason.TOO_FEW_COPIES
    world.set_fault_tolerance(1)
    world.wait(80)
    assert world.may_start("stateless-1")


def test_a_dead_log_excuses_no_missing_copy_of_the_data():
    world = World.settled()
    world.stop("log-2")
    world.set_copies(1, healthy=False)
    world.read()
    assert world.reason("storage-2") is Reason.UNHEALTHY


@pytest.mark.parametrize("address", ["127.0.0.1:14541", "orders-log-1.orders.db.svc:4501"])
def test_a_silent_coordinator_outside_the_zone_is_no_part_of_a_majority(address):
    world, _ = under_maintenance("storage-2")
    assert world.may_start("log-2")
    world.status["client"]["coordinators"]["coordinators"][0].update(
        address=address, reachable=False
    )
    world.read()
    assert world.reason("log-2") is Reason.TOO_FEW_COPIES


def test_a_log_stays_unless_two_halls_keep_two_zones():
    world = World(storage=Storage.NETWORK)
    world.add_group("log-8", "zone-a2", like="log-1")
    world.add_group("log-9", "zone-b2", like="log-1")
    world.set_halls({"zone-a": "A", "zone-a2": "A", "zone-b": "B", "zone-b2": "B", "zone-c": "C"})
    world.wait(100)
    assert world.reason("log-8") is Reason.TOO_FEW_COPIES
    assert world.may_start("log-3")


def test_another_regions_zones_hold_no_copy_of_a_log():
    world = World(storage=Storage.NETWORK)
    world.state["configuration"]["usable_regions"] = 2
    world.state["data"]["team_trackers"] *= 2
    for process in world.state["processes"].values():
        process["locality"]["dcid"] = (
            "west" if process["locality"]["zoneid"] == "zone-c" else "east"
        )
    world.wait(100)
    assert world.reason("log-1") is Reason.TOO_FEW_COPIES
    world.add_group("log-8", "zone-d", like="log-1")
    world.wait(100)
    assert world.may_start("log-1")


def recovered(seconds_ago):
    world = World.settled()
    world.state["recovery_state"]["seconds_since_last_recovered"] = seconds_ago
    return world


def test_a_recent_recovery_is_a_wait_of_known_length():
    world = recovered(60)
    degraded = world.read(0).degraded
    assert (degraded.reason, degraded.until) == (
        Reason.SETTLING,
        pytest.approx(world.now + 60, abs=1),
    )


def test_a_recent_recovery_hides_no_hold_that_would_outlast_it():
    world = recovered(60)
    world.set_fault_tolerance(0)
    assert (world.read().degraded.reason, world.observation.degraded.until) == (
        Reason.TOO_FEW_COPIES,
        None,
    )
    world.set_copies(1, healthy=False)
    assert world.read().degraded.reason is Reason.UNHEALTHY


def test_someone_elses_maintenance_ends_when_it_expires_unless_they_have_listed_groups():
    world = World.settled()
    world.set_maintenance("zone-c", 300)
    assert world.read().degraded.until == pytest.approx(world.now + 300, abs=1)
    world.maintenance_list["storage-3"] = 1
    assert world.read().degraded.until is None
