"""Turns the names and selectors that the user typed into nodes and policies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.session import Session
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Named, Node
from nodeevictor.model.label_selector import LabelSelector, parse_selector
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import Selector
from nodeevictor.model.units import format_names
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState


def named_node(published: PublishedState, name: str) -> Node:
    """Return the node of this name, or end the command if there is none."""
    name = name.removeprefix("node/")  # as `kubectl get -o name` prints it
    if name not in published.nodes:
        hint = f"; the nearest is {nearest(name, list(published.nodes))}" if published.nodes else ""
        fail(f"there is no node {name}{hint}", Exit.USAGE)
    return published.nodes[name]


def named_policy(published: PublishedState, name: str, namespace: str | None) -> PublishedPolicy:
    """Return the policy that NAME or NAMESPACE/NAME means, or end the command."""
    policies = [each for each in published.policies if namespace in (None, each.namespace)]
    found = [policy for policy in policies if name in (policy.key, policy.name)]
    if len(found) > 1:
        places = format_names(policy.namespace for policy in found)
        fail(f"there is a DrainPolicy {name} in each of {places}: choose with -n", Exit.USAGE)
    if not found:
        keys = [policy.key for policy in published.policies]
        where = f" in {namespace}" if namespace else ""
        hint = f"; the nearest is {nearest(name, keys)}" if keys else ""
        fail(f"there is no DrainPolicy {name}{where}{hint}", Exit.USAGE)
    return found[0]


async def choose_nodes(
    session: Session, published: PublishedState, named: Sequence[str] | None, selector: str | None
) -> list[str]:
    """Return the named nodes in the order given, or else those that the selector matches.

    The command ends if a name is unknown, or if no node matches.
    """
    if named:
        return list(dict.fromkeys(named_node(published, name).metadata.name for name in named))
    chosen = sorted(published.nodes.keys() & await _matching(session, selector or ""))
    if not chosen:
        fail(f"no node matches {selector}", Exit.USAGE)
    return chosen


@dataclass(frozen=True, slots=True)
class Selection:
    """The nodes that a selector means to someone who looks back, and their upgrades."""

    nodes: frozenset[str]
    upgrades: frozenset[str]

    def require(self, selector: str) -> None:
        """End the command if nothing matches."""
        if not (self.nodes or self.upgrades):
            fail(f"no node matches {selector}", Exit.USAGE)


async def select(session: Session, selector: str, upgrades: Iterable[NodeUpgrade]) -> Selection:
    """Return the nodes that match, and those of each upgrade that chose its nodes by these labels.

    A node's labels go with it, so only an upgrade shows that a node which has gone did match.
    """
    present, chosen = await _matching(session, selector), set()
    try:
        wanted = terms_of(parse_selector(selector))
    except ValueError:  # such as pool!=new, which no upgrade can have
        wanted = None
    nodes = set(present)
    for upgrade in upgrades:
        its_nodes = {node.name for node in upgrade.status.nodes} if upgrade.status else set()
        if wanted and upgrade.spec and wanted <= terms_of(upgrade.spec.nodes):
            nodes |= its_nodes
        elif not its_nodes & present:
            continue
        chosen.add(upgrade.name)
    return Selection(frozenset(nodes), frozenset(chosen))


def parsed_selector(flag: str, text: str) -> LabelSelector:
    """Return a flag's selector, or end the command if it is none."""
    try:
        return parse_selector(text)
    except ValueError as error:
        fail(f"{flag}: {error}", Exit.USAGE)


def check_destination(published: PublishedState, to: Selector, leaving: Sequence[str]) -> None:
    """End the command unless --to matches some node, and none of those that members leave."""
    matching = {name for name, node in published.nodes.items() if to.matches(node.metadata.labels)}
    if not matching:
        fail(f"--to: no node matches {to.as_query()}", Exit.USAGE)
    if both := matching.intersection(leaving):
        cause = f"{to.as_query()} matches {format_names(both)}, which would be evacuated"
        fail(f"--to: {cause}", Exit.USAGE)


def terms_of(selector: LabelSelector) -> set[tuple[str, str, frozenset[str]]]:
    """Return a selector's tests in one form, so that `a=b` equals `a in (b)`."""
    labels, tests = selector.match_labels or {}, selector.match_expressions or ()
    terms: set[tuple[str, str, frozenset[str]]] = {
        (each.key, each.operator, frozenset(each.values or ())) for each in tests
    }
    return terms | {(key, "In", frozenset([value])) for key, value in labels.items()}


async def _matching(session: Session, selector: str) -> set[str]:
    try:
        found = await session.list(resources.NODES, Named, selector=selector)
    except ApiError as error:
        if error.code != 400:
            raise
        fail(f"--selector: {error.message}", Exit.USAGE)
    return {node.metadata.name for node in found}
