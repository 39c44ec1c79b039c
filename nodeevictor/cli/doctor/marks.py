"""Finds cordons, taints and annotations that nobody is acting on. Pure."""

from collections.abc import Iterator

from nodeevictor.cli.doctor.findings import FAIL, WARN, Finding, Topic
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.session import Target
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.units import ago, parse_instant
from nodeevictor.upgrade.published import PublishedState

_FORGOTTEN_AFTER = 3600.0
_found = Topic.MARKS.found


def check(published: PublishedState, target: Target) -> Iterator[Finding]:
    """Yield a finding for each pause, blocked or forgotten drain, and leftover annotation."""
    for pause in overview.pauses_of(published):
        command = pause.resume_command(target) or None
        yield _found(WARN, f"{pause.subject} is paused{pause.details}", command)
    for name in sorted(published.nodes):
        yield from _drain(published, name, target)
        yield from _annotations(published, name, target)


def _drain(published: PublishedState, node: str, target: Target) -> Iterator[Finding]:
    drain = overview.drain_of(published, node)
    if drain is None or not published.is_marked(node):
        return
    explain = target.command("nodeevictor", "explain", node)
    if drain.phase == overview.UNREPORTED:
        yield _found(WARN, f"{node} is marked, and the daemon has not reported on it", explain)
    elif drain.ended_at:
        if published.now - (ended := parse_instant(drain.ended_at)) > _FORGOTTEN_AFTER:
            message = f"{node} was released {ago(ended, published.now)}, and is still marked"
            yield _found(WARN, message, explain)
    elif drain.phase == Phase.BLOCKED:
        yield _found(FAIL, f"{node} is blocked: {drain.message}", explain)
    elif drain.reason in overview.MERELY_MARKED and drain.started_at:
        since = ago(parse_instant(drain.started_at), published.now)
        starts = drain.reason == Reason.MARK_DELAY.label
        then = "; its members move once markDelay is over" if starts else ""
        yield _found(WARN, f"{node} was marked {since}, and nobody is draining it{then}", explain)


def _annotations(published: PublishedState, node: str, target: Target) -> Iterator[Finding]:
    annotations = read_annotations(published.nodes[node].metadata.annotations)
    for warning in annotations.warnings:
        yield _found(WARN, f"{node}: {warning}")
    if not (annotations.force_release or annotations.reboots) or published.is_marked(node):
        return
    remove = "kubectl", "annotate", "node", node
    if annotations.force_release:
        message = f"{node} has force-release, so its next drain would not be held"
        yield _found(FAIL, message, target.command(*remove, f"{names.FORCE_RELEASE}-"))
    if annotations.reboots:
        message = f"{node} has intent: reboot, so its next drain would trust its disks to return"
        yield _found(WARN, message, target.command(*remove, f"{names.INTENT}-"))
