"""Finds the nodes that must be closed so that members land only on their destination. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodeevictor.cluster import fit
from nodeevictor.kube.objects import Node, NodeTerm, Pod
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector


def could_take(node: Node, pods: Iterable[Pod], volumes: Sequence[Sequence[NodeTerm]] = ()) -> bool:
    """Return whether the node's labels and taints, but for our own, admit one of the pods.

    `volumes` has the node affinity of each volume that the pod needs.
    """
    taints = tuple(each for each in node.spec.taints if each.key not in names.EMPTYING_TAINTS)
    opened = replace(node, spec=replace(node.spec, taints=taints))
    return any(not fit.unsuitable(pod, opened, volumes) for pod in pods)


def nodes_outside(destination: Selector, pods: Iterable[Pod], nodes: Iterable[Node]) -> set[str]:
    """Return the nodes that are not in the destination, and could take one of the pods."""
    kinds = {
        (tuple(sorted((spec.node_selector or {}).items())), spec.affinity, spec.tolerations): pod
        for pod in pods
        if (spec := pod.spec)
    }
    return {
        node.metadata.name
        for node in nodes
        if not destination.matches(node.metadata.labels) and could_take(node, kinds.values())
    }
