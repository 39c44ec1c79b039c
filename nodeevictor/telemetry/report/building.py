"""Builds a report from NodeDrains. Pure."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.node_drain import TIMELINE_LENGTH, NodeDrainStatus, TimelineEntry
from nodeevictor.model.units import parse_instant
from nodeevictor.telemetry.report.account import (
    BYPASSED,
    FORCED,
    HoldTotal,
    IncidentAccount,
    NodeAccount,
    Report,
    Step,
    ZoneAccount,
)

_QUIET_BETWEEN_UPGRADES = 24 * 3600.0
_ENDINGS = frozenset(each.label for each in (Reason.RELEASED, Reason.WITHDRAWN, Reason.NODE_LOST))
_AT_WORK = (Phase.PREPARING, Phase.RELEASING, Phase.RELEASED)


def build_report(
    statuses: Mapping[str, Mapping[str, Any]], *, now: float, since: float | None = None
) -> Report:
    """Return the report for these NodeDrain statuses, which are keyed by node.

    Without `since`, it covers the latest upgrade.
    """
    drains: list[tuple[str | None, NodeAccount]] = []
    incidents: list[IncidentAccount] = []
    unreadable = []
    for name, raw in sorted(statuses.items()):
        try:
            status = NodeDrainStatus.model_validate(raw, extra="ignore")
            its_incidents = _incidents(name, status)
            node = _node(name, status, now)
        except ValueError:
            unreadable.append(name)
        else:
            drains.append((status.zone, node))
            incidents += its_incidents
    if since is None:
        since = _start_of_latest_upgrade(step for _, node in drains for step in node.steps)

    by_zone = defaultdict(list)
    for zone, whole in drains:
        if part := _part_since(whole, since):
            by_zone[zone].append(part)
    zones = [ZoneAccount(name=z, nodes=sorted(each, key=_turn)) for z, each in by_zone.items()]
    nodes = [node for zone in zones for node in zone.nodes]
    incidents = sorted((i for i in incidents if i.time.timestamp() >= since), key=lambda i: i.time)
    started_at = min((node.started_at for node in nodes), default=None)
    last = max((node.ended_at or _moment(now) for node in nodes), default=None)
    moved = [node.bytes_moved for node in nodes if node.bytes_moved is not None]
    return Report(
        generated_at=_moment(now),
        started_at=started_at,
        ended_at=last if all(node.ended_at for node in nodes) else None,
        seconds=max(0, (last - started_at).total_seconds()) if last and started_at else 0,
        bytes_moved=sum(moved) if moved else None,
        zones=sorted(zones, key=lambda zone: _turn(zone.nodes[0])),
        holds=_hold_totals(nodes),
        forced_releases=[each for each in incidents if each.kind == FORCED],
        bypasses=[each for each in incidents if each.kind != FORCED],
        unreadable=unreadable,
    )


def held_by(status: Mapping[str, Any], namespace: str) -> bool:
    """Return whether a NodeDrain names a database of this namespace, or cannot be read.

    A drain that has ended lists no members, but each entry of its timeline begins with a policy.
    """
    try:
        drain = NodeDrainStatus.model_validate(status, extra="ignore")
    except ValueError:
        return True
    named = [each.policy for each in drain.members] + [e.policy for e in drain.incidents or ()]
    named += [entry.message for entry in drain.timeline]
    return any(text.startswith(f"{namespace}/") for text in named)


def _node(name: str, status: NodeDrainStatus, now: float) -> NodeAccount:
    ended = parse_instant(status.ended_at) if status.ended_at else None
    deadline = parse_instant(status.deadline) if status.deadline else None
    missed = parse_instant(status.missed_deadline) if status.missed_deadline else None
    if deadline is not None and deadline < (ended or now):
        missed = deadline
    steps = _steps(status, ended or int(now))
    # A member can go past the guard long after its node's last drain.
    last = max(ended, steps[-1].time.timestamp()) if ended else None
    outcome, message = _outcome(status)
    return NodeAccount(
        name=name,
        drainer=status.drainer,
        outcome=outcome,
        message=message,
        ended_at=None if last is None else _moment(last),
        missed_deadline=None if missed is None else _moment(missed),
        **_sums(steps),
    )


def _outcome(status: NodeDrainStatus) -> tuple[str, str]:
    """Return how the node's drain ended, and the message.

    A NodeDrain says Released once nothing holds the node, even after a bypass or a forced release.
    """
    after = _end_of_earlier_drains(status)
    unproven = [each for each in status.incidents or () if parse_instant(each.time) > after]
    if not unproven or status.reason not in (Reason.RELEASED.label, Reason.WITHDRAWN.label):
        return status.reason, status.message
    worst = next((each for each in unproven if each.kind != FORCED), unproven[0])
    return FORCED if worst.kind == FORCED else BYPASSED, worst.message


def _end_of_earlier_drains(status: NodeDrainStatus) -> float:
    """Return when the node's previous drain ended.

    Later incidents belong to this drain, since a member can go just before its NodeDrain is
    written.
    """
    began = parse_instant(status.started_at)
    endings = (parse_instant(each.time) for each in status.timeline[:-1] if each.reason in _ENDINGS)
    is_cut = len(status.timeline) >= TIMELINE_LENGTH
    return max((at for at in endings if at <= began), default=began if is_cut else -math.inf)


def _sums(steps: list[Step]) -> dict[str, Any]:
    moved = [step.bytes_moved for step in steps if step.bytes_moved is not None]
    return {
        "steps": steps,
        "started_at": steps[0].time,
        "held_seconds": sum(step.seconds for step in steps),
        "bytes_moved": sum(moved) if moved else None,
    }


def _steps(status: NodeDrainStatus, end: float) -> list[Step]:
    """Return the steps of the node's timeline, which has every drain of that node."""
    entries = _entries(status)
    afterwards = [(parse_instant(each.time), each.bytes_moved) for each in entries[1:]]
    afterwards.append((end, status.progress.bytes_moved))
    steps = []
    for entry, (until, moved) in zip(entries, afterwards, strict=True):
        time = parse_instant(entry.time)
        steps.append(
            Step(
                time=_moment(time),
                seconds=0 if entry.reason in _ENDINGS else max(0, until - time),
                phase=entry.phase,
                reason=entry.reason,
                message=entry.message,
                # The count starts again with each drain.
                bytes_moved=None if moved is None else max(0, moved - (entry.bytes_moved or 0)),
            )
        )
    return steps


