"""Runs `decide` forward on a virtual clock, to see how an upgrade would go. It changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from nodeevictor.model.drain_state import PLAIN_EVICTION, Move, duration_key
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.plan import MemberDecision, Plan
from nodeevictor.model.snapshot import Node, OtherPods, Request, Snapshot
from nodeevictor.model.units import format_names
from nodeevictor.planner.decide import decide
from nodeevictor.upgrade.forecast.database import SimulatedDatabase, Subject

_TICK = 0.001  # what a pass really costs is part of every measured rate
_LONGEST_PATIENCE = 45.0  # the planner gives up a zone that it has reserved within this time
_PASSES_FOR_A_MEMBER = 40
_FOLLOWS_FROM_ANOTHER = (
    Reason.SHARED_NODE,
    Reason.OTHER_ZONE_OPEN,
    Reason.MAX_EXCLUDED_NODES,
    Reason.CHECKING,
)


class Upgrade(Struct, frozen=True, kw_only=True):
    """The input of a forecast: the databases, their nodes, and the nodes to drain."""

    databases: Sequence[Subject]
    nodes: Mapping[str, Node]  # at least those of the members. Whether they are marked is ignored
    wanted: Sequence[str]
    surging: frozenset[str] = frozenset()  # nodes that get a successor before they are drained
    returning: frozenset[str] = frozenset()  # nodes that reboot, even if `nodes` does not show it
    evacuation: bool = False  # no drainer asks, and nothing becomes of the nodes
    paused: bool = False
    marks_all_first: bool = False  # every node is marked before the first is drained


@dataclass(slots=True)
class Step:
    """The moves of one database in one zone, or its exclusions that run together in any zones.

    It lasts until the database has recovered. Times are seconds from now.
    """

    database: str
    start: float
    end: float | None = None
    moves: dict[str, Move] = field(default_factory=dict)
    data_bytes: int | None = 0
    is_under_way: bool = False  # it had started before the forecast began
    untimed: set[str] = field(default_factory=set)  # strategies with no rate, by `duration_key`

    @property
    def zones(self) -> set[str]:
        """The zones of the step's members. There is none if the database loses nothing by them."""
        return {move.zone for move in self.moves.values() if move.zone is not None}

    @property
    def zone(self) -> str | None:
        """The step's zone, or a few words that name its zones."""
        return format_names(self.zones) or None

    @property
    def is_timed(self) -> bool:
        """Whether every strategy that decides the step's length has a rate.

        A plain eviction does not count beside moves of data, since it is over before them.
        """
        return self.untimed.isdisjoint(self.strategies)

    @property
    def nodes(self) -> list[str]:
        """The nodes that the step's members leave."""
        return list(dict.fromkeys(move.node for move in self.moves.values()))

    @property
    def strategies(self) -> list[str]:
        """The strategies of the step's moves. A plain eviction is listed only if it is alone."""
        used = {duration_key(move.strategy) for move in self.moves.values()}
        return sorted(used - {PLAIN_EVICTION}) or [PLAIN_EVICTION]


@dataclass(frozen=True, slots=True)
class Release:
    """When one node's drain would start, and when the daemon would release the node."""

    asked_at: float
    released_at: float
    is_timed: bool


@dataclass(frozen=True, slots=True)
class Forecast:
    """How an upgrade would go: its steps, each node's release, and what would stall it.

    Where `is_timed` is false, a time is only a lower bound.
    """

    steps: list[Step]
    releases: dict[str, Release]  # in the order in which the nodes go
    stalls: list[MemberDecision]  # the likeliest cause first
    kept_out: Mapping[str, list[str]] = field(default_factory=dict)  # excluded members, by database

    @property
    def causes(self) -> list[MemberDecision]:
        """The stalls, without those that only follow from another stall."""
        own = [each for each in self.stalls if each.hold.reason not in _FOLLOWS_FROM_ANOTHER]
        return own or self.stalls

    @property
    def seconds(self) -> float:
        """The time until the last step ends."""
        return max((step.end or step.start for step in self.steps), default=0)

    @property
    def is_timed(self) -> bool:
        """Whether every step has a rate."""
        return all(step.is_timed for step in self.steps)


def forecast(upgrade: Upgrade, *, now: float, one_by_one: bool = False) -> Forecast:
    """Return how the upgrade would go, with its nodes drained all at once or one by one."""
    return _Run(upgrade, now, one_by_one).to_the_end()


