"""The steps of `evacuate`, from the plan to the last line."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from nodeevictor.cli.advice import GUARD_THE_DATA, with_advice
from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import check_destination, parsed_selector
from nodeevictor.cli.options import Format
from nodeevictor.cli.planning.progress import ProgressPrinter, reported
from nodeevictor.cli.planning.view import draw_plan
from nodeevictor.cli.screen import GOOD, WARN, Page, confirm, emit
from nodeevictor.cli.session import Session, describe
from nodeevictor.kube.errors import KubeError
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.selectors import Selector
from nodeevictor.model.units import counted, format_duration, format_names
from nodeevictor.upgrade.live.evacuation import (
    AbandonedError,
    EvacuationWaiter,
    annotate,
    in_waves,
)
from nodeevictor.upgrade.live.plan import make_plan, read_why_no_plan
from nodeevictor.upgrade.plan.result import Outcome, Result
from nodeevictor.upgrade.plan.scenario import Scenario
from nodeevictor.upgrade.published import PublishedState

_TAKEN_UP_WITHIN = 10.0


@dataclass(frozen=True, kw_only=True)
class Order:
    """The arguments of `evacuate`."""

    nodes: list[str]
    selector: str | None
    to: str | None = None
    yes: bool
    wait: bool
    timeout: float | None
    output: Format | None


async def evacuate(session: Session, published: PublishedState, order: Order) -> None:
    """Show the plan, ask, annotate the nodes, and follow the evacuation."""
    has = _annotations(published, order.nodes)
    destination = _destination(published, order, has)
    if problem := await read_why_no_plan(session.kube, published, order.nodes):
        fail(f"nothing was changed: {problem}", Exit.CLUSTER)
    page = Page(stderr=order.output is not None)
    scenario = Scenario(nodes=order.nodes, evacuation=True, to=destination)
    plan = with_advice(await make_plan(session.kube, published, scenario))
    draw_plan(page, plan, published.now)
    page.gap()
    page.show()
    if new := [n for n in has if not has[n].evacuate or order.to not in (None, has[n].evacuate_to)]:
        how = f" to {order.to}" if order.to else ""
        how += "" if plan.outcome is Outcome.FINISHES else " all the same"
        question = f"Close {counted(len(new), 'node')} to new pods, and move the members{how}?"
        confirm(question, yes=order.yes)
        # With no --to, this removes a destination that an earlier evacuation left behind.
        changes = {names.EVACUATE: "true", names.EVACUATE_TO: order.to}
        await _set(session, published, in_waves(new, plan), changes)
    page.line(f"Evacuating {format_names(order.nodes)}. It goes on if this command ends.")
    page.show()

    waiter = EvacuationWaiter(session.kube, published, order.nodes, order.selector, describe)
    failure = await _follow(page, waiter, order)
    is_empty = not (failure or waiter.blockers)
    if order.output:
        emit(_outcome(waiter, plan, failure, is_empty=is_empty), order.output)
    if failure:
        fail(failure, Exit.NO)
    if is_empty:
        verb = "holds" if len(order.nodes) == 1 else "hold"
        page.line((f"{format_names(order.nodes)} {verb} no guarded data.", GOOD))
    else:
        page.line(("Not known to be empty yet.", WARN), " Before the nodes are destroyed, run:")
        chosen = ["-l", order.selector] if order.selector else order.nodes
        page.command(session.target.command("nodeevictor", "evacuate", *chosen, "--wait"), indent=2)
    page.show()


async def cancel(session: Session, published: PublishedState, order: Order) -> None:
    """Remove the `evacuate` annotation. This starts nothing, so it needs no daemon or consent."""
    has = _annotations(published, order.nodes)
    owned = {name: each.upgrade for name, each in has.items() if each.is_upgrade_turn}
    nodes = [name for name, each in has.items() if each.evacuate and name not in owned]
    stale = [name for name, each in has.items() if each.evacuate_to and not each.evacuate]
    removed = dict.fromkeys((names.EVACUATE, names.EVACUATE_TO, names.CONFIRM))
    await _set(session, published, [nodes + stale], removed)
    excluding = [
        {"policy": policy.key, "member": move.member, "node": move.node}
        for policy in published.policies
        for move in policy.state.drain_state.moves
        if move.node in nodes and move.strategy is Strategy.EXCLUSION and move.is_set_up
    ]
    if order.output:
        emit({"cancelled": nodes, "exclusions": excluding, "upgrades": owned}, order.output)
    else:
        _show_cancelled(published, nodes, [name for name in has if name not in owned], excluding)
    if owned:
        first = min(owned.values())
        its_own = format_names(name for name in owned if owned[name] == first)
        pause = session.target.command("nodeevictor", "pause", f"upgrade/{first}")
        delete = session.target.command("kubectl", "delete", "nodeupgrade", first)
        cause = f"the upgrade {first} owns {its_own}, and goes on"
        fail(f"not cancelled: {cause}. To stop it, run {pause}, or {delete}", Exit.NO)


def _annotations(published: PublishedState, nodes: list[str]) -> dict[str, Annotations]:
    return {name: read_annotations(published.nodes[name].metadata.annotations) for name in nodes}


def _destination(
    published: PublishedState, order: Order, has: Mapping[str, Annotations]
) -> Selector | None:
    """Return the destination to plan for: --to, or else the one that all the nodes have already."""
    if order.to is None:
        standing = {each.evacuate_to if each.evacuate else "" for each in has.values()}
        text = standing.pop() if len(standing) == 1 else ""
        return parsed_selector(names.EVACUATE_TO, text).as_selector() if text else None
    for name, each in has.items():
        if each.is_upgrade_turn:
            fail(f"--to: the upgrade {each.upgrade} owns {name}, so set its spec.to", Exit.USAGE)
    destination = parsed_selector("--to", order.to).as_selector()
    check_destination(published, destination, order.nodes)
    return destination


def _show_cancelled(
    published: PublishedState, nodes: list[str], asked: list[str], excluding: list[dict[str, str]]
) -> None:
    page = Page()
    if nodes:
        page.line(f"Cancelled the evacuation of {format_names(nodes)}. What has moved stays moved.")
    elif asked:
        page.line(f"Nothing to cancel: no evacuation of {format_names(asked)} is under way.")
    if queued := [name for name, each in _annotations(published, asked).items() if each.upgrade]:
        page.line((f"An upgrade keeps {format_names(queued)} closed, and will empty it.", WARN))
    for each in excluding:
        page.line(
            f"- {each['policy']}: if the exclusion of {each['member']} has begun, it goes on to "
            f"its end, and {each['node']} stays closed until then.",
            hang=2,
        )
    if nodes and published.daemon.problem:
        page.line((f"Only the daemon lifts its taint, and {published.daemon.problem}.", WARN))
    page.show()


async def _set(
    session: Session,
    published: PublishedState,
    waves: list[list[str]],
    annotations: dict[str, str | None],
) -> None:
    """Annotate each wave of nodes at once, so that no member is sent to one that is next."""
    outcomes: dict[str, BaseException | None] = {}
    for nodes in waves:
        patches = (annotate(session.kube, published.nodes[name], annotations) for name in nodes)
        answers = await asyncio.gather(*patches, return_exceptions=True)
        outcomes |= zip(nodes, answers, strict=True)
        done = [name for name, outcome in outcomes.items() if outcome is None]
        for name, error in outcomes.items():
            if isinstance(error, KubeError):
                state = f"{format_names(done)} did change" if done else "nothing was changed"
                fail(f"cannot annotate {name}, and {state}: {describe(error)}", Exit.CLUSTER)
            if error:
                raise error


async def _follow(page: Page, waiter: EvacuationWaiter, order: Order) -> str:
    """Print the evacuation's progress, and return why the wait was given up, or "".

    With no --wait and no terminal, it waits only until the daemon has started.
    """
    stays, began = order.wait or page.console.is_terminal, time.monotonic()

    def has_seen_enough() -> bool:
        if any(obstacle.is_lasting for obstacle in waiter.blockers):
            return True
        waiting = {obstacle.node for obstacle in waiter.blockers}
        has_begun = all(node and reported(waiter.published, node) for node in waiting)
        return not stays and (has_begun or time.monotonic() - began > _TAKEN_UP_WITHIN)

    try:
        async with asyncio.timeout(order.timeout):
            await waiter.follow(ProgressPrinter(page, waiter).show, has_seen_enough)
    except AbandonedError as error:
        return str(error)
    except TimeoutError:
        first = next(iter(waiter.blockers), None)
        why = f": {first.node + ': ' if first.node else ''}{first.cause}" if first else ""
        return f"not shown to be empty within {format_duration(order.timeout or 0)}{why}"
    lasting = dict.fromkeys(each.cause for each in waiter.blockers if each.is_lasting)
    return f"{'; '.join(lasting)}. {GUARD_THE_DATA}" if stays and lasting else ""


def _outcome(
    waiter: EvacuationWaiter, plan: Result, failure: str, *, is_empty: bool
) -> dict[str, object]:
    return {
        "nodes": waiter.nodes,
        "empty": is_empty,
        "failure": failure or None,
        "obstacles": [{"cause": each.cause, "node": each.node} for each in waiter.blockers],
        "plan": plan,
    }
