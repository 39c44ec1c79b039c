"""Finds the databases in a cluster, and the policy that would guard each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nodeevictor.cli.fleet import PolicyView
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.foundationdb import membership as foundationdb
from nodeevictor.drivers.opensearch import membership as opensearch
from nodeevictor.drivers.patroni import membership as patroni
from nodeevictor.drivers.protocol import Scope
from nodeevictor.kube.objects import Pod, PodVolume, Workload
from nodeevictor.model.specs.opensearch import OpenSearchSpec
from nodeevictor.model.specs.patroni import PatroniSpec

_PATRONI_SCOPE = "cluster-name"  # too common a label to count without one of the signs below
_PATRONI_APPLICATIONS = ("spilo", "patroni")
_PATRONI_ROLES = ("primary", "master", "replica", "standby_leader", "standby-leader")
_CHART, _RELEASE = "app.kubernetes.io/name", "app.kubernetes.io/instance"


@dataclass(frozen=True, slots=True)
class Found:
    namespace: str
    name: str
    title: str
    spec: dict[str, Any]
    pods: tuple[Pod, ...]
    dies_with_node: bool

    @property
    def sees_data(self) -> bool:
        return "workload" not in self.spec

    def guard(self, policies: Sequence[PolicyView]) -> PolicyView | None:
        ((driver, section),) = self.spec.items()
        for policy in policies:
            theirs = policy.source.spec.get(driver)
            named = isinstance(theirs, dict) and section.items() <= theirs.items()
            if policy.namespace == self.namespace and (named or any(map(policy.guards, self.pods))):
                return policy
        return None


def discover(inventory: Inventory) -> list[Found]:
    """Each pod goes to the driver that knows most about it."""
    unclaimed = defaultdict(list)
    for pod in inventory.pods:
        unclaimed[pod.metadata.namespace].append(pod)
    found = []
    for namespace, name, title, spec, scopes in _candidates(inventory):
        pods = [pod for pod in unclaimed[namespace] if any(s.includes(pod) for s in scopes)]
        taken = {pod.metadata.name for pod in pods}
        unclaimed[namespace] = [p for p in unclaimed[namespace] if p.metadata.name not in taken]
        if pods or "foundationdb" in spec:
            is_local = any(
                _dies_with_node(pod, _data_volumes(pod, spec, inventory), inventory) for pod in pods
            )
            found.append(Found(namespace, name, title, spec, tuple(pods), is_local))
    return sorted(found, key=lambda each: (each.namespace, each.name))


_Candidate = tuple[str, str, str, dict[str, Any], Sequence[Scope]]


def _candidates(inventory: Inventory) -> Iterator[_Candidate]:
    for cluster in inventory.clusters:
        namespace, name = cluster.metadata.namespace, cluster.metadata.name
        spec: dict[str, Any] = {"foundationdb": {"cluster": name}}
        yield namespace, name, cluster.title, spec, [foundationdb.scope_of(name, cluster)]

    named = {(pod.metadata.namespace, _patroni_cluster(pod)) for pod in inventory.pods}
    for namespace, name in sorted(each for each in named if each[1]):
        selectors = patroni.possible_selectors(PatroniSpec.of(cluster=name))
        scopes = [Scope(selector=selector) for selector in selectors]
        yield namespace, name, f"Patroni cluster {name}", {"patroni": {"cluster": name}}, scopes

    yield from _search_clusters(inventory)
    yield from _ceph_clusters(inventory)

    kinds = (("StatefulSet", inventory.stateful_sets), ("Deployment", inventory.deployments))
    for kind, workloads in kinds:
        for workload in (each for each in workloads if _keeps_data(kind, each)):
            namespace, name = workload.metadata.namespace, workload.metadata.name
            scope = Scope(selector=workload.spec.selector, owner_kind=kind, owner_name=name)
            spec = {"workload": {"kind": kind, "name": name}}
            yield namespace, name, f"{kind} {name}", spec, [scope]


def _search_clusters(inventory: Inventory) -> Iterator[_Candidate]:
    """Those of the two operators, and the releases of OpenSearch's own chart."""
    sections: dict[tuple[str, str], dict[str, Any]] = {}
    for pod in inventory.pods:
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        if name := next(filter(None, map(labels.get, opensearch.OPERATORS)), None):
            sections[namespace, name] = {"cluster": name}
        elif labels.get(_CHART) == "opensearch" and (name := labels.get(_RELEASE)):
            chosen = {_CHART: "opensearch", _RELEASE: name}
            sections.setdefault((namespace, name), {"matchLabels": chosen})
    for (namespace, name), section in sorted(sections.items()):
        selectors = opensearch.possible_selectors(OpenSearchSpec.model_validate(section))
        scopes = [Scope(selector=selector) for selector in selectors]
        yield namespace, name, f"Search cluster {name}", {"opensearch": section}, scopes


def _ceph_clusters(inventory: Inventory) -> Iterator[_Candidate]:
    by_namespace = defaultdict(list)
    for each in inventory.deployments:
        if rook.SELECTOR.matches(each.metadata.labels):
            by_namespace[each.metadata.namespace].append(each)
    for namespace, deployments in sorted(by_namespace.items()):
        name = rook.cluster_name(deployments) or namespace
        yield namespace, name, f"{rook.KIND} {name}", {"ceph": {"cluster": name}}, [rook.SCOPE]


def _patroni_cluster(pod: Pod) -> str:
    labels = pod.metadata.labels
    if patroni.CRUNCHY_INSTANCE in labels:
        return labels.get(patroni.CRUNCHY_CLUSTER, "")
    is_member = (
        labels.get("application") in _PATRONI_APPLICATIONS
        or labels.get("spilo-role", labels.get("role")) in _PATRONI_ROLES
    )
    return labels.get(_PATRONI_SCOPE, "") if is_member else ""


def _keeps_data(kind: str, workload: Workload) -> bool:
    """A Deployment's host path is nearly always a socket or a log, and a StatefulSet's is data."""
    spec = workload.spec
    return bool(spec.volume_claim_templates) or any(
        volume.persistent_volume_claim or (volume.host_path is not None and kind == "StatefulSet")
        for volume in spec.template.spec.volumes
    )


def _data_volumes(pod: Pod, spec: dict[str, Any], inventory: Inventory) -> Sequence[PodVolume]:
    if "ceph" not in spec:
        return pod.spec.volumes
    templates = (
        each.spec.template.spec
        for each in inventory.deployments
        if each.metadata.namespace == pod.metadata.namespace
        if each.spec.selector.matches(pod.metadata.labels)
    )
    return rook.data_volumes(rook.as_deployed(pod.spec, next(templates, None)))


def _dies_with_node(pod: Pod, volumes: Sequence[PodVolume], inventory: Inventory) -> bool:
    return any(volume.host_path is not None for volume in volumes) or any(
        volume is not None and inventory.dies_with_node(volume)
        for _, volume in inventory.claims_of(pod)
    )
