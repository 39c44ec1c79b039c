"""Keeps the monitors' quorum. Does no I/O."""

from collections.abc import Sequence, Set

from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.identity import Identity
from nodeevictor.drivers.common.constraints import Quorum
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_names

_FEWEST_THAT_CAN_SPARE_ONE = 3
_ADD_MONITORS = "Set mon.count: 3 in the CephCluster"


def refusal(
    cluster_state: ClusterState, departing: Sequence[Move], absent: Sequence[Move]
) -> Hold | None:
    """Return why the quorum, or a site of a stretch cluster, cannot spare these monitors."""
    leaving = {move.member for move in departing}
    if strangers := leaving - cluster_state.monitors:
        cause = f"{format_names(strangers)} is not in the monitor map"
        return Hold(
            Reason.MEMBER_DOWN, cause, "The drain goes on once it has joined, or is removed"
        )
    if all(
        m.strategy is Strategy.MAINTENANCE and not cluster_state.would_stop(m.member)
        for m in departing
    ):
        return None  # they are down already, and their disks come back

    who, count = format_names(leaving), len(cluster_state.monitors)
    if count < _FEWEST_THAT_CAN_SPARE_ONE:
        cause = f"without {who} there is no quorum, since Ceph has only {count} monitors"
        return Hold(Reason.LAST_COPY, cause, _ADD_MONITORS)
    voters = frozenset(cluster_state.monitors)
    up = frozenset(member for member in voters if cluster_state.has(member, Health.UP))
    quorum = Quorum(voters=voters, up=up, noun="monitors", too_few_voters=_ADD_MONITORS)
    staying = up - leaving - {move.member for move in absent}
    return quorum.check(departing, absent) or _last_in_its_site(
        cluster_state, leaving, staying, departing[0].zone
    )


def _last_in_its_site(
    cluster_state: ClusterState, leaving: Set[str], staying: Set[str], zone: str | None
) -> Hold | None:
    """The OSDs of a stretch cluster talk only to the monitors of their own site."""
    is_stretched = any(pool.sites for pool in cluster_state.maps.dump.pools)
    if not is_stretched or not any(cluster_state.has(member, Health.UP) for member in leaving):
        return None
    peers = {
        member
        for member in cluster_state.monitors - leaving
        if cluster_state.member_statuses[member].zone == zone
    }
    if not peers or not peers.isdisjoint(staying):
        return None
    cause = f"without {format_names(leaving)}, the OSDs of the site {zone} would have no monitor"
    return Hold(Reason.TOO_FEW_COPIES, cause, f"The pod goes once {min(peers)} is back or replaced")


def not_back(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold until the monitor has rejoined the quorum, or Rook has replaced it."""
    member, before = move.member, Identity.of(move)
    if member not in cluster_state.monitors:  # Rook has given it up
        up = sum(cluster_state.has(each, Health.UP) for each in cluster_state.monitors)
        if up >= min(before.monitors, _FEWEST_THAT_CAN_SPARE_ONE):
            return None
        return Hold(Reason.RECOVERING, f"no monitor has taken the place of {member} yet")
    member_status = cluster_state.member_statuses[member]
    if member_status.health is not Health.UP:
        rebuilds = move.strategy is Strategy.REBUILD
        replacing = ", and Rook has yet to replace it" if rebuilds else ""
        return Hold(Reason.RECOVERING, f"{member} {member_status.detail}{replacing}")
    # The quorum lists a monitor that has stopped until the next election.
    if (
        member_status.pod_uid == move.pod_uid
        or cluster_state.raw_status.quorum.election_epoch == before.epoch
    ):
        return Hold(Reason.RECOVERING, f"{member} has not rejoined the quorum yet")
    return None
