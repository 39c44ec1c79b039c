"""Whether the daemon's word can be taken. Pure."""

from collections.abc import Collection

from nodeevictor.cli.published import Fleet, PolicyView
from nodeevictor.model.observation import Health


def daemon_problem(fleet: Fleet) -> str:
    """Why nothing that is published can be relied on, or would be acted on. Empty if it can."""
    if fleet.daemon.problem:
        return fleet.daemon.problem
    if standing_down := fleet.daemon.standing_down:
        return f"{standing_down}, so it moves and holds nothing new"
    return "" if fleet.policies else "there is no DrainPolicy, so nothing is guarded"


def blind_spot(policy: PolicyView, now: float) -> str:
    """Why the outline may not show where all of its members are. Empty if it does."""
    outline = policy.outline
    if stale := policy.staleness(now):
        return stale
    assert outline is not None
    if objection := outline.invalid or outline.blind:
        return objection.cause.removeprefix(f"DrainPolicy {policy.key} is invalid: ")
    if outline.omitted:
        return f"its {outline.omitted} members are too many to publish"
    return "" if outline.read_at else "its database has not been read yet"


def is_tied_to(policy: PolicyView, nodes: Collection[str]) -> bool:
    """Whether the daemon knows of anything of the policy's on these nodes, or just off them."""
    state = policy.state
    places = [m.node for m in policy.members if m.health is not Health.RETIRED]
    places += [disk.node for disk in state.disks.values()]
    places += [departure.node for departure in state.departures.values()]
    places += [move.node for move in state.progress.moves]
    return any(node in nodes for node in places)
