"""The removal list, adoption, progress and stalls."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import GIB, STAMP, World, excluding


def test_an_entry_is_added_again_after_a_revert_and_pruned_once_marked():
    world = World.settled()
    world.spec["processGroupsToRemove"] = ["storage-777"]
    world.drain("storage-2")
    world.step()
    world.spec["processGroupsToRemove"] = ["storage-777"]
    world.step()
    assert world.removals == ["storage-777", "storage-2"]
    world.mark("storage-2")
    world.step()
    assert world.removals == ["storage-777"]
    assert not world.step().prepare


def test_an_uncordon_before_the_mark_takes_the_entry_back():
    world = World.settled()
    world.drain("storage-2")
    world.step()
    world.marked.clear()
    world.step()
    assert world.removals == []
    assert not world.step().drain_state.moves


def test_someone_elses_entry_for_the_same_group_is_never_pruned():
    world = World.settled()
    world.spec["processGroupsToRemove"] = ["storage-2"]
    world.drain("storage-2", "log-2")
    world.step()
    world.mark("storage-2")
    world.mark("log-2")
    world.step()
    assert world.removals == ["storage-2"]


def test_a_request_that_its_author_withdraws_is_made_again_as_ours():
    world = World.settled()
    world.spec["processGroupsToRemove"] = ["storage-2"]
    world.drain("storage-2")
    world.step()
    world.spec["processGroupsToRemove"] = []
    for _ in range(4):
        world.wait(40)
        world.step()
    assert world.removals == ["storage-2"]
    world.mark("storage-2")
    world.step()
    assert world.removals == []


@pytest.mark.parametrize("storage", [Storage.LOCAL, Storage.NETWORK])
def test_a_group_that_the_operator_marked_is_adopted_and_holds_no_other_exclusion(storage):
    world = World.settled(storage=storage)
    world.mark("storage-2")
    world.read()
    elsewhere = Reason.REPLICATING if storage is Storage.LOCAL else Reason.MEMBER_DOWN
    assert world.reason("storage-3") is elsewhere
    world.drain("storage-2")
    world.step()
    assert world.removals == []
    assert world.reason("storage-2") is Reason.REPLICATING
    world.evacuate("storage-2")
    assert world.evicted_within(2) == {"storage-2"}


def test_a_restarted_daemon_finishes_an_exclusion_whose_group_is_gone():
    world = excluding("storage-2")
    world.take_down("storage-2")
    del world.entries["storage-2"]
    world.restart_daemon()
    for _ in range(3):
        world.step()
    assert not world.drain_state.moves


def test_progress_has_bytes_a_rate_and_an_estimate():
    world = excluding("storage-2")
    world.exclude("storage-2")
    (role,) = world.storage_roles("storage-2")
    role["stored_bytes"] = 10 * GIB
    world.wait(59)
    assert world.hold("storage-2").transfer.seconds_left is None
    role["stored_bytes"] = 4 * GIB
    world.read()
    transfer = world.hold("storage-2").transfer
    assert (transfer.bytes_left, transfer.bytes_total) == (4 * GIB, 10 * GIB)
    assert transfer.seconds_left == pytest.approx(40, abs=0.1)


def stall(world, group="storage-2"):
    hold = world.hold(group)
    return hold.cause if hold.reason is Reason.STALLED else None


def test_an_operator_that_does_not_answer_is_named():
    world = World.settled()
    world.drain("storage-2")
    world.step()
    world.wait(50)
    assert not stall(world)
    world.wait(20)
    assert "operator" in stall(world)


def test_spec_skip_is_named():
    world = excluding("storage-2")
    world.spec["skip"] = True
    world.read()
    assert "spec.skip" in stall(world)


def test_a_pending_replacement_is_named_until_data_moves_without_it():
    world = excluding("storage-2")
    world.add_pod("storage-9", "", "Pending")
    world.exclude("storage-2")
    world.read()
    assert "orders-storage-9" in stall(world)
    world.storage_roles("storage-2")[0]["stored_bytes"] = 1
    world.read()
    assert world.reason("storage-2") is Reason.REPLICATING


def test_a_full_disk_is_named():
    world = excluding("storage-2")
    world.exclude("storage-2")
    world.set_disks("storage-3", used=97 * GIB, size=100 * GIB)
    world.read()
    assert "storage-3" in stall(world)


@pytest.mark.parametrize("step", ["marked", "excluded", "emptied"])
def test_ten_minutes_with_no_advance_is_a_stall(step):
    world = excluding("storage-2")
    if step != "marked":
        world.exclude("storage-2", emptied=step == "emptied")
    world.wait(580)
    assert not stall(world)
    world.wait(40)
    assert stall(world)


def test_a_full_removal_list_is_named():
    world = World.settled()
    world.spec["processGroupsToRemove"] = [f"log-{n}" for n in range(100, 600)]
    world.read()
    assert "processGroupsToRemove" in stall(world)


def test_roles_that_could_not_be_fetched_do_not_pass_for_none():
    world = excluding("storage-2")
    world.evacuate("storage-2")
    world.state["messages"] = [{"name": "storage_servers_error"}]
    assert world.evicted_within(2) == set()


def test_a_group_that_is_listed_to_go_without_exclusion_is_not_evacuated():
    world = excluding("storage-2")
    world.spec["processGroupsToRemoveWithoutExclusion"] = ["storage-2"]
    world.mark("storage-2", exclusionTimestamp=STAMP)
    world.stop("storage-2")
    assert world.evicted_within(2) == set()


def test_a_marked_groups_stall_is_not_hidden_by_trouble_elsewhere():
    world = World.settled()
    world.mark("storage-2")
    world.mark("storage-3")
    world.add_pod("storage-9", "", "Pending")
    world.wait(900)
    assert "orders-storage-9" in stall(world)


def test_a_pause_leaves_a_listed_entry_in_place():
    world = World.settled()
    world.drain("storage-2")
    world.step()
    world.annotations = Annotations(paused=True)
    world.step()
    assert (world.removals, world.reason("storage-2")) == (["storage-2"], Reason.PAUSED)
