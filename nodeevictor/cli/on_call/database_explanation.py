"""What `explain` prints for a database: its state, and what a drain would meet now."""

from collections.abc import Iterator

from nodeevictor.cli.advice import with_advice
from nodeevictor.cli.on_call import drain_lines, overview
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.on_call.overview import Daemon, Database, Pause, Step
from nodeevictor.cli.planning import view
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.cli.session import Session, Target
from nodeevictor.model.conditions import Condition
from nodeevictor.model.holds import Phase
from nodeevictor.model.observation import Health
from nodeevictor.model.printed import Data
from nodeevictor.model.summary import MemberSummary
from nodeevictor.model.units import ago, counted, format_bytes, format_instant, parse_instant
from nodeevictor.upgrade.live.plan import make_plan
from nodeevictor.upgrade.plan.result import Result
from nodeevictor.upgrade.plan.scenario import Scenario
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

_MOST_MEMBERS = 30  # with more, only those that are not up are listed
_MOST_HOLDS = 5
_INDENT = 2


class Member(Data, frozen=True, kw_only=True):
    """One member of the database: where it is, and its health."""

    pod: str
    node: str | None
    health: str
    detail: str | None
    leader: bool
    storage: str
    data_bytes: int | None


class Zone(Data, frozen=True, kw_only=True):
    """The members in one zone."""

    name: str | None
    members: list[Member]


class PolicyCondition(Data, frozen=True, kw_only=True):
    """One condition of the policy."""

    type: str
    status: str
    reason: str
    message: str
    since: str


class Move(Data, frozen=True, kw_only=True):
    """A member on its way off a node."""

    pod: str
    node: str
    zone: str | None
    strategy: str | None
    stage: str
    forced: bool
    started_at: str


class Hold(Data, frozen=True, kw_only=True):
    """A member that holds its node."""

    pod: str
    node: str
    phase: str
    reason: str
    message: str


class DatabaseExplanation(Data, frozen=True, kw_only=True):
    """The whole answer of `explain` for a database."""

    time: str
    daemon: Daemon
    database: Database
    findings: list[str]
    pauses: list[Pause]
    upgrades: list[str]  # the unfinished NodeUpgrades that have had its members on their nodes
    zones: list[Zone]
    conditions: list[PolicyCondition]
    moves: list[Move]
    holds: list[Hold]  # the blocked ones first
    plan: Result | None  # of a drain of all its nodes; None if no member is known to be on one
    next: list[Step]


async def read(
    session: Session, published: PublishedState, policy: PublishedPolicy
) -> DatabaseExplanation:
    """Plan a drain of the database's nodes, and return the explanation.

    Each node is given a successor, so that the plan is about the database and not about room.
    """
    nodes = sorted(name for name in published.nodes if policy.members_on(name))
    scenario = Scenario(nodes=nodes, surge=True)
    plan = with_advice(await make_plan(session.kube, published, scenario)) if nodes else None
    return explain(published, policy, plan, session.target)


def explain(
    published: PublishedState, policy: PublishedPolicy, plan: Result | None, target: Target
) -> DatabaseExplanation:
    """Return the state of the policy's database, and what to do about it."""
    zones: dict[str, list[Member]] = {}
    for member in policy.members:
        if not member.scaled_down:
            zones.setdefault(member.zone or "", []).append(_member(member))
    nodes = {member.node for member in policy.members if member.node}
    database, holds = overview.database_of(published, policy), _holds(published, policy)
    pauses = overview.pauses_over(published, sorted(nodes), [policy.key])
    return DatabaseExplanation(
        time=format_instant(published.now),
        daemon=overview.daemon_of(published),
        database=database,
        findings=list(overview.findings_of(policy)),
        pauses=pauses,
        upgrades=[
            each.name
            for each in published.upgrades
            if each.status and not each.status.ended_at and policy.key in each.status.databases
        ],
        zones=[Zone(name=name or None, members=zones[name]) for name in sorted(zones)],
        conditions=[_condition(each) for each in policy.conditions.values()],
        moves=list(_moves(policy)),
        holds=holds,
        plan=plan,
        next=list(_steps(database, holds, pauses, target)),
    )


def _member(member: MemberSummary) -> Member:
    return Member(
        pod=member.pod or member.id,
        node=member.node,
        health=member.health.name.title(),
        detail=member.detail or None,
        leader=member.leader,
        storage=member.storage.name.title(),
        data_bytes=member.data_bytes,
    )


def _condition(condition: Condition) -> PolicyCondition:
    said = condition.model_dump(include={"type", "status", "reason", "message"})
    return PolicyCondition(**said, since=condition.last_transition_time)


def _moves(policy: PublishedPolicy) -> Iterator[Move]:
    for move in policy.state.drain_state.moves:
        yield Move(
            pod=move.pod,
            node=move.node,
            zone=move.zone,
            strategy=move.strategy.value if move.strategy else None,
            stage=move.stage.name.title(),
            forced=move.forced,
            started_at=format_instant(move.started_at),
        )


