"""How a command ends."""

import enum
from typing import NoReturn

import typer


class Exit(enum.IntEnum):
    """The exit codes, which mean the same for every command."""

    OK = 0
    NO = 1  # it ran, and the answer is no: a stall, a failed check, a question declined
    USAGE = 2  # bad flags, or a name that does not exist
    CLUSTER = 3  # no answer could be had: kubeconfig, network, rights, CRDs or the daemon
    INTERRUPTED = 130


def fail(message: str, code: int) -> NoReturn:
    """End the command with one line on stderr."""
    from nodeevictor.model.text import one_line  # late, so that --help does not load msgspec

    typer.echo(f"nodeevictor: {one_line(message)}", err=True)
    raise typer.Exit(code)
