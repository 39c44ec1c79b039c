"""Patroni in the rehearsal."""

import asyncio
import contextlib

import asyncpg

from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import programs
from nodeevictor.lab.objects import ZONE_LABEL, Object
from nodeevictor.lab.patroni import PatroniCluster, Style, Writer, sql
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_NAME = "orders"
_ZONES = ("a", "b", "c")
# At least 36 s a rebuild on any machine. The budget frees the next pod once a replacement has
# started, and kubectl asks again every 5 s.
_REBUILD_SECONDS = 36
_KILOBYTES_TO_REBUILD = 22_320
_SLOWEST_RATE = 32  # that pg_basebackup takes, in kilobytes a second


class PatroniDatabase:
    bytes_copied = None

    def __init__(self, lab: Lab, namespace: str, scenario: Scenario):
        self._lab = lab
        rate = int(_KILOBYTES_TO_REBUILD / (scenario.copy_time or _REBUILD_SECONDS))
        # Zalando's operator sets no readiness probe by default: an empty member is Ready.
        self.cluster = PatroniCluster(
            lab,
            _NAME,
            namespace,
            style=Style.ZALANDO,
            rebuild_rate=f"{rate}k",
            synchronous=scenario.chaos,  # which promises to keep every row through a failover
        )
        self._connections: dict[str, asyncpg.Connection] = {}
        self._exit = contextlib.AsyncExitStack()
        self.members = self.cluster.layout.replicas
        self.labels = self.cluster.labels
        self.policy: Json = {"patroni": {"cluster": _NAME}}
        if scenario.evacuate:
            self.policy["deleteClaims"] = True

    async def start(self) -> None:
        await self.cluster.start()
        if self.cluster.layout.synchronous:
            return  # only the standby that Patroni has picked could take over
        # The seed then decides when the leader's turn comes.
        last = max(self.cluster.members().values(), key=self._zone_of)
        await self.cluster.switch_over(last.name)

    def client(self) -> Writer:
        return self.cluster.writer()

    async def zones_up(self) -> set[str]:
        zones = [(pod, self._zone_of(pod)) for pod in self.cluster.members().values()]
        answers = await asyncio.gather(*(self._serves(pod) for pod, _ in zones))
        return {zone for (_, zone), serves in zip(zones, answers, strict=True) if serves}

    async def is_whole(self) -> bool:
        return await self.cluster.is_healthy()

    async def close(self) -> None:
        await self._exit.aclose()

    async def _serves(self, pod: Object) -> bool:
        """PostgreSQL takes queries only once it holds a whole, consistent copy."""
        try:
            if pod.uid not in self._connections:
                connecting = self.cluster.connect(pod.name)
                self._connections[pod.uid] = await self._exit.enter_async_context(connecting)
            await self._connections[pod.uid].execute("select 1")
        except sql.FAILURES:
            # A connection that has broken may be old news, so only a new one can say no.
            return bool(self._connections.pop(pod.uid, None)) and await self._serves(pod)
        return True

    def _zone_of(self, pod: Object) -> str:
        node = self._lab.view.nodes.get(pod.node_name)
        return node.metadata.labels[ZONE_LABEL] if node else ""


def patroni(
    volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None
) -> Database:
    chosen = scenario or Scenario()
    if volumes != "local" or backend not in (None, "real"):
        raise LabError("patroni is rehearsed only with --volumes local and --backend real")
    if chosen.nodes not in (None, len(_ZONES)):
        raise LabError("patroni is rehearsed only on 3 nodes")
    if (chosen.copy_time or 0) > (longest := _KILOBYTES_TO_REBUILD // _SLOWEST_RATE):
        raise LabError(f"patroni cannot be slowed to a --copy-time of more than {longest} s")
    return Database(
        description="PostgreSQL with Patroni: three members, three zones, local disks",
        backend="real",
        bundles=[programs.PATRONI],
        node_zones=_ZONES,
        create=lambda lab, namespace: PatroniDatabase(lab, namespace, chosen),
    )
