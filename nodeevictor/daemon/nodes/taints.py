"""Keeps new pods off the nodes that are being emptied with no drainer's mark on them."""

import asyncio
from collections.abc import Iterable

import structlog

from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.model.drain_state import Move, Strategy, TaintedNode

log = structlog.get_logger()
_RETRY_AFTER = 2.0


class Tainter:
    """The taint follows from stored state and annotations alone, so a crash cannot strand one."""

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
                    await set_taint(self._services.kube, node, present=wanted)
            except KubeError as error:
                log.warning("taint not changed", error=str(error))
                await asyncio.sleep(_RETRY_AFTER)
                self._bell.ring()

    def _wrong_nodes(self) -> dict[str, bool]:
        cluster = self._services.cluster
        if cluster.unsynced:
            return {}
        guards = self._loop.guards()
        emptying, closed = set(), set()
        for guard in guards:
            progress = guard.status_store.state.drain_state
            emptying |= self._existing(
                move
                for move in progress.moves
                if move.strategy is Strategy.EXCLUSION and move.is_active and move.is_set_up
            )
            closed |= self._existing(progress.tainted_nodes)
        # A node that waits for a retry must not keep a member from its own disk meanwhile.
        for guard in guards if closed else ():
            closed -= {m.node for m in guard.disks.without_pod() if not guard.disks.is_empty(m)}
        # Nor must an exclusion keep one from a database that is down, and may need its vote.
        for guard in guards if emptying else ():
            if guard.observation and guard.observation.blocker:
                emptying -= {m.node for m in guard.disks.without_pod() if not m.scheduled}
        wanted = closed.union(*(guard.nodes_to_taint for guard in guards))
        if not self._services.leadership.standing_down or any(
            g.status_store.state.drain_active for g in guards
        ):
            wanted |= cluster.evacuated - self._awaited()
        missing = (wanted | (emptying - cluster.drained)) - cluster.tainted_by_us
        # Until every policy has been planned, a taint may be one that it will want.
        is_known = all(g.planned and not (g.poller and g.poller.unsynced) for g in guards)
        spare = cluster.tainted_by_us - wanted - emptying
        spare -= set() if is_known else cluster.noticed_since.keys()
        return dict.fromkeys(missing, True) | dict.fromkeys(spare, False)

    def _awaited(self) -> set[str]:
        """Evacuated nodes with a member that fell by itself: it may be a copy that others need."""
        guards = self._loop.guards() if self._services.cluster.evacuated else ()
        busy = {move.node for guard in guards for move in guard.drain_state.moves}
        return {
            member.node
            for guard in guards
            for member in guard.disks.without_pod()
            if member.node and member.pod_uid and not member.scheduled
            if member.node not in busy and not guard.disks.is_empty(member)
            if not any(disk.member == member.id for disk in guard.drain_state.freed)
        }

    def _existing(self, entries: Iterable[Move | TaintedNode]) -> set[str]:
        nodes = self._services.cluster.nodes
        return {
            each.node
            for each in entries
            if (node := nodes.get(each.node)) and node.metadata.uid == each.node_uid
        }


async def set_taint(kube: Kube, name: str, *, present: bool) -> None:
    path = NODES.path(name=name)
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
