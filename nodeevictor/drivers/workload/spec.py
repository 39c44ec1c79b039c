"""`spec.workload`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nodeevictor.model.schema import Duration, LabelKey, LabelValue, ObjectName, Schema
from nodeevictor.model.selectors import Requirement, Selector

_ONE_WAY = "set either kind and name, or selector"
_MEMBERS = "members goes only with selector"
_VALUES = "In and NotIn need values, and Exists and DoesNotExist take none"
_TOO_WIDE = "must require a label, with matchLabels, In or Exists"


class Expression(Schema):
    """One test of a label, as in a Kubernetes label selector."""

    model_config = Schema.with_rules(
        ("(self.operator in ['In', 'NotIn']) == has(self.values)", _VALUES)
    )

    key: LabelKey = Field(description="The label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(
        description="How the label is tested."
    )
    values: list[LabelValue] | None = Field(
        None, min_length=1, max_length=64, description="The values, for In and NotIn."
    )

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if (self.operator in ("In", "NotIn")) != (self.values is not None):
            raise ValueError(_VALUES)
        return self


class LabelSelector(Schema):
    """A Kubernetes label selector that requires at least one label."""

    model_config = Schema.with_rules(
        (
            "has(self.matchLabels) || (has(self.matchExpressions) && "
            "self.matchExpressions.exists(each, each.operator in ['In', 'Exists']))",
            _TOO_WIDE,
        )
    )

    match_labels: dict[LabelKey, LabelValue] | None = Field(
        None, min_length=1, max_length=16, description="Labels that every member's pod has."
    )
    match_expressions: list[Expression] | None = Field(
        None, min_length=1, max_length=16, description="Tests that every member's pod passes."
    )

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        operators = {each.operator for each in self.match_expressions or ()}
        if not (self.match_labels or operators & {"In", "Exists"}):
            raise ValueError(_TOO_WIDE)
        return self

    def as_selector(self) -> Selector:
        """Return this selector in the form that can match a pod's labels."""
        expressions = self.match_expressions or ()
        return Selector(
            dict(self.match_labels or {}),
            tuple(Requirement(e.key, e.operator, tuple(e.values or ())) for e in expressions),
        )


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

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if not (self.kind is None) == (self.name is None) != (self.selector is None):
            raise ValueError(_ONE_WAY)
        if self.members is not None and self.selector is None:
            raise ValueError(_MEMBERS)
        return self
