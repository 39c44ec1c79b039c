"""A managed node group, which upgrades its nodes by replacing them."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.kubectl import Kubectl


@dataclass(frozen=True, slots=True)
class Upgrade:
    nodes: tuple[str, ...]
    """The old nodes, in the order chosen for them."""
    replaced: tuple[str, ...]
    failure: str | None


class NodeGroup:
    """One node for each entry of `zones`. `deadline` is the time that one node's drain may take."""

    def __init__(self, lab: Lab, name: str, zones: Sequence[str], *, deadline: float = 900):
        self.nodes: dict[str, str] = {}
        """The zone of each node, by name."""
        self.drain: Kubectl | None = None
        """The drain that is running."""
        self._lab = lab
        self._name = name
        self._zones = zones
        self._deadline = deadline
        self._serial = itertools.count(1)

    async def create(self) -> None:
        for zone in self._zones:
            await self._add(zone)

    async def upgrade(self, seed: int, report: Callable[[str], None] = lambda _: None) -> Upgrade:
        """Stops at the first drain that fails or is late, leaving the other old nodes cordoned."""
        old = list(self.nodes)
        new = [await self._add(self.nodes[node]) for node in old]
        for node in old:
            await self._lab.kube.patch(NODES.path(name=node), {"spec": {"unschedulable": True}})
        report(f"added {', '.join(new)}; cordoned {', '.join(old)}")
        random.Random(seed).shuffle(old)
        for done, node in enumerate(old):
            report(f"draining {node}")
            if failure := await self._drain(node):
                report(failure)
                return Upgrade(tuple(old), tuple(old[:done]), failure)
            await self._lab.destroy_node(node)
            del self.nodes[node]
            report(f"destroyed {node} and its disk")
        return Upgrade(tuple(old), tuple(old), None)

    async def _add(self, zone: str) -> str:
        name = f"{self._name}-{zone}-{next(self._serial)}"
        await self._lab.add_node(name, zone)
        self.nodes[name] = zone
        return name

    async def _drain(self, node: str) -> str | None:
        """Why it failed, if it did."""
        drain = self.drain = await self._lab.drain(node)
        try:
            await self._lab.until(lambda: drain.returncode is not None, node, self._deadline)
        except WaitTimeoutError:
            outcome = f"was not drained within {self._deadline:g} s"
        else:
            if drain.returncode == 0:
                return None
            outcome = "could not be drained"
        finally:
            self.drain = None
            await drain.kill()
        return f"{node} {outcome}: {drain.last_complaint or 'its pods did not stop'}"
