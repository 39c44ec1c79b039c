"""Decides whether some nodes are clear of guarded data, so that they may be destroyed.

The nodes are clear when `published_obstacles`, `live_obstacles` and `unguarded_obstacles` all find
nothing. Whatever is in doubt counts as an obstacle.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberSummary
from nodeevictor.model.units import format_names
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState
from nodeevictor.upgrade.trust import blind_spot, daemon_problem, is_tied_to
from nodeevictor.upgrade.unguarded import UnguardedClaim


@dataclass(frozen=True, slots=True)
class Obstacle:
    """One reason why the nodes are not known to be clear."""

    cause: str
    node: str | None = None  # None if it bears on them all
    is_lasting: bool = False  # no evacuation removes it


def involved(published: PublishedState, nodes: Collection[str]) -> set[str]:
    """Return the keys of the policies that have, or lately had, a member on the nodes."""
    keys = {policy.key for policy in published.policies if is_tied_to(policy, nodes)}
    for drain in filter(None, map(published.drains.get, nodes)):
        keys |= {incident.policy for incident in drain.incidents or ()}
    return keys & {policy.key for policy in published.policies}


def published_obstacles(
    published: PublishedState,
    nodes: Collection[str],
    watched: Collection[str],
    *,
    are_closed: bool = True,
) -> Iterator[Obstacle]:
    """Yield the obstacles that the daemon's published status shows.

    `watched` has the keys of every policy that was ever seen to be involved. Such a database must
    be healthy as well, since it may still need a disk that a member left behind. With
    `are_closed`, each node must have our taint.
    """
    if problem := daemon_problem(published):
        yield Obstacle(problem)
        return
    if published.annotations.paused:
        yield Obstacle("drains are paused on the daemon's namespace")
    for node in filter(None, map(published.nodes.get, nodes)):
        name = node.metadata.name
        if read_annotations(node.metadata.annotations).paused:
            yield Obstacle("it is paused", name)
        if are_closed and not any(taint.key in names.EMPTYING_TAINTS for taint in node.spec.taints):
            yield Obstacle("the daemon has not closed it to new pods yet", name)
    for policy in published.policies:
        if why := blind_spot(policy, published.now):
            is_invalid = policy.summary and policy.summary.invalid
            yield Obstacle(f"{policy.key}{' is invalid' if is_invalid else ''}: {why}")
            continue
        if remains := list(_remains(published, policy, nodes)):
            yield from remains
        elif policy.key in watched and (why := _unsoundness(policy)):
            yield Obstacle(f"{policy.key}: {why}")


def live_obstacles(published: PublishedState, contents: Contents) -> Iterator[Obstacle]:
    """Yield the obstacles that the API server's own lists show, which no cache delays."""
    for pod in contents.anchors():
        yield Obstacle(f"the anchor pod {pod.metadata.name} is still there", pod.spec.node_name)
    for policy in published.policies:
        drained = {m.pod for m in policy.members if m.health is Health.DRAINED}
        for pod in contents.guarded_by(policy):
            if not (pod.is_finished and (pod.metadata.name in drained or not pod.spec.volumes)):
                cause = f"{policy.key}: the pod {pod.metadata.name} is still there"
                yield Obstacle(cause, pod.spec.node_name)
        # A volume outlives its claim, and may be all that is left of a member that is down.
        near = [claim for claim in contents.claims if claim.namespace == policy.namespace]
        if near and (why := _unsoundness(policy)):
            yield Obstacle(f"{policy.key} may need the disk of {near[0].name}: {why}", near[0].node)
        elif not _has_a_member_up(policy):  # scaled to zero, so the daemon has forgotten its disks
            prefix = policy.state.pod_selector.name_prefix if policy.state.pod_selector else ""
            for claim in (each for each in near if each.is_bound and prefix in each.name):
                cause = f"{policy.key} has no member up, and {claim.name} may hold its data"
                yield Obstacle(cause, claim.node)


def unguarded_obstacles(claims: Iterable[UnguardedClaim], nodes: Collection[str]) -> list[Obstacle]:
    """Return an obstacle for each of the nodes that may have an unguarded claim's disk."""
    return [
        Obstacle(claim.description, node, is_lasting=True)
        for claim in claims
        for node in filter(claim.may_be_on, nodes)
    ]


def unconfirmed(published: PublishedState, token: str) -> list[str]:
    """Return the keys of the policies that have published no reading since the token was set."""
    return [p.key for p in published.policies if not (p.summary and token in p.summary.confirms)]


def _remains(
    published: PublishedState, policy: PublishedPolicy, nodes: Collection[str]
) -> Iterator[Obstacle]:
    """Yield an obstacle for each member, disk or unfinished move that may be on the nodes."""
    for member in policy.members:
        if member.health is Health.DRAINED or _is_spare_disk(policy, member):
            continue
        if member.node in nodes and member.node in published.nodes:
            what = member.id if member.scheduled else f"the disk of {member.id}"
            yield Obstacle(f"{policy.key}: {what} is still there", member.node)
        elif member.claims and member.node is None and not member.stranded:
            yield Obstacle(f"{policy.key}: nothing shows which node has the disk of {member.id}")
    for move in policy.state.drain_state.moves:
        if move.node in nodes:
            yield Obstacle(f"{policy.key}: {move.member} {_state_of(move)}", move.node)


def _state_of(move: Move) -> str:
    if move.is_active:
        return "is leaving"
    if move.forced or move.strategy is Strategy.REBUILD:
        return "has left, and is not rebuilt yet"
    return "has left, and the database has yet to recover"


def _is_spare_disk(policy: PublishedPolicy, member: MemberSummary) -> bool:
    """Return whether the member was scaled away, and its disk is no longer needed.

    The daemon must have released the disk. A release can be forced, so the database must be healthy
    as well.
    """
    freed = policy.state.drain_state.freed
    is_freed = any(disk.member == member.id and not disk.for_reboot_only for disk in freed)
    return member.scaled_down and is_freed and _has_a_member_up(policy) and not _unsoundness(policy)


def _has_a_member_up(policy: PublishedPolicy) -> bool:
    return any(member.health is Health.UP and not member.scaled_down for member in policy.members)


def _unsoundness(policy: PublishedPolicy) -> str:
    """Return why the database may still need a disk that a member has left, or ""."""
    summary = policy.summary
    if summary is None:
        return "it has no outline"
    if policy.annotations.paused:
        return "it is paused"
    if summary.blocker:
        return summary.blocker.cause
    if all(member.storage < Storage.EPHEMERAL for member in summary.members):
        return ""
    if down := [m.id for m in summary.members if m.health is Health.DOWN and not m.scaled_down]:
        return f"not in full service: {format_names(down)}"
    if summary.unnamed_missing:
        return f"{summary.unnamed_missing} of its members have no pod"
    return summary.degraded.cause if summary.degraded else ""
