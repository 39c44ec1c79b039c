"""A group of like machines, for a drainer to work on."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence

from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.resources import NODES
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.tasks import despite_outages


class NodeGroup:
    """`create` adds one node for each entry of `zones`."""

    def __init__(self, lab: Lab, name: str, zones: Sequence[str]):
        self.lab = lab
        self.name = name
        self.zones = zones
        self.nodes: dict[str, str] = {}
        """The zone of each node, by name."""
        self._labels: dict[str, str] = {}
        self._provider_id: Callable[[str, str], str] | None = None
        self._serial = itertools.count(1)

    async def create(self) -> None:
        for zone in self.zones:
            await self.add(zone)

    async def add(self, zone: str) -> str:
        name = f"{self.name}-{zone}-{next(self._serial)}"
        try:
            await despite_outages(lambda: self.lab.add_node(name, zone, labels=self._labels))
        except ConflictError:  # the answer to an earlier try was lost
            await despite_outages(lambda: self.lab.adopt_node(name))
        self.nodes[name] = zone
        await self._identify(name)
        return name

    async def label(self, labels: Mapping[str, str]) -> None:
        """Every node, and those to come."""
        self._labels |= labels
        for node in self.nodes:
            await self.lab.kube.patch(NODES.path(name=node), {"metadata": {"labels": labels}})

    async def identify(self, provider_id: Callable[[str, str], str]) -> None:
        """Gives every node, and those to come, the provider ID of its name and its zone."""
        self._provider_id = provider_id
        for node in self.nodes:
            await self._identify(node)

    async def _identify(self, node: str) -> None:
        if self._provider_id:
            change = {"spec": {"providerID": self._provider_id(node, self.nodes[node])}}
            await despite_outages(lambda: self.lab.kube.patch(NODES.path(name=node), change))

    async def destroy(self, node: str) -> None:
        await despite_outages(lambda: self.lab.destroy_node(node))
        del self.nodes[node]

    async def reboot(self, node: str, seconds: float) -> None:
        """Its processes die, and its disks and its Node stay."""
        await self.lab.shut_down_node(node)
        await asyncio.sleep(seconds)
        await self.lab.boot_node(node)