def _entries(status: NodeDrainStatus) -> list[TimelineEntry]:
    """Return the timeline, with an entry for any time before its first."""
    kept = status.timeline
    first = {"phase": status.phase, "reason": status.reason, "message": status.message}
    if kept and parse_instant(status.started_at) >= parse_instant(kept[0].time):
        return kept
    if len(kept) >= TIMELINE_LENGTH:
        message = f"A NodeDrain keeps only its last {TIMELINE_LENGTH} changes."
        first = {"phase": "Waiting", "reason": "NotRecorded", "message": message}
    elif kept:
        first = {"phase": "Waiting", "reason": "Checking", "message": "The drain had just begun."}
    return [TimelineEntry.of(time=status.started_at, **first), *kept]


def _incidents(node: str, status: NodeDrainStatus) -> list[IncidentAccount]:
    return [
        IncidentAccount(
            time=_moment(parse_instant(each.time)),
            kind=each.kind,
            node=node,
            policy=each.policy,
            pod=each.pod,
            message=each.message,
        )
        for each in status.incidents or ()
    ]


def _start_of_latest_upgrade(steps: Iterable[Step]) -> float:
    """Return the time of the first step after the last day with no activity.

    A node that is only waiting, as after a forgotten cordon, is no activity. A running copy is.
    """
    start = busy_until = -math.inf
    for step in sorted(steps, key=lambda step: step.time):
        time = step.time.timestamp()
        if time - busy_until > _QUIET_BETWEEN_UPGRADES:
            start = time
        busy_until = max(busy_until, time + (step.seconds if step.phase in _AT_WORK else 0))
    return start


def _part_since(node: NodeAccount, since: float) -> NodeAccount | None:
    steps = []
    for step in node.steps:
        early = since - step.time.timestamp()
        if early <= 0:
            steps.append(step)
        elif early < step.seconds:
            steps.append(replace(step, time=_moment(since), seconds=round(step.seconds - early)))
    if not steps:
        return None
    missed = node.missed_deadline
    is_recent = missed is not None and missed.timestamp() >= since
    return replace(node, missed_deadline=missed if is_recent else None, **_sums(steps))


def _turn(node: NodeAccount) -> tuple[float, str]:
    """Return a node's place in the order of the upgrade: when work on it began.

    The drain's start would not do, since a drainer may mark every node at once.
    """
    worked = (step.time.timestamp() for step in node.steps if step.phase in _AT_WORK)
    return next(worked, math.inf), node.name


def _hold_totals(nodes: Sequence[NodeAccount]) -> list[HoldTotal]:
    held = [(step, node.name) for node in nodes for step in node.steps if step.seconds]
    held.sort(key=lambda pair: (pair[0].reason, -pair[0].seconds))
    totals = []
    for reason, pairs in itertools.groupby(held, key=lambda pair: pair[0].reason):
        steps, names = zip(*pairs, strict=True)
        totals.append(
            HoldTotal(
                reason=reason,
                phase=steps[0].phase,
                seconds=sum(step.seconds for step in steps),
                nodes=len(set(names)),
                example=steps[0].message,
            )
        )
    return sorted(totals, key=lambda total: -total.seconds)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
