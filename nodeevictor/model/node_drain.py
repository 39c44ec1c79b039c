"""The NodeDrain resource. Its CRD is generated from these models."""

from typing import Literal

from pydantic import Field

from nodeevictor.model.schema import Schema, Timestamp

PhaseName = Literal["Waiting", "Preparing", "Releasing", "Released", "Blocked", "Paused"]
TIMELINE_LENGTH = 50


class Outlook(Schema):
    """The phase, reason and message of a hold."""

    phase: PhaseName = Field(description="How far the drain has come.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, and what would end the hold.")


class CheckResult(Schema):
    """The result of one safety rule for one member."""

    name: str = Field(description="The rule.")
    passed: bool = Field(description="Whether the member passes it.")
    detail: str | None = Field(None, description="Why it does not.")
    blocked: bool | None = Field(None, description="If it does not, whether a person must act.")


class Incident(Schema):
    """A member that went with no evidence that this was safe."""

    time: Timestamp = Field(description="When it was seen.")
    kind: str = Field(description="ForcedRelease, Deleted, NoExecute, NodeLost or ForcedUpgrade.")
    policy: str = Field(description="The DrainPolicy, as namespace/name.")
    pod: str = Field(description="The member's pod.")
    zone: str | None = Field(None, description="Its fault domain.")
    message: str = Field(description="What happened.")
    user: str | None = Field(None, description="Who forced it, as the API server knows them.")


class MemberOutlook(Outlook):
    """The hold of one guarded member on the node."""

    policy: str = Field(description="The DrainPolicy, as namespace/name.")
    pod: str = Field(description="The member's pod.")
    zone: str | None = Field(None, description="Its fault domain.")
    strategy: str | None = Field(None, description="How it leaves, once that is chosen.")
    checks: list[CheckResult] | None = Field(None, description="The checks that were made.")
    read_at: Timestamp | None = Field(None, description="When the reading behind them began.")


class TimelineEntry(Outlook):
    """One change in the drain's phase or reason."""

    time: Timestamp = Field(description="When the drain entered this state.")
    bytes_moved: int | None = Field(None, description="Data copied in that drain until then.")


class DrainProgress(Schema):
    """How many members and how much data the drain still waits for."""

    members_held: int = Field(description="Members that still hold the node.")
    bytes_left: int | None = Field(None, description="Data still to copy, where it is known.")
    bytes_total: int | None = Field(None, description="Data to copy in all, where it is known.")
    bytes_moved: int | None = Field(None, description="Data copied in this drain so far.")


class NodeDrainStatus(Outlook):
    """A report by the daemon. No decision depends on it."""

    node_uid: str = Field(description="The node's UID, since names can be reused.")
    started_at: Timestamp = Field(description="When this drain was first seen.")
    ended_at: Timestamp | None = Field(None, description="When it was released or withdrawn.")
    node_gone_at: Timestamp | None = Field(
        None, description="When the node was found deleted. The report goes seven days later."
    )
    progress: DrainProgress = Field(description="What is left to do.")
    estimate: Timestamp | None = Field(None, description="When the last member should have left.")
    deadline: Timestamp | None = Field(None, description="When the platform stops waiting.")
    deadline_source: str | None = Field(None, description="Where the deadline comes from.")
    missed_deadline: Timestamp | None = Field(
        None, description="The last deadline that passed while the node was held, in any drain."
    )
    late: bool | None = Field(None, description="True if the deadline is likely to be missed.")
    drainer: str | None = Field(None, description="The drainer, as far as it can be told.")
    zone: str | None = Field(None, description="The fault domain of the node's members.")
    note: str | None = Field(None, description="What else to know about this drain.")
    updated_at: Timestamp | None = Field(None, description="When this report was written.")
    incidents: list[Incident] | None = Field(
        None, description="Members that went with no evidence of safety, oldest first."
    )
    members: list[MemberOutlook] = Field(description="Each guarded member on the node.")
    timeline: list[TimelineEntry] = Field(description="The latest changes, oldest first.")
