"""The record of people's actions: across replicas, after a refusal, and with no daemon."""

import json

from nodeevictor.kube.client import Json, connect
from nodeevictor.kube.resources import NAMESPACES, NODES, POLICIES, WEBHOOKS
from nodeevictor.lab.objects import manifest
from nodeevictor.model import names
from tests.integration.availability.conftest import replicas
from tests.integration.security.attempts import refusal
from tests.integration.security.test_people import UPGRADE, actions, setting, upgrade, wait_actions
from tests.support.drain_env import SYSTEM
from tests.support.user import User

__all__ = ["replicas"]


async def test_a_follower_names_the_user_on_each_kind_and_in_the_upgrades_history(
    env, lab, pods, replicas
):
    (leader,) = await replicas.start()
    await replicas.wait_leader(leader)
    (follower,) = await replicas.start()
    replicas.routed[:] = [follower]
    env.daemon = leader
    await env.guard()
    node, ann = pods[0].node_name, await User.with_role(lab, "pauser")
    uid = (await lab.kube.get(NODES.path(name=node), Json))["metadata"]["uid"]
    await lab.apply(upgrade(canary={"approve": True}))
    halt = {"id": "h1", "time": "2030-01-01T00:00:00Z", "reason": "NodeLost", "message": "lost"}
    status = {"phase": "Halted", "halt": halt, "startedAt": halt["time"]}
    status |= {"nodes": [{"name": node, "uid": uid}], "databases": [f"{env.namespace}/db"]}
    await lab.kube.patch(f"{UPGRADE}/status", {"status": status})

    try:
        await ann.run("pause", "--all", "--for", "1h")
        await ann.run("pause", "--policy", "db")
        await ann.run("pause", node, "upgrade/january")

        async def owners():
            found = [each["owner"] for each in (await ann.data("status"))["pauses"]]
            return found == ["a-pauser"] * 4

        await lab.until(owners, "each pause has its owner")
        await ann.run("approve", "january")
        await ann.run("resume", "upgrade/january", "--yes")
    finally:
        await ann.run("pause", "--all", "--for", "3s", "--overwrite")

    async def history():
        entries = (await lab.kube.get(UPGRADE, Json))["status"].get("history", ())
        ours = [each for each in entries if each.get("user") or each["reason"] == "PauseExpired"]
        return ours if len(ours) == 9 else None

    entries = await lab.until(history, "every action is in the history")
    assert sorted(e["message"].partition(" until")[0] for e in entries if "user" in e) == [
        "a-pauser approved NodeUpgrade january",
        "a-pauser lifted the halt of NodeUpgrade january",
        f"a-pauser paused DrainPolicy {env.namespace}/db",
        f"a-pauser paused Namespace {SYSTEM}",
        f"a-pauser paused Namespace {SYSTEM}",
        f"a-pauser paused Node {node}",
        "a-pauser paused NodeUpgrade january",
        "a-pauser resumed NodeUpgrade january",
    ]
    home = await lab.kube.get(NAMESPACES.path(name=SYSTEM), Json)
    assert not home["metadata"].get("annotations")
    assert ("ByUser" in follower.log, "ByUser" in leader.log) == (True, False)


async def test_a_write_that_another_webhook_refuses_is_not_put_on_record(env, lab, pods):
    await env.guard()
    name = pods[0].node_name
    node, pause = NODES.path(name=name), setting(paused="true")
    # Webhooks are called side by side, so ours sees the write that this one refuses.
    ours = (await lab.kube.get(WEBHOOKS.path(name="nodeevictor"), Json))["webhooks"][-1]
    base = ours["clientConfig"]["url"].partition("/annotations/")[0]
    other = ours | {
        "name": "other.example.com",
        "clientConfig": ours["clientConfig"] | {"url": f"{base}/not-served"},
        "matchConditions": [{"name": "bob", "expression": "request.userInfo.username == 'bob'"}],
        "failurePolicy": "Fail",
    }
    kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    await lab.apply(manifest(*kind, "other", webhooks=[other]))
    async with env.connect_as("bob") as bob, env.connect_as("ann") as ann:
        await lab.until(lambda: refusal(bob, "PATCH", node, pause), "the other webhook is in force")
        done = await lab.kubectl(
            "annotate", "node", name, f"{names.PAUSED}=true",
            "--as=bob", "--as-group=system:masters", check=False,
        )  # fmt: skip
        assert "other.example.com" in done.stderr
        await ann.patch(node, pause)
        await wait_actions(lab, name, 1)
        await ann.patch(node, setting(paused=None))
        await ann.patch(node, pause)
    assert await wait_actions(lab, name, 3) == [
        f"ann {verb} Node {name}" for verb in ("paused", "paused", "resumed")
    ]


async def test_a_force_delete_is_named_in_its_incident_and_pages(env, lab, nodes):
    pod, *_ = await env.stateful_set(storage="local")
    await env.guard()
    await env.request(pod)
    await env.wait_reason(pod.node_name, "NoSafeStrategy")
    await env.delete_pod(pod)
    (message,) = await wait_actions(lab, pod.name, 1, env.namespace)
    user, _, rest = message.partition(" ")
    assert rest == f"set force-delete on Pod {env.namespace}/{pod.name}"
    await env.wait_report(
        pod.node_name,
        lambda report: [each.get("user") for each in report.get("incidents", ())] == [user],
        "who forced it",
    )
    assert any("last_forced_release" in name for name in await env.daemon.metrics())


async def test_with_the_daemon_down_the_writes_pass_and_the_audit_log_has_them(
    env, lab, pods, tmp_path
):
    await env.guard()
    await env.daemon.kill()
    node, log, rules = pods[0].node_name, tmp_path / "audit.log", tmp_path / "audit.json"
    rule = {"level": "Metadata", "users": ["ann"], "omitStages": ["RequestReceived"]}
    rules.write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
    )
    await lab.restart_api_server(f"--audit-policy-file={rules}", f"--audit-log-path={log}")
    try:
        async with connect(lab.kubeconfig_of_user("ann")) as ann:
            await ann.patch(NODES.path(name=node), setting(paused="true"))
            await ann.patch(NODES.path(name=node), setting(paused=None, force_release="ticket 42"))
            await ann.patch(POLICIES.path(env.namespace, "db"), setting(paused="true"))
        await lab.until(lambda: log.read_text().count("\n") == 3, "the audit log has three lines")
    finally:
        await lab.restart_api_server()
    entries = [json.loads(line)["annotations"] for line in log.read_text().splitlines()]
    prefix = "nodeevictor-records/"
    assert [
        {key.removeprefix(prefix): text for key, text in each.items() if key.startswith(prefix)}
        for each in entries
    ] == [
        {"paused": "set to true"},
        {"paused": "removed", "force-release": "set to ticket 42"},
        {"paused": "set to true"},
    ]
    await env.daemon.start()
    await env.request(pods[1])
    hold = await env.wait_reason(pods[1].node_name, "Paused")
    assert f"paused on DrainPolicy {env.namespace}/db. " in hold["message"]
    assert await actions(lab, node) == []
