"""Finds what people should know, in the present state of upgrades and drains. Pure.

Nothing here depends on having seen a change, so a new leader finds what the old one found.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.model.conditions import Condition
from nodeevictor.model.holds import Phase
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.node_upgrade import NodeUpgradeStatus
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.units import counted, format_duration, parse_instant
from nodeevictor.telemetry.gauges import HoldFigures
from nodeevictor.telemetry.notifications import Kind

# As in the alert NodeevictorDrainStalled.
BLOCKED_FOR = 5 * 60.0
NO_PROGRESS_FOR = 30 * 60.0
# For how long something that is over is still worth telling.
_UPGRADE_IS_NEWS_FOR = 24 * 3600.0
_INCIDENT_IS_NEWS_FOR = 3600.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One thing to tell. With no `node`, it is about a whole upgrade."""

    key: str  # the same on every replica, for as long as the finding lasts
    kind: Kind
    reason: str
    message: str
    upgrade: str = ""
    node: str = ""
    policy: str = ""
    happened_at: float = 0  # of an incident, since a later one can have the same key


def of_upgrade(upgrade: NodeUpgrade, now: float) -> Iterator[Finding]:
    """Yield what there is to tell about a NodeUpgrade."""
    if (status := upgrade.status) is None:
        return

    def finding(kind: Kind, reason: str, message: str, *which: str) -> Finding:
        key = "/".join((kind, upgrade.uid, *which))
        return Finding(key=key, kind=kind, reason=reason, message=message, upgrade=upgrade.name)

    started_at, nodes = _instant(status.started_at), counted(status.nodes_total, "node")
    if status.phase == "Succeeded":
        ended_at = _instant(status.ended_at)
        if now - ended_at < _UPGRADE_IS_NEWS_FOR:
            took = format_duration(ended_at - (started_at or ended_at))
            yield finding(Kind.FINISHED, "Succeeded", f"It took {took}: {status.message}")
        return
    if now - started_at < _UPGRADE_IS_NEWS_FOR and not upgrade.is_deleted:
        yield finding(Kind.STARTED, "Started", f"It has {nodes} to upgrade.")
    done = f"{status.nodes_done} of {nodes} done: " if status.nodes_total else ""
    if (status.phase, status.reason) == ("Waiting", "Approval") and not upgrade.is_approved:
        yield finding(Kind.NEEDS_APPROVAL, "Approval", done + status.message)
    if halt := status.halt:
        message = status.message if status.phase == "Halted" else halt.message
        yield finding(Kind.HALTED, halt.reason, done + message, halt.id)
    elif (stall := _stall(status)) and now - _instant(stall.last_transition_time) >= BLOCKED_FOR:
        which = stall.last_transition_time, stall.reason
        yield finding(Kind.STALLED, stall.reason, done + stall.message, *which)


def of_drains(
    decisions: Sequence[MemberDecision],
    holds: Iterable[HoldFigures],
    upgrades: Mapping[str, NodeUpgrade],
) -> Iterator[Finding]:
    """Yield the drains that have stalled or may miss their deadline. `upgrades` is by node."""

    def finding(kind: Kind, reason: str, decision: MemberDecision) -> Finding:
        node, policy = decision.node, decision.database
        return Finding(
            key=f"{kind}/{reason}/{policy}/{node}",
            kind=kind,
            reason=reason,
            message=f"{node}, {policy}, {decision.pod}: {decision.hold.message}",
            upgrade=upgrades[node].name if node in upgrades else "",
            node=node,
            policy=policy,
        )

    yield from (finding(Kind.DEADLINE_AT_RISK, "DeadlineAtRisk", d) for d in decisions if d.late)
    held = {(d.node, d.database, d.hold.reason): d for d in decisions}
    # A hold keeps its age while it waits a moment for a reading, and so its finding must stay too.
    fallback = {(d.node, d.database): d for d in decisions}
    blocked = {d.database for d in decisions if d.hold.reason.phase is Phase.BLOCKED}
    for hold in holds:
        place = hold.node, hold.policy
        if not (decision := held.get((*place, hold.reason)) or fallback.get(place)):
            continue
        status = upgrades[hold.node].status if hold.node in upgrades else None
        if decision.hold.wants_node and status and status.reason == "Room":
            continue  # the upgrade waits for new nodes, and stalls by itself if none come
        if hold.reason.phase is Phase.BLOCKED:
            if hold.age >= BLOCKED_FOR:
                yield finding(Kind.STALLED, hold.reason.label, decision)
        elif (hold.progress_age or 0) >= NO_PROGRESS_FOR and hold.policy not in blocked:
            yield finding(Kind.STALLED, "NoProgress", decision)


def of_incidents(
    incidents: Iterable[tuple[str, Incident]], upgrades: Mapping[str, NodeUpgrade], now: float
) -> Iterator[Finding]:
    """Yield the recent forced releases and bypasses. Each incident comes with its node."""
    for node, incident in incidents:
        if now - (happened_at := _instant(incident.time)) < _INCIDENT_IS_NEWS_FOR:
            yield Finding(
                key=f"{Kind.FORCED}/{incident.kind}/{incident.policy}/{node}/{incident.pod}",
                kind=Kind.FORCED,
                reason="ForcedRelease" if incident.kind == "ForcedRelease" else "Bypassed",
                message=f"{node}, {incident.policy}: {incident.message}",
                upgrade=upgrades[node].name if node in upgrades else "",
                node=node,
                policy=incident.policy,
                happened_at=happened_at,
            )


def without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """Leave out the stall of an upgrade if those of its drains, which say more, explain it."""
    explained = {each.upgrade for each in findings if each.kind is Kind.STALLED and each.node}
    return [
        each
        for each in findings
        if (each.kind, each.reason) != (Kind.STALLED, "Emptying") or each.upgrade not in explained
    ]


def _stall(status: NodeUpgradeStatus) -> Condition | None:
    return next((c for c in status.conditions if (c.type, c.status) == ("Stalled", "True")), None)


def _instant(text: str | None) -> float:
    """Return a status's time in Unix seconds, or 0 if it has none that can be read."""
    with contextlib.suppress(ValueError):
        return parse_instant(text or "")
    return 0
