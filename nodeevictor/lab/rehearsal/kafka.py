"""Kafka in the rehearsal."""

import functools
import time
from dataclasses import dataclass

from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import programs
from nodeevictor.lab.kafka.cluster import KafkaCluster
from nodeevictor.lab.kafka.writer import Writer
from nodeevictor.lab.machines import volumes as storage_classes
from nodeevictor.lab.objects import ZONE_LABEL
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_ZONES = ("a", "b", "c")
_TOPIC = "rows"
_REPLICAS = ((0, 1, 2), (1, 2, 0), (2, 0, 1))
_BALLAST, _BALLAST_BYTES = 150, 60 * 1024  # records that give a throttled copy its length
_LONGEST_COPY, _NODE_DEADLINE = 300, 900
_LOOK_EVERY = 0.5


@dataclass(slots=True)
class Pace:
    """How long one broker's data takes to copy, which both runs of a rehearsal share."""

    copy_time: float | None

    def bytes_per_second(self, start_time: float) -> int:
        """By default a copy outlasts a broker's start, as it does with any real amount of data."""
        self.copy_time = self.copy_time or min(15 + 1.5 * start_time, _LONGEST_COPY)
        return max(1, int(_BALLAST * _BALLAST_BYTES / self.copy_time))


class KafkaDatabase:
    bytes_copied = None
    members = len(_ZONES)

    def __init__(
        self, lab: Lab, namespace: str, storage_class: str, scenario: Scenario, pace: Pace
    ):
        self.cluster = KafkaCluster(lab, "kafka", namespace)
        self.labels = self.cluster.labels
        self.policy: Json = {"kafka": {"matchLabels": self.labels}}
        if scenario.evacuate:
            self.policy["deleteClaims"] = True
        self._lab = lab
        self._storage_class = storage_class
        self._pace = pace
        self._up, self._looked_at = set(_ZONES), 0.0

    async def start(self) -> None:
        cluster, began = self.cluster, time.monotonic()
        await cluster.start(storage_class=self._storage_class)
        rate = self._pace.bytes_per_second(time.monotonic() - began)
        await cluster.create_topic(_TOPIC, _REPLICAS)
        for number in range(_BALLAST):
            partition = number % len(_REPLICAS)
            append = functools.partial(cluster.append, _TOPIC, partition, bytes(_BALLAST_BYTES))
            await self._lab.until(append, "Kafka takes a record", 120)
        await cluster.throttle(rate)
        await cluster.wait_healthy()

    def client(self) -> Writer:
        return Writer(self._lab, self.cluster, _TOPIC, len(_REPLICAS))

    async def zones_up(self) -> set[str]:
        """A zone is down while its broker is missing from any partition's in-sync replicas."""
        if time.monotonic() - self._looked_at > _LOOK_EVERY:
            in_sync = await self.cluster.in_sync()
            pods = (pod for node, pod in self.cluster.serving().items() if node in in_sync)
            nodes = (self._lab.view.nodes.get(pod.node_name) for pod in pods)
            self._up = {node.metadata.labels[ZONE_LABEL] for node in nodes if node}
            self._looked_at = time.monotonic()
        return self._up

    async def is_whole(self) -> bool:
        return await self.cluster.is_healthy()

    async def close(self) -> None:
        pass


def kafka(volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None) -> Database:
    chosen, is_local = scenario or Scenario(), volumes == "local"
    if backend not in (None, "real"):
        raise LabError("kafka is rehearsed only with --backend real")
    if chosen.chaos:
        raise LabError("--chaos is rehearsed only with --database patroni or foundationdb")
    if chosen.nodes not in (None, len(_ZONES)):
        raise LabError("kafka is rehearsed only on 3 nodes")
    storage_class = storage_classes.LOCAL if is_local else storage_classes.ZONAL
    disks = "local disks" if is_local else "network volumes"
    pace = Pace(chosen.copy_time)
    return Database(
        description=f"Kafka: three brokers that are also controllers, three zones, {disks}",
        backend="real",
        bundles=[programs.KAFKA],
        node_zones=_ZONES,
        create=lambda lab, namespace: KafkaDatabase(lab, namespace, storage_class, chosen, pace),
        node_deadline=_NODE_DEADLINE,
    )
