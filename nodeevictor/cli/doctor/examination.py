"""Runs every check, and prints what they found."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

from nodeevictor.cli import screen
from nodeevictor.cli.doctor import (
    budgets,
    daemon,
    databases,
    deadlines,
    drain_cleaner,
    gate,
    marks,
    rights,
    upgrades,
    volumes,
)
from nodeevictor.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Topic
from nodeevictor.cli.exits import Exit
from nodeevictor.cli.onboarding.evidence import gather_evidence
from nodeevictor.cli.onboarding.inventory import take_inventory
from nodeevictor.cli.options import Format
from nodeevictor.cli.session import Session
from nodeevictor.kube import resources
from nodeevictor.model.units import counted
from nodeevictor.upgrade.live.karpenter import read_grace_periods
from nodeevictor.upgrade.live.published import read_published

_STYLES = {FAIL: screen.BAD, WARN: screen.WARN, SKIP: screen.FAINT, OK: screen.GOOD}
_MOST_OF_A_KIND = 10
_RESULT_WIDTH, _TOPIC_WIDTH = 6, 13


async def examine(session: Session, own: str | None, namespace: str | None) -> list[Finding]:
    """Run every check, and return the findings in the order in which they are printed."""
    published, target = await read_published(session.kube, own, namespace), session.target
    inventory, evidence, pdbs, of_gate, of_rights = await asyncio.gather(
        take_inventory(session, namespace),
        gather_evidence(session, namespace, published.policies),
        session.list(resources.BUDGETS, budgets.JudgedBudget, namespace),
        gate.check(session, published),
        rights.check(session, published),
    )
    return [
        *daemon.check_daemon(published, target),
        *daemon.check_certificate(published, target),
        *of_gate,
        *await drain_cleaner.check(session, published, inventory.pods),
        *of_rights,
        *databases.check_readings(published, target),
        *_or_else(
            databases.check_coverage(published, inventory, evidence, target),
            Topic.DATABASES.found(OK, "every database that was found has a policy"),
        ),
        *_or_else(
            budgets.check(published, pdbs, inventory.pods, target),
            Topic.BUDGETS.found(OK, "no PDB overlaps another, or is broken"),
        ),
        *_or_else(
            volumes.check(published, inventory, target),
            Topic.VOLUMES.found(OK, "no guarded pod has a claim or a host path"),
        ),
        *deadlines.check(published, await read_grace_periods(session.kube), inventory.pods, target),
        *_or_else(
            marks.check(published, target),
            Topic.MARKS.found(OK, "no mark, pause or annotation has been left standing"),
        ),
        *await upgrades.check(session, published),
    ]


def _or_else(findings: Iterable[Finding], fine: Finding) -> list[Finding]:
    return list(findings) or [fine]


def show(findings: Sequence[Finding], output: Format | None, *, strict: bool) -> Exit:
    """Print the findings, and return the exit code."""
    counts = Counter(finding.result for finding in findings)
    has_passed = not counts[FAIL] and not (strict and counts[WARN])
    if output:
        screen.emit({"passed": has_passed, "findings": findings}, output)
    else:
        page = screen.Page()
        _list(page, findings)
        page.gap()
        summary = f"{counted(counts[FAIL], 'failure')} and {counted(counts[WARN], 'warning')}."
        summary = summary if counts[FAIL] or counts[WARN] else "Nothing is wrong."
        skipped = f" {counted(counts[SKIP], 'check')} could not be made." if counts[SKIP] else ""
        page.line((summary, screen.STRONG if has_passed else screen.BAD), skipped)
        page.show()
    return Exit.OK if has_passed else Exit.NO


def _list(page: screen.Page, findings: Sequence[Finding]) -> None:
    alike: dict[object, list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.check, finding.result), []).append(finding)
    hang = _RESULT_WIDTH + _TOPIC_WIDTH
    for group in alike.values():
        result, topic = group[0].result, group[0].check
        mark = (result.upper() if result is FAIL else result).ljust(_RESULT_WIDTH), _STYLES[result]
        for finding in group[:_MOST_OF_A_KIND]:
            page.line(mark, topic.ljust(_TOPIC_WIDTH), finding.message, hang=hang)
            if finding.command:
                page.command(finding.command, indent=hang)
        if (more := len(group) - _MOST_OF_A_KIND) > 0:
            page.line(mark, topic.ljust(_TOPIC_WIDTH), f"and {more} more, which -o yaml lists")
