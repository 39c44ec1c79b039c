"""The real controllers roll a database out, at rest and in mid-drain."""

import pytest

from nodeevictor.kube.resources import DEPLOYMENTS, STATEFUL_SETS
from nodeevictor.lab import workloads
from tests.e2e.deletes import support
from tests.scenarios.drainers.support import most_down
from tests.support.proposed import guard_as_proposed


async def test_a_rollout_waits_in_mid_drain_and_then_finishes(env, pods):
    await guard_as_proposed(env)
    hold = await support.take_zone_down(env, pods[0])
    await env.kube.patch(STATEFUL_SETS.path(env.namespace, "db"), support.NEW_TEMPLATE)
    await support.wait_refusals(env, 5)
    assert await env.is_untouched(*pods[1:])

    hold.release()
    await support.wait_rolled_out(env, "statefulset/db")
    assert most_down(env, pods) == 1
    await env.wait_clean({})


@pytest.mark.parametrize("storage", ["local"])
@pytest.mark.parametrize("is_down", [False, True], ids=["daemon up", "daemon down"])
async def test_at_rest_a_rollout_and_a_person_are_never_refused(lab, env, pods, is_down):
    await guard_as_proposed(env)
    if is_down:
        await env.daemon.kill()
    await env.kube.patch(STATEFUL_SETS.path(env.namespace, "db"), support.NEW_TEMPLATE)
    await support.wait_rolled_out(env, "statefulset/db")
    updated = await env.wait_ready(3)
    assert not {pod.uid for pod in pods} & {pod.uid for pod in updated}
    # kubectl's own wait can take a successor for the pod that it has deleted.
    await lab.kubectl("-n", env.namespace, "delete", "pods", "--all", "--wait=false")
    for pod in updated:
        await env.wait_gone(pod)
    await env.wait_ready(3)
    assert is_down or not await support.refusals(env)


async def test_a_deployment_that_is_recreated_in_mid_drain_comes_back(lab, env, nodes, add_nodes):
    """It makes no pod until all the old ones have gone, so a refusal would last for ever."""
    recreated = workloads.deployment("db", env.namespace, 3)
    recreated["spec"]["strategy"] = {"type": "Recreate"}
    await lab.apply(recreated)
    pods = await env.wait_ready(3)
    await add_nodes("a", "b", "c")
    await env.apply_policy(workload={"kind": "Deployment", "name": "db"})
    await env.wait_guarded()
    await env.cordon(pods[0].node_name)
    await env.wait_reason(pods[0].node_name, "MarkDelay")

    await env.kube.patch(DEPLOYMENTS.path(env.namespace, "db"), support.NEW_TEMPLATE)
    await support.wait_rolled_out(env, "deployment/db")
    assert not await support.refusals(env)
