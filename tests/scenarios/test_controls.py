"""Marks, withdrawal, and the annotations that people steer with."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from tests.support.drain_env import SYSTEM


@pytest.mark.parametrize(
    ("where", "pause", "resume"),
    [("node", "true", None), ("policy", "Yes", "false"), ("namespace", "tomorrow", "OFF")],
)
async def test_a_pause_holds_and_resuming_finishes(env, lab, pods, where, pause, resume):
    node = pods[0].node_name
    path = {
        "node": resources.NODES.path(name=node),
        "policy": resources.POLICIES.path(env.namespace, "db"),
        "namespace": resources.NAMESPACES.path(name=SYSTEM),
    }[where]
    await env.add_budget(maxUnavailable=1)
    await env.guard()
    await env.annotate(path, "paused", pause)
    drain = await lab.drain(node)
    assert (await env.wait_reason(node, "Paused"))["phase"] == "Paused"
    await env.wait_answer("db-0", 429, "Paused")
    await env.wait_condition("BudgetsManaged", "True", reason="Tight")
    assert await env.is_untouched(pods[0])
    assert ("neither true nor false" in env.daemon.log) == (pause == "tomorrow")

    await env.annotate(path, "paused", resume)
    assert await drain.wait(60) == 0
    report = await env.wait_reason(node, "Released")
    assert {"Paused", "Released"} <= {entry["reason"] for entry in report["timeline"]}


async def test_a_mark_starts_a_move_after_its_delay(env, pods):
    await env.guard(markDelay="1h")
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    await env.kube.patch(
        resources.NODES.path(name=pods[0].node_name), {"spec": {"taints": [taint]}}
    )
    await env.wait_reason(pods[0].node_name, "MarkDelay")
    assert await env.is_untouched(pods[0])
    await env.guard(markDelay="1s")
    await env.wait_gone(pods[0])
    await env.wait_clean({})


async def test_a_drainer_at_work_sets_the_order(env, pods):
    await env.guard(markDelay="0")
    await env.annotate(resources.NAMESPACES.path(name=SYSTEM), "paused", "true")
    await env.cordon(pods[0].node_name)
    await env.request(pods[1])
    await env.wait_noted(pods[1])
    await env.annotate(resources.NAMESPACES.path(name=SYSTEM), "paused", None)
    await env.wait_successor(pods[1])
    await env.wait_event("ZoneClosed", "DrainPolicy", "db")
    await env.wait_reason(pods[0].node_name, "DrainerAtWork")
    assert await env.is_untouched(pods[0])


async def test_an_uncordon_withdraws_the_drain_even_while_it_keeps_asking(env, lab, pods):
    node = pods[0].node_name
    before = {"db": (await env.add_budget(minAvailable="60%"))["spec"]}
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        await env.wait_condition("BudgetsManaged", "True", reason="Tight")
        await env.wait_reason(node, "MemberDown")
        await env.cordon(node, False)
        assert "endedAt" in await env.wait_reason(node, "Withdrawn")
    await env.wait_condition("Healthy", "True")
    await env.wait_answer("db-0", 429, "Withdrawn")
    await env.wait_clean(before)
    assert await env.is_untouched(pods[0])


async def test_a_request_lapses(env, lab, pods):
    await env.start_daemon(requestLifetime="3s")
    await env.guard(markDelay="Never")
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        await env.wait_answer("db-0", 429, "MemberDown")

        def was_noted_and_cleared():
            pod_versions = (pod for _, pod in env.history if pod and pod.name == "db-0")
            noted = ["nodeevictor.io/requested" in pod.metadata.annotations for pod in pod_versions]
            return any(noted) and not noted[-1]

        await env.until(was_noted_and_cleared, "the note on the pod is gone")
    await env.wait_condition("Healthy", "True")
    await env.wait_reason(pods[0].node_name, "NeedsRequest")
    assert await env.is_untouched(pods[0])


async def test_force_release_evicts_with_no_evidence_and_loudly(env, lab, nodes):
    pods = await env.stateful_set(storage="local")
    node = pods[0].node_name
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        drain = await lab.drain(node)
        await env.wait_reason(node, "NoSafeStrategy")
        await env.annotate_node(node, "force-release", "ticket 42")
        assert await drain.wait(60) == 0

    event = await env.wait_event("ForcedRelease", "Node", node)
    assert (event["type"], "ticket 42" in event["message"]) == ("Warning", True)
    assert (await env.daemon.metrics())["nodeevictor_forced_releases_total"] == 1
    await env.wait_event("ForceReleaseEnded", "Node", node)
    stored = await env.kube.get(resources.NODES.path(name=node), Json)
    assert not stored["metadata"].get("annotations")
    assert await env.is_untouched(*pods[1:])

    await env.daemon.kill()
    await env.daemon.start()

    async def pages():
        return any("last_forced_release" in name for name in await env.daemon.metrics())

    await env.until(pages, "a new replica shows the forced release to the alert")


async def test_a_force_release_ends_with_its_drain_even_while_the_daemon_is_away(env, pods):
    async def is_stored():
        stored = await env.kube.get(resources.NODES.path(name=node), Json)
        return "nodeevictor.io/seen" in stored["metadata"]["annotations"]

    node = pods[0].node_name
    await env.guard()
    await env.annotate_node(node, "paused", "true")
    await env.cordon(node)
    await env.annotate_node(node, "force-release", "ticket 42")
    await env.until(is_stored, "the daemon has seen the forced drain")
    await env.daemon.kill()
    await env.cordon(node, False)
    await env.daemon.start()
    await env.wait_event("ForceReleaseEnded", "Node", node)
    assert await env.is_untouched(*pods)


async def test_a_node_lost_while_held_is_reported(env, lab, pods):
    node = pods[0].node_name
    await env.guard()
    await env.annotate_node(node, "paused", "true")
    await env.annotate_node(node, "deadline", "2031-01-01T01:00:00+01:00")
    await env.request(pods[0])
    assert (await env.wait_reason(node, "Paused"))["deadline"] == "2031-01-01T00:00:00Z"
    await lab.destroy_node(node)
    assert "nodeGoneAt" in await env.wait_reason(node, "NodeLost")

    path = resources.NODE_DRAINS.path(name=node)
    await env.daemon.stop()
    await env.kube.patch(path, {"status": {"nodeGoneAt": "2020-01-01T00:00:00Z"}})
    await env.daemon.start()

    async def has_expired():
        return not await env.report(node)

    await env.until(has_expired, "a report of a node long gone is removed")
