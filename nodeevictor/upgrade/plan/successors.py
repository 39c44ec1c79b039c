"""Finds the pods whose node's successor may be taken by a pod from another zone. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.cluster import fit
from nodeevictor.cluster.scheduling import PodToSchedule
from nodeevictor.cluster.storage import lasting_affinities
from nodeevictor.model import names
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.plan.scenario import KARPENTER, Scenario, drainer_of, is_replaced_first
from nodeevictor.upgrade.published import PublishedState


@dataclass(frozen=True, slots=True)
class Contest:
    """Pods that a volume ties to one zone, and the pods from other zones that may take their nodes.

    The tied pods are sure of a node only if every rival fits on a node that is not `closed`.
    """

    tied: Sequence[PodToSchedule]
    rivals: Sequence[PodToSchedule]
    closed: set[str]


def contests(
    published: PublishedState,
    scenario: Scenario,
    contents: Contents,
    full_pods: Mapping[str, fit.FullPod],
) -> Iterator[Contest]:
    """Yield each zone's contest among the pods of one namespace. `full_pods` has them by UID.

    Karpenter's nodes have none, since it launches another node for a pod that is left over.
    """
    zones = {n: node.metadata.labels.get(names.ZONE_LABEL) for n, node in published.nodes.items()}
    replaced = {
        name
        for name in scenario.nodes
        if is_replaced_first(published, scenario, name)
        and drainer_of(published, scenario, name).name != KARPENTER
    }
    free: list[PodToSchedule] = []
    by_zone: dict[str | None, list[PodToSchedule]] = defaultdict(list)
    for pod in contents.pods:
        is_guarded = any(policy.guards(pod) for policy in published.policies)
        if pod.metadata.uid in full_pods and pod.spec.node_name in replaced and is_guarded:
            each = PodToSchedule(pod, contents.volumes_of(pod), contents.catalog)
            is_tied = any(lasting_affinities(each.volumes, each.catalog))
            (by_zone[zones[pod.spec.node_name]] if is_tied else free).append(each)
    for zone, tied in by_zone.items():
        rivals = [
            each
            for each in free
            if zones[each.pod.spec.node_name] != zone
            and any(_competes(published, full_pods, each, other) for other in tied)
        ]
        taken = {each.pod.spec.node_name for each in (*free, *tied)}
        spare = sum(zones[name] == zone for name in replaced - taken)
        if len(rivals) > spare:
            elsewhere = {n for n in zones if zones[n] != zone or published.is_marked(n)}
            yield Contest(tied, rivals[spare:], elsewhere.union(scenario.nodes))


def _competes(
    published: PublishedState,
    full_pods: Mapping[str, fit.FullPod],
    rival: PodToSchedule,
    tied: PodToSchedule,
) -> bool:
    is_suitable = rival.pod.spec.selects(published.nodes[tied.pod.spec.node_name])
    first, second = (full_pods[each.pod.metadata.uid] for each in (rival, tied))
    return is_suitable and fit.exclude_each_other(first, second)
