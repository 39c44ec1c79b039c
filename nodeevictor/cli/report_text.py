"""A report for the terminal."""

import math
from datetime import UTC, datetime

from nodeevictor.cli.on_call.upgrade_lines import describe_summary
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.model.holds import Phase
from nodeevictor.model.units import format_bytes, format_duration, parse_instant
from nodeevictor.telemetry.report.account import IncidentAccount, NodeAccount, Report
from nodeevictor.telemetry.report.upgrades import UpgradeAccount, UpgradeNodeAccount

# Where several phases share a cell, the later one here is drawn.
_SIGNS = {
    Phase.WAITING: ".",
    Phase.RELEASED: ">",
    Phase.RELEASING: ">",
    Phase.PAUSED: "p",
    Phase.PREPARING: "=",
    Phase.BLOCKED: "!",
}
_LEGEND = ". waiting   = preparing   > releasing   ! blocked   p paused"
_INCIDENT, _INCIDENT_LEGEND = "X", "   X incident"
_FOR_NAME_AND_BAR = 56  # of 80 columns
_NARROWEST_BAR, _WIDEST_BAR = 10, 40
_DATE = "%Y-%m-%d %H:%M:%S"


def lay_out(report: Report) -> Page:
    """Return the report as a page of text."""
    page = Page()
    for upgrade in report.upgrades:
        _upgrade(page, upgrade, report.generated_at.timestamp())
        page.gap()
    style = BAD if report.incidents else GOOD if report.is_clean else WARN
    page.line((report.headline, style if report.nodes else ""))
    if report.unreadable:
        names = ", ".join(report.unreadable)
        page.line((f"Left out, because their NodeDrains cannot be read: {names}", WARN))
    for note in report.notes:
        page.line((note, WARN))
    if report.started_at is None:
        return page
    page.line(f"{report.period}: {format_duration(report.seconds)}")
    moved = "not counted" if report.bytes_moved is None else format_bytes(report.bytes_moved)
    forced, bypasses = len(report.forced_releases), len(report.bypasses)
    page.line(f"Data moved: {moved}. Forced releases: {forced}. Bypasses: {bypasses}.")
    _incidents(page, "Bypasses", report.bypasses)
    _incidents(page, "Forced releases", report.forced_releases)
    _timeline(page, report, report.started_at.timestamp())
    _troubles(page, report)
    if report.holds:
        page.gap()
        page.table(
            ("HELD BY", "NODES", "TOTAL TIME"),
            [(h.reason, str(h.nodes), format_duration(h.seconds)) for h in report.holds],
        )
    return page


def _upgrade(page: Page, upgrade: UpgradeAccount, now: float) -> None:
    describe_summary(page, upgrade, now)
    if upgrade.nodes:
        page.gap()
        heads = "NODE", "ZONE", "STEP", "TURN BEGAN (UTC)", "TOOK"
        page.table(heads, map(_upgrade_node, upgrade.nodes), indent=2)
    page.gap()
    for each in upgrade.history:
        stamp = f"{_date(each.time)}  "
        said = (each.reason, STRONG), f": {each.told}"
        page.line((stamp, FAINT), *said, indent=2, hang=len(stamp))


def _upgrade_node(node: UpgradeNodeAccount) -> list[Span]:
    took = "-"
    if node.started_at and node.done_at:
        seconds = parse_instant(node.done_at) - parse_instant(node.started_at)
        took = format_duration(max(1, seconds))
    step = node.step + (" (canary)" if node.canary else "")
    began = _date(node.started_at) if node.started_at else "-"
    return [node.name, node.zone or "-", step, began, took]


def _date(instant: str) -> str:
    return f"{datetime.fromtimestamp(parse_instant(instant), UTC):{_DATE}}"


def _incidents(page: Page, heading: str, incidents: list[IncidentAccount]) -> None:
    if incidents:
        page.gap()
        page.line((heading, BAD))
    for each in incidents:
        page.line(f"{each.time:{_DATE}}  {each.policy} on {each.node}", indent=2)
        page.line(each.message, indent=4)


def _timeline(page: Page, report: Report, start: float) -> None:
    room = _FOR_NAME_AND_BAR - max(len(node.name) for node in report.nodes)
    cells = max(_NARROWEST_BAR, min(room, _WIDEST_BAR))
    rows: list[list[Span]] = []
    for zone in report.zones:
        rows.append([(f"Zone {zone.name}" if zone.name else "No known zone", STRONG), "", "", ""])
        rows += [
            [
                f"  {node.name}",
                _bar(node, report.incidents_on(node), start, max(report.seconds, 1), cells),
                format_duration(node.held_seconds),
                format_bytes(node.bytes_moved) if node.bytes_moved else "-",
            ]
            for node in zone.nodes
        ]
    page.gap()
    page.table(("NODE", "TIMELINE", "HELD", "MOVED"), rows)
    page.line((_LEGEND + (_INCIDENT_LEGEND if report.incidents else ""), FAINT))


def _bar(
    node: NodeAccount, incidents: list[IncidentAccount], start: float, length: float, cells: int
) -> str:
    bar, seconds_a_cell = [" "] * cells, length / cells
    for phase, sign in _SIGNS.items():
        for step in (step for step in node.steps if step.phase == phase):
            offset = step.time.timestamp() - start
            first = min(int(offset / seconds_a_cell), cells - 1)
            end = min(math.ceil((offset + step.seconds) / seconds_a_cell), cells)
            for cell in range(first, max(end, first + 1)):
                bar[cell] = sign
    for each in incidents:
        bar[max(0, min(int((each.time.timestamp() - start) / seconds_a_cell), cells - 1))] = (
            _INCIDENT
        )
    return "".join(bar)


def _troubles(page: Page, report: Report) -> None:
    page.gap()
    for node in report.nodes:
        if not node.ended_at:
            page.line((node.name, STRONG), (f" is held by {node.outcome}", WARN))
            page.line(node.message, indent=2)
        elif not node.is_released:
            page.line((node.name, STRONG), (f" ended as {node.outcome}", WARN))
        if node.missed_deadline:
            missed = f" missed its deadline, {node.missed_deadline:{_DATE}} UTC"
            page.line((node.name, STRONG), (missed, WARN))
