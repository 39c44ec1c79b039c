"""The flags that the commands share. They are spelt as kubectl's are."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

import typer

from nodeevictor.cli.completion import node_labels, node_names
from nodeevictor.cli.exits import Exit, fail

Format = Literal["json", "yaml"]
_SPEED = re.compile(
    r"([0-9]{1,12}(?:\.[0-9]{1,6})?) *(?:([KMGT])(i?))?B? *(?:/ *s(?:ec)?)?", re.IGNORECASE
)


def checked_namespace(ctx: typer.Context, name: str | None) -> str | None:
    """Return the value of a namespace flag, or end the command if it cannot be a namespace."""
    is_name = not name or re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name)
    if not is_name and not ctx.resilient_parsing:
        fail(f"{(name or '')[:70]!r} cannot be the name of a namespace", Exit.USAGE)
    return name if name and is_name else None


def _checked_selector(ctx: typer.Context, text: str | None) -> str | None:
    """An empty selector, as from a variable that is not set, would mean every node."""
    if text is not None and not text.strip(", \t\n") and not ctx.resilient_parsing:
        fail("--selector is empty: give some labels, as in pool=old", Exit.USAGE)
    return text


def parsed(flag: str, text: str | None, parse: Callable[[str], float]) -> float | None:
    """Return a flag's parsed value, or end the command if `parse` refuses it."""
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        fail(f"{flag}: {error}", Exit.USAGE)


def parse_speed(text: str) -> float:
    """Return a speed such as 50MiB/s in bytes a second. Raises `ValueError`."""
    found = _SPEED.fullmatch(text.strip())
    # A small b after a capital, as in Mb/s, means bits.
    if not found or float(found[1]) <= 0 or re.search("[KMGT]i?b", text):
        raise ValueError(f"{text[:40]!r} is not a speed such as 50MiB/s")
    power = "KMGT".index(found[2].upper()) + 1 if found[2] else 0
    return float(found[1]) * float((1024 if found[3] else 1000) ** power)


Nodes = Annotated[
    list[str] | None,
    typer.Argument(metavar="NODE", help="The nodes' names.", autocompletion=node_names),
]
OnlyNodes = Annotated[
    str | None,
    typer.Option(
        "--selector",
        "-l",
        metavar="SELECTOR",
        callback=_checked_selector,
        autocompletion=node_labels,
        help="Only the nodes that have these labels, or whose upgrade chose them by these.",
    ),
]
Destination = Annotated[
    str | None,
    typer.Option(
        "--to",
        metavar="SELECTOR",
        autocompletion=node_labels,
        help="Members may land only on the nodes that have these labels.",
    ),
]
Kubeconfig = Annotated[
    str | None,
    typer.Option("--kubeconfig", metavar="FILE", help="By default $KUBECONFIG or ~/.kube/config."),
]
Context = Annotated[
    str | None,
    typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use."),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        callback=checked_namespace,
        help="Only this namespace. By default all.",
    ),
]
DaemonNamespace = Annotated[
    str | None,
    typer.Option(
        "--daemon-namespace",
        metavar="NAME",
        callback=checked_namespace,
        help="Where the daemon runs, if that cannot be found out.",
    ),
]
Output = Annotated[
    Format | None,
    typer.Option(
        "--output",
        "-o",
        metavar="json|yaml",
        case_sensitive=False,
        help="Print data instead of text.",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
