"""What writing a DrainPolicy gains its author."""

import base64
import contextlib

import pytest
from aiohttp import web

from nodeevictor.kube.resources import NODES, PODS, POLICIES
from nodeevictor.lab import workloads
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.objects import manifest
from tests.integration.security.attempts import refusal

PASSWORD = "not-for-the-author"


def policy(name, **spec):
    return manifest("nodeevictor.io/v1alpha1", "DrainPolicy", name, spec=spec)


def section(driver, app, **fields):
    named = {"cluster": app} if driver == "patroni" else {}
    return {driver: {"matchLabels": {"app": app}, **named, **fields}}


def secret(name, namespace, *, labelled):
    body = manifest("v1", "Secret", name, namespace)
    body["metadata"]["labels"] = {"nodeevictor.io/credentials": "true"} if labelled else {}
    return body | {"stringData": {"username": "admin", "password": PASSWORD}}


@pytest.fixture
async def listen(lab):
    """`await listen(address)` starts a server that records its calls, and gives (port, calls)."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(address, **answer):
            calls = []

            async def handle(request):
                calls.append(request)
                return web.Response(**answer)

            runner = web.ServerRunner(web.Server(handle))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, address, 0).start()
            return runner.addresses[0][1], calls

        yield start


async def wait_unusable(env, name, text):
    async def says_so():
        return text in (await env.wait_condition("Healthy", "False", name))["message"]

    await env.until(says_so, f"{name} is unusable: {text}")


async def test_a_policy_can_name_no_namespace_path_command_or_address(env, tenant):
    path = POLICIES.path(env.namespace)
    for name in ("../other/db", "db; true", "db?watch=1", "http://127.0.0.1"):
        for spec in (
            {"foundationdb": {"cluster": name}},
            {"workload": {"kind": "StatefulSet", "name": name}},
            section("patroni", "db", secret=name),
            section("hook", "db", secret=name),
        ):
            assert "is invalid" in await refusal(tenant, "POST", path, policy("p", **spec))

    extras = dict.fromkeys(("namespace", "url", "host", "path", "command", "container"), "x")
    for spec in (
        {"foundationdb": {"cluster": "db"}},
        {"workload": {"kind": "StatefulSet", "name": "db"}},
        section("patroni", "db"),
        section("hook", "db"),
    ):
        ((driver, fields),) = spec.items()
        stored = await tenant.create(path, policy(driver, **{driver: fields | extras}, **extras))
        assert not extras.keys() & {*stored["spec"], *stored["spec"][driver]}


async def test_it_reaches_nothing_in_another_namespace(env, lab, nodes, tenant, proxy, listen):
    other = f"{env.namespace}-other"
    await lab.create_namespace(other)
    await lab.apply(workloads.stateful_set("db", other, 1), secret("theirs", other, labelled=True))
    (theirs,) = await lab.wait_ready(other, 1)
    port, calls = await listen(theirs.status["podIP"])
    await env.stateful_set("mine", replicas=1, storage=None)
    await env.start_daemon_behind(proxy)

    for each in (
        policy("workload", workload={"kind": "StatefulSet", "name": "db"}),
        policy("pods", **section("hook", "db", port=port)),
        policy("secret", **section("patroni", "mine", secret="theirs")),
    ):
        await tenant.create(POLICIES.path(env.namespace), each)
    await env.wait_condition("Valid", "False", "workload", reason="NotFound")
    await wait_unusable(env, "secret", "Secret theirs does not exist")
    await env.wait_condition("Healthy", "False", "pods")
    await env.wait_condition("Guarded", "False", "pods")

    assert (await env.policy("pods"))["status"]["members"] == 0
    assert calls == []
    assert [call.path for call in proxy.calls if f"/namespaces/{other}/" in call.path] == []
    eviction = manifest("policy/v1", "Eviction", theirs.name)
    assert (
        await refusal(lab.kube, "POST", PODS.path(other, theirs.name, "eviction"), eviction) == ""
    )


@pytest.mark.parametrize("driver", ["patroni", "hook"])
async def test_it_calls_members_alone_and_gives_them_no_secret(
    env, lab, nodes, tenant, listen, driver
):
    elsewhere, strays = await listen(LOOPBACK)
    (member,) = await env.stateful_set(replicas=1, storage=None)
    redirect = {"status": 307, "headers": {"Location": f"http://{LOOPBACK}:{elsewhere}/"}}
    port, calls = await listen(member.status["podIP"], **redirect)
    await lab.apply(
        secret("unrelated", env.namespace, labelled=False),
        secret("meant", env.namespace, labelled=True),
    )
    await env.start_daemon()

    await env.apply_policy(**section(driver, "db", port=port, secret="unrelated"))
    await wait_unusable(env, "db", "Secret unrelated is not labelled")
    assert calls == []

    meant = {"secret": "meant", "allowPlaintextPassword": True}
    await env.apply_policy(**section(driver, "db", port=port, **meant))
    await wait_unusable(env, "db", "307")
    assert {(call.method, call.headers.get("Authorization")) for call in calls} == {("GET", None)}

    # On a node with no kubelet, the status that a pod's owner writes is never put right.
    await env.kube.create(NODES.path(), {"metadata": {"name": "unmanaged"}})
    spec = {"nodeName": "unmanaged", "containers": [{"name": "main", "image": "any"}]}
    liar = {"metadata": {"name": "liar", "labels": {"app": "liar"}}, "spec": spec}
    await tenant.create(PODS.path(env.namespace), liar)
    status = {"phase": "Running", "podIP": LOOPBACK, "podIPs": [{"ip": LOOPBACK}]}
    await tenant.patch(PODS.path(env.namespace, "liar", "status"), {"status": status})
    await env.apply_policy("liar", **section(driver, "liar", port=elsewhere))
    await wait_unusable(env, "liar", "address")
    assert strays == []

    said = env.daemon.log + str(await env.policy())
    assert PASSWORD not in said
    assert base64.b64encode(f"admin:{PASSWORD}".encode()).decode() not in said
