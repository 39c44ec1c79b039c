"""A LeaderWorkerSet's unit is the group."""

import pytest

from nodeevictor.model.annotations import Controls
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload.bench import BROKEN_AFTER, LONG, Bench, groups

ONE_ZONE = "llm-0:a1 llm-0-1:a2 llm-1:a3 llm-1-1:a4 llm-2:a5 llm-2-1:a6"
SPREAD = "llm-0:a1 llm-0-1:b1 llm-1:a2 llm-1-1:c1 llm-2:b2 llm-2-1:c2"
SIZE = "leaderworkerset.sigs.k8s.io/size"


def down(bench):
    return {each.group for each in bench.read()[1].members.values() if each.health is Health.DOWN}


FAULTS = {
    "an unready leader": lambda bench: bench.set_ready("llm-1", False),
    "an unready worker": lambda bench: bench.set_ready("llm-1-1", False),
    "a terminating leader": lambda bench: bench.terminate("llm-1"),
    "a missing worker": lambda bench: bench.pods.pop("llm-1-1"),
    "a missing leader": lambda bench: bench.pods.pop("llm-1"),
    "a worker of the last leader": lambda bench: bench.put("llm-1", "a3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_group_is_available_only_when_all_its_pods_are(fault):
    bench = Bench(groups(3, 2), ONE_ZONE)
    FAULTS[fault](bench)
    bench.drain("a2")
    assert (down(bench), bench.run()) == ({"llm-1"}, [])


@pytest.mark.parametrize(
    ("allowance", "evicted"), [(1, ["llm-0", "llm-0-1"]), (2, ["llm-0", "llm-0-1", "llm-1-1"])]
)
def test_max_unavailable_counts_groups(allowance, evicted):
    bench = Bench(groups(3, 2), ONE_ZONE, max_unavailable=allowance)
    bench.drain("a1", "a2", "a4", "a5")
    assert (bench.run(), bench.reason("llm-2")) == (evicted, "MaxUnavailable")


def test_the_next_group_waits_until_every_pod_of_the_last_is_back():
    bench = Bench(groups(3, 2), SPREAD)
    bench.drain("b1")
    assert bench.run() == ["llm-0-1"]
    bench.put("llm-0", "a1", ready=False)
    bench.put("llm-0-1", "b3")
    bench.drain("c1")
    assert (bench.run(after=LONG), bench.reason("llm-1-1")) == ([], "OtherZoneOpen")
    bench.set_ready("llm-0", True)
    assert bench.run() == ["llm-1-1"]


def test_a_group_that_spans_zones_goes_in_one_turn():
    bench = Bench(groups(3, 2), SPREAD)
    bench.drain("a1", "b1", "b2")
    assert (bench.run(), bench.progress.open_zones) == (["llm-0", "llm-0-1"], ["a"])
    assert bench.reason("llm-2") == "OtherZoneOpen"


def test_a_second_group_of_the_open_zone_may_follow_though_the_first_spans_zones():
    bench = Bench(groups(3, 2), SPREAD, max_unavailable=2)
    bench.drain("a1")
    bench.run()
    bench.drain("a2")
    assert bench.run() == ["llm-1"]


def test_a_group_whose_disks_are_on_old_nodes_in_two_zones_is_not_left_half_way():
    bench = Bench(groups(3, 2), SPREAD, Storage.LOCAL, strategy=Strategy.REBUILD)
    bench.mark("b1")
    bench.drain("a1")
    assert bench.run() == ["llm-0"]
    bench.put("llm-0-1", None)
    bench.drain("b1", "c1")
    bench.run()
    assert (bench.reason("llm-0-1"), bench.reason("llm-1-1")) == ("Released", "OtherZoneOpen")


def test_a_ready_pod_of_a_group_that_is_down_costs_nothing_more():
    bench = Bench(groups(3, 2), SPREAD)
    bench.set_ready("llm-0-1", False)
    bench.drain("a1", "a2")
    assert (bench.run(), bench.reason("llm-1")) == (["llm-0"], "MemberDown")
    assert bench.progress.moves == ()


def test_groups_that_have_long_lacked_room_do_not_block_each_other():
    bench = Bench(groups(3, 2), SPREAD)
    bench.put("llm-0-1", None)
    bench.put("llm-2-1", None)
    bench.drain("a1", "a2")
    assert (bench.run(), bench.reason("llm-1")) == ([], "NoRoom")
    assert bench.run(after=BROKEN_AFTER) == ["llm-0"]


@pytest.mark.parametrize("broken", [False, True])
def test_a_pod_is_held_for_the_data_that_its_group_would_lose(broken):
    bench = Bench(groups(3, 2), SPREAD, Storage.NONE)
    bench.storages["llm-0-1"] = Storage.EPHEMERAL
    bench.set_ready("llm-0", not broken, since=LONG)
    bench.drain("a1")
    assert (bench.run(), bench.reason("llm-0")) == ([], "NoSafeStrategy")
    assert "llm-0-1 would go with llm-0" in bench.hold("llm-0").message


@pytest.mark.parametrize(
    ("replicas", "evicted", "reason"), [(1, [], "LastCopy"), (3, ["llm-0"], "TooFewCopies")]
)
def test_under_rebuild_the_copies_are_groups(replicas, evicted, reason):
    pods = " ".join(ONE_ZONE.split()[: 2 * replicas])
    bench = Bench(
        groups(replicas, 2), pods, Storage.NONE, strategy=Strategy.REBUILD, max_unavailable=3
    )
    bench.storages = {f"llm-{n}-1": Storage.EPHEMERAL for n in range(3)}
    bench.drain("a1", "a3")
    assert (bench.run(), bench.reason("llm-1" if evicted else "llm-0")) == (evicted, reason)


def test_a_pause_on_one_of_its_nodes_keeps_the_whole_group():
    bench = Bench(groups(3, 2), SPREAD)
    bench.nodes["b1"]["controls"] = Controls(paused=True)
    bench.drain("a1")
    assert (bench.run(), bench.reason("llm-0")) == ([], "Paused")


def test_a_surge_group_neither_adds_to_the_allowance_nor_holds_the_drain():
    bench = Bench(groups(2, 2), ONE_ZONE)
    bench.drain("a1", "a3")
    assert bench.run() == ["llm-0"]
    bench.put("llm-0", "a7")
    bench.put("llm-0-1", "a2")
    bench.put("llm-2-1", None)
    assert bench.run() == ["llm-1"]


@pytest.mark.parametrize(
    ("stated", "expected"), [("2", set()), ("x", {"llm-0"}), ("9" * 9, {"llm-0"})]
)
def test_a_group_keeps_the_size_that_it_was_made_with(stated, expected):
    bench = Bench(groups(1, 3), "")
    bench.put("llm-0", "a1", annotations={SIZE: stated})
    bench.put("llm-0-1", "a2")
    assert down(bench) == expected


def test_a_missing_pod_has_the_volumes_of_its_own_template():
    scratch = {"spec": {"volumes": [{"name": "scratch", "hostPath": {}}]}}
    template = {
        "leaderTemplate": {},
        "workerTemplate": scratch,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    }
    seats = groups(1, 2, template=template).roster([]).seats
    assert {name: [each.name for each in seat.volumes] for name, seat in seats.items()} == {
        "llm-0": ["data"],
        "llm-0-1": ["data", "scratch"],
    }
    assert seats["llm-0-1"].volumes[0].persistent_volume_claim.claim_name == "data-llm-0-1"
