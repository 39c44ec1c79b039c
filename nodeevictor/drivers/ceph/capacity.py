"""Whether the data of OSDs that are to be emptied has somewhere to go. Does no I/O.

Ceph accepts any weight. With nowhere to go the groups stay where they are, `active+clean+remapped`.
"""

from collections.abc import Set

from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.responses import Pool
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_bytes, format_names


def shortfall(cluster_state: ClusterState, leaving: Set[int]) -> Hold | None:
    """Return a hold if the other OSDs lack the failure domains or the space for this data."""
    maps, who = cluster_state.maps, format_names(map(osd_name, leaving))
    takers = cluster_state.serving - maps.drained - leaving
    # Those that are being emptied already will fill the same disks.
    shedding = {number for number in maps.drained | leaving if cluster_state.groups.on(number)}
    alike = {(pool.crush_rule, pool.size): pool for pool in reversed(maps.dump.pools)}
    for pool in alike.values():
        reach = maps.crush.reach(pool)
        if reach.isdisjoint(leaving):
            continue
        if (places := maps.crush.places(pool, takers)) < pool.size:
            cause = (
                f"the pool {pool.pool_name} keeps {pool.size} copies apart, and without {who} "
                f"it has room for only {places} of them"
            )
            return Hold(
                Reason.NO_CAPACITY, cause, _add_an_osd(cluster_state, leaving), wants_node=True
            )
        for near in _confines(cluster_state, pool, leaving, takers) or [reach]:
            if cause := _overflow(cluster_state, shedding & near, takers & near):
                remedy = _add_an_osd(cluster_state, leaving & near)
                return Hold(Reason.NO_CAPACITY, f"without {who}, {cause}", remedy, wants_node=True)
    return None


def _confines(
    cluster_state: ClusterState, pool: Pool, leaving: Set[int], takers: Set[int]
) -> list[frozenset[int]]:
    """The domains that their data cannot leave, since each of the others has a copy already.

    Room in one such domain is of no use to another, so each is judged by itself.
    """
    crush = cluster_state.maps.crush
    own = [frozenset(each) for each in crush.domains(pool) if not each.isdisjoint(leaving)]
    return [each for each in own if crush.places(pool, takers - each) < pool.size]


def _overflow(cluster_state: ClusterState, shedding: Set[int], takers: Set[int]) -> str:
    """Each taker gets its share by weight. An estimate: Ceph moves whole groups."""
    maps, reports = cluster_state.maps, cluster_state.groups.reports
    moving = sum(cluster_state.groups.bytes_on(number) or 0 for number in shedding)
    weight, limit = sum(map(maps.crush.weight, takers)), maps.dump.backfillfull_ratio
    for number in sorted(takers & reports.keys()):
        report, share = reports[number], moving * maps.crush.weight(number) // weight
        if share and report.kb and report.kb_used * 1024 + share > limit * report.kb * 1024:
            return (
                f"{osd_name(number)} would take {format_bytes(share)} more, and pass the "
                f"{limit:.0%} at which Ceph stops filling it"
            )
    return ""


def _add_an_osd(cluster_state: ClusterState, leaving: Set[int]) -> str:
    maps = cluster_state.maps
    if maps.domain_type == "host":
        return "Add a node with an OSD"
    zones = format_names({zone for number in leaving if (zone := maps.zone(number))})
    return f"Add an OSD in the {maps.domain_type} {zones}"
