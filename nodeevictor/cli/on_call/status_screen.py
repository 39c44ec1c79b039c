"""What `status` prints, once or whenever it changes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import typer
from msgspec.structs import replace
from rich.console import Group
from rich.live import Live

from nodeevictor.cli import screen
from nodeevictor.cli.exits import Exit
from nodeevictor.cli.nodes import Selection, select
from nodeevictor.cli.on_call import drain_lines, upgrade_lines
from nodeevictor.cli.on_call.drain_lines import command_field, field
from nodeevictor.cli.on_call.next_steps import with_first_step
from nodeevictor.cli.on_call.overview import (
    MERELY_MARKED,
    Database,
    Drain,
    Overview,
    Pause,
    overview_of,
)
from nodeevictor.cli.options import Format
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.cli.session import Session, Target, describe
from nodeevictor.cli.text import sentence
from nodeevictor.kube.errors import KubeError
from nodeevictor.model.holds import Phase
from nodeevictor.model.text import one_line
from nodeevictor.model.units import ago, counted, format_names, parse_instant
from nodeevictor.upgrade.live.published import read_published, with_upgrades
from nodeevictor.upgrade.published import PublishedState

_MOST_INCIDENTS = 3
_MOST_MOVING = 3
_IDLE_IN_FULL = 3  # of the nodes that nobody has asked for; more become a table
_INTERVAL = 1.0
_REST_FACTOR = 10  # a large cluster takes long to list, and is then asked less often


@dataclass(frozen=True, slots=True)
class Scope:
    """Where the daemon runs, and which part of the cluster to show."""

    daemon_namespace: str | None = None
    namespace: str | None = None
    selector: str | None = None


async def show(session: Session, scope: Scope, output: Format | None) -> Exit:
    """Print the status once, and return the exit code."""
    overview = await _read(session, scope, is_first=True)
    if output:
        screen.emit(overview, output)
    else:
        page_of(overview, session.target).show()
    return Exit.CLUSTER if overview.daemon.running is False else Exit.OK


async def watch(session: Session, scope: Scope, output: Format | None) -> NoReturn:
    """Print the status whenever it changes, until the command is interrupted.

    Only a failure of the first read ends it, since the API server may restart in the very upgrade
    that is being watched.
    """
    began = time.monotonic()
    overview, trouble = await _read(session, scope, is_first=True), ""
    redraws = Page().console.is_interactive and not output
    with _in_place(session.target) if redraws else _appended(session.target, output) as draw:
        while True:
            draw(overview, trouble)
            await asyncio.sleep(min(30, max(_INTERVAL, _REST_FACTOR * (time.monotonic() - began))))
            began = time.monotonic()
            try:
                overview, trouble = await _read(session, scope, is_first=False), ""
            except KubeError as error:
                began, trouble = time.monotonic(), describe(error)


async def _read(session: Session, scope: Scope, *, is_first: bool) -> Overview:
    published = await read_published(session.kube, scope.daemon_namespace, scope.namespace)
    published, selection = await with_upgrades(session.kube, published), None
    if scope.selector:
        selection = await select(session, scope.selector, published.upgrades)
        if is_first:  # later, the nodes may all have been replaced
            selection.require(scope.selector)
    return status_of(published, session.target, scope.namespace, selection)


def status_of(
    published: PublishedState,
    target: Target,
    namespace: str | None = None,
    selection: Selection | None = None,
) -> Overview:
    """Return the overview with the upgrades, and with the commands that are waited for."""
    overview = overview_of(published, namespace, selection.nodes if selection else None)
    upgrades = [
        upgrade_lines.upgrade_of(each, target)
        for each in published.upgrades
        if selection is None or each.name in selection.upgrades
    ]
    upgrades = [each for each in upgrades if each.concerns(namespace)]
    return replace(
        overview,
        nodes=[with_first_step(published, drain, target) for drain in overview.nodes],
        upgrades=sorted(upgrades, key=lambda each: (each.has_succeeded, each.name)),
        upgrades_problem=published.upgrades_problem or None,
        selected=selection is not None,
    )


_Draw = Callable[[Overview, str], None]


@contextlib.contextmanager
def _in_place(target: Target) -> Iterator[_Draw]:
    with Live(console=Page().console, auto_refresh=False) as live:
        yield lambda overview, trouble: live.update(
            Group(*page_of(overview, target, trouble).take()), refresh=True
        )


@contextlib.contextmanager
def _appended(target: Target, output: Format | None) -> Iterator[_Draw]:
    shown: Overview | None = None
    was_in_trouble = False

    def draw(overview: Overview, trouble: str) -> None:
        nonlocal shown, was_in_trouble
        if trouble and not was_in_trouble:
            typer.echo(f"nodeevictor: {one_line(trouble)}; still trying", err=True)
        was_in_trouble = bool(trouble)
        if shown == (gist := _gist(overview)):
            return
        if shown and output != "json":
            typer.echo("---")
        shown = gist
        if output:
            screen.emit(overview, output)
        else:
            page_of(overview, target).show()

    yield draw


def _gist(overview: Overview) -> Overview:
    """Return the overview without what changes only because time passes."""
    databases = [
        replace(each, read_at=None, stale=each.stale and "stale") for each in overview.databases
    ]
    daemon = replace(overview.daemon, problem=None)
    return replace(overview, time="", daemon=daemon, databases=databases)


def page_of(overview: Overview, target: Target, trouble: str = "") -> Page:
    """Return the overview as a page of text. `trouble` says why it could not be read again."""
    page, now = Page(), parse_instant(overview.time)
    if trouble:
        page.line((sentence(f"what follows is stale: {trouble}"), BAD))
        page.gap()
    drain_lines.daemon_warning(page, overview.daemon, target)
    held = [drain for drain in overview.nodes if drain.held]
    page.line(*_headline(overview, held), (f"  {drain_lines.clock(overview.time, now)}", FAINT))
    _pauses(page, overview, target)
    _incidents(page, overview, now)
    _upgrades(page, overview, now)

    idle = [drain for drain in held if drain.reason in MERELY_MARKED or not drain.started_at]
    brief = {drain.node for drain in idle} if len(idle) > _IDLE_IN_FULL else set()
    for drain in (each for each in held if each.node not in brief):
        page.gap()
        drain_lines.describe_drain(page, drain, now)
        field(
            page, "To do", f"{drain.next.purpose}:" if drain.next else "Wait: it goes on by itself."
        )
        if drain.next:
            command_field(page, "", drain.next.command)
        command_field(page, "Details", target.command("nodeevictor", "explain", drain.node))
    if rest := [drain for drain in overview.nodes if drain.node in brief or not drain.held]:
        page.gap()
        page.table(("NODE", "STATE", "SINCE", "DATABASE"), (_brief(each, now) for each in rest))

    page.gap()
    if overview.databases:
        _databases(page, overview.databases, now)
    elif overview.selected:
        page.line("No guarded database has a member on these nodes.")
    else:
        page.line("No DrainPolicy guards a database. This prints one for each:")
        page.command(target.command("nodeevictor", "init"), indent=2)
    return page


def _headline(overview: Overview, held: Sequence[Drain]) -> list[Span]:
    observed = sum(drain.observed for drain in held)
    count = counted(len(held) - observed, "node is", "nodes are")
    spans: list[Span] = [(f"{count if len(held) > observed else 'No node is'} held.", STRONG)]
    if observed:
        spans.append((f" {observed} would be, if the daemon were not observe-only.", WARN))
    if blocked := sum(drain.phase == Phase.BLOCKED for drain in held):
        spans.append((f" {counted(blocked, 'needs', 'need')} you.", BAD))
    if waiting := sum(upgrade.needs_a_person for upgrade in overview.upgrades):
        spans.append((f" {counted(waiting, 'upgrade needs', 'upgrades need')} you.", BAD))
    if overview.daemon.running:
        spans.append(" The daemon is running.")
    return spans


def _pauses(page: Page, overview: Overview, target: Target) -> None:
    steps = [each.next for each in overview.nodes] + [each.next for each in overview.upgrades]
    groups: dict[object, list[Pause]] = {}
    for pause in overview.pauses:  # a freeze of a whole pool is one line
        is_shared = pause.kind == "Node" and pause.ends_by_itself
        groups.setdefault(pause.details if is_shared else pause, []).append(pause)
    for pause, *others in groups.values():
        page.gap()
        subject = f"{sentence(pause.subject)[:-1]} is"
        if others:
            subject = f"Nodes {format_names(each.name for each in (pause, *others))} are"
        why = pause.details + ("" if pause.reason else ", with no reason given.")
        page.line((f"{subject} paused", WARN), why)
        command = pause.resume_command(target)
        if command and not any(step and step.command == command for step in steps):
            command_field(page, "To go on", command)


def _incidents(page: Page, overview: Overview, now: float) -> None:
    if not overview.incidents:
        return
    page.gap()
    count = counted(len(overview.incidents), "member")
    page.line((f"{count} went with no evidence of safety in the last day:", BAD))
    for each in overview.incidents[:_MOST_INCIDENTS]:
        when = ago(parse_instant(each.time), now)
        page.line(f"{when}, {each.policy} ({each.kind}): {each.message}", indent=2, hang=2)


def _upgrades(page: Page, overview: Overview, now: float) -> None:
    if overview.upgrades_problem:
        page.gap()
        page.line((sentence(overview.upgrades_problem), WARN))
    for upgrade in (each for each in overview.upgrades if not each.has_succeeded):
        page.gap()
        upgrade_lines.describe_upgrade(page, upgrade, now)
    rows: list[list[Span]] = [
        [
            each.name,
            upgrade_lines.state_of(each),
            f"{each.nodes_done}/{each.nodes_total}",
            ago(parse_instant(each.ended_at), now) if each.ended_at else "-",
            each.message,
        ]
        for each in overview.upgrades
        if each.has_succeeded
    ]
    if rows:
        page.gap()
        page.table(("UPGRADE", "STATE", "NODES", "ENDED", "OUTCOME"), rows)


def _brief(drain: Drain, now: float) -> list[Span]:
    since = drain.ended_at or drain.started_at
    style = drain_lines.state_of(drain)[1]
    when = ago(parse_instant(since), now) if since else "-"
    upgrade = f" (upgrade {drain.upgrade})" if drain.upgrade else ""
    return [drain.node, (drain.reason, style), when, (", ".join(drain.policies) or "-") + upgrade]


def _databases(page: Page, databases: Sequence[Database], now: float) -> None:
    heads = ("DATABASE", "KIND", "GUARDED", "HEALTHY", "UP", "READ", "DRAINING")
    page.table(heads, (_database(each, now) for each in databases))
    for each in databases:
        remarks = [("Stale", each.stale, WARN)] if each.stale else []
        remarks += [("Problem", problem, WARN) for problem in each.problems]
        remarks += [("Moving", "; ".join(each.moving[:_MOST_MOVING]), "")] if each.moving else []
        if remarks:
            page.gap()
            page.line((each.policy, STRONG))
        for label, text, style in remarks:
            field(page, label, (text, style))


def _database(database: Database, now: float) -> list[Span]:
    healthy = {True: ("yes", GOOD), False: ("no", WARN), None: ("?", WARN)}[database.healthy]
    if database.moving and not database.problems:
        healthy = "moving", ""
    up, members = ("?" if n is None else n for n in (database.members_up, database.members))
    read = ago(parse_instant(database.read_at), now) if database.read_at else "never"
    return [
        database.policy,
        database.driver or "?",
        ("yes", GOOD) if database.guarded else ("NO", BAD),
        healthy,
        f"{up}/{members}",
        (read, WARN if database.stale else ""),
        _draining(database),
    ]


def _draining(database: Database) -> str:
    zone = f"zone {database.open_zone}" if database.open_zone else ""
    nodes = f"excluding {counted(len(database.excluding), 'node')}" if database.excluding else ""
    return ", ".join(filter(None, (zone, nodes))) or "none"
