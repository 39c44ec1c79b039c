"""What `explain` prints: the daemon's own checks, as it published them."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.cli import screen
from nodeevictor.cli.exits import Exit
from nodeevictor.cli.nodes import named_node, named_policy
from nodeevictor.cli.on_call import database_explanation, drain_lines, overview, upgrade_lines
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.on_call.next_steps import next_steps, with_first_step
from nodeevictor.cli.on_call.overview import Daemon, Database, Drain, Pause, Step, Upgrade
from nodeevictor.cli.options import Format
from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page
from nodeevictor.cli.session import Session, Target
from nodeevictor.model.holds import Phase
from nodeevictor.model.node_drain import CheckResult, MemberOutlook
from nodeevictor.model.printed import Data
from nodeevictor.model.units import ago, format_instant, format_names, parse_instant
from nodeevictor.upgrade.live.published import read_published, with_upgrades
from nodeevictor.upgrade.published import PublishedState

_MOST_CHANGES = 4
_STEPS = {
    "Queued": "It is closed to new pods, and waits for its turn.",
    "Emptying": "Its members are being moved off.",
    "Empty": "It is empty, and its platform is removing it.",
    "Done": "It is done.",
}


class Check(Data, frozen=True, kw_only=True):
    """The result of one of the planner's safety checks."""

    name: str
    passed: bool
    detail: str | None


class WaitingCheck(Check, frozen=True, kw_only=True):
    """A check that does not pass yet, and that needs nobody to act. It is encoded as a `Check`."""


class Member(Data, frozen=True, kw_only=True):
    """One member on the node: its hold, and the checks behind that hold."""

    pod: str
    phase: str
    reason: str
    message: str
    strategy: str | None
    read_at: str | None
    checks: tuple[Check, ...]


class DatabaseHolds(Data, frozen=True, kw_only=True):
    """One database's state, and its members on the node."""

    policy: str
    reading: Database | None  # None once the policy is gone
    findings: list[str]
    pods: list[str]
    members: list[Member]  # none unless the node is being drained


class Change(Data, frozen=True, kw_only=True):
    """One entry of a drain's history."""

    time: str
    reason: str


class Explanation(Data, frozen=True, kw_only=True):
    """The whole answer of `explain`."""

    time: str
    node: str
    daemon: Daemon
    drain: Drain | None
    upgrade_name: str | None  # known from the node, even if the upgrade cannot be read
    upgrade: Upgrade | None
    pauses: list[Pause]
    databases: list[DatabaseHolds]
    timeline: list[Change]
    next: list[Step]


@dataclass(frozen=True, slots=True)
class Subject:
    """What the user asked to have explained."""

    name: str
    is_policy: bool
    namespace: str | None

    def means_a_policy(self, published: PublishedState) -> bool:
        """Return whether it names a policy. A name alone means a node, if there is such a node."""
        if self.is_policy or self.namespace or "/" in self.name.removeprefix("node/"):
            return True
        name = self.name.removeprefix("node/")
        is_node = name in published.nodes or name in published.drains or published.upgrade_of(name)
        return not is_node and any(self.name in (p.key, p.name) for p in published.policies)


async def show(session: Session, own: str | None, subject: Subject, output: Format | None) -> Exit:
    """Print the explanation for one node or one database, and return the exit code."""
    published = await with_upgrades(session.kube, await read_published(session.kube, own))
    answer: Explanation | database_explanation.DatabaseExplanation
    if subject.means_a_policy(published):
        policy = named_policy(published, subject.name, subject.namespace)
        answer = await database_explanation.read(session, published, policy)
        page = database_explanation.page_of(answer, session.target)
    else:
        answer = explain(published, subject.name, session.target)
        page = page_of(answer, session.target)
    if output:
        screen.emit(answer, output)
    else:
        page.show()
    return Exit.CLUSTER if answer.daemon.running is False else Exit.OK


def explain(published: PublishedState, node: str, target: Target) -> Explanation:
    """Return why the node is held and what to do about it. An unknown node ends the command."""
    if node not in published.drains and not published.upgrade_of(node):  # both outlive their node
        node = named_node(published, node).metadata.name
    drain, report = overview.drain_of(published, node), published.open_drain(node)
    if drain and not drain.held and node in published.nodes and not published.is_marked(node):
        drain = None  # the node is back in use, and "Released" would say that it may go
    members = report.members if report else []
    keys = {each.policy for each in members} | {
        each.key for each in published.policies_by_node.get(node, ())
    }
    changes = published.drains[node].timeline if drain and drain.started_at else []
    since = drain.started_at if drain and drain.started_at else ""
    upgrade = published.upgrade_of(node)
    return Explanation(
        time=format_instant(published.now),
        node=node,
        daemon=overview.daemon_of(published),
        drain=drain and with_first_step(published, drain, target),
        upgrade_name=overview.upgrade_named_on(published, node),
        upgrade=upgrade_lines.upgrade_of(upgrade, target) if upgrade else None,
        pauses=overview.pauses_over(published, [node], keys),
        databases=[_database_holds(published, node, key, members) for key in sorted(keys)],
        timeline=[Change(time=e.time, reason=e.reason) for e in changes if e.time >= since],
        next=next_steps(published, node, drain, target),
    )


