"""Puts a database's own words in a message. Does no I/O."""

_LONGEST_TEXT = 200


def plain(text: str) -> str:
    """Return the text as one short line, with no control characters."""
    shown = "".join(each if each.isprintable() else " " for each in text[:_LONGEST_TEXT])
    return " ".join(shown.split()) + ("..." if len(text) > _LONGEST_TEXT else "")


def quoted(text: str) -> str:
    """Return the text in quotes and brackets, to end a clause with, or an empty string."""
    shown = plain(text).replace('"', "'")
    return f' ("{shown}")' if shown else ""
