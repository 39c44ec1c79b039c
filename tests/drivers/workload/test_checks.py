"""What each kind of check accepts, and what a policy may ask of it."""

import json
import re

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import ValidationError

from nodeevictor.drivers.common.access import Credentials
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.transport import NetworkTransport
from nodeevictor.drivers.workload.checks import condition, disruptions, http, prometheus, promql
from nodeevictor.drivers.workload.checks.spec import ConditionCheck, HttpCheck, PromqlCheck
from nodeevictor.drivers.workload.checks.verdict import Verdict
from nodeevictor.drivers.workload.observation import WorkloadState
from nodeevictor.drivers.workload.spec import WorkloadSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.units import format_instant
from tests.support.objects import move

NOW = 1_800_000_000
CLUSTER = {"apiVersion": "example.com/v1", "resource": "clusters", "name": "db", "type": "Ready"}


def cause(hold):
    return hold.cause if hold else "passes"


def pod(name="a", *, created=NOW - 100, ready=NOW - 90, address="", **spec):
    is_ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_instant(ready)}
    body = {
        "metadata": {"name": name, "uid": name, "creationTimestamp": format_instant(created)},
        "spec": {"nodeName": "node", **spec},
        "status": {"phase": "Running", "podIP": address, "conditions": [is_ready]},
    }
    return msgspec.convert(body, Pod)


@pytest.mark.parametrize(
    ("checks", "words"),
    [
        ([{}], "exactly one of"),
        ([{"condition": CLUSTER, "promql": {"query": "up > 0"}}], "exactly one of"),
        ([{"condition": CLUSTER}] * 2, "the same name"),
        ([{"condition": CLUSTER | {"apiVersion": "v1", "resource": "secrets"}}], "apiVersion"),
        ([{"condition": CLUSTER | {"apiVersion": "../api/v1"}}], "apiVersion"),
        ([{"condition": CLUSTER | {"resource": "../../other/clusters"}}], "resource"),
        ([{"condition": CLUSTER | {"namespace": "other"}}], "namespace"),
        ([{"http": {"port": 80, "path": "@other.invalid/"}}], "path"),
        ([{"http": {"port": 80, "path": "/a\r\nHost: b"}}], "path"),
        ([{"http": {"port": 80, "path": "/", "field": "a"}}], "field needs equals"),
        ([{"promql": {"query": "up > 0", "url": "http://other.invalid"}}], "url"),
        ([{"promql": {"query": "up"}}], "must compare"),
    ],
)
def test_a_mistake_in_a_check_is_refused(checks, words):
    section = {"kind": "StatefulSet", "name": "db", "checks": [{"name": "c", **c} for c in checks]}
    with pytest.raises(ValidationError, match=words):
        WorkloadSpec.model_validate(section)


def test_a_member_that_is_down_holds_the_others_and_is_held_only_for_its_disk():
    members = {"up": MemberStatus(health=Health.UP), "down": MemberStatus(health=Health.DOWN)}
    state, failure = WorkloadState(members=members, size=2), Hold(Reason.UNHEALTHY, "fails")

    def refusal(member, strategy, *, failure=failure, given_up=(), node_uid="n"):
        verdict = Verdict(state=state, failure=failure, down={"down"}, given_up=given_up)
        return cause(verdict.check([move(member, strategy=strategy, node_uid=node_uid)], []))

    assert "need every member up" in refusal("up", Strategy.MAINTENANCE, failure=None)
    assert refusal("up", Strategy.MAINTENANCE) == refusal("down", Strategy.REBUILD) == "fails"
    assert refusal("down", Strategy.MAINTENANCE) == "passes"
    assert refusal("down", Strategy.REBUILD, given_up={"down"}) == "passes"
    assert refusal("down", Strategy.REBUILD, node_uid="") == "passes", "a lost disk's claim"


