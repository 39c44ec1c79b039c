"""The operator's loop, over every FoundationDBCluster of one database."""

import asyncio
import random
from collections.abc import Sequence

import structlog

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.backend import Backend
from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.layout import CLUSTERS
from nodeevictor.lab.foundationdb.operator import coordinators, groups, maintenance, removal, report
from nodeevictor.lab.foundationdb.operator.admin import Admin, Status
from nodeevictor.lab.foundationdb.operator.backoff import Backoff
from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.pods import Pods
from nodeevictor.lab.foundationdb.operator.resource import Cluster
from nodeevictor.lab.foundationdb.servers import Server, servers_of

log = structlog.get_logger()

_INTERVAL, _SHORTEST_INTERVAL = 3, 0.25
_WHILE_AWAITING_INCLUSION = 60
_CALL_TIMEOUT, _SHORTEST_CALL_TIMEOUT = 20, 0.5


class Operator:
    """Clusters take turns, which stands for the lock that real operators share."""

    def __init__(
        self, lab: Lab, namespace: str, names: Sequence[str], backend: Backend, clock: Clock
    ):
        self.admin = Admin(backend, max(_SHORTEST_CALL_TIMEOUT, _CALL_TIMEOUT / clock.speed))
        self.clusters: dict[str, Cluster] = {}
        """As last written."""
        self.status = Status({})
        """As last read."""
        self.journal: list[str] = []
        self.imposed_conditions: dict[str, set[str]] = {}
        """By group: conditions that the stand-in never finds itself, such as IncorrectPodSpec."""
        self.passes = 0
        self.turn = asyncio.Lock()
        """Whoever holds it keeps the operator from doing anything."""
        self._lab = lab
        self._paths = [CLUSTERS.path(namespace, name) for name in names]
        self._backoffs = {path: Backoff(clock) for path in self._paths}
        self._backend = backend
        self._clock = clock
        self._pods = Pods(lab)
        self._numbers = random.Random(0)
        self._connection_string = ""
        self._is_configured = False
        self._last_deletion = 0.0
        self._empty_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            async with self.turn:
                try:
                    for path in self._paths:
                        await self._reconcile(path)
                    if not self._is_configured:
                        await self._create_database()
                    self.passes += 1
                except KubeError as error:
                    log.debug("stand-in will try again", error=str(error))
            await asyncio.sleep(max(_SHORTEST_INTERVAL, _INTERVAL / self._clock.speed))

    async def _reconcile(self, path: str) -> None:
        body = await self._lab.kube.find(path, Json)
        if not body or body["spec"].get("skip"):
            return
        if self._is_configured:
            self.status = await self.admin.status()
            self._publish(self.status.cluster.get("connection_string", self._connection_string))
        backoff = self._backoffs[path]
        if backoff.is_asleep(body, self._lab.view):
            return
        cluster = Cluster(body)
        this = Pass(
            cluster, self.status, self._lab.view, self.admin, self._clock, self.journal.append
        )
        groups.observe(this, self.imposed_conditions)
        groups.mark_listed(this)
        groups.mark_failed(this)
        groups.add_missing(this, self._numbers)
        await self._write_status(path, this)
        await self._pods.create_missing(this)
        await maintenance.check(this)
        excluded = {group.id for group in await removal.exclude(this)}
        if has_changed := await coordinators.change_if_unfit(this, excluded):
            groups.outdate_config(this)
            await self._write_status(path, this)
        if has_changed or excluded:
            return  # either may have caused a recovery, which the status in hand does not show
        if removal.is_too_soon(this):
            backoff.fail()  # the real one reports this wait as an error
            return
        await removal.confirm(this, self._empty_since)
        await removal.include(this)
        await self._write_status(path, this)
        for group in removal.due_for_deletion(this, self._last_deletion):
            await self._pods.delete(cluster, group)
            self._last_deletion = self._clock.now()
            this.note(f"deletes {group.id}")
        marked = [group for group in cluster.groups if group.is_marked]
        is_done = marked and all(group.is_excluded for group in marked)
        backoff.succeed(delay=_WHILE_AWAITING_INCLUSION if is_done else 0)

    async def _write_status(self, path: str, this: Pass) -> None:
        status = report.status_of(this, self._connection_string, is_configured=self._is_configured)
        if status != this.cluster.status:
            await self._lab.kube.call(
                "PATCH",
                f"{path}/status",
                body=[{"op": "add", "path": "/status", "value": status}],
                params={"fieldValidation": "Strict", "fieldManager": "fdb-kubernetes-operator"},
                content_type="application/json-patch+json",
            )
            this.cluster.status = status
        self.clusters[this.cluster.name] = this.cluster

    async def _create_database(self) -> None:
        if len(self.clusters) < len(self._paths) or not (servers := self._servers_if_all_run()):
            return
        first = next(iter(self.clusters.values()))
        if not self._connection_string:
            if not (chosen := coordinators.choose(servers, first.mode)):
                needed = first.mode.coordinators
                raise LabError(f"{first.mode.name} needs pods with volumes in {needed} zones")
            self._publish(f"{first.name.replace('-', '_')}:lab@{','.join(chosen)}")
        self._is_configured = (
            await self.admin.run(f"configure new {first.mode.name} ssd")
            # A call that timed out may have had its effect.
            or (await self.admin.status()).is_available
        )

    def _servers_if_all_run(self) -> list[Server]:
        servers: list[Server] = []
        for cluster in self.clusters.values():
            for group in cluster.groups:
                pod = self._lab.view.pods.get(cluster.pod_name(group), cluster.namespace)
                if not pod or not pod.is_ready:
                    return []
                servers += servers_of(pod, pod.status["podIP"], self._lab.view)
        return servers

    def _publish(self, connection_string: str) -> None:
        if connection_string != self._connection_string:
            self._connection_string = connection_string
            self._backend.publish(connection_string)
