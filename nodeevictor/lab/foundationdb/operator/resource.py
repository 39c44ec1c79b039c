"""A FoundationDBCluster as the operator reads it, with the operator's defaults."""

from typing import Any

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.layout import CLASS_LABEL, CLUSTER_LABEL, GROUP_LABEL
from nodeevictor.lab.foundationdb.redundancy import MODES

CLASSES = ("storage", "log", "stateless")
_DEFAULT_LOCK_PREFIX = b"\xff\x02/org.foundationdb.kubernetes-operator"


class Condition(msgspec.Struct):
    type: str
    timestamp: int


class Group(msgspec.Struct, rename="camel", omit_defaults=True):
    """An entry of `status.processGroups`."""

    id: str = msgspec.field(name="processGroupID")
    process_class: str
    addresses: list[str] = []
    fault_domain: str = ""
    removal_timestamp: str = ""
    exclusion_timestamp: str = ""
    exclusion_skipped: bool = False
    conditions: list[Condition] = msgspec.field(default_factory=list, name="processGroupConditions")

    @property
    def is_marked(self) -> bool:
        return bool(self.removal_timestamp)

    @property
    def is_excluded(self) -> bool:
        return bool(self.exclusion_timestamp)

    @property
    def has_volume(self) -> bool:
        return self.process_class != "stateless"

    @property
    def locality(self) -> str:
        return f"locality_instance_id:{self.id}"

    def since(self, condition: str) -> int | None:
        return next((c.timestamp for c in self.conditions if c.type == condition), None)

    def set_conditions(self, present: set[str], now: float) -> None:
        self.conditions = [Condition(c, self.since(c) or int(now)) for c in sorted(present)]


class Cluster:
    def __init__(self, body: Json):
        self.name: str = body["metadata"]["name"]
        self.namespace: str = body["metadata"]["namespace"]
        self.uid: str = body["metadata"]["uid"]
        self.generation: int = body["metadata"]["generation"]
        self.spec: Json = body["spec"]
        self.status: Json = body.get("status", {})
        self.groups = msgspec.convert(self.status.get("processGroups", []), list[Group])
        self.mode = MODES[self.setting("databaseConfiguration.redundancy_mode", "double")]
        self.prefix: str = self.setting("processGroupIDPrefix", "")
        self.selector: Json = self.setting("labels.matchLabels", {CLUSTER_LABEL: self.name})
        self.group_label: str = self.setting("labels.processGroupIDLabels", [GROUP_LABEL])[0]
        self.class_label: str = self.setting("labels.processClassLabels", [CLASS_LABEL])[0]
        lock_prefix: bytes = self.setting("lockOptions.lockKeyPrefix", "").encode()
        self.maintenance_prefix = (lock_prefix or _DEFAULT_LOCK_PREFIX) + b"/maintenance/"

    def setting(self, path: str, default: Any) -> Any:
        value: Any = self.spec
        for key in path.split("."):
            if key not in value:
                return default
            value = value[key]
        return value

    def desired(self, process_class: str) -> int:
        return max(0, int(self.setting(f"processCounts.{process_class}", 0)))

    def servers_per_pod(self, process_class: str) -> int:
        return int(self.setting(f"{process_class}ServersPerPod", 1))

    def of_class(self, process_class: str) -> list[Group]:
        return [group for group in self.groups if group.process_class == process_class]

    def group_id(self, process_class: str, number: int) -> str:
        return f"{self.prefix}-{process_class}-{number}".removeprefix("-")

    def pod_name(self, group: Group) -> str:
        return f"{self.name}-{group.process_class}-{group.id.rpartition('-')[2]}"

    def claim_name(self, group: Group) -> str:
        return f"{self.pod_name(group)}-data"
