"""Finds the PodDisruptionBudgets that would stop a drain for ever, or protect nothing. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nodeevictor.cli.doctor.findings import FAIL, WARN, Finding, Topic
from nodeevictor.cli.session import Target
from nodeevictor.cluster import pdb_forms
from nodeevictor.kube.objects import Budget, BudgetStatus, Pod, PodCondition
from nodeevictor.model import names
from nodeevictor.model.snapshot import LEADER, Storage, UnmanagedPdb
from nodeevictor.model.summary import PolicySummary
from nodeevictor.model.units import format_names
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

_found = Topic.BUDGETS.found
_ALLOWS_NOTHING = "allows no eviction even at full health"
_ZALANDO_AT_WORK = "critical-operation"  # a label that its pods have only during an upgrade, say


class _Status(BudgetStatus, frozen=True):
    conditions: tuple[PodCondition, ...] | None = None


class JudgedBudget(Budget, frozen=True):
    """A PodDisruptionBudget with its conditions, which say whether it can be computed."""

    status: _Status = _Status()


def check(
    published: PublishedState, budgets: Sequence[JudgedBudget], pods: Sequence[Pod], target: Target
) -> Iterator[Finding]:
    """Yield a finding for each PDB that is broken, overlaps another, or would stop a drain."""
    running = defaultdict(list)
    for pod in pods:
        if not pod.is_finished and names.ANCHOR not in pod.metadata.labels:
            running[pod.metadata.namespace].append(pod)
    pdbs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for budget in budgets:
        meta, selector = budget.metadata, pdb_forms.users_spec(budget).selector
        if names.ANCHOR in meta.labels:
            continue
        chosen = [
            p for p in running[meta.namespace] if selector and selector.matches(p.metadata.labels)
        ]
        for pod in chosen:
            pdbs[meta.namespace, pod.metadata.name].append(meta.name)
        guards = [policy for policy in published.policies if any(map(policy.guards, chosen))]
        if fault := _fault(published, budget, chosen, guards):
            is_grave, words = fault
            get = "kubectl", "-n", meta.namespace, "describe", "pdb", meta.name
            message = f"PDB {meta.namespace}/{meta.name} {words}"
            yield _found(FAIL if is_grave else WARN, message, target.command(*get))

    overlaps = defaultdict(list)
    for (namespace, pod_name), covering in pdbs.items():
        if len(covering) > 1:
            overlaps[namespace, format_names(covering)].append(pod_name)
    for (namespace, both), shared in overlaps.items():
        yield _found(
            FAIL,
            f"the PDBs {both} in {namespace} overlap, so nobody can evict {format_names(shared)}",
            target.command("kubectl", "-n", namespace, "get", "pdb"),
        )
    for policy in published.policies:
        managed = policy.conditions.get("BudgetsManaged")
        is_chosen = policy.source.spec.get("budgets") == "Leave"
        if managed and managed.reason == "LeftAlone" and not is_chosen:
            yield _found(WARN, f"{policy.key} has no second lock: {managed.message}")


def _fault(
    published: PublishedState,
    budget: JudgedBudget,
    pods: Sequence[Pod],
    guards: Sequence[PublishedPolicy],
) -> tuple[bool, str] | None:
    """Return whether the PDB stops a guarded drain and a clause on what is wrong, or None."""
    meta, saved = budget.metadata, pdb_forms.read_saved(budget)
    if isinstance(saved, str):
        return True, saved
    is_temporary = names.TEMPORARY_BUDGET in meta.labels
    if saved or is_temporary:
        there = (policy for policy in published.policies if policy.namespace == meta.namespace)
        if not any(meta.name in policy.state.budgets for policy in there):
            return True, "was left tight, and no policy is there to restore it"
    elif pdb_forms.has_our_values(budget.spec):
        return True, "was left tight, and its original is lost: apply its manifest again"
    traits = (policy.summary.traits for policy in guards if policy.summary)
    owner = meta.controller.kind if meta.controller else ""
    if is_temporary or any(each and each.keeps(meta.name, owner) for each in traits):
        return None
    for condition in budget.status.conditions or ():
        if condition.reason == "SyncFailed":
            return bool(guards), f"cannot be computed, so it allows nothing: {condition.message}"
    if not pods:
        selector = budget.spec.selector
        is_on_standby = selector and _ZALANDO_AT_WORK in selector.match_labels
        return None if is_on_standby else (False, "selects no pod")
    for summary in (policy.summary for policy in guards if policy.summary):
        if unmanaged := next((each for each in summary.budgets if each.name == meta.name), None):
            words = _obstruction(unmanaged, summary)
            return (True, words) if words else None
    # A member that is away at the moment counts towards full health.
    sizes = [policy.summary.size for policy in guards if policy.summary and _covers(policy, pods)]
    size = max(len(pods), budget.status.expected_pods, *sizes)
    if not pdb_forms.allowed_at_full_health(pdb_forms.users_spec(budget), size):
        return bool(guards), _ALLOWS_NOTHING
    return None


def _obstruction(budget: UnmanagedPdb, summary: PolicySummary) -> str:
    """Return why a PDB that the daemon leaves unchanged would stop a drain, or ""."""
    if budget.role == LEADER:  # the leader hands over, and then the PDB does not select it
        return ""
    if budget.allows_nothing:
        return _ALLOWS_NOTHING
    if summary.traits is None or summary.traits.own_zones:
        return ""
    selected = budget.foreseen([member.id for member in summary.members], ()).members
    pinned = defaultdict(list)
    for member in summary.members:
        if member.id in selected and member.storage is Storage.LOCAL and member.node:
            pinned[member.node].append(member.pod)
    for node, pods in sorted(pinned.items()):
        if len(pods) > budget.allows_at_most > 0:
            return (
                f"allows {budget.allows_at_most} down, and a drain of {node} keeps "
                f"{format_names(pods)} down together, since their disks are there"
            )
    return ""


def _covers(policy: PublishedPolicy, pods: Sequence[Pod]) -> bool:
    selected = {pod.metadata.name for pod in pods}
    return all(member.pod in selected for member in policy.members if member.scheduled)
