"""What the tests of the real Karpenter share."""

from nodeevictor.lab.objects import ZONE_LABEL

# Without minDomains, the first node to come up would take all three.
_APART = {
    "maxSkew": 1,
    "minDomains": 3,
    "topologyKey": ZONE_LABEL,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "db"}},
}


async def database(env, storage="zonal", **pod_spec):
    """Three members with a PDB, each on a node that Karpenter launches for it."""
    pods = await env.stateful_set(
        storage=storage, pod_spec={"topologySpreadConstraints": [_APART], **pod_spec}
    )
    await env.add_budget(maxUnavailable=1)
    return pods


def nodes_of(pods):
    return [pod.node_name for pod in pods]
