"""Asks the allocation API why a shard stays where it is, and words its answer. Does no I/O."""

from typing import Any

from nodeevictor.drivers.common.quoting import plain, quoted
from nodeevictor.drivers.opensearch.cluster_state import ClusterState, Shard
from nodeevictor.drivers.opensearch.responses import Allocation

Question = tuple[Shard, dict[str, Any]]  # with the request's body
_HAS_A_COPY = "same_shard"


def why_it_stays(cluster_state: ClusterState, node_id: str) -> Question | None:
    """Return the question to ask about a node that should be emptying, if no shard leaves it."""
    held = [
        (s, c) for s in cluster_state.placed.get(node_id, ()) for c in s.copies if c.node == node_id
    ]
    if not held or any(copy.state != "STARTED" for _, copy in held):
        return None
    shard, copy = held[0]
    return shard, _about(shard, copy.primary) | {"current_node": node_id}


def why_it_is_unassigned(cluster_state: ClusterState) -> Question | None:
    """Return the question to ask about an unassigned copy, if any. A primary is preferred."""
    waiting = [(s, c) for s in cluster_state.short for c in s.missing if c.state == "UNASSIGNED"]
    if not waiting:
        return None
    shard, copy = max(waiting, key=lambda each: each[1].primary)
    return shard, _about(shard, copy.primary)


def obstacle(shard: Shard, answer: Allocation) -> str:
    """Return a clause on why the shard cannot be placed, which is empty if it only has to wait."""
    if answer.can_allocate == "no_valid_shard_copy":
        return f"no node has a good copy of {shard}"
    if "no" not in (answer.can_move_to_other_node, answer.can_allocate):
        return ""
    refusals = (
        [decider for decider in node.deciders if decider.decision == "NO"]
        for node in answer.node_allocation_decisions
    )
    without_a_copy = (
        node for node in refusals if all(each.decider != _HAS_A_COPY for each in node)
    )
    telling = [decider for node in without_a_copy for decider in node]
    if not telling:
        return f"every data node has a copy of {shard} already"
    rules = " and ".join(sorted({plain(decider.decider) for decider in telling})[:3])
    return f"the rule {rules} lets no node take {shard}{quoted(telling[0].explanation)}"


def _about(shard: Shard, is_primary: bool) -> dict[str, Any]:
    return {"index": shard.index, "shard": shard.number, "primary": is_primary}
