"""What a driver has learnt about its database, and the questions that the planner asks of it."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.plan import Prepare


class Traits(Struct, frozen=True, kw_only=True):
    """What is true of every database of one kind. Times are seconds."""

    strategies: frozenset[Strategy]
    sees_data: bool
    own_zones: bool = False  # the fault domain is the database's, never a node label
    grouped: bool = False  # members fall in groups, which a PDB's count of pods cannot measure
    # The kind of owner whose PDBs make way for a zone once its first member is down, and go
    # back by themselves.
    budget_keeper: str = ""
    kept_budgets: tuple[str, ...] = ()  # by name, those of its PDBs that name no owner
    stranded_remedy: str = ""  # where deleting a stranded claim is not what brings a member back
    settle: float
    drain_interval: float  # between readings while something waits on one
    rest_interval: float
    return_interval: float | None = None  # while a member is restarting, if readings are quick
    max_reading_age: float  # from the start of a reading to an eviction on its word
    read_timeout: float

    def keeps(self, budget: str, owner_kind: str) -> bool:
        return budget in self.kept_budgets or bool(owner_kind and owner_kind == self.budget_keeper)


class Health(enum.Enum):
    UP = enum.auto()
    DOWN = enum.auto()
    REPLACING = enum.auto()  # a new member that stands in for a released one, and is not up yet
    DRAINED = enum.auto()  # proven to hold nothing that the database needs


class MemberStatus(Struct, frozen=True, kw_only=True, gc=False):
    health: Health
    pod_uid: str = ""  # the pod that this was observed on
    detail: str = ""  # why it is not up, to follow its name: "is not Ready"
    zone: str | None = None
    leader: bool = False
    driver_data: str = ""  # copied into the member's move
    data_bytes: int | None = None  # what a copy of it would have to move
    group: str = ""  # members of one group are available only together
    startup_blocker: Hold | None = None  # why it cannot come up, if the driver knows
    failed: bool = False  # so lastingly down that moving it costs nothing, if its data survives
    # Retired, yet others may have to wait until it or its successor is up.
    needs_replacement: bool = False


class Rollout(Struct, frozen=True, kw_only=True):
    """An update in progress, which takes members down by itself."""

    subject: str  # "Deployment web"
    claim: int  # how many more members, or groups, it may take down at any moment
    outdated: frozenset[str]  # the members that it may pick


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Evidence from one moment. The methods are pure; a driver overrides those it knows better."""

    taken_at: float  # when the reading began
    members: Mapping[str, MemberStatus] = field(default_factory=dict)
    size: int = 0  # members at full health, without surge
    unnamed_missing: int = 0  # members that should exist, have no name yet, and replace no move
    blocker: Hold | None = None  # nothing may go
    degraded: Hold | None = None  # no zone may open, but an open one may go on
    database: str = ""  # policies that report the same value share one open zone
    spare_faults: int | None = None  # zones that could still fail, if the database says
    group_size: int = 1  # members in each group. `size` counts members all the same
    rollout: Rollout | None = None
    warnings: tuple[str, ...] = ()  # clauses for `doctor` and `plan`. They hold nothing

    def refusal(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Why the database cannot spare `leaving`, which leave as one, on top of `absent`."""
        return None

    def needs_preparing(self, request: Prepare) -> bool:
        """Whether the driver's `prepare` has something to start, repair or renew."""
        return False

    def unprepared(self, move: Move, request: Prepare) -> Hold | None:
        """What must still happen before this member's pod or disk may go."""
        return None

    def is_final(self, move: Move) -> bool:
        """Whether this exclusion has gone too far to be undone."""
        return False

    def is_void(self, move: Move) -> bool:
        """Whether this maintenance has vanished or become harmful, and must be ended."""
        return False

    def awaits_return(self, move: Move) -> bool:
        """Whether this completed exclusion outlasts its move.

        If the member comes back to a node that stays, the move is finished again, as withdrawn.
        """
        return False

    def unrecovered(self, move: Move) -> Hold | None:
        """Why the database has not yet got over this released move."""
        member_status = self.members.get(move.member)
        if member_status is None or member_status.health is Health.DRAINED:
            return None
        if member_status.health is not Health.UP:
            return Hold(Reason.RECOVERING, f"{move.member} {member_status.detail}")
        if member_status.pod_uid == move.pod_uid:
            return Hold(Reason.RECOVERING, f"{move.member} has not restarted yet")
        return None


def unreadable(taken_at: float, cause: str) -> Observation:
    return Observation(taken_at=taken_at, blocker=Hold(Reason.UNREADABLE, cause))
