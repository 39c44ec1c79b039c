"""Pods without lasting names: surge, terminating pods, and lack of room."""

import pytest

from nodeevictor.model.annotations import Controls
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import ObeyedBudget, Storage
from tests.drivers.workload.bench import LONG, Bench, deployment, stateful_set

TWO = "one:a1 two:b1"
NEW = {"pod-template-hash": "new"}
SURGING = {
    "strategy": {"rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}},
    "status": {"replicas": 3, "updatedReplicas": 1},
}


def with_pending_surge(**rules):
    bench = Bench(deployment(2, **SURGING), TWO, Storage.NONE, **rules)
    bench.put("surge", None, age=LONG, labels=NEW)
    return bench


def test_a_ready_surge_pod_hides_no_unready_one():
    bench = Bench(deployment(2), f"{TWO} three:c1")
    bench.set_ready("two", False)
    bench.drain("a1")
    assert (bench.run(), bench.reason("one")) == ([], "MemberDown")


def test_a_stray_pod_stands_in_for_no_replica():
    bench = Bench(deployment(2), TWO)
    bench.pods["two"]["metadata"]["ownerReferences"] = []
    assert bench.read()[1].unnamed_missing == 1


def test_a_finished_pod_is_spare_and_is_not_counted_as_a_replica():
    bench = Bench(deployment(2), TWO)
    bench.pods["two"]["status"]["phase"] = "Failed"
    _, reading = bench.read()
    assert (reading.members["two"].health, reading.unnamed_missing) == (Health.RETIRED, 1)
    bench.drain("b1")
    assert (bench.run(), bench.progress.moves) == (["two"], ())


def test_a_replacement_counts_as_its_move_and_an_old_pod_that_fails_does_not():
    bench = Bench(deployment(4), "one:a1 two:a2 three:a3 four:b1", max_unavailable=2)
    bench.drain("a1")
    bench.run()
    bench.put("new", "c1", ready=False)
    bench.set_ready("four", False)
    bench.drain("a2")
    assert (bench.run(), bench.hold("two").cause) == ([], "four in zone b is not Ready")
    bench.set_ready("four", True)
    bench.drain("a3")
    assert (bench.run(), bench.reason("three")) == (["two"], "MaxUnavailable")


@pytest.mark.parametrize("status", [{}, {"terminatingReplicas": 0}, {"terminatingReplicas": 1}])
def test_a_terminating_pod_is_neither_available_nor_gone_whatever_the_status_says(status):
    bench = Bench(deployment(2, status=status), f"{TWO} replacement:b2")
    bench.terminate("two")
    bench.drain("a1")
    assert (bench.run(), bench.hold("one").cause) == ([], "two in zone b is terminating")


@pytest.mark.parametrize(
    ("status", "evicted"),
    [({}, ["one"]), ({"terminatingReplicas": 0}, ["one"]), ({"terminatingReplicas": 1}, [])],
)
def test_a_terminating_pod_that_only_the_status_knows_holds_too(status, evicted):
    bench = Bench(deployment(2, status=status), TWO)
    bench.drain("a1")
    assert bench.run() == evicted


def test_a_drain_goes_on_without_a_surge_pod_that_has_no_room():
    bench = with_pending_surge()
    bench.drain("a1")
    assert bench.run() == ["one"]
    bench.put("replacement", None)
    bench.drain("b1")
    assert (bench.run(), bench.reason("two")) == ([], "NoRoom")
    assert bench.hold("two").message == (
        "zone a stays open, as replacement cannot be scheduled: 0/2 nodes are available: "
        "2 node(s) didn't match pod anti-affinity rules. Add or uncordon a node, or make the "
        "pod's anti-affinity preferred."
    )
    bench.put("surge", "a2", ready=False, labels=NEW)
    assert bench.run() == []
    bench.set_ready("surge", True)
    assert bench.run() == ["two"]


@pytest.mark.parametrize("how", ["a scale-down", "a mere mark", "an evacuation"])
def test_it_does_not_go_on_where_nothing_will_replace_the_node(how):
    bench = with_pending_surge(mark_delay=0)
    if how == "a scale-down":
        bench.drain("a1", scaling_down=True)
    else:
        bench.mark("a1", voluntary=how == "an evacuation")
    assert (bench.run(), bench.reason("one")) == ([], "NoRoom")
    del bench.pods["surge"]
    assert bench.run() == ["one"]


def test_a_budget_that_needs_the_surge_pod_is_reported_as_no_room():
    bench = with_pending_surge()
    members = frozenset(bench.pods)
    bench.budgets = (ObeyedBudget(name="web", members=members, allowed=0, allows_nothing=True),)
    bench.drain("a1")
    assert (bench.run(), bench.reason("one")) == ([], "NoRoom")
    assert all(word in bench.hold("one").message for word in ("PDB web", "anti-affinity rules"))


@pytest.mark.parametrize(
    ("storage", "allowance", "evicted"),
    [
        (Storage.NONE, 2, ["one"]),
        (Storage.NONE, 1, []),
        (Storage.NONE, None, []),
        (Storage.NETWORK, 2, []),
    ],
)
def test_a_replica_with_no_room_uses_up_allowance(storage, allowance, evicted):
    bench = Bench(deployment(3), TWO, storage, max_unavailable=allowance)
    bench.put("three", None, age=LONG)
    bench.drain("a1")
    assert (bench.run(), bench.reason("one")) == (evicted, "Released" if evicted else "NoRoom")


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
@pytest.mark.parametrize("other", ["a2", "b1"])
def test_a_replacement_with_no_room_blocks_the_next_node_of_any_zone(kind, successor, other):
    bench = Bench(kind(2), f"db-0:a1 db-1:{other}")
    bench.drain("a1", other)
    bench.run()
    bench.put(successor, None)
    assert (bench.run(), bench.reason("db-1")) == ([], "NoRoom")


def test_a_pod_that_waits_for_its_own_node_to_reboot_lacks_no_room():
    bench = Bench(stateful_set(2), "db-0:a1 db-1:b1", Storage.LOCAL)
    bench.drain("a1", "b1", controls=Controls(reboots=True))
    bench.run()
    bench.put("db-0", None)
    assert (bench.run(), bench.reason("db-1")) == ([], "OtherZoneOpen")


def test_a_quota_that_refuses_the_replacement_is_quoted():
    bench = Bench(deployment(2), TWO)
    bench.drain("a1", "b1")
    bench.run()
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}
    bench.survey = deployment(2, status={"conditions": [failure]})
    assert (bench.run(), bench.reason("two")) == ([], "NoRoom")
    assert "exceeded quota: pods" in bench.hold("two").message


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.", "room for its requests"),
        ("2 node(s) didn't match PersistentVolume's node affinity", "reach its volume"),
        ("2 node(s) didn't match pod topology spread constraints", "relax the spread"),
        ("a\nnew reason " * 1000, "that the pod fits on"),
    ],
    ids=["resources", "volume", "spread", "unknown and long"],
)
def test_the_advice_follows_the_schedulers_reason(said, advice):
    bench = with_pending_surge()
    bench.pods["surge"]["status"]["conditions"][0]["message"] = said
    message = bench.read()[1].members["surge"].obstacle.message
    assert (advice in message, len(message) < 600, "\n" in message) == (True, True, False)


