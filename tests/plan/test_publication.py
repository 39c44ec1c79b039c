"""When the outline changes, on a virtual clock. Each change is a write to the policy's status."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nodeevictor.daemon.reporting.publication import Publisher
from nodeevictor.model.drain_state import Progress
from nodeevictor.model.drainers import built_in
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Reading, Standing
from nodeevictor.model.snapshot import Database, Member, Rules, Storage
from nodeevictor.model.state import State
from nodeevictor.model.summary import decode_outline
from nodeevictor.model.units import format_bytes
from tests.plan.fleets import NOW, node
from tests.planner.world import EXCLUDES


class Bench:
    """Stands for the guard of a database whose sizes and lags differ at every reading."""

    invalid = blind = None
    warnings = verdicts = ()

    def __init__(self):
        self.now, self.health, self.is_broken = NOW, Health.UP, False
        self.observer = SimpleNamespace(reading=None, read_soon=Mock())
        policy = SimpleNamespace(status={"outline": {}})
        self.record = SimpleNamespace(state=State(version=1), policy=policy, damage="")
        self.cluster = SimpleNamespace(
            drainers=built_in(), nodes={}, evacuated=set(), open_nodes_changes=0
        )
        services = SimpleNamespace(
            clock=lambda: self.now,
            cluster=self.cluster,
            settings=SimpleNamespace(namespace="own"),
            metrics=Mock(),
        )
        self._publisher = Publisher(services, self)

    def read(self):
        self.now += 10
        size = int(self.now - NOW) ** 3
        standing = Standing(health=self.health, zone="a", data_bytes=size, detail=f"lags {size}")
        unrest = Hold(Reason.UNHEALTHY, f"{format_bytes(size)} are in flight")
        self.observer.reading = Reading(taken_at=self.now, members={"m": standing}, unrest=unrest)
        return self.publish()

    def publish(self):
        return self._publisher.outline(Progress())

    def view(self, *_):
        if self.is_broken:
            raise RuntimeError("a bug")
        return Database(
            key="ns/db",
            traits=EXCLUDES,
            rules=Rules(),
            members={"m": Member(id="m", pod="m", node="a1", storage=Storage.LOCAL)},
            reading=self.observer.reading,
        )


@pytest.fixture
def bench():
    return Bench()


def test_at_rest_it_changes_once_in_five_minutes_and_news_goes_out_at_once(bench):
    written = sorted({bench.read()["writtenAt"] - NOW for _ in range(360)})
    assert written == list(range(10, 3600, 300))
    bench.read()
    bench.health = Health.DOWN
    assert decode_outline(bench.read()).members[0].health is Health.DOWN


def test_a_token_is_echoed_only_with_a_reading_that_began_after_it(bench):
    bench.read()
    bench.now += 1
    bench.cluster.nodes["a1"] = node("a1", confirm="token")
    bench.cluster.evacuated.add("a1")
    assert "confirms" not in bench.publish()
    bench.observer.read_soon.assert_called_once()
    echo = bench.read()
    assert echo["confirms"] == ["token"]
    bench.cluster.evacuated.clear()
    assert bench.read() == echo


def test_a_crash_withdraws_the_outline_and_reaches_no_decision(bench):
    bench.read()
    bench.is_broken = True
    assert bench.read() is None
    bench.record.policy.status, bench.record.state = {}, State(version=1, counter=1)
    bench.is_broken = False
    assert bench.read()["readAt"] == bench.now


def test_an_older_crd_that_drops_the_field_causes_no_stream_of_writes(bench):
    bench.record.policy.status = {}
    assert bench.read() is not None
    bench.record.state = State(version=1, counter=1)
    assert bench.read() is None
