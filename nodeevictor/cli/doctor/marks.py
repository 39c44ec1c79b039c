"""Finds cordons, taints and annotations that nobody is acting on. Pure."""

from collections.abc import Iterator

from nodeevictor.cli.doctor.findings import FAIL, WARN, Finding, Topic
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.published import Fleet, ago
from nodeevictor.cli.session import Target
from nodeevictor.model import names
from nodeevictor.model.annotations import read_controls
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.units import parse_instant

_FORGOTTEN_AFTER = 3600.0
_found = Topic.MARKS.found


def check(fleet: Fleet, target: Target) -> Iterator[Finding]:
    for pause in overview.pauses_of(fleet):
        why = f": {pause.reason}" if pause.reason else ""
        yield _found(WARN, f"{pause.subject} is paused{why}", pause.resume_command(target))
    for name in sorted(fleet.nodes):
        yield from _drain(fleet, name, target)
        yield from _annotations(fleet, name, target)


def _drain(fleet: Fleet, node: str, target: Target) -> Iterator[Finding]:
    drain = overview.drain_of(fleet, node)
    if drain is None or not fleet.is_marked(node):
        return
    explain = target.command("nodeevictor", "explain", node)
    if drain.phase == overview.UNREPORTED:
        yield _found(WARN, f"{node} is marked, and the daemon has not reported on it", explain)
    elif drain.ended_at:
        if fleet.now - (ended := parse_instant(drain.ended_at)) > _FORGOTTEN_AFTER:
            message = f"{node} was released {ago(ended, fleet.now)}, and is still marked"
            yield _found(WARN, message, explain)
    elif drain.phase == Phase.BLOCKED:
        yield _found(FAIL, f"{node} is blocked: {drain.message}", explain)
    elif drain.reason in overview.MERELY_MARKED and drain.started_at:
        since = ago(parse_instant(drain.started_at), fleet.now)
        starts = drain.reason == Reason.MARK_DELAY.label
        then = "; its members move once markDelay is over" if starts else ""
        yield _found(WARN, f"{node} was marked {since}, and nobody is draining it{then}", explain)


def _annotations(fleet: Fleet, node: str, target: Target) -> Iterator[Finding]:
    controls = read_controls(fleet.nodes[node].metadata.annotations)
    for warning in controls.warnings:
        yield _found(WARN, f"{node}: {warning}")
    if not (controls.force_release or controls.reboots) or fleet.is_marked(node):
        return
    remove = "kubectl", "annotate", "node", node
    if controls.force_release:
        message = f"{node} has force-release, so its next drain would not be held"
        yield _found(FAIL, message, target.command(*remove, f"{names.FORCE_RELEASE}-"))
    if controls.reboots:
        message = f"{node} has intent: reboot, so its next drain would trust its disks to return"
        yield _found(WARN, message, target.command(*remove, f"{names.INTENT}-"))
