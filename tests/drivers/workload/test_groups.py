"""A LeaderWorkerSet's unit is the group."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload.bench import BROKEN_AFTER, LONG, DriverHarness, groups

ONE_ZONE = "llm-0:a1 llm-0-1:a2 llm-1:a3 llm-1-1:a4 llm-2:a5 llm-2-1:a6"
SPREAD = "llm-0:a1 llm-0-1:b1 llm-1:a2 llm-1-1:c1 llm-2:b2 llm-2-1:c2"
SIZE = "leaderworkerset.sigs.k8s.io/size"


def down(harness):
    return {each.group for each in harness.read()[1].members.values() if each.health is Health.DOWN}


FAULTS = {
    "an unready leader": lambda harness: harness.set_ready("llm-1", False),
    "an unready worker": lambda harness: harness.set_ready("llm-1-1", False),
    "a terminating leader": lambda harness: harness.terminate("llm-1"),
    "a missing worker": lambda harness: harness.pods.pop("llm-1-1"),
    "a missing leader": lambda harness: harness.pods.pop("llm-1"),
    "a worker of the last leader": lambda harness: harness.put("llm-1", "a3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_group_is_available_only_when_all_its_pods_are(fault):
    harness = DriverHarness(groups(3, 2), ONE_ZONE)
    FAULTS[fault](harness)
    harness.drain("a2")
    assert (down(harness), harness.run()) == ({"llm-1"}, [])


@pytest.mark.parametrize(
    ("allowance", "evicted"), [(1, ["llm-0", "llm-0-1"]), (2, ["llm-0", "llm-0-1", "llm-1-1"])]
)
def test_max_unavailable_counts_groups(allowance, evicted):
    harness = DriverHarness(groups(3, 2), ONE_ZONE, max_unavailable=allowance)
    harness.drain("a1", "a2", "a4", "a5")
    assert (harness.run(), harness.reason("llm-2")) == (evicted, "MaxUnavailable")


def test_the_next_group_waits_until_every_pod_of_the_last_is_back():
    harness = DriverHarness(groups(3, 2), SPREAD)
    harness.drain("b1")
    assert harness.run() == ["llm-0-1"]
    harness.put("llm-0", "a1", ready=False)
    harness.put("llm-0-1", "b3")
    harness.drain("c1")
    assert (harness.run(after=LONG), harness.reason("llm-1-1")) == ([], "OtherZoneOpen")
    harness.set_ready("llm-0", True)
    assert harness.run() == ["llm-1-1"]


def test_a_group_that_spans_zones_goes_in_one_turn():
    harness = DriverHarness(groups(3, 2), SPREAD)
    harness.drain("a1", "b1", "b2")
    assert (harness.run(), harness.drain_state.open_zones) == (["llm-0", "llm-0-1"], ["a"])
    assert harness.reason("llm-2") == "OtherZoneOpen"


def test_a_second_group_of_the_open_zone_may_follow_though_the_first_spans_zones():
    harness = DriverHarness(groups(3, 2), SPREAD, max_unavailable=2)
    harness.drain("a1")
    harness.run()
    harness.drain("a2")
    assert harness.run() == ["llm-1"]


def test_a_group_whose_disks_are_on_old_nodes_in_two_zones_is_not_left_half_way():
    harness = DriverHarness(groups(3, 2), SPREAD, Storage.LOCAL, strategy=Strategy.REBUILD)
    harness.mark("b1")
    harness.drain("a1")
    assert harness.run() == ["llm-0"]
    harness.put("llm-0-1", None)
    harness.drain("b1", "c1")
    harness.run()
    assert (harness.reason("llm-0-1"), harness.reason("llm-1-1")) == ("Released", "OtherZoneOpen")


def test_a_ready_pod_of_a_group_that_is_down_costs_nothing_more():
    harness = DriverHarness(groups(3, 2), SPREAD)
    harness.set_ready("llm-0-1", False)
    harness.drain("a1", "a2")
    assert (harness.run(), harness.reason("llm-1")) == (["llm-0"], "MemberDown")
    assert harness.drain_state.moves == ()


def test_groups_that_have_long_lacked_room_do_not_block_each_other():
    harness = DriverHarness(groups(3, 2), SPREAD)
    harness.put("llm-0-1", None)
    harness.put("llm-2-1", None)
    harness.drain("a1", "a2")
    assert (harness.run(), harness.reason("llm-1")) == ([], "NoRoom")
    assert harness.run(after=BROKEN_AFTER) == ["llm-0"]


@pytest.mark.parametrize("broken", [False, True])
def test_a_pod_is_held_for_the_data_that_its_group_would_lose(broken):
    harness = DriverHarness(groups(3, 2), SPREAD, Storage.NONE)
    harness.storages["llm-0-1"] = Storage.EPHEMERAL
    harness.set_ready("llm-0", not broken, since=LONG)
    harness.drain("a1")
    assert (harness.run(), harness.reason("llm-0")) == ([], "NoSafeStrategy")
    assert "llm-0-1 would go with llm-0" in harness.hold("llm-0").message


@pytest.mark.parametrize(
    ("replicas", "evicted", "reason"), [(1, [], "LastCopy"), (3, ["llm-0"], "TooFewCopies")]
)
def test_under_rebuild_the_copies_are_groups(replicas, evicted, reason):
    pods = " ".join(ONE_ZONE.split()[: 2 * replicas])
    harness = DriverHarness(
        groups(replicas, 2), pods, Storage.NONE, strategy=Strategy.REBUILD, max_unavailable=3
    )
    harness.storages = {f"llm-{n}-1": Storage.EPHEMERAL for n in range(3)}
    harness.drain("a1", "a3")
    assert (harness.run(), harness.reason("llm-1" if evicted else "llm-0")) == (evicted, reason)


def test_a_pause_on_one_of_its_nodes_keeps_the_whole_group():
    harness = DriverHarness(groups(3, 2), SPREAD)
    harness.nodes["b1"]["annotations"] = Annotations(paused=True)
    harness.drain("a1")
    assert (harness.run(), harness.reason("llm-0")) == ([], "Paused")


def test_a_surge_group_neither_adds_to_the_allowance_nor_holds_the_drain():
    harness = DriverHarness(groups(2, 2), ONE_ZONE)
    harness.drain("a1", "a3")
    assert harness.run() == ["llm-0"]
    harness.put("llm-0", "a7")
    harness.put("llm-0-1", "a2")
    harness.put("llm-2-1", None)
    assert harness.run() == ["llm-1"]


@pytest.mark.parametrize(
    ("stated", "expected"), [("2", set()), ("x", {"llm-0"}), ("9" * 9, {"llm-0"})]
)
def test_a_group_keeps_the_size_that_it_was_made_with(stated, expected):
    harness = DriverHarness(groups(1, 3), "")
    harness.put("llm-0", "a1", annotations={SIZE: stated})
    harness.put("llm-0-1", "a2")
    assert down(harness) == expected


def test_a_missing_pod_has_the_volumes_of_its_own_template():
    scratch = {"spec": {"volumes": [{"name": "scratch", "hostPath": {}}]}}
    template = {
        "leaderTemplate": {},
        "workerTemplate": scratch,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    }
    expected_members = groups(1, 2, template=template).members([]).by_id
    assert {
        name: [each.name for each in expected.volumes]
        for name, expected in expected_members.items()
    } == {
        "llm-0": ["data"],
        "llm-0-1": ["data", "scratch"],
    }
    assert (
        expected_members["llm-0-1"].volumes[0].persistent_volume_claim.claim_name == "data-llm-0-1"
    )
