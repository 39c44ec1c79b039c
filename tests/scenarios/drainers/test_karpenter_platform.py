"""What the Karpenter platform refuses, and when it deletes a NodeClaim."""

import pytest

from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import NODE_POOLS, NODES
from nodeevictor.lab.drainers.node_claims import POOL_LABEL, NodeClaims
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.model.node_upgrade import PlatformSpec
from nodeevictor.platforms.contract import PlatformContext, PlatformError
from nodeevictor.platforms.registry import platform_for


def karpenter(lab, obstacles=()):
    async def why_not_clear(nodes):
        return next((f"{node} has data" for node in nodes if node in obstacles), "")

    context = PlatformContext(kube=lab.kube, name="u", uid="1", why_not_clear=why_not_clear)
    return platform_for(PlatformSpec.model_validate({"karpenter": {}}), context)


async def pool_of(lab, add_nodes):
    """Three nodes, of which the last has no NodeClaim."""
    claims = NodeClaims(lab.kube, "db", None)
    names = await add_nodes("a", "b", "c", labels={POOL_LABEL: "db"})
    for name in names[:2]:
        await claims.create(name)
    return claims, [await lab.kube.get(NODES.path(name=name), Node) for name in names]


async def test_a_node_with_no_claim_and_a_static_pool_block_an_upgrade(lab, add_nodes):
    _, nodes = await pool_of(lab, add_nodes)
    await lab.apply(manifest(NODE_POOLS.api_version, "NodePool", "db", spec={}))
    await lab.apply(manifest(NODE_POOLS.api_version, "NodePool", "web", spec={"replicas": 2}))
    assert await karpenter(lab).blockers(nodes[:2], nodes[2:]) == []

    await lab.kube.patch(NODE_POOLS.path(name="db"), {"spec": {"replicas": 0}})
    unclaimed, static = await karpenter(lab).blockers(nodes, [])
    assert unclaimed == "Karpenter has no NodeClaim for node-c-3"
    assert static.startswith("NodePool db is static")


async def test_a_claim_is_deleted_only_if_its_own_node_is_clear(lab, add_nodes):
    claims, (first, second, unclaimed) = await pool_of(lab, add_nodes)

    async def is_deleted(node):
        return (await lab.kube.get(claims.path(node.metadata.name), Object)).is_terminating

    assert await karpenter(lab, {"node-a-1"}).remove(first) == "node-a-1 has data"
    assert not await is_deleted(first)
    for _ in range(2):
        assert "ending node-a-1" in await karpenter(lab).remove(first)
    assert await is_deleted(first)
    await lab.destroy_node("node-a-1")
    assert await karpenter(lab).remove(first) == ""

    await lab.destroy_node("node-b-2")
    await lab.add_node("node-b-2", "b")  # another machine under the same name
    assert await karpenter(lab).remove(second) == ""
    assert not await is_deleted(second)
    with pytest.raises(PlatformError, match="no NodeClaim for node-c-3"):
        await karpenter(lab).remove(unclaimed)
