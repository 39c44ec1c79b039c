"""Data that stays on its node when its pod goes."""

import pytest

from nodeevictor.kube import resources


@pytest.fixture
def storage():
    return "local"


async def test_a_deleted_pods_disk_holds_the_drain_until_its_data_is_safe(env, lab, pods):
    await env.guard(strategy="Rebuild")
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        drain = await lab.drain(pods[0].node_name)
        await env.wait_reason(pods[0].node_name, "MemberDown")
        await env.delete_pod(pods[0])
        assert not (await env.wait_successor(pods[0], scheduled=False)).node_name
        refusals = drain.stderr.count("will retry")

        def is_refused_again():
            assert drain.returncode is None
            is_new = drain.stderr.count("will retry") > refusals + 1
            return is_new and "MemberDown" in drain.last_complaint

        await env.until(is_refused_again, "kubectl has asked for the Pending pod")
    assert await drain.wait(60) == 0
    assert "db-0" in (await env.wait_event("Bypassed", "DrainPolicy", "db"))["message"]
    assert (await env.daemon.metrics())["nodeevictor_bypasses_total"] == 1


async def test_disks_that_are_scaled_away_hold_until_the_database_is_whole(env, pods):
    async def scale(replicas):
        path = resources.STATEFUL_SETS.path(env.namespace, "db")
        await env.kube.patch(path, {"spec": {"replicas": replicas}})

    policy = resources.POLICIES.path(env.namespace, "db")
    await env.guard(strategy="Rebuild")
    await env.annotate(policy, "paused", "true")
    await env.request(pods[2])
    await env.wait_reason(pods[2].node_name, "Paused")
    await scale(0)
    await env.wait_gone(pods[2])
    await env.wait_ready(0)
    await env.annotate(policy, "paused", None)
    await env.wait_answer("db-2", 429, "its disk is still on")
    assert list(await env.budgets()) == ["nodeevictor-db"]
    await scale(2)
    await env.wait_answer("db-2", 404)


async def test_a_deployments_host_path_holds_though_its_successor_has_another_name(env, nodes):
    pinned = {
        "nodeSelector": {"kubernetes.io/hostname": nodes[0]},
        "volumes": [{"name": "data", "hostPath": {"path": "/data"}}],
    }
    (pod,) = await env.deployment(replicas=1, pod_spec=pinned)
    await env.guard("web", workload={"kind": "Deployment", "name": "web"}, strategy="Rebuild")
    await env.request(pod)
    await env.wait_reason(nodes[0], "LastCopy")
    await env.delete_pod(pod)
    await env.wait_answer(pod.name, 429, "its disk is still on")


async def test_a_pod_that_tolerates_the_cordon_is_evicted_once_and_explained(env, nodes):
    pods = await env.stateful_set(
        storage="local", pod_spec={"tolerations": [{"operator": "Exists"}]}
    )
    await env.guard(strategy="Rebuild")
    await env.request(pods[0])
    successor = await env.wait_successor(pods[0])
    assert (await env.wait_reason(pods[0].node_name, "PodReturns"))["phase"] == "Blocked"
    await env.wait_event("ZoneClosed", "DrainPolicy", "db")
    await env.wait_answer("db-0", 429, "PodReturns")
    assert await env.is_untouched(successor)


async def test_a_missing_pods_disk_holds_too_even_after_a_restart(env, lab, nodes):
    # Its pod is not made again, as when a StatefulSet waits for an earlier ordinal.
    pods = await env.stateful_set(storage="local")
    await env.guard(strategy="Rebuild")
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.request(pods[0])
    await env.wait_reason(pods[0].node_name, "Paused")
    await env.daemon.kill()
    options = {"propagationPolicy": "Orphan"}
    await env.kube.delete(resources.STATEFUL_SETS.path(env.namespace, "db"), options)

    async def is_orphaned():
        return not await env.kube.find(resources.STATEFUL_SETS.path(env.namespace, "db"), dict)

    await env.until(is_orphaned, "the pods have lost their owner")
    await env.delete_pod(pods[0])
    await env.daemon.start()
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_answer("db-0", 429, "does not exist")
    assert (await env.evict("db-1"))[0] == 429


async def test_a_failure_after_the_eviction_keeps_the_disk(env, lab, pods):
    await env.guard(strategy="Rebuild")
    with lab.kubelet.hold_terminating("db-0"):
        await env.request(pods[0])
        await env.wait_reason(pods[0].node_name, "Terminating")
        failure = lab.kubelet.hold_unready("db-1")
        await env.wait_ready(1)
    await env.wait_gone(pods[0])
    await env.wait_answer("db-0", 429, "MemberDown")
    failure.release()
    await env.wait_answer("db-0", 404)


async def test_a_workload_is_blocked_until_its_policy_asserts_rebuild(env, pods):
    await env.guard()
    await env.request(pods[0])
    report = await env.wait_reason(pods[0].node_name, "NoSafeStrategy")
    assert (report["phase"], "strategy: Rebuild" in report["message"]) == ("Blocked", True)
    assert await env.is_untouched(pods[0])
    await env.apply_policy(strategy="Rebuild")
    await env.wait_gone(pods[0])


async def test_a_reboot_takes_maintenance_which_ends_at_its_limit(env, lab, pods):
    node = pods[0].node_name
    await env.guard(maintenanceLimit="4s")
    await env.annotate_node(node, "intent", "reboot")
    await env.request(pods[0])
    await env.wait_answer("db-0", 404)
    assert "Maintenance" in (await env.wait_event("Evicted", "Node", node))["message"]
    await env.wait_event("MaintenanceExpired", "DrainPolicy", "db")
    assert (await env.policy())["status"]["openZone"] == node.split("-")[1]

    # The disk was given up for a reboot only.
    await env.annotate_node(node, "intent", "replace")
    assert (await env.evict("db-0"))[0] == 429

    await env.cordon(node, False)
    assert (await env.wait_successor(pods[0])).node_name == node
    await env.wait_clean({})


async def test_a_mark_alone_never_takes_a_local_disk_down(env, pods):
    await env.guard(strategy="Rebuild", markDelay="0")
    await env.cordon(pods[0].node_name)
    await env.wait_reason(pods[0].node_name, "NeedsRequest")
    assert await env.is_untouched(pods[0])


async def test_an_eviction_with_no_mark_restarts_the_pod_in_place(env, pods):
    await env.guard(strategy="Rebuild")  # the caller is unknown, so it may destroy the node
    assert (await env.evict("db-0"))[0] == 429
    successor = await env.wait_successor(pods[0])
    assert successor.node_name == pods[0].node_name
    await env.wait_answer("db-0", 429, "Withdrawn")  # a retry by name restarts nothing more
    await env.wait_clean({})
    assert await env.is_untouched(successor, *pods[1:])


async def test_a_cordon_that_the_cache_has_missed_is_not_taken_for_a_restart(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy, watchPeriod="3s")
    await env.guard()
    proxy.stalls = lambda call: call.path.endswith("/nodes")
    await env.request(pods[0])
    await env.wait_answer("db-0", 429, "NoSafeStrategy")  # once the stalled watch is replaced
    assert await env.is_untouched(pods[0])
