"""Finds out whether an anchor takes the room that a member needs to start."""

import msgspec

from nodeevictor.cluster import fit
from nodeevictor.cluster.caches import Cluster
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.kube.resources import NODES, PODS


async def is_in_the_way(kube: Kube, cluster: Cluster, anchor: Pod, waiting: Pod) -> bool:
    """Whether the Pending pod could start on the anchor's node, but for the anchor.

    That is so if the node is at its pod limit, or if a LimitRange has given the anchor requests and
    the scheduler lacks resources. All is read live, because the disk then loses its hold.
    """
    name, meta = anchor.spec.node_name, waiting.metadata
    pending = await kube.find(PODS.path(meta.namespace, meta.name), Pod)
    conditions = pending.status.conditions if pending and not pending.spec.node_name else ()
    refusal = next((each.message for each in conditions if each.reason == "Unschedulable"), None)
    if refusal is None:
        return False
    pods = await kube.list_all(PODS.path(), Json, fields=f"spec.nodeName={name}")
    pods = [each for each in pods if not msgspec.convert(each, Pod).is_finished]
    whole = await kube.get(NODES.path(name=name), Json)
    node = msgspec.convert(whole, Node)
    if cluster.is_marked(node) or fit.unsuitable(waiting, node, ()):
        return False
    if str(len(pods)) == whole.get("status", {}).get("allocatable", {}).get("pods"):
        return True
    return "Insufficient" in refusal and any(
        amount != "0"
        for each in pods
        if each["metadata"]["uid"] == anchor.metadata.uid
        for amount in each["spec"]["containers"][0]["resources"].get("requests", {}).values()
    )
