"""The table of drainers: how each shows itself, what becomes of the node, and how long it waits."""

import functools
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from importlib import resources
from typing import Annotated, Literal, Self

import yaml
from pydantic import Field, model_validator

from nodeevictor.model.schema import Duration, LabelKey, ObjectName, Schema

UNKNOWN = "kubectl"  # the row for whatever no other row recognises

Pattern = Annotated[str, Field(max_length=256)]  # with the wildcards * and ?


class Sign(Schema):
    """One taint, label, annotation or condition of a node, or a condition of its NodeClaim."""

    taint: LabelKey | None = None
    label: LabelKey | None = None
    annotation: LabelKey | None = None
    condition: LabelKey | None = None
    claim_condition: LabelKey | None = None
    value: Pattern = "*"
    except_messages: list[Pattern] = []  # a condition with such a message is no sign
    differs_from: LabelKey | None = None  # an annotation that must have another value

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = (self.taint, self.label, self.annotation, self.condition, self.claim_condition)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError(
                "set exactly one of taint, label, annotation, condition, claimCondition"
            )
        if self.except_messages and not self.condition:
            raise ValueError("exceptMessages needs a condition")
        return self

    def matches_condition(self, kind: str, status: str, message: str) -> bool:
        """Whether a node's condition is this sign. Unless `value` says otherwise, it must be True.

        A condition stays on its node as False, so its presence alone says nothing.
        """
        return (
            kind == self.condition
            and fnmatchcase(status, "True" if self.value == "*" else self.value)
            and not any(fnmatchcase(message, pattern) for pattern in self.except_messages)
        )


class Drainer(Schema):
    """One row of the table of drainers: how a drainer shows itself, and what it does."""

    name: ObjectName
    notices: list[Sign] = []
    marks: list[Sign] = []
    hints: list[Sign] = []
    platform: list[Sign] = []
    users: list[Pattern] = []
    requested_by: list[Pattern] = []
    node: Literal["Destroyed", "Returns", "Stays", "Unknown"] = "Unknown"
    deadline: Duration | None = None
    at_deadline: Literal["Fails", "Forces"] = "Fails"
    keep_closed: Duration = "0"
    scales_down: bool = False
    skips_tolerating: bool = False

    @property
    def destroys_at_deadline(self) -> bool:
        """Whether the node is destroyed after a known time, however its drain goes."""
        return self.node == "Destroyed" and self.at_deadline == "Forces" and bool(self.deadline)

    def sent(self, username: str, requested_by: str) -> bool:
        """Whether an eviction from this user, with this `requested-by` annotation, is its own."""
        return any(fnmatchcase(username, pattern) for pattern in self.users) or any(
            requested_by and fnmatchcase(requested_by, pattern) for pattern in self.requested_by
        )


Table = Mapping[str, Drainer]


@functools.cache
def built_in() -> Table:
    """Return the table of drainers that ships with the package, by name."""
    text = resources.files(__package__).joinpath("drainers.yaml").read_text()
    return {row.name: row for row in map(Drainer.model_validate, yaml.safe_load(text))}


def extended(rows: Iterable[Drainer] = (), drain_taints: Iterable[str] = ()) -> Table:
    """Return the built-in table with the user's rows and taints added.

    A row with a known name changes only the fields that it sets. New rows are tried first.
    """
    known = dict(built_in())
    added: dict[str, Drainer] = {}
    for row in rows:
        if row.name in known:
            changes = {field: getattr(row, field) for field in row.model_fields_set}
            known[row.name] = known[row.name].model_copy(update=changes)
        else:
            added[row.name] = row
    marks = [*known[UNKNOWN].marks, *(Sign(taint=key) for key in drain_taints)]
    known[UNKNOWN] = known[UNKNOWN].model_copy(update={"marks": marks})
    return added | known
