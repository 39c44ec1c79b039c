"""Foresees whether the scheduler could put a pod on a node. Pure.

It covers taints, selectors, volumes, requests, host ports, and within the pod's namespace its
affinity, its own and other pods' anti-affinity, and spread.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nodeevictor.kube.objects import Affinity, Compact, Container, Node, NodeTerm, Pod, PodSpec
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector

_QUANTITY = re.compile(r"([0-9.]+(?:[eE][-+]?[0-9]{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES = {"": 1.0, "n": 1e-9, "u": 1e-6, "m": 1e-3}
_SCALES |= {prefix: 1000.0**n for n, prefix in enumerate("kMGTPE", 1)}
_SCALES |= {f"{prefix}i": 1024.0**n for n, prefix in enumerate("KMGTPE", 1)}


class _Resources(Compact, frozen=True):
    requests: dict[str, str] = {}


class _Port(Compact, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class _Container(Container, frozen=True):
    ports: tuple[_Port, ...] = ()
    resources: _Resources = _Resources()


class _Term(Compact, frozen=True):
    topology_key: str
    label_selector: Selector | None = None
    max_skew: int = 0
    when_unsatisfiable: str = ""


class _Terms(Compact, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[_Term, ...] = ()


class _Affinity(Affinity, frozen=True):
    pod_affinity: _Terms = _Terms()
    pod_anti_affinity: _Terms = _Terms()


class _Spec(PodSpec, frozen=True):
    affinity: _Affinity | None = None
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    topology_spread_constraints: tuple[_Term, ...] = ()
    preemption_policy: str = ""


class FullPod(Pod, frozen=True):
    """A pod with the fields that the scheduler reads and the daemon's caches leave out."""

    spec: _Spec = _Spec()


def unsuitable(pod: Pod, node: Node, volumes: Iterable[Sequence[NodeTerm]]) -> str:
    """Return the taint, selector or volume that keeps the pod off the node, or an empty string.

    `volumes` has the node affinity of each volume that the pod keeps when it moves.
    """
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not pod.spec.tolerates(taint):
            return f"the taint {taint.key}"
    if not pod.spec.selects(node):
        return "its node selector or affinity"
    if not all(any(term.matches(node) for term in terms) for terms in volumes if terms):
        return "the zone of its volume"
    return ""


def crowded(
    pod: FullPod, node: Node, peers: Sequence[tuple[FullPod, Node]], nodes: Iterable[Node]
) -> str:
    """Return the affinity or spread rule that keeps the pod off the node, or an empty string.

    `peers` are the other pods of its namespace, each with its node.
    """

    def count(term: _Term) -> Counter[str | None]:
        matching = (at for peer, at in peers if _selects(term, peer))
        return Counter(at.metadata.labels.get(term.topology_key) for at in matching)

    def is_near(term: _Term, other: Node) -> bool:
        domain = node.metadata.labels.get(term.topology_key)
        return domain is not None and domain == other.metadata.labels.get(term.topology_key)

    for term in _apart(pod):
        if any(_selects(term, peer) and is_near(term, at) for peer, at in peers):
            return "its anti-affinity"
    for peer, at in peers:
        if any(_selects(term, pod) and is_near(term, at) for term in _apart(peer)):
            return "another pod's anti-affinity"
    together = (pod.spec.affinity or _Affinity()).pod_affinity
    for term in together.required_during_scheduling_ignored_during_execution:
        company = [at for peer, at in peers if _selects(term, peer)]
        is_first = not company and _selects(term, pod)  # the scheduler lets the first go anywhere
        if not (is_first or any(is_near(term, at) for at in company)):
            return "its pod affinity"
    eligible = [each for each in nodes if pod.spec.selects(each)]
    for term in pod.spec.topology_spread_constraints:
        if term.when_unsatisfiable != "DoNotSchedule":
            continue
        counts, domain = count(term), node.metadata.labels.get(term.topology_key)
        domains = {each.metadata.labels.get(term.topology_key) for each in eligible} - {None}
        fewest = min((counts[each] for each in domains), default=0)
        if domain is None or counts[domain] + 1 - fewest > term.max_skew:
            return "its topology spread"
    return ""


def exclude_each_other(pod: FullPod, other: FullPod) -> bool:
    """Return whether an anti-affinity keeps two pods of one namespace off the same node."""
    return any(
        term.topology_key == "kubernetes.io/hostname" and _selects(term, second)
        for first, second in ((pod, other), (other, pod))
        for term in _apart(first)
    )


def lacking(pod: FullPod, allocatable: Mapping[str, str], residents: Sequence[FullPod]) -> str:
    """Return the resource or host port that a node lacks for the pod, or an empty string."""
    staying = [each for each in residents if not (each.is_finished or _gives_way(each, pod))]
    ports = _host_ports(pod)
    if ports and any(ports & _host_ports(each) for each in staying):
        return "a host port that is in use"
    others = [requests_of(each) for each in staying]
    for name, wanted in requests_of(pod).items():
        used = sum(each.get(name, 0) for each in others)
        if wanted and used + wanted > _quantity(allocatable.get(name, "0")) * (1 + 1e-9):
            return f"too little {name}" if name != "pods" else "too many pods"
    return ""


def _gives_way(resident: FullPod, pod: FullPod) -> bool:
    """Whether the resident is a placeholder pod that the pod would preempt."""
    can_preempt = pod.spec.preemption_policy != "Never"
    is_lower = resident.spec.priority < pod.spec.priority
    return names.PLACEHOLDER in resident.metadata.labels and is_lower and can_preempt


def _selects(term: _Term, pod: Pod) -> bool:
    return term.label_selector is not None and term.label_selector.matches(pod.metadata.labels)


def _apart(pod: FullPod) -> tuple[_Term, ...]:
    terms = (pod.spec.affinity or _Affinity()).pod_anti_affinity
    return terms.required_during_scheduling_ignored_during_execution


def _host_ports(pod: FullPod) -> set[_Port]:
    return {port for each in pod.spec.containers for port in each.ports if port.host_port}


def requests_of(pod: FullPod) -> dict[str, float]:
    """Return how much of each resource the scheduler sets aside for the pod."""
    total = {"pods": 1.0}
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    for container in (*pod.spec.containers, *sidecars):
        for name, amount in container.resources.requests.items():
            total[name] = total.get(name, 0) + _quantity(amount)
    for container in pod.spec.init_containers:
        for name, amount in container.resources.requests.items():
            total[name] = max(total.get(name, 0), _quantity(amount))
    return total


def _quantity(text: str) -> float:
    # The client library's parser would import all of its generated classes.
    found = _QUANTITY.fullmatch(text)
    return float(found[1]) * _SCALES[found[2] or ""] if found else 0
