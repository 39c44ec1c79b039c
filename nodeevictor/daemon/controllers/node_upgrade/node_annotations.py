"""Keeps the annotations by which an upgrade closes its nodes, and gives each its turn."""

import contextlib
from collections.abc import Mapping

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.model import names
from nodeevictor.upgrade.live.evacuation import annotate

REMOVED: Mapping[str, None] = dict.fromkeys((names.UPGRADE, names.UPGRADE_TURN))


async def set_annotations(
    kube: Kube, cluster: Cluster, upgrade: str, wanted: Mapping[str, bool]
) -> None:
    """Make exactly these nodes the upgrade's. `wanted` says by name whether it is a node's turn.

    A node that has another upgrade's name is left to that one.
    """
    for name in sorted(cluster.upgraded.union(wanted)):
        node = cluster.nodes.get(name)
        has = annotations_of(node)
        if node is None or has.upgrade not in ("", upgrade):
            continue
        changes: Mapping[str, str | None] = REMOVED
        if name in wanted:
            changes = {names.UPGRADE: upgrade, names.UPGRADE_TURN: "true" if wanted[name] else None}
        if any(node.metadata.annotations.get(key) != value for key, value in changes.items()):
            with contextlib.suppress(NotFoundError):
                await annotate(kube, node, changes)
