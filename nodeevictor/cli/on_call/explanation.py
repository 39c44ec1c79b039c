"""What `explain` prints: the daemon's own checks, as it published them."""

from collections.abc import Iterator, Sequence

from nodeevictor.cli import screen
from nodeevictor.cli.data import Data
from nodeevictor.cli.exits import Exit
from nodeevictor.cli.on_call import drain_lines, overview
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.on_call.next_steps import next_steps, with_first_step
from nodeevictor.cli.on_call.overview import Daemon, Database, Drain, Pause, Step
from nodeevictor.cli.options import Format
from nodeevictor.cli.published import Fleet, PolicyView, ago, read_fleet
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page
from nodeevictor.cli.session import Session, Target
from nodeevictor.cli.text import counted
from nodeevictor.model.holds import Phase
from nodeevictor.model.node_drain import MemberOutlook
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_instant, format_names, parse_instant

_MOST_FINDINGS = 5
_MOST_CHANGES = 4


class Check(Data, frozen=True, kw_only=True):
    name: str
    passed: bool
    detail: str | None


class Member(Data, frozen=True, kw_only=True):
    pod: str
    phase: str
    reason: str
    message: str
    strategy: str | None
    read_at: str | None
    checks: tuple[Check, ...]


class Tenant(Data, frozen=True, kw_only=True):
    """One database's part in the hold."""

    policy: str
    reading: Database | None  # None once the policy is gone
    findings: list[str]
    pods: list[str]
    members: list[Member]  # none unless the node is being drained


class Change(Data, frozen=True, kw_only=True):
    time: str
    reason: str


class Explanation(Data, frozen=True, kw_only=True):
    time: str
    node: str
    daemon: Daemon
    drain: Drain | None
    pauses: list[Pause]
    databases: list[Tenant]
    timeline: list[Change]
    next: list[Step]


async def show(session: Session, own: str | None, node: str, output: Format | None) -> Exit:
    explanation = explain(await read_fleet(session, own), node, session.target)
    if output:
        screen.emit(explanation, output)
    else:
        page_of(explanation, session.target).show()
    return Exit.CLUSTER if explanation.daemon.running is False else Exit.OK


def explain(fleet: Fleet, node: str, target: Target) -> Explanation:
    if node not in fleet.drains:  # a report outlives its node
        node = fleet.node(node).metadata.name
    drain, report = overview.drain_of(fleet, node), fleet.open_drain(node)
    if drain and not drain.held and node in fleet.nodes and not fleet.is_marked(node):
        drain = None  # the node is back in use, and "Released" would say that it may go
    members = report.members if report else []
    keys = {each.policy for each in members} | {each.key for each in fleet.tenants.get(node, ())}
    changes = fleet.drains[node].timeline if drain and drain.started_at else []
    since = drain.started_at if drain and drain.started_at else ""
    return Explanation(
        time=format_instant(fleet.now),
        node=node,
        daemon=overview.daemon_of(fleet),
        drain=drain and with_first_step(fleet, drain, target),
        pauses=overview.pauses_over(fleet, [node], keys),
        databases=[_tenant(fleet, node, key, members) for key in sorted(keys)],
        timeline=[Change(time=e.time, reason=e.reason) for e in changes if e.time >= since],
        next=next_steps(fleet, node, drain, target),
    )


def _tenant(fleet: Fleet, node: str, key: str, members: Sequence[MemberOutlook]) -> Tenant:
    policy = fleet.policy(key)
    own = [_member(each) for each in members if each.policy == key]
    pods = [each.pod for each in own or (policy.members_on(node) if policy else ())]
    return Tenant(
        policy=key,
        reading=overview.database_of(fleet, policy) if policy else None,
        findings=list(_findings(policy)) if policy else [],
        pods=pods,
        members=own,
    )


def _member(member: MemberOutlook) -> Member:
    return Member(
        pod=member.pod,
        phase=member.phase,
        reason=member.reason,
        message=overview.without_warning(member.message)[0],
        strategy=member.strategy,
        read_at=member.read_at,
        checks=tuple(
            Check(name=each.name, passed=each.passed, detail=each.detail)
            for each in member.checks or ()
        ),
    )


