"""The webhook, through the real API server."""

import base64
import ssl

import aiohttp

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json, connect
from tests.scenarios import test_webhook as scenarios
from tests.support.drain_env import SYSTEM

DRY_RUNS = ({"params": {"dryRun": "All"}}, {"deleteOptions": {"dryRun": ["All"]}})


async def registration(env):
    configuration = await env.kube.get(resources.WEBHOOKS.path(name="nodeevictor"), Json)
    return configuration["webhooks"][0]


async def test_a_drainer_that_shares_the_daemons_kubeconfig_is_still_held(env, lab, pods):
    await env.start_daemon(lab.kubeconfig)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.wait_answer("db-0", 429, "Paused")


async def test_both_kinds_of_dry_run_change_nothing(env, lab, pods):
    budget = await env.add_budget(minAvailable=2)
    await env.guard()
    versions = [(await env.policy())["metadata"]["resourceVersion"]]

    for dry_run in DRY_RUNS:
        assert (await env.evict("db-0", **dry_run))[0] == 201
    run = await lab.kubectl("drain", pods[0].node_name, "--dry-run=server", "--ignore-daemonsets")
    assert "a real drain waits for nodeevictor" in run.stderr
    versions.append((await env.policy())["metadata"]["resourceVersion"])

    with lab.kubelet.hold_unready("db-1"):
        await env.wait_condition("Healthy", "False")
        for dry_run in DRY_RUNS:
            code, message = await env.evict("db-0", **dry_run)
            assert (code, "MemberDown" in message) == (429, True)

    # A real eviction afterwards is carried out in full, so an earlier request would show by now.
    await env.wait_condition("Healthy", "True")
    await env.evict("db-2")
    await env.wait_successor(pods[2])
    await env.wait_clean({"db": budget["spec"]})
    assert versions[0] == versions[1]
    assert await env.is_untouched(pods[0])
    assert await env.report(pods[0].node_name) == {}
    assert not any(
        key.startswith("nodeevictor.io")
        for _, pod in env.history
        if pod and pod.name == "db-0"
        for key in (*pod.metadata.annotations, *pod.metadata.labels)
    )


async def test_it_fails_closed_for_guarded_names_alone(env, lab, pods):
    others = await env.deployment()
    await env.guard()
    assert await env.daemon.stop() == 0
    assert (await env.evict("db-0"))[0] == 500
    assert (await env.evict(others[0].name))[0] == 201
    assert await env.is_untouched(pods[0])
    selector = (await registration(env))["namespaceSelector"]
    assert selector["matchExpressions"][0]["values"] == [SYSTEM, env.namespace]


async def test_a_call_to_another_path_or_a_bad_body_has_no_effect(env, pods):
    await env.guard()
    client = (await registration(env))["clientConfig"]
    tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    review = {"request": {"uid": "1", "name": "db-0", "namespace": env.namespace}}

    async def post(url, **body):
        async with aiohttp.request("POST", url, ssl=tls, **body) as response:
            return response.status

    assert await post(f"{env.daemon.webhook_url}/validate", json=review) == 404
    assert await post(client["url"], data=b"\xff{") == 400
    assert await post(client["url"], json={"request": {"uid": 1}}) == 400
    assert not any(
        count and name.startswith("nodeevictor_webhook_answers_total") and "probe" not in name
        for name, count in (await env.daemon.metrics()).items()
    )
    assert await post(client["url"], json=review) == 200
    assert client["url"].rpartition("/")[2] not in env.daemon.log


async def test_guarded_is_false_while_evictions_do_not_reach_the_gate(env, lab, pods):
    await env.apply_policy()
    await lab.install_crds()
    env.daemon = lab.daemon({"webhookAddress": "127.0.0.2"})  # not where it is registered
    await env.daemon.start()
    condition = await env.wait_condition("Guarded", "False", reason="ProbeFailed")
    assert "connection refused" in condition["message"]
    secret = (await registration(env))["clientConfig"]["url"].rpartition("/")[2]
    assert secret not in condition["message"] + env.daemon.log


async def test_the_daemons_evictions_need_its_name_and_its_token(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.wait_answer("db-0", 429, "Paused")
    probe = next(call for call in proxy.calls if call.path.endswith("/eviction"))
    metadata = probe.body["metadata"] | {"name": "db-0"}
    assert (await env.evict("db-0", metadata=metadata))[0] == 429
    async with connect(await lab.kubeconfig_of(SYSTEM, "nodeevictor")) as as_daemon:
        assert (await env.evict("db-0", kube=as_daemon))[0] == 429
        assert (await env.evict("db-0", metadata=metadata, kube=as_daemon))[0] == 201


async def test_an_unguarded_pod_is_allowed_and_the_answer_is_counted(env, pods):
    await scenarios.test_an_unguarded_pod_is_allowed_and_a_missing_one_is_not_found(env, pods)
    assert (await env.daemon.metrics())['nodeevictor_webhook_answers_total{answer="allow"}'] == 1
