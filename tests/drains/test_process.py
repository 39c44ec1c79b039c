"""The daemon as a process: start, stop, probes, logs, metrics and an unreliable API server."""

import json

from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import SYSTEM


async def test_it_reports_a_hold_everywhere_and_stops_cleanly(scene, lab, pods):
    node, policy = pods[0].node_name, f"{scene.namespace}/db"
    await scene.guard()
    with lab.kubelet.hold_unready("db-1"):
        await scene.wait_ready(2)
        await scene.request(pods[0])
        report = await scene.wait_reason(node, "MemberDown")
        await scene.wait_condition("BudgetsManaged", "True", reason="Tight")
        metrics = await scene.daemon.metrics()
        table = (await lab.kubectl("get", "nodedrains")).stdout
        policies = (await lab.kubectl("get", "drainpolicies", "-n", scene.namespace)).stdout
        described = (await lab.kubectl("describe", "node", node)).stdout
    expected = {"policy": policy, "pod": "db-0", "phase": "Waiting", "reason": "MemberDown"}
    assert {key: report["members"][0][key] for key in expected} == expected
    assert table.splitlines()[1].split()[:4] == [node, "Waiting", "MemberDown", "1"]
    assert policies.splitlines()[1].split()[:6] == ["db", "workload", "3", "True", "True", "False"]
    assert "MemberDown" in described
    await scene.wait_event("MemberDown", "DrainPolicy", "db")
    assert all(name.startswith("nodeevictor_") for name in metrics)
    assert metrics['nodeevictor_nodes{phase="Waiting"}'] == 1
    assert metrics[f'nodeevictor_holds{{policy="{policy}",reason="MemberDown"}}'] == 1
    assert metrics[f'nodeevictor_budgets_tightened{{policy="{policy}"}}'] == 1
    assert await scene.daemon.get("/healthz") == (200, "ok\n")

    await scene.wait_successor(pods[0])
    await scene.wait_clean({})
    metrics = await scene.daemon.metrics()
    assert metrics["nodeevictor_evictions_total"] == 1
    assert not any(name.startswith(("nodeevictor_holds", "nodeevictor_zone")) for name in metrics)
    assert await scene.daemon.stop() == 0
    lines = [json.loads(line) for line in scene.daemon.log.splitlines()]
    assert (lines[0]["event"], lines[-1]["event"]) == ("started", "stopped")
    assert not [line for line in lines if line["level"] == "error"]


async def test_nothing_is_released_before_every_cache_has_synced(scene, lab, pods, proxy):
    await scene.start_daemon_behind(proxy)
    await scene.guard(markDelay="0")
    await scene.daemon.stop()
    await scene.cordon(pods[0].node_name)
    proxy.intercept = lambda call: (
        web.Response(status=503) if call.path.endswith("/persistentvolumes") else None
    )
    await scene.daemon.start(wait=False)
    await scene.wait_answer("db-0", 429, "persistentvolumes is not current")
    code, text = await scene.daemon.get("/readyz")
    assert (code, "persistentvolumes" in text) == (503, True)
    assert await scene.is_untouched(pods[0])
    proxy.intercept = lambda call: None
    await scene.wait_gone(pods[0])


async def test_a_repeated_hold_is_answered_from_memory(scene, lab, pods, proxy):
    await scene.start_daemon_behind(proxy)
    await scene.guard()
    await scene.annotate_node(pods[0].node_name, "paused", "true")
    await scene.request(pods[0])
    await scene.wait_answer("db-0", 429, "Paused")
    for _ in range(20):
        assert (await scene.evict("db-0"))[0] == 429
    assert [call.method for call in proxy.calls if call.path.endswith("/pods/db-0")] == ["PATCH"]


async def test_a_drain_finishes_across_a_restart_of_the_api_server(scene, lab, pods):
    await scene.guard()
    await scene.annotate_node(pods[0].node_name, "paused", "true")
    await scene.request(pods[0])
    await scene.wait_reason(pods[0].node_name, "Paused")
    await lab.compact_etcd()
    await lab.restart_api_server()
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.wait_gone(pods[0], 120)
    await scene.wait_clean({}, timeout=120)


async def test_with_no_url_it_registers_behind_its_service(scene, lab, pods):
    port = lab.addresses.take_port()
    service = manifest("v1", "Service", "nodeevictor", SYSTEM, spec={"ports": [{"port": port}]})
    created = await scene.kube.create(f"/api/v1/namespaces/{SYSTEM}/services", service)
    try:
        settings = {"webhookAddress": created["spec"]["clusterIP"], "webhookPort": port}
        scene.daemon = lab.daemon(settings)
        scene.daemon.webhook_url = None
        await scene.daemon.start()
        await scene.guard()
        configuration = await scene.kube.get(resources.WEBHOOKS.path(name="nodeevictor"), dict)
        assert configuration["webhooks"][0]["clientConfig"]["service"]["name"] == "nodeevictor"
    finally:
        await scene.kube.delete(f"/api/v1/namespaces/{SYSTEM}/services/nodeevictor")
