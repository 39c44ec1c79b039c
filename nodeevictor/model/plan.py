"""What the planner decides."""

from collections.abc import Mapping

from msgspec import Struct

from nodeevictor.model.holds import Hold, Phase
from nodeevictor.model.progress import Move, Progress


class Prepare(Struct, frozen=True):
    """Make these moves possible, and keep them so. Repeatable."""

    moves: tuple[Move, ...]
    successors: tuple[str, ...]  # sound members that stay, the best place for leadership first


class Finish(Struct, frozen=True):
    """Clear whatever `Prepare` may have set for these moves, and only that. Repeatable."""

    moves: tuple[Move, ...]
    remaining: tuple[Move, ...]  # moves whose setup must stay


class Verdict(Struct, frozen=True):
    """Where one member stands on a node that someone wants it off."""

    database: str
    member: str
    pod: str
    node: str
    hold: Hold

    @property
    def holds_node(self) -> bool:
        return self.hold.reason.phase is not Phase.RELEASED

    @property
    def precedence(self) -> int:
        return list(Phase).index(self.hold.reason.phase)


class Decision(Struct, frozen=True):
    """For one database. `progress` must be stored before any of the actions is carried out."""

    progress: Progress
    verdicts: tuple[Verdict, ...] = ()
    finish: Finish | None = None
    prepare: Prepare | None = None
    evict: tuple[Move, ...] = ()
    engaged: bool = False  # a member is on a marked node, or a zone is open
    urgent: bool = False  # something waits on the next reading


Plan = Mapping[str, Decision]
