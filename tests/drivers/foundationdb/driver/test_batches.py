"""What shorter waits, and exclusions in several zones at once, must not hide."""

from msgspec.structs import replace

from nodeevictor.model.holds import Phase
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import GIB, World


def test_a_recovery_hides_no_loss_from_a_daemon_that_never_saw_the_server():
    world = World(storage=Storage.NETWORK)
    stopped = world.take_down("storage-2")  # before the daemon's first reading
    world.set_copies(1, healthy=False)
    world.wait(80)
    assert not world.may_start("storage-3")

    # It returns on an empty disk, and a recovery restarts the data distributor's failure timers.
    world.bring_back("storage-2", stopped)
    world.storage_roles("storage-2")[0]["id"] = "new"
    world.state["generation"] += 2
    world.state["recovery_state"]["seconds_since_last_recovered"] = 0
    world.set_copies(2, healthy=True)
    world.drain("storage-3")
    began = world.now
    evicted = world.evicted_within(60)
    assert not evicted, f"{evicted} went {world.now - began:.0f} s after the recovery"


class MixedVolumes(World):
    """Only storage-4 is on a local disk."""

    def database(self):
        database = super().database()
        local = replace(database.members["storage-4"], storage=Storage.LOCAL)
        return replace(database, members={**database.members, "storage-4": local})


def mixed_volumes():
    world = MixedVolumes(storage=Storage.NETWORK)
    world.add_group("storage-5", "zone-b", like="storage-2")
    world.set_disks(*(f"storage-{n}" for n in range(1, 6)), used=GIB, size=100 * GIB)
    world.wait(80)
    return world


def test_no_storage_server_stops_while_an_exclusion_could_hide_two_copies_in_one_zone():
    world = mixed_volumes()
    world.drain("storage-4")
    world.step()
    world.mark("storage-4")
    world.exclude("storage-4")
    world.set_copies(2, healthy=False)
    world.drain("storage-2")
    assert world.evicted_within(60) == set()
    assert "still moving data" in world.hold("storage-2").cause


def test_two_copies_in_one_zone_hold_that_zone():
    world = mixed_volumes()
    world.drain("storage-2")
    assert world.evicted_within(20) == {"storage-2"}
    stopped = world.take_down("storage-2")
    world.step()
    # The data that it shares with storage-3 now has both of its copies in zone-c.
    world.bring_back("storage-2", stopped, zone="zone-c")
    world.set_copies(2, healthy=False)
    for _ in range(5):
        world.step()

    world.marked.add("spare-zone-c")
    world.add_node("another", "zone-c")
    world.drain("storage-3")
    assert world.evicted_within(60) == set()
    assert "still moving data" in world.hold("storage-3").cause


def test_a_wait_for_a_replacement_that_is_starting_is_not_called_blocked():
    world = World()
    world.add_group("storage-5", "zone-b", like="storage-2")
    world.add_group("storage-6", "zone-c", like="storage-2")
    world.set_disks(*(f"storage-{n}" for n in range(1, 7)), used=50 * GIB, size=100 * GIB)
    world.wait(80)
    assert world.may_start("storage-2")
    world.drain("storage-4")
    world.step()
    world.mark("storage-4")
    world.add_pod("storage-9", "spare-zone-a", phase="Pending")
    world.step()
    hold = world.hold("storage-2")
    assert hold.reason.phase is not Phase.BLOCKED, hold.message


def test_a_removal_that_was_unlisted_is_not_requested_again_while_another_zone_is_down():
    world = World.settled()
    world.drain("storage-4")
    world.step()
    assert world.removals == ["storage-4"]
    world.spec["processGroupsToRemove"] = ()  # reverted before the operator marked the group
    world.take_down("storage-2")
    world.step()
    assert world.removals == []
