"""Keeps the list of process groups: their conditions, their marks and their replacements."""

import itertools
import random
from collections.abc import Mapping, Set

from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.resource import CLASSES, Group

_REPLACEMENTS = "automationOptions.replacements"
_FAILURES = (
    *("MissingProcesses", "MissingPod", "MissingPVC"),
    *("PodPending", "PodFailing", "ProcessIsMarkedAsExcluded"),
)


def observe(this: Pass, imposed: Mapping[str, Set[str]]) -> None:
    for group in this.cluster.groups:
        if processes := this.status.reporting[group.id]:
            group.fault_domain = processes[0]["locality"]["zoneid"]
            group.addresses = [processes[0]["address"].partition(":")[0]]
            is_included = this.status.is_available and not all(p["excluded"] for p in processes)
            if is_included and not group.exclusion_skipped:
                group.exclusion_timestamp = ""
        is_frozen = group.fault_domain == this.status.maintenance_zone
        if not (is_frozen and group.process_class == "storage"):
            present = _conditions(this, group) | set(imposed.get(group.id, ()))
            group.set_conditions(present, this.clock.now())


def outdate_config(this: Pass) -> None:
    """After a change of coordinators, until the next pass has updated each pod's cluster file."""
    for group in this.cluster.groups:
        present = {each.type for each in group.conditions} | {"IncorrectConfigMap"}
        group.set_conditions(present, this.clock.now())


def mark_listed(this: Pass) -> None:
    """Step 1. Nothing ever takes a mark back."""
    for group in this.cluster.groups:
        skips = group.id in this.cluster.setting("processGroupsToRemoveWithoutExclusion", ())
        if skips and not group.is_excluded:
            group.exclusion_skipped, group.exclusion_timestamp = True, this.timestamp()
        is_listed = skips or group.id in this.cluster.setting("processGroupsToRemove", ())
        if is_listed and not group.is_marked:
            _mark(this, group, "it is listed for removal")


def mark_failed(this: Pass) -> None:
    """Groups that a user has listed use up this budget too."""
    cluster = this.cluster
    if not this.status.is_available or not cluster.setting(f"{_REPLACEMENTS}.enabled", True):
        return
    budget = cluster.setting(f"{_REPLACEMENTS}.maxConcurrentReplacements", 1)
    budget -= sum(group.is_marked and not group.is_excluded for group in cluster.groups)
    for group in cluster.groups:
        if budget > 0 and not group.is_marked and (reason := _reason_to_replace(this, group)):
            _mark(this, group, reason)
            budget -= 1


def add_missing(this: Pass, numbers: random.Random) -> None:
    """Step 2. A cluster's first groups are numbered from 1, so that tests can name them."""
    cluster = this.cluster
    is_new = not cluster.groups
    for process_class in CLASSES:
        kept = sum(not group.is_marked for group in cluster.of_class(process_class))
        for _ in range(cluster.desired(process_class) - kept):
            taken = {g.id for g in cluster.groups} | {*cluster.setting("processGroupsToRemove", ())}
            draws = itertools.count(1) if is_new else iter(lambda: numbers.randint(1, 99999), 0)
            ids = (cluster.group_id(process_class, number) for number in draws)
            group = Group(next(name for name in ids if name not in taken), process_class)
            group.set_conditions({"MissingProcesses", "MissingPod"}, this.clock.now())
            cluster.groups.append(group)
            if not is_new:
                this.note(f"adds {group.id}")


def _mark(this: Pass, group: Group, reason: str) -> None:
    group.removal_timestamp = this.timestamp()
    this.note(f"marks {group.id}: {reason}")


def _conditions(this: Pass, group: Group) -> set[str]:
    pod, processes = this.pod(group), this.status.reporting[group.id]
    if group.is_marked and group.is_excluded and (not pod or pod.is_terminating):
        return {"ResourcesTerminating"}
    is_pending = pod is not None and pod.status.get("phase") == "Pending"
    expected = this.cluster.servers_per_pod(group.process_class)
    found = {
        "MissingPod": not pod,
        "MissingPVC": group.has_volume and not this.claim(group),
        "PodPending": is_pending,
        "IncorrectPodMetadata": is_pending,  # until the operator has annotated the new pod
        "PodFailing": pod and not is_pending and not pod.is_ready,
        "MissingProcesses": len(processes) < expected,
        "ProcessIsMarkedAsExcluded": any(process.get("excluded") for process in processes),
    }
    return {name for name, holds in found.items() if holds} | _taint_conditions(this, group)


def _taint_conditions(this: Pass, group: Group) -> set[str]:
    pod = this.pod(group)
    node = this.view.nodes.get(pod.node_name) if pod else None
    keys = {taint["key"] for taint in node.spec.get("taints", ())} if node else set()
    durations = [
        option["durationInSeconds"]
        for option in this.cluster.setting(f"{_REPLACEMENTS}.taintReplacementOptions", ())
        if keys and option["key"] in (*keys, "*")
    ]
    if not durations:
        return set()
    if this.has_lasted(group, "NodeTaintDetected", min(durations)):
        return {"NodeTaintDetected", "NodeTaintReplacing"}
    return {"NodeTaintDetected"}


def _reason_to_replace(this: Pass, group: Group) -> str | None:
    if group.fault_domain == this.status.maintenance_zone and group.process_class == "storage":
        return None
    patience = this.cluster.setting(f"{_REPLACEMENTS}.failureDetectionTimeSeconds", 7200)
    for condition in _FAILURES:
        if this.has_lasted(group, condition, patience):
            return condition
    patience = this.cluster.setting(f"{_REPLACEMENTS}.taintReplacementTimeSeconds", 1800)
    if this.has_lasted(group, "NodeTaintReplacing", patience) and _few_zones_are_tainted(this):
        return "its node is tainted"
    return None


def _few_zones_are_tainted(this: Pass) -> bool:
    groups = this.cluster.groups
    limit = this.cluster.setting(f"{_REPLACEMENTS}.maxFaultDomainsWithTaintedProcessGroups", "10%")
    if isinstance(limit, str):
        limit = len({group.fault_domain for group in groups}) * int(limit.rstrip("%")) // 100
    tainted = {group.fault_domain for group in groups if group.since("NodeTaintReplacing")}
    return len(tainted) <= max(1, int(limit))
