"""References to cached objects, for the Events that are about them."""

from nodeevictor.cluster.caches import Cluster
from nodeevictor.telemetry.events import ObjectReference


def node_reference(cluster: Cluster, name: str) -> ObjectReference:
    """Return a reference to the named node. Its UID is empty if the node is gone."""
    node = cluster.nodes.get(name)
    return ObjectReference("Node", name, node.metadata.uid if node else "")
