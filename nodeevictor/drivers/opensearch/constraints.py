"""The rules on the votes, shard copies and capacity that must remain. Does no I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodeevictor.drivers.common.constraints import Quorum, ReplicaGroups
from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.opensearch import placement
from nodeevictor.drivers.opensearch.cluster_state import ClusterState, Node, Shard
from nodeevictor.drivers.opensearch.settings import Settings
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_bytes, format_names


@dataclass(frozen=True, slots=True)
class Departure:
    """The members that would leave together, on top of those that are absent."""

    cluster_state: ClusterState
    leaving: Sequence[Move]
    absent: Sequence[Move]
    stopping: frozenset[str]  # members whose pods anyone has deleted, in whatever zone

    @property
    def who(self) -> str:
        """The names of the leaving members, for a message."""
        return format_names(move.member for move in self.leaving)

    @property
    def own(self) -> frozenset[str]:
        """The node IDs of the leaving members that are in the cluster."""
        return self._ids(move.member for move in self.leaving)

    @property
    def others(self) -> frozenset[str]:
        """The other members that are absent or stopping."""
        return self.stopping.union(move.member for move in self.absent)

    @property
    def leaving_ids(self) -> frozenset[str]:
        """The node IDs of the leaving, absent and stopping members that are in the cluster."""
        return self.own | self._ids(self.others)

    @property
    def emptying(self) -> frozenset[str]:
        """The node IDs of the absent members that are still being excluded."""
        return self._ids(move.member for move in self.absent if move.is_serving)

    def shards(self) -> list[Shard]:
        """Return the shards that the leaving members may hold.

        If such a member is not in the cluster, any missing copy may be its own.
        """
        cluster_state = self.cluster_state
        held = [
            shard for node_id in sorted(self.own) for shard in cluster_state.placed.get(node_id, ())
        ]
        if len(self.own) == len(self.leaving):
            return held
        return [
            *held,
            *cluster_state.short,
            *(shard for shard in cluster_state.shards if shard.shed),
        ]

    def _ids(self, members: Iterable[str]) -> frozenset[str]:
        return frozenset(node.id for node in map(self.cluster_state.joined.get, members) if node)


def lost_quorum(departure: Departure) -> Hold | None:
    """Return a hold if no majority of voters, or no node that can be the manager, would stay."""
    cluster_state, own, leaving = departure.cluster_state, departure.own, departure.leaving_ids
    for voters in cluster_state.voters:  # two sets, while the voting configuration changes
        quorum = Quorum(
            voters=voters,
            up=frozenset(cluster_state.nodes),
            noun="voting nodes",
            too_few_voters="Run three manager-eligible nodes",
        )
        if hold := quorum.check_ids(own, leaving - own, who=departure.who):
            return hold
    able = {node.id for node in cluster_state.nodes.values() if node.may_lead}
    if able & own and able <= leaving:
        cause = f"without {departure.who}, no node that can be the manager would be up"
        return Hold(Reason.NO_SUCCESSOR, cause)
    return None


def may_be_unavailable(index: str, patterns: Collection[str]) -> bool:
    """Whether the index matches a pattern of the policy's `mayBeUnavailable`."""
    return any(fnmatchcase(index, pattern) for pattern in patterns)


def unsafe_to_restart(departure: Departure, patterns: Collection[str]) -> Hold | None:
    """Return a hold if a shard would have no active copy, unless its index matches `patterns`."""
    lone = {each.index for each in departure.shards() if each.wanted == 1}
    if needed := [plain(index) for index in lone if not may_be_unavailable(index, patterns)]:
        return Hold(
            Reason.LAST_COPY,
            f"{format_names(needed)} has no replica, and is unavailable without {departure.who}",
            "Add a replica, set strategy: Exclusion, or list it in opensearch.mayBeUnavailable",
        )
    return _too_few_copies(departure, keep=1)


def unsafe_to_wipe(departure: Departure, *, is_running: bool) -> Hold | None:
    """Return a hold if a shard would keep too few copies once these members' data is lost."""
    # Any lone copy could move to a running node between the reading and the eviction.
    exposed = departure.cluster_state.shards if is_running else departure.shards()
    if lone := {plain(each.index) for each in exposed if each.wanted == 1}:
        cause = f"{format_names(lone)} has no replica, so a Rebuild could destroy it"
        return Hold(Reason.LAST_COPY, cause, "Add a replica, or use Exclusion")
    return _too_few_copies(departure, keep=2)


def _too_few_copies(departure: Departure, *, keep: int) -> Hold | None:
    own, shards = departure.own, ReplicaGroups(groups=departure.shards(), keep=keep)
    return shards.check_ids(own, departure.leaving_ids - own, who=departure.who)


