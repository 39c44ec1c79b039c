"""Kubernetes objects, with only the fields that we read. Everything else is skipped undecoded."""

from typing import Any, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodeevictor.model.selectors import Requirement, Selector

# Other annotations, such as a last-applied configuration, can be larger than all that we keep.
Annotations = TypedDict(
    "Annotations",
    {
        "nodeevictor.io/paused": str,
        "nodeevictor.io/pause-reason": str,
        "nodeevictor.io/evacuate": str,
        "nodeevictor.io/intent": str,
        "nodeevictor.io/deadline": str,
        "nodeevictor.io/force-release": str,
        "nodeevictor.io/requested": str,
        "nodeevictor.io/original": str,
        "nodeevictor.io/storage": str,
        "leaderworkerset.sigs.k8s.io/size": str,
    },
    total=False,
)


class Compact(Struct, frozen=True, kw_only=True, rename="camel", gc=False):
    pass


class Present(Compact, frozen=True):
    """Stands for an object of which only the presence matters."""


class Owner(Compact, frozen=True):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Identity(Compact, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Meta(Identity, frozen=True):
    generation: int = 0
    labels: dict[str, str] = {}
    our_annotations: Annotations = msgspec.field(default_factory=Annotations, name="annotations")
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None

    @property
    def annotations(self) -> dict[str, str]:
        return self.our_annotations  # type: ignore[return-value]

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Named(Compact, frozen=True):
    metadata: Meta


class Taint(Compact, frozen=True):
    key: str
    effect: str = ""
    value: str = ""
    time_added: str | None = None


CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class Toleration(Compact, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class NodeSpec(Compact, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeMeta(Meta, frozen=True):
    """Keeps every annotation, since the table of drainers may name any."""

    our_annotations: dict[str, str] = msgspec.field(default_factory=dict, name="annotations")  # type: ignore[assignment]


class NodeInfo(Compact, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")


class NodeStatus(Compact, frozen=True):
    node_info: NodeInfo = NodeInfo()


class Node(Named, frozen=True):
    metadata: NodeMeta
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def boot_id(self) -> str:
        return self.status.node_info.boot_id

    @property
    def cordoned_at(self) -> str:
        """The time that the node controller gives a cordon's taint. It tells two cordons apart."""
        return next((t.time_added or "" for t in self.spec.taints if t.key == CORDON.key), "")


class NodeTerm(Compact, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Node) -> bool:
        fields = {"metadata.name": node.metadata.name}
        return all(each.matches(node.metadata.labels) for each in self.match_expressions) and all(
            each.matches(fields) for each in self.match_fields
        )


class NodeTerms(Compact, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(Compact, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None


class Affinity(Compact, frozen=True):
    node_affinity: NodeAffinity | None = None


class ClaimSource(Compact, frozen=True):
    claim_name: str


class HostPath(Compact, frozen=True):
    path: str = ""
    type: str = ""


class PodVolume(Compact, frozen=True):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    host_path: HostPath | None = None
    ephemeral: Present | None = None
    empty_dir: Present | None = None

    @property
    def is_persistent_kind(self) -> bool:
        """A claim of either kind, or a host path."""
        return (self.persistent_volume_claim or self.ephemeral or self.host_path) is not None


def claim_volume(claim: str, name: str = "") -> PodVolume:
    return PodVolume(name=name, persistent_volume_claim=ClaimSource(claim_name=claim))


class Mount(Compact, frozen=True):
    name: str
    mount_path: str = ""
    read_only: bool = False


class Device(Compact, frozen=True):
    name: str


class Variable(Compact, frozen=True):
    name: str
    value: str = ""


# The environment variables that name a directory where a database keeps its data.
DATA_VARIABLES = frozenset(
    {
        *("PGDATA", "PGROOT", "PATRONI_POSTGRESQL_DATA_DIR", "POSTGRES_INITDB_WALDIR"),
        *("ETCD_DATA_DIR", "ETCD_WAL_DIR", "ZOO_DATA_DIR", "ZOO_DATA_LOG_DIR"),
        *("KAFKA_LOG_DIRS", "path.data"),
    }
)


class Container(Compact, frozen=True):
    env: tuple[Variable, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    volume_devices: tuple[Device, ...] = ()
    restart_policy: str = ""  # Always makes a sidecar of an init container


class PodSpec(Compact, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    volumes: tuple[PodVolume, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    termination_grace_period_seconds: int = 30

    @property
    def node_terms(self) -> tuple[NodeTerm, ...] | None:
        """The alternatives of its required node affinity, if it has one."""
        wanted = self.affinity.node_affinity if self.affinity else None
        required = wanted.required_during_scheduling_ignored_during_execution if wanted else None
        return required.node_selector_terms if required else None

    def tolerates(self, taint: Taint) -> bool:
        return any(each.tolerates(taint) for each in self.tolerations)

    def selects(self, node: Node) -> bool:
        if not (self.node_selector or {}).items() <= node.metadata.labels.items():
            return False
        return self.node_terms is None or any(term.matches(node) for term in self.node_terms)


class PodCondition(Compact, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class ContainerState(Compact, frozen=True):
    running: Present | None = None


class ContainerStatus(Compact, frozen=True):
    restart_count: int = 0
    state: ContainerState | None = None


class PodStatus(Compact, frozen=True):
    phase: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Named, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        for condition in self.status.conditions:
            if condition.type == "Ready":
                return condition.status == "True"
        return False

    @property
    def restarts(self) -> int:
        return sum(container.restart_count for container in self.status.container_statuses)


class ClaimSpec(Compact, frozen=True):
    volume_name: str = ""


class ClaimMeta(Identity, frozen=True):
    deletion_timestamp: str | None = None


class Claim(Compact, frozen=True):
    metadata: ClaimMeta
    spec: ClaimSpec = ClaimSpec()


class VolumeAffinity(Compact, frozen=True):
    required: NodeTerms | None = None


class Replication(TypedDict, total=False):
    """What a volume or its class says of its copies, where a driver keeps them on the nodes."""

    numberOfReplicas: str
    repl: str


class CsiSource(Compact, frozen=True):
    driver: str = ""
    volume_attributes: Replication = msgspec.field(default_factory=Replication)


class VolumeSpec(Compact, frozen=True):
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    claim_ref: Present | None = None
    node_affinity: VolumeAffinity | None = None
    local: Present | None = None
    host_path: Present | None = None
    csi: CsiSource | None = None
    nfs: Present | None = None
    iscsi: Present | None = None
    fc: Present | None = None
    rbd: Present | None = None
    cephfs: Present | None = None
    aws_elastic_block_store: Present | None = None
    gce_persistent_disk: Present | None = None
    azure_disk: Present | None = None
    azure_file: Present | None = None
    cinder: Present | None = None
    vsphere_volume: Present | None = None
    glusterfs: Present | None = None

    @property
    def node_terms(self) -> tuple[NodeTerm, ...]:
        """The alternatives of its node affinity."""
        required = self.node_affinity.required if self.node_affinity else None
        return required.node_selector_terms if required else ()


class Volume(Compact, frozen=True):
    metadata: Identity
    spec: VolumeSpec = VolumeSpec()


class StorageClass(Named, frozen=True):
    parameters: Replication = msgspec.field(default_factory=Replication)


class CsiDriverSpec(Compact, frozen=True):
    attach_required: bool = True


class CsiDriver(Compact, frozen=True):
    metadata: Identity
    spec: CsiDriverSpec = CsiDriverSpec()


class BudgetSpec(Compact, frozen=True):
    selector: Selector | None = None  # None selects nothing
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str | None = None


class BudgetStatus(Compact, frozen=True):
    disruptions_allowed: int = 0
    expected_pods: int = 0
    current_healthy: int = 0


class Budget(Named, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Policy(Named, frozen=True):
    """Left untyped, so that one bad policy cannot break the watch on all."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class NodeDrain(Named, frozen=True):
    """Left untyped, since a newer release may have written it."""

    status: dict[str, Any] = {}


class TemplateMeta(Compact, frozen=True):
    name: str = ""
    labels: dict[str, str] = {}


class Template(Compact, frozen=True):
    metadata: TemplateMeta = msgspec.field(default_factory=TemplateMeta)


class PodTemplate(Template, frozen=True):
    spec: PodSpec = PodSpec()


class Ordinals(Compact, frozen=True):
    start: int = 0


class WorkloadSpec(Compact, frozen=True):
    selector: Selector
    template: PodTemplate
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[Template, ...] = ()


class WorkloadStatus(Compact, frozen=True):
    observed_generation: int | None = None
    update_revision: str = ""  # only a StatefulSet has one


class Workload(Named, frozen=True):
    """A StatefulSet or a Deployment."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    def template_of(self, pod: Pod) -> PodSpec | None:
        """The spec from which a StatefulSet made the pod. None unless that is the current one."""
        is_observed = self.status.observed_generation == self.metadata.generation
        revision = pod.metadata.labels.get("controller-revision-hash")
        is_current = is_observed and revision and revision == self.status.update_revision
        return self.stateful_spec(pod.metadata.name) if is_current else None

    def stateful_spec(self, pod: str) -> PodSpec:
        return replace(self.spec.template.spec, volumes=self.stateful_volumes(pod))

    def stateful_names(self) -> list[str]:
        """The pods that a StatefulSet should have."""
        first = self.spec.ordinals.start
        return [f"{self.metadata.name}-{n}" for n in range(first, first + self.spec.replicas)]

    def stateful_volumes(self, pod: str) -> tuple[PodVolume, ...]:
        claims = [template.metadata.name for template in self.spec.volume_claim_templates]
        others = [volume for volume in self.spec.template.spec.volumes if volume.name not in claims]
        return (*(claim_volume(f"{name}-{pod}", name) for name in claims), *others)
