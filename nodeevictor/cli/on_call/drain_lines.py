"""The lines that `status` and `explain` both print."""

from collections.abc import Sequence

from nodeevictor.cli.on_call.overview import Daemon, Database, Drain, Step
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.cli.session import Target
from nodeevictor.cli.text import sentence
from nodeevictor.model.holds import Phase
from nodeevictor.model.units import ago, counted, format_bytes, format_duration, parse_instant

_LABEL_WIDTH = 10
_MOST_FINDINGS = 5
_STYLES: dict[str, str] = {Phase.BLOCKED: BAD, Phase.RELEASING: GOOD, Phase.RELEASED: GOOD}


def field(page: Page, label: str, *spans: Span) -> None:
    """Add a line with a label on its left."""
    page.line((label.ljust(_LABEL_WIDTH), FAINT), *spans, indent=2, hang=_LABEL_WIDTH)


def command_field(page: Page, label: str, command: str) -> None:
    """Add a command to paste, with a label on its left."""
    page.command(command, label=label.ljust(_LABEL_WIDTH), indent=2)


def daemon_warning(page: Page, daemon: Daemon, target: Target) -> None:
    """Add a warning if the daemon is down, cannot be seen, or takes on no new drain."""
    if daemon.running is False:
        page.line((sentence(daemon.problem or ""), BAD))
        page.line("What follows is stale. No drain of a guarded pod can finish until it is back:")
        page.command(target.command("kubectl", "-n", daemon.namespace, "get", "pods"), indent=2)
    elif daemon.problem:
        page.line((sentence(f"{daemon.problem}, so what follows may be stale"), WARN))
    elif daemon.standing_down:
        page.line((sentence(f"{daemon.standing_down}, and takes on no new drain"), WARN))
    page.gap()


def state_of(drain: Drain) -> Span:
    """Return the drain's phase and reason, in the colour of the phase."""
    words = drain.phase if drain.phase == drain.reason else f"{drain.phase}: {drain.reason}"
    return words, _STYLES.get(drain.phase, WARN)


def duration_of(drain: Drain, now: float) -> str:
    """Return how long the drain has lasted, or "" if it has not started."""
    if drain.started_at is None:
        return ""
    end = parse_instant(drain.ended_at) if drain.ended_at else now
    return format_duration(max(1, end - parse_instant(drain.started_at)))


def describe_drain(page: Page, drain: Drain, now: float) -> None:
    """Add the lines that say why a node is held, for how long, and until when."""
    took = duration_of(drain, now)
    if drain.ended_at:
        age = f"{ago(parse_instant(drain.ended_at), now)}, after {took}"
    else:
        age = took and f"{'would be held' if drain.observed else 'held'} for {took}"
    page.line((drain.node, STRONG), "  ", state_of(drain), "  ", age)
    if drain.policies:
        zone = f", zone {drain.zone}" if drain.zone else ""
        field(page, "Database", ", ".join(drain.policies) + zone)
    if drain.upgrade:
        field(page, "Upgrade", drain.upgrade)
    own = f"{drain.policies[0]}: " if len(drain.policies) == 1 else ""
    field(page, "Why", drain.message.removeprefix(own))
    if drain.held and drain.started_at:
        field(page, "Progress", *_progress(page, drain))
        field(page, "Estimate", _estimate(drain, now))
        field(page, "Deadline", *_deadline(drain, now))
    if drain.advice:
        field(page, "", (drain.advice, WARN))
    if drain.note:
        field(page, "Note", drain.note)


def describe_reading(page: Page, database: Database, findings: Sequence[str], now: float) -> None:
    """Add the database's last reading, its age, and what it found wrong."""
    field(page, "Last read", _reading(database, now))
    if database.stale:
        field(page, "Stale", (database.stale, WARN))
    for finding in findings[:_MOST_FINDINGS]:
        field(page, "", (finding, WARN))
    if (more := len(findings) - _MOST_FINDINGS) > 0:
        field(page, "", f"and {more} more, which -o yaml lists")


def describe_steps(page: Page, steps: Sequence[Step]) -> None:
    """Add commands to paste, each under its purpose. The first stands out."""
    for step in steps:
        page.gap()
        page.line((f"{step.purpose}:", STRONG if step is steps[0] else ""))
        page.command(step.command, indent=2)


def _reading(database: Database, now: float) -> str:
    if database.read_at is None:
        return "none yet"
    facts = []
    if database.members_up is not None:
        facts.append(f"{database.members_up} of {database.members} members up")
    if database.spare_faults is not None:
        facts.append(f"it can afford to lose {counted(database.spare_faults, 'more zone')}")
    zone = f"zone {database.open_zone}" if database.open_zone else "no zone"
    facts.append(f"{zone} is being drained")
    return f"{ago(parse_instant(database.read_at), now)}: {', '.join(facts)}"


def _progress(page: Page, drain: Drain) -> list[Span]:
    if drain.bytes_total and drain.bytes_left is not None:
        done = max(0.0, 1 - drain.bytes_left / drain.bytes_total)
        words = f"{format_bytes(drain.bytes_left)} of {format_bytes(drain.bytes_total)} left"
    else:
        done = 1 - drain.members_held / max(drain.members, 1)
        words = f"{counted(drain.members_held, 'member')} still to leave"
    return [(page.bar(done), GOOD), f" {int(done * 100)}%  {words}"]


def _estimate(drain: Drain, now: float) -> str:
    if drain.estimate is None:
        return "none while it is paused" if drain.phase == Phase.PAUSED else "none yet"
    return time_left(drain.estimate, now)


def time_left(estimate: str, now: float) -> str:
    """Return how long it is until an estimated end, and when that is."""
    left = parse_instant(estimate) - now
    if left < 1:
        return f"was due {ago(now + left, now)}"
    return f"about {format_duration(left)} more, at {clock(estimate, now)}"


def _deadline(drain: Drain, now: float) -> list[Span]:
    if drain.deadline is None:
        return ["none known"]
    left = parse_instant(drain.deadline) - now
    where = f", at {clock(drain.deadline, now)} ({drain.deadline_source})"
    if left < 1:
        return [(f"PASSED {ago(now + left, now)}", BAD), where]
    warning: list[Span] = (
        [("WILL BE MISSED" if drain.estimate else "AT RISK", BAD), ": "] if drain.late else []
    )
    return [*warning, f"in {format_duration(left)}{where}"]


def clock(instant: str, now: float) -> str:
    """Return an instant as a time of day in UTC, with its date if it is 12 hours away or more."""
    is_near = abs(parse_instant(instant) - now) < 12 * 3600
    return f"{instant[11:19] if is_near else instant[:16].replace('T', ' ')} UTC"
