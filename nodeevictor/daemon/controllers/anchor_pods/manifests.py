"""The manifests of an anchor pod and of the anchors' PDB. Pure."""

from dataclasses import dataclass

from nodeevictor.cluster import pdb_forms
from nodeevictor.daemon.policy.anchors import anchor_name
from nodeevictor.daemon.policy.budgets import writes
from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import BudgetSpec, Named, Node
from nodeevictor.model import names
from nodeevictor.model.drainers import Table
from nodeevictor.model.selectors import Selector

BUDGET_NAME = "nodeevictor-anchors"
_NOBODY = 65534
_PASSING_TAINTS = ("node.kubernetes.io/", names.EMPTYING_TAINT)


@dataclass(frozen=True, slots=True)
class Image:
    """The anchors' image, with what it takes to pull and run it in the daemon's namespace."""

    name: str = "busybox:1.37"  # for a daemon that runs in no pod
    pull_secrets: tuple[Json, ...] = ()
    user: int = _NOBODY

    @classmethod
    def of_pod(cls, pod: Json) -> "Image":
        """Return the image of the daemon's own pod, and its user, which OpenShift assigns."""
        spec = pod["spec"]
        by_name = {each["name"]: each for each in spec["containers"]}
        container = by_name.get("nodeevictor", spec["containers"][0])
        context = spec.get("securityContext", {}) | container.get("securityContext", {})
        secrets = tuple(spec.get("imagePullSecrets", ()))
        return cls(container["image"], secrets, context.get("runAsUser") or _NOBODY)


def anchor(
    home: Named, node: Node, gate: str, image: Image, drainers: Table, *, sized: bool
) -> Json:
    """Return the anchor for a node. `home` is the daemon's Namespace.

    A `sized` anchor requests nothing, so that it leaves all room to the members. One that is not
    sized gets the defaults of the namespace's LimitRange.
    """
    container: Json = {
        "name": "anchor",
        "image": image.name,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "2147483647"],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    if sized:
        limits = {"cpu": "10m", "memory": "32Mi"}
        container["resources"] = {"requests": dict.fromkeys(limits, "0"), "limits": limits}
    spec = {
        "nodeName": node.metadata.name,
        "containers": [container],
        "imagePullSecrets": list(image.pull_secrets),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 0,
        "tolerations": _tolerations(node, drainers),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": image.user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = _metadata(home, anchor_name(node.metadata.name, gate), gate)
    # Without this, the autoscaler would never pick a node with a pod of such an owner.
    metadata["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    return {"metadata": metadata, "spec": spec}


def budget(home: Named) -> Json:
    """Return the PDB that holds the anchors of the policies with `gate: Budget`."""
    spec = pdb_forms.tightened(BudgetSpec(selector=Selector({names.ANCHOR: "Budget"})))
    return {"metadata": _metadata(home, BUDGET_NAME, "Budget"), "spec": writes.spec_as_json(spec)}


def _metadata(home: Named, name: str, gate: str) -> Json:
    owner = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": home.metadata.name,
        "uid": home.metadata.uid,
        "controller": True,  # or `kubectl drain` would ask for --force
    }
    return {"name": name, "labels": {names.ANCHOR: gate}, "ownerReferences": [owner]}


def _tolerations(node: Node, drainers: Table) -> list[Json]:
    """Return tolerations of every NoExecute taint, and of the taints of the node's pool.

    An autoscaler removes a node only if each pod would fit elsewhere, so the anchor must fit its
    pool. It must not tolerate a drainer's taint, or Karpenter would skip it.
    """
    marks = {sign.taint for row in drainers.values() for sign in row.marks}
    of_the_pool = (
        {"key": taint.key, "operator": "Exists", "effect": taint.effect}
        for taint in node.spec.taints
        if taint.effect == "NoSchedule"
        if taint.key not in marks and not taint.key.startswith(_PASSING_TAINTS)
    )
    return [{"operator": "Exists", "effect": "NoExecute"}, *of_the_pool]
