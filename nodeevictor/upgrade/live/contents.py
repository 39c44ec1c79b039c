"""Reads the pods and local volumes that are on some nodes at this moment."""

import asyncio
from collections.abc import Collection

from nodeevictor.cluster.storage import is_node_local, nodes_of
from nodeevictor.kube import resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Compact, Identity, Pod, Volume, VolumeSpec
from nodeevictor.upgrade.contents import Contents, LocalClaim
from nodeevictor.upgrade.live.listing import list_objects
from nodeevictor.upgrade.live.volumes import read_catalog
from nodeevictor.upgrade.published import PublishedState

_LISTED_ONE_BY_ONE = 16  # nodes; for more, one list of every pod costs less


class _ClaimedSpec(VolumeSpec, frozen=True):
    claim_ref: Identity | None = None  # type: ignore[assignment]


class _VolumeStatus(Compact, frozen=True):
    phase: str = ""


class _ClaimedVolume(Compact, frozen=True):
    metadata: Identity
    spec: _ClaimedSpec = _ClaimedSpec()
    status: _VolumeStatus = _VolumeStatus()


async def read_contents(kube: Kube, published: PublishedState, nodes: Collection[str]) -> Contents:
    """Return the pods and local claims that are on the nodes now."""
    queries = [f"spec.nodeName={name}" for name in nodes]
    if len(queries) > _LISTED_ONE_BY_ONE:
        queries = ["spec.nodeName!="]
    lists = await asyncio.gather(
        *(list_objects(kube, resources.PODS, Pod, fields=q) for q in queries)
    )
    present = [published.nodes[name] for name in nodes if name in published.nodes]
    catalog = await read_catalog(kube, published.nodes.values())
    volumes, unclaimed = {}, []
    claims: list[LocalClaim] = []
    for each in await list_objects(kube, resources.VOLUMES, _ClaimedVolume):
        claim, volume = each.spec.claim_ref, Volume(metadata=each.metadata, spec=each.spec)
        is_bound = each.status.phase == "Bound"
        if claim is None:
            unclaimed.append(volume)
        elif is_bound:
            volumes[claim.namespace, claim.name] = volume
        if claim and is_node_local(volume, catalog):
            homes = (node.metadata.name for node in nodes_of(volume, present) or ())
            claims += (LocalClaim(claim.namespace, claim.name, home, is_bound) for home in homes)
    pods = [pod for found in lists for pod in found if pod.spec.node_name in nodes]
    return Contents(pods, volumes, claims, unclaimed, catalog)
