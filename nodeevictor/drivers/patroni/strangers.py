"""Tells the workloads that only carry a cluster's label, such as a pooler, from its members. Pure.

A member that is taken for a stranger would go unguarded, so any sign of Patroni makes a member.
"""

from collections.abc import Collection, Sequence
from typing import TypedDict

import msgspec

from nodeevictor.drivers.common.contract import program_of
from nodeevictor.kube.objects import Compact, Meta, Present
from nodeevictor.model.selectors import is_a_jobs, workload_of

_SETTINGS = (
    *("PATRONI_NAME", "PATRONI_SCOPE", "PATRONI_CONFIGURATION", "PATRONI_KUBERNETES_"),
    *("PATRONI_RESTAPI_LISTEN", "PATRONI_POSTGRESQL_DATA_DIR", "SPILO_CONFIGURATION", "PGROOT"),
)


class _Annotations(TypedDict, total=False):
    status: str  # where Patroni registers a member, if Kubernetes is its store


class _Meta(Meta, frozen=True):
    our_annotations: _Annotations = msgspec.field(default_factory=_Annotations, name="annotations")  # type: ignore[assignment]


class _Port(Compact, frozen=True):
    container_port: int = 0


class _Variable(Compact, frozen=True):
    name: str


class _Container(Compact, frozen=True):
    image: str = ""
    ports: tuple[_Port, ...] = ()
    env: tuple[_Variable, ...] = ()


class _Volume(Compact, frozen=True):
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None


class _Spec(Compact, frozen=True):
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class PodSigns(Compact, frozen=True):
    """A pod, with only what shows whether it runs Patroni."""

    metadata: _Meta
    spec: _Spec = _Spec()

    @property
    def has_claim(self) -> bool:
        """Whether the pod has a PersistentVolumeClaim, or a generic ephemeral volume."""
        return any(each.persistent_volume_claim or each.ephemeral for each in self.spec.volumes)

    @property
    def images(self) -> set[str]:
        """The names of the pod's images, without registry or tag."""
        return {program_of(each.image) for each in self.spec.containers}

    @property
    def program(self) -> str:
        """The name of the first container's image, without registry or tag."""
        return program_of(self.spec.containers[0].image) if self.spec.containers else ""

    def shows_patroni(self, port: int | None) -> bool:
        """Whether the pod has Patroni's annotation, its port or its environment variables."""
        return "api_url" in self.metadata.annotations.get("status", "") or any(
            any(each.container_port == port for each in container.ports)
            or any(each.name.startswith(_SETTINGS) for each in container.env)
            for container in self.spec.containers
        )


def find_strangers(pods: Sequence[PodSigns], port: int, proven: Collection[str] = ()) -> set[str]:
    """Return the workloads that share the cluster's labels and are not members.

    Such a workload shows no sign of Patroni, and has either no claim or none of the members'
    images. `proven` names the pods that Patroni itself has reported as members.
    """
    pods = [pod for pod in pods if not is_a_jobs(pod.metadata)]
    sure = [pod for pod in pods if pod.metadata.name in proven or pod.shows_patroni(port)]
    images = {image for pod in sure for image in pod.images}
    likely = [pod for pod in pods if pod.has_claim and (not images or pod.images & images)]
    members = {workload_of(pod.metadata) for pod in (*sure, *likely)}
    return {workload_of(pod.metadata) for pod in pods} - members if members else set()
