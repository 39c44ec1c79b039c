"""The parts of OpenSearch's answers that we read. `filter_path` drops whatever is empty."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

_Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, ",".join(map(str, value if isinstance(value, list) else [value]))


class _Info(Struct, frozen=True):
    version: str = ""
    settings: dict[str, Any] = {}


class LocalNodeInfo(Struct, frozen=True):
    """The answer to GET /_nodes/_local."""

    nodes: Annotated[dict[str, _Info], Meta(min_length=1, max_length=1)]

    @property
    def node_id(self) -> str:
        """The ID of the node that answered."""
        return next(iter(self.nodes))

    @property
    def always_answers_locally(self) -> bool:
        """Whether the node gives its own view of the cluster without being asked for `local`.

        Elasticsearch does from 9.2, and logs a critical deprecation for that parameter.
        """
        found = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", self.nodes[self.node_id].version)
        return found is not None and (int(found[1]), int(found[2])) >= (9, 2)


class Configuration(Struct, frozen=True):
    """The answer to GET /_nodes/_local/settings, which shows what the node's own file sets."""

    nodes: dict[str, _Info] = {}

    @property
    def settings(self) -> dict[str, str]:
        """The node's settings, by their dotted names."""
        return {k: v for node in self.nodes.values() for k, v in _flatten(node.settings)}


class ClusterIdentity(Struct, frozen=True, kw_only=True):
    """The cluster that a node is in, and the manager that it follows."""

    cluster_uuid: str
    cluster_manager_node: str | None = None
    master_node: str | None = None  # its name in Elasticsearch and OpenSearch 1

    @property
    def manager(self) -> str | None:
        """The manager's node ID, under either product's name for it."""
        return self.cluster_manager_node or self.master_node


class Listed(Struct, frozen=True):
    """One node in the cluster state."""

    name: str
    attributes: dict[str, str] = {}


class Loss(Struct, frozen=True):
    """The `unassigned_info` of a shard copy."""

    details: str = ""


class Copy(Struct, frozen=True):
    """One copy of a shard in the routing table."""

    state: Literal["STARTED", "RELOCATING", "INITIALIZING", "UNASSIGNED"]
    primary: bool
    node: str | None = None
    relocating_node: str | None = None
    search_only: bool = field(default=False, name="searchOnly")
    unassigned_info: Loss = Loss()


class IndexRouting(Struct, frozen=True):
    """The shards of one index in the routing table."""

    shards: dict[int, tuple[Copy, ...]]


class Routing(Struct, frozen=True):
    """The routing table."""

    indices: dict[str, IndexRouting] = {}


class Block(Struct, frozen=True):
    """One cluster block."""

    description: str = ""


class Blocks(Struct, frozen=True):
    """The blocks in the cluster state."""

    of_cluster: dict[str, Block] = field(default_factory=dict, name="global")


class State(ClusterIdentity, frozen=True, kw_only=True):
    """The answer to GET /_cluster/state, with the nodes and the routing table of one moment."""

    nodes: dict[str, Listed]
    routing_table: Routing = field(default_factory=Routing)
    blocks: Blocks = field(default_factory=Blocks)


class Coordination(Struct, frozen=True):
    """The voting configurations, which differ while one replaces the other."""

    last_committed_config: Annotated[frozenset[str], Meta(min_length=1)]
    last_accepted_config: Annotated[frozenset[str], Meta(min_length=1)]


class _Metadata(Struct, frozen=True):
    cluster_coordination: Coordination


class Votes(Struct, frozen=True):
    """The part of the cluster state that has the voting configurations."""

    metadata: _Metadata


class _IndexRouting(Struct, frozen=True):
    allocation: dict[str, Any] = {}


class _IndexOptions(Struct, frozen=True):
    auto_expand_replicas: str = "false"
    routing: _IndexRouting = field(default_factory=_IndexRouting)


class _IndexSettings(Struct, frozen=True):
    index: _IndexOptions


class _Index(Struct, frozen=True):
    settings: _IndexSettings


class _Indices(Struct, frozen=True):
    indices: dict[str, _Index] = {}


class Expansion(Struct, frozen=True):
    """The index settings that decide how many replicas there are, and where they may go."""

    metadata: _Indices = field(default_factory=_Indices)

    @property
    def filters(self) -> dict[str, dict[str, str]]:
        """The settings under index.routing.allocation, by index."""
        indices = self.metadata.indices.items()
        return {n: dict(_flatten(i.settings.index.routing.allocation)) for n, i in indices}

    @property
    def most_copies(self) -> dict[str, float]:
        """The most copies of each index that has `auto_expand_replicas`, such as 0-1 or 0-all."""
        ranges = {
            n: i.settings.index.auto_expand_replicas for n, i in self.metadata.indices.items()
        }
        tops = {name: text.partition("-")[2] for name, text in ranges.items() if text != "false"}
        return {name: float(top) + 1 if top.isdecimal() else math.inf for name, top in tops.items()}


class _Store(Struct, frozen=True):
    size_in_bytes: _Bytes


class _Held(Struct, frozen=True):
    store: _Store


class _Space(Struct, frozen=True):
    available_in_bytes: _Bytes | None = None


class _Disks(Struct, frozen=True):
    total: _Space = _Space()


class NodeStats(Struct, frozen=True):
    """One node's roles, stored bytes and free disk space."""

    indices: _Held
    roles: frozenset[str] = frozenset()
    fs: _Disks = _Disks()


class Stats(Struct, frozen=True):
    """The answer to GET /_nodes/stats, which leaves out a node that does not answer."""

    nodes: dict[str, NodeStats]


class Decider(Struct, frozen=True):
    """One allocation decider's verdict on placing a shard on a node."""

    decider: str
    decision: str
    explanation: str = ""


class _Candidate(Struct, frozen=True):
    deciders: tuple[Decider, ...] = ()


class Allocation(Struct, frozen=True):
    """The answer to POST /_cluster/allocation/explain."""

    can_move_to_other_node: str = ""
    can_allocate: str = ""
    node_allocation_decisions: tuple[_Candidate, ...] = ()


class Acknowledgement(Struct, frozen=True):
    """The answer to a change of the cluster's settings."""

    acknowledged: bool
