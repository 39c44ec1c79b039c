"""`nodeevictor completion`, and the names that a shell is offered."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Literal

import typer

_PATIENCE = 3.0


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish", "powershell"], typer.Argument(metavar="SHELL")],
) -> None:
    """Print the completion script for bash, zsh, fish or powershell.

    For example, put this in ~/.bashrc: `source <(nodeevictor completion bash)`
    """
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    variable = "_NODEEVICTOR_COMPLETE"
    typer.echo(get_completion_script(prog_name="nodeevictor", complete_var=variable, shell=shell))


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return the names of the nodes that start with what has been typed."""
    from nodeevictor.kube.resources import NODES

    return _names(ctx, NODES.path(), incomplete)


def policy_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return the names of the policies that start with what has been typed."""
    from nodeevictor.kube.resources import POLICIES

    return _names(ctx, POLICIES.path(ctx.params.get("namespace")), incomplete)


def _names(ctx: typer.Context, path: str, incomplete: str) -> list[str]:
    import asyncio
    import io

    from nodeevictor.cli import session
    from nodeevictor.kube.objects import Named

    async def fetch(connected: session.Session) -> Sequence[Named]:
        async with asyncio.timeout(_PATIENCE):
            return await connected.kube.list_all(path, Named, attempts=1)

    # An error would land in the middle of the line being typed.
    with contextlib.suppress(typer.Exit, TimeoutError), contextlib.redirect_stderr(io.StringIO()):
        found = session.run(ctx.params.get("kubeconfig"), ctx.params.get("context"), fetch)
        return sorted({e.metadata.name for e in found if e.metadata.name.startswith(incomplete)})
    return []
