"""Foresees the zones in which a group's replacement could start. Does no I/O.

This is a forecast, for the capacity check alone. A member's own zone never comes from its node.
"""

from collections.abc import Callable, Collection

from nodeevictor.drivers.foundationdb.cluster_state import ClusterState, Place
from nodeevictor.drivers.foundationdb.raw_status import Group
from nodeevictor.kube.objects import Node, Pod, PodSpec
from nodeevictor.model import names

_ZONE_FOR_EACH_POD = "foundationdb.org/none"
_ZONE_FOR_THE_CLUSTER = "foundationdb.org/kubernetes-cluster"

_Rule = Callable[[Node], str | None]


def zones_for_replacement(
    cluster_state: ClusterState, group: Group, draining: Collection[str]
) -> set[tuple[str, Place]]:
    """Return the zones of the unmarked nodes that would take the group's replacement.

    Free CPU, memory and disks are not considered.
    """
    raw_status = cluster_state.raw_status
    peers = (g.pod for g in cluster_state.groups.values() if g.process_class == group.process_class)
    pod = group.pod or next(filter(None, peers), None)
    # The reading can be older than the marks on the nodes that are `draining`.
    unmarked = (
        n for n, marked in raw_status.nodes if not marked and n.metadata.name not in draining
    )
    nodes = [node for node in unmarked if _admits(node, pod)]
    if not nodes:
        return set()
    key = raw_status.cluster.spec.fault_domain.key
    fixed, zone_of = cluster_state.records[group.id].zone, None
    if key == _ZONE_FOR_EACH_POD:
        fixed = f"the replacement of {group.id}"
    elif key != _ZONE_FOR_THE_CLUSTER:
        zone_of = _rule(cluster_state, lambda each: each.reported_zone)
    region_of = _place_rule(cluster_state, lambda each: cluster_state.place_of(each).region)
    hall_of = _place_rule(cluster_state, lambda each: cluster_state.place_of(each).hall)
    found = set()
    for node in nodes:
        if zone := zone_of(node) if zone_of else fixed:
            region, hall = cluster_state.place_of_zone(zone)
            region = (region_of(node) or "") if region_of else region
            hall = (hall_of(node) or "") if hall_of else hall
            found.add((zone, Place(region, hall)))
    return found


def _place_rule(cluster_state: ClusterState, reported: Callable[[Group], str]) -> _Rule | None:
    """A CR either gives all its groups one region or hall, or takes it from their nodes."""
    values = {reported(g) for g in cluster_state.groups.values() if g.is_own and g.processes}
    if len(values) == 1:
        (value,) = values
        return lambda _: value
    return _rule(cluster_state, reported)


def _rule(cluster_state: ClusterState, reported: Callable[[Group], str | None]) -> _Rule | None:
    """The node's name or label that gives every running group the value that it reports."""
    nodes = {node.metadata.name: node for node, _ in cluster_state.raw_status.nodes}
    seen = [
        (nodes[group.pod.spec.node_name].metadata, value)
        for group in cluster_state.groups.values()
        if group.processes and group.pod and group.pod.spec.node_name in nodes
        if (value := reported(group))
    ]
    if all(node.name == value for node, value in seen):
        return lambda node: node.metadata.name
    for label in sorted(seen[0][0].labels):
        if all(node.labels.get(label) == value for node, value in seen):
            return lambda node: node.metadata.labels.get(label)
    return None


def _admits(node: Node, pod: Pod | None) -> bool:
    spec = pod.spec if pod else PodSpec()
    return spec.selects(node) and all(
        taint.key not in names.EMPTYING_TAINTS
        and (taint.effect == "PreferNoSchedule" or spec.tolerates(taint))
        for taint in node.spec.taints
    )
