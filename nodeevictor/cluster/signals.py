"""Reads a node's drain signals: which drainer wants it, whether it returns, and by when. Pure."""

import math
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from nodeevictor.kube import objects, transforms
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.drainers import UNKNOWN, Drainer, Sign, Table
from nodeevictor.model.snapshot import Deadline, Node, Request
from nodeevictor.model.units import parse_duration

_LAST_STRETCH = 0.2  # of the time allowed; a drain that gets this far counts as out of time


class NodeClaim(Struct, frozen=True):
    """What Karpenter's object for a node says."""

    conditions: Mapping[str, str] = {}
    terminates_at: float | None = None


class DrainSignals(Struct, frozen=True, kw_only=True):
    """The cordon, annotations and drainers' signals that a node shows.

    Each tuple has the names of the drainers whose signal of that kind is on the node.
    """

    annotations: Annotations
    cordoned: bool
    tainted_by_us: bool
    notices: tuple[str, ...]
    marks: tuple[str, ...]
    hints: tuple[str, ...]
    platforms: tuple[str, ...]
    marked_by_condition: bool = False  # and by nothing else, so the scheduler still uses the node
    terminates_at: float | None

    @property
    def is_drained(self) -> bool:
        """Whether a cordon or a drainer's mark says that the node may be rebooted or deleted."""
        return self.cordoned or bool(self.marks)

    @property
    def is_marked(self) -> bool:
        """Whether the node is being drained or evacuated."""
        return self.is_drained or self.annotations.evacuate


def read_signals(node: objects.Node, table: Table, claim: NodeClaim | None = None) -> DrainSignals:
    """Return the signals that a node and its NodeClaim show, by the table of drainers."""
    conditions = claim.conditions if claim else {}

    def rows(field: str) -> tuple[str, ...]:
        return tuple(
            row.name
            for row in table.values()
            if any(_shows(node, conditions, sign) for sign in getattr(row, field))
        )

    platforms, marks = rows("platform"), rows("marks")
    shown = (sign for name in marks for sign in table[name].marks if _shows(node, conditions, sign))
    return DrainSignals(
        annotations=read_annotations(node.metadata.annotations, node.metadata.uid),
        cordoned=node.spec.unschedulable,
        tainted_by_us=any(taint.key in names.EMPTYING_TAINTS for taint in node.spec.taints),
        notices=rows("notices"),
        marks=marks,
        marked_by_condition=bool(marks)
        and not node.spec.unschedulable
        and all(sign.condition for sign in shown),
        hints=tuple(n for n in rows("hints") if n in platforms or not table[n].platform),
        platforms=platforms,
        terminates_at=claim.terminates_at if claim else None,
    )


def node_transform(table: Table) -> Callable[[objects.Node], objects.Node]:
    """Return the cache transform that trims a node to what the daemon reads or sets.

    A node at rest then keeps no condition, so its heartbeats change nothing in the cache.
    """
    signs = [s for r in table.values() for s in (*r.platform, *r.notices, *r.marks, *r.hints)]
    keys = frozenset(key for sign in signs for key in (sign.annotation, sign.differs_from) if key)
    by_type: dict[str | None, list[Sign]] = {}
    for sign in signs:
        by_type.setdefault(sign.condition, []).append(sign)

    def is_sign(condition: objects.NodeCondition) -> bool:
        return any(_is_condition(sign, condition) for sign in by_type.get(condition.type, ()))

    return partial(transforms.node, keep=keys.union(names.DO_NOT_DISRUPT), is_sign=is_sign)


def destroying_hints(signals: DrainSignals, table: Table) -> tuple[str, ...]:
    """Return the hinted drainers that will destroy the node, whoever else drains it."""
    return tuple(name for name in signals.hints if table[name].destroys_at_deadline)


def sender(table: Table, username: str, requested_by: str = "") -> Drainer:
    """Return the drainer that sends evictions under this user name, or the unknown drainer."""
    return next((row for row in table.values() if row.sent(username, requested_by)), table[UNKNOWN])


