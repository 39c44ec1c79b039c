"""The operator's objects, with only the fields that we read. It omits what is false or zero."""

import msgspec

from nodeevictor.kube.objects import Compact, Identity
from nodeevictor.kube.resources import Resource
from nodeevictor.model.names import WAKE_UP
from nodeevictor.model.selectors import Selector

KIND = "FoundationDBCluster"
CLUSTERS = Resource("apps.foundationdb.org/v1beta2", "foundationdbclusters")
CONTAINER = "foundationdb"
CLUSTER_LABEL = "foundationdb.org/fdb-cluster-name"
GROUP_LABEL = "foundationdb.org/fdb-process-group-id"
CLASS_LABEL = "foundationdb.org/fdb-process-class"
LONGEST_REMOVAL_LIST = 500

STORAGE = "storage"
LOG_CLASSES = frozenset({"log", "transaction"})
STATEFUL_CLASSES = frozenset({STORAGE, "coordinator", *LOG_CLASSES})

_LOCK_PREFIX = b"\xff\x02/org.foundationdb.kubernetes-operator"


def lock_prefix(lock_key_prefix: str) -> bytes:
    """Return the key prefix for a `lockKeyPrefix`, or the operator's default if that is empty."""
    return lock_key_prefix.encode() or _LOCK_PREFIX


class Labels(Compact, frozen=True):
    """The labels that the operator puts on a cluster's pods."""

    match_labels: dict[str, str] | None = None
    group_labels: tuple[str, ...] = msgspec.field(default=(), name="processGroupIDLabels")
    process_class_labels: tuple[str, ...] = ()


class LockOptions(Compact, frozen=True):
    """A cluster's `lockOptions`."""

    lock_key_prefix: str = ""


class FaultDomain(Compact, frozen=True):
    """A cluster's `faultDomain`."""

    key: str = ""


class CoordinatorChoice(Compact, frozen=True):
    """A process class from which coordinators may be chosen."""

    process_class: str = ""


class TaintOption(Compact, frozen=True):
    """A taint for which the operator replaces the groups on a node."""

    key: str = ""


class Replacements(Compact, frozen=True):
    """The settings of the operator's automatic replacements."""

    enabled: bool = True
    taint_replacement_options: tuple[TaintOption, ...] = ()


class AutomationOptions(Compact, frozen=True):
    """A cluster's `automationOptions`."""

    kill_processes: bool = True
    deletion_mode: str = ""
    replacements: Replacements = Replacements()


class ClusterSpec(Compact, frozen=True):
    """A FoundationDBCluster's spec."""

    version: str = ""
    skip: bool = False
    automation_options: AutomationOptions = AutomationOptions()
    minimum_uptime_seconds_for_bounce: int = 0
    storage_servers_per_pod: int = 1
    log_servers_per_pod: int = 1
    labels: Labels = Labels()
    lock_options: LockOptions = LockOptions()
    fault_domain: FaultDomain = FaultDomain()
    coordinator_selection: tuple[CoordinatorChoice, ...] = ()
    process_groups_to_remove: tuple[str, ...] = ()
    process_groups_to_remove_without_exclusion: tuple[str, ...] = ()


class GroupCondition(Compact, frozen=True):
    """One problem that the operator has noted for a process group."""

    type: str = ""


class GroupStatus(Compact, frozen=True):
    """One process group in a FoundationDBCluster's status."""

    id: str = msgspec.field(default="", name="processGroupID")
    process_class: str = ""
    fault_domain: str = ""
    addresses: tuple[str, ...] = ()
    removal_timestamp: str | None = None
    exclusion_timestamp: str | None = None
    exclusion_skipped: bool = False
    process_group_conditions: tuple[GroupCondition, ...] = ()

    def has(self, condition: str) -> bool:
        """Whether the operator has noted this condition."""
        return any(each.type == condition for each in self.process_group_conditions)

    @property
    def is_marked(self) -> bool:
        """Whether the operator has marked the group for removal. Nothing ever clears this mark."""
        return self.removal_timestamp is not None

    @property
    def is_confirmed_empty(self) -> bool:
        """Whether the operator has completed the group's exclusion.

        The timestamp alone is not enough: the operator also sets it when it skips the exclusion.
        """
        return self.exclusion_timestamp is not None and not self.exclusion_skipped


class ClusterStatus(Compact, frozen=True):
    """A FoundationDBCluster's status."""

    connection_string: str = ""
    running_version: str = ""
    process_groups: tuple[GroupStatus, ...] = ()


class ClusterMetadata(Identity, frozen=True):
    """A FoundationDBCluster's metadata."""

    annotations: dict[str, str] = {}


class Cluster(Compact, frozen=True):
    """A FoundationDBCluster."""

    metadata: ClusterMetadata
    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()

    @property
    def title(self) -> str:
        """The cluster's kind and name, for a message."""
        return f"{KIND} {self.metadata.name}"

    @property
    def wake_up(self) -> str:
        """The value with which we last woke the operator, or an empty string."""
        return self.metadata.annotations.get(WAKE_UP, "")

    @property
    def lock_prefix(self) -> bytes:
        """The key prefix under which the operator keeps its maintenance list."""
        return lock_prefix(self.spec.lock_options.lock_key_prefix)

    @property
    def coordinator_classes(self) -> frozenset[str]:
        """The process classes from which the operator may choose coordinators."""
        chosen = frozenset(each.process_class for each in self.spec.coordinator_selection)
        return chosen or STATEFUL_CLASSES

    def process_count(self, process_class: str) -> int:
        """Return the number of processes in a group of this class, for a group with no pod."""
        if process_class in LOG_CLASSES:
            return max(1, self.spec.log_servers_per_pod)
        return max(1, self.spec.storage_servers_per_pod) if process_class == STORAGE else 1

    def pod_name(self, group: GroupStatus) -> str:
        """Return the name that the operator gives to the group's pod."""
        number = group.id.rpartition("-")[2]
        return f"{self.metadata.name}-{group.process_class.replace('_', '-')}-{number}"


class Variable(Compact, frozen=True):
    """An environment variable."""

    name: str
    value: str = ""


class Container(Compact, frozen=True):
    """A container's name and environment."""

    name: str
    env: tuple[Variable, ...] = ()


class Apart(Compact, frozen=True):
    """A term of a pod's anti-affinity, or one of its spread constraints."""

    topology_key: str = ""
    label_selector: Selector | None = None
    when_unsatisfiable: str = ""


class AntiAffinity(Compact, frozen=True):
    """A pod's `podAntiAffinity`."""

    required: tuple[Apart, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Compact, frozen=True):
    """A pod's `affinity`."""

    pod_anti_affinity: AntiAffinity = AntiAffinity()


class PodDetails(Compact, frozen=True):
    """The parts of a pod's spec that the daemon's cache leaves out."""

    containers: tuple[Container, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[Apart, ...] = ()

    def process_count(self, process_class: str) -> int | None:
        """Return the pod's number of processes, which lags behind a change to the cluster's."""
        name = f"{process_class.upper()}_SERVERS_PER_POD"
        for container in sorted(self.containers, key=lambda each: each.name != CONTAINER):
            for variable in container.env:
                if variable.name == name:
                    is_count = variable.value.isdecimal() and len(variable.value) < 6
                    return int(variable.value) if is_count else None
        return 1


class DetailedPod(Compact, frozen=True):
    """A pod with its `PodDetails`."""

    metadata: Identity
    spec: PodDetails = PodDetails()
