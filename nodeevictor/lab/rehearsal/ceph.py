"""Ceph in the rehearsal."""

import contextlib
import time

from nodeevictor.kube.client import Json
from nodeevictor.lab.ceph.client import CephError
from nodeevictor.lab.ceph.cluster import CephCluster
from nodeevictor.lab.ceph.programs import require_ceph
from nodeevictor.lab.ceph.writer import Writer
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_ZONES = ("a", "b", "c")
_LOOK_EVERY = 1


class CephDatabase:
    bytes_copied = None
    members = 2 * len(_ZONES)  # a monitor and an OSD in each

    def __init__(self, lab: Lab, namespace: str, *, is_local: bool):
        self.cluster = CephCluster(lab, namespace, is_local=is_local)
        self.labels = self.cluster.labels
        self.policy: Json = self.cluster.policy
        self._exit = contextlib.AsyncExitStack()
        self._journal_read = 0
        self._down: set[str] = set()
        self._looked_at = 0.0

    async def start(self) -> None:
        await self._exit.enter_async_context(self.cluster)
        self._journal_read = len(self.cluster.operator.journal)

    def client(self) -> Writer:
        return Writer(self.cluster.client)

    async def zones_up(self) -> set[str]:
        if time.monotonic() - self._looked_at > _LOOK_EVERY:
            # The monitors are silent during an election too, so only their pods can tell.
            try:
                self._down = await self.cluster.zones_down()
            except CephError:
                self._down = self._down | self.cluster.zones_without_a_monitor()
            self._looked_at = time.monotonic()
        return set(_ZONES) - self._down

    async def news(self) -> list[str]:
        journal = self.cluster.operator.journal
        lines, self._journal_read = journal[self._journal_read :], len(journal)
        return [f"the operator {line}" for line in lines]

    async def is_whole(self) -> bool:
        return await self.cluster.is_whole()

    async def close(self) -> None:
        await self._exit.aclose()


def ceph(volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None) -> Database:
    chosen, is_local = scenario or Scenario(), volumes == "local"
    if backend not in (None, "real"):
        raise LabError("ceph is rehearsed only with --backend real")
    if chosen.chaos:
        raise LabError("--chaos is rehearsed only with --database patroni or foundationdb")
    if chosen.nodes not in (None, len(_ZONES)):
        raise LabError("ceph is rehearsed only on 3 nodes")
    if chosen.copy_time:
        raise LabError("ceph copies at its own pace, and takes no --copy-time")
    require_ceph()  # before anything is downloaded or started
    disks = "local disks" if is_local else "network volumes"
    return Database(
        description=f"Ceph: a monitor and an OSD in each of three zones, on {disks}",
        backend="real",
        bundles=[],
        node_zones=_ZONES,
        create=lambda lab, namespace: CephDatabase(lab, namespace, is_local=is_local),
    )
