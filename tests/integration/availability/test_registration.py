"""The registration under others' edits, the probe, and what the webhook's port is sent."""

import asyncio
import base64
import ssl

from aiohttp import web
from yarl import URL

from nodeevictor.daemon.admission.endpoint import LARGEST_BODY
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource
from tests.integration.availability.replicas import REGISTRATION, edit_entry, entry, logged
from tests.support.drain_env import SYSTEM

ROLE_BINDING = Resource("rbac.authorization.k8s.io/v1", "rolebindings").path(SYSTEM, "nodeevictor")
FAILED_OPEN = "nodeevictor_last_fail_open_timestamp_seconds"
AKS = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]


async def test_edits_are_undone_but_a_platforms_selectors_are_kept(env, nodes, proxy):
    for name in ("db", "other"):
        await env.stateful_set(name, replicas=1, storage=None)
    daemon = await env.start_daemon_behind(proxy)
    await env.apply_policy()
    await env.wait_condition("Guarded", "True")
    original = await entry(env.kube)

    async def wait_repair(count, words):
        await env.until(lambda: len(logged(daemon, "WebhookRepaired")) == count, "it is mended")
        assert words in logged(daemon, "WebhookRepaired")[-1]["detail"]

    await env.kube.delete(REGISTRATION)
    await wait_repair(1, "deleted the webhook")
    await env.wait_event("WebhookRepaired", "ValidatingWebhookConfiguration", "nodeevictor")
    assert await entry(env.kube) == original

    proxy.calls.clear()
    selector = {"matchExpressions": [*original["namespaceSelector"]["matchExpressions"], *AKS]}
    await edit_entry(env.kube, namespaceSelector=selector)
    assert FAILED_OPEN not in await daemon.metrics()
    await edit_entry(env.kube, failurePolicy="Ignore", matchConditions=[])
    await wait_repair(2, "failurePolicy, matchConditions")
    assert await entry(env.kube) == original | {"namespaceSelector": selector}
    assert FAILED_OPEN in await daemon.metrics()

    await env.apply_policy("other")
    await env.wait_condition("Guarded", "True", "other")
    assert (await entry(env.kube))["namespaceSelector"] == selector
    # One for the repair and one for the policy. None for the platform's edit.
    assert [call.method for call in proxy.calls if call.path == REGISTRATION] == ["PATCH"] * 2

    unmatched = {"key": "absent", "operator": "Exists"}
    await edit_entry(
        env.kube,
        namespaceSelector={"matchExpressions": [*selector["matchExpressions"], unmatched]},
    )
    condition = await env.wait_condition("Guarded", "False")
    assert "does not call the webhook" in condition["message"]


async def test_the_probe_repeats_so_that_guarded_can_turn_false(env, nodes, replicas):
    await env.stateful_set(replicas=1, storage=None)
    (daemon,) = await replicas.start(watchPeriod="2s")
    await env.apply_policy()
    await env.wait_condition("Guarded", "True")

    async def has_probed_often():
        return (await daemon.metrics())['nodeevictor_webhook_answers_total{answer="probe"}'] > 3

    await env.until(has_probed_often, "the probes that follow a registration are over")
    replicas.routed = []
    await env.wait_condition("Guarded", "False", reason="ProbeFailed")
    assert await daemon.is_ready()  # or the Service could never take it back
    replicas.routed = [daemon]
    await env.wait_condition("Guarded", "True")


async def test_roles_from_before_the_lease_are_told_exactly_what_they_lack(env, lab):
    binding = await env.kube.get(ROLE_BINDING, Json)
    await env.kube.delete(ROLE_BINDING)

    async def is_revoked():
        who = f"--as=system:serviceaccount:{SYSTEM}:nodeevictor"
        run = await lab.kubectl("auth", "can-i", "create", "leases", "-n", SYSTEM, who, check=False)
        return run.stdout.strip() == "no"

    await env.until(is_revoked, "the API server has taken the rights away")
    daemon = lab.daemon(kubeconfig=await lab.kubeconfig_of(SYSTEM, "nodeevictor"))
    await daemon.start(wait=False)
    (line,) = await env.until(lambda: logged(daemon, "not ready"), "it says why")
    verbs = "get, list, watch, create, update"
    assert line["cause"] == (
        f"these rights are missing: {verbs} on leases/nodeevictor in namespace {SYSTEM};"
        f" {verbs} on secrets/nodeevictor in namespace {SYSTEM}. Apply this release's roles"
    )
    assert await daemon.get("/readyz") == (503, f"{line['cause']}\n")
    await lab.apply(binding | {"metadata": {"name": "nodeevictor", "namespace": SYSTEM}})
    await daemon.wait_ready()


async def test_where_webhooks_are_forbidden_the_budget_gate_still_works(env, pods, proxy):
    proxy.intercept = lambda call: (
        web.Response(status=403) if "validatingwebhookconfigurations" in call.path else None
    )
    await env.apply_policy(gate="Budget", markDelay="0")
    await env.start_daemon_behind(proxy)
    await env.wait_condition("Guarded", "True", reason="BudgetTight")
    await env.cordon(pods[0].node_name)
    await env.wait_gone(pods[0])


async def test_an_oversized_or_malformed_request_is_refused_and_the_webhook_stays_up(env, nodes):
    await env.stateful_set(replicas=1, storage=None)
    daemon = await env.start_daemon()
    await env.apply_policy()
    await env.wait_condition("Guarded", "True")
    client = (await entry(env.kube))["clientConfig"]
    tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    url = URL(client["url"])

    async def status(headers, body=b""):
        reader, writer = await asyncio.open_connection(url.host, url.port, ssl=tls)
        writer.write(f"POST {url.path} HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        writer.transport.abort()
        return int(head.split()[1]), b"Connection: close" in head

    async def status_of(body, headers=""):
        return (await status(f"{headers}Content-Length: {len(body)}", body))[0]

    chunk = b"x" * (LARGEST_BODY + 1)
    review = b'{"request": {"uid": "1", "name": "..", "namespace": "%s"}}' % env.namespace.encode()
    assert (await status(f"Content-Length: {2**40}"))[0] == 413  # before any of it was sent
    assert (await status("Transfer-Encoding: chunked", b"%x\r\n%s" % (len(chunk), chunk)))[0] == 413
    assert (await status("Content-Length: 10", b"{"))[0] == 408
    assert (await status("Content-Length: many"))[0] == 400
    assert await status_of(b'{"x":' + b"[" * 500_000) == 400
    assert await status_of(b"\x1f\x8b\x08", "Content-Encoding: gzip\r\n") == 400
    for body in (b"", b"null", b"\xff{", b'{"request": null}', review[:-9]):
        assert await status_of(body) == 400
    assert ("Traceback" in daemon.log, url.name in daemon.log) == (False, False)

    assert await status(f"Content-Length: {len(review)}", review) == (200, True)
    assert await daemon.get("/healthz") == (200, "ok\n")
    assert (await env.evict("db-9"))[0] == 404
