"""Reads what the cluster says of its storage, from which a volume's kind is concluded."""

import asyncio
from collections.abc import Iterable

from nodeevictor.cli.session import Session
from nodeevictor.cluster.durability import Catalog
from nodeevictor.kube import resources
from nodeevictor.kube.objects import CsiDriver, Node, StorageClass


async def read_catalog(session: Session, nodes: Iterable[Node] | None = None) -> Catalog:
    """`nodes` are all of the cluster's, if they have been listed already."""
    classes, drivers = await asyncio.gather(
        session.list(resources.STORAGE_CLASSES, StorageClass),
        session.list(resources.CSI_DRIVERS, CsiDriver),
    )
    nodes = await session.list(resources.NODES, Node) if nodes is None else nodes
    return Catalog.of(classes, drivers, nodes)
