"""The real Karpenter replaces nodes that have drifted or expired."""

import pytest

from nodeevictor.kube.resources import POLICIES
from tests.e2e.karpenter.support import database, nodes_of
from tests.scenarios.drainers import support
from tests.support.proposed import guard_as_proposed

DEDICATED = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}


@pytest.mark.parametrize("storage", ["zonal", "local"])
async def test_drift_replaces_each_node_once_and_one_zone_at_a_time(env, karpenter, storage):
    """On local disks each node has an anchor, for which the pool's taint leaves no other node."""
    await karpenter.add_pool(at_once=3, taints=[DEDICATED])
    pods = await database(env, storage, tolerations=[DEDICATED])
    before = await env.budgets()
    await guard_as_proposed(env, rebuild=storage == "local")

    await karpenter.drift()
    await karpenter.wait_ended(*nodes_of(pods))

    assert set(nodes_of(await env.wait_ready(3))) == set(karpenter.launched[3:])
    assert support.most_down(env, pods) == 1
    assert not (await env.daemon.metrics())["nodeevictor_bypasses_total"]
    await env.wait_clean(before)


async def test_nodes_that_expire_together_get_replacements_and_take_turns(env, karpenter):
    await karpenter.add_pool(expireAfter="45s")
    pods = await database(env)
    await karpenter.stop()  # so that it meets a tightened PDB, however slow the machine is
    await karpenter.change_pool(template={"spec": {"expireAfter": "Never"}})
    await karpenter.change_pool(disruption={"budgets": [{"nodes": "0"}]})  # expiry ignores it
    before, policy = await env.budgets(), POLICIES.path(env.namespace, "db")
    await guard_as_proposed(env)
    await env.annotate(policy, "paused", "true")
    await env.request(pods[0])
    await support.wait_budget_allows(env, 0)
    assert (await env.budget())["spec"]["maxUnavailable"] == "00%"

    await karpenter.start()
    await env.until(lambda: len(karpenter.launched) == 6, "each member has a node to go to", 120)
    assert set(karpenter.terminating()) == set(nodes_of(pods))
    assert (await env.wait_reason(pods[1].node_name, "Paused"))["drainer"] == "karpenter"
    assert await env.is_untouched(*pods)

    await env.annotate(policy, "paused", None)
    await karpenter.wait_ended(*nodes_of(pods))
    assert set(nodes_of(await env.wait_ready(3))) == set(karpenter.launched[3:])
    assert support.most_down(env, pods) == 1
    await env.wait_clean(before)