def _holds(published: PublishedState, policy: PublishedPolicy) -> list[Hold]:
    holds = [
        Hold(pod=each.pod, node=node, phase=each.phase, reason=each.reason, message=each.message)
        for node, drain in published.drains.items()
        for each in drain.members
        if drain.ended_at is None and each.policy == policy.key
        if each.phase != Phase.RELEASED.value
    ]
    return sorted(
        holds, key=lambda h: (h.phase != Phase.BLOCKED, h.reason in overview.MERELY_MARKED, h.node)
    )


def _steps(
    database: Database, holds: list[Hold], pauses: list[Pause], target: Target
) -> Iterator[Step]:
    for pause in pauses:
        if command := pause.resume_command(target):
            yield Step(purpose=f"When {pause.noun} may end", command=command)
    if holds:
        command = target.command("nodeevictor", "explain", holds[0].node)
        yield Step(purpose="See the checks behind the first hold", command=command)
    if not database.guarded or database.stale or database.healthy is None:
        doctor = target.command("nodeevictor", "doctor", "-n", database.policy.partition("/")[0])
        yield Step(purpose="Check the daemon, and whether it can read the database", command=doctor)


def page_of(explanation: DatabaseExplanation, target: Target) -> Page:
    """Return the explanation as a page of text."""
    page, now, database = Page(), parse_instant(explanation.time), explanation.database
    drain_lines.daemon_warning(page, explanation.daemon, target)
    page.line(
        (database.policy, STRONG),
        f" ({database.driver})  " if database.driver else "  ",
        ("guarded", GOOD) if database.guarded else ("NOT GUARDED", BAD),
        ", ",
        _health(database),
    )
    drain_lines.describe_reading(page, database, explanation.findings, now)
    for pause in explanation.pauses:
        field(page, "Paused", (pause.summary, WARN))
    if explanation.upgrades:
        field(page, "Upgrade", ", ".join(explanation.upgrades))
    _describe_members(page, explanation.zones)
    if explanation.conditions:
        page.gap()
        rows = (_condition_row(each) for each in explanation.conditions)
        page.table(("CONDITION", "STATUS", "WHY"), rows)
    _describe_moves(page, explanation, now)
    _describe_plan(page, explanation)
    drain_lines.describe_steps(page, explanation.next)
    return page


def _health(database: Database) -> Span:
    if database.healthy is None or database.stale:
        return "health unknown", WARN
    if database.moving and not database.problems:
        return "members are moving", ""
    return ("healthy", GOOD) if database.healthy else ("not healthy", WARN)


def _describe_members(page: Page, zones: list[Zone]) -> None:
    is_brief = sum(len(zone.members) for zone in zones) > _MOST_MEMBERS
    rows: list[list[Span]] = []
    for zone in zones:
        name = zone.name or "-"
        unwell = [each for each in zone.members if each.health != Health.UP.name.title()]
        if is_brief and (up := len(zone.members) - len(unwell)):
            rows.append([name, counted(up, "member"), "", "", ("Up", GOOD)])
        for each in unwell if is_brief else zone.members:
            size = f"{format_bytes(each.data_bytes)} " if each.data_bytes else ""
            health = f"{each.health}{', leader' * each.leader}"
            health += f": {each.detail}" if each.detail else ""
            style = WARN if each in unwell else GOOD
            disk = size + each.storage.lower()
            rows.append([name, each.pod, each.node or "-", disk, (health, style)])
    if rows:
        page.gap()
        page.table(("ZONE", "MEMBER", "NODE", "DATA", "HEALTH"), rows)
    if is_brief:
        page.line(("-o yaml lists every member.", FAINT))


def _condition_row(condition: PolicyCondition) -> list[Span]:
    return [condition.type, condition.status, condition.message or condition.reason]


def _describe_moves(page: Page, explanation: DatabaseExplanation, now: float) -> None:
    page.gap()
    if not (explanation.moves or explanation.holds):
        page.line("No member is moving, and none holds a node.")
    if explanation.moves:
        rows = (
            [
                move.pod,
                move.node,
                "forced" if move.forced else move.strategy or "Eviction",
                move.stage,
                ago(parse_instant(move.started_at), now),
            ]
            for move in explanation.moves
        )
        page.table(("MOVING", "FROM", "BY", "STAGE", "BEGAN"), rows)
        page.gap()
    for hold in explanation.holds[:_MOST_HOLDS]:
        state = f"{hold.phase}: {hold.reason}", BAD if hold.phase == Phase.BLOCKED else WARN
        page.line((hold.pod, STRONG), f" holds {hold.node}  ", state)
        page.line(hold.message, indent=_INDENT)
    if (more := len(explanation.holds) - _MOST_HOLDS) > 0:
        page.line(f"{counted(more, 'more hold')}, which -o yaml lists.")


def _describe_plan(page: Page, explanation: DatabaseExplanation) -> None:
    page.gap()
    if (plan := explanation.plan) is None:
        page.line(("No member is known to be on a node, so no drain can be planned.", WARN))
        return
    page.line(("What a drain would meet now", STRONG))
    page.line((f"{plan.method}, if each node gets a successor first", FAINT))
    view.draw_steps(page, plan, explanation.database.policy)
    view.draw_obstacles(page, plan)
    view.draw_conclusion(page, plan)