def describe(
    node: objects.Node,
    signals: DrainSignals,
    table: Table,
    *,
    marked_since: float | None,
    noticed_since: float | None = None,
    request: Request | None = None,
    requesters: Collection[str] = (),
) -> Node:
    """Return the planner's view of a node.

    `requesters` names the drainers that have asked for its pods since it was marked.
    """
    requesters = sorted(requesters) if signals.is_drained else ()
    request = request if signals.is_drained else None
    known = _identified(signals, table, requesters)
    guessed = [table[name] for name in signals.platforms if UNKNOWN in requesters]
    drainer = next(iter(known or guessed), table[UNKNOWN])
    earliest = None
    if known and drainer.deadline and request is None and marked_since is not None:
        from_mark = Request(marked_since, marked_since, marked_since)
        earliest = _deadline(signals, drainer, from_mark, is_guess=False)
    return Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        marked_since=marked_since if signals.is_marked else None,
        request=request,
        scaling_down=any(row.scales_down and not _is_stray(row, signals) for row in known),
        annotations=replace(
            signals.annotations,
            reboots=_returns(signals, table, requesters, known),
            replacing_platform=_replacing_platform(signals, table),
        ),
        drainer=drainer.name if known or request else "",
        deadline=_deadline(signals, drainer, request, is_guess=not known),
        earliest_deadline=earliest,
        notices=signals.notices,
        noticed_since=noticed_since if signals.notices else None,
        notice_reboots=all(table[name].node == "Returns" for name in signals.notices),
        notice_scales_down=bool(signals.notices)
        and all(table[n].scales_down for n in signals.notices),
        voluntary=signals.is_marked and not signals.is_drained,
        marked_by_condition=signals.marked_by_condition,
        takes_pods=(signals.marked_by_condition or not signals.is_drained)
        and not signals.tainted_by_us,
        taints=tuple(taint.key for taint in node.spec.taints),
        cordoned_at=node.cordoned_at,
    )


def _shows(node: objects.Node, conditions: Mapping[str, str], sign: Sign) -> bool:
    if sign.condition:
        return any(_is_condition(sign, each) for each in node.status.conditions)
    meta = node.metadata
    values: list[str | None]
    if sign.taint:
        values = [taint.value for taint in node.spec.taints if taint.key == sign.taint]
    elif sign.label:
        values = [meta.labels.get(sign.label)]
    elif sign.annotation:
        values = [meta.annotations.get(sign.annotation)]
    else:
        values = [conditions.get(sign.claim_condition or "")]
    spent = meta.annotations.get(sign.differs_from) if sign.differs_from else None
    return any(v is not None and v != spent and fnmatchcase(v, sign.value) for v in values)


def _is_condition(sign: Sign, condition: objects.NodeCondition) -> bool:
    return sign.matches_condition(condition.type, condition.status, condition.message)


def _identified(signals: DrainSignals, table: Table, requesters: Collection[str]) -> list[Drainer]:
    """Return the drainers known to be at work on the node.

    Those that destroy nodes come first, and of those the one that will do so soonest.
    """
    if not signals.is_drained:
        return []
    is_named = requesters and UNKNOWN not in requesters
    hints = destroying_hints(signals, table) if is_named else signals.hints
    rows = (table.get(name) for name in (*requesters, *signals.marks, *hints) if name != UNKNOWN)

    def rank(row: Drainer) -> tuple[bool, bool, float]:
        left = parse_duration(row.deadline or "0") if row.destroys_at_deadline else math.inf
        return row.node != "Destroyed", _is_stray(row, signals), left

    return sorted(filter(None, rows), key=rank)


def _is_stray(row: Drainer, signals: DrainSignals) -> bool:
    """Whether a drainer that scales down has asked for a node that does not have its mark.

    It has then given up on this node, or is retrying the name of a pod that came from another.
    """
    return row.scales_down and bool(row.marks) and row.name not in signals.marks


def _replacing_platform(signals: DrainSignals, table: Table) -> str:
    """Return the name of the node's platform, if that replaces nodes.

    Such a platform may drain a node at any time, under a user name that is in no drainer's row.
    """
    return next((name for name in signals.platforms if table[name].node == "Destroyed"), "")


def _returns(
    signals: DrainSignals, table: Table, requesters: Collection[str], known: list[Drainer]
) -> bool:
    """Whether the node will only reboot, and so come back with its disks.

    One drainer that may destroy the node outweighs any number that would reboot it.
    """
    annotations = signals.annotations
    if (
        annotations.evacuate
        or annotations.replaced
        or any(row.node == "Destroyed" for row in known)
    ):
        return False
    if annotations.reboots and not _replacing_platform(signals, table):
        return True
    involved = [*requesters, *signals.marks]
    return bool(involved) and all(n in table and table[n].node == "Returns" for n in involved)


def _deadline(
    signals: DrainSignals, drainer: Drainer, request: Request | None, *, is_guess: bool
) -> Deadline | None:
    if signals.annotations.evacuate and not signals.is_drained:
        return None
    began_at = request.began_at if request else None
    at, source = signals.annotations.deadline, f"the annotation {names.DEADLINE}"
    if at is None and drainer.deadline and began_at is not None:
        at = began_at + parse_duration(drainer.deadline)
        source = f"{drainer.name} allows {drainer.deadline}"
        source += ", if this drain is its own" if is_guess else ""
    if signals.terminates_at is not None and (at is None or signals.terminates_at <= at):
        source = "Karpenter's NodeClaim, less the pod's grace period"
        return Deadline(at=signals.terminates_at, source=source, forces=True, less_grace=True)
    if at is None:
        return None
    return Deadline(
        at=at,
        source=source,
        forces=drainer.at_deadline == "Forces",
        near_at=None if began_at is None else at - _LAST_STRETCH * (at - began_at),
        keep_closed=0 if is_guess else parse_duration(drainer.keep_closed),
    )
