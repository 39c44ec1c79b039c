"""Which fdbserver processes a pod runs, as its monitor would work out from the pod and node."""

from dataclasses import dataclass

from nodeevictor.lab.foundationdb.layout import CLOUD_ZONE_VARIABLE
from nodeevictor.lab.objects import ZONE_LABEL, Object, View

CONTAINER = "foundationdb"
DATA_PATH = "var/fdb/data"
CLUSTER_FILE = "var/dynamic-conf/fdb.cluster"


@dataclass(frozen=True, slots=True)
class Server:
    address: str
    process_class: str
    locality: dict[str, str]
    number: int = 1
    """Within its pod."""

    @property
    def group(self) -> str:
        return self.locality["instance_id"]

    @property
    def zone(self) -> str:
        return self.locality["zoneid"]


def servers_of(pod: Object, pod_ip: str, view: View) -> list[Server]:
    env = {item["name"]: item.get("value", "") for item in pod.spec["containers"][0]["env"]}
    group, process_class = env["FDB_INSTANCE_ID"], env["FDB_PROCESS_CLASS"]
    zone = env.get("FDB_ZONE_ID") or pod.node_name
    if zone == CLOUD_ZONE_VARIABLE:
        node = view.nodes.get(pod.node_name)
        zone = node.metadata.labels.get(ZONE_LABEL, node.name) if node else pod.node_name
    locality = {"instance_id": group, "machineid": pod.node_name, "zoneid": zone}
    if "FDB_DATA_HALL" in env:
        locality["data_hall"] = env["FDB_DATA_HALL"]
    count = int(env.get(f"{process_class.upper()}_SERVERS_PER_POD", 1))
    has_ids = count > 1 or pod.metadata.annotations["foundationdb.org/image-type"] == "unified"
    ip = env.get("FDB_PUBLIC_IP") or pod_ip
    return [
        Server(
            f"{ip}:{4498 + 2 * n}:tls" if "FDB_TLS_CA_FILE" in env else f"{ip}:{4499 + 2 * n}",
            process_class,
            locality | ({"process_id": f"{group}-{n}"} if has_ids else {}),
            n,
        )
        for n in range(1, count + 1)
    ]
