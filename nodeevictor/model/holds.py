"""Why a member is held, and what would end the hold."""

import enum

from msgspec import Struct

from nodeevictor.model import names
from nodeevictor.model.units import format_bytes, format_duration


class Phase(enum.StrEnum):
    """A group of reasons. A node shows the first phase that any of its members is in."""

    PAUSED = "Paused"
    BLOCKED = "Blocked"
    PREPARING = "Preparing"
    WAITING = "Waiting"
    RELEASING = "Releasing"
    RELEASED = "Released"


STALLED_AFTER = 300.0  # without progress, a copy has no estimate
_P = Phase
_SOON = "This passes within seconds"
_LOG = "See the daemon's log; it keeps trying"
_FORCE = f"accept the risk with the node annotation {names.FORCE_RELEASE}"


class Reason(enum.Enum):
    """The cause of a hold in one word, with its phase and a default sentence on what ends it."""

    PAUSED = "Paused", _P.PAUSED, f"Remove the annotation {names.PAUSED} to resume"

    INVALID_POLICY = "InvalidPolicy", _P.BLOCKED, "Correct the DrainPolicy"
    POLICY_DELETED = "PolicyDeleted", _P.BLOCKED, f"Uncordon the node, or {_FORCE}"
    STANDING_DOWN = "StandingDown", _P.BLOCKED, f"Uncordon the node, or {_FORCE}"
    UNREADABLE = "Unreadable", _P.BLOCKED, "The drain goes on once the database can be read"
    NO_SAFE_STRATEGY = "NoSafeStrategy", _P.BLOCKED, "Choose a strategy that suits the data"
    LAST_COPY = "LastCopy", _P.BLOCKED, f"Add a member on another node, or {_FORCE}"
    CROWDED_NODE = "CrowdedNode", _P.BLOCKED, f"Move a member to another node, or {_FORCE}"
    UNKNOWN_ZONE = "UnknownZone", _P.BLOCKED, "The drain goes on once the member reports its zone"
    NO_SUCCESSOR = "NoSuccessor", _P.BLOCKED, "The drain goes on once another member can lead"
    NO_CAPACITY = "NoCapacity", _P.BLOCKED, "Add capacity for the data"
    NO_ROOM = "NoRoom", _P.BLOCKED, "Add a node that can take the pod"
    CLAIM_KEPT = (
        "ClaimKept",
        _P.BLOCKED,
        "Set deleteClaims: true in the DrainPolicy, or drain and replace the node",
    )
    STRANDED_CLAIM = (
        "StrandedClaim",
        _P.BLOCKED,
        "Delete the claim and then the pod, or set deleteClaims: true in the DrainPolicy",
    )
    CIRCULAR_WAIT = "CircularWait", _P.BLOCKED, "Uncordon one of the nodes until its member is back"
    STALLED = "Stalled", _P.BLOCKED, "The drain goes on once the data moves again"
    BUDGET_FORBIDS = "BudgetForbids", _P.BLOCKED, "Change the PodDisruptionBudget"
    POD_RETURNS = (
        "PodReturns",
        _P.BLOCKED,
        "Make the pod stop tolerating the node's taints, and then force its deletion",
    )
    NODE_LOST = "NodeLost", _P.BLOCKED, "Its members count as down until they are rebuilt"
    UPGRADE_HALTED = "UpgradeHalted", _P.BLOCKED, "Resume the NodeUpgrade"
    WINDOW_TOO_SHORT = (
        "WindowTooShort",
        _P.BLOCKED,
        "Lengthen a window, or move it now with nodeevictor evacuate",
    )
    ACTION_FAILED = "ActionFailed", _P.BLOCKED, _LOG
    INTERNAL_ERROR = "InternalError", _P.BLOCKED, _LOG

    MOVING_LEADER = "MovingLeader", _P.PREPARING, "The pod goes once another member leads"
    ENTERING_MAINTENANCE = (
        "EnteringMaintenance",
        _P.PREPARING,
        "The pod goes once the database confirms the maintenance",
    )
    REPLICATING = "Replicating", _P.PREPARING, "The pod goes once it holds no data"
    IRREVERSIBLE = "Irreversible", _P.PREPARING, "It ends once the member holds no data"

    NOT_SYNCED = "NotSynced", _P.WAITING, "The drain goes on once the daemon has caught up"
    CHECKING = "Checking", _P.WAITING, _SOON
    MARK_DELAY = "MarkDelay", _P.WAITING, "Drain the node to start now"
    DRAINER_AT_WORK = "DrainerAtWork", _P.WAITING, "Drain the node to start now"
    NEEDS_REQUEST = "NeedsRequest", _P.WAITING, "Drain the node to start"
    WITHDRAWN = "Withdrawn", _P.WAITING, "Cordon and drain the node to start again"
    BACK_OFF = "BackOff", _P.WAITING, "Ask again then, or drain the node"
    OBSERVING = "Observing", _P.WAITING, "Nothing is held or changed"
    STALE_READING = "StaleReading", _P.WAITING, "The drain goes on after a fresh reading"
    UNHEALTHY = "Unhealthy", _P.WAITING, "The drain goes on once the database is healthy"
    MEMBER_DOWN = "MemberDown", _P.WAITING, "The drain goes on once it is back or replaced"
    SETTLING = "Settling", _P.WAITING, "The drain goes on if it stays healthy"
    OTHER_ZONE_OPEN = "OtherZoneOpen", _P.WAITING, "The drain goes on once that zone has recovered"
    RECOVERING = "Recovering", _P.WAITING, "The drain goes on once that member has caught up"
    MAINTENANCE_EXPIRED = (
        "MaintenanceExpired",
        _P.WAITING,
        "The drain goes on once those members are back, or the database has healed",
    )
    MAX_UNAVAILABLE = "MaxUnavailable", _P.WAITING, "The pod goes once one of those is back"
    MAX_EXCLUDED_NODES = (
        "MaxExcludedNodes",
        _P.WAITING,
        "The exclusion starts once one of those is empty",
    )
    MAX_COPYING_NODES = "MaxCopyingNodes", _P.WAITING, "The move starts once one of those is done"
    OUTSIDE_WINDOW = "OutsideWindow", _P.WAITING, "The move starts in a window that has time for it"
    WAITING_FOR_TURN = "WaitingForTurn", _P.WAITING, "The move starts in the node's turn"
    ROLLING_OUT = "RollingOut", _P.WAITING, "The pod goes once the rollout leaves room for it"
    BELOW_MINIMUM = "BelowMinimum", _P.WAITING, "The pod goes once enough pods are Ready"
    TOO_FEW_COPIES = "TooFewCopies", _P.WAITING, "The pod goes once another copy is up to date"
    BUDGET_EXHAUSTED = "BudgetExhausted", _P.WAITING, "The pod goes once the PDB allows it"
    SHARED_NODE = "SharedNode", _P.WAITING, "The pod goes once that member can go too"
    UNGUARDED_PODS = "UnguardedPods", _P.WAITING, "The pod goes once they have left"

    EVICTING = "Evicting", _P.RELEASING, _SOON
    FORCED = "Forced", _P.RELEASING, _SOON
    TERMINATING = "Terminating", _P.RELEASING, "The drain goes on once the pod has stopped"

    RELEASED = "Released", _P.RELEASED, "The drain may go on"

    def __init__(self, label: str, phase: Phase, remedy: str):
        self.label = label
        self.phase = phase
        self.remedy = remedy


