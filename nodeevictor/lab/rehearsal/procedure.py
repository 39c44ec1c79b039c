"""What an operator does around the drainer: evacuate first, and retry after a failure."""

import contextlib
from collections.abc import Awaitable, Callable

from nodeevictor.kube.resources import NODE_DRAINS, NODES
from nodeevictor.lab.drainers import Outcome
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal import node_upgrade
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.stage import NAMESPACE, RehearsalRun, Report
from nodeevictor.lab.waiting import until
from nodeevictor.model import names

Procedure = Callable[[RehearsalRun, Scenario, Report], Awaitable[tuple[Outcome, int]]]
_POLL = 0.5


async def carry_out(stage: RehearsalRun, scenario: Scenario, report: Report) -> tuple[Outcome, int]:
    """Returns the last attempt's outcome, and how many were made."""
    if stage.eks:
        return await node_upgrade.carry_out(stage, scenario, report)
    drainer = stage.drainer
    if scenario.evacuate and stage.daemon and (failure := await _evacuate(stage, report)):
        report(failure)
        return Outcome(tuple(drainer.targets), (), failure), 0
    outcome, attempts = await drainer.run(), 1
    while outcome.failure and attempts < scenario.attempts:
        if stage.daemon and (failure := await _wait_for_work_in_flight(stage, report)):
            report(failure)
            break
        attempts += 1
        report(f"attempt {attempts} of {scenario.attempts}")
        outcome = await drainer.run()
    return outcome, attempts


async def _evacuate(stage: RehearsalRun, report: Report) -> str | None:
    """Into a second group, since an update replaces every node that its own group has."""
    lab, old = stage.lab, stage.drainer.targets
    spare = NodeGroup(lab, "spare", stage.drainer.group.zones)
    await spare.create()
    occupied = {pod.node_name for pod in await lab.pods(NAMESPACE)}
    for node in old:
        await lab.kube.patch(
            NODES.path(name=node), {"metadata": {"annotations": {names.EVACUATE: "true"}}}
        )
    report(f"added {', '.join(spare.nodes)}; evacuating {', '.join(old)}")
    told: dict[str, str] = {}

    async def unreleased() -> list[str]:
        drains, left = await _drains(stage), []
        for node in sorted(occupied):
            status = drains[node].status if node in drains else {}
            phase, message = status.get("phase"), status.get("message", "no NodeDrain")
            if phase in ("Blocked", "Released") and told.get(node) != phase:
                told[node] = phase
                report(f"{node} is {phase}: {message}")
            if phase != "Released":
                left.append(f"{node}: {message}")
        return left

    limit = stage.drainer.timing.patience * len(old)
    if left := await _wait_out(stage, unreleased, limit):
        return f"the evacuation did not end within {limit:g} s: {left}"
    report("the old nodes are evacuated")
    return None


async def _wait_for_work_in_flight(stage: RehearsalRun, report: Report) -> str | None:
    async def in_flight() -> list[str]:
        return [
            f"{node}: {drain.status.get('message')}"
            for node, drain in (await _drains(stage)).items()
            if drain.status.get("phase") in ("Preparing", "Releasing")
        ]

    report("waiting for the work in flight to end before the retry")
    limit = stage.drainer.timing.patience
    if left := await _wait_out(stage, in_flight, limit):
        return f"the work in flight did not end within {limit:g} s: {left}"
    return None


async def _drains(stage: RehearsalRun) -> dict[str, Object]:
    return {each.name: each for each in await stage.lab.kube.list_all(NODE_DRAINS.path(), Object)}


async def _wait_out(
    stage: RehearsalRun, unfinished: Callable[[], Awaitable[list[str]]], limit: float
) -> str | None:
    """Until nothing is unfinished and the database is whole. Else, what it still waits for."""
    left: list[str] = []

    async def is_over() -> bool:
        stage.lab.check()
        left[:] = await unfinished()
        if not left and not await stage.subject.is_whole():
            left.append("the database has not recovered")
        return not left

    with contextlib.suppress(WaitTimeoutError):
        await until(is_over, "the work ends", limit, interval=_POLL)
    return left[0] if left else None