def test_a_change_counts_from_when_it_was_seen_and_the_first_reading_asks_the_pods():
    first = disruptions.follow(None, {"a": pod()}, True, NOW)
    assert (first.changed_at, first.replaced_at) == (NOW - 89, NOW - 100)
    assert disruptions.follow(first, {"a": pod()}, True, NOW + 5) == first
    flapped = disruptions.follow(first, {"a": pod(ready=NOW + 2)}, True, NOW + 5)
    assert (flapped.changed_at, flapped.replaced_at) == (NOW + 5, NOW - 100)
    for before in (first, None):
        gone = disruptions.follow(before, {"a": None}, False, NOW + 9)
        assert (gone.changed_at, gone.replaced_at) == (NOW + 9, NOW + 9)


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({}, {}, "passes"),
        ({"observedGeneration": 2}, {"observedGeneration": 2}, "passes"),
        ({"observedGeneration": 1}, {}, "earlier generation"),
        ({}, {"observedGeneration": 1}, "earlier generation"),
        ({"status": "Unknown"}, {}, "is not True"),
        ({"type": "Other"}, {}, "has no condition Ready"),
        ({}, {"conditions": None}, "has no condition Ready"),
        ({}, {"conditions": "fine"}, "no conditions of the usual form"),
        ({"lastTransitionTime": format_instant(NOW - 100)}, {}, "last written before"),
        ({"lastTransitionTime": "soon"}, {}, "last written before"),
        ({"lastTransitionTime": None, "lastUpdateTime": format_instant(NOW)}, {}, "passes"),
    ],
)
def test_a_condition_must_be_true_of_this_spec_and_these_pods(fields, status, words):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_instant(NOW - 99)}
    body = {"metadata": {"name": "db", "generation": 2}}
    body["status"] = {"conditions": [ready | fields]} | status
    found = msgspec.json.decode(json.dumps(body), type=condition.Subject)
    last = disruptions.follow(None, {"a": pod()}, True, NOW)
    assert words in cause(condition.judge(ConditionCheck(**CLUSTER), found, last, NOW))


@pytest.mark.parametrize(
    ("fields", "code", "body", "words"),
    [
        ({}, 200, b"ok", None),
        ({}, 503, b"ok", "HTTP 503"),
        ({}, 200, b" \n", "an empty body"),
        ({"equals": [""]}, 200, b"", None),
        ({"equals": ["ok"]}, 200, b"ok\n", None),
        ({"equals": ["ok"]}, 200, b"not ok", "a body that is not ok"),
        ({"field": "a.b", "equals": ["true"]}, 200, b'{"a": {"b": true}}', None),
        ({"field": "a", "equals": ["0"]}, 200, b'{"a": 0}', None),
        ({"field": "a", "equals": ["0"]}, 200, b'{"a": false}', "a value of a that is not 0"),
        ({"field": "a.b", "equals": [""]}, 200, b'{"a": [1]}', "no JSON value of a.b"),
        ({"field": "a", "equals": ["0"]}, 200, b'{"a": 0', "no JSON value of a"),
    ],
)
def test_an_http_answer_must_be_whole_and_equal(fields, code, body, words):
    why = http.judge(HttpCheck(port=80, path="/h", **fields), code, body)
    assert why == (f"answers /h with {words}" if words else "")


async def test_only_a_members_own_address_is_called_and_no_redirect_is_followed():
    calls = []

    async def handle(request):
        calls.append(request.raw_path)
        return web.Response(status=302, headers={"Location": "/elsewhere"})

    async with RawTestServer(handle, host="127.1.0.1") as server:
        check = HttpCheck(port=server.port, path="//h?ready=1")

        async def ask(*pods):
            return cause(await http.ask(check, pods, NetworkTransport(), Credentials()))

        assert "with HTTP 302" in await ask(pod(address=server.host))
        assert "no address of its own" in await ask(pod())
        assert "no address of its own" in await ask(*(pod(n, address=server.host) for n in "ab"))
        with pytest.raises(DriverError, match="on its node's network"):
            await ask(pod(address=server.host, hostNetwork=True))
    assert calls == ["//h?ready=1"]


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        ("lag < 10", 'lag{namespace="db"}'),
        ("lag{namespace='other',} < 1", "lag{namespace=\"db\",namespace='other'}"),
        ('a{b="} or c{"} == 0', 'a{namespace="db",b="} or c{"}'),
        ("max(rate(a[5m])) by (pod) <= 1", 'max by (pod) (rate(a{namespace="db"}[5m]))'),
        ("a - on(pod) b > -1", 'a{namespace="db"} - on (pod) b{namespace="db"}'),
        ("count(a == 1 or b) >= 3", 'count  (a{namespace="db"} == 1 or b{namespace="db"})'),
    ],
)
def test_every_selector_is_confined_to_the_namespace(text, expression):
    assert promql.parse(text, "db").expression == expression


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "ends too soon"),
        ("a < b", "must compare"),
        ("a < 1 or b < 1", "must compare"),
        ("a < bool 1", "must compare"),
        ("vector(1) == 1", "must select"),
        ('{job="a"} == 1', "has '{'"),
        ("a offset 1 == 1", "has 'offset'"),
        ("a @ 1 == 1", "has '@"),
        ("max_over_time(a[1h:1m]) == 1", r"has '\[1h"),
        ("a # comment\n == 1", "has '#"),
        ("a{b=`c`} == 1", "has '`"),
        ("info(a) == 1", "the function info"),
        ("absent(a) == 1", "the function absent"),
        ("SUM(a) == 1", "has 'SUM'"),
        ("sum == 1", "has '=='"),
        ("job:lag:max < 1", "a recording rule"),
        ("(" * 400 + "a", "nested too deeply"),
    ],
)
def test_what_cannot_be_confined_or_dated_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        promql.parse(text, "db")


