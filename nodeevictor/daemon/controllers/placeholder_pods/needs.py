"""Works out, from the caches, which old nodes have members that have yet to land elsewhere."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nodeevictor.cluster import fit
from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.storage import is_pinned
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Named, Node
from nodeevictor.model import names
from nodeevictor.model.holds import Reason
from nodeevictor.model.selectors import Selector
from nodeevictor.model.snapshot import Member
from nodeevictor.model.units import parse_instant


@dataclass(slots=True)
class Need:
    """An old node whose turn has come. The two sets name members as `namespace/policy/member`."""

    upgrade: NodeUpgrade
    node: Node
    members: list[tuple[PolicyView, Member]] = field(default_factory=list)
    unmoved: set[str] = field(default_factory=set)  # no move of theirs has started
    wanting: set[str] = field(default_factory=set)  # one more node would lift their hold


def takes_placeholders(upgrade: NodeUpgrade) -> bool:
    """Return whether the upgrade is under way, and an autoscaler may have to add its nodes.

    That is so for a copy of a node group too, which an autoscaler shrinks while it is empty.
    """
    spec, status = upgrade.spec, upgrade.status
    if spec is None or status is None or (spec.platform and spec.platform.drains_by_itself):
        return False
    is_stopped = upgrade.is_deleted or upgrade.annotations.paused or status.halt is not None
    return not is_stopped and status.phase != "Succeeded"


def find_needs(cluster: Cluster, views: Iterable[PolicyView]) -> dict[str, Need]:
    """Return, by its UID, each node in its turn that still has members."""
    by_name = {}
    for node in filter(None, map(cluster.nodes.get, sorted(cluster.evacuated))):
        annotations = cluster.signals(node).annotations
        upgrade = cluster.upgrades.by_name.get(annotations.upgrade)
        if annotations.is_upgrade_turn and upgrade and takes_placeholders(upgrade):
            by_name[node.metadata.name] = Need(upgrade, node)
    for view in views:
        if view.is_observing or view.placement.nodes.isdisjoint(by_name):
            continue
        moving = {(move.member, move.node) for move in view.drain_state.moves}
        for member in view.members.values():
            if need := by_name.get(member.node or ""):
                key = f"{view.key}/{member.id}"
                need.members.append((view, member))
                if (member.id, member.node) not in moving:
                    need.unmoved.add(key)
                if _wants_node(view, member):
                    need.wanting.add(key)
    return {need.node.metadata.uid: need for need in by_name.values() if need.members}


def unsuitable_new_nodes(need: Need, nodes: Iterable[Node], *, made_before: float) -> list[str]:
    """Return the nodes of the wanted pool that came in this node's turn, and refuse its members.

    No placeholder is scheduled there, so Karpenter would add one such node after another.
    """
    spec, status, old = need.upgrade.spec, need.upgrade.status, need.node.metadata
    began = next((n.started_at for n in status.nodes if n.uid == old.uid), None) if status else None
    pool = old.labels.get(names.NODE_POOL_LABEL)
    if began is None or not (pool or (spec and spec.to)):
        return []
    wanted = (
        spec.to.as_selector() if spec and spec.to else Selector({names.NODE_POOL_LABEL: pool or ""})
    )
    pods = [view.pods[member.id] for view, member in need.members if member.id in view.pods]
    return [
        node.metadata.name
        for node in nodes
        if wanted.matches(labels := node.metadata.labels)
        if labels.get(names.ZONE_LABEL) == old.labels.get(names.ZONE_LABEL)
        if parse_instant(began) <= created_at(node) < made_before
        if any(fit.unsuitable(pod, node, ()) for pod in pods if not is_pinned(pod))
    ]


def created_at(item: Named) -> float:
    """Return when the API server created the object."""
    return parse_instant(item.metadata.creation_timestamp)


def _wants_node(view: PolicyView, member: Member) -> bool:
    decision, pod = view.decision_on(member), view.pods.get(member.id)
    if decision is None or pod is None or not decision.hold.wants_node:
        return False
    # No new node takes a pinned pod. A database may still make another member there, as Ceph does.
    return not (decision.hold.reason is Reason.NO_ROOM and is_pinned(pod))
