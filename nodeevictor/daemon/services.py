"""What the daemon's parts share."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.client import Kube
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.events import Events, ObjectReference
from nodeevictor.telemetry.metrics import Metrics


class Bell:
    """Wakes one waiter. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def ring(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it rang."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        rang = self._event.is_set()
        self._event.clear()
        return rang


@dataclass(frozen=True, slots=True)
class Services:
    kube: Kube
    cluster: Cluster
    settings: Settings
    clock: Clock
    events: Events
    metrics: Metrics
    credential: Credential
    replan: Bell
    leadership: Leadership
    throttle: Throttle = field(default_factory=Throttle)

    def driver_context(self, namespace: str) -> DriverContext:
        return DriverContext(self.kube, namespace, self.clock, self.cluster.each_node)

    def node_subject(self, name: str) -> ObjectReference:
        node = self.cluster.nodes.get(name)
        return ObjectReference("Node", name, node.metadata.uid if node else "")
