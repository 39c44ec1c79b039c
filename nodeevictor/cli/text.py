"""Small pieces of wording for the commands."""

from nodeevictor.model.text import one_line

__all__ = ["counted", "one_line", "sentence"]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def sentence(clause: str) -> str:
    return clause[:1].upper() + clause[1:] + ("" if clause.endswith((".", "?", "!")) else ".")
