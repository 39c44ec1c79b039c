"""Checks against the real Prometheus, and under the real daemon and API server."""

import contextlib
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.workload.checks import prometheus, promql
from nodeevictor.drivers.workload.checks.spec import PromqlCheck
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.resources import Resource
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.objects import manifest
from nodeevictor.model.units import format_instant
from tests.support.definitions import define
from tests.support.drain_env import SYSTEM
from tests.support.prometheus import scraping
from tests.support.user import User

RBAC = "rbac.authorization.k8s.io"


@contextlib.asynccontextmanager
async def exporting(lab, folder, lines):
    """Yields the URL of a Prometheus that scrapes whatever `lines()` gives."""

    async def handle(request):
        return web.Response(text="".join(f"{line}\n" for line in lines()))

    async with (
        RawTestServer(handle, host=LOOPBACK) as exporter,
        scraping(lab, [SimpleNamespace(metrics_port=exporter.port)], folder) as server,
    ):
        yield server.url


def series(metric, values, namespace="db"):
    return [f'{metric}{{namespace="{namespace}",pod="{pod}"}} {v}' for pod, v in values.items()]


async def test_what_prometheus_would_pass_over_holds(lab, tmp_path):
    began = time.time()
    lines = [
        *series("lag", {"a": 1, "b": 2}),
        *series("lag", {"a": 500}, "other"),
        *series("theirs", {"a": 1, "b": 1}, "other"),
        *series("one_behind", {"a": 1, "b": 100}),
        *series("one_nan", {"a": 1, "b": "NaN"}),
        *series("one_silent", {"a": 1}),
        *series("one_old", {"a": 1, "b": f"1 {(began - 30) * 1000:.0f}"}),
        *series("one_ancient", {"a": 1, "b": f"1 {(began - 200) * 1000:.0f}"}),
    ]
    async with exporting(lab, tmp_path, lambda: lines) as url:
        context = DriverContext(None, "db", time.time, list, prometheus_url=url)

        async def verdict(text, **fields):
            query, now = promql.parse(text, "db"), time.time()
            answer = await prometheus.ask(query, context)
            check = PromqlCheck(query=text, **fields)
            hold = prometheus.judge(
                check, query, answer, members={"a", "b"}, changed_at=began - 10, asked_at=now
            )
            return hold.cause if hold else "passes"

        for text, words in {
            "lag < 10": "passes",
            "max(lag) == 2": "passes",
            "count(lag > 1) == 1": "passes",
            "sum by (pod) (max_over_time(lag[1m])) - on (pod) lag == 0": "passes",
            "-lag * 2 ^ 2 >= -8": "passes",
            "one_behind < 10": "the query's value for b is not < 10",
            "max(one_nan) < 10": "one_nan has a sample that is NaN",
            "(lag - lag) / 0 != 1": "is NaN or infinite",
            "max(one_silent) < 10": "one_silent has no series for b",
            "max(one_old) < 10": "from before the members' pods last changed",
            "max(one_ancient) < 10": "older than maxAge",
            "max(lag > 5) < 10": "result is empty",
            "(missing or vector(0)) == 0": "missing has no series",
            "theirs == 1": "theirs has no series in this namespace",
            'lag{namespace="other"} > 0': "lag has no series in this namespace",
            'max(lag{namespace=~".*"}) == 2': "passes",
        }.items():
            assert words in await verdict(text), text
        assert await verdict("one_silent < 10", fromEachMember=False) == "passes"
        with pytest.raises(DriverError, match="Prometheus refuses the query"):
            await verdict("rate(lag) < 1")
    down = await prometheus.ask(promql.parse("lag < 1", "db"), context)
    assert "Prometheus does not answer" in down.cause


async def test_the_commands_name_each_failing_check_and_an_old_sample_releases_nothing(
    env, lab, nodes, add_nodes, tmp_path
):
    first, second, _ = pods = await env.stateful_set()
    await add_nodes("a", "b", "c")
    here, lag = env.namespace, dict.fromkeys((pod.name for pod in pods), 100)
    operator = await User.with_role(lab, "operator")
    cluster = {"apiVersion": "example.com/v1", "resource": "clusters", "name": "db"}
    checks = [
        {"name": "operator", "condition": cluster | {"type": "Ready", "trustAfter": "1s"}},
        {"name": "caught-up", "promql": {"query": "lag < 10"}},
    ]
    workload = {"kind": "StatefulSet", "name": "db"}
    with pytest.raises(ApiError, match="exactly one of condition, http and promql"):
        await env.apply_policy(workload=workload | {"checks": [checks[0] | checks[1]]})
    await env.apply_policy(workload=workload | {"checks": checks})
    await define(lab, "example.com/v1", "Cluster")
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_instant(0)}
    await lab.apply(
        manifest("example.com/v1", "Cluster", "db", here, status={"conditions": [ready]})
    )

    async def says(words, *command):
        async def found():
            return words in " ".join((await operator.out(*command, code=None)).split())

        await lab.until(found, f"{command[0]} says: {words}", 120)

    async with exporting(lab, tmp_path, lambda: series("lag", lag, here)) as url:
        await env.start_daemon(prometheusUrl=url)
        await says("the check operator cannot run: nodeevictor may not get", "doctor", "-n", here)
        rule = {"apiGroups": ["example.com"], "resources": ["clusters"], "verbs": ["get"]}
        account = {"kind": "ServiceAccount", "name": "nodeevictor", "namespace": SYSTEM}
        role = {"apiGroup": RBAC, "kind": "Role", "name": "check"}
        await lab.apply(
            manifest(f"{RBAC}/v1", "Role", "check", here, rules=[rule]),
            manifest(f"{RBAC}/v1", "RoleBinding", "check", here, roleRef=role, subjects=[account]),
        )
        await says("no db that is labelled nodeevictor.io/check=true", "plan", first.node_name)
        label = {"metadata": {"labels": {"nodeevictor.io/check": "true"}}}
        await env.kube.patch(Resource("example.com/v1", "clusters").path(here, "db"), label)
        failure = "the check caught-up fails: the query's value for db-0 is not < 10"
        await says(failure, "doctor", "-n", here)
        await says(failure, "plan", first.node_name)
        assert (await operator.run("plan", first.node_name, code=None)).exit_code != 0
        await env.request(first)
        await env.wait_answer(first.name, 429, failure)

        # The exporter goes on repeating a good sample from before the eviction.
        lag.update(dict.fromkeys(lag, f"0 {(time.time() + 1) * 1000:.0f}"))
        await env.wait_successor(first)
        await env.wait_ready(3)
        await env.request(second)
        await env.wait_answer(second.name, 429, "lag has a sample from before the members' pods")
        assert await env.is_untouched(second)
        lag.update(dict.fromkeys(lag, 0))
        await env.wait_gone(second)
