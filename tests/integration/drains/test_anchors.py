"""Anchor pods under the real admission plug-ins and the real scheduler."""

import contextlib

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.resources import Resource
from nodeevictor.lab.objects import manifest
from tests.scenarios.test_anchors import scale, wait_anchors
from tests.support.drain_env import SYSTEM

LIMIT_RANGES, QUOTAS = Resource("v1", "limitranges"), Resource("v1", "resourcequotas")
RESTRICTED = "pod-security.kubernetes.io/enforce"


@pytest.fixture
def storage():
    return "local"


@contextlib.asynccontextmanager
async def created(env, resource, kind, namespace, spec):
    await env.kube.create(resource.path(namespace), manifest("v1", kind, "limit", spec=spec))
    try:
        yield
    finally:
        await env.kube.delete(resource.path(namespace, "limit"))


@contextlib.asynccontextmanager
async def pod_quota(env, namespace, count):
    """With the status that the quota controller, which the lab does not run, would give it."""
    hard = {"pods": str(count)}
    async with created(env, QUOTAS, "ResourceQuota", namespace, {"hard": hard}):
        status = {"status": {"hard": hard, "used": {"pods": "0"}}}
        await env.kube.patch(QUOTAS.path(namespace, "limit", "status"), status)
        yield


async def test_an_anchor_holds_a_stopped_database_under_the_strictest_rules(env, lab, nodes):
    (pod,) = await env.stateful_set(replicas=1, storage="local")
    home, least = resources.NAMESPACES.path(name=SYSTEM), {"min": {"memory": "64Mi"}}
    await env.kube.patch(home, {"metadata": {"labels": {RESTRICTED: "restricted"}}})
    limits = {"limits": [{"type": "Container", **least}]}
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(
            env.kube.patch, home, {"metadata": {"labels": {RESTRICTED: None}}}
        )
        await stack.enter_async_context(created(env, LIMIT_RANGES, "LimitRange", SYSTEM, limits))
        await stack.enter_async_context(pod_quota(env, env.namespace, 0))
        await env.guard()
        await scale(env, 0)
        (anchor,) = await wait_anchors(env, pod.node_name)
        drain = await lab.drain(pod.node_name)
        await env.until(lambda: "NoSafeStrategy" in drain.stderr, "kubectl is held by the anchor")
        assert await env.is_untouched(anchor)


async def test_a_policy_whose_anchors_are_refused_is_not_guarded(env, pods):
    async with pod_quota(env, SYSTEM, 2):
        await env.apply_policy()
        await env.start_daemon()
        condition = await env.wait_condition("Guarded", "False", reason="AnchorFailed")
        assert "exceeded quota" in condition["message"]
    await env.wait_condition("Guarded", "True")


async def test_an_anchor_makes_room_for_its_member_on_a_node_at_its_pod_limit(env, nodes):
    (pod,) = await env.stateful_set(replicas=1, storage="local")
    await env.guard()
    await scale(env, 0)
    anchor = await env.anchor_on(pod.node_name)
    status = {"status": {"allocatable": {"pods": "1"}}}
    await env.kube.patch(resources.NODES.path(name=pod.node_name, subresource="status"), status)
    await scale(env, 1)
    await env.wait_gone(anchor)
    assert [each.node_name for each in await env.wait_ready(1)] == [pod.node_name]
