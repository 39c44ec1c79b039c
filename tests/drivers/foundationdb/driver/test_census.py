"""Which groups count as down, and when a lost one stops counting."""

import msgspec
import pytest

from nodeevictor.drivers.foundationdb import membership
from nodeevictor.drivers.foundationdb.resource import GROUP_LABEL, Cluster
from nodeevictor.kube.objects import Pod
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import STAMP, World


def test_a_dead_group_whose_data_is_rebuilt_blocks_nothing_and_may_go():
    world = World.settled(settle=0)
    world.stop("storage-4")
    world.wait(145)
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    world.wait(6)
    assert world.may_start("storage-2")
    assert world.reason("storage-4") is Reason.EVICTING


def test_the_proof_needs_75_s_with_no_healing():
    world = World.settled()
    world.stop("storage-4")
    world.set_copies(2, healthy=False)
    world.wait(500)
    world.set_copies(2, healthy=True)
    world.wait(70)
    assert world.health("storage-4") is Health.DOWN
    world.wait(6)
    assert world.health("storage-4") is Health.DRAINED


@pytest.mark.parametrize("interruption", ["maintenance", "failure", "pause", "restart"])
def test_the_proof_starts_again_after(interruption):
    world = World.settled()
    world.stop("storage-4")
    world.wait(140)
    if interruption == "maintenance":
        world.set_maintenance("zone-c")
        world.read()
        world.set_maintenance(None)
    elif interruption == "failure":
        world.state["messages"] = [{"name": "storage_servers_error"}]
        assert world.read().blocker
        world.state["messages"] = []
    elif interruption == "pause":
        world.now += 200
    else:
        world.restart_daemon()
    world.wait(140)
    assert world.health("storage-4") is Health.DOWN
    world.wait(15)
    assert world.health("storage-4") is Health.DRAINED


def test_the_proof_starts_again_when_a_second_process_of_the_group_dies():
    world = World.settled()
    world.stop("storage-1", 1)
    world.wait(140)
    world.stop("storage-1")
    world.wait(140)
    assert world.health("storage-1") is Health.DOWN


def test_a_rebuilt_group_stays_retired_through_maintenance_and_counts_again_if_it_returns():
    world = World.settled()
    stopped = world.stop("storage-4")
    world.wait(160)
    world.set_maintenance("zone-b")
    world.read()
    assert world.health("storage-4") is Health.DRAINED
    world.start(stopped)
    world.read()
    assert world.health("storage-4") is Health.UP
    world.stop("storage-4")
    world.read()
    assert world.health("storage-4") is Health.DOWN


def test_a_new_storage_id_is_a_loss_until_the_old_one_is_proven_rebuilt():
    world = World.settled(settle=0)
    world.storage_roles("storage-3")[0]["id"] = "new"
    world.wait(145)
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    world.wait(6)
    assert world.may_start("storage-2")


def test_a_group_that_lost_its_disk_and_changed_zone_holds_both_zones():
    world = World.settled(storage=Storage.NETWORK)
    world.bring_back("storage-3", world.take_down("storage-3"), zone="zone-b")
    world.storage_roles("storage-3")[0]["id"] = "new"
    world.wait(100)
    assert world.reason("storage-2") is world.reason("log-3") is Reason.MEMBER_DOWN


def test_a_restart_between_two_readings_starts_the_settling_again():
    world = World.settled()
    world.processes("storage-3")[0]["uptime_seconds"] = -50
    world.read(60)
    world.wait(8)
    assert world.reason("storage-2") is Reason.SETTLING


def test_running_pods_that_report_under_other_names_are_never_called_dead():
    world = World()
    for process in world.state["processes"].values():
        process["locality"]["instance_id"] += "-custom"
    world.wait(400)
    assert {world.health(group) for group in world.pods} == {Health.DOWN}


def test_one_running_pod_that_reports_under_another_name_is_never_called_dead():
    world = World()
    world.pods["storage-2"]["status"]["podIP"] = "127.0.0.1"
    world.processes("storage-2")[0]["locality"]["instance_id"] = "custom"
    world.wait(400)
    assert world.health("storage-2") is Health.DOWN


def test_a_pod_without_its_label_is_never_released():
    world = World()
    del world.pods["storage-2"]["metadata"]["labels"][GROUP_LABEL]
    world.wait(400)
    assert world.health("pod/orders-storage-2") is Health.DOWN
    assert world.reason("storage-3") is Reason.MEMBER_DOWN


def test_a_group_of_an_unseen_cluster_is_missed_when_it_vanishes():
    world = World(settle=0)
    world.add_group("far-storage-1", "zone-d", like="storage-2", own=False)
    world.read()
    assert world.may_start("storage-2")
    world.stop("far-storage-1")
    world.wait(140)
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    world.wait(20)
    assert world.may_start("storage-2")


def test_a_group_of_an_unseen_cluster_is_not_missed_once_it_was_seen_empty():
    world = World(settle=0)
    world.add_group("far-storage-1", "zone-d", like="storage-2", own=False)
    world.exclude("far-storage-1")
    world.read()
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    world.exclude("far-storage-1", emptied=True)
    world.read()
    world.stop("far-storage-1")
    world.read()
    assert world.may_start("storage-2")


