"""A hold with no end in sight puts its deadline at risk, and a stalled copy keeps its metrics."""

import math

import pytest

from nodeevictor.daemon.controllers.node_drain.hold_ages import HoldAges
from nodeevictor.drivers.common import copying
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Storage
from nodeevictor.telemetry.gauges import MetricValues, cluster_gauges
from tests.unit.planner.test_deadlines import limit
from tests.unit.planner.world import EXCLUDES


@pytest.fixture
def store(world):
    return world.add("db", "a1 b1 c1", Storage.LOCAL, EXCLUDES)


def metrics(*member_decisions):
    figures = MetricValues(decisions_by_node={each.node: [each] for each in member_decisions})
    return {
        (family.name.removeprefix("nodeevictor_"), sample.labels.get("node")): sample.value
        for family in cluster_gauges(figures)
        for sample in family.samples
    }


def copy(world, store, lefts):
    """One reading every 10 s. Yields the metrics after each."""
    followed = None
    for left in lefts:
        followed = copying.follow(followed, left, world.now)
        store.transfer = followed.transfer
        world.drain(*(node for node, each in world.nodes.items() if each.request))
        world.step(seconds=10)
        yield metrics(*world.plan["db"].member_decisions)


def test_a_stalled_copy_is_at_risk_from_the_stall_on_and_keeps_its_metrics(world, store):
    world.drain("a1")
    world.run()
    world.drain("b1")
    limit(world, "a1", 900)
    limit(world, "b1", 900)
    seen = list(copy(world, store, [*range(5800, 100, -100), *[200] * 30, 100]))
    moving, stalled, resumed = seen[2:57], seen[60:-1], seen[-1]
    assert {each["deadline_at_risk", "a1"] for each in moving} == {0}
    for each in stalled:
        assert (each["deadline_at_risk", "a1"], each["deadline_at_risk", "b1"]) == (1, 1)
        assert (each["copy_left_bytes", "a1"], each["copy_size_bytes", "a1"]) == (200, 5800)
        assert each["estimate_timestamp_seconds", "a1"] == math.inf
    assert resumed["estimate_timestamp_seconds", "a1"] < math.inf


def test_a_copy_that_advances_a_shard_at_a_time_is_no_risk_to_a_distant_deadline(world, store):
    world.drain("a1")
    world.run()
    limit(world, "a1", 24 * 3600)
    shards = [left for left in range(5000, 0, -1000) for _ in range(20)]
    assert {each["deadline_at_risk", "a1"] for each in copy(world, store, shards)} == {0}


@pytest.mark.parametrize(
    ("reason", "at_risk_after"), [(Reason.NO_CAPACITY, 0), (Reason.UNHEALTHY, 720)]
)
def test_a_hold_with_no_end_is_at_risk_before_its_deadline(world, store, reason, at_risk_after):
    store.veto = Hold(reason, "it is so")
    world.drain("a1")
    began = limit(world, "a1", 900) - 900
    for _ in range(89):
        world.drain("a1")
        world.step(seconds=10)
        assert world.member_decision("db-0").late is (world.now - began >= at_risk_after)
    assert "Nothing shows that this will end before" in world.member_decision("db-0").hold.message


def test_a_copys_figures_outlast_a_reading_that_fails(world, store):
    ages = HoldAges()
    world.drain("a1")
    for store.readable in (True, False):
        world.run()
        ages.update(world.plan["db"].member_decisions, {}, world.now)
    assert (
        metrics(ages.with_last_transfer(world.member_decision("db-0")))["copy_left_bytes", "a1"]
        == 1
    )
