"""Makes text safe to show. Anyone who can annotate an object writes some, as does a database."""

import unicodedata

_UNPRINTABLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})  # escapes, and changes of direction


def one_line(text: str) -> str:
    """Line breaks become spaces, and whatever a terminal would obey is spelt out."""
    if text.isprintable():
        return text
    return "".join(map(_shown, text))


def _shown(character: str) -> str:
    if character in "\t\n\r":
        return " "
    if unicodedata.category(character) in _UNPRINTABLE:
        return character.encode("unicode_escape").decode()
    return character
