"""How an upgrade stands, in a phase, a reason and a sentence. Pure."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from nodeevictor.daemon.controllers.node_upgrade.record import Record
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.node_upgrade import Halt, UpgradePhase
from nodeevictor.model.units import counted, format_names
from nodeevictor.planner.signals import pause_hold
from nodeevictor.upgrade.blockers import Obstacle


@dataclass(frozen=True, slots=True)
class Standing:
    """How an upgrade stands after one pass."""

    phase: UpgradePhase
    reason: str
    message: str
    needs_a_person: bool = False

    @property
    def is_meant_to_move(self) -> bool:
        """Whether a long time with no progress would be a stall."""
        return self.phase == "Running" or self.reason == "Room"


def paused(annotations: Annotations, where: str = "this NodeUpgrade") -> Standing:
    """Return the standing of an upgrade under a pause."""
    return Standing("Paused", "Paused", pause_hold(where, annotations).cause)


def under_way(
    record: Record,
    *,
    obstacles: Sequence[Obstacle],
    removing: str,
    wait: Standing | None,
    paused_nodes: Set[str],
) -> Standing:
    """Return how an upgrade with nodes to go stands, with the most telling cause."""
    if in_turn := {node.name for node in record.nodes_in("Emptying")}:
        return _emptying(record, in_turn, obstacles, wait)
    if removing:
        return Standing("Running", "Removing", removing)
    if wait:
        return wait
    if update := record.status.update:
        return Standing("Running", "Updating", f"attempt {update.attempt} of the platform's update")
    if waiting := {node.name for node in record.nodes_in("Queued")} & paused_nodes:
        return Standing("Paused", "Paused", f"drains are paused on {format_names(waiting)}")
    return Standing("Running", "Emptying", "its nodes are being closed to new pods")


def halted(upgrade: str, halt: Halt) -> Standing:
    """Return the standing of an upgrade whose breaker has tripped."""
    how = f"To go on, run: nodeevictor resume upgrade/{upgrade}"
    return Standing("Halted", halt.reason, f"{halt.message}. {how}")


def succeeded(record: Record, *, has_platform: bool) -> Standing:
    """Return the standing of an upgrade that has ended."""
    count = counted(len(record.status.nodes), "node")
    if has_platform or not record.present:
        return Standing("Succeeded", "Succeeded", f"{count} emptied and removed")
    message = f"{count} emptied, and closed until removed or until this NodeUpgrade is deleted"
    return Standing("Succeeded", "Succeeded", message)


def first_of(obstacles: Sequence[Obstacle]) -> str:
    """Return the first obstacle as a clause, or "" if there is none."""
    first = next(iter(obstacles), None)
    return f"{first.node + ': ' if first.node else ''}{first.cause}" if first else ""


def _emptying(
    record: Record, in_turn: set[str], obstacles: Sequence[Obstacle], wait: Standing | None
) -> Standing:
    holds = [each for each in record.occupancy.holds if each.node in in_turn]
    blocked = [each for each in holds if each.hold.reason.phase is Phase.BLOCKED]
    reasons = {each.hold.reason for each in holds}
    # The platform's next attempt brings nodes, and drains what no evacuation can move.
    is_retried = record.status.update is not None
    if stuck := next((each for each in blocked if not each.hold.wants_node), None):
        needs_a_person = not (is_retried and stuck.hold.reason is Reason.CLAIM_KEPT)
        message = f"{stuck.node}: {stuck.hold.message.rstrip('.')}"
        return Standing("Running", "Emptying", message, needs_a_person)
    if lasting := [each for each in obstacles if each.is_lasting]:
        return Standing("Running", "Emptying", first_of(lasting), needs_a_person=True)
    emptying = f"emptying {format_names(in_turn)}"
    if record.occupancy.moving:
        if left := record.occupancy.recovering():
            emptying += f". The database has yet to recover from the move of {format_names(left)}"
        return Standing("Running", "Emptying", emptying)
    if blocked and not is_retried:
        message = f"{_nodes_to_add(record)}. {blocked[0].node}: {blocked[0].hold.cause}"
        return Standing("Waiting", "Room", message)
    if reasons == {Reason.OUTSIDE_WINDOW}:
        return wait or Standing("Waiting", "Window", holds[0].hold.cause)
    if reasons == {Reason.PAUSED}:
        return Standing("Paused", "Paused", holds[0].hold.cause)
    cause = f"{holds[0].node}: {holds[0].hold.cause}" if holds else first_of(obstacles)
    return Standing("Running", "Emptying", f"{emptying}. {cause}" if cause else emptying)


def _nodes_to_add(record: Record) -> str:
    lacking = (
        f"{counted(each.nodes, 'node')} like {each.like}{f' in zone {each.zone}' * bool(each.zone)}"
        for each in record.occupancy.nodes_to_add()
    )
    return f"add {', and '.join(lacking)}, unless an autoscaler does"
