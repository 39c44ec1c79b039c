"""The NodeDrain resource. Its CRD is generated from these models."""

from typing import Literal

from pydantic import Field

from nodeevictor.model.schema import Schema, Timestamp

PhaseName = Literal["Waiting", "Preparing", "Releasing", "Released", "Blocked", "Paused"]


class Outlook(Schema):
    phase: PhaseName = Field(description="How far the drain has come.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field(description="Why, and what would end the hold.")


class MemberOutlook(Outlook):
    policy: str = Field(description="The DrainPolicy, as namespace/name.")
    pod: str = Field(description="The member's pod.")


class TimelineEntry(Outlook):
    time: Timestamp = Field(description="When the drain entered this state.")


class DrainProgress(Schema):
    members_held: int = Field(description="Members that still hold the node.")
    bytes_left: int | None = Field(None, description="Data still to copy, where it is known.")
    bytes_total: int | None = Field(None, description="Data to copy in all, where it is known.")


class NodeDrainStatus(Outlook):
    """A report by the daemon. No decision depends on it."""

    node_uid: str = Field(description="The node's UID, since names can be reused.")
    started_at: Timestamp = Field(description="When this drain was first seen.")
    ended_at: Timestamp | None = Field(None, description="When it was released or withdrawn.")
    node_gone_at: Timestamp | None = Field(
        None, description="When the node was found deleted. The report goes seven days later."
    )
    progress: DrainProgress = Field(description="What is left to do.")
    estimate: Timestamp | None = Field(None, description="When the copying should end.")
    deadline: Timestamp | None = Field(None, description="When the platform stops waiting.")
    members: list[MemberOutlook] = Field(description="Each guarded member on the node.")
    timeline: list[TimelineEntry] = Field(description="The latest changes, oldest first.")
