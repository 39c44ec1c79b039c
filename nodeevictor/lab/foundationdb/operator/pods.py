"""Creates and deletes the pods and claims of process groups."""

import contextlib
import random
from collections import Counter
from typing import Any

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.resources import CLAIMS, PODS
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.layout import CLUSTERS, HOLDS_DATA, KIND, FaultDomain
from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.resource import Cluster, Group
from nodeevictor.lab.foundationdb.servers import CLUSTER_FILE, CONTAINER, DATA_PATH
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import HOSTNAME_LABEL, ZONE_LABEL

_ACCOUNT = "fdb-kubernetes-operator-controller-manager"

_LONGEST_DELAY = 24
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Pods:
    def __init__(self, lab: Lab):
        self._lab = lab
        self._preferred_zones: dict[str, str] = {}
        self._fixed_addresses: dict[str, str] = {}
        self._delays = random.Random(0)
        self._missing: dict[str, tuple[float, float]] = {}  # by group: since when, and the delay

    async def create_missing(self, this: Pass) -> None:
        cluster = this.cluster
        for group in cluster.groups:
            if group.is_marked and group.is_excluded:
                continue
            if group.has_volume and not this.claim(group):
                await self._create(CLAIMS.path(cluster.namespace), _claim(cluster, group))
            if this.pod(group):
                self._missing.pop(group.id, None)
            elif self._is_due(this, group):
                await self._create(PODS.path(cluster.namespace), self._pod(cluster, group))

    def _is_due(self, this: Pass, group: Group) -> bool:
        """The real one makes an evicted pod again up to 24 s later."""
        if group.id not in self._missing:
            delay = self._delays.uniform(0, _LONGEST_DELAY) if group.addresses else 0
            self._missing[group.id] = this.clock.now(), delay
        since, delay = self._missing[group.id]
        return this.clock.age(since) >= delay

    async def delete(self, cluster: Cluster, group: Group) -> None:
        """A plain DELETE, which no budget sees."""
        kube = await self._lab.accounts.service_account(cluster.namespace, _ACCOUNT)
        await kube.delete(PODS.path(cluster.namespace, cluster.pod_name(group)))
        await kube.delete(CLAIMS.path(cluster.namespace, cluster.claim_name(group)))

    async def _create(self, path: str, body: Json) -> None:
        with contextlib.suppress(ConflictError):  # the view is a moment behind
            await self._lab.kube.create(path, body)

    def _pod(self, cluster: Cluster, group: Group) -> Json:
        claim = {"persistentVolumeClaim": {"claimName": cluster.claim_name(group)}}
        main = {
            "name": CONTAINER,
            "image": cluster.setting("mainContainer.imageConfigs", ())[0]["baseImage"],
            "env": self._environment(cluster, group),
            "volumeMounts": [
                {"name": "data", "mountPath": f"/{DATA_PATH}"},
                {"name": "dynamic-conf", "mountPath": f"/{CLUSTER_FILE}".rpartition("/")[0]},
            ],
        }
        for custom in _pod_setting(cluster, group, "containers", ()):
            if custom["name"] == CONTAINER and "readinessProbe" in custom:
                main["readinessProbe"] = custom["readinessProbe"]
        peers = {**cluster.selector, cluster.class_label: group.process_class}
        apart = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": peers}}
        spec = {
            "containers": [main, {"name": f"{CONTAINER}-kubernetes-sidecar", "image": images.IDLE}],
            "volumes": [
                {"name": "data", **(claim if group.has_volume else {"emptyDir": {}})},
                {"name": "dynamic-conf", "emptyDir": {}},
            ],
            "nodeSelector": _node_selector(cluster, group),
            "affinity": {
                "podAntiAffinity": {_PREFERRED: [{"weight": 1, "podAffinityTerm": apart}]},
                **self._affinity(cluster, group),
            },
        }
        metadata = _metadata(cluster, group, cluster.pod_name(group))
        image_type = cluster.setting("imageType", "unified")
        metadata["annotations"] = {"foundationdb.org/image-type": image_type}
        return {"metadata": metadata, "spec": spec}

    def _environment(self, cluster: Cluster, group: Group) -> list[Json]:
        servers = cluster.servers_per_pod(group.process_class)
        env = {
            "FDB_CLUSTER_FILE": f"/{CLUSTER_FILE}",
            "FDB_INSTANCE_ID": group.id,
            "FDB_PROCESS_CLASS": group.process_class,
            "FDB_ZONE_ID": _zone_setting(cluster, group),
            "FDB_DATA_HALL": cluster.setting("dataHall", ""),
            f"{group.process_class.upper()}_SERVERS_PER_POD": str(servers) if servers > 1 else "",
        }
        if cluster.setting("mainContainer.enableTls", False):
            env["FDB_TLS_CA_FILE"] = "/var/dynamic-conf/ca.pem"
        if group.process_class == "log":
            # Stands for the DNS name by which a coordinator is found after its pod has moved.
            fresh = self._lab.addresses.next_pod_ip()
            env["FDB_PUBLIC_IP"] = self._fixed_addresses.setdefault(group.id, fresh)
        return [{"name": name, "value": value} for name, value in env.items() if value]

    def _affinity(self, cluster: Cluster, group: Group) -> Json:
        """Prefers the cloud zone that is short of this class.

        The real operator adds no such rule. It stands for the spread in the pod template of a user
        whose fault domain is the cloud zone.
        """
        if cluster.setting("faultDomain.key", "") != FaultDomain.CLOUD_ZONE:
            return {}
        labels = [node.metadata.labels for node in self._lab.view.nodes.items.values()]
        wanted = _node_selector(cluster, group).items()
        zones = sorted({n[ZONE_LABEL] for n in labels if ZONE_LABEL in n and wanted <= n.items()})
        if not zones:
            return {}
        population = Counter(
            peer.fault_domain or self._preferred_zones.get(peer.id)
            for peer in cluster.of_class(group.process_class)
            if peer is not group and not peer.is_marked
        )
        zone = group.fault_domain or min(zones, key=lambda zone: population[zone])
        self._preferred_zones[group.id] = zone
        term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
        preferences = [{"weight": 100, "preference": term}]
        return {"nodeAffinity": {_PREFERRED: preferences}}


