"""The rule for fresh readings, and what a bug in placing one policy's members does."""

import json
import math

import pytest

from nodeevictor.daemon.policy.freshness import Freshness
from nodeevictor.daemon.policy.members import MemberTracker
from tests.unit.fuzz.static_cluster import StaticCluster, review


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def test_a_reading_counts_while_it_is_recent_and_began_after_the_last_disruption():
    freshness = Freshness(clock := Clock())
    assert freshness.is_current(95, max_age=5)
    assert not freshness.is_current(94.9, max_age=5)
    freshness.invalidate()
    clock.now += 1
    assert not freshness.is_current(100, max_age=5)
    assert freshness.is_current(100.1, max_age=5)
    freshness.invalidate_reading(100.1)
    assert not freshness.is_current(100.1, max_age=5)


async def test_only_the_pods_that_are_being_evicted_may_go_down_during_an_eviction():
    freshness = Freshness(Clock())
    async with freshness.acting(evicting={"ours"}):
        assert freshness.disrupted_at == math.inf
        freshness.pod_went_down("ours")
        assert freshness.is_current(99, max_age=5)
        freshness.pod_went_down("another")
        assert not freshness.is_current(99, max_age=5)


async def test_an_action_that_fails_counts_as_a_disruption():
    freshness = Freshness(Clock())
    with pytest.raises(TimeoutError):
        async with freshness.acting():
            raise TimeoutError
    assert freshness.disrupted_at == 100


def test_a_policy_whose_members_cannot_be_placed_holds_its_pods(monkeypatch):
    def update(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr(MemberTracker, "update", update)
    world = StaticCluster(is_healthy=True)
    with pytest.raises(ZeroDivisionError):  # which the daemon only logs
        world.run(json.dumps(review()).encode())
    [(_, body)] = world.answers
    assert not json.loads(body)["response"]["allowed"]
    assert b"InternalError" in body
    conditions = {each["type"]: each for each in world.policy["status"]["conditions"]}
    assert conditions["Guarded"]["reason"] == "InternalError"
    assert world.evicted == []