def _findings(policy: PolicyView) -> Iterator[str]:
    if outline := policy.outline:
        objections = outline.invalid, outline.blind, outline.failure, outline.unrest
        yield from (each.cause for each in objections if each)
        for member in outline.members if not outline.failure else ():
            if member.health in (Health.DOWN, Health.REPLACING) and not member.former:
                yield f"{member.pod or member.id} {member.detail or 'is not up yet'}"


def page_of(explanation: Explanation, target: Target) -> Page:
    page, now, drain = Page(), parse_instant(explanation.time), explanation.drain
    drain_lines.daemon_warning(page, explanation.daemon, target)
    if drain:
        drain_lines.describe_drain(page, drain, now)
    else:
        has = "" if explanation.databases else ", and has no guarded member"
        page.line((explanation.node, STRONG), f" is not being drained{has}.")
    for pause in explanation.pauses:
        if not (drain and pause.reason and pause.reason in drain.message):
            field(page, "Paused", (f"{pause.subject}: {pause.reason or 'no reason given'}", WARN))
    if len(explanation.timeline) > 1:
        changes = explanation.timeline[-_MOST_CHANGES:]
        since = ago(parse_instant(changes[-1].time), now)
        field(page, "History", f"{' > '.join(each.reason for each in changes)} ({since})")
    for tenant in explanation.databases:
        page.gap()
        _describe_tenant(page, tenant, drain, now)
    for step in explanation.next:
        page.gap()
        page.line((f"{step.purpose}:", STRONG if step is explanation.next[0] else ""))
        page.command(step.command, indent=2)
    return page


def _describe_tenant(page: Page, tenant: Tenant, drain: Drain | None, now: float) -> None:
    reading = tenant.reading
    page.line((tenant.policy, STRONG), f" ({reading.driver})" if reading and reading.driver else "")
    if reading:
        field(page, "Reading", _summary(reading, now))
        if reading.stale:
            field(page, "Stale", (reading.stale, WARN))
    for finding in tenant.findings[:_MOST_FINDINGS]:
        field(page, "", (finding, WARN))
    if (more := len(tenant.findings) - _MOST_FINDINGS) > 0:
        field(page, "", f"and {more} more, which -o yaml lists")
    if not tenant.members:
        field(page, "Members", ", ".join(tenant.pods))

    alike: dict[object, list[Member]] = {}
    for member in tenant.members:
        outcomes = tuple((check.name, check.passed) for check in member.checks)
        alike.setdefault((member.reason, outcomes), []).append(member)
    for members in alike.values():
        _describe_members(page, members, drain, now)


def _summary(reading: Database, now: float) -> str:
    if reading.read_at is None:
        return "none yet"
    facts = []
    if reading.members_up is not None:
        facts.append(f"{reading.members_up} of {reading.members} members up")
    if reading.spare_faults is not None:
        facts.append(f"{counted(reading.spare_faults, 'more zone')} may fail")
    facts.append(f"zone {reading.open_zone} is open" if reading.open_zone else "no zone is open")
    return f"{ago(parse_instant(reading.read_at), now)}: {', '.join(facts)}"


def _describe_members(
    page: Page, members: Sequence[Member], drain: Drain | None, now: float
) -> None:
    first = members[0]
    strategies = {each.strategy for each in members if each.strategy}
    how = f" (to leave by {format_names(strategies)})" if strategies else ""
    label = "Members" if members[1:] else "Member"
    field(page, label, ", ".join(each.pod for each in members) + how)
    if drain is None or first.message not in drain.message:
        field(page, "", f"{first.reason}: {first.message}")
    if first.phase == Phase.RELEASED:
        return
    if not first.checks:
        field(page, "Checks", ("none were made, since this hold comes before them", FAINT))
        return
    passed = sum(check.passed for check in first.checks)
    age = f", on a reading from {ago(parse_instant(first.read_at), now)}" if first.read_at else ""
    field(page, "Checks", f"{passed} of {len(first.checks)} pass{age}")
    for results in zip(*(member.checks for member in members), strict=True):
        mark = ("ok    ", GOOD) if results[0].passed else ("FAIL  ", BAD)
        page.line(mark, results[0].name, indent=6, hang=6)
        for detail in dict.fromkeys(each.detail for each in results if each.detail):
            page.line((detail, WARN), indent=14)
