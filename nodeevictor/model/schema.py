"""Building blocks for what users write: policies and settings."""

import difflib
import typing
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from nodeevictor.model.units import DURATION_PATTERN, any_case, parse_duration

_DNS_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = f"^({_DNS_LABEL}([.]{_DNS_LABEL})*/)?{_LABEL_NAME}$"


def checked_duration(text: str) -> str:
    """Return the text if it is a duration, and raise `ValueError` otherwise."""
    parse_duration(text)
    return text


def duration_schema(*words: str) -> WithJsonSchema:
    """Return the JSON schema of a field that takes a duration or one of these words.

    It also takes a number, since YAML reads a bare 0 as one.
    """
    spellings = "|".join([*(any_case(word.lower()) for word in words), DURATION_PATTERN])
    rule = {"rule": "type(self) == string || self == 0", "message": "needs a unit, as in 30s or 5m"}
    return WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "pattern": f"^({spellings})$",
            "x-kubernetes-validations": [rule],
        }
    )


NumberAsText = BeforeValidator(lambda value: str(value) if type(value) is int else value)
Duration = Annotated[str, NumberAsText, AfterValidator(checked_duration), duration_schema()]
Timestamp = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
ObjectName = Annotated[str, StringConstraints(pattern=f"^{_DNS_NAME}$", max_length=253)]
LabelKey = Annotated[str, StringConstraints(pattern=_LABEL_KEY, max_length=317)]
LabelValue = Annotated[str, StringConstraints(pattern=f"^({_LABEL_NAME})?$", max_length=63)]


class Schema(BaseModel):
    """The base of what users write: camel-case keys, strict types and no unknown fields."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, strict=True)

    @staticmethod
    def with_rules(*rules: tuple[str, str]) -> ConfigDict:
        """Return a configuration that has the API server check these (CEL rule, message) pairs."""
        checks: list[Any] = [{"rule": rule, "message": message} for rule, message in rules]
        return ConfigDict(json_schema_extra={"x-kubernetes-validations": checks})

    @classmethod
    def of(cls, **fields: Any) -> typing.Self:
        """Build an instance from Python field names. Input from users has the camel-case ones."""
        return cls.model_validate(fields, by_name=True)

    def changed(self, **fields: Any) -> typing.Self:
        """Return a copy with these fields replaced."""
        return self.model_copy(update=fields)

    def as_json(self) -> dict[str, Any]:
        """Return the JSON form, without the fields that are None."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def nearest(name: str, choices: list[str]) -> str:
    """Return the choice that is most like a misspelt name."""
    folded = {choice.lower(): choice for choice in choices}
    return folded[difflib.get_close_matches(name.lower(), folded, n=1, cutoff=0)[0]]


def problems(error: ValidationError, model: type[BaseModel]) -> list[tuple[str, str]]:
    """Return each mistake as its dotted key and what is wrong. Values are never quoted whole."""
    found = []
    for mistake in error.errors():
        path = [str(part) for part in mistake["loc"]]
        if mistake["type"] in ("extra_forbidden", "invalid_key"):
            keys = _keys_at(model, path[:-1])
            text = f"unknown key; the nearest valid one is {nearest(path[-1], keys)}"
        elif mistake["type"] == "value_error":
            text = str(mistake["ctx"]["error"])
        else:
            text = mistake["msg"][0].lower() + mistake["msg"][1:]
        found.append((".".join(path), text))
    return found


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if path and path[0] in fields:
        annotation = fields[path[0]].annotation
        for inner in (annotation, *typing.get_args(annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                return _keys_at(inner, [part for part in path[1:] if not part.isdecimal()])
    return list(fields)