def judged(*, ahead=0, sampled=NOW - 1, **extras):
    """The verdict on one member's sample, from a server whose clock is `ahead` of ours."""
    result = [
        {"metric": {"pod": "a", prometheus.PART: part}, "value": [NOW + ahead, str(value)]}
        for part, value in (("value", 0), ("0", sampled + ahead))
    ]
    body = {"status": "success", "data": {"resultType": "vector", "result": result}} | extras
    answer = prometheus.read_answer(200, json.dumps(body).encode())
    if isinstance(answer, Hold):
        return answer.cause
    check = PromqlCheck(query="lag < 1")
    query = promql.parse(check.query, "db")
    return cause(
        prometheus.judge(check, query, answer, members={"a"}, changed_at=NOW - 5, asked_at=NOW)
    )


def test_a_partial_result_holds_and_a_servers_clock_makes_no_sample_newer():
    assert judged() == judged(ahead=60) == "passes"
    assert "from before the members' pods last changed" in judged(ahead=60, sampled=NOW - 6)
    assert "may be partial" in judged(warnings=["store 10.1.2.3 is down"])
    assert "may be partial" in judged(isPartial=True)
    assert "no instant vector" in judged(data={"resultType": "scalar", "result": [NOW, "0"]})
    failed = judged(status="error", errorType="execution", error="store 10.1.2.3 is down")
    assert failed == 'Prometheus answers with HTTP 200 ("execution")'


def judged_with_gaps(text, has_series, **fields):
    """The verdict on members a and b. `has_series` gives the pods of each part of the request."""
    check = PromqlCheck(query=text, **fields)
    query = promql.parse(text, "db")
    parts = re.findall(
        rf'label_replace\((.*?), "{prometheus.PART}", "(.*?)"', prometheus.request_for(query)
    )
    result = tuple(
        prometheus.Series(
            {prometheus.PART: part} | ({"pod": name} if name else {}),
            (NOW, NOW - 1 if "timestamp(" in expression else 0),
        )
        for expression, part in parts
        for name in has_series(expression)
    )
    answer = prometheus.Answer("success", prometheus.Data(result))
    hold = prometheus.judge(
        check, query, answer, members={"a", "b"}, changed_at=NOW - 5, asked_at=NOW
    )
    return cause(hold)


@pytest.mark.parametrize("text", ["rate(errors[1m]) < 1", "max(rate(errors[1m])) < 1"])
def test_a_new_member_with_one_sample_has_no_rate_and_does_not_pass(text):
    def pods(with_rate):
        return lambda part: [""] if part.startswith("max") else with_rate if "[" in part else "ab"

    assert "for b" in judged_with_gaps(text, pods("a"))
    assert judged_with_gaps(text, pods("ab")) == "passes"


def test_a_member_whose_labels_do_not_match_across_an_operator_does_not_pass():
    def pods(part):
        return "ab" if "timestamp(" in part else "a"

    assert "no value for b" in judged_with_gaps("sent - applied < 1", pods)
    assert judged_with_gaps("sent - applied < 1", pods, fromEachMember=False) == "passes"
    assert judged_with_gaps("(lag and is_replica == 1) < 1", pods) == "passes", "as its author asks"
