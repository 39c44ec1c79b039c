"""StatefulSets, Deployments and their templates, with only the fields that we read."""

import msgspec
from msgspec.structs import replace

from nodeevictor.kube.objects import Compact, Named, Pod, PodSpec, PodVolume, claim_volume
from nodeevictor.model.selectors import Selector


class TemplateMeta(Compact, frozen=True):
    """The metadata of a template."""

    name: str = ""
    labels: dict[str, str] = {}


class Template(Compact, frozen=True):
    """A template of a pod or a claim, with only its metadata."""

    metadata: TemplateMeta = msgspec.field(default_factory=TemplateMeta)


class PodTemplate(Template, frozen=True):
    """A workload's pod template."""

    spec: PodSpec = PodSpec()


class Ordinals(Compact, frozen=True):
    """A StatefulSet's `spec.ordinals`."""

    start: int = 0


class WorkloadSpec(Compact, frozen=True):
    """The spec of a StatefulSet or a Deployment."""

    selector: Selector
    template: PodTemplate
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[Template, ...] = ()


class WorkloadStatus(Compact, frozen=True):
    """The status of a StatefulSet or a Deployment."""

    observed_generation: int | None = None
    update_revision: str = ""  # only a StatefulSet has one


class Workload(Named, frozen=True):
    """A StatefulSet or a Deployment."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    def template_of(self, pod: Pod) -> PodSpec | None:
        """Return the spec from which a StatefulSet made the pod, or None if that is outdated."""
        is_observed = self.status.observed_generation == self.metadata.generation
        revision = pod.metadata.labels.get("controller-revision-hash")
        is_current = is_observed and revision and revision == self.status.update_revision
        return self.stateful_spec(pod.metadata.name) if is_current else None

    def stateful_spec(self, pod: str) -> PodSpec:
        """Return the spec that a StatefulSet would give the pod of this name."""
        return replace(self.spec.template.spec, volumes=self.stateful_volumes(pod))

    def stateful_names(self) -> list[str]:
        """Return the names of the pods that a StatefulSet should have."""
        first = self.spec.ordinals.start
        return [f"{self.metadata.name}-{n}" for n in range(first, first + self.spec.replicas)]

    def stateful_volumes(self, pod: str) -> tuple[PodVolume, ...]:
        """Return the volumes that a StatefulSet would give the pod of this name."""
        claims = [template.metadata.name for template in self.spec.volume_claim_templates]
        others = [volume for volume in self.spec.template.spec.volumes if volume.name not in claims]
        return (*(claim_volume(f"{name}-{pod}", name) for name in claims), *others)
