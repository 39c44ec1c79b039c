"""Reads Karpenter's NodeClaims and NodePools, for their grace periods."""

from typing import TypeVar

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.resources import NODE_CLAIMS, NODE_POOLS, Resource
from nodeevictor.upgrade.karpenter import Claim, GracePeriods, Pool
from nodeevictor.upgrade.live.listing import list_objects

T = TypeVar("T")


async def read_grace_periods(kube: Kube) -> GracePeriods:
    """Return Karpenter's NodeClaims and NodePools, which are none if it is not installed."""
    claims, unread_claims = await _list(kube, NODE_CLAIMS, Claim)
    pools, unread_pools = await _list(kube, NODE_POOLS, Pool)
    return GracePeriods(
        {claim.status.node_name: claim for claim in claims},
        {pool.metadata.name: pool for pool in pools},
        unread_claims,
        unread_pools,
    )


async def _list(kube: Kube, resource: Resource, shape: type[T]) -> tuple[list[T], str]:
    try:
        return await list_objects(kube, resource, shape), ""
    except ApiError as error:
        if error.code == 404:  # Karpenter is not installed
            return [], ""
        if error.code == 403:
            return [], f"you may not list {resource.plural}, which show how long Karpenter waits"
        raise
