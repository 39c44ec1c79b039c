"""One database's decision while it is being worked out."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from nodeevictor.model.drain_state import (
    FreedDisk,
    Move,
    MoveDuration,
    Stage,
    Strategy,
    TaintedNode,
)
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.plan import Check, MemberDecision, Prepare
from nodeevictor.model.snapshot import Database, Member, Snapshot, Storage
from nodeevictor.model.units import format_duration
from nodeevictor.planner.strategies import choose_strategy

MoveKey = tuple[str, float]
_MISSED_READINGS = 2


@dataclass(eq=False)
class DecisionBuilder:
    """One database's decision while the planner works it out. It starts from the stored moves."""

    snapshot: Snapshot
    database: Database
    now: float
    moves: dict[MoveKey, Move] = field(init=False)
    freed: list[FreedDisk] = field(init=False)
    completed_exclusions: dict[str, Move] = field(init=False)  # by member
    last_zone: str | None = field(init=False)
    tainted_nodes: dict[str, TaintedNode] = field(init=False)
    durations: dict[str, MoveDuration] = field(init=False)
    # Moves that count as gone: they have begun for good, or were admitted in this pass.
    absent: set[MoveKey] = field(default_factory=set)
    preparing: set[MoveKey] = field(default_factory=set)
    finishing: set[MoveKey] = field(default_factory=set)
    evicting: set[MoveKey] = field(default_factory=set)
    member_decisions: dict[tuple[str, str], MemberDecision] = field(default_factory=dict)
    checks: dict[str, tuple[Check, ...]] = field(default_factory=dict)  # by member
    queue: list[Move] = field(default_factory=list)  # every candidate's, in the order of turns
    nodes_to_taint: set[str] = field(default_factory=set)  # nodes that need our taint
    seeking_room: set[str] = field(default_factory=set)  # members
    same_database: list["DecisionBuilder"] = field(default_factory=list)
    urgent: bool = False
    is_awaited: bool = False
    settles_at: float | None = None
    lacks_proof: bool = False  # a member could go, if a current reading agreed
    # The last answer of `successors`, after the members and zones of the moves that it was for.
    _successors: tuple[object, object, tuple[str, ...]] = None, None, ()

    def __post_init__(self) -> None:
        drain_state = self.database.drain_state
        self.moves = {move.key: move for move in drain_state.moves}
        self.freed = list(drain_state.freed)
        self.completed_exclusions = {move.member: move for move in drain_state.completed_exclusions}
        self.last_zone = drain_state.last_zone
        self.tainted_nodes = {each.node: each for each in drain_state.tainted_nodes}
        self.durations = dict(drain_state.durations)

    @cached_property
    def nodes_to_empty(self) -> dict[str, bool]:
        """The nodes with data that is to be excluded, each with whether it is being evacuated."""
        observation = self.database.observation
        statuses = observation.members if observation else {}
        return {
            node.name: node.annotations.evacuate
            for member in self.database.members.values()
            if (node := self.snapshot.nodes.get(member.node or "")) and node.is_marked
            if member.id in statuses and statuses[member.id].health is not Health.DRAINED
            if choose_strategy(self.database, member, node) is Strategy.EXCLUSION
        }

    @cached_property
    def only_holds(self) -> bool:
        """Whether nothing has been moved or released, so that a reading is only needed to start."""
        state, members = self.database.drain_state, self.database.members.values()
        is_busy = state.moves or state.freed or state.released or state.completed_exclusions
        return not (is_busy or any(member.stranded for member in members))

    def update(self, move: Move, **changes: Any) -> Move:
        """Change fields of a recorded move, and return the changed move."""
        if changes.get("stage") is Stage.RELEASED and self.moves[move.key].is_active:
            changes["released_at"] = self.now
        self.moves[move.key] = replace(self.moves[move.key], **changes)
        return self.moves[move.key]

    def select(self, keys: set[MoveKey]) -> tuple[Move, ...]:
        """Return the recorded moves that have these keys."""
        return tuple(move for key, move in self.moves.items() if key in keys)

    def report(self, who: Member | Move, node: str, hold: Hold) -> None:
        """Record the hold of a member on a node."""
        member = who.id if isinstance(who, Member) else who.member
        self.member_decisions[member, node] = MemberDecision(
            self.database.key, member, who.pod, node, hold
        )

    def recent_observation(self) -> Observation | Hold:
        """Return the last observation if it is usable and recent, or else the hold that says why
        not.

        It is good enough to explain a hold with, and not to act on.
        """
        observation = self.database.observation
        if observation is None:
            return Hold(Reason.STALE_READING, "the database has not been read yet")
        if observation.blocker:
            return observation.blocker
        limit = self.database.traits.max_reading_age
        if not observation.is_evidence:
            if not self.only_holds:
                return Hold(Reason.STALE_READING, "the database is being read again")
            limit = max(limit, _MISSED_READINGS * self.database.traits.rest_interval)
        if not 0 <= self.now - observation.taken_at <= limit:
            cause = f"the last reading is more than {format_duration(limit)} old"
            return Hold(Reason.STALE_READING, cause)
        return observation

    def current_observation(self) -> Observation | None:
        """Return the observation to act on: a recent one that began after the last disruption."""
        observation = self.recent_observation()
        if (
            isinstance(observation, Observation)
            and observation.is_evidence
            and observation.taken_at > self.database.disrupted_at
        ):
            return observation
        return None

    def is_under_way(self) -> bool:
        """Whether some move is making progress by itself, according to the holds so far."""
        phases = {
            member_decision.hold.reason.phase for member_decision in self.member_decisions.values()
        }
        return bool(phases & {Phase.PREPARING, Phase.RELEASING})

    def holds_node(self, member: Member) -> bool:
        """Whether the member's pod is on its node, or a local disk that has not been freed."""
        node = self.snapshot.nodes.get(member.node or "")
        if node is None:
            return False
        if member.scheduled:
            return True
        return member.storage is Storage.LOCAL and not any(
            (disk.member, disk.node_uid) == (member.id, node.uid) for disk in self.freed
        )

    def zone_of(self, member_id: str) -> str | None:
        """Return a member's fault domain: the database's own where it has one, else its node's."""
        if self.database.traits.own_zones:
            observation = self.database.observation
            member_status = observation.members.get(member_id) if observation else None
            return member_status.zone if member_status else None
        member = self.database.members.get(member_id)
        return member.zone if member else None

    def is_up(self, observation: Observation, member_id: str) -> bool:
        """Whether the database calls the member up, on the very pod that we see running."""
        member_status, member = (
            observation.members.get(member_id),
            self.database.members.get(member_id),
        )
        if member_status is None or member_status.health is not Health.UP:
            return False
        if member is None:
            # Only a database with its own zones can vouch for members that we do not guard.
            return self.database.traits.own_zones and not member_status.pod_uid
        return member_status.pod_uid == member.pod_uid and not member.terminating

    def is_settled(self, observation: Observation, member_id: str) -> bool:
        """Whether the member has been up for the policy's `settle`."""
        since = self.database.healthy_since.up_since.get(member_id)
        settle = self.database.settle
        return settle == 0 or (since is not None and observation.taken_at - since[1] >= settle)

    def order(self, observation: Observation, moves: tuple[Move, ...]) -> Prepare:
        """Return the request to prepare these moves."""
        return Prepare(moves, self.successors(observation))

    def successors(self, observation: Observation) -> tuple[str, ...]:
        """Return the members that are up and stay, the best place for leadership first."""
        leaving = {move.member for move in self.moves.values()}
        open_zones = {move.zone for move in self.moves.values()}
        if self._successors[:2] == (leaving, open_zones):  # each move of a batch asks
            return self._successors[2]

        def exposure(member: Member) -> tuple[bool, bool, bool, str]:
            node = self.snapshot.nodes.get(member.node or "")
            marked = node is None or node.is_marked
            requested = marked and (node is None or node.request is not None)
            return marked, requested, self.zone_of(member.id) in open_zones, member.id

        staying = [
            member
            for member in self.database.members.values()
            if member.id not in leaving and self.is_up(observation, member.id)
        ]
        found = tuple(member.id for member in sorted(staying, key=exposure))
        self._successors = leaving, open_zones, found
        return found
