"""What `upgrade` shows before it asks: the plan, and what the NodeUpgrade would do."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodeevictor.cli.advice import with_advice
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.planning import view
from nodeevictor.cli.screen import BAD, STRONG, Page
from nodeevictor.cli.session import Session
from nodeevictor.cli.upgrading.request import Request
from nodeevictor.model.node_upgrade import NodeUpgradeSpec
from nodeevictor.model.units import counted
from nodeevictor.upgrade.live.plan import make_plan
from nodeevictor.upgrade.node_upgrade import blockers_of, scenario_for
from nodeevictor.upgrade.plan.result import Outcome, Result
from nodeevictor.upgrade.published import PublishedState


async def plan_of(
    session: Session, published: PublishedState, spec: NodeUpgradeSpec, nodes: Sequence[str]
) -> tuple[Result, bool]:
    """Return the plan, and whether the upgrade would stay Pending.

    An upgrade waits for room. So the daemon judges it as if each node had a successor, which also
    shows the blockers that a lack of room hides.
    """
    scenario = scenario_for(spec, nodes)
    plan = judged = await make_plan(session.kube, published, scenario)
    if plan.blockers and scenario.evacuation and not scenario.surge:
        with_room = dataclasses.replace(scenario, surge=True)
        judged = await make_plan(session.kube, published, with_room)
    if blockers_of(judged, has_all_its_room=True):
        return replace(judged, spare_capacity=plan.spare_capacity), True
    summary = plan.summary
    if plan.blockers:
        summary = "It would start, and wait for the nodes to be added, by an autoscaler or by you"
    elif plan.outcome is Outcome.LATE:
        summary += ", so the update would fail there, and be started again once the node is empty"
    elif plan.outcome is Outcome.UNKNOWN:
        summary = "Nothing blocks it. How long it takes is not known yet"
    shown = replace(judged, spare_capacity=plan.spare_capacity)
    return replace(shown, outcome=Outcome.FINISHES, summary=summary), False


def show(page: Page, request: Request, plan: Result, now: float, *, is_blocked: bool) -> None:
    """Print the plan, and under it the limits and the platform that were asked for."""
    view.draw_plan(page, with_advice(plan), now)
    if is_blocked:
        page.line(("The upgrade would stay Pending until that is mended.", BAD))
    page.gap()
    page.line((f"NodeUpgrade {request.name}", STRONG))
    for label, text in _terms(request.spec):
        field(page, label, text)
    page.gap()
    page.show()


def _terms(spec: NodeUpgradeSpec) -> Iterator[tuple[str, str]]:
    """Yield what the user agrees to, beyond the plan."""
    if spec.to:
        yield "To", f"Members land only on the nodes of {spec.to.as_selector().as_query()}."
    if canary := spec.canary:
        waits = [f"for {canary.soak}"] * (canary.soak != "0s") + ["for approval"] * canary.approve
        then = f", and then it waits {' and '.join(waits)}" if waits else ""
        yield "Canary", f"{counted(canary.nodes, 'node goes', 'nodes go')} first{then}."
    yield "At once", f"At most {counted(spec.max_nodes, 'node is', 'nodes are')} emptied."
    for window in spec.windows or ():
        days = ", ".join(window.days or ["Every day"])
        yield "Window", f"{days} from {window.start} ({window.time_zone}) for {window.duration}."
    yield "Platform", _fate_of_nodes(spec)
    if spec.canary or spec.windows or "max_nodes" in spec.model_fields_set:
        yield "Note", "The plan's times leave out the waits that these limits add."


def _fate_of_nodes(spec: NodeUpgradeSpec) -> str:
    if spec.platform is None:
        return "None. The nodes are emptied and stay closed, and you remove them."
    if (eks := spec.platform.eks) is None:
        return "Karpenter. Each node is DELETED once it is empty."
    group = f"node group {eks.nodegroup} of {eks.cluster}"
    version = f"version {eks.version}" if eks.version else "the cluster's version"
    if eks.method == "Update":
        return f"EKS updates {group} to {version}, and is never forced."
    return (
        f"EKS. A copy of {group} is made at {version}. The old group is DELETED once it is empty."
    )
