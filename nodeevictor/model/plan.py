"""What the planner decides."""

from collections.abc import Mapping

from msgspec import Struct

from nodeevictor.model.drain_state import DrainState, Move, Strategy
from nodeevictor.model.holds import Hold, Phase, Transfer


class Prepare(Struct, frozen=True):
    """Make these moves possible, and keep them so. Repeatable."""

    moves: tuple[Move, ...]
    successors: tuple[str, ...]  # sound members that stay, the best place for leadership first


class Finish(Struct, frozen=True):
    """Clear whatever `Prepare` may have set for these moves, and only that. Repeatable."""

    moves: tuple[Move, ...]
    remaining: tuple[Move, ...]  # moves whose setup must stay


class Check(Struct, frozen=True):
    """One rule that a release must pass."""

    name: str
    failure: Hold | None = None


class MemberDecision(Struct, frozen=True):
    """Where one member stands on a node that someone wants it off."""

    database: str
    member: str
    pod: str
    node: str
    hold: Hold
    zone: str | None = None
    strategy: Strategy | None = None
    transfer: Transfer | None = None  # also while the hold is about something else
    estimate: float | None = None  # when the member should have left
    deadline: float | None = None  # when its drainer stops waiting for it
    checks: tuple[Check, ...] = ()  # those that were made; empty if the hold came before any
    read_at: float | None = None

    @property
    def late(self) -> bool:
        return bool(self.hold.warning)

    @property
    def holds_node(self) -> bool:
        return self.hold.reason.phase is not Phase.RELEASED

    @property
    def precedence(self) -> int:
        return list(Phase).index(self.hold.reason.phase)


class Decision(Struct, frozen=True):
    """For one database. `drain_state` must be stored before any of the actions is carried out."""

    drain_state: DrainState
    member_decisions: tuple[MemberDecision, ...] = ()
    finish: Finish | None = None
    prepare: Prepare | None = None
    evict: tuple[Move, ...] = ()
    delete_pvcs: tuple[str, ...] = ()  # members whose local claims are to be deleted
    nodes_to_taint: frozenset[str] = frozenset()  # nodes that need our taint for a move to start
    seeks_room: tuple[str, ...] = ()  # members that go only if another node can take them
    drain_active: bool = False  # a member is on a marked node, or a zone is open
    urgent: bool = False  # something waits on the next reading


Plan = Mapping[str, Decision]
