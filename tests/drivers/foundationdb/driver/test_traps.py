"""Mistakes that FoundationDB and its operator invite. `pytest -k trap_07` finds one by number.

Those about writes are in test_writes.py, and those about the daemon in ../e2e/test_traps.py.
"""

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.foundationdb import commands
from nodeevictor.drivers.foundationdb.resource import GROUP_LABEL
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from nodeevictor.planner.decide import decide
from tests.drivers.foundationdb.driver.world import GIB, STAMP, World, excluding, under_maintenance


def test_trap_01_a_ready_and_empty_replacement_releases_nothing():
    world = excluding("storage-2")
    world.add_group("storage-9", "zone-b", like="storage-4")
    world.exclude("storage-2")
    world.wait(200)
    assert world.evicted_within(3) == set()
    assert world.reason("storage-2") is Reason.REPLICATING


def test_trap_03_running_pods_and_a_content_operator_prove_nothing():
    world = World.settled()
    world.set_copies(1, healthy=False)
    world.read()
    assert world.reason("storage-2") is Reason.UNHEALTHY


@pytest.mark.parametrize(
    ("entry", "emptied"),
    [
        ({}, False),
        ({}, True),
        ({"exclusionTimestamp": STAMP}, False),
        ({"exclusionTimestamp": STAMP, "exclusionSkipped": True}, True),
    ],
)
def test_trap_04_no_single_sign_of_an_exclusion_releases(entry, emptied):
    world = excluding("storage-2")
    world.exclude("storage-2", emptied=emptied)
    world.mark("storage-2", **entry)
    assert world.evicted_within(3) == set()
    world.evacuate("storage-2")
    world.mark("storage-2", exclusionSkipped=False)
    assert world.evicted_within(1) == {"storage-2"}


def test_trap_05_a_process_that_is_absent_is_not_drained():
    world = excluding("storage-2")
    world.exclude("storage-2")
    world.step()
    world.stop("storage-2")
    world.set_copies(0, healthy=False)
    world.wait(1000)
    assert world.evicted_within(2) == set()


def test_trap_06_one_process_does_not_speak_for_its_pod():
    world = World(settle=0)
    world.stop("storage-1", 1)
    world.wait(400)
    assert world.reason("storage-2") is Reason.MEMBER_DOWN

    world = excluding("storage-1")
    world.exclude("storage-1")
    world.processes("storage-1")[0]["roles"] = []
    world.mark("storage-1", exclusionTimestamp=STAMP)
    assert world.evicted_within(2) == set()


def test_trap_07_groups_are_joined_by_label_and_instance_id():
    world = World()
    world.processes("storage-2")[0].update(address="10.9.9.9:4500:tls")
    world.processes("storage-2")[0]["locality"]["instance_id"] = "dc1-storage-2"
    world.pods["storage-2"]["metadata"]["labels"][GROUP_LABEL] = "dc1-storage-2"
    world.entries["storage-2"]["processGroupID"] = "dc1-storage-2"
    world.read()
    assert world.roster.by_id["dc1-storage-2"].pod_name == "orders-storage-2"
    assert {each.health for each in world.observation.members.values()} == {Health.UP}


def test_trap_08_the_zone_is_the_databases_and_never_the_nodes():
    world = World(storage=Storage.NETWORK)
    world.processes("storage-4")[0]["locality"]["zoneid"] = "rack-7"
    world.pods["storage-4"]["spec"]["nodeName"] = "node-storage-1"
    world.wait(80)
    world.drain("storage-1")
    assert world.evicted_within(2) == {"storage-1"}
    assert world.reason("storage-4") is Reason.OTHER_ZONE_OPEN


def test_trap_09_the_next_zone_settles_from_the_end_of_maintenance():
    world, stopped = under_maintenance("storage-2")
    world.bring_back("storage-2", stopped["storage-2"])
    world.wait(100)
    assert world.step().finish
    world.step()
    world.wait(8)
    assert world.reason("storage-3") is Reason.SETTLING
    world.wait(10)
    assert world.may_start("storage-3")


