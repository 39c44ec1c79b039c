"""Judges an OSD's restart: whether it may stop, has `noout`, and is back. Does no I/O.

`ceph osd ok-to-stop` is necessary and not enough. It approves an OSD that does not exist, it relies
on statistics that can be seconds old or frozen, and it ignores the sites of a stretch cluster. So
an eviction also needs statistics that agree with the OSD map, a new report from every OSD, and
enough sites.
"""

from collections.abc import Sequence, Set

from nodeevictor.drivers.ceph import health
from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.groups import describe, holders
from nodeevictor.drivers.ceph.identity import Identity, osd_of, restarts_an_osd, sets_noout
from nodeevictor.drivers.ceph.maps import NOOUT
from nodeevictor.drivers.ceph.rook import osd_name, osd_number
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_names

_OLDEST_REPORT = 15  # three of the usual periods, for a move that has had to wait
_SLACK = 9  # three pauses between readings


def refusal(
    cluster_state: ClusterState, leaving: Sequence[Move], absent: Sequence[Move]
) -> Hold | None:
    """Return why these OSDs may not stop, or None if they may.

    This repeats the count that `ok-to-stop` makes, for OSDs that Ceph has not been asked about yet.
    """
    stopping = _numbers([move for move in leaving if cluster_state.would_stop(move.member)])
    if not stopping:
        return None  # they are down already, and their disks come back
    others = _numbers([move for move in absent if move.strategy is not Strategy.EXCLUSION])
    return (
        _never_spare(cluster_state, stopping, leaving[0].node)
        or health.flagged(cluster_state, sorted(stopping), "noup", "so it could not come back")
        or health.flagged(cluster_state, sorted(stopping), "norecover", "so it could not catch up")
        or health.blind_to_failures(cluster_state)
        or health.unclean(cluster_state.groups.unsettled)
        or health.stale(cluster_state)
        or _not_spare_now(cluster_state, stopping, others)
        or _last_in_its_site(cluster_state, stopping, others)
    )


def lacks_noout(move: Move) -> bool:
    """Whether the move's `noout` is still to be set.

    A flag that has vanished is never set again.
    """
    return sets_noout(move) and move.is_active and move.prepare_state is not PrepareState.DONE


def is_approved(cluster_state: ClusterState, move: Move) -> bool:
    """Whether `ok-to-stop` has approved the OSD, or the move would not take it down."""
    number = osd_of(move, cluster_state.maps)
    return not _takes_it_down(cluster_state, move) or number in cluster_state.raw_status.ok_to_stop


def unprepared(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return what must still happen before the OSD's pod may be evicted."""
    number = osd_of(move, cluster_state.maps)
    if number is None:
        return None  # purged: `refusal` holds one that still has a pod
    if not is_approved(cluster_state, move):
        cause = f"`ceph osd ok-to-stop` has not approved {move.member}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once it does")
    if lacks_noout(move) or not cluster_state.maps.has_own_noout(number):
        return Hold(Reason.ENTERING_MAINTENANCE, f"{NOOUT} is being set on {move.member}")
    took = cluster_state.raw_status.ended_at - cluster_state.raw_status.taken_at
    oldest = max(_OLDEST_REPORT, cluster_state.history.period + took + _SLACK)
    since = max(move.started_at, cluster_state.raw_status.taken_at - oldest)
    if _takes_it_down(cluster_state, move) and (
        needs_replacement := health.unheard(cluster_state, since)
    ):
        cause = f"{move.member} has {NOOUT}, and {needs_replacement}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once every OSD has reported")
    return None


def has_lapsed(cluster_state: ClusterState, move: Move) -> bool:
    """Whether the `noout` that the move relies on has vanished, or its OSD has."""
    if not restarts_an_osd(move) or (
        sets_noout(move) and move.prepare_state is not PrepareState.DONE
    ):
        return False
    number = osd_of(move, cluster_state.maps)
    return number is None or not cluster_state.maps.has_own_noout(number)