def _database_holds(
    published: PublishedState, node: str, key: str, members: Sequence[MemberOutlook]
) -> DatabaseHolds:
    policy = published.policy(key)
    own = [_member(each) for each in members if each.policy == key]
    pods = [each.pod for each in own or (policy.members_on(node) if policy else ())]
    return DatabaseHolds(
        policy=key,
        reading=overview.database_of(published, policy) if policy else None,
        findings=list(overview.findings_of(policy)) if policy else [],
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
        checks=tuple(_check(each, member) for each in member.checks or ()),
    )


def _check(result: CheckResult, member: MemberOutlook) -> Check:
    # An older daemon does not say which checks need a person, so the member's phase has to do.
    blocked = member.phase == Phase.BLOCKED.value if result.blocked is None else result.blocked
    kind = Check if result.passed or blocked else WaitingCheck
    return kind(name=result.name, passed=result.passed, detail=result.detail)


def page_of(explanation: Explanation, target: Target) -> Page:
    """Return the explanation as a page of text."""
    page, now, drain = Page(), parse_instant(explanation.time), explanation.drain
    drain_lines.daemon_warning(page, explanation.daemon, target)
    if drain:
        drain_lines.describe_drain(page, drain, now)
    else:
        has = "" if explanation.databases else ", and has no guarded member"
        page.line((explanation.node, STRONG), f" is not being drained{has}.")
        if explanation.upgrade_name:
            steps = explanation.upgrade.nodes if explanation.upgrade else {}
            said = (_STEPS[step] for step, nodes in steps.items() if explanation.node in nodes)
            field(page, "Upgrade", " ".join([f"It belongs to {explanation.upgrade_name}.", *said]))
    for pause in explanation.pauses:
        facts = pause.reason, pause.owner, pause.until
        if not (drain and pause.reason and all((each or "") in drain.message for each in facts)):
            field(page, "Paused", (pause.summary, WARN))
    if len(explanation.timeline) > 1:
        changes = explanation.timeline[-_MOST_CHANGES:]
        since = ago(parse_instant(changes[-1].time), now)
        field(page, "History", f"{' > '.join(each.reason for each in changes)} ({since})")
    for holds in explanation.databases:
        page.gap()
        _describe_holds(page, holds, drain, now)
    if explanation.upgrade:
        page.gap()
        upgrade_lines.describe_upgrade(page, explanation.upgrade, now)
    drain_lines.describe_steps(page, explanation.next)
    return page


def _describe_holds(page: Page, holds: DatabaseHolds, drain: Drain | None, now: float) -> None:
    observation = holds.reading
    page.line(
        (holds.policy, STRONG),
        f" ({observation.driver})" if observation and observation.driver else "",
    )
    if observation:
        drain_lines.describe_reading(page, observation, holds.findings, now)
    if not holds.members:
        field(page, "Members", ", ".join(holds.pods))

    alike: dict[object, list[Member]] = {}
    for member in holds.members:
        outcomes = tuple((check.name, check.passed, type(check)) for check in member.checks)
        alike.setdefault((member.reason, outcomes), []).append(member)
    for members in alike.values():
        _describe_members(page, members, drain, now)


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
        field(page, "Checks", ("not run yet: they start once this hold has ended", FAINT))
        return
    passed = sum(check.passed for check in first.checks)
    age = f", on a reading from {ago(parse_instant(first.read_at), now)}" if first.read_at else ""
    field(page, "Checks", f"{passed} of {len(first.checks)} pass{age}")
    for results in zip(*(member.checks for member in members), strict=True):
        _describe_check(page, results)


def _describe_check(page: Page, results: Sequence[Check]) -> None:
    """Add one check's result for some members. Unless it passes, its cause leads the line.

    A check is named by what is true when it passes, which would mislead beside WAIT or FAIL.
    """
    first = results[0]
    if first.passed:
        page.line(("ok    ", GOOD), first.name, indent=6, hang=6)
        return
    mark = ("WAIT  ", WARN) if isinstance(first, WaitingCheck) else ("FAIL  ", BAD)
    for cause in dict.fromkeys(each.detail or "no cause was given" for each in results):
        page.line(mark, cause, indent=6, hang=6)
    page.line((f"Needed: {first.name}", FAINT), indent=12)