def test_a_pod_behind_a_scheduling_gate_is_down_and_lacks_no_room():
    bench = Bench(deployment(3), TWO, Storage.NONE, max_unavailable=2)
    bench.put("three", None)
    bench.pods["three"]["status"]["conditions"][0]["reason"] = "SchedulingGated"
    bench.drain("a1")
    assert (bench.run(), bench.reason("one")) == ([], "MemberDown")


def test_a_finished_pod_holds_its_disk_until_another_pod_has_taken_that_over():
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    bench = Bench(deployment(1), "one:a1", Storage.LOCAL)
    bench.pods["one"]["spec"]["volumes"] = claim
    bench.pods["one"]["status"]["phase"] = "Failed"
    bench.drain("a1")
    assert (bench.run(), bench.reason("one")) == ([], "NoSafeStrategy")
    bench.put("two", "a1")
    bench.pods["two"]["spec"]["volumes"] = claim
    assert (bench.run(), bench.reason("two")) == (["one"], "NoSafeStrategy")


def test_a_pod_that_will_not_finish_terminating_is_explained():
    bench = Bench(deployment(2), f"{TWO} replacement:b2")
    bench.terminate("two")
    bench.drain("a1")
    assert bench.run(after=LONG) == []
    assert "past its grace period (look for a finalizer" in bench.hold("one").cause
