"""A label selector as users write it, in a resource or after `-l`."""

import re
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from nodeevictor.model.schema import LabelKey, LabelValue, Schema
from nodeevictor.model.selectors import Requirement, Selector

_VALUES = "In and NotIn need values, and Exists and DoesNotExist take none"
_TOO_WIDE = "must require a label, with matchLabels, In or Exists"
_COMMA = re.compile(r",(?![^()]*\))")  # between terms, and not inside a set of values
_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[^\s=!()]+)"
    r"(\s*(?P<sign>==?|!=)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_LONGEST_TEXT = 4096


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
        None, min_length=1, max_length=16, description="Labels that must all be there."
    )
    match_expressions: list[Expression] | None = Field(
        None, min_length=1, max_length=16, description="Tests that must all pass."
    )

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        operators = {each.operator for each in self.match_expressions or ()}
        if not (self.match_labels or operators & {"In", "Exists"}):
            raise ValueError(_TOO_WIDE)
        return self

    def as_selector(self) -> Selector:
        """Return this selector in the form that can match labels."""
        expressions = self.match_expressions or ()
        return Selector(
            dict(self.match_labels or {}),
            tuple(Requirement(e.key, e.operator, tuple(e.values or ())) for e in expressions),
        )


def parse_selector(text: str) -> LabelSelector:
    """Return the selector that kubectl's `-l` would mean by this text. Raises `ValueError`."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"a selector may have at most {_LONGEST_TEXT} characters")
    labels: dict[str, str] = {}
    tests: list[dict[str, object]] = []
    for term in _COMMA.split(text):
        found = _TERM.fullmatch(term.strip())
        if found is None or (found["absent"] and (found["sign"] or found["word"])):
            raise ValueError(f"{term.strip()!r} is no test of a label, such as pool=old")
        key, sign, word = found["key"], found["sign"], found["word"]
        if sign in ("=", "==") and key not in labels:
            labels[key] = found["value"]
        elif sign or word:
            values = [each.strip() for each in (found["values"] or found["value"] or "").split(",")]
            operator = "NotIn" if sign == "!=" or word == "notin" else "In"
            tests.append({"key": key, "operator": operator, "values": values})
        else:
            tests.append({"key": key, "operator": "DoesNotExist" if found["absent"] else "Exists"})
    try:
        return LabelSelector.of(match_labels=labels or None, match_expressions=tests or None)
    except ValidationError as error:
        if any(mistake["type"] == "value_error" for mistake in error.errors()):
            raise ValueError(f"{text!r} must require a label, as pool=old does") from None
        raise ValueError(f"{text!r} has too many terms, or a label that cannot exist") from None