class _Run:
    def __init__(self, upgrade: Upgrade, now: float, one_by_one: bool):
        self._upgrade, self._one_by_one = upgrade, one_by_one
        self._began = self._now = now
        self._databases = [SimulatedDatabase(s, upgrade.surging, now) for s in upgrade.databases]
        self._nodes = {
            name: replace(node, marked_since=None, request=None, deadline=None, noticed_since=None)
            for name, node in upgrade.nodes.items()
        }
        self._marked: set[str | None] = set()
        self._waiting = list(upgrade.wanted)
        self._asked: dict[str, float] = {}
        self._releases: dict[str, Release] = {}
        self._steps: list[Step] = []
        self._open: dict[tuple[str, bool], Step] = {}  # by database, and whether it has a zone
        # A drain that is under way goes on, whether or not it is part of this upgrade.
        moves = [move for each in self._databases for move in each.drain_state.moves]
        for name in dict.fromkeys(move.node for move in moves if move.node in self._nodes):
            self._ask(name)
        for name in self._waiting if upgrade.marks_all_first else ():
            self._mark(name, evacuates=False)

    def to_the_end(self) -> Forecast:
        members = sum(len(each.summary.members) for each in self._upgrade.databases)
        plan: Plan = {}
        has_waited = False
        for _ in range(_PASSES_FOR_A_MEMBER * (members + len(self._waiting) + 1)):
            self._ask_for_more()
            before = [database.drain_state for database in self._databases]
            # In a large cluster, most databases have nothing on the nodes that are being drained.
            busy = [each for each in self._databases if not each.is_idle(self._marked)]
            plan = decide(self._snapshot(busy), now=self._now)
            for database in busy:
                database.obey(plan[database.subject.key])
                self._record(database)
            is_news = self._release(plan) or before != [
                each.drain_state for each in self._databases
            ]
            if not (self._waiting or self._asked or self._open):
                kept_out = {each.subject.key: each.kept_out for each in self._databases}
                if not (is_news and any(kept_out.values())):  # or their claims may be about to go
                    return Forecast(self._steps, self._releases, [], kept_out)
            events = [at for each in self._databases if (at := each.next_event()) is not None]
            if is_news or events:
                has_waited = False
                self._advance(_TICK if is_news else max(_TICK, min(events) - self._now))
            elif has_waited:
                break
            else:
                has_waited = True
                self._advance(_LONGEST_PATIENCE)
        return Forecast(self._steps, self._releases, self._stalls(plan))

    def _advance(self, seconds: float) -> None:
        self._now += seconds
        for database in self._databases:
            database.run_until(self._now)

    def _ask_for_more(self) -> None:
        while self._waiting and not (self._one_by_one and self._asked):
            self._ask(self._waiting[0])

    def _ask(self, name: str) -> None:
        node, is_wanted = self._nodes[name], name in self._waiting
        if is_wanted:
            self._waiting.remove(name)
        evacuates = self._upgrade.evacuation if is_wanted else node.annotations.evacuate
        self._asked[name] = self._now
        self._mark(name, evacuates=evacuates)

    def _mark(self, name: str, *, evacuates: bool) -> None:
        node = self._nodes[name]
        annotations = node.annotations
        self._marked.add(name)
        self._nodes[name] = replace(
            node,
            marked_since=self._now if node.marked_since is None else node.marked_since,
            voluntary=evacuates,
            takes_pods=False,
            other_pods=OtherPods(),
            annotations=replace(annotations, evacuate=True, reboots=False)
            if evacuates
            else annotations,
        )

    def _snapshot(self, databases: Sequence[SimulatedDatabase]) -> Snapshot:
        for name, since in self._asked.items():
            if not self._nodes[name].voluntary:
                self._nodes[name] = replace(self._nodes[name], request=Request(since, self._now))
        return Snapshot(
            nodes=self._nodes,
            databases=tuple(database.view() for database in databases),
            last_request_at=self._now,
            paused=self._upgrade.paused,
        )

    def _record(self, database: SimulatedDatabase) -> None:
        key, elapsed = database.subject.key, self._now - self._began
        zones = {move.zone for move in database.drain_state.moves}
        for place in ((key, True), (key, False)):
            if (step := self._open.get(place)) and zones.isdisjoint(step.zones or {None}):
                self._open.pop(place).end = elapsed
        for move in database.drain_state.moves:
            place = key, move.zone is not None
            if place not in self._open:
                self._open[place] = Step(key, elapsed)
                self._steps.append(self._open[place])
            step = self._open[place]
            if move.member not in step.moves:
                step.moves[move.member] = move
                step.is_under_way |= any(
                    move.key == m.key for m in database.subject.drain_state.moves
                )
                size = database.bytes_of(move)
                known = size is not None and step.data_bytes is not None
                step.data_bytes = (step.data_bytes or 0) + (size or 0) if known else None
                if not database.is_timed(move):
                    step.untimed.add(duration_key(move.strategy))

    def _release(self, plan: Plan) -> bool:
        held = {v.node for each in plan.values() for v in each.member_decisions if v.holds_node}
        free = [name for name in self._asked if name not in held]
        for name in free:
            asked_at = self._asked.pop(name) - self._began
            during = (step for step in self._steps if step.end is None or step.end > asked_at)
            is_timed = all(step.is_timed for step in during) or not self._had_members(name)
            self._releases[name] = Release(asked_at, self._now - self._began, is_timed)
            if not self._nodes[name].voluntary:
                node = self._nodes.pop(name)
                self._marked.discard(name)
                returns = node.annotations.reboots or name in self._upgrade.returning
                if returns:
                    self._nodes[name] = replace(node, marked_since=None, request=None)
                for database in self._databases:
                    database.node_done(name, returns=returns)
        return bool(free)

    def _had_members(self, node: str) -> bool:
        return any(node in step.nodes for step in self._steps)

    def _stalls(self, plan: Plan) -> list[MemberDecision]:
        held = [v for each in plan.values() for v in each.member_decisions if v.holds_node]
        if not held:  # every node has gone, and a zone cannot close
            held = [
                MemberDecision(
                    each.subject.key, move.member, move.pod, move.node, _never_back(each, move)
                )
                for each in self._databases
                for move in each.drain_state.moves
            ]
        return sorted(
            held,
            key=lambda each: (
                each.hold.reason.phase not in (Phase.PAUSED, Phase.BLOCKED),
                each.hold.reason in _FOLLOWS_FROM_ANOTHER,
            ),
        )


def _never_back(database: SimulatedDatabase, move: Move) -> Hold:
    if database.is_stranded(move):
        cause = f"{move.pod} could not start again: its claim would stay bound to {move.node}"
        return Hold(Reason.STRANDED_CLAIM, cause)
    cause = f"nothing would bring {move.member} back once it has left {move.node}"
    return Hold(Reason.RECOVERING, cause, "Let its claim be deleted, or drain and replace the node")
