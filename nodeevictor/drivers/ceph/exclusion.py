"""Judges exclusions: whether a weight may go to 0, and how far the data is. Does no I/O."""

from collections.abc import Sequence

from nodeevictor.drivers.ceph import capacity, health
from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.groups import describe, words
from nodeevictor.drivers.ceph.history import CLEAN_FOR
from nodeevictor.drivers.ceph.identity import osd_of, sets_weight
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.drivers.common import copying
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason, Transfer
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_duration

_FLAGS_THAT_STOP_COPIES = ("nobackfill", "norebalance", "norecover")


def is_under_way(cluster_state: ClusterState, move: Move) -> bool:
    """Whether the move is an exclusion whose OSD already has a weight of 0."""
    number = osd_of(move, cluster_state.maps)
    excludes = move.strategy is Strategy.EXCLUSION
    return excludes and number is not None and not cluster_state.maps.crush.weight(number)


def refusal(
    cluster_state: ClusterState, departing: Sequence[Move], absent: Sequence[Move]
) -> Hold | None:
    """Return why these exclusions must not begin, or None if they may."""
    planned = [*departing, *(move for move in absent if move.strategy is Strategy.EXCLUSION)]
    leaving = {
        number for move in planned if (number := osd_of(move, cluster_state.maps)) is not None
    }
    # Emptying one OSD into its neighbour is no use if that must leave too.
    neighbours = (
        number for move in departing for number in cluster_state.osds_by_node.get(move.node, ())
    )
    leaving.update(number for number in neighbours if cluster_state.pin_of(osd_name(number)))
    inactive = [group for group in cluster_state.groups.unsettled if "active" not in words(group)]
    return (
        capacity.shortfall(cluster_state, leaving - cluster_state.history.empty.keys())
        or _stopped(cluster_state)
        or health.unclean(inactive)
        or health.stale(cluster_state)
    )


def is_due(move: Move) -> bool:
    """Whether the OSD's weight is still to be set to 0.

    A weight that someone has put back is left alone.
    """
    return sets_weight(move) and move.is_active and move.prepare_state is not PrepareState.DONE


def progress(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return what an exclusion still waits for, or None once Ceph can do without the OSD."""
    member, number = move.member, osd_of(move, cluster_state.maps)
    if cluster_state.has(member, Health.DRAINED):
        return None
    if number is None:
        if cluster_state.history.has_stayed_clean(cluster_state.raw_status) and not _is_unknown(
            cluster_state, member
        ):
            return None
        cause = f"{member} has left the OSD map, and was not seen to be emptied"
        remedy = "The drain goes on once its Deployment is gone and Ceph has stayed clean"
        return Hold(Reason.MEMBER_DOWN, cause, remedy)
    if not is_under_way(cluster_state, move):
        return _not_begun(cluster_state, move, number)

    copy = cluster_state.history.copies.get(number)
    transfer = copy.transfer if copy and copy.transfer.bytes_left else None
    if stall := _stall(cluster_state, number, copy):
        cause = f"{member} is not being emptied: {stall.cause}"
        return Hold(Reason.STALLED, cause, stall.remedy, transfer, wants_node=stall.wants_node)
    if cluster_state.groups.on(number):
        return Hold(Reason.REPLICATING, f"{member} is being emptied", transfer=transfer)
    remedy = f"The pod goes once all have been clean for {format_duration(CLEAN_FOR)}"
    cause = f"no placement group is on {member}, and {_awaited(cluster_state, number)}"
    since = cluster_state.history.clean_since
    ends = (
        since + CLEAN_FOR
        if since is not None and number in cluster_state.raw_status.safe_to_destroy
        else 0
    )
    until = ends if ends > cluster_state.raw_status.taken_at else None
    return Hold(Reason.REPLICATING, cause, remedy, until=until)


def _is_unknown(cluster_state: ClusterState, member: str) -> bool:
    return (
        member in cluster_state.member_statuses
        and not cluster_state.member_statuses[member].driver_data
    )


def _not_begun(cluster_state: ClusterState, move: Move, number: int) -> Hold:
    was_set = any(
        m.key == move.key and m.prepare_state is PrepareState.DONE
        for m in cluster_state.raw_status.moves
    )
    if sets_weight(move) and not was_set:
        return Hold(Reason.REPLICATING, f"the weight of {move.member} is being set to 0")
    return Hold(
        Reason.STALLED,
        f"someone else has given {move.member} a weight, as Rook's allowOsdCrushWeightUpdate does",
        f"Run `ceph osd crush reweight {move.member} 0`, or uncordon the node and drain it again",
        _left_on(cluster_state, number),
    )


def _left_on(cluster_state: ClusterState, number: int) -> Transfer | None:
    left = cluster_state.groups.bytes_on(number)
    return Transfer(left, left) if left else None


def _awaited(cluster_state: ClusterState, number: int) -> str:
    groups, since = cluster_state.groups, cluster_state.history.clean_since
    if unclean := [*groups.unsettled, *groups.short]:
        return describe(unclean)
    if since is None:
        return groups.staleness
    if number not in cluster_state.raw_status.safe_to_destroy:
        return "`ceph osd safe-to-destroy` does not name it yet"
    return health.unheard(cluster_state, since) or "the others have only just become clean"


def _stopped(cluster_state: ClusterState) -> Hold | None:
    if flags := sorted(cluster_state.maps.flags.intersection(_FLAGS_THAT_STOP_COPIES)):
        cause = f"someone has set {' and '.join(flags)}, so Ceph moves no data"
        return Hold(Reason.STALLED, cause, "The drain goes on once they unset it")
    return None


def _stall(cluster_state: ClusterState, number: int, copy: copying.Copying | None) -> Hold | None:
    groups = cluster_state.groups
    if silent := health.silence(cluster_state):
        return silent
    if full := [group for group in groups.unsettled if "toofull" in group.state]:
        return Hold(Reason.STALLED, describe(full), "Add an OSD, or free some space")
    if groups.are_moving or groups.are_clean:
        return None
    if hold := _stopped(cluster_state) or capacity.shortfall(cluster_state, {number}):
        return hold
    unclean = [*groups.unsettled, *groups.short]
    if copy and copy.has_stalled(cluster_state.raw_status.taken_at):
        return health.unclean(unclean) or health.stale(cluster_state)
    return None