class Transfer(Struct, frozen=True):
    """How far a copy has come."""

    bytes_left: int
    bytes_total: int
    bytes_per_second: float | None = None
    idle_seconds: float = 0  # for how long the readings have shown no progress

    @property
    def has_begun(self) -> bool:
        """Whether any data has been copied yet."""
        return self.bytes_left < self.bytes_total

    @property
    def seconds_left(self) -> float | None:
        """The time that the rest of the copy will take, or None while no rate is known."""
        return self.bytes_left / self.bytes_per_second if self.bytes_per_second else None

    def __str__(self) -> str:
        left = f"{format_bytes(self.bytes_left)} left to copy"
        if self.idle_seconds >= STALLED_AFTER and self.bytes_left:
            return f"{left}, and none copied for {format_duration(self.idle_seconds)}"
        if self.bytes_per_second is None or self.seconds_left is None:
            return f"{left}, no estimate yet"
        rate = format_bytes(self.bytes_per_second)
        return f"{left} at {rate}/s, about {format_duration(self.seconds_left)}"


class Hold(Struct, frozen=True):
    """Why a member may not leave its node yet, and what would end that.

    `cause` is a clause. `remedy` is a sentence without its full stop, and replaces the reason's
    own.
    """

    reason: Reason
    cause: str
    remedy: str = ""
    transfer: Transfer | None = None
    warning: str = ""  # whole sentences, on a deadline that will be missed
    wants_node: bool = False  # one more node like the member's own would lift it
    wants_uncordon: tuple[str, ...] = ()  # nodes that keep out a member which it may need
    until: float | None = None  # when it ends by itself, if nothing else goes wrong

    @property
    def message(self) -> str:
        """The hold in whole sentences, as the drainer and the user see it."""
        drain_state = f": {self.transfer}" if self.transfer else ""
        text = f"{self.cause}{drain_state}. {self.remedy or self.reason.remedy}."
        return f"{text} {self.warning}" if self.warning else text
