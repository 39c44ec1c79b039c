"""Turns the names and selectors that the user typed into nodes."""

from collections.abc import Sequence

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.session import Session
from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Named, Node
from nodeevictor.model.schema import nearest
from nodeevictor.upgrade.published import PublishedState


def named_node(published: PublishedState, name: str) -> Node:
    """Return the node of this name, or end the command if there is none."""
    name = name.removeprefix("node/")  # as `kubectl get -o name` prints it
    if name not in published.nodes:
        hint = f"; the nearest is {nearest(name, list(published.nodes))}" if published.nodes else ""
        fail(f"there is no node {name}{hint}", Exit.USAGE)
    return published.nodes[name]


async def choose_nodes(
    session: Session, published: PublishedState, named: Sequence[str] | None, selector: str | None
) -> list[str]:
    """Return the named nodes in the order given, or else those that the selector matches.

    The command ends if a name is unknown, or if no node matches.
    """
    if named:
        return list(dict.fromkeys(named_node(published, name).metadata.name for name in named))
    try:
        found = await session.list(resources.NODES, Named, selector=selector or "")
    except ApiError as error:
        if error.code != 400:
            raise
        fail(f"--selector: {error.message}", Exit.USAGE)
    chosen = sorted(published.nodes.keys() & {node.metadata.name for node in found})
    if not chosen:
        fail(f"no node matches {selector}", Exit.USAGE)
    return chosen
