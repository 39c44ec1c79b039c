"""What `status` and `explain` know, as the data that `-o` prints. Pure."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

import msgspec

from nodeevictor.cli.session import Target
from nodeevictor.cluster.caches import annotations_of
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.model.observation import Health
from nodeevictor.model.printed import Data
from nodeevictor.model.units import format_instant, parse_instant
from nodeevictor.telemetry.report.upgrades import UpgradeSummary
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState
from nodeevictor.upgrade.trust import blind_spot, is_tied_to

UNREPORTED = "Unreported"  # in place of a phase and a reason
# Nobody has asked for these nodes, and an upgrade marks every old node at once.
MERELY_MARKED = frozenset(
    each.label for each in (Reason.MARK_DELAY, Reason.DRAINER_AT_WORK, Reason.NEEDS_REQUEST)
)
_URGENCY = (Phase.BLOCKED, Phase.PAUSED, Phase.PREPARING, Phase.RELEASING, Phase.WAITING)
_INCIDENTS_FOR = 24 * 3600.0
_ENDINGS_FOR = 600.0
_LATE = re.compile(r" (The deadline,|This should end at) \d{4}-.*?\. (?P<advice>[A-Z].*)")


class Daemon(Data, frozen=True, kw_only=True):
    """Whether the daemon is running, and where."""

    namespace: str
    running: bool | None
    problem: str | None
    leader: str | None
    standing_down: str | None


class Pause(Data, frozen=True, kw_only=True):
    """A pause of one node, one policy, one upgrade, or every drain."""

    kind: str  # Namespace, DrainPolicy, NodeUpgrade or Node
    name: str
    reason: str | None
    owner: str | None = None
    until: str | None = None
    ends_by_itself: bool = False  # it has an end, which is still to come

    @classmethod
    def of(cls, kind: str, name: str, annotations: Annotations, now: float) -> Self:
        """Return the pause that an object's annotations describe."""
        end = annotations.paused_until
        return cls(
            kind=kind,
            name=name,
            reason=annotations.pause_reason or None,
            owner=annotations.paused_by or None,
            until=None if end is None else format_instant(end),
            ends_by_itself=end is not None and end > now,
        )

    @property
    def details(self) -> str:
        """Its owner, end and reason, to follow the word "paused"."""
        parts = (" by ", self.owner), (" until ", self.until), (": ", self.reason)
        return "".join(word + value for word, value in parts if value)

    @property
    def subject(self) -> str:
        """What is paused, as the subject of a sentence."""
        if self.kind == "Namespace":
            return "every drain"
        return f"node {self.name}" if self.kind == "Node" else f"{self.kind} {self.name}"

    @property
    def summary(self) -> str:
        """What is paused, by whom, until when and why."""
        return self.subject + self.details + ("" if self.reason else ": no reason given")

    @property
    def noun(self) -> str:
        """The pause itself, as a phrase such as "the pause of node a"."""
        is_total = self.kind == "Namespace"
        return "the cluster-wide pause" if is_total else f"the pause of {self.subject}"

    def resume_command(self, target: Target) -> str:
        """Return the command that ends this pause, or "" if it ends by itself."""
        if self.ends_by_itself:
            return ""
        flags = {
            "Namespace": ["--all"],
            "DrainPolicy": ["--policy", self.name],
            "NodeUpgrade": [f"upgrade/{self.name}"],
        }
        return target.command("nodeevictor", "resume", *flags.get(self.kind, [self.name]))


class Database(Data, frozen=True, kw_only=True):
    """The state of one guarded database."""

    policy: str
    driver: str | None
    guarded: bool
    healthy: bool | None
    members: int | None
    members_up: int | None
    spare_faults: int | None
    open_zone: str | None
    excluding: list[str]  # the nodes whose members are being excluded, which opens no zone
    read_at: str | None
    stale: str | None
    moving: list[str]  # members that are away because a drain moves them
    problems: list[str]


class Step(Data, frozen=True, kw_only=True):
    """A command to paste, and what it is for."""

    purpose: str
    command: str


class Drain(Data, frozen=True, kw_only=True):
    """One node's drain: why it is held, how far it has come, and its deadline."""

    node: str
    held: bool
    observed: bool = False  # the daemon is observe-only, and the hold is one that it would make
    phase: str
    reason: str
    message: str
    policies: list[str]
    zone: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    members: int = 0
    members_held: int = 0
    bytes_left: int | None = None
    bytes_total: int | None = None
    estimate: str | None = None
    deadline: str | None = None
    deadline_source: str | None = None
    late: bool = False
    advice: str | None = None  # on a deadline that will be missed
    note: str | None = None
    upgrade: str | None = None  # the NodeUpgrade that the node belongs to
    next: Step | None = None  # none if it goes on by itself


class Upgrade(UpgradeSummary, frozen=True, kw_only=True):
    """One NodeUpgrade, with its nodes and the command that it waits for."""

    nodes: dict[str, list[str]]  # by their step
    next: Step | None


