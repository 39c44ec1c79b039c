"""Finds the databases in a cluster, and the policy that would guard each. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeevictor.cli.onboarding.candidates import Candidate, Namespace, StoppedPod, by_namespace
from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.patroni import patroni_clusters
from nodeevictor.cli.onboarding.volumes import Conclusion, conclude
from nodeevictor.cli.onboarding.workloads import workloads
from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.foundationdb import membership as foundationdb
from nodeevictor.drivers.opensearch import membership as opensearch
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import workload_of
from nodeevictor.model.snapshot import Storage
from nodeevictor.upgrade.published import PublishedPolicy
from nodeevictor.upgrade.volumes import is_disposable

_CHART, _RELEASE = "app.kubernetes.io/name", "app.kubernetes.io/instance"


@dataclass(frozen=True, slots=True)
class Found:
    namespace: str
    name: str
    title: str
    spec: dict[str, Any]  # empty if no labels tell its pods from others
    pods: tuple[Pod, ...]
    ties: tuple[str, ...]  # what its workloads share, if it has several
    volumes: tuple[Conclusion, ...]

    @property
    def dies_with_node(self) -> bool:
        return any(each.dies_with_node for each in self.volumes)

    @property
    def sees_data(self) -> bool:
        return bool(self.spec) and "workload" not in self.spec

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods if not isinstance(pod, StoppedPod)]

    def guards(self, policies: Sequence[PublishedPolicy]) -> list[PublishedPolicy]:
        """The policies that guard any of it."""
        here = (policy for policy in policies if policy.namespace == self.namespace)
        return [p for p in here if self._is_named_by(p) or any(map(p.guards, self.pods))]

    def is_split_by(self, guards: Sequence[PublishedPolicy]) -> bool:
        """Whether each of these guards only a part, though the parts seem to be one database."""
        pods = [pod for pod in self.pods if not (pod.is_finished or pod.is_terminating)]
        if not guards or any(self._is_named_by(p) or all(map(p.guards, pods)) for p in guards):
            return False
        # A database's own identifier outranks a Service.
        outlines = [p.summary for p in guards if p.summary and p.summary.traits]
        names = {each.database for each in outlines if each.traits and each.traits.sees_data}
        is_covered = all(any(policy.guards(pod) for policy in guards) for pod in pods)
        return not (is_covered and len(names - {""}) == len(guards))

    def _is_named_by(self, policy: PublishedPolicy) -> bool:
        """Whether it is the policy that `init` prints, which the daemon may not have seen yet."""
        theirs = policy.source.spec
        return any(
            isinstance(theirs.get(driver), dict)
            and section.items() <= theirs[driver].items()
            and section.get("matchLabels") == theirs[driver].get("matchLabels")
            for driver, section in self.spec.items()
        )


def discover(inventory: Inventory, evidence: Evidence | None = None) -> list[Found]:
    """Each pod goes to the driver that knows most about it."""
    found = [
        Found(
            namespace,
            each.name,
            each.title,
            each.spec,
            tuple(each.pods),
            each.ties,
            tuple(conclude(each.pods, each.spec, inventory)),
        )
        for namespace, here in by_namespace(inventory, evidence or Evidence()).items()
        for each in _databases(namespace, here, inventory)
    ]
    return sorted(found, key=lambda each: (each.namespace, each.name))


def too_wide(databases: Sequence[Found], policies: Sequence[PublishedPolicy]) -> set[str]:
    """The keys of the Patroni policies that cover several clusters, and so can release nothing."""
    clusters = [each for each in databases if "patroni" in each.spec]
    keys = [p.key for each in clusters for p in each.guards(policies) if "patroni" in p.source.spec]
    return {key for key in keys if keys.count(key) > 1}


def _databases(namespace: str, here: Namespace, inventory: Inventory) -> Iterator[Candidate]:
    taken: set[str] = set()
    known = (*_foundationdb(here), *patroni_clusters(here), *_search(here), *_ceph(namespace, here))
    for each in known:
        pods = [pod for pod in each.pods if pod.metadata.name not in taken]
        taken.update(pod.metadata.name for pod in pods)
        if pods or "foundationdb" in each.spec:
            yield replace(each, pods=pods)
    rest = [pod for pod in here.pods if pod.metadata.name not in taken]
    keepers = {workload_of(pod.metadata) for pod in rest if _keeps_data(pod, inventory)}
    yield from workloads([pod for pod in rest if workload_of(pod.metadata) in keepers], here)


def _foundationdb(here: Namespace) -> Iterator[Candidate]:
    for cluster in here.clusters:
        name = cluster.metadata.name
        pods = here.picked(foundationdb.pod_selector_of(name, cluster))
        yield Candidate(name, cluster.title, {"foundationdb": {"cluster": name}}, pods)


def _search(here: Namespace) -> Iterator[Candidate]:
    """The clusters of the two operators, and the releases of OpenSearch's own chart."""
    sections: dict[str, dict[str, Any]] = {}
    for pod in here.pods:
        labels = pod.metadata.labels
        if name := next(filter(None, map(labels.get, opensearch.OPERATORS)), None):
            sections[name] = {"cluster": name}
        elif labels.get(_CHART) == "opensearch" and (name := labels.get(_RELEASE)):
            sections.setdefault(name, {"matchLabels": {_CHART: "opensearch", _RELEASE: name}})
    for name, section in sorted(sections.items()):
        pods = here.picked(*opensearch.possible_selectors(OpenSearchSpec.model_validate(section)))
        yield Candidate(name, f"Search cluster {name}", {"opensearch": section}, pods)


def _ceph(namespace: str, here: Namespace) -> Iterator[Candidate]:
    deployments = [
        each
        for key, each in here.workloads.items()
        if key.startswith("Deployment/") and rook.SELECTOR.matches(each.metadata.labels)
    ]
    if deployments:
        name = rook.cluster_name(deployments) or namespace
        spec = {"ceph": {"cluster": name}}
        yield Candidate(name, f"{rook.KIND} {name}", spec, here.picked(rook.SCOPE))


def _keeps_data(pod: Pod, inventory: Inventory) -> bool:
    """A StatefulSet's host path may be data. Any other pod's is nearly always a socket or a log."""
    if is_disposable(pod):
        return False
    kind = workload_of(pod.metadata).partition("/")[0]
    data = {each.volume for each in conclude([pod], {}, inventory) if each.storage > Storage.NONE}
    for source in pod.spec.volumes:
        if source.persistent_volume_claim:
            key = pod.metadata.namespace, source.persistent_volume_claim.claim_name
            claim, volume = inventory.claims.get(key), (inventory.volumes or {}).get(key)
            is_local = volume is not None and inventory.dies_with_node(volume)
            is_data = source.name in data and kind != "DaemonSet"  # which no drain evicts
            is_spare = (claim and is_disposable(claim)) or (volume and inventory.is_scratch(volume))
            if (is_local or is_data) and not is_spare:
                return True
        elif source.host_path is not None and kind == "StatefulSet" and source.name in data:
            return True
    return False
