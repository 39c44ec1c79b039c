"""How anchor pods are named and recognised, and which members need one."""

import hashlib

from nodeevictor.cluster.tolerations import tolerated_mark
from nodeevictor.kube.objects import Pod
from nodeevictor.model import names
from nodeevictor.model.drainers import Table

MARK = "nodeevictor-anchor-"
# By the policy's `gate`. The webhook is not called for the second kind, which a PDB holds.
_PREFIXES = {"Webhook": MARK, "Budget": "nodeevictor-budget-anchor-"}
_LONGEST_NAME = 253
_NEVER_DRAINED = ("DaemonSet", "Node")  # a Node owns its mirror pods
_LOWEST_DRAINED_PRIORITY = -10  # cluster-autoscaler evicts no pod below this


def anchor_name(node: str, gate: str = "Webhook") -> str:
    """Return the name of the anchor that serves all the policies with this gate on one node."""
    name = _PREFIXES[gate] + node
    if len(name) <= _LONGEST_NAME:
        return name
    return _PREFIXES[gate] + hashlib.sha256(node.encode()).hexdigest()


def is_anchor(pod: Pod) -> bool:
    """Whether the pod is an anchor.

    Anyone can copy our label to a pod, so the name and the owner must match too. An anchor that a
    DrainPolicy owns is in that policy's namespace, where an earlier release has left it.
    """
    meta, owner = pod.metadata, pod.metadata.controller
    is_named = any(prefix in meta.name for prefix in _PREFIXES.values())
    is_ours = owner is not None and owner.kind in ("Namespace", "DrainPolicy")
    return names.ANCHOR in meta.labels and is_named and is_ours


def is_skipped(pod: Pod, drainers: Table) -> bool:
    """Whether some drainer would destroy the pod's node without asking for the pod."""
    owner, spec = pod.metadata.controller, pod.spec
    if (owner and owner.kind in _NEVER_DRAINED) or spec.priority < _LOWEST_DRAINED_PRIORITY:
        return True
    return any(row.skips_tolerating and tolerated_mark(spec, row) for row in drainers.values())
