"""Groups and pods that go, return or stay in ways that the drain did not ask for."""

import pytest
from msgspec.structs import replace

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.planner.decide import decide
from tests.drivers.foundationdb.driver.world import KEY, World, excluding


def leftover_disk():
    """Of a group that the running daemon has never seen."""
    world = World()
    world.leave_disk("storage-2")
    world.drain("storage-2")
    return world


def test_a_leftover_disk_stays_until_the_database_has_settled():
    world = leftover_disk()
    world.set_copies(0, healthy=False)
    assert world.freed_within(200) == set()
    assert world.reason("storage-2") is Reason.UNHEALTHY
    world.set_copies(2, healthy=True)
    assert world.freed_within(70) == set()
    assert world.freed_within(20) == {"storage-2"}


@pytest.mark.parametrize("restarts", [False, True])
def test_recording_a_leftover_disks_move_does_not_make_it_evacuated(restarts):
    world = leftover_disk()
    world.wait(80)
    world.record_and_crash()
    if restarts:
        world.restart_daemon()
    world.stop("storage-3")
    assert world.freed_within(100) == set()
    assert "storage-3" in world.hold("storage-2").cause


def test_a_group_that_leaves_the_cr_unmarked_waits_for_the_proof_and_says_so():
    world = World.settled()
    world.leave_disk("storage-2")
    world.drain("storage-2")
    assert world.freed_within(145) == set()
    assert "proven rebuilt" in world.hold("storage-2").message
    assert world.freed_within(30) == {"storage-2"}


def test_a_restarted_daemon_does_not_take_its_request_for_the_operators_mark():
    world = World.settled()
    world.drain("storage-2")
    world.step()
    world.leave_disk("storage-2")
    world.restart_daemon()
    assert world.freed_within(145) == set()
    assert world.health("storage-2") is Health.DOWN
    assert world.freed_within(30) == {"storage-2"}
    assert world.removals == []


def test_a_restart_delays_no_exclusion_that_the_cr_still_shows():
    world = excluding("storage-2")
    world.evacuate("storage-2")
    world.restart_daemon()
    assert world.evicted_within(1) == {"storage-2"}


def test_a_restarted_daemon_remembers_a_group_that_was_evacuated_before_its_move():
    world = World.settled()
    world.evacuate("storage-2")
    world.drain("storage-2")
    world.record_and_crash()
    world.leave_disk("storage-2")
    world.restart_daemon()
    assert world.freed_within(5) == {"storage-2"}


def test_a_stopping_pods_exclusion_is_not_requested_without_admission():
    world = World.settled()
    world.drain("storage-4")
    world.record_and_crash()
    world.marked.clear()
    world.stop("storage-3")
    world.terminate("storage-4")
    assert not world.step().prepare
    assert world.removals == []


def test_maintenance_ends_when_the_node_of_a_local_disk_is_deleted():
    world = World.settled()
    world.annotations = Annotations(reboots=True)
    world.drain("storage-2")
    assert world.evicted_within(2) == {"storage-2"}
    world.take_down("storage-2")
    world.step()
    assert not world.step().finish
    del world.nodes["node-storage-2"]
    assert world.step().finish
    assert not world.step().prepare
    assert not world.state["maintenance_zone"]


def test_a_pod_that_returned_to_its_node_is_still_excluded():
    world = World.settled()
    world.returned.add("storage-2")
    world.drain("storage-2")
    world.step()
    assert world.removals == ["storage-2"]


def test_a_pod_that_is_made_anew_in_mid_exclusion_does_not_end_the_drain():
    world = excluding("storage-2")
    world.add_pod("storage-2", "node-storage-2")
    assert [member_decision.hold.reason for member_decision in world.step().member_decisions] == [
        Reason.REPLICATING
    ]
    world.evacuate("storage-2")
    assert world.evicted_within(2) == {"storage-2"}


def test_a_reading_older_than_the_operators_deletion_calls_nothing_irreversible():
    world = excluding("storage-2")
    world.exclude("storage-2", emptied=True)
    world.step()
    world.take_down("storage-2")
    world.marked.clear()
    database = replace(world.database(), disrupted_at=world.now)
    (decision,) = decide(world.snapshot(database), now=world.now)[KEY].member_decisions
    assert decision.hold.reason is Reason.CHECKING
