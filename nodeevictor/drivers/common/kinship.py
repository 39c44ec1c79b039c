"""Tells which workloads of a namespace are parts of one database, from Services and owners. Pure.

A database with a StatefulSet for each zone has one Service before them all, or one owner.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from nodeevictor.drivers.common.contract import program_of
from nodeevictor.kube.objects import Compact, Meta, Named
from nodeevictor.kube.resources import Resource
from nodeevictor.kube.workloads import Template
from nodeevictor.model.selectors import Selector, workload_of

SERVICES = Resource("v1", "services")
_INSTALLATION_LABELS = ("app.kubernetes.io/instance", "instance", "release")


class ServiceSpec(Compact, frozen=True):
    """A Service's spec, with only its selector."""

    selector: dict[str, str] | None = None


class Service(Named, frozen=True):
    """A Service, with only its selector."""

    spec: ServiceSpec = ServiceSpec()


class Container(Compact, frozen=True):
    """A container, with only its image."""

    image: str = ""


class Containers(Compact, frozen=True):
    """A pod's spec, with only the images of its containers."""

    containers: tuple[Container, ...] = ()

    @property
    def program(self) -> str:
        """The name of the first container's image, without its registry and tag."""
        return program_of(self.containers[0].image) if self.containers else ""


class PodImage(Named, frozen=True):
    """A pod, with only the images of its containers."""

    spec: Containers = Containers()


class ImageTemplate(Template, frozen=True):
    """A pod template, with only its labels and images."""

    spec: Containers = Containers()


class ImageSpec(Compact, frozen=True):
    """A workload's spec, with only the fields that tie it to other workloads."""

    template: ImageTemplate = msgspec.field(default_factory=ImageTemplate)
    service_name: str = ""
    replicas: int = 1


class WorkloadImage(Named, frozen=True):
    """A StatefulSet or a Deployment, with only the fields that tie it to other workloads."""

    spec: ImageSpec


@dataclass(frozen=True, slots=True)
class Part:
    """A possible part of a database: one workload, or one pod of an owner that we cannot read."""

    workload: str  # as `Kind/name`
    created: str
    labels: Mapping[str, str]  # those of its pods
    program: str = ""  # its first container's
    owner: str = ""  # the workload's own controller
    service: str = ""  # the one that a StatefulSet names
    installation: str = ""  # for a workload of one pod, the installation that its labels name

    @staticmethod
    def of_workload(kind: str, workload: WorkloadImage) -> "Part":
        """Return the part for a StatefulSet or a Deployment."""
        meta, template = workload.metadata, workload.spec.template
        return Part(
            f"{kind}/{meta.name}",
            meta.creation_timestamp,
            template.metadata.labels,
            template.spec.program,
            f"{meta.controller.kind} {meta.controller.name}" if meta.controller else "",
            workload.spec.service_name,
            _installation(template.metadata.labels) if workload.spec.replicas == 1 else "",
        )

    @staticmethod
    def of_pod(meta: Meta, program: str) -> "Part":
        """Return the part for a pod whose owner we cannot read."""
        return Part(workload_of(meta), meta.creation_timestamp, meta.labels, program)


@dataclass(frozen=True, slots=True)
class Family:
    """The workloads that together are one database."""

    workloads: tuple[str, ...]  # the oldest first, so that a new one does not rename the family
    ties: tuple[str, ...]  # what they share, such as "the Service ring"


def families(parts: Iterable[Part], services: Sequence[Service]) -> list[Family]:
    """Group the parts into databases, by the owners and Services that they share.

    Only parts that run the same program are grouped, since a broker is no copy of its ZooKeeper.
    """
    parts = sorted(parts, key=lambda part: (part.created, part.workload))
    sharing: dict[tuple[str, str], set[str]] = defaultdict(set)
    for part in parts:
        for tie in _ties(part):
            sharing[tie, part.program].add(part.workload)
        # A Service for metrics may span several databases. Taking those of one pod for one
        # database would count each as a copy of the others.
        for tie in _selecting(part, services):
            sharing[tie, part.program + part.installation].add(part.workload)
    ties = {key: workloads for key, workloads in sharing.items() if len(workloads) > 1}
    kin = {part.workload: frozenset({part.workload}) for part in parts}
    for workloads in ties.values():
        joined = frozenset().union(*(kin[each] for each in workloads))
        kin |= dict.fromkeys(joined, joined)
    in_order = defaultdict(list)
    for workload, family in kin.items():
        in_order[family].append(workload)
    return [
        Family(tuple(workloads), tuple(sorted({t for (t, _), w in ties.items() if w <= family})))
        for family, workloads in in_order.items()
    ]


def _installation(labels: Mapping[str, str]) -> str:
    return next((f" {labels[key]}" for key in _INSTALLATION_LABELS if key in labels), "")


def _ties(part: Part) -> Iterator[str]:
    if part.owner:
        yield f"the owner {part.owner}"
    if part.service:
        yield f"the Service {part.service}"
    if part.workload.startswith("Pod/") and part.labels:  # no policy could tell them apart
        yield f"the labels {Selector(dict(part.labels)).as_query()}"


def _selecting(part: Part, services: Sequence[Service]) -> Iterator[str]:
    for service in services:
        if service.spec.selector and service.spec.selector.items() <= part.labels.items():
            yield f"the Service {service.metadata.name}"
