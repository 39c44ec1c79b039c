"""Inputs of each kind that fuzzing has found, with what they must give."""

import functools
import json
import operator

import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb import commands
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.drivers.foundationdb.status import parse_status
from nodeevictor.drivers.patroni.responses import Status
from nodeevictor.drivers.workload.observation import InitialState
from nodeevictor.model.state import StateError, decode_state
from nodeevictor.model.summary import decode_summary
from nodeevictor.model.units import format_instant
from tests.drivers.foundationdb.driver.world import ADMITTED
from tests.support.objects import move
from tests.unit.fuzz.static_cluster import StaticCluster, review
from tests.unit.fuzz.test_cluster_input import mid_drain
from tests.unit.fuzz.test_database_output import (
    PATRONI,
    encoded,
    foundationdb,
    patroni_lets_go,
    verdicts,
)


@pytest.mark.parametrize("figure", [b"NaN", b"-Infinity", b"1e999", b"1e308"])
def test_a_lag_that_is_no_number_does_not_pass_for_a_small_one(figure):
    with pytest.raises(DriverError, match="seconds"):
        parse_status(
            b'{"cluster":{"qos":{"worst_data_lag_storage_server":{"seconds":%s}}}}' % figure
        )


def test_a_disk_of_8_exbibytes_is_read():
    stdout = b'{"cluster":{"processes":{"p":{"roles":[{"kvstore_total_bytes":%d}]}}}}' % 2**63
    assert parse_status(stdout).cluster.processes["p"].roles[0].kvstore_total_bytes == 2**63


def test_noise_before_a_key_does_not_empty_the_maintenance_list():
    with pytest.raises(DriverError):
        commands.parse_list(b"Range limited to 9 keys\nnoise`p/maintenance/log-1' is `x'\n", b"p")


def test_a_maintenance_of_absurd_length_is_an_error():
    with pytest.raises(DriverError):
        commands.parse_slot(b"Maintenance for zone a will continue for %s seconds." % (b"9" * 5000))


@pytest.mark.parametrize("location", [-1, 10**400], ids=["negative", "huge"])
def test_an_impossible_position_in_the_log_holds(location):
    assert not patroni_lets_go(
        encoded(PATRONI | {"a": PATRONI["a"] | {"xlog": {"location": location}}})
    )


def test_a_very_long_failover_priority_is_read():
    assert Status(tags={"failover_priority": "9" * 5000}).may_lead


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_an_eviction_of_an_impossible_name_finds_no_pod(name):
    world = StaticCluster(is_healthy=False)
    world.run(json.dumps(review(name)).encode(), json.dumps(review(namespace=name)).encode())
    assert [json.loads(body)["response"]["status"]["code"] for _, body in world.answers] == [
        404
    ] * 2


def test_figures_that_would_overflow_are_damage():
    with pytest.raises(StateError, match="lastRequestAt"):
        decode_state({"version": 1, "lastRequestAt": 1e308})
    healthy = {"version": 1, "writtenAt": 1, "daemonNamespace": "own"}
    assert decode_summary(healthy)
    for damage in ({"readAt": 1e308}, {"groupSize": 0}, {"rules": {"settle": 2**63}}):
        assert decode_summary(healthy | damage) is None


@pytest.mark.parametrize("name", ["", ".", ".."])
@pytest.mark.parametrize(
    "path",
    [("progress", "moves", 0, "node"), ("progress", "moves", 0, "pod"), ("budgets", 0)],
    ids=["node", "pod", "budget"],
)
def test_a_stored_name_that_no_object_can_have_is_damage(path, name):
    state = mid_drain() | {"budgets": ["db"]}
    assert decode_state(state)
    functools.reduce(operator.getitem, path[:-1], state)[path[-1]] = name
    with pytest.raises(StateError, match=path[0]):
        decode_state(state)


def test_half_a_surrogate_pair_in_a_status_is_an_error():
    with pytest.raises(DriverError, match="surrogates"):
        parse_status(rb'{"cluster":{"processes":{"p":{"roles":[{"id":"\ud800"}]}}}}')


def test_an_estimate_beyond_the_calendar_is_its_last_day():
    assert format_instant(1e18) == "9999-12-31T23:59:59Z"


def test_a_moves_identity_may_be_nested_to_any_depth():
    deep = move("a", driver_data='{"a":' * 5000)
    assert (Identity.of(deep), InitialState.of(deep).was_down) == (Identity(), False)


@pytest.mark.parametrize(("size", "opens"), [(-1, False), (0, True)])
def test_a_storage_server_of_negative_size_is_not_counted_as_up(size, opens):
    status = json.loads(json.dumps(foundationdb("at rest")[1]))
    for process in status["cluster"]["processes"].values():
        if process["locality"]["instance_id"] == "storage-4":
            process["roles"][0]["stored_bytes"] = size
    reasons = verdicts("at rest", json.dumps(status).encode(), "storage-2")
    assert (reasons["storage-2"] in ADMITTED) is opens
