"""The daemon as a process: start, stop, probes, logs, metrics and an unreliable API server."""

import json

from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import SYSTEM


async def test_it_reports_a_hold_everywhere_and_stops_cleanly(env, lab, pods):
    node, policy = pods[0].node_name, f"{env.namespace}/db"
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        report = await env.wait_reason(node, "MemberDown")
        await env.wait_condition("BudgetsManaged", "True", reason="Tight")
        metrics = await env.daemon.metrics()
        table = (await lab.kubectl("get", "nodedrains")).stdout
        policies = (await lab.kubectl("get", "drainpolicies", "-n", env.namespace)).stdout
        described = (await lab.kubectl("describe", "node", node)).stdout
    expected = {"policy": policy, "pod": "db-0", "phase": "Waiting", "reason": "MemberDown"}
    assert {key: report["members"][0][key] for key in expected} == expected
    assert table.splitlines()[1].split()[:4] == [node, "Waiting", "MemberDown", "1"]
    assert policies.splitlines()[1].split()[:6] == ["db", "workload", "3", "True", "True", "False"]
    assert "MemberDown" in described
    await env.wait_event("MemberDown", "DrainPolicy", "db")
    assert all(name.startswith("nodeevictor_") for name in metrics)
    assert metrics['nodeevictor_nodes{phase="Waiting"}'] == 1
    assert metrics[f'nodeevictor_holds{{policy="{policy}",reason="MemberDown"}}'] == 1
    assert metrics[f'nodeevictor_budgets_tightened{{policy="{policy}"}}'] == 1
    assert await env.daemon.get("/healthz") == (200, "ok\n")

    await env.wait_successor(pods[0])
    await env.wait_clean({})
    metrics = await env.daemon.metrics()
    assert metrics["nodeevictor_evictions_total"] == 1
    assert not any(name.startswith(("nodeevictor_holds", "nodeevictor_zone")) for name in metrics)
    assert await env.daemon.stop() == 0
    lines = [json.loads(line) for line in env.daemon.log.splitlines()]
    assert (lines[0]["event"], lines[-1]["event"]) == ("started", "stopped")
    assert not [line for line in lines if line["level"] == "error"]


async def test_nothing_is_released_before_every_cache_has_synced(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard(markDelay="0")
    await env.daemon.stop()
    await env.cordon(pods[0].node_name)
    proxy.intercept = lambda call: (
        web.Response(status=503) if call.path.endswith("/persistentvolumes") else None
    )
    await env.daemon.start(wait=False)
    await env.wait_answer("db-0", 429, "persistentvolumes is not current")
    code, text = await env.daemon.get("/readyz")
    assert (code, "persistentvolumes" in text) == (503, True)
    assert await env.is_untouched(pods[0])
    proxy.intercept = lambda call: None
    await env.wait_gone(pods[0])


async def test_with_no_url_it_registers_behind_its_service(env, lab, pods):
    port = lab.addresses.take_port()
    service = manifest("v1", "Service", "nodeevictor", SYSTEM, spec={"ports": [{"port": port}]})
    created = await env.kube.create(f"/api/v1/namespaces/{SYSTEM}/services", service)
    try:
        settings = {"webhookAddress": created["spec"]["clusterIP"], "webhookPort": port}
        env.daemon = lab.daemon(settings)
        env.daemon.webhook_url = None
        await env.daemon.start()
        await env.guard()
        configuration = await env.kube.get(resources.WEBHOOKS.path(name="nodeevictor"), dict)
        assert configuration["webhooks"][0]["clientConfig"]["service"]["name"] == "nodeevictor"
    finally:
        await env.kube.delete(f"/api/v1/namespaces/{SYSTEM}/services/nodeevictor")
