"""Decides whether what the daemon has published can be relied on."""

from collections.abc import Collection

from nodeevictor.model.observation import Health
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState


def daemon_problem(published: PublishedState) -> str:
    """Return why the daemon cannot be relied on to guard anything, or "" if it can."""
    if published.daemon.problem:
        return published.daemon.problem
    if standing_down := published.daemon.standing_down:
        return f"{standing_down}, so it moves and holds nothing new"
    return "" if published.policies else "there is no DrainPolicy, so nothing is guarded"


def blind_spot(policy: PublishedPolicy, now: float) -> str:
    """Return why the summary may not show where every member is, or "" if it shows them all."""
    summary = policy.summary
    if stale := policy.staleness(now):
        return stale
    assert summary is not None
    if stored_hold := summary.invalid or summary.not_synced:
        return stored_hold.cause.removeprefix(f"DrainPolicy {policy.key} is invalid: ")
    if summary.omitted:
        return f"its {summary.omitted} members are too many to publish"
    return "" if summary.read_at else "its database has not been read yet"


def is_tied_to(policy: PublishedPolicy, nodes: Collection[str]) -> bool:
    """Return whether the policy has a member, disk, departed pod or move on these nodes."""
    state = policy.state
    places = [m.node for m in policy.members if m.health is not Health.DRAINED]
    places += [disk.node for disk in state.disks.values()]
    places += [departure.node for departure in state.departed_pods.values()]
    places += [move.node for move in state.drain_state.moves]
    return any(node in nodes for node in places)
