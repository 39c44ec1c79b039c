"""Lays out a plan as text."""

from collections.abc import Sequence

from nodeevictor.cli.exits import Exit
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.units import (
    ago,
    counted,
    format_bytes,
    format_duration,
    format_names,
    parse_instant,
)
from nodeevictor.upgrade.plan.result import NodeFit, Outcome, RateUsed, Result, Spare

_STYLES = {Outcome.FINISHES: GOOD, Outcome.UNKNOWN: WARN}
_ROOM: dict[str, Span] = {
    "Found": ("found", GOOD),
    "Missing": ("missing", BAD),
    "Replaced": "assumed, on each node's successor",
    "Returns": "none needed: the nodes come back",
}
_INDENT = 2


def exit_code(outcome: Outcome) -> Exit:
    """Return the code with which `plan` exits for this outcome."""
    return {Outcome.FINISHES: Exit.OK, Outcome.UNKNOWN: Exit.CLUSTER}.get(outcome, Exit.NO)


def draw_plan(page: Page, result: Result, now: float) -> None:
    """Add the plan to the page. The conclusion comes last, where a long plan leaves it in sight."""
    page.line((result.method, STRONG))
    if result.read_at:
        page.line((f"The oldest reading is from {ago(parse_instant(result.read_at), now)}", FAINT))
    draw_steps(page, result)
    if result.nodes:
        page.gap()
        has_limits = any(node.deadline_seconds is not None for node in result.nodes)
        heads = ["NODE", "MEMBERS", "HELD FOR", *(["DEADLINE", "FITS"] if has_limits else ())]
        page.table(heads, (_node_row(node)[: len(heads)] for node in result.nodes))
    _section(page, "Rates", [_rate(rate) for rate in result.rates])
    if result.spare_capacity:
        page.gap()
        page.line(("Spare capacity needed", STRONG))
        heads = ["ZONE", "PODS", "LOCAL DATA", "OTHER NODES", "ROOM"]
        page.table(heads, map(_spare_row, result.spare_capacity), indent=_INDENT)
    _section(page, "Notes", result.notes)
    _section(page, "Cannot be undone", result.irreversible, WARN)
    draw_obstacles(page, result)
    _section(page, "To make room", [_to_add(s) for s in result.spare_capacity if s.nodes_to_add])
    draw_conclusion(page, result)


def draw_conclusion(page: Page, result: Result) -> None:
    """Add the line that says whether it would finish."""
    page.gap()
    page.line((f"{result.summary}.", _STYLES.get(result.outcome, BAD)))
    if result.outcome is Outcome.LATE:
        page.line("Empty the nodes first, which has no deadline: see plan --evacuate.")


def draw_steps(page: Page, result: Result, only: str | None = None) -> None:
    """Add a table of steps for each database, or for `only` one. They move side by side."""
    for policy in dict.fromkeys(s.policy for s in result.steps if only in (None, s.policy)):
        if not only:
            page.gap()
            page.line((policy, STRONG))
        steps = (step for step in result.steps if step.policy == policy)
        rows = [
            [
                str(number),
                step.zone or "-",
                "+".join(step.strategies),
                _size(step.bytes),
                _time(step.seconds),
                format_names(map(_without_domain, step.nodes))
                + (" (under way)" if step.under_way else ""),
            ]
            for number, step in enumerate(steps, 1)
        ]
        page.table(["#", "ZONE", "STRATEGY", "TO COPY", "TIME", "NODES"], rows, indent=_INDENT)


def draw_obstacles(page: Page, result: Result) -> None:
    """Add what is not known, and the blockers."""
    _section(page, "Unknown", result.unknowns if result.nodes else (), WARN)
    if result.blockers:
        page.gap()
        page.line(("Blockers", BAD))
    for blocker in result.blockers:
        policy = f" in {blocker.policy}" if blocker.policy else ""
        nodes = f" on {format_names(blocker.nodes)}" if blocker.nodes else ""
        page.line((blocker.reason, STRONG), policy, nodes, indent=_INDENT)
        page.line(blocker.message, indent=2 * _INDENT)


def _section(page: Page, title: str, lines: Sequence[str], style: str = STRONG) -> None:
    if lines:
        page.gap()
        page.line((title, style))
    for line in lines:
        page.line(f"- {line.rstrip('.')}.", indent=_INDENT, hang=2)


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return format_duration(seconds) if seconds >= 1 else "<1 s"


def _node_row(node: NodeFit) -> list[Span]:
    held: Span = ("stalls", BAD) if node.stalls else _time(node.seconds)
    if node.deadline_seconds is None:
        return [node.name, str(node.members), held, ("none", FAINT), ("-", FAINT)]
    fits = {True: ("yes", GOOD), False: ("no", BAD), None: ("unknown", WARN)}[node.fits]
    limit = f"{_time(node.deadline_seconds)} ({node.deadline_source})"
    return [node.name, str(node.members), held, limit, fits]


def _rate(rate: RateUsed) -> str:
    subject = f"{rate.policy}, {rate.strategy}"
    if rate.source is None:
        flags = "--recovery"
        if rate.strategy in (Strategy.EXCLUSION, Strategy.REBUILD):
            flags = "--rate (or, if its size is unknown, --recovery)"
        return f"{subject}: none has been measured. Move one node, or give plan {flags}"
    speed = f"{format_bytes(rate.bytes_per_second)}/s; " if rate.bytes_per_second else ""
    return f"{subject}: {speed}{rate.source}"


def _spare_row(spare: Spare) -> list[Span]:
    counts = str(spare.pods), _size(spare.local_bytes), str(spare.other_nodes)
    return [spare.zone or "-", *counts, _ROOM[spare.supply]]


def _to_add(spare: Spare) -> str:
    where = f" in zone {spare.zone}" if spare.zone else ""
    return f"Add {counted(spare.nodes_to_add, 'node')} like {spare.like}{where}"


def _size(count: int | None) -> str:
    if count is None:
        return "unknown"
    return format_bytes(count) if count else "-"


def _without_domain(node: str) -> str:
    """Return a node's name without its DNS domain. An IP address is returned whole."""
    host = node.partition(".")[0]
    return node if host.isdigit() else host
