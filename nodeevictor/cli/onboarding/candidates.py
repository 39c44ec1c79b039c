"""One namespace's objects, and a database that may be among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.drivers.common.membership import members_with_claims
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.drivers.patroni.strangers import PodSigns
from nodeevictor.drivers.workload.kinship import Part, Service
from nodeevictor.kube.objects import Meta, Owner, Pod, Workload
from nodeevictor.model.selectors import PodSelector, Selector, is_a_jobs


class StoppedPod(Pod, frozen=True):
    """Stands for a member whose StatefulSet has no pod at all, and whose claim is still there."""


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    title: str
    spec: dict[str, Any]  # empty if no policy could select its pods
    pods: Sequence[Pod]
    ties: tuple[str, ...] = ()  # what its workloads share, if it has several


@dataclass(slots=True)
class Namespace:
    pods: list[Pod] = field(default_factory=list)  # and none of a Job's
    workloads: dict[str, Workload] = field(default_factory=dict)  # by `Kind/name`, as the parts are
    parts: dict[str, Part] = field(default_factory=dict)
    clusters: list[Cluster] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    signals: dict[str, PodSigns] = field(default_factory=dict)  # by pod
    leaders: set[str] = field(default_factory=set)

    def picked(self, *scopes: PodSelector | Selector) -> list[Pod]:
        scopes_ = [
            each if isinstance(each, PodSelector) else PodSelector(selector=each) for each in scopes
        ]
        return [
            pod for pod in self.pods if any(pod_selector.includes(pod) for pod_selector in scopes_)
        ]


def by_namespace(inventory: Inventory, evidence: Evidence) -> dict[str, Namespace]:
    found: dict[str, Namespace] = defaultdict(Namespace)
    for pod in inventory.pods:
        if not is_a_jobs(pod.metadata):
            found[pod.metadata.namespace].pods.append(pod)
    for kind, workloads, images in (
        ("StatefulSet", inventory.stateful_sets, evidence.stateful_sets),
        ("Deployment", inventory.deployments, evidence.deployments),
    ):
        for each in workloads:
            found[each.metadata.namespace].workloads[f"{kind}/{each.metadata.name}"] = each
        for image in images:
            part = Part.of_workload(kind, image)
            found[image.metadata.namespace].parts[part.workload] = part
    for cluster in inventory.clusters:
        found[cluster.metadata.namespace].clusters.append(cluster)
    for service in evidence.services:
        found[service.metadata.namespace].services.append(service)
    for signals in evidence.pods:
        found[signals.metadata.namespace].signals[signals.metadata.name] = signals
    for namespace, leader in evidence.leaders:
        found[namespace].leaders.add(leader)
    claims = defaultdict(list)
    for namespace, claim in inventory.volumes or ():
        claims[namespace].append(claim)
    for each in inventory.stateful_sets:
        here = found[each.metadata.namespace]
        if not here.picked(PodSelector(owner_kind="StatefulSet", owner_name=each.metadata.name)):
            here.pods += _stopped_pods(each, claims[each.metadata.namespace])
    return found


def _stopped_pods(stateful_set: Workload, claims: Sequence[str]) -> Iterator[StoppedPod]:
    meta, template = stateful_set.metadata, stateful_set.spec.template
    owners = (Owner(kind="StatefulSet", name=meta.name, controller=True),)
    for name in members_with_claims(stateful_set, claims):
        labels = template.metadata.labels
        yield StoppedPod(
            metadata=Meta(
                name=name, namespace=meta.namespace, labels=labels, owner_references=owners
            ),
            spec=stateful_set.stateful_spec(name),
        )
