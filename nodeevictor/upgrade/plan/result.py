"""A plan, in the form that `-o json` prints. Times are seconds, and None is unknown."""

import enum

from msgspec import UNSET, UnsetType

from nodeevictor.model.printed import Data


class Outcome(enum.StrEnum):
    """Whether the upgrade would finish, stall or miss a deadline, if that can be told."""

    FINISHES = "Finishes"
    STALLS = "Stalls"
    LATE = "Late"
    UNKNOWN = "Unknown"


class Advice(enum.StrEnum):
    """A remedy that takes a command. The caller puts it into words, since it knows the commands."""

    CHECK_THE_GUARD = "CheckTheGuard"
    GUARD_THE_DATA = "GuardTheData"  # write a policy for it, or mark it as disposable


class ZoneStep(Data, frozen=True, kw_only=True):
    """The members of one database that leave one zone together."""

    policy: str
    zone: str | None
    strategies: list[str]
    nodes: list[str]
    members: list[str]
    bytes: int | None
    seconds: float | None
    under_way: bool = False


class NodeFit(Data, frozen=True, kw_only=True):
    """How long one node would be held, and whether that fits its deadline."""

    name: str
    members: int
    seconds: float | None  # from when it is asked for until it is released
    deadline_seconds: float | None = None
    deadline_source: str | None = None
    fits: bool | None = None
    stalls: bool = False


class RateUsed(Data, frozen=True, kw_only=True):
    """The speed that the forecast assumed for one strategy of one database."""

    policy: str
    strategy: str
    bytes_per_second: float | None
    source: str | None  # None if there is no rate


class Spare(Data, frozen=True, kw_only=True):
    """The pods and data of one zone that need a new place, and whether there is one."""

    zone: str
    pods: int
    local_bytes: int | None
    other_nodes: int  # that take new pods now
    supply: str  # Found, Missing, Replaced or Returns
    nodes_to_add: int = 0  # enough for what is missing
    like: str | None = None  # the node that they must resemble, in its size, labels and disks


class Blocker(Data, frozen=True, kw_only=True):
    """One thing that would stop the upgrade, or let it lose data."""

    reason: str
    message: str
    policy: str | None = None
    nodes: list[str] = []
    advice: Advice | UnsetType = UNSET  # left out of the encoded form when unset


class Result(Data, frozen=True, kw_only=True):
    """The whole answer of `plan`."""

    outcome: Outcome
    summary: str
    method: str
    seconds: float | None = None
    read_at: str | None = None  # of the oldest reading used
    steps: list[ZoneStep] = []
    nodes: list[NodeFit] = []
    rates: list[RateUsed] = []
    spare_capacity: list[Spare] = []
    blockers: list[Blocker] = []
    unknowns: list[str] = []
    irreversible: list[str] = []
    notes: list[str] = []
