"""The incidents that NodeDrains have on record.

Unlike those in a replica's memory, they outlast a crash, and name the user who forced a release.
"""

import contextlib
from collections.abc import Iterable, Iterator

import structlog
from pydantic import ValidationError

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import NodeDrain
from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.model.node_drain import Incident, NodeDrainStatus

log = structlog.get_logger()


class StoredIncidents:
    """The incidents as last read, each with its node. A failed read stops no notification."""

    def __init__(self, kube: Kube):
        self._kube = kube
        self._by_node: dict[str, list[Incident]] = {}

    def __iter__(self) -> Iterator[tuple[str, Incident]]:
        return ((node, each) for node, incidents in self._by_node.items() for each in incidents)

    async def read(self, nodes: Iterable[str] | None = None) -> None:
        """Read the NodeDrains of these nodes, or by default all."""
        try:
            if nodes is None:
                self._keep(await self._kube.list_all(NODE_DRAINS.path(), NodeDrain))
            for node in nodes or ():
                if report := await self._kube.find(NODE_DRAINS.path(name=node), NodeDrain):
                    self._keep([report])
        except KubeError as error:
            log.warning("NodeDrains not read for notifications", error=str(error))

    def _keep(self, reports: Iterable[NodeDrain]) -> None:
        for report in reports:
            if report.status.get("incidents"):
                with contextlib.suppress(ValidationError):
                    status = NodeDrainStatus.model_validate(report.status, extra="ignore")
                    self._by_node[report.metadata.name] = status.incidents or []
