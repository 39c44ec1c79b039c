"""Reads the pods and local volumes that are on some nodes at this moment."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence

from nodeevictor.cluster.storage import is_node_local, nodes_of
from nodeevictor.kube import resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Compact, Identity, Node, Pod, Volume, VolumeSpec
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


class _NodeIndex:
    """Nodes by their labels, so that no volume has to be tried against all of them."""

    def __init__(self, nodes: Sequence[Node]):
        self._nodes = nodes
        self._by_label: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in nodes:
            for label in node.metadata.labels.items():
                self._by_label[label].append(node)

    def near(self, volume: Volume) -> Sequence[Node]:
        """Return some nodes that include all those which can reach the volume."""
        terms = volume.spec.node_terms
        for each in terms[0].match_expressions if len(terms) == 1 else ():
            if each.operator == "In" and len(each.values) == 1:
                return self._by_label.get((each.key, each.values[0]), ())
        return self._nodes


async def read_contents(kube: Kube, published: PublishedState, nodes: Collection[str]) -> Contents:
    """Return the pods and local claims that are on the nodes now."""
    queries = [f"spec.nodeName={name}" for name in nodes]
    if len(queries) > _LISTED_ONE_BY_ONE:
        queries = ["spec.nodeName!="]
    lists = await asyncio.gather(
        *(list_objects(kube, resources.PODS, Pod, fields=q) for q in queries)
    )
    present = _NodeIndex([published.nodes[name] for name in nodes if name in published.nodes])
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
            homes = (node.metadata.name for node in nodes_of(volume, present.near(volume)) or ())
            claims += (LocalClaim(claim.namespace, claim.name, home, is_bound) for home in homes)
    wanted = set(nodes)
    pods = [pod for found in lists for pod in found if pod.spec.node_name in wanted]
    return Contents(pods, volumes, claims, unclaimed, catalog)
