"""The part of a policy's status that is for people."""

from typing import Any

from nodeevictor.api.policy import Condition, PolicyStatus
from nodeevictor.daemon.budgets.manager import MatchedPdbs
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_instant, format_names

Finding = tuple[bool | None, str, str]  # status, reason, message
_STATUS = {True: "True", False: "False", None: "Unknown"}


def summarise(
    guard: Guard,
    drain_state: DrainState,
    matched: MatchedPdbs,
    now: float,
    summary: dict[str, Any] | None,
) -> PolicyStatus:
    policy = guard.status_store.policy
    before = {each.get("type"): each for each in policy.status.get("conditions", ())}
    conditions = []
    for name, (holds, reason, message) in (
        ("Valid", _valid(guard)),
        ("Guarded", guarded(guard, matched)),
        ("Healthy", _healthy(guard)),
        ("BudgetsManaged", _budgets(matched)),
    ):
        old = before.get(name, {})
        same = old.get("status") == _STATUS[holds]
        conditions.append(
            Condition.of(
                type=name,
                status=_STATUS[holds],
                reason=reason,
                message=message,
                last_transition_time=old["lastTransitionTime"] if same else format_instant(now),
                observed_generation=policy.metadata.generation,
            )
        )
    return PolicyStatus.of(
        observed_generation=policy.metadata.generation,
        conditions=conditions,
        driver=next(iter(guard.config.target), None),
        members=len(guard.members()),
        open_zone=",".join(guard.open_zones(drain_state)) or None,
        outline=summary,
    )


def guarded(guard: Guard, matched: MatchedPdbs) -> Finding:
    """True only if the policy is valid, has members, and a drain of them would be held."""
    if guard.in_own_namespace:
        return False, "OwnNamespace", "the daemon's own namespace is never guarded"
    if guard.is_observing:
        return False, "ObserveOnly", "the daemon has stood down, and holds nothing"
    if problem := guard.problem:
        return False, problem.reason, problem.cause
    if guard.uses_webhook and guard.probe_failure:
        return False, "ProbeFailed", guard.probe_failure
    if not guard.members():
        if guard.observation is None or guard.not_synced:
            return None, "NotRead", "its members have not been listed yet"
        return False, "NoMembers", "it guards no pod and no disk"
    if not guard.uses_webhook:
        exposed = set() if matched.temporary else guard.pods().keys() - matched.locked
        if exposed or not guard.pods():
            return (
                False,
                "BudgetNotTight",
                f"no tight PDB covers {format_names(exposed) or 'a pod'}",
            )
        return True, "BudgetTight", "a PDB refuses every drainer's eviction"
    if guard.probe_failure is None:
        return None, "Probing", "the probe has not passed yet"
    return True, "ProbePassed", "evictions reach the webhook"


def _valid(guard: Guard) -> Finding:
    if problem := guard.problem:
        return False, problem.reason, problem.cause
    return True, "Valid", "the policy can be acted on"


def _healthy(guard: Guard) -> Finding:
    observation = guard.observation
    if observation is None:
        return None, "NotRead", "the database has not been read"
    # Names only: a lag or a count of bytes would rewrite the status at every reading.
    down = [name for name, each in observation.members.items() if each.health is Health.DOWN]
    if observation.blocker:
        return False, observation.blocker.reason.label, observation.blocker.cause
    if down or observation.unnamed_missing:
        if stranded := guard.stranded:
            return False, stranded.reason.label, stranded.cause
        return False, "MemberDown", f"not up: {format_names(down) or 'a member with no pod'}"
    if observation.degraded:
        return (
            False,
            observation.degraded.reason.label,
            _steady_message(guard, observation.degraded.cause),
        )
    return True, "Healthy", "every member is up"


def _steady_message(guard: Guard, message: str) -> str:
    """The message already shown, if the new one differs from it only in its figures."""

    def wording(text: str) -> str:
        return "".join(character for character in text if not character.isdigit())

    shown = (
        each.get("message", "") for each in guard.status_store.policy.status.get("conditions", ())
    )
    return next((old for old in shown if wording(old) == wording(message)), message)


def _budgets(matched: MatchedPdbs) -> Finding:
    left = [f"PDB {each.name} {each.left_because}" for each in matched.pdbs if each.left_because]
    if left:
        return False, "LeftAlone", "; ".join(left)
    if matched.changed:
        return True, "Tight", f"tight for now: {format_names(matched.changed)}"
    if matched.pdbs or matched.wants_temporary:
        return True, "AtRest", "a drain will tighten or create a PDB"
    return False, "NoBudget", "no PDB covers the members, and none may be created"
