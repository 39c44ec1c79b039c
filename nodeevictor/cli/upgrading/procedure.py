"""The steps of `upgrade`, from the plan to the exit code."""

import asyncio
import json
from collections.abc import Sequence

import msgspec

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import terms_of
from nodeevictor.cli.screen import GOOD, WARN, Page, confirm
from nodeevictor.cli.session import Session, describe
from nodeevictor.cli.upgrading import preview
from nodeevictor.cli.upgrading.following import follow
from nodeevictor.cli.upgrading.request import Request
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError
from nodeevictor.kube.resources import NODE_UPGRADES, NODES
from nodeevictor.model.node_upgrade import MOST_NODES, NodeUpgradeSpec
from nodeevictor.model.schema import nearest
from nodeevictor.model.units import counted, format_names
from nodeevictor.upgrade.live.plan import read_why_no_plan
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.published import PublishedState


async def upgrade(session: Session, own: str | None, wanted: Request | str, *, yes: bool) -> None:
    """Make the NodeUpgrade unless it exists, and follow it. It returns only on a success.

    `wanted` is a name alone if the upgrade must exist.
    """
    listed = await session.list(NODE_UPGRADES, objects.NodeUpgrade)
    published, page = await read_published(session.kube, own), Page()
    others = [NodeUpgrade.of(each) for each in listed]
    if isinstance(wanted, str):
        found, asked = _named(others, wanted), None
    else:
        asked = wanted.spec
        existing = _existing(others, wanted, published)
        found = existing or await _make(session, page, published, wanted, others, yes=yes)
    if found.name in {each.name for each in others}:
        page.line(f"NodeUpgrade {found.name} exists, so this follows it, and changes nothing.")
    if asked and found.spec:
        _show_differences(page, session, found, asked)
    page.show()
    try:
        ended = await follow(session, page, published, found)
    except asyncio.CancelledError:
        again = session.target.command("nodeevictor", "upgrade", "--name", found.name)
        page.command(again, label="The upgrade goes on. To follow it again: ")
        page.show()
        raise
    await _conclude(session, page, ended, asked)


def _named(upgrades: Sequence[NodeUpgrade], name: str) -> NodeUpgrade:
    by_name = {each.name: each for each in upgrades}
    if name not in by_name:
        hint = f"; the nearest is {nearest(name, list(by_name))}" if by_name else ""
        fail(f"there is no NodeUpgrade {name}{hint}. To make it, give --selector", Exit.USAGE)
    return by_name[name]


def _existing(
    upgrades: Sequence[NodeUpgrade], request: Request, published: PublishedState
) -> NodeUpgrade | None:
    """Return the upgrade that the user means: one in force for these labels, or by its name."""
    for each in () if request.is_named else upgrades:
        is_over = each.status and each.status.ended_at and not _present_nodes(each, published)
        if each.spec and terms_of(each.spec.nodes) == terms_of(request.spec.nodes) and not is_over:
            return each
    return next((each for each in upgrades if each.name == request.name), None)


def _present_nodes(upgrade: NodeUpgrade, published: PublishedState) -> set[str]:
    uids = {node.uid for node in upgrade.status.nodes} if upgrade.status else set()
    return {name for name, node in published.nodes.items() if node.metadata.uid in uids}


async def _make(
    session: Session,
    page: Page,
    published: PublishedState,
    request: Request,
    others: Sequence[NodeUpgrade],
    *,
    yes: bool,
) -> NodeUpgrade:
    """Show the plan, ask, and create the object."""
    spec, nodes = request.spec, _free_nodes(published, request.spec, others)
    warning = _check_destination(published, spec, nodes)
    if problem := await read_why_no_plan(session.kube, published, nodes):
        fail(f"nothing was changed: {problem}", Exit.CLUSTER)
    plan, is_blocked = await preview.plan_of(session, published, spec, nodes)
    preview.show(page, request, plan, published.now, is_blocked=is_blocked)
    if warning:
        page.line((warning, WARN))
        page.show()
    fate = "replace" if spec.platform else "empty"
    anyway = " once nothing blocks it" if is_blocked else ""
    confirm(
        f"Make NodeUpgrade {request.name}, to {fate} {counted(len(nodes), 'node')}{anyway}?",
        yes=yes,
    )
    try:
        made = await session.kube.create(NODE_UPGRADES.path(), request.manifest)
    except ConflictError:  # by a colleague meanwhile, or by a try whose answer was lost
        page.line(f"NodeUpgrade {request.name} exists by now, so this follows it.")
        made = await session.kube.get(NODE_UPGRADES.path(name=request.name), Json)
    except KubeError as error:
        is_refused = isinstance(error, ApiError) and error.code < 500
        state = "nothing was changed" if is_refused else "it may have been made, so run this again"
        code = Exit.USAGE if isinstance(error, ApiError) and error.code == 422 else Exit.CLUSTER
        fail(f"cannot make NodeUpgrade {request.name}, and {state}: {describe(error)}", code)
    else:
        page.line(f"Made NodeUpgrade {request.name}. It goes on if this command ends.")
    return NodeUpgrade.of(msgspec.convert(made, objects.NodeUpgrade))


