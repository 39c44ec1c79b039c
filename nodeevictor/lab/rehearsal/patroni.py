"""Patroni in the rehearsal."""

import asyncio
import contextlib

import asyncpg

from nodeevictor.kube.client import Json
from nodeevictor.lab import programs
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.objects import ZONE_LABEL, Object
from nodeevictor.lab.patroni import PatroniCluster, Style, Writer, sql
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_NAME = "orders"
_ZONES = ("a", "b", "c")
# At least 36 s a rebuild on any machine. The budget frees the next pod once a replacement has
# started, and kubectl asks again every 5 s.
_REBUILD_RATE = "620k"


class PatroniSubject:
    def __init__(self, lab: Lab, namespace: str):
        self._lab = lab
        # Zalando's operator sets no readiness probe by default: an empty member is Ready.
        self._cluster = PatroniCluster(
            lab, _NAME, namespace, style=Style.ZALANDO, rebuild_rate=_REBUILD_RATE
        )
        self._connections: dict[str, asyncpg.Connection] = {}
        self._exit = contextlib.AsyncExitStack()
        self.members = self._cluster.layout.replicas
        self.labels = self._cluster.labels
        self.policy: Json = {"patroni": {"cluster": _NAME}, "settle": "3s"}

    async def start(self) -> None:
        await self._cluster.start()
        # The seed then decides when the leader's turn comes.
        last = max(self._cluster.members().values(), key=self._zone_of)
        await self._cluster.switch_over(last.name)

    def client(self) -> Writer:
        return self._cluster.writer()

    async def zones_up(self) -> set[str]:
        zones = [(pod, self._zone_of(pod)) for pod in self._cluster.members().values()]
        answers = await asyncio.gather(*(self._serves(pod) for pod, _ in zones))
        return {zone for (_, zone), serves in zip(zones, answers, strict=True) if serves}

    async def close(self) -> None:
        await self._exit.aclose()

    async def _serves(self, pod: Object) -> bool:
        """PostgreSQL takes queries only once it holds a whole, consistent copy."""
        try:
            if pod.uid not in self._connections:
                connecting = self._cluster.connect(pod.name)
                self._connections[pod.uid] = await self._exit.enter_async_context(connecting)
            await self._connections[pod.uid].execute("select 1")
        except sql.FAILURES:
            # A connection that has broken may be old news, so only a new one can say no.
            return bool(self._connections.pop(pod.uid, None)) and await self._serves(pod)
        return True

    def _zone_of(self, pod: Object) -> str:
        node = self._lab.view.nodes.get(pod.node_name)
        return node.metadata.labels[ZONE_LABEL] if node else ""


def patroni(volumes: Volumes, backend: Backend | None) -> Database:
    if volumes != "local" or backend == "model":
        raise LabError("patroni is rehearsed only with --volumes local and --backend real")
    return Database(
        description="PostgreSQL with Patroni: three members, three zones, local disks",
        backend="real",
        bundles=[programs.PATRONI],
        node_zones=_ZONES,
        create=PatroniSubject,
    )
