"""Lists the pods, workloads and volumes among which the commands look for databases."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.cli.session import Session
from nodeevictor.kube import resources
from nodeevictor.kube.workloads import Workload
from nodeevictor.upgrade.live.volumes import read_volumes
from nodeevictor.upgrade.volumes import VolumeInventory


@dataclass(frozen=True)
class Inventory(VolumeInventory):
    """The pods and volumes, with the other objects among which `init` looks for databases."""

    deployments: Sequence[Workload] = ()


async def take_inventory(session: Session, namespace: str | None) -> Inventory:
    """List the inventory of one namespace, or of all if `namespace` is None."""
    found, deployments = await asyncio.gather(
        read_volumes(session.kube, namespace),
        session.list(resources.DEPLOYMENTS, Workload, namespace),
    )
    return Inventory(**vars(found), deployments=deployments)
