"""What a drain has done to one database. It is stored in the policy's status."""

import enum
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodeevictor.model.units import Count, ObjectName, Seconds


class Strategy(enum.StrEnum):
    """How a member leaves its node: with its data, after a copy, or to be rebuilt later."""

    MAINTENANCE = "Maintenance"
    EXCLUSION = "Exclusion"
    REBUILD = "Rebuild"


class Stage(enum.StrEnum):
    """How far a move has come."""

    PREPARING = "Preparing"
    RELEASING = "Releasing"  # an eviction may have been sent
    RELEASED = "Released"  # the member has left, and the database has yet to recover
    RECOVERED = "Recovered"  # this and the next last until the setup is lifted
    WITHDRAWN = "Withdrawn"


class PrepareState(enum.StrEnum):
    """What we have set in the database for a move: maintenance, or an exclusion."""

    NONE = "None"
    STARTED = "Started"  # recorded before the driver's `prepare`, which may or may not have run
    DONE = "Done"
    CLEARED = "Lifted"


class Stored(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The base of every form that is stored in Kubernetes. Its times are Unix seconds."""


class Move(Stored, frozen=True, kw_only=True):
    """One member's way off its node, from its preparation until the database has recovered."""

    member: str
    pod: ObjectName
    pod_uid: str  # empty if only its disk was there
    node: ObjectName
    node_uid: str
    zone: str | None  # None if the database loses nothing by it
    strategy: Strategy | None  # None for a plain eviction
    started_at: Seconds
    stage: Stage
    prepare_state: PrepareState = msgspec.field(name="setup", default=PrepareState.NONE)
    # The driver's own note of what the member held.
    driver_data: str = msgspec.field(name="identity", default="")
    draining: bool = True  # False for a restart on an unmarked node
    forced: bool = False
    data_bytes: Count | None = None  # when it started
    released_at: Seconds | None = None
    # It is an exclusion, and has not been given its zone's turn. An empty member never needs one.
    keeps_serving: bool = False

    @property
    def open_zone(self) -> str | None:
        """The zone that the move takes down, or None if it takes none."""
        return None if self.keeps_serving and not self.forced else self.zone

    @property
    def is_serving(self) -> bool:
        """Whether the member is being excluded, and is meant to serve meanwhile."""
        return self.keeps_serving and self.is_active and not self.forced

    @property
    def key(self) -> tuple[str, float]:
        """The member and the start time, which tell this move from the member's other moves."""
        return self.member, self.started_at

    @property
    def is_active(self) -> bool:
        """Whether the member has yet to leave its node."""
        return self.stage in (Stage.PREPARING, Stage.RELEASING)

    @property
    def is_set_up(self) -> bool:
        """Whether a maintenance or an exclusion may be set in the database for this move."""
        return self.prepare_state in (PrepareState.STARTED, PrepareState.DONE)


class FreedDisk(Stored, frozen=True, kw_only=True):
    """A local disk that no longer holds its node."""

    member: str
    node_uid: str
    for_reboot_only: bool = False
    cordoned_at: str = ""  # the node's, when it was freed


class ReleasedDisk(Stored, frozen=True, kw_only=True):
    """A local disk that we gave up for good. Its claim is deleted once its node is gone."""

    member: str
    node: ObjectName
    node_uid: str
    volumes: tuple[str, ...]  # so that a later disk of the same member is not taken for it
    pod_uid: str = ""  # of the pod that was leaving it
    was_emptied: bool = False  # by an exclusion


class TaintedNode(Stored, frozen=True, kw_only=True):
    """A node that keeps our taint, so that a drainer's next try finds it empty."""

    node: ObjectName
    node_uid: str
    until: Seconds
    for_notice: bool = False  # or it was emptied on a notice, and stays closed while that lasts


class Restart(Stored, frozen=True, kw_only=True):
    """The time at which a member was restarted on request, kept for the back-off."""

    member: str
    at: Seconds


class MoveDuration(Stored, frozen=True, kw_only=True):
    """How long a recent move took."""

    hold_seconds: Seconds  # from its start until the member had left
    total_seconds: Seconds  # until the database had recovered
    data_bytes: Count | None = None
    batch_bytes: Count | None = None  # of all the members that moved at once
    measured_at: Seconds

    def scaled(self, data_bytes: int | None) -> tuple[float, float]:
        """Return the hold time and the total time, scaled to a member of this size."""
        ratio = data_bytes / self.data_bytes if self.data_bytes and data_bytes is not None else 1
        return self.hold_seconds * ratio, self.total_seconds * ratio


PLAIN_EVICTION = "Eviction"


def duration_key(strategy: Strategy | None) -> str:
    """Return the key under which the durations of a strategy's moves are stored."""
    return strategy.value if strategy else PLAIN_EVICTION


class DrainState(Stored, frozen=True, kw_only=True):
    """What drains have done to one database, and must still finish or undo."""

    moves: tuple[Move, ...] = ()
    freed: tuple[FreedDisk, ...] = ()
    released: tuple[ReleasedDisk, ...] = ()
    # Completed exclusions, to be undone if their members return.
    completed_exclusions: tuple[Move, ...] = msgspec.field(name="emptied", default=())
    last_zone: str | None = None
    size: Count | None = None  # when the zone opened: members added since then are surge
    database: str = ""  # the reading's `database` when the zone opened
    tainted_nodes: tuple[TaintedNode, ...] = msgspec.field(name="closed", default=())
    restarts: tuple[Restart, ...] = ()  # recent ones, oldest first
    # By `duration_key`.
    durations: dict[str, MoveDuration] = msgspec.field(name="paces", default_factory=dict)

    @property
    def open_zones(self) -> list[str]:
        """The zones whose members may be down.

        There is at most one, unless a release was forced.
        """
        return sorted({move.open_zone for move in self.moves if move.open_zone is not None})

    def with_prepare_state(
        self, moves: Iterable[Move], prepare_state: PrepareState
    ) -> "DrainState":
        """Return a copy in which these moves have this prepare state."""
        keys = {move.key for move in moves}
        changed = (
            replace(m, prepare_state=prepare_state) if m.key in keys else m for m in self.moves
        )
        return replace(self, moves=tuple(changed))