class Incident(Data, frozen=True, kw_only=True):
    """A member that left without the daemon's checks, by force or by a way that it cannot hold."""

    time: str
    node: str
    kind: str
    policy: str
    message: str


class Overview(Data, frozen=True, kw_only=True):
    """The whole answer of `status`."""

    time: str
    daemon: Daemon
    nodes: list[Drain]  # the most urgent first
    databases: list[Database]
    pauses: list[Pause]
    incidents: list[Incident]  # of the last day, the newest first
    upgrades: list[Upgrade] = []  # the unfinished ones first
    upgrades_problem: str | None = None  # why they could not be read
    selected: bool = False  # it shows only the nodes of a selector


def overview_of(
    published: PublishedState, namespace: str | None, nodes: Collection[str] | None = None
) -> Overview:
    """Return the drains, databases, pauses and incidents of one namespace, or of all.

    With `nodes`, it has only what concerns them.
    """

    def is_wanted(policies: Sequence[str]) -> bool:
        return not namespace or any(key.startswith(f"{namespace}/") for key in policies)

    known = published.drains.keys() | published.policies_by_node.keys()
    shown = known if nodes is None else known.intersection(nodes)
    drains = (drain_of(published, name) for name in shown)
    incidents = [
        Incident(time=e.time, node=node, kind=e.kind, policy=e.policy, message=e.message)
        for node, drain in published.drains.items()
        if node in shown
        for e in drain.incidents or ()
        if is_wanted([e.policy]) and published.now - parse_instant(e.time) < _INCIDENTS_FOR
    ]
    current = [d for d in drains if d and is_wanted(d.policies) and _is_current(published, d)]
    policies, pauses = published.policies, pauses_of(published)
    if nodes is not None:
        # A database whose members are not all known may have one on these nodes.
        named = {key for drain in current for key in drain.policies}
        policies = [
            policy
            for policy in policies
            if policy.key in named or is_tied_to(policy, nodes) or blind_spot(policy, published.now)
        ]
        pauses = pauses_over(published, sorted(nodes), [policy.key for policy in policies])
    return Overview(
        time=format_instant(published.now),
        daemon=daemon_of(published),
        nodes=sorted(current, key=_urgency),
        databases=[database_of(published, policy) for policy in policies],
        pauses=pauses,
        incidents=sorted(incidents, key=lambda each: each.time, reverse=True),
    )


def daemon_of(published: PublishedState) -> Daemon:
    """Return the daemon's state as it is printed."""
    daemon = published.daemon
    return Daemon(
        namespace=daemon.namespace,
        running=not daemon.problem if daemon.is_known else None,
        problem=daemon.problem or None,
        leader=None if daemon.problem else daemon.leader,
        standing_down=daemon.standing_down or None,
    )


def pauses_of(published: PublishedState) -> list[Pause]:
    """Return every pause that is in effect."""
    return pauses_over(published, published.nodes, [policy.key for policy in published.policies])


def pauses_over(
    published: PublishedState, nodes: Iterable[str], policies: Collection[str]
) -> list[Pause]:
    """Return the pauses that stop these nodes or these policies."""
    places = [("Namespace", published.daemon.namespace, published.annotations)]
    places += [
        ("DrainPolicy", p.key, p.annotations) for p in published.policies if p.key in policies
    ]
    nodes = [name for name in nodes if name in published.nodes]
    upgrades = {each.name: each for each in map(published.upgrade_of, nodes) if each}
    if len(nodes) == len(published.nodes):  # an upgrade that is Pending has no nodes yet
        upgrades = {each.name: each for each in published.upgrades}
    places += [("NodeUpgrade", name, each.annotations) for name, each in upgrades.items()]
    places += [("Node", name, annotations_of(published.nodes[name])) for name in nodes]
    return [
        Pause.of(kind, name, annotations, published.now)
        for kind, name, annotations in places
        if annotations.paused
    ]


def database_of(published: PublishedState, policy: PublishedPolicy) -> Database:
    """Return the state of a policy's database as it is printed."""
    summary, healthy = policy.summary, policy.conditions.get("Healthy")
    was_read = summary is not None and summary.read_at is not None and not summary.blocker
    health = Counter(member.health for member in policy.members if not member.scaled_down)
    needed = health.total() - health[Health.DRAINED] + (summary.unnamed_missing if summary else 0)
    moved = {move.member for move in policy.state.drain_state.moves if not move.forced}
    away = [m for m in policy.members if m.health in (Health.DOWN, Health.REPLACING)]
    moving = [m for m in away if was_read and (m.id in moved or m.health is Health.REPLACING)]
    conditions = [policy.conditions.get("Valid"), policy.conditions.get("Guarded")]
    if not (moving and moving == away and healthy and healthy.reason == Reason.MEMBER_DOWN.label):
        conditions.append(healthy)
    problems = [each.message for each in conditions if each and each.status == "False"]
    return Database(
        policy=policy.key,
        driver=policy.source.status.get("driver"),
        guarded=policy.holds("Guarded"),
        healthy=None if not healthy or healthy.status == "Unknown" else healthy.status == "True",
        members=needed if health else policy.source.status.get("members"),
        members_up=health[Health.UP] if was_read and health else None,
        spare_faults=summary.spare_faults if summary else None,
        open_zone=policy.source.status.get("openZone"),
        excluding=sorted({m.node for m in policy.state.drain_state.moves if m.is_serving}),
        read_at=_last_reading(published, policy),
        stale=policy.staleness(published.now) or None,
        moving=[f"{each.pod or each.id} {each.detail or 'is not up yet'}" for each in moving],
        problems=list(dict.fromkeys(problems)),
    )


