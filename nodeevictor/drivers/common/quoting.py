"""Puts a database's own words in a message. Pure."""

_LONGEST_TEXT = 200


def plain(text: str) -> str:
    """As one short line, with nothing in it that a terminal would obey."""
    shown = "".join(each if each.isprintable() else " " for each in text[:_LONGEST_TEXT])
    return " ".join(shown.split()) + ("..." if len(text) > _LONGEST_TEXT else "")


def quoted(text: str) -> str:
    """To end a clause with, or nothing."""
    shown = plain(text).replace('"', "'")
    return f' ("{shown}")' if shown else ""
