"""Picks how a member leaves its node."""

from nodeevictor.model import names
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Database, Member, Node, Storage


def data_returns(member: Member, node: Node) -> bool:
    """Whether the member's data will still be there after this drain or restart."""
    if member.loses_data_with_pod:
        return False
    if member.storage is Storage.LOCAL:
        return node.annotations.reboots or not (node.is_marked or _has_unknown_evictor(member))
    return True


def _has_unknown_evictor(member: Member) -> bool:
    """An eviction on an unmarked node may come from a drainer whose mark we do not know."""
    return member.restart is not None and not member.restart.keeps_node


def waits_on_node(member: Member, node: Node, strategy: Strategy | None) -> bool:
    """Whether the member stays down until its node has rebooted or been deleted."""
    return member.storage is Storage.LOCAL and node.is_marked and strategy is not Strategy.EXCLUSION


def choose_strategy(database: Database, member: Member, node: Node) -> Strategy | Hold | None:
    """Return how the member leaves, a hold if no way is safe, or None for a plain eviction."""
    if member.storage is Storage.NONE:
        return None
    wanted, traits = database.rules.strategy, database.traits
    if wanted is Strategy.EXCLUSION and not member.is_excludable:
        wanted = None
    if data_returns(member, node):
        return wanted if wanted and node.is_marked else Strategy.MAINTENANCE

    doomed = f"the data of {member.id} dies with its "
    doomed += "pod" if member.loses_data_with_pod else "node"
    if not (member.loses_data_with_pod or node.is_marked):
        doomed += ", which an unknown drainer may go on to destroy"

    def refused(cause: str, remedy: str) -> Hold:
        remedy += _or_if_the_node_returns(member, node)
        remedy += f". {member.storage_doubt.rstrip('.')}" if member.storage_doubt else ""
        return Hold(Reason.NO_SAFE_STRATEGY, f"{doomed}, and {cause}", remedy)

    if wanted is Strategy.MAINTENANCE:
        return refused("Maintenance is only for data that returns", "Set another strategy")
    if wanted:
        return wanted
    if Strategy.EXCLUSION in traits.strategies and member.is_excludable:
        if node.scaling_down:
            cause = "an autoscaler's scale-down starts no exclusion"
            return refused(cause, "Set strategy: Exclusion to allow it")
        if node.is_marked:
            return Strategy.EXCLUSION
        cause = "an eviction on an unmarked node starts no exclusion"
        return refused(cause, "Cordon the node, or set strategy: Exclusion")
    if traits.sees_data and traits.strategies == {Strategy.MAINTENANCE} and not member.scaled_down:
        cause = "the policy's driver offers only Maintenance"
        remedy = (
            "If a member can start again on an empty disk, set rejoinsWhenEmpty for etcd, or add "
            "Rebuild to a hook's strategies"
        )
        return refused(cause, remedy)
    if traits.sees_data:
        return Strategy.REBUILD
    cause = "nothing shows that another member has a copy"
    return refused(cause, "Set strategy: Rebuild if a Ready pod has caught up")


def _or_if_the_node_returns(member: Member, node: Node) -> str:
    """The rest of a remedy: how to say that the disk will survive, where that can be said."""
    if member.loses_data_with_pod or node.scaling_down:
        return ""
    if not node.is_marked:
        return ". If the caller only restarts pods, add it to the setting drainers with node: Stays"
    if platform := node.annotations.replacing_platform:
        return f". {names.INTENT}: reboot does not count here, since {platform} replaces its nodes"
    return f", or {names.INTENT}: reboot on the node if it comes back with its disks"