def test_a_group_of_a_known_sibling_is_missed_even_if_it_was_never_seen():
    world = World(settle=0)
    group = {"processGroupID": "far-storage-1", "processClass": "storage", "faultDomain": "zone-d"}
    sibling = {"metadata": {"name": "far"}, "status": {"processGroups": [group]}}
    world.siblings = [msgspec.convert(sibling, Cluster)]
    world.read()
    assert world.reason("storage-2") is Reason.MEMBER_DOWN


@pytest.mark.parametrize(
    ("entry", "emptied", "is_missed"),
    [
        ({}, False, True),
        ({"removalTimestamp": STAMP}, False, True),
        ({"removalTimestamp": STAMP}, True, False),
        ({"removalTimestamp": STAMP, "exclusionSkipped": True}, True, True),
    ],
)
def test_a_group_that_leaves_the_status_is_missed_unless_it_was_emptied(entry, emptied, is_missed):
    world = World.settled(settle=0)
    if emptied:
        world.exclude("storage-4", emptied=True)
    world.entries["storage-4"].update(entry)
    world.read()
    world.take_down("storage-4")
    del world.entries["storage-4"]
    world.read()
    assert world.may_start("storage-2") is not is_missed


def test_a_group_with_no_pod_keeps_its_claim_and_its_zone():
    world = World()
    world.take_down("storage-2")
    world.take_down("stateless-1")
    expected_members = world.roster.by_id
    (volume,) = expected_members["storage-2"].volumes
    assert volume.persistent_volume_claim.claim_name == "orders-storage-2-data"
    assert expected_members["stateless-1"].volumes == ()
    assert world.read().members["storage-2"].zone == "zone-b"


def test_the_clusters_own_labels_are_used_and_remembered():
    labels = {"matchLabels": {"app": "fdb"}, "processGroupIDLabels": ["group", "old"]}
    cluster = msgspec.convert({"metadata": {"name": "x"}, "spec": {"labels": labels}}, Cluster)
    pod = msgspec.convert({"metadata": {"name": "x-log-1", "labels": {"group": "log-1"}}}, Pod)
    driver_state = membership.members_of_groups([pod], cluster, {}).driver_state
    assert list(membership.members_of_groups([pod], None, driver_state).by_id) == ["log-1"]
    assert membership.pod_selector_of("x", cluster).selector.as_query() == "app=fdb"


@pytest.mark.parametrize("history", ["none", "no removal", "seen by us", "seen by the operator"])
def test_a_pending_pod_is_excused_only_as_a_replacement_that_never_ran(history):
    world = World()
    if history != "no removal":
        world.mark("storage-2")
    if history == "seen by us":
        world.add_group("storage-9", "", like="storage-4")
        world.read()
        world.stop("storage-9")
    world.add_pod("storage-9", "", "Pending")
    if history == "seen by the operator":
        world.entries["storage-9"]["faultDomain"] = "zone-c"
    world.read()
    assert world.health("storage-9") is (Health.REPLACING if history == "none" else Health.DOWN)


def test_a_server_with_no_figures_is_missing_from_the_moment_that_they_went():
    world = World.settled()
    (role,) = world.storage_roles("storage-3")
    figures = role.pop("data_lag")
    world.wait(100)
    role.update(id="new", data_lag=figures)
    world.wait(55)
    assert world.health("storage-3") is Health.UP


def test_a_siblings_group_needs_all_the_processes_of_its_spec():
    world = World(settle=0)
    world.add_group("far-storage-1", "zone-d", like="storage-2", own=False)
    group = {"processGroupID": "far-storage-1", "processClass": "storage"}
    sibling = {
        "metadata": {"name": "far"},
        "spec": {"storageServersPerPod": 2},
        "status": {"processGroups": [group]},
    }
    world.siblings = [msgspec.convert(sibling, Cluster)]
    world.read()
    assert "has 1 of its 2 processes" in world.hold("storage-2").cause


def test_an_excluded_server_with_no_figures_is_not_called_wiped():
    world = World.settled()
    world.exclude("storage-3")
    world.wipe("storage-3")
    world.read()
    assert world.hold("storage-2").cause == "storage-3 in zone zone-c is being excluded"


def test_a_server_that_one_status_omits_holds_and_is_not_called_lost():
    world = World.settled()
    (role,) = world.storage_roles("storage-3")
    world.processes("storage-3")[0]["roles"] = []
    world.read()
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    assert f"does not report {role['id']}" in world.hold("storage-2").cause


@pytest.mark.parametrize("has_a_claim", [False, True])
def test_a_bare_pod_that_only_has_the_clusters_label_blocks_nothing_unless_it_has_a_disk(
    has_a_claim,
):
    world = World(settle=0)
    world.add_pod("client-1", "spare-zone-a")
    del world.entries["client-1"]
    pod = world.pods["client-1"]
    pod["metadata"]["labels"] = {}
    pod["spec"]["volumes"] *= has_a_claim
    world.read()
    assert world.may_start("storage-2") is not has_a_claim