def test_trap_10_a_zone_that_is_dead_under_maintenance_never_counts_as_rebuilt():
    world, _ = under_maintenance("storage-2")
    world.wait(1000)
    assert world.health("storage-2") is Health.DOWN
    assert world.reason("storage-3") is Reason.OTHER_ZONE_OPEN


def test_trap_11_our_own_maintenance_does_not_hold_its_zone():
    world, _ = under_maintenance("storage-1")
    assert set(world.state["fault_tolerance"].values()) == {0}
    world.drain("storage-4")
    assert world.evicted_within(2) == {"storage-4"}


def test_trap_12_the_time_is_eight_little_endian_bytes():
    command = commands.add_to_list(b"p", {"storage-1": 1767225600})
    assert command.endswith(r"set p/maintenance/storage-1 \x00\xb9\x55\x69\x00\x00\x00\x00")


def test_trap_15_maintenance_is_verified_before_each_eviction_and_not_set_again():
    world = World.settled(storage=Storage.NETWORK)
    world.drain("storage-2")
    world.step()
    world.set_maintenance(None)
    decisions = [world.step() for _ in range(5)]
    assert not any(each.evict or each.prepare for each in decisions)
    assert world.maintenance_list == {}
    assert world.reason("storage-2") is Reason.SETTLING


def test_trap_15_maintenance_is_renewed_and_then_cleared_by_us():
    world, stopped = under_maintenance("storage-2")
    assert not world.step().prepare
    world.set_maintenance("zone-b", 400)
    assert world.step().prepare
    world.bring_back("storage-2", stopped["storage-2"])
    assert world.step().finish


def test_trap_16_a_disk_that_dies_with_its_node_is_excluded():
    world = World.settled()
    world.drain("storage-2")
    assert [move.strategy for move in world.step().prepare.moves] == [Strategy.EXCLUSION]
    assert not world.state.get("maintenance_zone")

    world = World.settled()
    world.rules = replace(world.rules, strategy=Strategy.MAINTENANCE)
    assert world.reason("storage-2") is Reason.NO_SAFE_STRATEGY


def test_trap_17_a_group_that_returns_in_another_zone_is_back():
    world, stopped = under_maintenance("storage-2")
    world.add_node("spare-node-9", "node-9")
    world.bring_back("storage-2", stopped["storage-2"], zone="node-9")
    assert [move.stage for move in world.step().finish.moves] == [Stage.RECOVERED]
    assert world.observation.members["storage-2"].zone == "node-9"


def test_trap_19_an_uncordon_cancels_only_what_the_operator_has_not_marked():
    world = World.settled()
    world.drain("storage-2", "storage-3")
    world.step()
    world.step()
    assert world.removals == ["storage-2", "storage-3"]
    world.mark("storage-2")
    world.marked.clear()
    reasons = {each.member: each.hold.reason for each in world.step().member_decisions}
    assert reasons == {"storage-2": Reason.IRREVERSIBLE}
    assert "storage-3" not in world.removals


def test_trap_20_the_node_goes_while_its_group_is_still_in_the_status():
    world = excluding("storage-2")
    world.evacuate("storage-2")
    world.read()
    world.take_down("storage-2")
    assert [member_decision.hold.reason for member_decision in world.step().member_decisions] == [
        Reason.RELEASED
    ]
    assert "storage-2" in world.entries


def test_trap_21_rebalancing_and_a_false_healthy_flag_hold_nothing():
    world = World()
    world.status["client"]["database_status"]["healthy"] = False
    world.state["messages"] = [{"name": "client_issues"}]
    world.state["data"]["moving_data"].update(in_queue_bytes=GIB, highest_priority=950)
    world.state["data"]["team_trackers"][0]["unhealthy_servers"] = 1
    world.wait(80)
    assert world.may_start("storage-2")


