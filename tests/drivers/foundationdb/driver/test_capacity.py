"""What must remain before an exclusion is asked for."""

import pytest

from nodeevictor.model import names
from nodeevictor.model.holds import Reason
from tests.drivers.foundationdb.driver.world import GIB, World

STORAGE = ("storage-1", "storage-2", "storage-3", "storage-4")


def refuses(world, group):
    world.wait(80)
    reason = world.reason(group)
    assert reason in (Reason.NO_CAPACITY, Reason.REPLICATING)
    return reason is Reason.NO_CAPACITY


@pytest.mark.parametrize(("used", "is_refused"), [(52, False), (53, True)])
def test_the_disks_that_stay_may_fill_to_70_percent_counting_each_pod_once(used, is_refused):
    world = World()
    world.set_disks(*STORAGE, used=used * GIB, size=100 * GIB)
    assert refuses(world, "storage-4") is is_refused


def test_space_that_a_file_can_reuse_is_not_data():
    world = World()
    world.set_disks(*STORAGE, used=80 * GIB, size=100 * GIB)
    for group in STORAGE:
        for role in world.storage_roles(group):
            role["kvstore_available_bytes"] += role["kvstore_used_bytes"] // 2
    assert not refuses(world, "storage-4")


def test_a_large_zone_cannot_take_a_second_copy():
    world = World()
    world.set_disks(*STORAGE, used=40 * GIB, size=1000 * GIB)
    world.set_disks("storage-3", used=40 * GIB, size=100 * GIB)
    assert refuses(world, "storage-2")


def test_the_groups_of_one_zone_are_judged_as_a_sum():
    world = World()
    world.set_disks(*STORAGE, used=45 * GIB, size=100 * GIB)
    world.wait(80)
    world.drain("storage-1", "storage-4")
    world.step()
    assert world.removals == ["storage-1"]
    assert "the room that the replacements of storage-1" in world.hold("storage-4").cause


def test_each_data_hall_needs_its_own_room():
    world = World()
    world.state["configuration"]["redundancy_mode"] = "three_data_hall"
    world.set_copies(3, healthy=True)
    for process in world.state["processes"].values():
        process["locality"]["data_hall"] = process["locality"]["zoneid"]
    world.set_disks(*STORAGE, used=GIB, size=1000 * GIB)
    world.set_disks("storage-1", "storage-4", used=30 * GIB, size=100 * GIB)
    assert not refuses(world, "storage-4")
    world.set_disks("storage-1", "storage-4", used=40 * GIB, size=100 * GIB)
    assert refuses(world, "storage-4")


def one_zone_for_each_node():
    """Triple redundancy on three storage nodes. The pods select a pool, which is empty."""
    world = World()
    world.take_down("storage-4")
    del world.entries["storage-4"]
    world.state["configuration"]["redundancy_mode"] = "triple"
    world.set_copies(3, healthy=True)
    for group, pod in world.pods.items():
        pod["spec"]["nodeSelector"] = {"pool": "fdb"}
        for process in world.processes(group):
            process["locality"]["zoneid"] = f"node-{group}"
    return world


def add_to_pool(world, **spec):
    world.add_node("new", "zone-b", **spec)
    world.nodes["new"]["metadata"]["labels"]["pool"] = "fdb"


def test_an_unmarked_node_that_can_take_the_replacement_counts_as_a_zone():
    world = one_zone_for_each_node()
    assert refuses(world, "storage-2")
    add_to_pool(world)
    assert not refuses(world, "storage-2")
    world.marked.add("new")
    assert refuses(world, "storage-2")


def test_a_tainted_node_counts_only_if_the_pod_tolerates_it():
    world = one_zone_for_each_node()
    add_to_pool(world, taints=[{"key": "dedicated", "value": "fdb", "effect": "NoSchedule"}])
    assert refuses(world, "storage-2")
    world.pods["storage-2"]["spec"]["tolerations"] = [{"key": "dedicated", "value": "fdb"}]
    assert not refuses(world, "storage-2")


def test_a_log_needs_a_replacement_or_a_spare_process():
    world = one_zone_for_each_node()
    assert refuses(world, "log-2")
    world.add_group("log-4", "node-log-4", like="log-1")
    assert not refuses(world, "log-2")


