"""The conditions of the whole cluster that keep any member from leaving. Does no I/O."""

from collections.abc import Iterable, Sequence

from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.groups import describe
from nodeevictor.drivers.ceph.identity import sets_noout
from nodeevictor.drivers.ceph.maps import NOOUT
from nodeevictor.drivers.ceph.responses import Group
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_duration, format_names

LONGEST_SILENCE = 60
_FRESH_STATISTICS = "The drain goes on with fresh statistics. If none come, run `ceph mgr fail`"


def why_degraded(cluster_state: ClusterState) -> Hold | None:
    """Return why no new zone may be drained, or None.

    A placement group that only lacks a member that is down is left to the rule of one zone at a
    time.
    """
    maps, groups = cluster_state.maps, cluster_state.groups
    is_explained = any(
        cluster_state.has(osd_name(n), Health.DOWN) for n in maps.osds.keys() - maps.up
    )
    return (
        blind_to_failures(cluster_state)
        or unclean([*groups.unsettled, *(() if is_explained else groups.short)])
        or stale(cluster_state)
    )


def blind_to_failures(cluster_state: ClusterState) -> Hold | None:
    """Return a hold if `nodown` is set, since a failed OSD then looks up."""
    return flagged(
        cluster_state, sorted(cluster_state.maps.up), "nodown", "so an OSD that has failed looks up"
    )


def unclean(groups: Sequence[Group]) -> Hold | None:
    """Return a hold that describes these placement groups, or None if there are none."""
    remedy = "The drain goes on once they are clean; see `ceph health detail`"
    return Hold(Reason.UNHEALTHY, describe(groups), remedy) if groups else None


def stale(cluster_state: ClusterState) -> Hold | None:
    """Return a hold if the manager's statistics are out of date."""
    if cluster_state.groups.staleness:
        return Hold(Reason.STALE_READING, cluster_state.groups.staleness, _FRESH_STATISTICS)
    return silence(cluster_state)


def silence(cluster_state: ClusterState) -> Hold | None:
    """Return a hold if an OSD's report to the manager is overdue."""
    since = cluster_state.raw_status.taken_at - LONGEST_SILENCE - cluster_state.history.period
    osd_reports = cluster_state.history.osd_reports.items()
    if silent := [
        n for n, p in osd_reports if p.first_seen_at < since and n not in cluster_state.maps.drained
    ]:
        who, lately = format_names(map(osd_name, silent)), format_duration(LONGEST_SILENCE)
        cause = f"the manager has heard nothing from {who} for more than {lately}"
        return Hold(Reason.UNHEALTHY, cause, _FRESH_STATISTICS)
    return None


def unheard(cluster_state: ClusterState, since: float) -> str:
    """Return a clause about the OSDs that have not reported since that time, or an empty string.

    An OSD that has frozen still looks up for 20 s.
    """
    silent = cluster_state.history.unheard(
        cluster_state.serving - cluster_state.maps.drained, since
    )
    return f"a new report from {format_names(map(osd_name, silent))} is awaited" if silent else ""


def flagged(
    cluster_state: ClusterState, osds: Iterable[int], flag: str, effect: str
) -> Hold | None:
    """Return a hold if the flag applies to any of these OSDs. `effect` says why that matters."""
    for number in osds if flag in cluster_state.maps.flags_in_use else ():
        if where := cluster_state.maps.flagged_anywhere(number, flag):
            cause = f"someone has set {flag} on {where}, {effect}"
            return Hold(Reason.UNHEALTHY, cause, "The drain goes on once they unset it")
    return None


def maintenance_elsewhere(
    cluster_state: ClusterState, zone: str | None, ours: Sequence[Move]
) -> Hold | None:
    """Return a hold if Rook or a person has set `noout` for a maintenance of their own.

    A flag on the whole cluster or on a device class does not count as one.
    """
    maps, own = (
        cluster_state.maps,
        {move.member for move in ours if sets_noout(move) and move.is_set_up},
    )
    fitting = own | {where for number, where in maps.noouts if maps.zone(number) == zone}
    for number, where in maps.noouts:
        if where not in fitting and number not in cluster_state.history.empty:
            return Hold(
                Reason.OTHER_ZONE_OPEN,
                f"someone else has set {NOOUT} on {where}",
                "The drain goes on once the flag is unset. Rook keeps the flag while an OSD there "
                "is down, so purge any down OSD that has been emptied. If the flag was left over, "
                "unset it",
            )
    return None