def no_room(
    departure: Departure, settings: Settings, rules: placement.Rules, absent: Collection[str]
) -> Hold | None:
    """Return a hold if the other nodes cannot take the shards of members that are to be excluded.

    The `absent` members are not in the cluster, and may return.
    """
    cluster_state, who, leaving = departure.cluster_state, departure.who, departure.leaving_ids
    shards = departure.shards()
    if not shards:
        return None

    def needs(shard: Shard) -> int:
        return min(2, shard.wanted) if shard.expands else shard.wanted

    others = [n for n in cluster_state.nodes.values() if n.takes_shards and n.id not in leaving]
    if not any(cluster_state.nodes[node_id].caches_remote_shards for node_id in departure.own):
        others = [node for node in others if node.has_data_role]
    barred = {n.id: settings.excluded_by(n.id, n.own_name, n.attributes) for n in others}
    homes = [node for node in others if not barred[node.id]]
    # The nodes that are being emptied already need homes too, and these would be one fewer.
    emptying = (cluster_state.placed.get(node_id, ()) for node_id in departure.emptying)
    widest = max([*shards, *(shard for held in emptying for shard in held)], key=needs)
    returning = {*absent, *departure.others} - {move.member for move in departure.leaving}
    wait = f"The pod goes once {format_names(returning)} is back, or a data node is added"
    if len(homes) < needs(widest):
        cause = (
            f"without {who}, {len(homes)} data nodes could take shards, "
            f"and {plain(widest.index)} needs {needs(widest)}"
        )
        if len(homes) + len(returning) >= needs(widest):
            return Hold(Reason.TOO_FEW_COPIES, cause, wait)
        if key := next(filter(None, barred.values()), None):
            cause += f"; {plain(settings.describe(key))} excludes another"
            return Hold(Reason.NO_CAPACITY, cause, "Clear that setting if it is left over")
        return Hold(Reason.NO_CAPACITY, cause, "Add a data node, or set strategy: Rebuild")
    # Once it has begun, the allocation API has the last word.
    is_new = not any(move.is_set_up for move in departure.leaving)
    if is_new and (
        rule := placement.obstacle(cluster_state, settings, rules, departure.own, homes)
    ):
        if returning:
            return Hold(Reason.TOO_FEW_COPIES, f"without {who}, {rule}", wait)
        remedy = f"Add a data node like {who}, or set strategy: Rebuild"
        return Hold(Reason.NO_CAPACITY, f"without {who}, {rule}", remedy)
    return _no_peer(departure, homes) or _no_space(departure, homes)


def _no_peer(departure: Departure, homes: Sequence[Node]) -> Hold | None:
    """Awareness or a tier may keep shards among like nodes, which must then be emptied in turn."""
    cluster_state = departure.cluster_state

    def kind(node: Node) -> object:
        return node.roles, frozenset(node.attributes.items())

    earlier = [n for n in departure.leaving_ids - departure.own if n in cluster_state.placed]
    if not earlier:
        return None
    kinds = {node_id: kind(node) for node_id, node in cluster_state.nodes.items()}
    peers = Counter(kinds[node.id] for node in homes)
    for node_id in sorted(departure.leaving_ids):
        for shard in cluster_state.placed.get(node_id, ()):
            alike = sum(kinds.get(copy.node or "") == kinds[node_id] for copy in shard.copies)
            if peers[kinds[node_id]] < alike:
                first = format_names(cluster_state.nodes[each].name for each in earlier)
                cause = f"too few nodes like {departure.who} remain to empty it along with {first}"
                return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes in its turn")
    return None


def _no_space(departure: Departure, homes: Sequence[Node]) -> Hold | None:
    """Only before it starts: from then on, a shard in flight would count twice."""
    if any(move.is_set_up for move in departure.leaving) or any(
        n.free_bytes is None for n in homes
    ):
        return None
    nodes = departure.cluster_state.nodes
    data = sum(nodes[node_id].stored_bytes for node_id in departure.own)
    coming = sum(nodes[node_id].stored_bytes for node_id in departure.emptying)
    if data + coming <= (free := sum(node.free_bytes or 0 for node in homes)):
        return None
    if data <= free:
        cause = f"the other data nodes must first take {format_bytes(coming)} of other exclusions"
        return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes in its turn")
    cause = f"{departure.who} holds {format_bytes(data)}, and the other data nodes have "
    return Hold(Reason.NO_CAPACITY, f"{cause}{format_bytes(free)} free", "Add a data node, or disk")