def test_a_coordinator_needs_another_zone_or_a_node_in_its_own():
    world = World()
    world.spec["coordinatorSelection"] = [{"processClass": "log"}]
    assert not refuses(world, "log-3")
    world.marked = {"spare-zone-c", "node-log-3"}
    world.nodes["node-storage-3"]["spec"]["taints"] = [{"key": "x", "effect": "NoSchedule"}]
    assert refuses(world, "log-3")


def test_a_log_is_not_removed_from_a_node_whose_storage_cannot_follow():
    world = World()
    world.set_disks(*STORAGE, used=60 * GIB, size=100 * GIB)
    assert not refuses(world, "log-2")
    world.pods["storage-2"]["spec"]["nodeName"] = "node-log-2"
    assert refuses(world, "log-2")


def test_the_last_group_that_could_succeed_a_leaving_coordinator_stays():
    world = World()
    world.mark("log-3")
    world.marked = {"spare-zone-c", "node-log-3"}
    assert refuses(world, "storage-3")
    world.marked.remove("spare-zone-c")
    assert not refuses(world, "storage-3")


def test_the_logs_of_three_halls_need_two_halls_with_two_zones():
    world = one_zone_for_each_node()
    world.state["configuration"]["redundancy_mode"] = "three_data_hall"
    world.state["logs"][0].update(log_replication_factor=4, log_fault_tolerance=3)
    for number in (4, 5):
        world.add_group(f"log-{number}", f"node-log-{number}", like="log-1")
        world.pods[f"log-{number}"]["spec"]["nodeSelector"] = {"pool": "fdb"}
    for number, hall in enumerate("aabbc", 1):
        world.processes(f"log-{number}")[0]["locality"]["data_hall"] = hall
    assert not refuses(world, "log-5")
    assert refuses(world, "log-4")


def test_a_node_that_is_being_emptied_is_no_room_even_for_a_pod_that_tolerates_all():
    world = one_zone_for_each_node()
    add_to_pool(world, taints=[{"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}])
    world.pods["storage-2"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    assert refuses(world, "storage-2")


def test_a_leaving_group_without_disk_figures_holds():
    world = World.settled()
    del world.storage_roles("storage-4")[0]["kvstore_used_bytes"]
    world.read()
    assert world.reason("storage-4") is Reason.UNREADABLE


@pytest.mark.parametrize(("used", "is_refused"), [(45, False), (53, True)])
@pytest.mark.parametrize("was_seen", [True, False])
def test_a_dead_group_counts_at_its_last_size_or_that_of_its_peers(was_seen, used, is_refused):
    world = World()
    world.set_disks(*STORAGE, used=(50 if was_seen else used) * GIB, size=100 * GIB)
    if was_seen:
        world.set_disks("storage-4", used=(4 * used - 150) * GIB, size=100 * GIB)
        world.read()
    world.stop("storage-4")
    assert refuses(world, "storage-4") is is_refused


def test_a_dead_group_that_stays_needs_room_for_its_data_too():
    world = World()
    world.set_disks(*STORAGE, used=40 * GIB, size=100 * GIB)
    world.stop("storage-4")
    assert refuses(world, "storage-1")


def halls_of_nodes():
    """A zone is a node, and each hall has one storage group. Only a new node can take a pod."""
    world = one_zone_for_each_node()
    halls = {
        name: node["metadata"]["labels"][names.ZONE_LABEL] for name, node in world.nodes.items()
    }
    world.set_halls(halls)
    return world


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_node_in_another_hall_is_no_room(is_dead):
    world = halls_of_nodes()
    add_to_pool(world)
    world.read()
    if is_dead:
        world.stop("storage-2")
    assert not refuses(world, "storage-2")
    world.nodes["new"]["metadata"]["labels"][names.ZONE_LABEL] = "zone-a"
    world.read()
    assert world.reason("storage-2") is Reason.NO_CAPACITY


def test_a_zone_in_another_region_is_no_room():
    world = World()
    world.state["configuration"]["usable_regions"] = 2
    world.state["data"]["team_trackers"] *= 2
    for process in world.state["processes"].values():
        process["locality"]["dcid"] = (
            "west" if process["locality"]["zoneid"] == "zone-c" else "east"
        )
    assert not refuses(world, "storage-2")
    world.marked = {"spare-zone-b", "node-log-2", "node-stateless-1"}
    assert refuses(world, "storage-2")
