"""Finds the node-local claims that no policy guards, whatever owns their pods."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nodeevictor.cluster.storage import nodes_of
from nodeevictor.kube.objects import Node, Pod, Volume
from nodeevictor.model.units import format_names
from nodeevictor.upgrade.published import PublishedPolicy
from nodeevictor.upgrade.volumes import SELECTED_NODE, ListedClaim, VolumeInventory, is_disposable


@dataclass(frozen=True, slots=True)
class UnguardedClaim:
    """A claim whose data a drain would destroy, with nothing to hold that drain."""

    namespace: str
    name: str
    pods: tuple[str, ...]  # those that use it, which may be none
    nodes: frozenset[str] | None  # those that have its disk. None if nothing shows which

    def may_be_on(self, node: str) -> bool:
        """Return whether the claim's disk is on the node, or could be for all that is known."""
        return self.nodes is None or node in self.nodes

    @property
    def description(self) -> str:
        """A clause that names the claim, its nodes and its pods."""
        where = f" on {format_names(self.nodes)}" if self.nodes else ""
        claim = f"the local claim {self.name}{where}"
        if not self.pods:
            return f"{claim} in {self.namespace} has no pod, and no policy guards it"
        return f"no policy guards {format_names(self.pods)} in {self.namespace}, with {claim}"


def find_unguarded(
    inventory: VolumeInventory, policies: Sequence[PublishedPolicy], nodes: Iterable[Node]
) -> list[UnguardedClaim]:
    """Return the local claims whose data no policy guards and nobody has marked as disposable."""
    nodes = list(nodes)
    by_namespace = defaultdict(list)
    for policy in policies:
        by_namespace[policy.namespace].append(policy)
    holders = defaultdict(list)
    for pod in inventory.pods:
        for name, _ in inventory.claims_of(pod):
            holders[pod.metadata.namespace, name].append(pod)

    found = []
    for key, volume in sorted((inventory.volumes or {}).items()):
        claim, pods, guards = inventory.claims[key], holders[key], by_namespace[key[0]]
        if not inventory.dies_with_node(volume):
            continue
        if inventory.is_scratch(volume) or _is_given_up(claim, pods):
            continue
        users = [pod for pod in pods if _keeps_data_in(pod, key[1])] or pods
        if any(policy.guards(pod) for policy in guards for pod in users):
            continue
        if all(pod.is_finished for pod in pods) and _is_accounted_for(claim, guards, inventory):
            continue
        homes = _homes(claim, volume, pods, nodes)
        if homes is None or homes:  # otherwise its node has gone, and nothing is left to lose
            mounted_by = tuple(sorted(pod.metadata.name for pod in users))
            found.append(UnguardedClaim(*key, mounted_by, homes))
    return found


def _keeps_data_in(pod: Pod, claim: str) -> bool:
    """Whether the pod runs, may write to the claim, and is not marked as disposable."""
    sources = {
        each.name
        for each in pod.spec.volumes
        if each.persistent_volume_claim and each.persistent_volume_claim.claim_name == claim
    }
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    mounts = [m for each in containers for m in each.volume_mounts if m.name in sources]
    only_reads = bool(mounts) and all(mount.read_only for mount in mounts)
    return not (only_reads or pod.is_finished or is_disposable(pod))


def _is_given_up(claim: ListedClaim, pods: Sequence[Pod]) -> bool:
    if pods:
        return is_disposable(claim) or all(map(is_disposable, pods))
    owner = claim.metadata.controller
    is_ephemeral = owner is not None and owner.kind == "Pod"
    return is_disposable(claim) or is_ephemeral or claim.metadata.deletion_timestamp is not None


def _is_accounted_for(
    claim: ListedClaim, policies: Sequence[PublishedPolicy], inventory: VolumeInventory
) -> bool:
    """Whether a claim with no pod is a guarded member's, or one that its StatefulSet can spare."""
    namespace, name = claim.metadata.namespace, claim.metadata.name
    if any(name in disk.claims for policy in policies for disk in policy.state.disks.values()):
        return True
    for each in inventory.stateful_sets:
        if each.metadata.namespace != namespace:
            continue
        stems = (
            f"{t.metadata.name}-{each.metadata.name}" for t in each.spec.volume_claim_templates
        )
        if any(re.fullmatch(rf"{re.escape(stem)}-\d+", name) for stem in stems):
            pods = [
                pod
                for pod in inventory.pods
                if (owner := pod.metadata.controller) and owner.uid == each.metadata.uid
            ]
            return any(is_disposable(pod) or any(p.guards(pod) for p in policies) for pod in pods)
    return False


def _homes(
    claim: ListedClaim, volume: Volume, pods: Sequence[Pod], nodes: Sequence[Node]
) -> frozenset[str] | None:
    """Return the nodes that have the claim's disk, or None if nothing shows which."""
    if running := {pod.spec.node_name for pod in pods if not pod.is_finished} - {""}:
        return frozenset(running)
    if (reachable := nodes_of(volume, nodes)) is not None:
        return frozenset(node.metadata.name for node in reachable)
    # An unpinned disk may have followed its pod since, so a node that has gone proves nothing.
    selected = claim.metadata.annotations.get(SELECTED_NODE, "")
    return frozenset({selected} & {node.metadata.name for node in nodes}) or None
