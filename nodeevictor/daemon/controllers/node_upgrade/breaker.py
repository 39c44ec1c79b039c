"""Finds what must halt an upgrade: a bypass, a forced release or a lost node. Pure."""

from collections.abc import Mapping, Sequence

from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.units import parse_instant

_OWN_REASONS = ("ForcedRelease", "NodeLost")  # any other kind of incident is a bypass


def what_trips(
    databases: Sequence[str], views: Mapping[str, PolicyView], armed_at: float
) -> tuple[str, str] | None:
    """Return the reason and message of a mishap among the databases since `armed_at`, if any.

    An incident is known only to the process that saw it, and a loss is stored, so both count.
    """
    for key in databases:
        view = views.get(key)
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
