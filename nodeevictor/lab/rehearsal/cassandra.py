"""Cassandra in the rehearsal."""

import time

from nodeevictor.kube.client import Json
from nodeevictor.lab.cassandra.cluster import PATIENCE, RACKS, CassandraCluster
from nodeevictor.lab.cassandra.image import RACK_LABEL
from nodeevictor.lab.cassandra.server import DATACENTER
from nodeevictor.lab.cassandra.writer import Writer
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import programs
from nodeevictor.lab.machines import volumes as storage_classes
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_LOOK_EVERY = 2.0


class CassandraDatabase:
    bytes_copied = None
    members = len(RACKS)

    def __init__(self, lab: Lab, namespace: str, storage_class: str, scenario: Scenario):
        self.cluster = CassandraCluster(lab, namespace, storage_class)
        self.labels = self.cluster.labels
        # What `init` prints, and the port, which labs on one machine cannot share.
        self.policy: Json = {"cassandra": {"datacenter": DATACENTER, "port": self.cluster.port}}
        if scenario.evacuate:
            self.policy["deleteClaims"] = True
        self._lab = lab
        self._up, self._looked_at = set(RACKS), 0.0

    async def start(self) -> None:
        await self.cluster.start()

    def client(self) -> Writer:
        return Writer(self._lab, self.cluster)

    async def zones_up(self) -> set[str]:
        """A zone is down while its pod does not serve, or its rack also has a dead node."""
        serving = self.cluster.serving()
        if serving and time.monotonic() - self._looked_at > _LOOK_EVERY:
            self._looked_at = time.monotonic()
            peers = await self.cluster.run("SELECT rack FROM system.peers_v2", pod=serving[0])
            if peers is not None:
                racks = [serving[0].metadata.labels[RACK_LABEL], *(row["rack"] for row in peers)]
                self._up = {rack for rack in RACKS if racks.count(rack) <= 1}
        return self._up & {pod.metadata.labels[RACK_LABEL] for pod in serving}

    async def is_whole(self) -> bool:
        return await self.cluster.is_whole()

    async def close(self) -> None:
        await self.cluster.close()


def cassandra(
    volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None
) -> Database:
    chosen, is_local = scenario or Scenario(), volumes == "local"
    if backend not in (None, "real"):
        raise LabError("cassandra is rehearsed only with --backend real")
    if chosen.chaos:
        raise LabError("--chaos is rehearsed only with --database patroni or foundationdb")
    if chosen.nodes not in (None, len(RACKS)):
        raise LabError("cassandra is rehearsed only on 3 nodes")
    if chosen.copy_time:
        raise LabError("cassandra is rehearsed with no --copy-time")
    storage_class = storage_classes.LOCAL if is_local else storage_classes.ZONAL
    disks = "local disks" if is_local else "network volumes"
    return Database(
        description=f"Cassandra: three nodes, three racks, three replicas, {disks}",
        backend="real",
        bundles=[programs.CASSANDRA],
        node_zones=RACKS,
        create=lambda lab, namespace: CassandraDatabase(lab, namespace, storage_class, chosen),
        node_deadline=PATIENCE,
        rights_of="cassandra",
    )