def findings_of(policy: PublishedPolicy) -> Iterator[str]:
    """Yield what the last reading found wrong with the database."""
    if summary := policy.summary:
        objections = summary.invalid, summary.not_synced, summary.blocker, summary.degraded
        yield from (each.cause for each in objections if each)
        for member in summary.members if not summary.blocker else ():
            if member.health in (Health.DOWN, Health.REPLACING) and not member.scaled_down:
                yield f"{member.pod or member.id} {member.detail or 'is not up yet'}"


def upgrade_named_on(published: PublishedState, node: str) -> str | None:
    """Return the name of the node's upgrade. Its annotation shows that without the upgrade too."""
    if upgrade := published.upgrade_of(node):
        return upgrade.name
    found = published.nodes.get(node)
    return found.metadata.annotations.get(names.UPGRADE) if found else None


def _last_reading(published: PublishedState, policy: PublishedPolicy) -> str | None:
    """Return the latest time at which the summary or a NodeDrain says the database was read."""
    summary = policy.summary
    times = [format_instant(summary.read_at)] if summary and summary.read_at else []
    times += [
        member.read_at
        for drain in published.drains.values()
        for member in drain.members
        if member.policy == policy.key and member.read_at
    ]
    return max(times, default=None)


def drain_of(published: PublishedState, node: str) -> Drain | None:
    """Return the node's present drain, or else its last one, or None."""
    report, tenants = (
        published.drains.get(node),
        [each.key for each in published.policies_by_node.get(node, ())],
    )
    is_over = report is None or report.ended_at is not None
    # A released member's disk may stay on the node, so a release stands while the daemon runs.
    was_released = report and report.phase == Phase.RELEASED.value and not published.daemon.problem
    if is_over and tenants and not was_released and published.is_marked(node):
        message = (
            "it is marked for a drain, and the daemon has not reported on its guarded members."
        )
        return Drain(
            node=node,
            held=True,
            phase=UNREPORTED,
            reason=UNREPORTED,
            message=message,
            policies=tenants,
            upgrade=upgrade_named_on(published, node),
        )
    if report is None:
        return None
    # A drain that has ended lists no members, but each entry of its timeline begins with a policy.
    named = {entry.message.partition(": ")[0] for entry in report.timeline}
    drain = _reported(
        node, report, [p.key for p in published.policies if p.key in named] or tenants
    )
    policies = [published.policy(key) for key in drain.policies]
    is_observed = bool(policies) and all(each and each.state.observing for each in policies)
    upgrade = upgrade_named_on(published, node)
    return msgspec.structs.replace(drain, observed=is_observed, upgrade=upgrade)


def without_warning(message: str) -> tuple[str, str | None]:
    """Split a hold's message into the part before its deadline warning, and that advice."""
    found = _LATE.search(message)
    return (message[: found.start()], found["advice"]) if found else (message, None)


def _reported(node: str, report: NodeDrainStatus, tenants: Sequence[str]) -> Drain:
    message, advice = without_warning(report.message)
    holding = [
        each for each in report.members if each.phase != Phase.RELEASED.value
    ] or report.members
    return Drain(
        node=node,
        held=report.ended_at is None,
        phase=report.phase,
        reason=report.reason,
        message=message,
        policies=sorted({member.policy for member in holding} or tenants),
        zone=report.zone,
        started_at=report.started_at,
        ended_at=report.ended_at,
        members=len(report.members),
        members_held=report.progress.members_held,
        bytes_left=report.progress.bytes_left,
        bytes_total=report.progress.bytes_total,
        estimate=report.estimate,
        deadline=report.deadline,
        deadline_source=report.deadline_source,
        late=bool(report.late),
        advice=advice,
        note=report.note,
    )


def _is_current(published: PublishedState, drain: Drain) -> bool:
    if drain.ended_at is None:
        return True
    if drain.reason == Reason.WITHDRAWN.label:
        return False
    return (
        published.is_marked(drain.node)
        or published.now - parse_instant(drain.ended_at) < _ENDINGS_FOR
    )


def _urgency(drain: Drain) -> tuple[object, ...]:
    rank = _URGENCY.index(drain.phase) if drain.phase in _URGENCY else len(_URGENCY)
    is_idle = drain.reason in MERELY_MARKED
    return not drain.held, not drain.late, rank, is_idle, drain.started_at or "", drain.node
