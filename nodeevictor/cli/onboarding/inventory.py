"""Lists the pods, workloads and volumes among which the commands look for databases."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.cli.session import Session
from nodeevictor.drivers.foundationdb.resource import CLUSTERS, Cluster
from nodeevictor.kube import resources
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.kube.objects import Workload
from nodeevictor.upgrade.live.volumes import read_volumes
from nodeevictor.upgrade.volumes import VolumeInventory


@dataclass(frozen=True)
class Inventory(VolumeInventory):
    """The pods and volumes, with the other objects among which `init` looks for databases."""

    deployments: Sequence[Workload] = ()
    clusters: Sequence[Cluster] = ()


async def take_inventory(session: Session, namespace: str | None) -> Inventory:
    async def clusters() -> list[Cluster]:
        try:
            return await session.list(CLUSTERS, Cluster, namespace)
        except NotFoundError:  # the operator is not installed
            return []

    found, deployments, databases = await asyncio.gather(
        read_volumes(session.kube, namespace),
        session.list(resources.DEPLOYMENTS, Workload, namespace),
        clusters(),
    )
    return Inventory(**vars(found), deployments=deployments, clusters=databases)
