"""Works out the parts of a NodeDrain's status from the decisions on its node. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import astuple, replace

from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.node_drain import (
    TIMELINE_LENGTH,
    CheckResult,
    DrainProgress,
    Incident,
    MemberOutlook,
    NodeDrainStatus,
)
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Deadline
from nodeevictor.model.units import format_instant, parse_instant

# A drainer's clock starts before its first request reaches us, so it gives up a little early.
_DRAINER_IS_AHEAD = 5.0
_REPLICAS_DIFFER = 5.0


def summary(decisions: Sequence[MemberDecision]) -> Hold:
    """Return the one hold that best explains the state of the node."""
    # A member that only waits for another on its node has the less useful explanation.
    first = min(decisions, key=lambda v: (v.precedence, v.hold.reason is Reason.SHARED_NODE))
    warning = next(
        (decision.hold.warning for decision in decisions if decision.late),
        "",
    )
    return replace(first.hold, cause=f"{first.database}: {first.hold.cause}", warning=warning)


def timing(held: Sequence[MemberDecision], deadline: Deadline | None) -> dict[str, object]:
    """Return the status fields on the estimated end and the deadline."""
    estimates = [decision.estimate for decision in held if decision.estimate is not None]
    is_late = any(decision.late for decision in held)
    # With estimates for only some members, the latest is a lower bound. It is shown once late.
    is_known = estimates and (is_late or len(estimates) == len(held))
    own = (decision.deadline for decision in held if decision.deadline is not None)
    return {
        "estimate": format_instant(max(estimates)) if is_known else None,
        "deadline": format_instant(min(own, default=deadline.at)) if deadline else None,
        "deadline_source": deadline.source if deadline else None,
        "late": is_late or None,
    }


def missed_deadline(
    before: NodeDrainStatus | None, deadline: Deadline | None, *, released: bool, now: float
) -> str | None:
    """Return the last deadline that this drain missed, if any.

    It is kept in the status, because a drainer that gives up takes its deadline with it.
    """
    if before is None:
        return None
    if before.deadline and not before.ended_at:
        gave_up = deadline is None and not released
        if now + _DRAINER_IS_AHEAD * gave_up > parse_instant(before.deadline):
            return before.deadline
    return before.missed_deadline


def progress(
    held: Sequence[MemberDecision], before: DrainProgress | None, *, copied: bool
) -> DrainProgress:
    """Return how much data has moved and is left.

    `copied` says that the members have gone with their data safe.
    """
    transfers = [decision.transfer for decision in held if decision.transfer]
    left = sum(each.bytes_left for each in transfers) if transfers else None
    total = sum(each.bytes_total for each in transfers) if transfers else None
    moved, was_left = (before.bytes_moved, before.bytes_left) if before else (None, None)
    if left is not None and total is not None:
        fallen = max(0, was_left - left) if was_left is not None else 0
        moved = max((moved or 0) + fallen, total - left)
    elif was_left and copied:
        moved = (moved or 0) + was_left
    elif held and before:  # a reading has failed, say: the last figures stand
        left, total = was_left, before.bytes_total
    return DrainProgress.of(
        members_held=len(held), bytes_left=left, bytes_total=total, bytes_moved=moved
    )


def incidents(stored: Iterable[Incident], seen: Iterable[Incident]) -> list[Incident] | None:
    """Return the stored and the newly seen incidents, in order of time.

    Two replicas may have seen the same incident a moment apart, and it is then listed once. It
    gets the name of its user when that becomes known.
    """
    known = list(stored)
    for new in sorted(seen, key=lambda each: (each.time, each.pod, each.kind)):
        place = next((i for i, old in enumerate(known) if _is_same(old, new)), None)
        if place is None:
            known.append(new)
        elif new.user and not known[place].user:
            known[place] = new.model_copy(update={"time": known[place].time})
    return sorted(known, key=lambda each: each.time)[-TIMELINE_LENGTH:] or None


def _is_same(old: Incident, new: Incident) -> bool:
    is_near = abs(parse_instant(old.time) - parse_instant(new.time)) <= _REPLICAS_DIFFER
    return is_near and (old.kind, old.policy, old.pod) == (new.kind, new.policy, new.pod)


def member_outlook(decision: MemberDecision) -> MemberOutlook:
    """Return one member's entry in the status."""
    checks = [
        CheckResult.of(
            name=name,
            passed=not failure,
            detail=failure.cause if failure else None,
            blocked=failure.reason.phase is Phase.BLOCKED if failure else None,
        )
        for name, failure in map(astuple, decision.checks)
    ]
    was_read = decision.holds_node and decision.read_at is not None
    return MemberOutlook.of(
        policy=decision.database,
        pod=decision.pod,
        zone=decision.zone,
        strategy=decision.strategy.value if decision.strategy else None,
        checks=checks or None,
        read_at=format_instant(decision.read_at or 0) if was_read else None,
        **outlook(decision.hold),
    )


def outlook(hold: Hold) -> dict[str, str]:
    """Return the phase, reason and message of a hold, as status fields."""
    return {"phase": hold.reason.phase.value, "reason": hold.reason.label, "message": hold.message}
