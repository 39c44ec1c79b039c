"""OpenSearch in the rehearsal."""

import base64
import json
import random
import time

from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import programs
from nodeevictor.lab.machines import volumes as storage_classes
from nodeevictor.lab.objects import ZONE_LABEL
from nodeevictor.lab.opensearch.cluster import REPLICAS, OpenSearchCluster
from nodeevictor.lab.opensearch.writer import Writer
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.subject import Backend, Database, Volumes

_ZONES = ("a", "b", "c")
_INDEX = "rows"
_SHARDS, _COPIES = 3, 2
_BALLAST, _BALLAST_BYTES = 96, 64 * 1024  # documents that give a throttled copy its length
_LOOK_EVERY = 0.5


class OpenSearchDatabase:
    bytes_copied = None
    members = REPLICAS

    def __init__(self, lab: Lab, namespace: str, storage_class: str, scenario: Scenario):
        self.cluster = OpenSearchCluster(lab, "logs", namespace, storage_class=storage_class)
        self.labels = self.cluster.labels
        self.policy: Json = {"opensearch": self.cluster.section}
        if scenario.evacuate:
            self.policy["deleteClaims"] = True
        if scenario.drainer == "cluster-autoscaler" and storage_class == storage_classes.LOCAL:
            self.policy["strategy"] = "Exclusion"  # a scale-down starts none unless asked to
        self._lab = lab
        self._copy_time = scenario.copy_time
        self._up, self._looked_at = set(_ZONES), 0.0
        self._zone_of_id: dict[str, str] = {}

    async def start(self) -> None:
        cluster = self.cluster
        await cluster.start()
        settings = {"number_of_shards": _SHARDS, "number_of_replicas": _COPIES - 1}
        await cluster.call(
            "PUT", f"/{_INDEX}", {"settings": settings, "mappings": {"enabled": False}}
        )
        rng, lines = random.Random(0), []
        for number in range(_BALLAST):
            noise = base64.b64encode(rng.randbytes(_BALLAST_BYTES * 3 // 4)).decode()
            lines += [{"index": {"_id": f"ballast-{number}"}}, {"noise": noise}]
        await cluster.call("POST", f"/{_INDEX}/_bulk", "".join(f"{json.dumps(x)}\n" for x in lines))
        await cluster.call("POST", f"/{_INDEX}/_flush")
        if self._copy_time:
            on_a_node = _BALLAST * _BALLAST_BYTES * _COPIES / REPLICAS
            rate = f"{max(1, int(on_a_node / self._copy_time))}b"
            throttle = {"indices.recovery.max_bytes_per_sec": rate}
            await cluster.call("PUT", "/_cluster/settings", {"persistent": throttle})
        await cluster.wait_healthy()

    def client(self) -> Writer:
        return Writer(self._lab, self.cluster, _INDEX)

    async def zones_up(self) -> set[str]:
        """A zone is down while its node, or a copy that the node took away, is missing."""
        if time.monotonic() - self._looked_at > _LOOK_EVERY:
            state = await self.cluster.find("GET", "/_cluster/state/nodes,routing_table")
            self._up, self._looked_at = self._zones_up_in(state), time.monotonic()
        return self._up

    async def is_whole(self) -> bool:
        return await self.cluster.is_healthy()

    async def close(self) -> None:
        pass

    def _zones_up_in(self, state: Json | None) -> set[str]:
        if state is None:  # with no manager, only the pods can tell
            pods = (
                p for p in self.cluster.members().values() if p.is_ready and not p.is_terminating
            )
            nodes = (self._lab.view.nodes.get(pod.node_name) for pod in pods)
            return self._up & {node.metadata.labels[ZONE_LABEL] for node in nodes if node}
        joined = {node_id: node["attributes"]["zone"] for node_id, node in state["nodes"].items()}
        self._zone_of_id |= joined
        losses = " ".join(
            copy.get("unassigned_info", {}).get("details", "")
            for index in state["routing_table"]["indices"].values()
            for copies in index["shards"].values()
            for copy in copies
        )
        return set(joined.values()) - {z for n, z in self._zone_of_id.items() if n in losses}


def opensearch(
    volumes: Volumes, backend: Backend | None, scenario: Scenario | None = None
) -> Database:
    chosen, is_local = scenario or Scenario(), volumes == "local"
    if backend not in (None, "real"):
        raise LabError("opensearch is rehearsed only with --backend real")
    if chosen.chaos:
        raise LabError("--chaos is rehearsed only with --database patroni or foundationdb")
    if chosen.nodes not in (None, len(_ZONES)):
        raise LabError("opensearch is rehearsed only on 3 nodes")
    storage_class = storage_classes.LOCAL if is_local else storage_classes.ZONAL
    disks = "local disks" if is_local else "network volumes"
    return Database(
        description=f"OpenSearch: three nodes, three zones, one replica, {disks}",
        backend="real",
        bundles=[programs.OPENSEARCH],
        node_zones=_ZONES,
        create=lambda lab, namespace: OpenSearchDatabase(lab, namespace, storage_class, chosen),
    )
