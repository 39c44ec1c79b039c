"""Data that stays on its node when its pod goes."""

import pytest

from nodeevictor.kube import resources


@pytest.fixture
async def pods(scene, nodes, add_nodes):
    members = await scene.stateful_set(storage="local")
    await add_nodes("a", "b", "c")
    return members


async def test_a_deleted_pods_disk_holds_the_drain_until_its_data_is_safe(scene, lab, pods):
    await scene.guard(strategy="Rebuild")
    with lab.kubelet.hold_unready("db-1"):
        await scene.wait_ready(2)
        drain = await lab.drain(pods[0].node_name)
        await scene.wait_reason(pods[0].node_name, "MemberDown")
        await scene.delete_pod(pods[0])
        assert not (await scene.wait_successor(pods[0], scheduled=False)).node_name
        refusals = drain.stderr.count("will retry")
        await scene.until(
            lambda: drain.stderr.count("will retry") > refusals + 1 or drain.returncode is not None,
            "kubectl has asked for the Pending pod",
        )
        assert drain.returncode is None
        assert "MemberDown" in drain.last_complaint
    assert await drain.wait(60) == 0


async def test_a_missing_pods_disk_holds_too_even_after_a_restart(scene, lab, nodes):
    # Its pod is not made again, as when a StatefulSet waits for an earlier ordinal.
    pods = await scene.stateful_set(storage="local")
    await scene.guard(strategy="Rebuild")
    await scene.annotate_node(pods[0].node_name, "paused", "true")
    await scene.request(pods[0])
    await scene.wait_reason(pods[0].node_name, "Paused")
    await scene.daemon.kill()
    options = {"propagationPolicy": "Orphan"}
    await scene.kube.delete(resources.STATEFUL_SETS.path(scene.namespace, "db"), options)

    async def is_orphaned():
        return not await scene.kube.find(resources.STATEFUL_SETS.path(scene.namespace, "db"), dict)

    await scene.until(is_orphaned, "the pods have lost their owner")
    await scene.delete_pod(pods[0])
    await scene.daemon.start()
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.wait_answer("db-0", 429, "does not exist")
    assert (await scene.evict("db-1"))[0] == 429


async def test_a_failure_after_the_eviction_keeps_the_disk(scene, lab, pods):
    await scene.guard(strategy="Rebuild")
    with lab.kubelet.hold_terminating("db-0"):
        await scene.request(pods[0])
        await scene.wait_reason(pods[0].node_name, "Terminating")
        failure = lab.kubelet.hold_unready("db-1")
        await scene.wait_ready(1)
    await scene.wait_gone(pods[0])
    await scene.wait_answer("db-0", 429, "MemberDown")
    failure.release()
    await scene.wait_answer("db-0", 404)


async def test_a_workload_is_blocked_until_its_policy_asserts_rebuild(scene, pods):
    await scene.guard()
    await scene.request(pods[0])
    report = await scene.wait_reason(pods[0].node_name, "NoSafeStrategy")
    assert (report["phase"], "strategy: Rebuild" in report["message"]) == ("Blocked", True)
    assert await scene.is_untouched(pods[0])
    await scene.guard(strategy="Rebuild")
    await scene.wait_gone(pods[0])


async def test_a_reboot_takes_maintenance_which_ends_at_its_limit(scene, lab, pods):
    node = pods[0].node_name
    await scene.guard(maintenanceLimit="4s")
    await scene.annotate_node(node, "intent", "reboot")
    await scene.request(pods[0])
    await scene.wait_answer("db-0", 404)
    assert "Maintenance" in (await scene.wait_event("Evicted", "Node", node))["message"]
    await scene.wait_event("MaintenanceExpired", "DrainPolicy", "db")
    assert (await scene.policy())["status"]["openZone"] == node.split("-")[1]

    # The disk was given up for a reboot only.
    await scene.annotate_node(node, "intent", "replace")
    assert (await scene.evict("db-0"))[0] == 429

    await scene.cordon(node, False)
    assert (await scene.wait_successor(pods[0])).node_name == node
    await scene.wait_clean({})


async def test_a_mark_alone_never_takes_a_local_disk_down(scene, pods):
    await scene.guard(strategy="Rebuild", markDelay="0")
    await scene.cordon(pods[0].node_name)
    await scene.wait_reason(pods[0].node_name, "NeedsRequest")
    assert await scene.is_untouched(pods[0])


async def test_an_eviction_with_no_mark_restarts_the_pod_in_place(scene, pods):
    await scene.guard()
    assert (await scene.evict("db-0"))[0] == 429
    assert (await scene.wait_successor(pods[0])).node_name == pods[0].node_name
    await scene.wait_clean({})
    assert await scene.is_untouched(*pods[1:])


async def test_a_cordon_that_the_cache_has_missed_is_not_taken_for_a_restart(
    scene, lab, pods, proxy
):
    account = await lab.kubeconfig_of("nodeevictor-system", "nodeevictor")
    await scene.start_daemon(proxy.kubeconfig(account), watchPeriod="3s")
    await scene.guard()
    proxy.stalls = lambda call: call.path.endswith("/nodes")
    await scene.request(pods[0])
    await scene.wait_answer("db-0", 429, "NoSafeStrategy")  # once the stalled watch is replaced
    assert await scene.is_untouched(pods[0])
