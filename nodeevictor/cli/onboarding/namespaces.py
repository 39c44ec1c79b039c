"""Sorts the listed objects by namespace, for the drivers to search. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.drivers.common.discovery import Namespace
from nodeevictor.drivers.common.kinship import Part
from nodeevictor.drivers.common.membership import members_with_claims
from nodeevictor.kube.objects import Meta, Owner, Pod
from nodeevictor.kube.workloads import Workload
from nodeevictor.model.selectors import PodSelector, is_a_jobs


class StoppedPod(Pod, frozen=True):
    """A stand-in for a member whose StatefulSet has no pods, and whose claim is still there."""


def by_namespace(inventory: Inventory, evidence: Evidence) -> list[Namespace]:
    """Return the objects of each namespace, with a `StoppedPod` for each stopped member."""
    found: dict[str, Namespace] = {}

    def at(name: str) -> Namespace:
        return found.get(name) or found.setdefault(name, Namespace(name))

    for pod in inventory.pods:
        if not is_a_jobs(pod.metadata):
            at(pod.metadata.namespace).pods.append(pod)
    for kind, workloads, images in (
        ("StatefulSet", inventory.stateful_sets, evidence.stateful_sets),
        ("Deployment", inventory.deployments, evidence.deployments),
    ):
        for each in workloads:
            at(each.metadata.namespace).workloads[f"{kind}/{each.metadata.name}"] = each
        for image in images:
            part = Part.of_workload(kind, image)
            at(image.metadata.namespace).parts[part.workload] = part
    for extra in evidence.extras:
        at(extra.metadata.namespace).extras.append(extra)
    for service in evidence.services:
        at(service.metadata.namespace).services.append(service)
    for listed in evidence.pods:
        at(listed.metadata.namespace).programs[listed.metadata.name] = listed.spec.program
    for namespace, leader in evidence.leaders:
        at(namespace).leaders.add(leader)
    claims = defaultdict(list)
    for namespace, claim in inventory.volumes or ():
        claims[namespace].append(claim)
    for each in inventory.stateful_sets:
        here = at(each.metadata.namespace)
        if not here.picked(PodSelector(owner_kind="StatefulSet", owner_name=each.metadata.name)):
            here.pods += _stopped_pods(each, claims[each.metadata.namespace])
    return list(found.values())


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
