"""Starts a datacenter with the operator's labels, and runs statements in it."""

import contextlib
from functools import partial

from nodeevictor.drivers.cassandra import cql
from nodeevictor.drivers.cassandra.datacenter import DATACENTER_LABEL, DATACENTERS
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube.client import Json
from nodeevictor.lab import workloads
from nodeevictor.lab.cassandra import operator
from nodeevictor.lab.cassandra.image import DATA, RACK_LABEL, CassandraImage
from nodeevictor.lab.cassandra.server import DATACENTER
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.host import programs
from nodeevictor.lab.objects import ZONE_LABEL, Object, manifest
from nodeevictor.lab.tasks import cancel

IMAGE = "lab/cassandra"
RACKS = ("a", "b", "c")
"""Each has one node, in the zone of its name."""
TABLE = "shop.orders"
PATIENCE = 900
_REPLICATION = {"class": "NetworkTopologyStrategy", DATACENTER: len(RACKS)}
_SCHEMA = (
    f"CREATE KEYSPACE IF NOT EXISTS shop WITH replication = {_REPLICATION}",
    f"CREATE TABLE IF NOT EXISTS {TABLE} (id int PRIMARY KEY)",
    *(
        f"ALTER KEYSPACE system_{name} WITH replication = {_REPLICATION}"
        for name in ("auth", "distributed", "traces")
    ),
)


class CassandraCluster:
    """Three nodes, each with a copy of every keyspace. There are no passwords."""

    def __init__(self, lab: Lab, namespace: str, storage_class: str):
        self.labels = {DATACENTER_LABEL: DATACENTER}
        self.port = lab.addresses.database_port
        self._lab = lab
        self._namespace = namespace
        self._storage_class = storage_class
        self._stack = contextlib.AsyncExitStack()

    async def start(self) -> None:
        """Returns once it is healthy, and has its table."""
        lab, folder = self._lab, await programs.install(programs.CASSANDRA)
        image = CassandraImage(folder, lab.background, self.port, lab.addresses.take_port())
        lab.kubelet.images[IMAGE] = image
        await lab.install_definitions(operator.definition())
        where = DATACENTERS.api_version, operator.KIND, DATACENTER, self._namespace
        datacenter = manifest(*where, spec={"size": len(RACKS)})
        await lab.apply(datacenter, *map(self._rack, RACKS))
        reconcile = operator.Operator(lab, image, datacenter, self.labels).reconcile
        task = lab.background.spawn(lab.view.keep(reconcile), "cass-operator")
        self._stack.push_async_callback(cancel, task)
        await lab.until(self.is_whole, "Cassandra is up", PATIENCE)
        for statement in _SCHEMA:
            await lab.until(partial(self.accepts, statement, seconds=60), statement, PATIENCE)
        await lab.until(self.is_whole, "the nodes agree on the schema", PATIENCE)

    async def close(self) -> None:
        await self._stack.aclose()

    def serving(self) -> list[Object]:
        pods = self._lab.view.addressed_pods(self._namespace, self.labels).values()
        return [pod for pod in pods if pod.is_ready and not pod.is_terminating]

    async def is_whole(self) -> bool:
        """Three nodes serve, and each has the other two in its ring, and no more."""
        pods, versions = self.serving(), []
        for pod in pods if len(pods) == len(RACKS) else ():
            peers = await self.run("SELECT schema_version FROM system.peers_v2", pod=pod)
            versions += [row["schema_version"] for row in peers or ()]
        return len(versions) == len(RACKS) * (len(RACKS) - 1) and len(set(versions)) == 1

    async def accepts(self, statement: str, *, seconds: float = 5) -> bool:
        """Whether a quorum acknowledges it."""
        return await self.run(statement, cql.QUORUM, seconds=seconds) is not None

    async def run(
        self,
        statement: str,
        consistency: int = cql.ONE,
        *,
        seconds: float = 5,
        pod: Object | None = None,
    ) -> list[cql.Row] | None:
        """Through the first Ready pod that has a good answer, as with a Service. Else None."""
        for each in [pod] if pod else self.serving():
            with contextlib.suppress(DriverError):
                async with cql.connect(each.status["podIP"], self.port, seconds=seconds) as node:
                    return await node.query(statement, consistency)
        return None

    def _rack(self, rack: str) -> Json:
        # As the operator's probe, it passes once the node has joined, whatever the node holds.
        probe = {"tcpSocket": {"port": self.port}, "periodSeconds": 1, "timeoutSeconds": 10}
        made = workloads.stateful_set(
            f"{DATACENTER}-{rack}-sts",
            self._namespace,
            1,
            storage_class=self._storage_class,
            labels=self.labels | {RACK_LABEL: rack},
            container={"name": "cassandra", "image": IMAGE, "readinessProbe": probe},
            pod_spec={"nodeSelector": {ZONE_LABEL: rack}, "terminationGracePeriodSeconds": 120},
        )
        made["spec"]["template"]["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = DATA
        return made
