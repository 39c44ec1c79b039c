"""Works out the parts of a NodeDrain's status from the verdicts on its node. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import astuple, replace

from nodeevictor.model.holds import Hold, Reason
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


def summary(member_decisions: Sequence[MemberDecision]) -> Hold:
    # A member that only waits for another on its node has the less useful explanation.
    first = min(member_decisions, key=lambda v: (v.precedence, v.hold.reason is Reason.SHARED_NODE))
    warning = next(
        (
            member_decision.hold.warning
            for member_decision in member_decisions
            if member_decision.late
        ),
        "",
    )
    return replace(first.hold, cause=f"{first.database}: {first.hold.cause}", warning=warning)


def timing(held: Sequence[MemberDecision], deadline: Deadline | None) -> dict[str, object]:
    estimates = [
        member_decision.estimate for member_decision in held if member_decision.estimate is not None
    ]
    is_late = any(member_decision.late for member_decision in held)
    # The latest of some is still the least that it will take, which matters once it is too long.
    is_known = estimates and (is_late or len(estimates) == len(held))
    own = (
        member_decision.deadline for member_decision in held if member_decision.deadline is not None
    )
    return {
        "estimate": format_instant(max(estimates)) if is_known else None,
        "deadline": format_instant(min(own, default=deadline.at)) if deadline else None,
        "deadline_source": deadline.source if deadline else None,
        "late": is_late or None,
    }


def missed_deadline(
    before: NodeDrainStatus | None, deadline: Deadline | None, *, released: bool, now: float
) -> str | None:
    """It is kept, because a drainer that gives up takes its deadline with it."""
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
    """`copied` says that the members have gone with their data safe."""
    transfers = [member_decision.transfer for member_decision in held if member_decision.transfer]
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
    """Two replicas may have seen the same one a moment apart."""
    known = list(stored)
    for new in sorted(seen, key=lambda each: (each.time, each.pod, each.kind)):
        if not any(
            (old.kind, old.policy, old.pod) == (new.kind, new.policy, new.pod)
            and abs(parse_instant(old.time) - parse_instant(new.time)) <= _REPLICAS_DIFFER
            for old in known
        ):
            known.append(new)
    return sorted(known, key=lambda each: each.time)[-TIMELINE_LENGTH:] or None


def member_outlook(member_decision: MemberDecision) -> MemberOutlook:
    checks = [
        CheckResult.of(name=name, passed=not failure, detail=failure.cause if failure else None)
        for name, failure in map(astuple, member_decision.checks)
    ]
    was_read = member_decision.holds_node and member_decision.read_at is not None
    return MemberOutlook.of(
        policy=member_decision.database,
        pod=member_decision.pod,
        zone=member_decision.zone,
        strategy=member_decision.strategy.value if member_decision.strategy else None,
        checks=checks or None,
        read_at=format_instant(member_decision.read_at or 0) if was_read else None,
        **outlook(member_decision.hold),
    )


def outlook(hold: Hold) -> dict[str, str]:
    return {"phase": hold.reason.phase.value, "reason": hold.reason.label, "message": hold.message}
