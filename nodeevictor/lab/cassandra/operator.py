"""Stands in for cass-operator, after `pkg/reconciliation/reconcile_racks.go` of its 1.32.

It starts Cassandra in each new pod, with the Ready pods as seeds, and replaces the pods in
`status.nodeReplacements`. It makes no PDB, runs no task, and starts a new datacenter all at once.
"""

import time
from datetime import datetime

from nodeevictor.drivers.cassandra import cql
from nodeevictor.drivers.cassandra.datacenter import DATACENTERS, REPLACING
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube.client import Json
from nodeevictor.lab.cassandra.image import CassandraImage
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.model.units import format_instant

KIND = "CassandraDatacenter"
_GIVES_UP_AFTER = 30 * 60


def definition() -> Json:
    """Keeps every field, and validates none."""
    group, version = DATACENTERS.api_version.split("/")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": KIND, "plural": DATACENTERS.plural},
        "versions": [served | {"schema": {"openAPIV3Schema": anything}}],
    }
    name = f"{DATACENTERS.plural}.{group}"
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


class Operator:
    def __init__(self, lab: Lab, image: CassandraImage, datacenter: Json, labels: dict[str, str]):
        self._lab = lab
        self._image = image
        self._namespace = datacenter["metadata"]["namespace"]
        self._path = DATACENTERS.path(self._namespace, datacenter["metadata"]["name"])
        self._size = datacenter["spec"]["size"]
        self._labels = labels

    async def reconcile(self) -> None:
        datacenter = await self._lab.kube.get(self._path, Object)
        pods = self._lab.view.addressed_pods(self._namespace, self._labels).values()
        running = [p for p in pods if p.uid in self._image.containers and not p.is_terminating]
        ready = [pod for pod in running if pod.is_ready]
        try:
            await self._update_status(datacenter, ready)
            await self._start_nodes(datacenter.status, running, ready)
        except DriverError:
            return  # a node did not answer, and the next pass asks again

    async def _update_status(self, datacenter: Object, ready: list[Object]) -> None:
        """As `UpdateCassandraNodeStatus` and `updateCurrentReplacePodsProgress`."""
        listed = datacenter.status.get("nodeReplacements") or []
        condition, done = datacenter.condition(REPLACING), []
        if is_replacing := condition.get("status") == "True":
            since = condition["lastTransitionTime"]
            is_old = time.time() - datetime.fromisoformat(since).timestamp() > _GIVES_UP_AFTER
            new = (pod for pod in ready if is_old or since <= pod.metadata.creation_timestamp)
            done = [pod.name for pod in new if pod.name in listed]
        known = datacenter.status.get("nodeStatuses", {})
        found = {
            pod.name: {"hostID": str(row["host_id"])}
            for pod in ready
            if done or pod.name not in known
            for row in await self._ask(pod, "SELECT host_id FROM system.local")
        }
        status: Json = {"nodeStatuses": found} if found else {}
        if done:
            status["nodeReplacements"] = [name for name in listed if name not in done]
        elif is_replacing and not listed:
            ended = {"status": "False", "lastTransitionTime": format_instant(time.time())}
            status["conditions"] = [condition | ended]
        if status:
            version = {"resourceVersion": datacenter.metadata.resource_version}
            await self._lab.kube.patch(
                f"{self._path}/status", {"metadata": version, "status": status}
            )

    async def _start_nodes(self, status: Json, running: list[Object], ready: list[Object]) -> None:
        """As `startCassandra`. A pod that is not listed starts as whatever its disk makes it."""
        if not status.get("nodeStatuses") and len(running) < self._size:
            return
        seeds = [pod.status["podIP"] for pod in ready or running]
        for pod in running:
            if not self._image.containers[pod.uid].is_started:
                is_listed = pod.name in (status.get("nodeReplacements") or ())
                host = status.get("nodeStatuses", {}).get(pod.name, {}).get("hostID")
                if not (is_listed and host):
                    self._image.start_server(pod.uid, seeds)
                elif ready:
                    self._image.start_server(pod.uid, seeds, await self._address(host, ready[0]))

    async def _address(self, host: str, witness: Object) -> str:
        """As `FindIpForHostId`."""
        rows = await self._ask(witness, "SELECT address, host_id FROM system_views.gossip_info")
        return next((row["address"] for row in rows if row["host_id"] == host), "")

    async def _ask(self, pod: Object, statement: str) -> list[cql.Row]:
        port = self._lab.addresses.database_port
        async with cql.connect(pod.status["podIP"], port, seconds=10) as connection:
            return await connection.query(statement)
