"""The calls that the driver makes, and the fields that it reads in their answers. Does no I/O."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import TypeVar
from uuid import UUID

import msgspec

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.quoting import quoted
from nodeevictor.drivers.common.transport import Call
from nodeevictor.kube.client import Json

Key = tuple[str, int]  # of a partition: its topic and its number
MIN_IN_SYNC = "min.insync.replicas"
ALTER = 7  # in a set of authorized operations
_TOPIC, _BROKER = 2, 4
_FORWARDING_MS = 5000
_ERRORS = {
    7: "it timed out",
    29: "the user needs Describe and DescribeConfigs on every topic",
    31: "the user needs Describe and DescribeConfigs on the cluster, and Alter to reassign",
}

CLUSTER: Call = (
    "DescribeCluster",
    {"include_cluster_authorized_operations": True, "include_fenced_brokers": True},
)
QUORUM: Call = (
    "DescribeQuorum",
    {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]},
)
LOG_DIRS: Call = ("DescribeLogDirs", {"topics": None})
METADATA: Call = ("Metadata", {"topics": None, "allow_auto_topic_creation": False})
REASSIGNMENTS: Call = ("ListPartitionReassignments", {"topics": None, "timeout_ms": _FORWARDING_MS})


def own_id(candidates: Iterable[int]) -> Call:
    """Return the call that shows which of these IDs is a broker's own, since it refuses others."""
    return _configs(_BROKER, map(str, candidates), "node.id")


def minimums(topics: Iterable[str]) -> Call:
    """Return the call for each topic's `min.insync.replicas`, whether set or inherited."""
    return _configs(_TOPIC, topics, MIN_IN_SYNC)


def _configs(kind: int, names: Iterable[str], key: str) -> Call:
    common = {"resource_type": kind, "configuration_keys": [key]}
    return "DescribeConfigs", {"resources": [common | {"resource_name": name} for name in names]}


def reassign(changes: Mapping[Key, tuple[int, ...] | None]) -> Call:
    """Return the call that gives partitions new replicas. None cancels a reassignment."""
    topics = [
        {
            "name": topic,
            "partitions": [{"partition_index": key[1], "replicas": changes[key]} for key in keys],
        }
        for topic, keys in groupby(sorted(changes), key=lambda key: key[0])
    ]
    return "AlterPartitionReassignments", {"topics": topics, "timeout_ms": _FORWARDING_MS}


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """An answer, or a part of one. Kafka reports most failures inside them."""

    error_code: int = 0
    error_message: str | None = None

    def require(self, what: str) -> None:
        """Raise `DriverError` if this part reports a failure. `what` names the call."""
        if self.error_code:
            known = _ERRORS.get(self.error_code)
            why = f": {known}" if known else quoted(self.error_message or "")
            raise DriverError(f"refuses {what} with error {self.error_code}{why}")


P = TypeVar("P", bound=Part)


def parse(call: Call, answer: Json, shape: type[P]) -> P:
    """Return the answer to a call, or raise `DriverError` with a phrase to follow a pod's name."""
    try:
        msgspec.convert(answer, Part).require(call[0])
        return msgspec.convert(answer, shape)
    except msgspec.ValidationError:
        raise DriverError(f"gives an answer to {call[0]} that cannot be read") from None


class Registration(Part, frozen=True):
    """A broker that has registered. A dead one stays listed, and is fenced after some seconds."""

    broker_id: int
    host: str
    rack: str | None
    is_fenced: bool


class Cluster(Part, frozen=True):
    """The answer to DescribeCluster."""

    cluster_id: str
    brokers: tuple[Registration, ...]
    authorized_operations: frozenset[int] | None


class Follower(Part, frozen=True):
    """A node that copies the metadata log, as the controllers' leader sees it."""

    replica_id: int
    replica_directory_id: UUID | None  # a voter has one only in a dynamic quorum
    last_caught_up_timestamp: int  # in milliseconds


class Log(Part, frozen=True):
    """The state of the metadata log."""

    leader_id: int
    current_voters: tuple[Follower, ...]
    observers: tuple[Follower, ...]


class LogTopic(Part, frozen=True):
    """The metadata log's topic, which has one partition."""

    partitions: tuple[Log]


class Listener(Part, frozen=True):
    """An address of a controller."""

    host: str


class Controller(Part, frozen=True):
    """A controller, with its addresses."""

    node_id: int
    listeners: tuple[Listener, ...]


class Votes(Part, frozen=True):
    """The answer to DescribeQuorum."""

    topics: tuple[LogTopic]
    nodes: tuple[Controller, ...]

    @property
    def log(self) -> Log:
        """The state of the metadata log."""
        return self.topics[0].partitions[0]


class Setting(Part, frozen=True):
    """One setting of a topic or a broker."""

    name: str
    value: str | None


class Resource(Part, frozen=True):
    """The settings of one topic or broker."""

    resource_name: str
    configs: tuple[Setting, ...]

    def number(self, name: str) -> int | None:
        """Return the value of a numeric setting, or None if it is missing."""
        values = (each.value or "" for each in self.configs if each.name == name)
        return next((int(each) for each in values if each.isdecimal()), None)


class Configs(Part, frozen=True):
    """The answer to DescribeConfigs."""

    results: tuple[Resource, ...]


class StoredPartition(Part, frozen=True):
    """One partition on a disk."""

    partition_index: int
    partition_size: int


class StoredTopic(Part, frozen=True):
    """One topic on a disk."""

    name: str
    partitions: tuple[StoredPartition, ...]


class LogDir(Part, frozen=True):
    """One of a broker's disks. Its sizes are negative if they are not known."""

    topics: tuple[StoredTopic, ...]
    total_bytes: int
    usable_bytes: int


class LogDirs(Part, frozen=True):
    """The answer to DescribeLogDirs, which hides no topic from a user who may call it."""

    results: tuple[LogDir, ...]


class ListedPartition(Part, frozen=True):
    """One partition. Its replicas include those that a reassignment adds and removes."""

    partition_index: int
    leader_id: int
    replica_nodes: tuple[int, ...]
    isr_nodes: tuple[int, ...]


class ListedTopic(Part, frozen=True):
    """One topic."""

    name: str
    partitions: tuple[ListedPartition, ...]


class Metadata(Part, frozen=True):
    """The answer to Metadata, which silently leaves out the topics that we may not describe."""

    topics: tuple[ListedTopic, ...]


class Reassignment(Part, frozen=True):
    """A reassignment that is in progress."""

    partition_index: int
    replicas: tuple[int, ...]
    adding_replicas: tuple[int, ...]
    removing_replicas: tuple[int, ...]


class ReassignedTopic(Part, frozen=True):
    """The reassignments of one topic."""

    name: str
    partitions: tuple[Reassignment, ...]


class Reassignments(Part, frozen=True):
    """The answer to ListPartitionReassignments."""

    topics: tuple[ReassignedTopic, ...]


class AlteredTopic(Part, frozen=True):
    """The result for each partition of one topic."""

    partitions: tuple[Part, ...]


class Altered(Part, frozen=True):
    """The answer to AlterPartitionReassignments."""

    responses: tuple[AlteredTopic, ...]
