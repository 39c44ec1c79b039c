"""Decides which findings are told when, and puts those of one cause into one message. Pure."""

import math
import uuid
from collections.abc import Iterable, Mapping, Sequence

from nodeevictor.daemon.controllers.notifications.findings import NO_PROGRESS_FOR, Finding
from nodeevictor.model.units import counted, format_names
from nodeevictor.telemetry.notifications import Kind, Notification

# How long a finding waits, so that it can pass, or others like it can join its message.
_WAIT = {Kind.STALLED: 30.0, Kind.DEADLINE_AT_RISK: 30.0, Kind.FORCED: 5.0}
# The least time between two messages of one group.
_INTERVAL = {Kind.STALLED: 900.0, Kind.DEADLINE_AT_RISK: 300.0, Kind.FORCED: 60.0}
_AFTER_A_FAILURE = 300.0
_OVER_AFTER = 60.0  # a finding that has been gone for this long is news if it comes back
# A restart resets the ages of holds, so a stall that was told takes this long to be found again.
_FOUND_AGAIN_WITHIN = NO_PROGRESS_FOR + 600
LINES_SHOWN = 5
_UPGRADE_TITLES = {
    Kind.STARTED: "has started",
    Kind.NEEDS_APPROVAL: "needs approval",
    Kind.STALLED: "has stalled",
    Kind.HALTED: "is halted",
    Kind.FINISHED: "has finished",
}


class Schedule:
    """What has been told, and what is to be told next.

    `told` has the time at which each finding was delivered, by its key. It is all that the next
    leader needs. Nothing is queued: a finding that was not delivered is simply found again.
    """

    def __init__(self, told: Mapping[str, float], now: float):
        self.told = dict(told)
        self._forget_at = dict.fromkeys(told, now + _FOUND_AGAIN_WITHIN)
        self._untold: dict[str, tuple[Finding, float]] = {}  # each with when it was first found
        self._quiet_until: dict[tuple[str, ...], float] = {}  # by group

    def update(self, findings: Iterable[Finding], now: float) -> None:
        """Take in all the present findings."""
        present = {each.key: each for each in findings}
        self._forget_at |= dict.fromkeys(present.keys() & self.told.keys(), now + _OVER_AFTER)
        self._forget_at = {key: at for key, at in self._forget_at.items() if at > now}
        self.told = {key: at for key, at in self.told.items() if key in self._forget_at}
        self._quiet_until = {group: at for group, at in self._quiet_until.items() if at > now}
        # While a stall that was told lasts, the database's other nodes that join it are no news.
        known = {
            (each.policy, each.reason)
            for each in present.values()
            if each.kind is Kind.STALLED and each.node and each.key in self.told
        }
        self._untold = {
            key: (each, self._untold[key][1] if key in self._untold else now)
            for key, each in present.items()
            if each.happened_at > self.told.get(key, -math.inf)
            and (each.policy, each.reason) not in known
        }

    def due(self, now: float) -> list[Finding]:
        """Return the findings of the next message, or none if no message is due."""
        for finding, found_at in self._untold.values():
            group, wait = _group(finding), _WAIT.get(finding.kind, 0)
            if now >= max(found_at + wait, self._quiet_until.get(group, now)):
                return [each for each, _ in self._untold.values() if _group(each) == group]
        return []

    def notification(self, findings: Sequence[Finding], now: float) -> Notification:
        """Return the message that tells the findings which are due."""
        first = findings[0]
        # An upgrade's keys are never used twice. A drain's are, when it stalls again another day.
        since = first.happened_at or self._untold[first.key][1] if first.node else ""
        name = " ".join([*sorted(each.key for each in findings), str(since)])
        nodes = sorted({each.node for each in findings} - {""})
        upgrades = {each.upgrade for each in findings}
        lines = [each.message for each in findings[:LINES_SHOWN]]
        if rest := findings[LINES_SHOWN:]:
            lines.append(f"And {len(rest)} more, on {format_names({each.node for each in rest})}.")
        if nodes:
            command = "report --since 1h" if first.kind is Kind.FORCED else f"explain {first.node}"
            lines.append(f"Run: nodeevictor {command}")
        return Notification(
            id=str(uuid.uuid5(uuid.NAMESPACE_URL, name)),
            kind=first.kind,
            reason=first.reason,
            time=now,
            title=_title(first, members=len(findings), nodes=len(nodes)),
            lines=lines,
            upgrade=first.upgrade if len(upgrades) == 1 else "",
            nodes=nodes,
            policies=sorted({each.policy for each in findings} - {""}),
        )

    def delivered(self, findings: Sequence[Finding], composed_at: float, now: float) -> None:
        """Record that the message with these findings has arrived."""
        for each in findings:
            self.told[each.key] = max(composed_at, each.happened_at)
            self._forget_at[each.key] = now + _OVER_AFTER
            del self._untold[each.key]
        self._quiet_until[_group(findings[0])] = now + _INTERVAL.get(findings[0].kind, 0)

    def failed(self, findings: Sequence[Finding], now: float) -> None:
        """Put these findings off, so that a message which is refused holds up no other."""
        self._quiet_until[_group(findings[0])] = now + _AFTER_A_FAILURE


def _group(finding: Finding) -> tuple[str, ...]:
    return (finding.kind, finding.reason) if finding.node else (finding.kind, "", finding.upgrade)


def _title(first: Finding, *, members: int, nodes: int) -> str:
    if not first.node:
        return f"The upgrade {first.upgrade} {_UPGRADE_TITLES[first.kind]}"
    where = first.node if nodes == 1 else counted(nodes, "node")
    if first.kind is Kind.STALLED:
        return f"The drain of {where} has stalled: {first.reason}"
    if first.kind is Kind.DEADLINE_AT_RISK:
        return f"The drain of {where} may miss its deadline"
    how = "released by force" if first.reason == "ForcedRelease" else "removed past the guard"
    return f"{counted(members, 'member')} on {where} {'was' if members == 1 else 'were'} {how}"
