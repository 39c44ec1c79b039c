"""Reads the volumes of a cluster, and the claims and pods that use them."""

import asyncio
from collections.abc import Iterable

from nodeevictor.cluster.durability import Catalog
from nodeevictor.kube import resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import CsiDriver, Node, StorageClass, Volume
from nodeevictor.kube.workloads import Workload
from nodeevictor.upgrade.live.listing import list_objects
from nodeevictor.upgrade.published import PublishedState
from nodeevictor.upgrade.unguarded import UnguardedClaim, find_unguarded
from nodeevictor.upgrade.volumes import ListedClaim, ListedPod, VolumeInventory


async def read_catalog(kube: Kube, nodes: Iterable[Node] | None = None) -> Catalog:
    """Return the cluster's StorageClasses and CSI drivers, by which volumes are classified.

    `nodes` are all of the cluster's nodes, if they have been listed already.
    """
    classes, drivers = await asyncio.gather(
        list_objects(kube, resources.STORAGE_CLASSES, StorageClass),
        list_objects(kube, resources.CSI_DRIVERS, CsiDriver),
    )
    nodes = await list_objects(kube, resources.NODES, Node) if nodes is None else nodes
    return Catalog.of(classes, drivers, nodes)


async def read_volumes(kube: Kube, namespace: str | None = None) -> VolumeInventory:
    """Return the pods, StatefulSets, claims and bound volumes of one namespace, or of all."""
    pods, sets, claims, volumes = await asyncio.gather(
        list_objects(kube, resources.PODS, ListedPod, namespace),
        list_objects(kube, resources.STATEFUL_SETS, Workload, namespace),
        list_objects(kube, resources.CLAIMS, ListedClaim, namespace),
        list_objects(kube, resources.VOLUMES, Volume),
    )
    by_name = {volume.metadata.name: volume for volume in volumes}
    by_key = {(claim.metadata.namespace, claim.metadata.name): claim for claim in claims}
    bound = {
        key: by_name[claim.spec.volume_name]
        for key, claim in by_key.items()
        if claim.spec.volume_name in by_name
    }
    catalog = await read_catalog(kube)
    return VolumeInventory(pods, sets, volumes=bound, claims=by_key, catalog=catalog)


async def read_unguarded(kube: Kube, published: PublishedState) -> list[UnguardedClaim]:
    """Return the local claims that no policy guards. `published` must cover every namespace."""
    return find_unguarded(await read_volumes(kube), published.policies, published.nodes.values())
