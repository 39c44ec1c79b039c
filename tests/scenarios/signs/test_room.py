"""The room that a member needs before a notice moves it."""

import asyncio

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.objects import HOSTNAME_LABEL


async def test_no_member_leaves_for_a_node_that_another_policy_will_close(env, nodes, add_nodes):
    ours = await env.stateful_set()
    pod = next(each for each in ours if each.node_name == nodes[0])
    (spare,) = await add_nodes("a")
    await env.stateful_set("other", 1, pod_spec={"nodeSelector": {HOSTNAME_LABEL: spare}})
    await env.guard(startOnNotice=True, markDelay="10s")
    other = {"kind": "StatefulSet", "name": "other"}
    await env.guard("other", workload=other, startOnNotice=True, markDelay="1h")
    notice = {"key": "node.cluster.x-k8s.io/outdated-revision", "effect": "PreferNoSchedule"}
    for node in (spare, pod.node_name):
        await env.lab.kube.patch(NODES.path(name=node), {"spec": {"taints": [notice]}})
    await asyncio.sleep(120)
    assert await env.is_untouched(pod)
    await add_nodes("a")
    await env.wait_gone(pod, timeout=400)
