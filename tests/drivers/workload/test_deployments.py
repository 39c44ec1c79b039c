"""Pods without lasting names: surge, terminating pods, and lack of room."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage, UnmanagedPdb
from tests.drivers.workload.bench import LONG, DriverHarness, deployment, stateful_set

TWO = "one:a1 two:b1"
NEW = {"pod-template-hash": "new"}
SURGING = {
    "strategy": {"rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}},
    "status": {"replicas": 3, "updatedReplicas": 1},
}


def with_pending_surge(**rules):
    harness = DriverHarness(deployment(2, **SURGING), TWO, Storage.NONE, **rules)
    harness.put("surge", None, age=LONG, labels=NEW)
    return harness


def test_a_ready_surge_pod_hides_no_unready_one():
    harness = DriverHarness(deployment(2), f"{TWO} three:c1")
    harness.set_ready("two", False)
    harness.drain("a1")
    assert (harness.run(), harness.reason("one")) == ([], "MemberDown")


def test_a_stray_pod_stands_in_for_no_replica():
    harness = DriverHarness(deployment(2), TWO)
    harness.pods["two"]["metadata"]["ownerReferences"] = []
    assert harness.read()[1].unnamed_missing == 1


def test_a_finished_pod_is_spare_and_is_not_counted_as_a_replica():
    harness = DriverHarness(deployment(2), TWO)
    harness.pods["two"]["status"]["phase"] = "Failed"
    _, observation = harness.read()
    assert (observation.members["two"].health, observation.unnamed_missing) == (Health.DRAINED, 1)
    harness.drain("b1")
    assert (harness.run(), harness.drain_state.moves) == (["two"], ())


def test_a_replacement_counts_as_its_move_and_an_old_pod_that_fails_does_not():
    harness = DriverHarness(deployment(4), "one:a1 two:a2 three:a3 four:b1", max_unavailable=2)
    harness.drain("a1")
    harness.run()
    harness.put("new", "c1", ready=False)
    harness.set_ready("four", False)
    harness.drain("a2")
    assert (harness.run(), harness.hold("two").cause) == ([], "four in zone b is not Ready")
    harness.set_ready("four", True)
    harness.drain("a3")
    assert (harness.run(), harness.reason("three")) == (["two"], "MaxUnavailable")


@pytest.mark.parametrize("status", [{}, {"terminatingReplicas": 0}, {"terminatingReplicas": 1}])
def test_a_terminating_pod_is_neither_available_nor_gone_whatever_the_status_says(status):
    harness = DriverHarness(deployment(2, status=status), f"{TWO} replacement:b2")
    harness.terminate("two")
    harness.drain("a1")
    assert (harness.run(), harness.hold("one").cause) == ([], "two in zone b is terminating")


@pytest.mark.parametrize(
    ("status", "evicted"),
    [({}, ["one"]), ({"terminatingReplicas": 0}, ["one"]), ({"terminatingReplicas": 1}, [])],
)
def test_a_terminating_pod_that_only_the_status_knows_holds_too(status, evicted):
    harness = DriverHarness(deployment(2, status=status), TWO)
    harness.drain("a1")
    assert harness.run() == evicted


def test_a_drain_goes_on_without_a_surge_pod_that_has_no_room():
    harness = with_pending_surge()
    harness.drain("a1")
    assert harness.run() == ["one"]
    harness.put("replacement", None)
    harness.drain("b1")
    assert (harness.run(), harness.reason("two")) == ([], "NoRoom")
    assert harness.hold("two").message == (
        "zone a cannot recover, since replacement cannot be scheduled: 0/2 nodes are available: "
        "2 node(s) didn't match pod anti-affinity rules. Add or uncordon a node, or make the "
        "pod's anti-affinity preferred."
    )
    harness.put("surge", "a2", ready=False, labels=NEW)
    assert harness.run() == []
    harness.set_ready("surge", True)
    assert harness.run() == ["two"]


@pytest.mark.parametrize("how", ["a scale-down", "a mere mark", "an evacuation"])
def test_it_does_not_go_on_where_nothing_will_replace_the_node(how):
    harness = with_pending_surge(mark_delay=0)
    if how == "a scale-down":
        harness.drain("a1", scaling_down=True)
    else:
        harness.mark("a1", voluntary=how == "an evacuation")
    assert (harness.run(), harness.reason("one")) == ([], "NoRoom")
    del harness.pods["surge"]
    assert harness.run() == ["one"]


def test_a_budget_that_needs_the_surge_pod_is_reported_as_no_room():
    harness = with_pending_surge()
    members = frozenset(harness.pods)
    harness.budgets = (UnmanagedPdb(name="web", members=members, allowed=0, allows_nothing=True),)
    harness.drain("a1")
    assert (harness.run(), harness.reason("one")) == ([], "NoRoom")
    assert all(word in harness.hold("one").message for word in ("PDB web", "anti-affinity rules"))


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
    harness = DriverHarness(deployment(3), TWO, storage, max_unavailable=allowance)
    harness.put("three", None, age=LONG)
    harness.drain("a1")
    assert (harness.run(), harness.reason("one")) == (evicted, "Released" if evicted else "NoRoom")


@pytest.mark.parametrize(("kind", "successor"), [(stateful_set, "db-0"), (deployment, "new")])
@pytest.mark.parametrize("other", ["a2", "b1"])
def test_a_replacement_with_no_room_blocks_the_next_node_of_any_zone(kind, successor, other):
    harness = DriverHarness(kind(2), f"db-0:a1 db-1:{other}")
    harness.drain("a1", other)
    harness.run()
    harness.put(successor, None)
    assert (harness.run(), harness.reason("db-1")) == ([], "NoRoom")


def test_a_pod_that_waits_for_its_own_node_to_reboot_lacks_no_room():
    harness = DriverHarness(stateful_set(2), "db-0:a1 db-1:b1", Storage.LOCAL)
    harness.drain("a1", "b1", annotations=Annotations(reboots=True))
    harness.run()
    harness.put("db-0", None)
    assert (harness.run(), harness.reason("db-1")) == ([], "OtherZoneOpen")


def test_a_quota_that_refuses_the_replacement_is_quoted():
    harness = DriverHarness(deployment(2), TWO)
    harness.drain("a1", "b1")
    harness.run()
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}
    harness.resolved = deployment(2, status={"conditions": [failure]})
    assert (harness.run(), harness.reason("two")) == ([], "NoRoom")
    assert "exceeded quota: pods" in harness.hold("two").message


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
    harness = with_pending_surge()
    harness.pods["surge"]["status"]["conditions"][0]["message"] = said
    message = harness.read()[1].members["surge"].startup_blocker.message
    assert (advice in message, len(message) < 600, "\n" in message) == (True, True, False)


def test_a_pod_behind_a_scheduling_gate_is_down_and_lacks_no_room():
    harness = DriverHarness(deployment(3), TWO, Storage.NONE, max_unavailable=2)
    harness.put("three", None)
    harness.pods["three"]["status"]["conditions"][0]["reason"] = "SchedulingGated"
    harness.drain("a1")
    assert (harness.run(), harness.reason("one")) == ([], "MemberDown")


def test_a_finished_pod_holds_its_disk_until_another_pod_has_taken_that_over():
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    harness = DriverHarness(deployment(1), "one:a1", Storage.LOCAL)
    harness.pods["one"]["spec"]["volumes"] = claim
    harness.pods["one"]["status"]["phase"] = "Failed"
    harness.drain("a1")
    assert (harness.run(), harness.reason("one")) == ([], "NoSafeStrategy")
    harness.put("two", "a1")
    harness.pods["two"]["spec"]["volumes"] = claim
    assert (harness.run(), harness.reason("two")) == (["one"], "NoSafeStrategy")


def test_a_pod_that_will_not_finish_terminating_is_explained():
    harness = DriverHarness(deployment(2), f"{TWO} replacement:b2")
    harness.terminate("two")
    harness.drain("a1")
    assert harness.run(after=LONG) == []
    assert "past its grace period (look for a finalizer" in harness.hold("one").cause
