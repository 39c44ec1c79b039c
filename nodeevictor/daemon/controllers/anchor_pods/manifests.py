"""The manifests of an anchor pod and of the anchors' PDB. Pure."""

from nodeevictor.cluster import pdb_forms
from nodeevictor.daemon.policy.anchors import anchor_name
from nodeevictor.daemon.policy.budgets import writes
from nodeevictor.daemon.policy.sleeping_pods import NO_REQUESTS, Image, pool_taints, sleeping_spec
from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import BudgetSpec, Named, Node
from nodeevictor.model import names
from nodeevictor.model.drainers import Table
from nodeevictor.model.selectors import Selector

BUDGET_NAME = "nodeevictor-anchors"


def anchor(
    home: Named, node: Node, gate: str, image: Image, drainers: Table, *, sized: bool
) -> Json:
    """Return the anchor for a node. `home` is the daemon's Namespace.

    A `sized` anchor requests nothing, so that it leaves all room to the members. One that is not
    sized gets the defaults of the namespace's LimitRange.
    """
    spec = sleeping_spec("anchor", image, NO_REQUESTS if sized else None)
    spec |= {"nodeName": node.metadata.name, "tolerations": _tolerations(node, drainers)}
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
    of_the_pool = (
        {"key": taint.key, "operator": "Exists", "effect": taint.effect}
        for taint in pool_taints([node], drainers)
        if taint.effect == "NoSchedule"
    )
    return [{"operator": "Exists", "effect": "NoExecute"}, *of_the_pool]
