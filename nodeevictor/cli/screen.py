"""Prints for people, or as data. No string is ever read as markup."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence

import msgspec
import typer
import yaml
from rich.console import Console
from rich.text import Text

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.options import Format
from nodeevictor.model.text import one_line

Span = str | tuple[str, str]  # text, or text and its style
GOOD, WARN, BAD, FAINT, STRONG = "green", "yellow", "bold red", "dim", "bold"
_WIDEST = 100
_NARROWEST = 20
_GAP = 2


class _Dumper(yaml.SafeDumper):
    """A dumper that also quotes what only kubectl reads as a number or a boolean: 1e3, 09, y."""


_Dumper.add_implicit_resolver(
    "!not-text",
    re.compile(r"([yYnN]|0[oOxXbB][0-9a-fA-F_]+|[0-9][0-9_.:]*([eE][-+]?[0-9]+)?)$"),
    list("yYnN0123456789"),
)


class Page:
    """Lines of text. They are wrapped for a terminal, and left whole for `grep` in a pipe."""

    def __init__(self, *, stderr: bool = False):
        self.console = Console(
            stderr=stderr,
            markup=False,
            highlight=False,
            emoji=False,
            color_system=None if os.environ.get("NO_COLOR") else "auto",  # rich would keep bold
        )
        self.lines: list[Text] = []
        self.width = min(self.console.width, _WIDEST) if self.console.is_terminal else None

    def line(self, *spans: Span, indent: int = 0, hang: int = 0) -> None:
        """Add a line. If it is wrapped, `hang` indents the rest of it further."""
        text = _text(spans)
        if self.width is None or indent + text.cell_len <= self.width:
            self.lines.append(Text(" " * indent) + text)
            return
        lead, rest = text[:hang], text[hang:]
        for part in rest.wrap(self.console, max(self.width - indent - hang, _NARROWEST)):
            part.rstrip()
            self.lines.append(Text(" " * indent) + lead + part)
            lead = Text(" " * hang)

    def gap(self) -> None:
        """Add an empty line, unless the page is empty or already ends with one."""
        if self.lines and self.lines[-1].plain:
            self.lines.append(Text())

    def command(self, line: str, *, indent: int = 0, label: str = "") -> None:
        """Add a command, which is never wrapped so that it can be pasted."""
        self.lines.append(Text(" " * indent) + _text([(label, FAINT), (line, "cyan")]))

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[Span]], indent: int = 0) -> None:
        """Add a table, as kubectl prints one. Nothing is cut short: the last column wraps."""
        body: list[Sequence[Span]] = [[(head, FAINT) for head in heads]] if heads else []
        body += rows
        lengths = [[_text([cell]).cell_len for cell in row] for row in body]
        widths = [max(column) + _GAP for column in zip(*lengths, strict=True)][:-1]
        last = min(max((used[-1] for used in lengths), default=0), _NARROWEST)
        # Names such as a cloud's nodes have leave no room, and get a line of their own.
        is_split = bool(widths and self.width and indent + sum(widths) + last > self.width)
        if is_split:
            widths[0] = _GAP
        for row, used in zip(body, lengths, strict=True):
            if is_split:
                self.line(row[0], indent=indent)
                row, used = ["", *row[1:]], [0, *used[1:]]
            spans: list[Span] = []
            for cell, length, width in zip(row, used, widths, strict=False):
                spans += [cell, " " * (width - length)]
            self.line(*spans, row[-1], indent=indent, hang=sum(widths))

    def bar(self, fraction: float, width: int = 20) -> str:
        """Return a progress bar, in characters that the terminal can show."""
        full, empty = "#-" if self.console.options.ascii_only else "█░"
        done = int(max(0.0, min(fraction, 1.0)) * width)
        return full * done + empty * (width - done)

    def take(self) -> list[Text]:
        """Remove and return the lines so far, in characters that the terminal can show."""
        lines, self.lines, encoding = self.lines, [], self.console.encoding
        for line in lines:
            line.rstrip()
            line.plain = line.plain.encode(encoding, "replace").decode(encoding)
        return lines

    def show(self) -> None:
        """Print the lines so far, and empty the page."""
        for line in self.take():
            self.console.print(line, soft_wrap=True)


def emit(data: object, output: Format) -> None:
    """Print dicts, lists and msgspec structs as JSON or YAML."""
    plain = msgspec.json.decode(msgspec.json.encode(data))
    if output == "json":
        typer.echo(json.dumps(plain, indent=2))
    else:
        typer.echo(yaml.dump(plain, Dumper=_Dumper, sort_keys=False, width=float("inf")), nl=False)


def confirm(question: str, *, yes: bool) -> None:
    """Ask a question, and end the command unless the user agrees or has passed --yes."""
    if yes:
        return
    if not sys.stdin.isatty():
        fail("nothing was changed: there is no terminal to ask on, so pass --yes", Exit.USAGE)
    typer.echo(f"{one_line(question)} [y/N] ", nl=False, err=True)
    # asyncio's own handler would leave the first Ctrl-C waiting for this read to end.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.readline()
    finally:
        signal.signal(signal.SIGINT, handler)
    if answer.strip().lower() not in ("y", "yes"):
        fail("nothing was changed", Exit.NO)


def _text(spans: Iterable[Span]) -> Text:
    text = Text()
    for span in spans:
        words, style = (span, "") if isinstance(span, str) else span
        text.append(one_line(words), style or None)
    return text
