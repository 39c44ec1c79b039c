"""`spec.workload`."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from nodeevictor.drivers.workload.checks.spec import Check
from nodeevictor.model.label_selector import LabelSelector
from nodeevictor.model.schema import Duration, ObjectName, Schema

_ONE_WAY = "set either kind and name, or selector"
_MEMBERS = "members goes only with selector"


class WorkloadSpec(Schema):
    """The `workload` section of a DrainPolicy."""

    model_config = Schema.with_rules(
        ("has(self.kind) == has(self.name) && has(self.name) != has(self.selector)", _ONE_WAY),
        ("has(self.selector) || !has(self.members)", _MEMBERS),
    )

    kind: Literal["StatefulSet", "Deployment", "LeaderWorkerSet", "KnativeService"] | None = Field(
        None, description="The workload's kind. KnativeService covers all the Service's Revisions."
    )
    name: ObjectName | None = Field(None, description="Its name, in the policy's namespace.")
    selector: LabelSelector | None = Field(
        None,
        description="In place of kind and name: selects the pods of one database, whatever owns "
        "them. Never name a role label.",
    )
    members: int | None = Field(
        None,
        ge=1,
        le=2000,
        description="With selector: how many pods there are at full health. By default, the "
        "replicas of their StatefulSets and Deployments, plus the most other pods seen at once.",
    )
    minimum: int | None = Field(
        None,
        ge=0,
        le=1_000_000,
        description="How many replicas, or groups, must be ready before a ready pod goes and "
        "before a move counts as over. By default, the minimum of its Knative Revision or its "
        "HorizontalPodAutoscaler.",
    )
    broken_after: Duration = Field(
        "2m",
        description="A pod that has been unready this long may go out of turn, if its data "
        "survives.",
    )
    checks: list[Check] | None = Field(
        None, max_length=8, description="What must also pass before a Ready pod goes."
    )

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if not (self.kind is None) == (self.name is None) != (self.selector is None):
            raise ValueError(_ONE_WAY)
        if self.members is not None and self.selector is None:
            raise ValueError(_MEMBERS)
        return self

    @field_validator("checks")
    @classmethod
    def _check_names(cls, checks: list[Check] | None) -> list[Check] | None:
        if checks and len({each.name for each in checks}) < len(checks):
            raise ValueError("two checks have the same name")
        return checks
