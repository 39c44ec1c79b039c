"""Finds what must halt an upgrade, and what keeps its canary from passing. Pure."""

import math
from collections.abc import Callable, Container, Iterable

from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.node_upgrade import NodeUpgradeStatus
from nodeevictor.model.observation import Health
from nodeevictor.model.units import parse_instant

_OWN_REASONS = ("ForcedRelease", "NodeLost")  # any other kind of incident is a bypass


def what_trips(
    status: NodeUpgradeStatus, view_of: Callable[[str], PolicyView | None]
) -> tuple[str, str] | None:
    """Return the reason and message of a mishap among its databases since it was armed, if any.

    An incident is known only to the process that saw it, and a loss is stored, so both count.
    """
    armed_at = parse_instant(status.armed_at) if status.armed_at else math.inf
    for key in status.databases:
        view = view_of(key)
        if view is None or view.is_deleted:
            return "PolicyDeleted", f"DrainPolicy {key} was deleted, so its data cannot be followed"
        for _, incident in view.disruptions.recent:
            if parse_instant(incident.time) >= armed_at:
                reason = incident.kind if incident.kind in _OWN_REASONS else "Bypassed"
                return reason, f"{key}: {incident.message}"
        for move in view.drain_state.moves:
            if move.forced and (move.released_at or 0) > armed_at:
                return "ForcedRelease", f"{key}: {move.member} was forced off {move.node}"
        for member, loss in view.losses.items():
            if loss.at > armed_at:
                return "NodeLost", f"{key} lost {member} on {loss.node}"
    return None


def what_ails(views: Iterable[PolicyView], old_nodes: Container[str]) -> str:
    """Return why the members that have moved are not known to be well, or ""."""
    for view in views:
        if view.observation is None:
            return f"{view.key} has not been read"
        if view.observation.blocker:
            return f"{view.key}: {view.observation.blocker.cause}"
        for member in view.members.values():
            status = view.observation.members.get(member.id)
            has_left = member.node not in old_nodes and not member.scaled_down
            if has_left and status and status.health is Health.DOWN:
                return f"{view.key}: {member.id} is down"
    return ""
