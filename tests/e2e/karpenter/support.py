"""What the tests of the real Karpenter share."""

from nodeevictor.lab.objects import ZONE_LABEL


async def database(env, storage="zonal", container=None, **pod_spec):
    """Three members with a PDB, each on a node that Karpenter launches for it."""
    pod_spec = in_three_zones("db") | pod_spec
    pods = await env.stateful_set(storage=storage, container=container, pod_spec=pod_spec)
    await env.add_budget(maxUnavailable=1)
    return pods


def in_three_zones(app):
    """Without minDomains, the first node to come up would take all the pods."""
    apart = {
        "maxSkew": 1,
        "minDomains": 3,
        "topologyKey": ZONE_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}},
    }
    return {"topologySpreadConstraints": [apart]}


def nodes_of(pods):
    return [pod.node_name for pod in pods]


async def wait_drained_member(env, karpenter, pods):
    [node] = await env.until(karpenter.terminating, "Karpenter drains a node", 120)
    return next(pod for pod in pods if pod.node_name == node)
