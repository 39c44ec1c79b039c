"""Kubernetes' own deleters in mid-drain, under their own accounts. None may get stuck."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab import workloads
from nodeevictor.lab.drainers.client import Client
from nodeevictor.lab.objects import HOSTNAME_LABEL, Object, manifest
from tests.e2e.deletes import support
from tests.scenarios.drainers.support import most_down
from tests.support.proposed import guard_as_proposed

with_and_without_the_daemon = pytest.mark.parametrize(
    "is_down", [False, True], ids=["daemon up", "daemon down"]
)


@pytest.mark.parametrize("storage", ["local"])
@with_and_without_the_daemon
async def test_the_member_of_a_lost_node_is_collected_and_made_again(lab, env, pods, is_down):
    held, lost, _ = pods
    lab.cleaner.collects_pods = False
    await guard_as_proposed(env)
    await support.start_a_drain_that_is_held(env, held)
    anchor = await env.anchor_on(lost.node_name)
    if is_down:
        await support.kill_daemon_in_mid_drain(env, held)

    await lab.destroy_node(lost.node_name)
    for pod in (lost, anchor):
        await env.wait_gone(pod, timeout=180)  # the collector waits for about a minute
    await env.wait_successor(lost, scheduled=False)
    if is_down:
        await env.daemon.start()  # until then its claim is held, as any other is
    await env.wait_ready(3)
    assert await env.is_untouched(held)


@pytest.mark.parametrize("storage", ["local"])
@with_and_without_the_daemon
async def test_a_deleted_namespace_goes_and_frees_its_nodes(lab, env, pods, is_down):
    async def has_no_claims():
        return not await env.kube.list_all(resources.CLAIMS.path(env.namespace), Object)

    async def has_gone():
        return not await env.kube.find(path, Object)

    path = resources.NAMESPACES.path(name=env.namespace)
    await guard_as_proposed(env)
    await support.start_a_drain_that_is_held(env, pods[0])
    if is_down:
        await support.kill_daemon_in_mid_drain(env, pods[0])

    await env.kube.delete(path)
    await env.until(has_no_claims, "the pods and their claims have gone", 120)
    if is_down:
        await env.daemon.start()  # which alone removes the policy's finalizer
    await env.until(has_gone, "the namespace has gone", 180)
    await support.wait_no_anchors(env)
    assert await (await lab.drain(pods[0].node_name)).wait(60) == 0


@with_and_without_the_daemon
async def test_taint_eviction_passes_since_it_would_never_try_again(lab, env, pods, is_down):
    await guard_as_proposed(env)
    hold = await support.take_zone_down(env, pods[0])
    if is_down:
        await support.kill_daemon_in_mid_drain(env, pods[0])
    await Client(env.kube).taint(pods[1].node_name, {"key": "broken", "effect": "NoExecute"})
    assert (await env.wait_successor(pods[1])).node_name != pods[1].node_name
    hold.release()
    await env.wait_ready(3)


async def test_preemption_waits_for_the_zone_that_is_down_and_then_succeeds(lab, env, add_nodes):
    whole_node = {"resources": {"requests": {"cpu": "2"}}}
    await add_nodes("a", "b", "c", allocatable={"cpu": "2"})
    pods = await env.stateful_set(container=whole_node)
    await add_nodes("a", "b", "c", allocatable={"cpu": "2"})
    await guard_as_proposed(env)
    hold = await support.take_zone_down(env, pods[0])

    urgent = {"priorityClassName": "urgent", "nodeSelector": {HOSTNAME_LABEL: pods[1].node_name}}
    await lab.apply(
        manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000),
        workloads.deployment("web", env.namespace, 1, container=whole_node, pod_spec=urgent),
    )
    await support.wait_refusals(env, 3)
    assert await env.is_untouched(*pods[1:])

    hold.release()
    await env.wait_ready(1, "web")
    await env.wait_ready(3)
    assert most_down(env, pods) == 1
