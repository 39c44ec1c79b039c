"""When the outline changes, on a virtual clock. Each change is a write to the policy's status."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nodeevictor.daemon.controllers.drain.publication import SummaryPublisher
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.drainers import built_in
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.snapshot import Database, Member, Rules, Storage
from nodeevictor.model.state import State
from nodeevictor.model.summary import decode_summary
from nodeevictor.model.units import format_bytes
from tests.support.observations import observed
from tests.unit.plan.fleets import NOW, node
from tests.unit.planner.world import EXCLUDES


class Harness:
    """Stands for the view of a database whose sizes and lags differ at every reading."""

    invalid = not_synced = None
    member_decisions = ()
    state = State(version=1)

    def __init__(self):
        self.now, self.health, self.has_failed = NOW, Health.UP, False
        self.observation, self.pods, self.read_soon = None, {}, Mock()
        self.cluster = SimpleNamespace(
            drainers=built_in(), nodes={}, evacuated=set(), open_nodes_changes=0
        )
        self._publisher = SummaryPublisher(
            self.cluster,
            lambda: self.now,
            Mock(),
            daemon_namespace="own",
            read_soon=self.read_soon,
            describe_database=self.database,
        )

    def read(self):
        self.now += 10
        size = int(self.now - NOW) ** 3
        member_status = MemberStatus(
            health=self.health, zone="a", data_bytes=size, detail=f"lags {size}"
        )
        degraded = Hold(Reason.UNHEALTHY, f"{format_bytes(size)} are in flight")
        self.observation = observed(
            taken_at=self.now, members={"m": member_status}, degraded=degraded
        )
        return self.publish()

    def publish(self):
        return self._publisher.summary(self, DrainState())

    def database(self):
        if self.has_failed:
            raise RuntimeError("a bug")
        return Database(
            key="ns/db",
            traits=EXCLUDES,
            rules=Rules(),
            members={"m": Member(id="m", pod="m", node="a1", storage=Storage.LOCAL)},
            observation=self.observation,
        )


@pytest.fixture
def harness():
    return Harness()


def test_at_rest_it_changes_once_in_five_minutes_and_news_goes_out_at_once(harness):
    written = sorted({harness.read()["writtenAt"] - NOW for _ in range(360)})
    assert written == list(range(10, 3600, 300))
    harness.read()
    harness.health = Health.DOWN
    assert decode_summary(harness.read()).members[0].health is Health.DOWN


def test_a_token_is_echoed_only_with_a_reading_that_began_after_it(harness):
    harness.read()
    harness.now += 1
    harness.cluster.nodes["a1"] = node("a1", confirm="token")
    harness.cluster.evacuated.add("a1")
    assert "confirms" not in harness.publish()
    harness.read_soon.assert_called_once()
    echo = harness.read()
    assert echo["confirms"] == ["token"]
    harness.cluster.evacuated.clear()
    assert harness.read() == echo


def test_a_crash_withdraws_the_outline_and_reaches_no_decision(harness):
    harness.read()
    harness.has_failed = True
    assert harness.read() is None
    harness.has_failed = False
    assert harness.read()["readAt"] == harness.now
