"""A rollout and a drain share one allowance."""

import pytest

from nodeevictor.drivers.workload.objects import RollingUpdate
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload.bench import LONG, DriverHarness, deployment, groups, stateful_set

ONE_ZONE = "db-0:a1 db-1:a2 db-2:a3"
ZONES = "db-0:a1 db-1:b1 db-2:c1"
HALF_WAY = {"replicas": 3, "updatedReplicas": 1}


def outdate(harness, *names):
    for name in names:
        harness.pods[name]["metadata"]["labels"]["controller-revision-hash"] = "old"


def rolling(unavailable, surge=1):
    return {"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}}


@pytest.mark.parametrize(
    ("pods", "allowance", "goes"), [(ONE_ZONE, 1, False), (ONE_ZONE, 2, True), (ZONES, 2, False)]
)
def test_between_two_steps_a_rollout_keeps_its_share_and_its_zone(pods, allowance, goes):
    harness = DriverHarness(stateful_set(3), pods, max_unavailable=allowance)
    outdate(harness, "db-0", "db-1")
    harness.drain("a1")
    harness.run()
    assert harness.reason("db-0") == ("Released" if goes else "RollingOut")


def test_the_last_outdated_pod_may_go_since_the_rollout_has_no_other_to_take():
    harness = DriverHarness(stateful_set(3), ZONES)
    outdate(harness, "db-0")
    harness.drain("a1")
    assert harness.run() == ["db-0"]


@pytest.mark.parametrize(("allowance", "evicted"), [(1, []), (2, ["db-0"])])
def test_the_pod_that_a_rollout_has_down_is_counted_once(allowance, evicted):
    harness = DriverHarness(stateful_set(3), ONE_ZONE, max_unavailable=allowance)
    outdate(harness, "db-0", "db-1")
    harness.put("db-2", "a3", ready=False)
    harness.drain("a1")
    assert (harness.run(), harness.reason("db-0")) == (
        evicted,
        "Released" if evicted else "RollingOut",
    )


@pytest.mark.parametrize(("order", "evicted"), [("Parallel", []), ("OrderedReady", ["db-1"])])
def test_under_parallel_a_rollout_does_not_wait_for_an_earlier_pod(order, evicted):
    harness = DriverHarness(stateful_set(3, podManagementPolicy=order), ONE_ZONE, max_unavailable=2)
    outdate(harness, "db-0", "db-1", "db-2")
    harness.set_ready("db-0", False)
    harness.drain("a2")
    assert harness.run() == evicted


@pytest.mark.parametrize("strategy", [{"type": "OnDelete"}, {"rollingUpdate": {"partition": 2}}])
def test_pods_that_nothing_will_update_are_no_rollout(strategy):
    harness = DriverHarness(stateful_set(3, updateStrategy=strategy), ZONES)
    outdate(harness, "db-0", "db-1")
    harness.drain("a1")
    assert harness.run() == ["db-0"]


def test_a_change_that_the_controller_has_not_seen_yet_may_be_a_rollout():
    harness = DriverHarness(stateful_set(3, generation=2), ZONES)
    harness.drain("a1")
    assert (harness.run(), harness.reason("db-0")) == ([], "RollingOut")


def test_a_rollout_may_not_take_a_copy_that_a_rebuild_counts_on():
    harness = DriverHarness(
        stateful_set(3), ONE_ZONE, Storage.LOCAL, strategy=Strategy.REBUILD, max_unavailable=2
    )
    outdate(harness, "db-1")
    harness.drain("a1")
    assert (harness.run(), harness.reason("db-0")) == ([], "RollingOut")


@pytest.mark.parametrize(
    ("spec", "goes"),
    [
        ({"strategy": rolling(1)}, False),
        ({"strategy": rolling("34%")}, False),
        ({"strategy": {"type": "Recreate"}}, False),
        ({"strategy": rolling("25%")}, True),
        ({"strategy": rolling(1), "paused": True}, True),
    ],
)
def test_a_deployments_rollout_claims_what_its_strategy_may_take_down(spec, goes):
    harness = DriverHarness(deployment(3, status=HALF_WAY, **spec), ONE_ZONE)
    harness.drain("a1")
    harness.run()
    assert harness.reason("db-0") == ("Released" if goes else "RollingOut")


def test_a_surge_pod_that_never_comes_up_blocks_no_drain():
    harness = DriverHarness(deployment(3, status=HALF_WAY, strategy=rolling(0)), ZONES)
    harness.put("bad", "c2", ready=False, age=LONG, labels={"pod-template-hash": "bad"})
    harness.drain("a1", "b1")
    assert harness.run() == ["db-0"]
    harness.put("new", "a2", ready=False)
    assert harness.run(after=LONG) == []
    harness.set_ready("new", True)
    assert harness.run() == ["db-1"]


@pytest.mark.parametrize(("partition", "evicted"), [(0, []), (2, ["llm-0"])])
def test_a_rollout_of_groups_claims_groups(partition, evicted):
    resolved = groups(
        2,
        2,
        status={"conditions": [{"type": "UpdateInProgress", "status": "True"}]},
        rolloutStrategy={"rollingUpdateConfiguration": {"partition": partition}},
    )
    harness = DriverHarness(resolved, "llm-0:a1 llm-0-1:a2 llm-1:a3 llm-1-1:a4")
    harness.drain("a1")
    assert harness.run() == evicted


@pytest.mark.parametrize(
    ("unavailable", "surge", "replicas", "expected"),
    [(1, 0, 5, 1), ("25%", "25%", 3, 0), ("25%", "25%", 8, 2), ("10%", 0, 3, 1), (0, 1, 3, 0)],
)
def test_percentages_round_as_kubernetes_rounds_them(unavailable, surge, replicas, expected):
    update = RollingUpdate(max_unavailable=unavailable, max_surge=surge)
    assert update.takes_down(replicas) == expected
