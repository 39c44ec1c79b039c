"""A pod takes the zone of the node on which it restarts, and the operator never moves it back."""

import msgspec
import pytest

from nodeevictor.drivers.foundationdb.resource import CLASS_LABEL
from nodeevictor.kube.objects import Volume
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.names import ZONE_LABEL
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import World, under_maintenance


def without_a_spare():
    """Zone c is one node, and its pods can restart only in the other two zones."""
    world = World(storage=Storage.NETWORK)
    world.pods["log-3"]["spec"]["nodeName"] = "node-storage-3"
    del world.nodes["spare-zone-c"], world.nodes["node-log-3"]
    return world


def test_a_drain_that_would_cost_a_zone_is_refused_until_there_is_a_node_in_a_new_one():
    world = without_a_spare()
    world.wait(80)
    world.drain("storage-3")
    holds = [each.hold for each in world.step().member_decisions]
    assert [(hold.reason, hold.wants_node) for hold in holds] == [(Reason.NO_CAPACITY, True)] * 2
    assert "2 zones for coordinators, and it needs 3" in holds[0].cause
    world.add_node("new", "zone-d")
    assert world.evicted_within(3) == {"storage-3", "log-3"}


@pytest.mark.parametrize("kept_by", ["its volume", "anti-affinity", "a strict spread"])
def test_a_pod_that_waits_for_its_own_node_keeps_its_zone(kept_by):
    world = without_a_spare()
    apart = {"topologyKey": ZONE_LABEL, "labelSelector": {"matchLabels": {CLASS_LABEL: "log"}}}
    spec = world.pods["log-3"]["spec"]
    if kept_by == "anti-affinity":
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        spec["affinity"] = {"podAntiAffinity": required}
    elif kept_by == "a strict spread":
        spec["topologySpreadConstraints"] = [{**apart, "whenUnsatisfiable": "DoNotSchedule"}]
    else:
        term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": ["zone-c"]}]}
        pinned = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        volume = msgspec.convert({"metadata": {"name": "pv"}, "spec": pinned}, Volume)
        world.volumes["log-3"] = [volume]
    world.wait(80)
    assert world.may_start("storage-3")


def test_a_member_is_not_back_until_the_databases_tolerance_is():
    world, stopped = under_maintenance("storage-3", "log-3")
    for group, processes in stopped.items():
        world.bring_back(group, processes, zone="zone-b")
    for _ in range(5):
        world.step()
    assert (world.state["maintenance_zone"], world.maintenance_list) == (None, {})
    world.set_fault_tolerance(0)
    world.wait(300)
    assert len(world.step().drain_state.moves) == 2
    for hold in (world.hold("storage-1"), world.observation.degraded):
        assert hold.reason.phase is Phase.BLOCKED
        assert "delete the pod orders-log-3" in hold.remedy

    world.bring_back("log-3", world.take_down("log-3"), zone="zone-c")
    world.set_fault_tolerance(1)
    world.step()
    assert not world.step().drain_state.moves


def test_two_coordinators_in_one_zone_wait_for_the_operator_if_it_has_a_choice():
    world, stopped = under_maintenance("log-3")
    world.bring_back("log-3", stopped["log-3"], zone="zone-b")
    world.wait(100)
    assert "beside another coordinator" in world.hold("storage-1").cause
    (role,) = (r for r in world.processes("log-3")[0]["roles"] if r["role"] == "coordinator")
    world.processes("log-3")[0]["roles"].remove(role)
    world.processes("storage-3")[0]["roles"].append(role)
    assert not world.step().drain_state.moves