def _free_nodes(
    published: PublishedState, spec: NodeUpgradeSpec, others: Sequence[NodeUpgrade]
) -> list[str]:
    """Return the nodes that the spec selects, or end the command if it cannot have them."""
    selector = spec.nodes.as_selector()
    nodes = sorted(n for n, v in published.nodes.items() if selector.matches(v.metadata.labels))
    if not nodes:
        fail(f"no node matches {selector.as_query()}", Exit.USAGE)
    if len(nodes) > MOST_NODES:
        fail(f"{len(nodes)} nodes match, and an upgrade may have {MOST_NODES}", Exit.USAGE)
    for other in others:
        if shared := _present_nodes(other, published).intersection(nodes):
            has = f"NodeUpgrade {other.name} already has {format_names(shared)}"
            fail(f"nothing was changed: {has}. Follow it with --name {other.name}", Exit.NO)
    return nodes


def _check_destination(
    published: PublishedState, spec: NodeUpgradeSpec, nodes: Sequence[str]
) -> str:
    """Return a warning if the destination has no node. It may be misspelt, or yet to come."""
    if spec.to is None:
        return ""
    to = spec.to.as_selector()
    matching = {name for name, node in published.nodes.items() if to.matches(node.metadata.labels)}
    if not matching:
        return f"No node matches --to {to.as_query()} yet, and no member moves until one does."
    if spec.platform is None and matching <= set(nodes):
        fail(f"--to: {to.as_query()} matches only nodes that are to be emptied", Exit.USAGE)
    return ""


def _show_differences(
    page: Page, session: Session, found: NodeUpgrade, asked: NodeUpgradeSpec
) -> None:
    assert found.spec is not None
    has, wants = found.spec.as_json(), asked.as_json()
    if terms_of(found.spec.nodes) == terms_of(asked.nodes):
        wants["nodes"] = has["nodes"]
    if not (keys := [key for key in has | wants if has.get(key) != wants.get(key)]):
        return
    page.line(("Its spec differs from what you asked for, and stays as it is:", WARN))
    for key in keys:
        its, yours = (json.dumps(each[key]) if key in each else "none" for each in (has, wants))
        page.line(f"{key}: it has {its}, and you asked for {yours}", indent=2, hang=2)
    if not _is_another(found.spec, asked):
        edit = session.target.command("kubectl", "edit", "nodeupgrade", found.name)
        page.command(edit, label="To change it: ", indent=2)


def _is_another(spec: NodeUpgradeSpec, asked: NodeUpgradeSpec) -> bool:
    """Return whether a success of `spec` would not be a success of what was asked for."""
    has_other_platform = asked.platform is not None and asked.platform != spec.platform
    return has_other_platform or terms_of(spec.nodes) != terms_of(asked.nodes)


async def _conclude(
    session: Session, page: Page, ended: NodeUpgrade, asked: NodeUpgradeSpec | None
) -> None:
    """Say that the upgrade has succeeded, unless that would pass for more than it is."""
    name, spec, status = ended.name, ended.spec, ended.status
    if spec is None or status is None:
        fail(f"NodeUpgrade {name} cannot be read: {ended.problem}", Exit.CLUSTER)
    if asked and _is_another(spec, asked):
        fail(f"{name} has succeeded, but is not what you asked for: give another --name", Exit.NO)
    query, its_own = spec.nodes.as_selector().as_query(), {node.uid for node in status.nodes}
    matching = await session.list(NODES, objects.Named, selector=query)
    strangers = [node.metadata.name for node in matching if node.metadata.uid not in its_own]
    # A platform's new nodes may have the old ones' labels. With none, the pool is about to go.
    if strangers and spec.platform is None:
        cause = f"{format_names(strangers)} now matches {query} too, and was not emptied"
        fail(f"{name} has succeeded, but {cause}: upgrade what is left by other labels", Exit.NO)
    page.gap()
    page.line((f"Upgrade {name} succeeded at {status.ended_at}.", GOOD))
    if strangers:
        newer = counted(len(strangers), "newer node matches", "newer nodes match")
        page.line((f"{newer} {query}.", WARN), " For a new upgrade of them, give another --name.")
    page.command(session.target.command("nodeevictor", "report"), label="To see how it went: ")
    page.show()
