"""The DrainPolicy resource. Its CRD is generated from these models."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, WithJsonSchema, create_model, field_validator, model_validator

from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.model import names
from nodeevictor.model.conditions import Condition
from nodeevictor.model.schema import (
    Duration,
    LabelKey,
    NumberAsText,
    ObjectName,
    Schema,
    checked_duration,
    duration_schema,
)
from nodeevictor.model.snapshot import MAX_EXCLUDED_NODES
from nodeevictor.model.units import parse_duration

_ONE_DRIVER = f"set exactly one of {', '.join(DRIVERS)}"
_BUDGET_GATE = "gate: Budget needs to write PDBs, so it cannot go with budgets: Leave"
_MAX_UNAVAILABLE = "must be Zone, or a whole number of 1 or more"


class PolicyDefaults(Schema):
    """The fields of a policy that the daemon's settings can also give, for every policy."""

    mark_delay: Annotated[str, NumberAsText, duration_schema("Never")] = Field(
        "5m",
        description="How long a node is marked before moves start with no drainer asking. "
        "Never waits for a request.",
    )
    max_unavailable: Annotated[
        int | str | None,
        WithJsonSchema(
            {
                "x-kubernetes-int-or-string": True,
                "maxLength": 16,
                "x-kubernetes-validations": [
                    {
                        "rule": "type(self) == int ? self >= 1 : "
                        "self.matches('^([Zz][Oo][Nn][Ee]|[1-9][0-9]{0,8})$')",
                        "message": _MAX_UNAVAILABLE,
                    }
                ],
            }
        ),
    ] = Field(
        None,
        description="How many members may be down at once: Zone, or a number. By default Zone "
        "where the driver sees the data; for a workload, what its PDB allows at full health, "
        "else 1.",
    )
    max_excluded_nodes: int = Field(
        MAX_EXCLUDED_NODES,
        ge=1,
        le=10_000,
        strict=True,
        description="How many nodes may have members being excluded at once, in any zones. The "
        "database's capacity limits that too, and so does maxUnavailable if it is a number.",
    )
    maintenance_limit: Duration = Field(
        "30m", description="Maintenance ends after this long, even if the members are still away."
    )
    settle: Duration | None = Field(
        None,
        description="How long the database must be healthy before a zone opens. The default is "
        "the driver's.",
    )
    start_on_notice: bool = Field(
        False, description="Treats a notice, such as Karpenter's Drifted, as a mark."
    )
    delete_claims: bool | None = Field(
        None,
        description="Whether the daemon deletes a member's claims, once the other copies are "
        "proven. By default it does when it has released the member's local disk, and that node "
        "is gone. With true it also does for a node that is lost or evacuated, and with false "
        "never.",
    )
    zone_label: LabelKey = Field(
        names.ZONE_LABEL,
        description="The node label that names a zone. A node without it is a zone of its own.",
    )

    @field_validator("mark_delay")
    @classmethod
    def _check_mark_delay(cls, value: str) -> str:
        return "Never" if value.lower() == "never" else checked_duration(value)

    @field_validator("max_unavailable", mode="before")
    @classmethod
    def _check_max_unavailable(cls, value: object) -> object:
        if isinstance(value, str):
            value = int(value) if re.fullmatch("[0-9]{1,9}", value) else value.capitalize()
        if value in (None, "Zone") or (type(value) is int and value >= 1):
            return value
        raise ValueError(_MAX_UNAVAILABLE)

    @field_validator("max_excluded_nodes", mode="before")
    @classmethod
    def _read_max_excluded_nodes(cls, value: object) -> object:
        """The settings give every value as text."""
        is_number = isinstance(value, str) and re.fullmatch("[0-9]{1,9}", value)
        return int(str(value)) if is_number else value

    @field_validator("maintenance_limit")
    @classmethod
    def _check_maintenance_limit(cls, value: str) -> str:
        if parse_duration(value) < 1:
            raise ValueError("must be at least 1s")
        return value


if TYPE_CHECKING:
    _DriverSections = PolicyDefaults
else:
    # One optional field for each registered driver, such as `patroni: PatroniSpec | None`.
    _DriverSections = create_model(
        "_DriverSections",
        __base__=PolicyDefaults,
        **{
            name: (info.spec | None, Field(None, description=info.description))
            for name, info in DRIVERS.items()
        },
    )


class PolicySpec(_DriverSections):
    """Which database to guard, and how."""

    model_config = Schema.with_rules(
        (
            f"[{', '.join(f'has(self.{name})' for name in DRIVERS)}].exists_one(x, x)",
            _ONE_DRIVER,
        ),
        ("!(self.gate == 'Budget' && self.budgets == 'Leave')", _BUDGET_GATE),
    )

    strategy: Literal["Auto", "Maintenance", "Exclusion", "Rebuild"] = Field(
        "Auto", description="How a member leaves. Auto picks by whether its data comes back."
    )
    volumes: (
        dict[ObjectName, Literal["Local", "Network", "DeleteWithLocal", "Disposable"]] | None
    ) = Field(
        None,
        description="Overrides what the daemon concludes of a volume, by its name in the pod. "
        "Local holds data that dies with the node, Network holds data that outlives it, "
        "DeleteWithLocal outlives it too but is deleted with the member's local claims, and "
        "Disposable holds none.",
    )
    gate: Literal["Webhook", "Budget"] = Field(
        "Webhook",
        description="What holds evictions. Budget keeps the PDB tight at all times, and treats "
        "a mark as a request.",
    )
    budgets: Literal["Tighten", "Leave"] = Field(
        "Tighten", description="Whether PDBs are tightened during a drain. Leave never writes one."
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if sum(getattr(self, name) is not None for name in DRIVERS) != 1:
            raise ValueError(_ONE_DRIVER)
        if self.gate == "Budget" and self.budgets == "Leave":
            raise ValueError(_BUDGET_GATE)
        return self


class PolicyStatus(Schema):
    """Written by the daemon."""

    observed_generation: int | None = Field(None, description="The generation last acted on.")
    conditions: list[Condition] | None = Field(
        None,
        description="Valid, Guarded, Healthy and BudgetsManaged. Guarded is true if it is valid, "
        "has members, and evictions reach the gate.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    driver: str | None = Field(None, description="The kind of database.")
    members: int | None = Field(None, description="How many members there are.")
    open_zone: str | None = Field(None, description="The zone whose members may be down.")
    state: Annotated[
        dict[str, Any] | None,
        WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
    ] = Field(None, description="What the daemon needs to resume after a restart. Do not edit it.")
    outline: Annotated[
        dict[str, Any] | None,
        WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
    ] = Field(None, description="The daemon's view of the database, for `plan` and `status`.")
