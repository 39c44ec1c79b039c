"""Makes text safe to show. Anyone who can annotate an object writes some, as does a database."""

import contextlib
import unicodedata
from typing import Any

import msgspec

_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})  # escapes, and changes of direction


def one_line(text: str) -> str:
    """Return the text with line breaks as spaces, and with control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(map(_shown, text))


def as_plain_text(document: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON object with `one_line` applied to each of its strings."""
    with contextlib.suppress(UnicodeEncodeError):  # half a surrogate pair
        encoded = msgspec.json.encode(document).decode()
        if encoded.isprintable() and "\\" not in encoded:  # many times quicker than the walk
            return document
    return {one_line(key): _walked(value) for key, value in document.items()}


def _walked(value: object) -> object:
    if isinstance(value, dict):
        return as_plain_text(value)
    if isinstance(value, list):
        return [_walked(each) for each in value]
    return one_line(value) if isinstance(value, str) else value


def _shown(character: str) -> str:
    if character in "\t\n\r":
        return " "
    if unicodedata.category(character) in _UNPRINTABLE:
        return character.encode("unicode_escape").decode()
    return character
