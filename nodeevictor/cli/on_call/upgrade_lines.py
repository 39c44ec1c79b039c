"""What the commands show of a NodeUpgrade, and the command that it waits for."""

from msgspec.structs import asdict, replace

from nodeevictor.cli.on_call import drain_lines
from nodeevictor.cli.on_call.drain_lines import command_field, field
from nodeevictor.cli.on_call.overview import Step, Upgrade
from nodeevictor.cli.screen import BAD, GOOD, STRONG, WARN, Page, Span
from nodeevictor.cli.session import Target
from nodeevictor.cli.text import sentence
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.model import names
from nodeevictor.model.units import ago, format_duration, format_names, parse_instant
from nodeevictor.telemetry.report.upgrades import UpgradeSummary, summary_of

_DAEMONS_ADVICE = " To go on, run: "
_STYLES = {"Running": "", "Succeeded": GOOD, "Halted": BAD}


def upgrade_of(upgrade: NodeUpgrade, target: Target) -> Upgrade:
    """Return the upgrade as it is printed."""
    summary, steps = summary_of(upgrade.source), dict[str, list[str]]()
    for node in upgrade.status.nodes if upgrade.status else ():
        steps.setdefault(node.step, []).append(node.name)
    step = _next_step(upgrade, summary, target)
    if step:  # whose command, unlike the daemon's, has the user's --context
        summary = replace(summary, message=summary.message.partition(_DAEMONS_ADVICE)[0])
    return Upgrade(**asdict(summary), nodes=steps, next=step)


def is_resumed(upgrade: NodeUpgrade) -> bool:
    """Return whether someone has resumed a halted upgrade, which the daemon has yet to see."""
    halt = upgrade.status.halt if upgrade.status else None
    asked = upgrade.source.metadata.annotations.get(names.RESUME, "").strip()
    return halt is not None and asked == halt.id


def _next_step(upgrade: NodeUpgrade, summary: UpgradeSummary, target: Target) -> Step | None:
    resume = target.command("nodeevictor", "resume", f"upgrade/{upgrade.name}")
    if summary.deleted:
        return None
    if summary.phase == "Halted" and not is_resumed(upgrade):
        return Step(purpose="Once you know that the databases are safe, go on", command=resume)
    pause = upgrade.annotations
    if summary.phase == "Paused" and pause.paused and pause.paused_until is None:
        return Step(purpose="When the pause may end, go on", command=resume)
    if summary.state == "Waiting: Approval" and not upgrade.is_approved:
        approve = target.command("nodeevictor", "approve", upgrade.name)
        return Step(purpose="If the canary looks well, let the rest go", command=approve)
    return None


def state_of(upgrade: UpgradeSummary) -> Span:
    """Return the upgrade's phase and reason, in the colour of the phase."""
    return upgrade.state, BAD if upgrade.stalled else _STYLES.get(upgrade.phase, WARN)


def progress_of(page: Page, upgrade: UpgradeSummary) -> list[Span]:
    """Return a bar of the nodes that are done, and the figures behind it."""
    done = upgrade.nodes_done / max(upgrade.nodes_total, 1)
    return [(page.bar(done), GOOD), f" {upgrade.progress}"]


def describe_summary(page: Page, upgrade: UpgradeSummary, now: float) -> None:
    """Add the lines that say how an upgrade stands, how far it has come, and when it should end."""
    page.line(
        (f"Upgrade {upgrade.name}", STRONG), "  ", state_of(upgrade), "  ", _age(upgrade, now)
    )
    if upgrade.stale:
        field(page, "Stale", (sentence(upgrade.stale), WARN))
    if upgrade.deleted:
        field(page, "Deleted", ("It goes once the daemon has cleaned up.", WARN))
    if upgrade.message and not upgrade.blockers:
        field(page, "Outcome" if upgrade.ended_at else "Why", upgrade.message)
    for blocker in upgrade.blockers:
        field(page, "Blocker", blocker)
    if upgrade.nodes_total:
        field(page, "Progress", *progress_of(page, upgrade))
    if upgrade.started_at and not upgrade.ended_at:
        is_stopped = upgrade.phase in ("Paused", "Halted")
        unknown = f"none while it is {upgrade.phase.lower()}" if is_stopped else "none yet"
        estimate = upgrade.estimate
        field(page, "Estimate", drain_lines.time_left(estimate, now) if estimate else unknown)


def describe_upgrade(page: Page, upgrade: Upgrade, now: float) -> None:
    """Add the summary of an upgrade, its unfinished nodes, and the command that it waits for."""
    describe_summary(page, upgrade, now)
    for step in ("Emptying", "Empty", "Queued"):
        if step in upgrade.nodes:
            field(page, step, format_names(upgrade.nodes[step]))
    if upgrade.next:
        field(page, "To do", f"{upgrade.next.purpose}:")
        command_field(page, "", upgrade.next.command)


def _age(upgrade: UpgradeSummary, now: float) -> str:
    if upgrade.started_at is None:
        return ""
    began = parse_instant(upgrade.started_at)
    if upgrade.ended_at is None:
        return f"started {ago(began, now)}"
    ended = parse_instant(upgrade.ended_at)
    return f"{ago(ended, now)}, after {format_duration(max(1, ended - began))}"
