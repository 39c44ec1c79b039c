"""Finds the Patroni clusters of a namespace. Pure.

One label may cover several: the groups of Citus, or clusters that each have a leader.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeevictor.drivers.common.discovery import (
    Candidate,
    Discovery,
    Namespace,
    group_by_family,
    uses_by_layout,
)
from nodeevictor.drivers.common.labels import choose_selector
from nodeevictor.drivers.patroni import membership
from nodeevictor.drivers.patroni.membership import CITUS_GROUP, CLUSTER_NAME, LAYOUT
from nodeevictor.drivers.patroni.spec import PatroniSpec
from nodeevictor.drivers.patroni.strangers import PodSigns, find_strangers
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.selectors import workload_of

_APPLICATIONS = ("spilo", "patroni")
_LEADING = ("primary", "master", "standby_leader", "standby-leader")
_PORT = PatroniSpec.model_fields["port"].default


def _find(here: Namespace) -> Iterator[Candidate]:
    signs = {each.metadata.name: each for each in here.listed(PodSigns)}
    for name in sorted({_cluster_of(p, signs.get(p.metadata.name)) for p in here.pods} - {""}):
        pods = here.picked(*membership.possible_selectors(PatroniSpec.of(cluster=name)))
        theirs = [signs[pod.metadata.name] for pod in pods if pod.metadata.name in signs]
        strangers = find_strangers(theirs, _PORT, here.leaders)
        groups = defaultdict(list)
        for pod in pods:
            if workload_of(pod.metadata) not in strangers:
                groups[pod.metadata.labels.get(CITUS_GROUP, "")].append(pod)
        for group, members in sorted(groups.items()):
            yield from _of_group(name, group, members, here, is_whole=len(groups) == 1)


def _of_group(
    name: str, group: str, pods: Sequence[Pod], here: Namespace, *, is_whole: bool
) -> Iterator[Candidate]:
    title, clusters = f"Patroni cluster {name}", _by_leader(pods, here)
    if len(clusters) == 1 and group:
        section = {"cluster": name, "matchLabels": {CLUSTER_NAME: name, CITUS_GROUP: group}}
        yield Candidate(
            f"{name}-{group}", f"{title}, Citus group {group}", {"patroni": section}, pods
        )
    elif len(clusters) == 1 and is_whole:
        yield Candidate(name, title, {"patroni": {"cluster": name}}, pods)
    else:
        for members in clusters:
            own = workload_of(members[0].metadata).partition("/")[2]
            names = {pod.metadata.name for pod in members}
            others = [
                pod for pod in here.pods if pod.metadata.name not in names and _has_claim(pod)
            ]
            selector = choose_selector(members, others) or {}
            is_usable = selector.keys() == {"matchLabels"}
            spec = {"patroni": {"cluster": name, **selector}} if is_usable else {}
            yield Candidate(own, f"{title} of {own}", spec, members)


def _has_claim(pod: Pod) -> bool:
    """Whether the pod has a claim. The daemon itself leaves out a pooler that the labels pick."""
    return any(volume.persistent_volume_claim for volume in pod.spec.volumes)


def _by_leader(pods: Sequence[Pod], here: Namespace) -> list[Sequence[Pod]]:
    """Split the pods by workload, or else by Service, if each part then has exactly one leader."""
    leaders = {pod.metadata.name for pod in pods if _leads(pod, here)}
    if len(leaders) < 2:
        return [pods]
    by_workload = defaultdict(list)
    for pod in pods:
        by_workload[workload_of(pod.metadata)].append(pod)
    for parts in (by_workload.values(), [each for _, each in group_by_family(pods, here)]):
        if all(sum(pod.metadata.name in leaders for pod in part) == 1 for part in parts):
            return list(parts)
    return [pods]


def _role(pod: Pod) -> str:
    return pod.metadata.labels.get("spilo-role", pod.metadata.labels.get("role", ""))


def _leads(pod: Pod, here: Namespace) -> bool:
    return _role(pod) in _LEADING or pod.metadata.name in here.leaders


def _cluster_of(pod: Pod, signs: PodSigns | None) -> str:
    labels = pod.metadata.labels
    if membership.CRUNCHY_INSTANCE in labels:
        return labels.get(membership.CRUNCHY_CLUSTER, "")
    # `cluster-name` is too common a label to count alone.
    is_member = (
        labels.get("application") in _APPLICATIONS
        or _role(pod) in (*_LEADING, "replica")
        or (signs is not None and signs.shows_patroni(port=None))
    )
    return labels.get(CLUSTER_NAME, "") if is_member else ""


DISCOVERY = Discovery(
    find=_find,
    lists=((PODS, PodSigns),),
    volume_uses=uses_by_layout(LAYOUT),
    replaces_wide_policies=True,
)
