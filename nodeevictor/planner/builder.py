"""One database's decision while it is being worked out."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodeevictor.model.drain_state import ClosedNode, FreedDisk, Move, Pace, Stage
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Check, Prepare, Verdict
from nodeevictor.model.snapshot import Database, Member, Snapshot, Storage
from nodeevictor.model.units import format_duration

MoveKey = tuple[str, float]


@dataclass(eq=False)
class Draft:
    snapshot: Snapshot
    database: Database
    now: float
    moves: dict[MoveKey, Move] = field(init=False)
    freed: list[FreedDisk] = field(init=False)
    emptied: dict[str, Move] = field(init=False)  # by member
    last_zone: str | None = field(init=False)
    closed: dict[str, ClosedNode] = field(init=False)
    paces: dict[str, Pace] = field(init=False)
    # Moves that count as gone: they have begun for good, or were admitted in this pass.
    away: set[MoveKey] = field(default_factory=set)
    preparing: set[MoveKey] = field(default_factory=set)
    finishing: set[MoveKey] = field(default_factory=set)
    evicting: set[MoveKey] = field(default_factory=set)
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)
    checks: dict[str, tuple[Check, ...]] = field(default_factory=dict)  # by member
    queue: list[Move] = field(default_factory=list)  # every candidate's, in the order of turns
    closing: set[str] = field(default_factory=set)  # nodes that need our taint
    seeking_room: set[str] = field(default_factory=set)  # members
    siblings: list["Draft"] = field(default_factory=list)
    urgent: bool = False

    def __post_init__(self) -> None:
        progress = self.database.progress
        self.moves = {move.key: move for move in progress.moves}
        self.freed = list(progress.freed)
        self.emptied = {move.member: move for move in progress.emptied}
        self.last_zone = progress.last_zone
        self.closed = {each.node: each for each in progress.closed}
        self.paces = dict(progress.paces)

    def update(self, move: Move, **changes: Any) -> Move:
        if changes.get("stage") is Stage.RELEASED and self.moves[move.key].is_active:
            changes["released_at"] = self.now
        self.moves[move.key] = replace(self.moves[move.key], **changes)
        return self.moves[move.key]

    def select(self, keys: set[MoveKey]) -> tuple[Move, ...]:
        return tuple(move for key, move in self.moves.items() if key in keys)

    def report(self, who: Member | Move, node: str, hold: Hold) -> None:
        member = who.id if isinstance(who, Member) else who.member
        self.verdicts[member, node] = Verdict(self.database.key, member, who.pod, node, hold)

    def evidence(self) -> Reading | Hold:
        """The reading, if it is good enough to explain a hold with."""
        reading = self.database.reading
        if reading is None:
            return Hold(Reason.STALE_READING, "the database has not been read yet")
        if reading.failure:
            return reading.failure
        limit = self.database.traits.max_reading_age
        if not 0 <= self.now - reading.taken_at <= limit:
            cause = f"the last reading is more than {format_duration(limit)} old"
            return Hold(Reason.STALE_READING, cause)
        return reading

    def proof(self) -> Reading | None:
        """The reading, if it is good enough to act on: it also began after the last disruption."""
        reading = self.evidence()
        if isinstance(reading, Reading) and reading.taken_at > self.database.disrupted_at:
            return reading
        return None

    def is_under_way(self) -> bool:
        """Whether some move is getting on by itself, by the verdicts so far."""
        phases = {verdict.hold.reason.phase for verdict in self.verdicts.values()}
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
        if self.database.traits.own_zones:
            reading = self.database.reading
            standing = reading.members.get(member_id) if reading else None
            return standing.zone if standing else None
        member = self.database.members.get(member_id)
        return member.zone if member else None

    def is_up(self, reading: Reading, member_id: str) -> bool:
        """Up by the database's word, on the very pod that we see running."""
        standing, member = reading.members.get(member_id), self.database.members.get(member_id)
        if standing is None or standing.health is not Health.UP:
            return False
        if member is None:
            # Only a database with its own zones can vouch for members that we do not guard.
            return self.database.traits.own_zones and not standing.pod_uid
        return standing.pod_uid == member.pod_uid and not member.terminating

    def is_settled(self, reading: Reading, member_id: str) -> bool:
        since = self.database.steadiness.up_since.get(member_id)
        settle = self.database.rules.settle
        return settle == 0 or (since is not None and reading.taken_at - since[1] >= settle)

    def order(self, reading: Reading, moves: tuple[Move, ...]) -> Prepare:
        leaving = {move.member for move in self.moves.values()}
        open_zones = {move.zone for move in self.moves.values()}

        def exposure(member: Member) -> tuple[bool, bool, bool, str]:
            node = self.snapshot.nodes.get(member.node or "")
            marked = node is None or node.is_marked
            requested = marked and (node is None or node.request is not None)
            return marked, requested, self.zone_of(member.id) in open_zones, member.id

        staying = [
            member
            for member in self.database.members.values()
            if member.id not in leaving and self.is_up(reading, member.id)
        ]
        return Prepare(moves, tuple(member.id for member in sorted(staying, key=exposure)))
