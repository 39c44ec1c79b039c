"""The NodeUpgrade resource. Its CRD is generated from these models."""

import zoneinfo
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nodeevictor.model.conditions import Condition
from nodeevictor.model.label_selector import LabelSelector
from nodeevictor.model.schema import Duration, Schema, Timestamp
from nodeevictor.model.units import parse_duration

KIND = "NodeUpgrade"
DEFAULT_MAX_NODES = 32
MOST_NODES = 2000  # each is listed in the status, which must fit into etcd
HISTORY_LENGTH = 200
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
UpgradePhase = Literal["Pending", "Running", "Waiting", "Paused", "Halted", "Succeeded"]
NodeStep = Literal["Queued", "Emptying", "Empty", "Done"]

_ONE_PLATFORM = "set either eks or karpenter"
_FIXED = "cannot be changed: delete this NodeUpgrade, and make another"
_WEEK = 7 * 24 * 3600
_AWS_NAME = r"^[0-9A-Za-z][A-Za-z0-9_-]*$"


def _known_time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is no IANA time zone, such as Europe/Berlin") from None
    return name


def _within_a_week(duration: str) -> str:
    if not 0 < parse_duration(duration) <= _WEEK:
        raise ValueError("must be more than 0, and at most 168h")
    return duration


class Canary(Schema):
    """The first nodes of an upgrade, after which it waits."""

    nodes: int = Field(1, ge=1, le=MOST_NODES, description="How many nodes with members go first.")
    soak: Duration = Field("0s", description="How long the upgrade waits once they are done.")
    approve: bool = Field(False, description="Also wait for `nodeevictor approve`.")


class Window(Schema):
    """A recurring time in which moves may start."""

    days: list[Day] | None = Field(
        None, min_length=1, max_length=7, description="The days on which it opens. By default all."
    )
    start: str = Field(
        pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$", description='When it opens, as in "01:00".'
    )
    duration: Annotated[Duration, AfterValidator(_within_a_week)] = Field(
        description="How long it stays open, up to 168h."
    )
    time_zone: Annotated[str, AfterValidator(_known_time_zone)] = Field(
        "UTC", max_length=64, description="An IANA time zone, such as Europe/Berlin."
    )


class Eks(Schema):
    """An EKS managed node group, and what it is upgraded to."""

    cluster: str = Field(pattern=_AWS_NAME, max_length=100, description="The EKS cluster's name.")
    nodegroup: str = Field(pattern=_AWS_NAME, max_length=63, description="The group to upgrade.")
    version: str | None = Field(
        None,
        pattern=r"^[0-9]+[.][0-9]+$",
        max_length=16,
        description='The Kubernetes version, as in "1.34". By default the cluster\'s.',
    )
    method: Literal["Replace", "Update"] = Field(
        "Replace",
        description="Replace moves to a copy of the group, and deletes the old one. Update runs "
        "the group's own update, for a group that another tool owns.",
    )


class Karpenter(Schema):
    """Karpenter, which needs no settings."""


class PlatformSpec(Schema):
    """The platform that adds the new nodes and removes the old ones."""

    model_config = Schema.with_rules(("has(self.eks) != has(self.karpenter)", _ONE_PLATFORM))

    eks: Eks | None = Field(None, description="Upgrades an EKS managed node group.")
    karpenter: Karpenter | None = Field(None, description="Deletes each emptied node's NodeClaim.")

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.eks is None) == (self.karpenter is None):
            raise ValueError(_ONE_PLATFORM)
        return self

    @property
    def drains_by_itself(self) -> bool:
        """Whether the platform picks the nodes and drains them, as EKS's own update does."""
        return self.eks is not None and self.eks.method == "Update"


class NodeUpgradeSpec(Schema):
    """Which nodes to upgrade, and within which limits."""

    model_config = Schema.with_rules(
        ("self.nodes == oldSelf.nodes", f"nodes {_FIXED}"),
        (
            "has(self.platform) == has(oldSelf.platform) && "
            "(!has(self.platform) || self.platform == oldSelf.platform)",
            f"platform {_FIXED}",
        ),
    )

    nodes: LabelSelector = Field(
        description="The nodes to upgrade. They are fixed, by UID, when the upgrade starts."
    )
    to: LabelSelector | None = Field(
        None, description="The only nodes on which members may land. By default all others."
    )
    canary: Canary | None = Field(None, description="Upgrades some nodes first, and waits.")
    max_nodes: int = Field(
        DEFAULT_MAX_NODES,
        ge=1,
        le=MOST_NODES,
        description="How many nodes are emptied at once, over all databases.",
    )
    windows: list[Window] | None = Field(
        None, min_length=1, max_length=16, description="When moves may start. By default always."
    )
    platform: PlatformSpec | None = Field(
        None, description="Adds and removes nodes. With none, the nodes are only emptied."
    )


