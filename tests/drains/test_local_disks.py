"""Data that stays on its node when its pod goes."""

import pytest

from nodeevictor.kube import resources


@pytest.fixture
def storage():
    return "local"


async def test_a_deleted_pods_disk_holds_the_drain_until_its_data_is_safe(scene, lab, pods):
    await scene.guard(strategy="Rebuild")
    with lab.kubelet.hold_unready("db-1"):
        await scene.wait_ready(2)
        drain = await lab.drain(pods[0].node_name)
        await scene.wait_reason(pods[0].node_name, "MemberDown")
        await scene.delete_pod(pods[0])
        assert not (await scene.wait_successor(pods[0], scheduled=False)).node_name
        refusals = drain.stderr.count("will retry")

        def is_refused_again():
            assert drain.returncode is None
            is_new = drain.stderr.count("will retry") > refusals + 1
            return is_new and "MemberDown" in drain.last_complaint

        await scene.until(is_refused_again, "kubectl has asked for the Pending pod")
    assert await drain.wait(60) == 0
    assert "db-0" in (await scene.wait_event("Bypassed", "DrainPolicy", "db"))["message"]
    assert (await scene.daemon.metrics())["nodeevictor_bypasses_total"] == 1


async def test_disks_that_are_scaled_away_hold_until_the_database_is_whole(scene, pods):
    async def scale(replicas):
        path = resources.STATEFUL_SETS.path(scene.namespace, "db")
        await scene.kube.patch(path, {"spec": {"replicas": replicas}})

    policy = resources.POLICIES.path(scene.namespace, "db")
    await scene.guard(strategy="Rebuild")
    await scene.annotate(policy, "paused", "true")
    await scene.request(pods[2])
    await scene.wait_reason(pods[2].node_name, "Paused")
    await scale(0)
    await scene.wait_gone(pods[2])
    await scene.wait_ready(0)
    await scene.annotate(policy, "paused", None)
    await scene.wait_answer("db-2", 429, "left its disk")
    assert list(await scene.budgets()) == ["nodeevictor-db"]
    await scale(2)
    await scene.wait_answer("db-2", 404)


async def test_a_deployments_host_path_holds_though_its_successor_has_another_name(scene, nodes):
    pinned = {
        "nodeSelector": {"kubernetes.io/hostname": nodes[0]},
        "volumes": [{"name": "data", "hostPath": {"path": "/data"}}],
    }
    (pod,) = await scene.deployment(replicas=1, pod_spec=pinned)
    await scene.guard("web", workload={"kind": "Deployment", "name": "web"}, strategy="Rebuild")
    await scene.request(pod)
    await scene.wait_reason(nodes[0], "LastCopy")
    await scene.delete_pod(pod)
    await scene.wait_answer(pod.name, 429, "left its disk")


async def test_a_pod_that_tolerates_the_cordon_is_evicted_once_and_explained(scene, nodes):
    pods = await scene.stateful_set(
        storage="local", pod_spec={"tolerations": [{"operator": "Exists"}]}
    )
    await scene.guard(strategy="Rebuild")
    await scene.request(pods[0])
    successor = await scene.wait_successor(pods[0])
    assert (await scene.wait_reason(pods[0].node_name, "PodReturns"))["phase"] == "Blocked"
    await scene.wait_event("ZoneClosed", "DrainPolicy", "db")
    await scene.wait_answer("db-0", 429, "PodReturns")
    assert await scene.is_untouched(successor)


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
    await scene.guard(strategy="Rebuild")  # the caller is unknown, so it may destroy the node
    assert (await scene.evict("db-0"))[0] == 429
    successor = await scene.wait_successor(pods[0])
    assert successor.node_name == pods[0].node_name
    await scene.wait_answer("db-0", 429, "Withdrawn")  # a retry by name restarts nothing more
    await scene.wait_clean({})
    assert await scene.is_untouched(successor, *pods[1:])


async def test_a_cordon_that_the_cache_has_missed_is_not_taken_for_a_restart(
    scene, lab, pods, proxy
):
    await scene.start_daemon_behind(proxy, watchPeriod="3s")
    await scene.guard()
    proxy.stalls = lambda call: call.path.endswith("/nodes")
    await scene.request(pods[0])
    await scene.wait_answer("db-0", 429, "NoSafeStrategy")  # once the stalled watch is replaced
    assert await scene.is_untouched(pods[0])
