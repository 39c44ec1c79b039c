"""Foresees where a group's replacement, or its own next pod, could start. Does no I/O.

This is a forecast, which leaves out free CPU, memory and disks. A member's own zone never comes
from its node.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

from nodeevictor.drivers.foundationdb.cluster_state import ClusterState, Place
from nodeevictor.drivers.foundationdb.raw_status import Group
from nodeevictor.drivers.foundationdb.resource import Apart, PodDetails
from nodeevictor.kube.objects import Node, Pod, PodSpec
from nodeevictor.model import names

_ZONE_FOR_EACH_POD = "foundationdb.org/none"
_ZONE_FOR_THE_CLUSTER = "foundationdb.org/kubernetes-cluster"
_STRICT = "DoNotSchedule"

_Rule = Callable[[Node], str | None]
Zone = tuple[str, Place]


def zones_for_replacement(
    cluster_state: ClusterState, group: Group, draining: Collection[str]
) -> set[Zone]:
    """Return the zones of the unmarked nodes that would take the group's replacement."""
    nodes = _nodes_for_replacement(cluster_state, group, draining, ())
    return _zones_of(cluster_state, group, nodes, own_zone=f"the replacement of {group.id}")


def without_room(
    cluster_state: ClusterState, groups: Iterable[Group], draining: Collection[str]
) -> list[Group]:
    """Return the groups whose replacements no node would take, if all are replaced at once."""
    placed: list[tuple[Pod, Node]] = []
    lacking = []
    for group in groups:
        if not (nodes := _nodes_for_replacement(cluster_state, group, draining, placed)):
            lacking.append(group)
        elif pod := _model_pod(cluster_state, group):
            placed.append((pod, nodes[0]))
    return lacking


def zones_for_restart(
    cluster_state: ClusterState, group: Group, draining: Collection[str]
) -> set[Zone]:
    """Return the zones in which the group's next pod could start, with the volume that it has."""
    raw_status, details = cluster_state.raw_status, _details(cluster_state, group.pod)
    spread = (t for t in details.topology_spread_constraints if t.when_unsatisfiable == _STRICT)
    terms = (*details.affinity.pod_anti_affinity.required, *spread)
    peers = [(pod, at) for pod, at in _residents(cluster_state) if at.metadata.name not in draining]
    pins = [each.spec.node_terms for each in raw_status.volumes.get(group.id, ())]
    nodes = [
        node
        for node in _apart_from(peers, terms, _open_nodes(cluster_state, group.pod, draining))
        if all(any(term.matches(node) for term in pin) for pin in pins if pin)
    ]
    return _zones_of(cluster_state, group, nodes, own_zone=cluster_state.records[group.id].zone)


def _nodes_for_replacement(
    cluster_state: ClusterState,
    group: Group,
    draining: Collection[str],
    placed: Sequence[tuple[Pod, Node]],
) -> list[Node]:
    pod = _model_pod(cluster_state, group)
    nodes = _open_nodes(cluster_state, pod, draining)
    terms = _details(cluster_state, pod).affinity.pod_anti_affinity.required
    return _apart_from([*_residents(cluster_state), *placed], terms, nodes) if terms else nodes


def _model_pod(cluster_state: ClusterState, group: Group) -> Pod | None:
    peers = (g.pod for g in cluster_state.groups.values() if g.process_class == group.process_class)
    return group.pod or next(filter(None, peers), None)


def _details(cluster_state: ClusterState, pod: Pod | None) -> PodDetails:
    return cluster_state.raw_status.details.get(pod.metadata.uid if pod else "") or PodDetails()


def _open_nodes(
    cluster_state: ClusterState, pod: Pod | None, draining: Collection[str]
) -> list[Node]:
    # The reading can be older than the marks on the nodes that are `draining`.
    return [
        node
        for node, is_marked in cluster_state.raw_status.nodes
        if not is_marked and node.metadata.name not in draining and _admits(node, pod)
    ]


def _residents(cluster_state: ClusterState) -> list[tuple[Pod, Node]]:
    nodes = {node.metadata.name: node for node, _ in cluster_state.raw_status.nodes}
    pods = filter(None, (group.pod for group in cluster_state.groups.values()))
    return [(pod, nodes[pod.spec.node_name]) for pod in pods if pod.spec.node_name in nodes]


def _apart_from(
    peers: Sequence[tuple[Pod, Node]], terms: Iterable[Apart], nodes: list[Node]
) -> list[Node]:
    """The nodes that share no domain of any term with a peer that the term selects."""
    for term in terms:
        key, selector = term.topology_key, term.label_selector
        near = (at for pod, at in peers if selector and selector.matches(pod.metadata.labels))
        taken = {at.metadata.labels.get(key) for at in near} - {None}
        nodes = [node for node in nodes if node.metadata.labels.get(key) not in taken]
    return nodes


def _zones_of(
    cluster_state: ClusterState, group: Group, nodes: Sequence[Node], *, own_zone: str | None
) -> set[Zone]:
    """The zones that a pod would have on these nodes. `own_zone` is for a zone for each pod."""
    if not nodes:
        return set()
    key = cluster_state.raw_status.cluster.spec.fault_domain.key
    fixed, zone_of = cluster_state.records[group.id].zone, None
    if key == _ZONE_FOR_EACH_POD:
        fixed = own_zone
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
