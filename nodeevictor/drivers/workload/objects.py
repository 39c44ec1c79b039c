"""The objects that describe a workload, with only the fields that we read."""

import math

from nodeevictor.kube.objects import Compact, Named
from nodeevictor.kube.resources import Resource
from nodeevictor.kube.workloads import PodTemplate, Template, Workload, WorkloadSpec, WorkloadStatus

AUTOSCALERS = Resource("autoscaling/v2", "horizontalpodautoscalers")
LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets")
REVISIONS = Resource("serving.knative.dev/v1", "revisions")


class Condition(Compact, frozen=True):
    """One condition in a workload's status."""

    type: str
    status: str
    message: str = ""


class Status(WorkloadStatus, frozen=True):
    """A workload's status."""

    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        """Return the condition of this type, if it is true."""
        return next((c for c in self.conditions if (c.type, c.status) == (kind, "True")), None)


class RollingUpdate(Compact, frozen=True):
    """The limits of a rolling update."""

    max_unavailable: int | str = 1
    max_surge: int | str = 0
    partition: int = 0

    def takes_down(self, replicas: int) -> int:
        """Return how many replicas the update may have down at once: at least one with no surge."""
        unavailable = math.floor(_scaled(self.max_unavailable, replicas))
        return unavailable if _scaled(self.max_surge, replicas) else max(1, unavailable)


class UpdateStrategy(Compact, frozen=True):
    """The way in which a workload replaces its pods after a change."""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class StatefulSetSpec(WorkloadSpec, frozen=True):
    """A StatefulSet's spec."""

    min_ready_seconds: int = 0
    pod_management_policy: str = "OrderedReady"
    update_strategy: UpdateStrategy = UpdateStrategy()


class StatefulSet(Workload, frozen=True):
    """A StatefulSet, with what shows a rollout."""

    spec: StatefulSetSpec
    status: Status = Status()


class DeploymentSpec(WorkloadSpec, frozen=True):
    """A Deployment's spec."""

    min_ready_seconds: int = 0
    paused: bool = False
    strategy: UpdateStrategy = UpdateStrategy()


class DeploymentStatus(Status, frozen=True):
    """A Deployment's status."""

    replicas: int = 0
    updated_replicas: int = 0
    terminating_replicas: int | None = None  # None is unknown: its feature gate is off


class Deployment(Workload, frozen=True):
    """A Deployment, with what shows a rollout."""

    spec: DeploymentSpec
    status: DeploymentStatus = DeploymentStatus()


class GroupTemplate(Compact, frozen=True):
    """A LeaderWorkerSet's `leaderWorkerTemplate`."""

    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: int = 1
    volume_claim_templates: tuple[Template, ...] = ()


class GroupStrategy(Compact, frozen=True):
    """A LeaderWorkerSet's `rolloutStrategy`."""

    rolling_update_configuration: RollingUpdate = RollingUpdate()


class LeaderWorkerSetSpec(Compact, frozen=True):
    """A LeaderWorkerSet's spec."""

    leader_worker_template: GroupTemplate
    replicas: int = 1
    rollout_strategy: GroupStrategy = GroupStrategy()


class LeaderWorkerSet(Named, frozen=True):
    """A LeaderWorkerSet, whose replicas are groups of pods."""

    spec: LeaderWorkerSetSpec
    status: Status = Status()


class ScaleTarget(Compact, frozen=True):
    """The workload that an autoscaler scales."""

    kind: str
    name: str


class AutoscalerSpec(Compact, frozen=True):
    """A HorizontalPodAutoscaler's spec."""

    scale_target_ref: ScaleTarget
    min_replicas: int = 1


class Autoscaler(Named, frozen=True):
    """A HorizontalPodAutoscaler."""

    spec: AutoscalerSpec


class RevisionMeta(Compact, frozen=True):
    """A Knative Revision's metadata."""

    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Revision(Compact, frozen=True):
    """A Knative Revision, whose annotations may set a minimum scale."""

    metadata: RevisionMeta


def is_unobserved(workload: StatefulSet | Deployment | LeaderWorkerSet) -> bool:
    """Whether the workload's status describes an earlier spec, so that a rollout may be near."""
    observed = workload.status.observed_generation
    return observed is not None and observed < workload.metadata.generation


def _scaled(value: int | str, replicas: int) -> float:
    return value if isinstance(value, int) else int(value.rstrip("%")) * replicas / 100