@pytest.mark.parametrize(
    "path",
    [
        "client",
        "client.database_status.available",
        "client.coordinators.quorum_reachable",
        "client.coordinators.coordinators",
        "client.coordinators.coordinators.0.reachable",
        "cluster",
        "cluster.connection_string",
        "cluster.messages",
        "cluster.processes",
        "cluster.configuration.redundancy_mode",
        "cluster.configuration.usable_regions",
        "cluster.data.team_trackers",
        "cluster.data.team_trackers.0.state.min_replicas_remaining",
        "cluster.data.team_trackers.0.state.healthy",
        "cluster.logs",
        "cluster.logs.0.log_fault_tolerance",
        "cluster.logs.0.log_replication_factor",
        "cluster.recovery_state.name",
        "cluster.recovery_state.active_generations",
        "cluster.recovery_state.seconds_since_last_recovered",
        "cluster.qos.worst_data_lag_storage_server",
        "cluster.qos.worst_durability_lag_storage_server.seconds",
        "cluster.qos.worst_queue_bytes_storage_server",
        "cluster.qos.worst_queue_bytes_log_server",
        "cluster.fault_tolerance.max_zone_failures_without_losing_data",
        "cluster.fault_tolerance.max_zone_failures_without_losing_availability",
        "storage-3.locality",
        "storage-3.locality.zoneid",
        "storage-3.roles",
        "storage-3.excluded",
        "storage-3.uptime_seconds",
        "storage-3.roles.0.stored_bytes",
        "storage-3.roles.0.data_lag",
        "storage-3.roles.0.kvstore_free_bytes",
    ],
)
def test_trap_22_a_missing_field_holds(path):
    world = World(settle=0)
    del world.state["generation"]  # which would stand in for a missing recovery
    world.read()
    assert world.may_start("storage-2")
    *parents, field = path.split(".")
    holder = {**world.status, "storage-3": world.processes("storage-3")[0]} if parents else None
    for key in parents:
        holder = holder[int(key) if key.isdecimal() else key]
    del (holder or world.status)[field]
    world.status.setdefault("cluster", {})
    world.read()
    assert not world.may_start("storage-2")


def test_trap_23_a_pod_that_the_operator_deletes_holds_the_other_zones():
    world = World.settled(storage=Storage.NETWORK)
    stopped = world.take_down("storage-3")
    world.read()
    assert world.reason("storage-2") is Reason.MEMBER_DOWN
    world.bring_back("storage-3", stopped)
    world.wait(8)
    assert world.reason("storage-2") is Reason.SETTLING


def test_trap_24_two_policies_of_one_database_open_one_zone():
    world = World.settled()
    world.drain("storage-2", "storage-3")
    whole = world.database()
    anonymous = {g: replace(each, pod_uid="") for g, each in whole.observation.members.items()}

    def policy_of(group):
        members = {**anonymous, group: whole.observation.members[group]}
        observation = type(whole.observation)(**{**vars(whole.observation), "members": members})
        return replace(
            whole, key=group, members={group: whole.members[group]}, observation=observation
        )

    plan = decide(world.snapshot(policy_of("storage-2"), policy_of("storage-3")), now=world.now)
    assert plan["storage-2"].prepare
    assert [each.hold.reason for each in plan["storage-3"].member_decisions] == [
        Reason.OTHER_ZONE_OPEN
    ]


def test_trap_25_a_sample_that_is_too_old_releases_nothing():
    world = World.settled()
    world.now += 21
    assert world.reason("storage-2") is Reason.STALE_READING


def test_trap_26_the_old_storage_id_without_figures_is_a_lost_disk():
    world, stopped = under_maintenance("storage-2")
    world.bring_back("storage-2", stopped["storage-2"])
    (role,) = world.storage_roles("storage-2")
    del role["stored_bytes"], role["data_lag"]
    assert not world.step().finish  # it may only be slow to open its files
    world.wait(35)
    assert [move.stage for move in world.step().finish.moves] == [Stage.RELEASED]
    assert not world.state["maintenance_zone"]
    assert world.reason("storage-3") is Reason.OTHER_ZONE_OPEN
