"""How many copies of each keyspace would stay. Does no I/O.

It reads no tokens, and assumes the worst that a strategy allows. With many tokens on each node,
some range does have that worst placement.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.cassandra.answers import Replication
from nodeevictor.drivers.cassandra.replacement import KeepsDisks
from nodeevictor.drivers.common.constraints import MaxDown, ReplicaGroups
from nodeevictor.drivers.common.quoting import plain
from nodeevictor.model.observation import Constraint
from nodeevictor.model.units import format_names

AUTH = "system_auth"
# Each node has its own copy of the first two, and no client needs the others.
UNNEEDED = frozenset({"system", "system_schema", "system_traces", "system_distributed"})
_RAISE = "Give it NetworkTopologyStrategy with 3 replicas, and run a full repair"


@dataclass(frozen=True, slots=True)
class RingNode:
    """A node that owns tokens."""

    datacenter: str
    rack: str
    member: str  # empty if no pod answers with its host ID
    is_up: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Keyspace:
    """The replicas of one keyspace in one datacenter, as a `ReplicaGroup`."""

    name: str
    factor: int
    follows_racks: bool
    nodes: tuple[RingNode, ...]

    def __str__(self) -> str:
        return f"keyspace {plain(self.name)}"

    @property
    def wanted(self) -> int:
        """The number of replicas of each range."""
        return min(self.factor, len(self.nodes))

    def copies_on(self, holders: frozenset[str]) -> int:
        """Return the most replicas of one range that these members may have."""
        return self._most_on([node for node in self.nodes if node.member in holders])

    def copies_without(self, holders: frozenset[str]) -> int:
        """Return the fewest replicas of one range that would be up without these members."""
        gone = [node for node in self.nodes if node.member in holders or not node.is_up]
        return self.wanted - self._most_on(gone)

    def _most_on(self, nodes: Sequence[RingNode]) -> int:
        most = min(len(nodes), self.wanted)
        if not self.follows_racks:
            return most
        # A rack gets a second replica only where there are more replicas than racks.
        repeats = max(0, self.wanted - len({node.rack for node in self.nodes}))
        return min(most, len({node.rack for node in nodes}) + repeats)


def keyspaces_in(
    datacenter: str, schema: Iterable[Replication], ring: Sequence[RingNode]
) -> Iterator[Keyspace]:
    """Yield each keyspace that has replicas in the datacenter.

    Only one copy is counted on where a strategy is unknown, or may put the others elsewhere.
    """
    nodes = tuple(node for node in ring if node.datacenter == datacenter)
    for each in schema:
        strategy, factor = each.replication.get("class", "").rpartition(".")[2], 1
        if strategy == "NetworkTopologyStrategy":
            factor = _full_replicas(each.replication, datacenter)
        elif strategy == "SimpleStrategy" and len(nodes) == len(ring):
            factor = _full_replicas(each.replication, "replication_factor")
        if factor:
            follows_racks = strategy == "NetworkTopologyStrategy"
            yield Keyspace(
                name=each.keyspace_name, factor=factor, follows_racks=follows_racks, nodes=nodes
            )


def _full_replicas(options: Mapping[str, str], key: str) -> int:
    """A factor of `3/1` has one transient replica, which drops what has been repaired."""
    total, _, transient = options.get(key, "0").partition("/")
    try:
        return max(0, int(total) - int(transient or 0))
    except ValueError:
        return 1


def constraints_of(keyspaces: Sequence[Keyspace], down: frozenset[str]) -> Iterator[Constraint]:
    """Yield the rules that keep a quorum of each keyspace, or all but one of too few replicas."""
    single = {plain(each.name) for each in keyspaces if each.wanted == 1}
    if single:
        yield KeepsDisks(f"keyspace {format_names(single)} may have no other copy", _RAISE)
    for each in keyspaces:
        yield ReplicaGroups(groups=(each,), keep=each.factor // 2 + 1)
    if single or not keyspaces:
        yield MaxDown(limit=1, down=down)


def warnings_of(keyspaces: Sequence[Keyspace]) -> Iterator[str]:
    """Yield a clause about the keyspaces that even one restart leaves without a quorum."""
    if few := {plain(each.name) for each in keyspaces if each.wanted <= each.factor // 2 + 1}:
        yield f"keyspace {format_names(few)} may have no quorum while one node is down"
