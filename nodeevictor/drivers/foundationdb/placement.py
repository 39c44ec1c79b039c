"""Foresees the zones in which a group's replacement could start. Pure.

This is a forecast, for the capacity check alone. A member's own zone never comes from its node.
"""

from collections.abc import Callable, Collection

from nodeevictor.drivers.foundationdb.resource import PodDetails
from nodeevictor.drivers.foundationdb.sample import Group
from nodeevictor.drivers.foundationdb.scene import Scene
from nodeevictor.kube.objects import Node, NodeTerm, Pod
from nodeevictor.model import names

_ZONE_FOR_EACH_POD = "foundationdb.org/none"
_ZONE_FOR_THE_CLUSTER = "foundationdb.org/kubernetes-cluster"


def zones_for_replacement(scene: Scene, group: Group, draining: Collection[str]) -> set[str]:
    """Empty if no unmarked node would take it. Free CPU, memory and disks are not considered."""
    sample = scene.sample
    peers = (g.pod for g in scene.groups.values() if g.process_class == group.process_class)
    pod = group.pod or next(filter(None, peers), None)
    details = (sample.details.get(pod.metadata.uid) if pod else None) or PodDetails()
    # The sample can be older than the marks on the nodes that are `draining`.
    unmarked = (n for n, marked in sample.nodes if not marked and n.metadata.name not in draining)
    nodes = [node for node in unmarked if _admits(node, pod, details)]
    if not nodes:
        return set()
    key = sample.cluster.spec.fault_domain.key
    if key == _ZONE_FOR_EACH_POD:
        return {f"the replacement of {group.id}"}
    zone_of = None if key == _ZONE_FOR_THE_CLUSTER else _zone_rule(scene)
    zones = map(zone_of, nodes) if zone_of else [scene.records[group.id].zone]
    return {zone for zone in zones if zone}


def _zone_rule(scene: Scene) -> Callable[[Node], str | None] | None:
    """The node's name or label that gives every running group the zone that it reports."""
    nodes = {node.metadata.name: node for node, _ in scene.sample.nodes}
    seen = [
        (nodes[group.pod.spec.node_name].metadata, zone)
        for group in scene.groups.values()
        if group.pod and group.pod.spec.node_name in nodes and (zone := group.reported_zone)
    ]
    if all(node.name == zone for node, zone in seen):
        return lambda node: node.metadata.name
    for label in sorted(seen[0][0].labels):
        if all(node.labels.get(label) == zone for node, zone in seen):
            return lambda node: node.metadata.labels.get(label)
    return None


def _admits(node: Node, pod: Pod | None, details: PodDetails) -> bool:
    for taint in node.spec.taints:
        if taint.key == names.EMPTYING_TAINT:
            return False
        is_tolerated = any(each.tolerates(taint) for each in details.tolerations)
        if taint.effect != "PreferNoSchedule" and not is_tolerated:
            return False
    if pod is None:
        return True
    if not (pod.spec.node_selector or {}).items() <= node.metadata.labels.items():
        return False
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    return required is None or any(_matches(term, node) for term in required.node_selector_terms)


def _matches(term: NodeTerm, node: Node) -> bool:
    fields = {"metadata.name": node.metadata.name}
    return all(each.matches(node.metadata.labels) for each in term.match_expressions) and all(
        each.matches(fields) for each in term.match_fields
    )
