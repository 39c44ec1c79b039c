"""Marks, withdrawal, and the annotations that people steer with."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from tests.support.drain_env import SYSTEM


@pytest.mark.parametrize(
    ("where", "pause", "resume"),
    [("node", "true", None), ("policy", "Yes", "false"), ("namespace", "tomorrow", "OFF")],
)
async def test_a_pause_holds_and_resuming_finishes(scene, lab, pods, where, pause, resume):
    node = pods[0].node_name
    path = {
        "node": resources.NODES.path(name=node),
        "policy": resources.POLICIES.path(scene.namespace, "db"),
        "namespace": resources.NAMESPACES.path(name=SYSTEM),
    }[where]
    await scene.add_budget(maxUnavailable=1)
    await scene.guard()
    await scene.annotate(path, "paused", pause)
    drain = await lab.drain(node)
    assert (await scene.wait_reason(node, "Paused"))["phase"] == "Paused"
    await scene.wait_answer("db-0", 429, "Paused")
    await scene.wait_condition("BudgetsManaged", "True", reason="Tight")
    assert await scene.is_untouched(pods[0])
    assert ("neither true nor false" in scene.daemon.log) == (pause == "tomorrow")

    await scene.annotate(path, "paused", resume)
    assert await drain.wait(60) == 0
    report = await scene.wait_reason(node, "Released")
    assert {"Paused", "Released"} <= {entry["reason"] for entry in report["timeline"]}


async def test_a_mark_starts_a_move_after_its_delay(scene, pods):
    await scene.guard(markDelay="1h")
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    await scene.kube.patch(
        resources.NODES.path(name=pods[0].node_name), {"spec": {"taints": [taint]}}
    )
    await scene.wait_reason(pods[0].node_name, "MarkDelay")
    assert await scene.is_untouched(pods[0])
    await scene.guard(markDelay="1s")
    await scene.wait_gone(pods[0])
    await scene.wait_clean({})


async def test_a_drainer_at_work_sets_the_order(scene, pods):
    await scene.guard(markDelay="0")
    await scene.annotate(resources.NAMESPACES.path(name=SYSTEM), "paused", "true")
    await scene.cordon(pods[0].node_name)
    await scene.request(pods[1])
    await scene.wait_noted(pods[1])
    await scene.annotate(resources.NAMESPACES.path(name=SYSTEM), "paused", None)
    await scene.wait_successor(pods[1])
    await scene.wait_event("ZoneClosed", "DrainPolicy", "db")
    await scene.wait_reason(pods[0].node_name, "DrainerAtWork")
    assert await scene.is_untouched(pods[0])


async def test_an_uncordon_withdraws_the_drain_even_while_it_keeps_asking(scene, lab, pods):
    node = pods[0].node_name
    before = {"db": (await scene.add_budget(minAvailable="60%"))["spec"]}
    await scene.guard()
    with lab.kubelet.hold_unready("db-1"):
        await scene.wait_ready(2)
        await scene.request(pods[0])
        await scene.wait_condition("BudgetsManaged", "True", reason="Tight")
        await scene.wait_reason(node, "MemberDown")
        await scene.cordon(node, False)
        assert "endedAt" in await scene.wait_reason(node, "Withdrawn")
    await scene.wait_condition("Healthy", "True")
    await scene.wait_answer("db-0", 429, "Withdrawn")
    await scene.wait_clean(before)
    assert await scene.is_untouched(pods[0])


async def test_a_request_lapses(scene, lab, pods):
    await scene.start_daemon(requestLifetime="3s")
    await scene.guard(markDelay="Never")
    with lab.kubelet.hold_unready("db-1"):
        await scene.wait_ready(2)
        await scene.request(pods[0])
        await scene.wait_answer("db-0", 429, "MemberDown")

        def was_noted_and_cleared():
            pod_versions = (pod for _, pod in scene.history if pod and pod.name == "db-0")
            noted = ["nodeevictor.io/requested" in pod.metadata.annotations for pod in pod_versions]
            return any(noted) and not noted[-1]

        await scene.until(was_noted_and_cleared, "the note on the pod is gone")
    await scene.wait_condition("Healthy", "True")
    await scene.wait_reason(pods[0].node_name, "NeedsRequest")
    assert await scene.is_untouched(pods[0])


async def test_force_release_evicts_with_no_evidence_and_loudly(scene, lab, nodes):
    pods = await scene.stateful_set(storage="local")
    node = pods[0].node_name
    await scene.guard()
    with lab.kubelet.hold_unready("db-1"):
        drain = await lab.drain(node)
        await scene.wait_reason(node, "NoSafeStrategy")
        await scene.annotate_node(node, "force-release", "ticket 42")
        assert await drain.wait(60) == 0

    event = await scene.wait_event("ForcedRelease", "Node", node)
    assert (event["type"], "ticket 42" in event["message"]) == ("Warning", True)
    assert (await scene.daemon.metrics())["nodeevictor_forced_releases_total"] == 1
    await scene.wait_event("ForceReleaseEnded", "Node", node)
    stored = await scene.kube.get(resources.NODES.path(name=node), Json)
    assert "annotations" not in stored["metadata"]
    assert await scene.is_untouched(*pods[1:])


async def test_a_force_release_ends_with_its_drain_even_while_the_daemon_is_away(scene, pods):
    async def is_stored():
        stored = await scene.kube.get(resources.NODES.path(name=node), Json)
        return "nodeevictor.io/seen" in stored["metadata"]["annotations"]

    node = pods[0].node_name
    await scene.guard()
    await scene.annotate_node(node, "paused", "true")
    await scene.cordon(node)
    await scene.annotate_node(node, "force-release", "ticket 42")
    await scene.until(is_stored, "the daemon has seen the forced drain")
    await scene.daemon.kill()
    await scene.cordon(node, False)
    await scene.daemon.start()
    await scene.wait_event("ForceReleaseEnded", "Node", node)
    assert await scene.is_untouched(*pods)


async def test_a_node_lost_while_held_is_reported(scene, lab, pods):
    node = pods[0].node_name
    await scene.guard()
    await scene.annotate_node(node, "paused", "true")
    await scene.annotate_node(node, "deadline", "2031-01-01T01:00:00+01:00")
    await scene.request(pods[0])
    assert (await scene.wait_reason(node, "Paused"))["deadline"] == "2031-01-01T00:00:00Z"
    await lab.destroy_node(node)
    assert "nodeGoneAt" in await scene.wait_reason(node, "NodeLost")

    path = resources.NODE_DRAINS.path(name=node)
    await scene.daemon.stop()
    await scene.kube.patch(path, {"status": {"nodeGoneAt": "2020-01-01T00:00:00Z"}})
    await scene.daemon.start()

    async def has_expired():
        return not await scene.report(node)

    await scene.until(has_expired, "a report of a node long gone is removed")
