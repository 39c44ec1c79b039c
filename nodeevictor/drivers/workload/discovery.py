"""Finds the databases that no other driver recognises, among the pods that keep data. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from nodeevictor.drivers.common.discovery import (
    Candidate,
    Discovery,
    Namespace,
    group_by_family,
    uses_by_layout,
)
from nodeevictor.drivers.common.kinship import Family
from nodeevictor.drivers.common.labels import choose_selector
from nodeevictor.drivers.common.volumes import WORKLOAD
from nodeevictor.drivers.workload.leader_worker_set import NAME_LABEL
from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import workload_of
from nodeevictor.model.units import format_names


def _find(pods: Sequence[Pod], here: Namespace) -> Iterator[Candidate]:
    """Group the pods into databases. `pods` has every pod of each workload that keeps data."""
    in_groups = defaultdict(list)
    for pod in pods:
        in_groups[pod.metadata.labels.get(NAME_LABEL, "")].append(pod)
    for family, members in group_by_family(in_groups.pop("", []), here):
        yield _candidate(family, members, here)
    for name, members in in_groups.items():
        spec = {"workload": {"kind": "LeaderWorkerSet", "name": name}}
        yield Candidate(name, f"LeaderWorkerSet {name}", spec, members)


def _candidate(family: Family, pods: Sequence[Pod], here: Namespace) -> Candidate:
    kinds, names = zip(*(each.split("/", 1) for each in sorted(family.workloads)), strict=True)
    title = f"{kinds[0]}{'s' * (len(names) > 1)} {format_names(names)}"
    if len(set(kinds)) > 1:
        title = format_names(each.replace("/", " ") for each in family.workloads)
    if len(names) == 1 and family.workloads[0] in here.workloads:
        return Candidate(names[0], title, {"workload": {"kind": kinds[0], "name": names[0]}}, pods)
    words = zip(*(name.split("-") for name in names), strict=False)
    stem = "-".join(each[0] for each in itertools.takewhile(lambda w: len(set(w)) == 1, words))
    selector = _selector(family, pods, here)
    spec = {"workload": {"selector": selector}} if selector else {}
    return Candidate(stem or names[0], title, spec, pods, family.ties)


def _selector(family: Family, pods: Sequence[Pod], here: Namespace) -> dict[str, Any] | None:
    """Return a selector for the pods, or None if their labels do not tell them from others.

    As a last resort it also picks other pods that have no claim, which never count as copies.
    """
    others = [pod for pod in here.pods if workload_of(pod.metadata) not in family.workloads]
    with_claims = [p for p in others if any(v.persistent_volume_claim for v in p.spec.volumes)]
    fixed = []
    if here.workloads.keys() >= set(family.workloads):
        fixed = [here.workloads[each].spec.selector.match_labels for each in family.workloads]
    return choose_selector(pods, others, fixed) or choose_selector(pods, with_claims, fixed)


DISCOVERY = Discovery(find_among_rest=_find, volume_uses=uses_by_layout(WORKLOAD))