def not_back(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold until the OSD has restarted and its placement groups have caught up."""
    member, number = move.member, osd_number(move.member)
    member_status = cluster_state.member_statuses.get(member)
    if member_status is None or number is None or member_status.health is Health.DRAINED:
        return None
    if member_status.health is not Health.UP:
        return Hold(Reason.RECOVERING, f"{member} {member_status.detail}")
    has_started = cluster_state.maps.osds[number].up_from != Identity.of(move).epoch
    if member_status.pod_uid == move.pod_uid or not has_started:
        return Hold(Reason.RECOVERING, f"{member} has not restarted yet")
    groups = cluster_state.groups
    behind = set(groups.unsettled).intersection(groups.on(number))
    why = describe(behind) if behind else groups.staleness
    why = why or health.unheard(cluster_state, cluster_state.history.layout_since)
    return Hold(Reason.RECOVERING, f"{member} is back, but {why}") if why else None


def _takes_it_down(cluster_state: ClusterState, move: Move) -> bool:
    return osd_of(move, cluster_state.maps) in cluster_state.maps.up and cluster_state.would_stop(
        move.member
    )


def _never_spare(cluster_state: ClusterState, stopping: Set[int], node: str) -> Hold | None:
    who = format_names(map(osd_name, stopping))
    for group in (
        group for number in sorted(stopping) for group in cluster_state.groups.on(number)
    ):
        pool, taken = cluster_state.maps.pools.get(group.pool), len(stopping & holders(group))
        if pool is None or pool.size - taken >= pool.min_size:
            continue
        figures = f"the pool {pool.pool_name} has size {pool.size} and min_size {pool.min_size}"
        if pool.size <= pool.min_size:
            cause = f"{figures}, so it stops without {who}"
            return Hold(Reason.LAST_COPY, cause, "Raise its size, or set strategy: Exclusion")
        cause = f"{figures}, and {node or 'the zone'} holds {taken} of a placement group's OSDs"
        return Hold(Reason.CROWDED_NODE, cause, "Spread it by host, or set strategy: Exclusion")
    return None


def _not_spare_now(
    cluster_state: ClusterState, stopping: Set[int], others: Set[int]
) -> Hold | None:
    staying = cluster_state.serving - stopping - others
    for group in (
        group for number in sorted(stopping) for group in cluster_state.groups.on(number)
    ):
        pool, left = cluster_state.maps.pools[group.pool], len(staying & holders(group))
        if left < pool.min_size:
            cause = (
                f"without {format_names(map(osd_name, stopping))}, a placement group of the pool "
                f"{pool.pool_name} would have {left} of the {pool.min_size} OSDs that it needs"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once its other OSDs are back")
    return None


def _last_in_its_site(
    cluster_state: ClusterState, stopping: Set[int], others: Set[int]
) -> Hold | None:
    """`ok-to-stop` counts only copies, and a stretched pool also stops for want of a site."""
    crush, staying = cluster_state.maps.crush, cluster_state.serving - stopping - others
    for group in (
        group for number in sorted(stopping) for group in cluster_state.groups.on(number)
    ):
        pool, held = cluster_state.maps.pools[group.pool], holders(group)
        if not pool.sites or (left := crush.sites(pool, staying & held)) >= pool.sites:
            continue
        cause = (
            f"without {format_names(map(osd_name, stopping))}, a placement group of the pool "
            f"{pool.pool_name} would be in {left} of the {pool.sites} sites that it needs"
        )
        if len(held) >= pool.size and crush.sites(pool, held - stopping) < pool.sites:
            return Hold(Reason.CROWDED_NODE, cause, "Spread each site's copies by host")
        return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once its other OSDs are back")
    return None


def _numbers(moves: Sequence[Move]) -> set[int]:
    return {number for move in moves if (number := osd_number(move.member)) is not None}