def _pod_setting(cluster: Cluster, group: Group, name: str, default: object) -> Any:
    """A class's own template takes the place of the general one."""
    has_own = cluster.setting(f"processes.{group.process_class}.podTemplate", None)
    kind = group.process_class if has_own else "general"
    return cluster.setting(f"processes.{kind}.podTemplate.spec.{name}", default)


def _node_selector(cluster: Cluster, group: Group) -> Json:
    return dict(_pod_setting(cluster, group, "nodeSelector", {}))


def _zone_setting(cluster: Cluster, group: Group) -> str:
    """Empty where the zone is the node."""
    domain = cluster.setting("faultDomain", {})
    if domain.get("key") == FaultDomain.POD:
        return cluster.pod_name(group)
    return str(domain.get("value") or domain.get("valueFrom", ""))


def _claim(cluster: Cluster, group: Group) -> Json:
    spec = cluster.setting("processes.general.volumeClaimTemplate.spec", {})
    return {
        "metadata": _metadata(cluster, group, cluster.claim_name(group)),
        "spec": {"accessModes": ["ReadWriteOnce"], **spec},
    }


def _metadata(cluster: Cluster, group: Group, name: str) -> Json:
    owner = {"apiVersion": CLUSTERS.api_version, "kind": KIND, "controller": True}
    identity = {cluster.group_label: group.id, cluster.class_label: group.process_class}
    return {
        "name": name,
        "labels": cluster.selector | identity | (HOLDS_DATA if group.has_volume else {}),
        "ownerReferences": [{**owner, "name": cluster.name, "uid": cluster.uid}],
    }
