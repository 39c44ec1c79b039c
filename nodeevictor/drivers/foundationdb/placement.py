"""Foresees where a group's replacement, or its own next pod, could start. Does no I/O.

This is a forecast, which leaves out free CPU, memory and disks. A member's own zone never comes
from its node.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import msgspec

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


class Placement:
    """The forecasts for one reading, while the `draining` nodes are closed.

    The pods of a class mostly share their rules, so each answer is worked out once for all of them.
    """

    def __init__(self, cluster_state: ClusterState, draining: Collection[str]):
        self._cluster_state = cluster_state
        self._draining = draining
        self._free: dict[bytes, list[Node]] = {}
        self._zones: dict[tuple[bytes, str | None], set[Zone]] = {}

    def zones_for_replacement(self, group: Group) -> set[Zone]:
        """Return the zones of the unmarked nodes that would take the group's replacement."""
        if self._cluster_state.raw_status.cluster.spec.fault_domain.key == _ZONE_FOR_EACH_POD:
            nodes = self._nodes_for_replacement(group, ())
            return self._zones_of(group, nodes, own_zone=f"the replacement of {group.id}")
        rules = _rules_of(self._cluster_state, _model_pod(self._cluster_state, group))
        key = rules, None if self._locality_rules[0] else self._cluster_state.records[group.id].zone
        if key not in self._zones:
            self._zones[key] = self._zones_of(group, self._nodes_for_replacement(group, ()))
        return self._zones[key]

    def without_room(self, groups: Iterable[Group]) -> list[Group]:
        """Return the groups whose replacements no node would take, if all are replaced at once."""
        placed: list[tuple[Pod, Node]] = []
        lacking = []
        for group in groups:
            if not (nodes := self._nodes_for_replacement(group, placed)):
                lacking.append(group)
            elif pod := _model_pod(self._cluster_state, group):
                placed.append((pod, nodes[0]))
        return lacking

    def zones_for_restart(self, group: Group) -> set[Zone]:
        """Return the zones in which the group's next pod could start, with its present volume."""
        cluster_state = self._cluster_state
        details = _details(cluster_state, group.pod)
        spread = (t for t in details.topology_spread_constraints if t.when_unsatisfiable == _STRICT)
        terms = (*details.affinity.pod_anti_affinity.required, *spread)
        peers = [each for each in self._residents if each[1].metadata.name not in self._draining]
        pins = [each.spec.node_terms for each in cluster_state.raw_status.volumes.get(group.id, ())]
        nodes = [
            node
            for node in _apart_from(peers, terms, self._open_nodes(group.pod))
            if all(any(term.matches(node) for term in pin) for pin in pins if pin)
        ]
        return self._zones_of(group, nodes)

    def _nodes_for_replacement(
        self, group: Group, placed: Sequence[tuple[Pod, Node]]
    ) -> list[Node]:
        pod = _model_pod(self._cluster_state, group)
        terms = _details(self._cluster_state, pod).affinity.pod_anti_affinity.required
        return _apart_from(placed, terms, self._free_nodes(pod, terms))

    def _free_nodes(self, pod: Pod | None, terms: Sequence[Apart]) -> list[Node]:
        key = _rules_of(self._cluster_state, pod)
        if key not in self._free:
            peers = self._residents if terms else ()
            self._free[key] = _apart_from(peers, terms, self._open_nodes(pod))
        return self._free[key]

    def _open_nodes(self, pod: Pod | None) -> list[Node]:
        # The reading can be older than the marks on the nodes that are draining.
        return [
            node
            for node, is_marked in self._cluster_state.raw_status.nodes
            if not is_marked and node.metadata.name not in self._draining and _admits(node, pod)
        ]

    @cached_property
    def _residents(self) -> list[tuple[Pod, Node]]:
        nodes = {node.metadata.name: node for node, _ in self._cluster_state.raw_status.nodes}
        pods = filter(None, (group.pod for group in self._cluster_state.groups.values()))
        return [(pod, nodes[pod.spec.node_name]) for pod in pods if pod.spec.node_name in nodes]

    @cached_property
    def _locality_rules(self) -> tuple[_Rule | None, _Rule | None, _Rule | None]:
        """How a node gives a pod its zone, its region and its data hall."""
        state = self._cluster_state
        key = state.raw_status.cluster.spec.fault_domain.key
        is_fixed = key in (_ZONE_FOR_EACH_POD, _ZONE_FOR_THE_CLUSTER)
        return (
            None if is_fixed else _rule(state, lambda each: each.reported_zone),
            _place_rule(state, lambda each: state.place_of(each).region),
            _place_rule(state, lambda each: state.place_of(each).hall),
        )

    def _zones_of(self, group: Group, nodes: Sequence[Node], own_zone: str = "") -> set[Zone]:
        """The zones that a pod would have on these nodes. With no rule, it has its group's."""
        found = set()
        for node in nodes:
            zone_of, region_of, hall_of = self._locality_rules
            fixed = own_zone or self._cluster_state.records[group.id].zone
            if zone := zone_of(node) if zone_of else fixed:
                region, hall = self._cluster_state.place_of_zone(zone)
                region = (region_of(node) or "") if region_of else region
                hall = (hall_of(node) or "") if hall_of else hall
                found.add((zone, Place(region, hall)))
        return found


def _rules_of(cluster_state: ClusterState, pod: Pod | None) -> bytes:
    """A key that is the same for pods that the same nodes would take."""
    spec, apart = pod.spec if pod else PodSpec(), _details(cluster_state, pod).affinity
    return msgspec.json.encode((spec.node_selector, spec.affinity, spec.tolerations, apart))


def _model_pod(cluster_state: ClusterState, group: Group) -> Pod | None:
    peers = (g.pod for g in cluster_state.groups.values() if g.process_class == group.process_class)
    return group.pod or next(filter(None, peers), None)


def _details(cluster_state: ClusterState, pod: Pod | None) -> PodDetails:
    return cluster_state.raw_status.details.get(pod.metadata.uid if pod else "") or PodDetails()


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
