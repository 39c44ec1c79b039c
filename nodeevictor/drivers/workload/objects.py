"""The objects that describe a workload, with only the fields that we read."""

import math

from nodeevictor.kube.objects import (
    Compact,
    Named,
    PodTemplate,
    Template,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from nodeevictor.kube.resources import Resource

AUTOSCALERS = Resource("autoscaling/v2", "horizontalpodautoscalers")
LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets")
REVISIONS = Resource("serving.knative.dev/v1", "revisions")


class Condition(Compact, frozen=True):
    type: str
    status: str
    message: str = ""


class Status(WorkloadStatus, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        """That condition, if it is true."""
        return next((c for c in self.conditions if (c.type, c.status) == (kind, "True")), None)


class RollingUpdate(Compact, frozen=True):
    max_unavailable: int | str = 1
    max_surge: int | str = 0
    partition: int = 0

    def takes_down(self, replicas: int) -> int:
        """How many replicas the update may have down at once. With no surge it needs one."""
        unavailable = math.floor(_scaled(self.max_unavailable, replicas))
        return unavailable if _scaled(self.max_surge, replicas) else max(1, unavailable)


class UpdateStrategy(Compact, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class StatefulSetSpec(WorkloadSpec, frozen=True):
    min_ready_seconds: int = 0
    pod_management_policy: str = "OrderedReady"
    update_strategy: UpdateStrategy = UpdateStrategy()


class StatefulSet(Workload, frozen=True):
    spec: StatefulSetSpec
    status: Status = Status()


class DeploymentSpec(WorkloadSpec, frozen=True):
    min_ready_seconds: int = 0
    paused: bool = False
    strategy: UpdateStrategy = UpdateStrategy()


class DeploymentStatus(Status, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    terminating_replicas: int | None = None  # None is unknown: its feature gate is off


class Deployment(Workload, frozen=True):
    spec: DeploymentSpec
    status: DeploymentStatus = DeploymentStatus()


class GroupTemplate(Compact, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: int = 1
    volume_claim_templates: tuple[Template, ...] = ()


class GroupStrategy(Compact, frozen=True):
    rolling_update_configuration: RollingUpdate = RollingUpdate()


class LeaderWorkerSetSpec(Compact, frozen=True):
    leader_worker_template: GroupTemplate
    replicas: int = 1
    rollout_strategy: GroupStrategy = GroupStrategy()


class LeaderWorkerSet(Named, frozen=True):
    spec: LeaderWorkerSetSpec
    status: Status = Status()


class ScaleTarget(Compact, frozen=True):
    kind: str
    name: str


class AutoscalerSpec(Compact, frozen=True):
    scale_target_ref: ScaleTarget
    min_replicas: int = 1


class Autoscaler(Named, frozen=True):
    spec: AutoscalerSpec


class RevisionMeta(Compact, frozen=True):
    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Revision(Compact, frozen=True):
    metadata: RevisionMeta


def is_unobserved(workload: StatefulSet | Deployment | LeaderWorkerSet) -> bool:
    """Whether its status describes an earlier spec, so that a rollout may be about to start."""
    observed = workload.status.observed_generation
    return observed is not None and observed < workload.metadata.generation


def _scaled(value: int | str, replicas: int) -> float:
    return value if isinstance(value, int) else int(value.rstrip("%")) * replicas / 100
