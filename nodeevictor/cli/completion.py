"""`nodeevictor completion`, and the names that a shell is offered."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from nodeevictor.kube.objects import Named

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


def upgrade_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return the names of the NodeUpgrades that start with what has been typed."""
    from nodeevictor.kube.resources import NODE_UPGRADES

    return _names(ctx, NODE_UPGRADES.path(), incomplete)


def nodes_and_policies(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return the nodes, and the policies as namespace/name, that start with what has been typed."""
    from nodeevictor.kube.resources import POLICIES

    keys = (f"{e.metadata.namespace}/{e.metadata.name}" for e in _objects(ctx, POLICIES.path()))
    return node_names(ctx, incomplete) + sorted(key for key in keys if key.startswith(incomplete))


def node_labels(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return the nodes' labels, as key=value, that start with what has been typed."""
    from nodeevictor.kube.resources import NODES

    labels = (node.metadata.labels.items() for node in _objects(ctx, NODES.path()))
    terms = {f"{key}={value}" for pairs in labels for key, value in pairs}
    return sorted(term for term in terms if term.startswith(incomplete))


def _names(ctx: typer.Context, path: str, incomplete: str) -> list[str]:
    names = {each.metadata.name for each in _objects(ctx, path)}
    return sorted(name for name in names if name.startswith(incomplete))


def _objects(ctx: typer.Context, path: str) -> Sequence["Named"]:
    import asyncio
    import io

    from nodeevictor.cli import session
    from nodeevictor.kube.objects import Named

    async def fetch(connected: session.Session) -> Sequence[Named]:
        async with asyncio.timeout(_PATIENCE):
            return await connected.kube.list_all(path, Named, attempts=1)

    # An error would land in the middle of the line being typed.
    with contextlib.suppress(typer.Exit, TimeoutError), contextlib.redirect_stderr(io.StringIO()):
        return session.run(ctx.params.get("kubeconfig"), ctx.params.get("context"), fetch)
    return []
