"""Foresees whether tiers, an index's filters and awareness leave its shards a node to go to. Pure.

A rule that cannot be judged here, such as a filter by address, is taken to allow the move: an
exclusion that moves nothing loses nothing, and the allocation API then names the rule.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.opensearch.cluster_state import ClusterState, Node, Shard
from nodeevictor.drivers.opensearch.settings import Settings, Value, entries

_AWARENESS = "cluster.routing.allocation.awareness"
_TIERS = "include._tier_preference"

Filters = Mapping[str, Value]  # an index's, by the rest of a key under index.routing.allocation


@dataclass(frozen=True, slots=True)
class Rules:
    """The allocation filters of each index, and the awareness settings in a node's own file."""

    filters: Mapping[str, Filters] = field(default_factory=dict)  # by index
    configured: Mapping[str, Value] = field(default_factory=dict)  # in the manager's own file


def obstacle(
    cluster_state: ClusterState,
    settings: Settings,
    rules: Rules,
    own: Collection[str],
    homes: Sequence[Node],
) -> str:
    """Return a clause on a shard that could not move from `own` to any of `homes`, if any."""
    spread = dict(_spread(cluster_state, settings, rules))
    admitted: dict[str, tuple[list[Node], str]] = {}
    # An index with auto_expand_replicas sheds the copies that have nowhere to go.
    for shard in (s for n in sorted(own) for s in cluster_state.placed.get(n, ()) if not s.expands):
        if shard.index not in admitted:
            admitted[shard.index] = _admitted(
                cluster_state, rules.filters.get(shard.index, {}), homes
            )
        able, rule = admitted[shard.index]
        holders = {c.relocating_node or c.node or "" for c in shard.copies if not c.search_only}
        moving, free = len(holders.intersection(own)), [n for n in able if n.id not in holders]
        if rule and len(free) < moving:
            return f"{rule} leaves no other node for {shard}"
        staying = [
            cluster_state.nodes[n] for n in holders.difference(own) if n in cluster_state.nodes
        ]
        for attribute, values in spread.items():
            if _room(shard, attribute, values, staying, free) < moving:
                return f"awareness of {plain(attribute)} leaves no other node for {shard}"
    return ""


def _admitted(
    cluster_state: ClusterState, filters: Filters, homes: Sequence[Node]
) -> tuple[list[Node], str]:
    """The homes that may take the index, and the rule that bars the others, if any does."""
    # The first tier that has a node counts, even if all its nodes are excluded.
    tiers = entries(filters.get(_TIERS))
    tier = next((t for t in tiers if any(_is_in(n, t) for n in cluster_state.nodes.values())), None)
    in_tier = [node for node in homes if tier is None or _is_in(node, tier)]
    able = [node for node in in_tier if _passes(node, filters)]
    if len(able) < len(in_tier):
        return able, "its index's allocation filter"
    return able, f"the tier {plain(tier)}" if tier and len(able) < len(homes) else ""


def _is_in(node: Node, tier: str) -> bool:
    return not node.roles.isdisjoint((tier, "data"))


def _passes(node: Node, filters: Filters) -> bool:
    facts = {**node.attributes, "_id": node.id, "_name": node.own_name}
    included = []
    for key, value in filters.items():
        kind, _, name = key.partition(".")
        if key == _TIERS or not (patterns := entries(value)):
            continue
        if name.startswith("_") and name not in facts:
            matches = kind != "exclude"
        else:
            matches = name in facts and any(fnmatchcase(facts[name], p) for p in patterns)
        if kind == "include":
            included.append(matches)
        elif (kind, matches) in (("require", False), ("exclude", True)):
            return False
    return any(included) or not included


def _spread(
    cluster_state: ClusterState, settings: Settings, rules: Rules
) -> Iterator[tuple[str, int]]:
    """Each attribute of awareness, with its number of values. An excluded node's still counts."""

    def setting(name: str) -> list[str]:
        key = f"{_AWARENESS}.{name}"
        value = settings.effective(key)
        return entries(rules.configured.get(key) if value is None else value)

    for attribute in setting("attributes"):
        seen = {n.attributes.get(attribute) for n in cluster_state.nodes.values() if n.takes_shards}
        if values := {*seen, *setting(f"force.{attribute}.values")} - {None}:
            yield attribute, len(values)


def _room(
    shard: Shard, attribute: str, values: int, staying: Sequence[Node], free: Sequence[Node]
) -> int:
    most = math.ceil(shard.wanted / values)
    taken = Counter(node.attributes.get(attribute) for node in staying)
    offered = Counter(node.attributes[attribute] for node in free if attribute in node.attributes)
    return sum(min(nodes, max(0, most - taken[value])) for value, nodes in offered.items())
