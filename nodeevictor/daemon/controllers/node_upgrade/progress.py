"""The part of an upgrade's status that is for people: phase, conditions and estimate. Pure."""

from nodeevictor.daemon.controllers.node_upgrade import turns
from nodeevictor.daemon.controllers.node_upgrade.occupancy import Occupancy
from nodeevictor.daemon.controllers.node_upgrade.standing import Standing
from nodeevictor.model.conditions import Condition
from nodeevictor.model.node_upgrade import NodeUpgradeSpec, NodeUpgradeStatus
from nodeevictor.model.text import one_line
from nodeevictor.model.units import format_duration, format_instant, parse_duration, parse_instant
from nodeevictor.model.windows import end_of_work

STALLED_AFTER = 15 * 60.0  # an autoscaler gives a new node this long
_LONGEST_MESSAGE = 2000


def with_standing(
    status: NodeUpgradeStatus, standing: Standing, *, generation: int, now: float
) -> NodeUpgradeStatus:
    """Return the status with its phase, its counts and its conditions."""
    message, is_stalled = one_line(standing.message)[:_LONGEST_MESSAGE], standing.needs_a_person
    progress_at = (status.progress_at or format_instant(now)) if standing.is_meant_to_move else None
    if progress_at and not is_stalled and now - parse_instant(progress_at) > STALLED_AFTER:
        message += f". Nothing has moved for more than {format_duration(STALLED_AFTER)}"
        is_stalled = True
    before = {each.type: each for each in status.conditions}
    conditions = []
    for name, holds in (
        ("Succeeded", standing.phase == "Succeeded"),
        ("Progressing", standing.phase in ("Running", "Waiting") and not is_stalled),
        ("Stalled", is_stalled),
        ("Halted", standing.phase == "Halted"),
    ):
        old = before.get(name)
        since = old.last_transition_time if old and old.status == str(holds) else None
        conditions.append(
            Condition.of(
                type=name,
                status=str(holds),
                reason=standing.reason,
                message=message if holds else "",
                last_transition_time=since or format_instant(now),
                observed_generation=generation,
            )
        )
    return status.changed(
        phase=standing.phase,
        reason=standing.reason,
        message=message,
        observed_generation=generation,
        conditions=conditions,
        progress_at=progress_at,
        nodes_done=sum(node.step == "Done" for node in status.nodes),
        nodes_total=len(status.nodes) or status.nodes_total,
    )


def with_estimate(
    status: NodeUpgradeStatus, spec: NodeUpgradeSpec, occupancy: Occupancy, now: float
) -> NodeUpgradeStatus:
    """Return the status with the bytes left and the estimate. No wait for a person has one."""
    end = None
    is_timed = status.phase == "Running" or status.reason in ("Window", "Soak")
    if is_timed and (seconds := _work_left(status, spec, occupancy, now)) is not None:
        soak_end = turns.soak_end(spec, status, occupancy.with_members)
        canary = turns.pending_canary(spec, status)
        soak = parse_duration(canary.soak) if canary and soak_end is None else 0
        end = end_of_work(spec.windows, max(now, soak_end or 0), seconds + soak)
    estimate = None if end is None else format_instant(end)
    return status.changed(bytes_left=occupancy.bytes_left(), estimate=estimate)


def _work_left(
    status: NodeUpgradeStatus, spec: NodeUpgradeSpec, occupancy: Occupancy, now: float
) -> float | None:
    """Return the seconds of work left: by the nodes so far, the plan, or the copies under way."""
    finished = [node for node in status.nodes if turns.is_finished(node, spec)]
    left, speed = len(status.nodes) - len(finished), occupancy.bytes_per_second()
    copying = (occupancy.bytes_left() or 0) / speed if speed else None
    spans = sorted(
        (parse_instant(node.started_at), parse_instant(node.done_at))
        for node in finished
        if node.started_at and node.done_at
    )
    worked = last_end = 0.0
    for start, end in spans:  # the time in which at least one of them was in its turn
        worked += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    if spans:
        for_the_rest = worked / len(spans) * left
    elif status.planned_seconds is not None:
        for_the_rest = status.planned_seconds * left / max(1, len(status.nodes))
    else:
        return copying
    begun = (n.started_at for n in status.nodes if n.step == "Emptying" and n.started_at)
    since = max(last_end, min(map(parse_instant, begun), default=now))
    remaining = for_the_rest - (now - since)
    return remaining if remaining > 0 or not left else copying
