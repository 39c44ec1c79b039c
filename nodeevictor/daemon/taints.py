"""Keeps a node closed to new pods while an exclusion that has outlived its drain is finished."""

import asyncio

import structlog

from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.model.progress import Strategy

log = structlog.get_logger()
_RETRY_AFTER = 2.0


class Tainter:
    """The taint follows from the stored moves alone, so a crash cannot strand one."""

    def __init__(self, services: Services, loop: Loop):
        self._services = services
        self._loop = loop
        self._bell = Bell()

    def check(self) -> None:
        if self._wrong_nodes():
            self._bell.ring()

    async def run(self) -> None:
        while True:
            await self._bell.wait()
            try:
                for node, wanted in self._wrong_nodes().items():
                    await self._set(node, present=wanted)
            except KubeError as error:
                log.warning("taint not changed", error=str(error))
                await asyncio.sleep(_RETRY_AFTER)
                self._bell.ring()

    def _wrong_nodes(self) -> dict[str, bool]:
        cluster = self._services.cluster
        if cluster.unsynced:
            return {}
        emptying = {
            move.node
            for guard in self._loop.guards()
            for move in guard.record.state.progress.moves
            if move.strategy is Strategy.EXCLUSION and move.is_active and move.is_set_up
            if (node := cluster.nodes.get(move.node)) and node.metadata.uid == move.node_uid
        }
        missing = emptying - cluster.tainted_by_us - cluster.marked_since.keys()
        return dict.fromkeys(missing, True) | dict.fromkeys(cluster.tainted_by_us - emptying, False)

    async def _set(self, name: str, *, present: bool) -> None:
        kube, path = self._services.kube, NODES.path(name=name)
        node = await kube.find(path, Json)
        if node is None:
            return
        before = node["spec"].get("taints", [])
        taints = [taint for taint in before if taint["key"] != names.EMPTYING_TAINT]
        if present != (taints != before):
            taints += [{"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}] if present else []
            # The list is replaced whole, so another writer's taint must conflict, not vanish.
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            await kube.patch(path, {"metadata": version, "spec": {"taints": taints}})