class UpgradeNode(Schema):
    """One node of an upgrade."""

    name: str = Field(description="The node's name.")
    uid: str = Field(description="Its UID, since names can be reused.")
    zone: str = Field("", description="Its zone.")
    step: NodeStep = Field(
        "Queued",
        description="Queued and closed to new pods, Emptying, Empty while its platform removes "
        "it, or Done.",
    )
    canary: bool | None = Field(None, description="True if it is one of the canary's.")
    started_at: Timestamp | None = Field(None, description="When its turn began.")
    done_at: Timestamp | None = Field(None, description="When it was done.")


class NodesToAdd(Schema):
    """How many nodes one zone lacks."""

    zone: str = Field(description="The zone.")
    nodes: int = Field(description="How many nodes are enough.")
    like: str = Field(description="A node that they must resemble in size, labels and disks.")


class Halt(Schema):
    """What tripped the breaker."""

    id: str = Field(description="The value of the annotation nodeevictor.io/resume that resumes.")
    time: Timestamp = Field(description="When the upgrade was halted.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="What happened.")


class PlatformUpdate(Schema):
    """The latest attempt of a platform that drains the nodes itself."""

    attempt: int = Field(description="Its number, from 1. It is stored before the call.")
    started_at: Timestamp = Field(description="When it was decided on.")
    id: str = Field("", description="The platform's ID for it, once that is known.")
    ended_at: Timestamp | None = Field(None, description="When it was seen to have ended.")
    succeeded: bool | None = Field(None, description="True if it ended with success.")
    fruitless: int = Field(0, description="Attempts in a row in which no member moved.")


class HistoryEntry(Schema):
    """Something that happened to an upgrade, or that a person did to it."""

    time: Timestamp = Field(description="When it happened.")
    reason: str = Field(description="What happened, in one word.")
    message: str = Field(description="What happened.")
    user: str | None = Field(None, description="Who did it, as the API server authenticated them.")


class NodeUpgradeStatus(Schema):
    """Written by the daemon. It is all that a new leader needs to go on."""

    phase: UpgradePhase = Field("Pending", description="How the upgrade stands.")
    reason: str = Field("", description="Why, in one word.")
    message: str = Field("", description="Why, and what would end a wait.")
    observed_generation: int | None = Field(None, description="The generation last acted on.")
    conditions: list[Condition] = Field(
        default_factory=list, description="Succeeded, Progressing, Stalled and Halted."
    )
    nodes_done: int = Field(0, description="Nodes that are done.")
    nodes_total: int = Field(0, description="Nodes in all.")
    bytes_left: int | None = Field(None, description="Local data that has yet to move.")
    estimate: Timestamp | None = Field(None, description="When the whole upgrade should end.")
    planned_seconds: int | None = Field(None, description="The plan's time for all the moves.")
    started_at: Timestamp | None = Field(None, description="When its nodes were fixed.")
    ended_at: Timestamp | None = Field(None, description="When it succeeded.")
    blockers: list[str] | None = Field(None, description="What keeps it Pending.")
    nodes_to_add: list[NodesToAdd] | None = Field(None, description="The room that it waits for.")
    halt: Halt | None = Field(None, description="Why it is Halted.")
    armed_at: Timestamp | None = Field(None, description="Only a later loss trips the breaker.")
    closed_at: Timestamp | None = Field(None, description="When its nodes were closed to new pods.")
    progress_at: Timestamp | None = Field(None, description="When something was last seen to move.")
    canary_passed_at: Timestamp | None = Field(None, description="When the rest was let go on.")
    update: PlatformUpdate | None = Field(None, description="The platform's own update.")
    databases: list[str] = Field(
        default_factory=list, description="The DrainPolicies that have had a member on its nodes."
    )
    nodes: list[UpgradeNode] = Field(default_factory=list, description="Its nodes, in their order.")
    history: list[HistoryEntry] = Field(
        default_factory=list, description="What has happened, oldest first."
    )
