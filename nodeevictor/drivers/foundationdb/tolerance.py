"""Whether the groups span enough zones for the database to survive the loss of one. Does no I/O.

A pod on a network volume takes the zone of whichever node it restarts on, and the operator never
moves it back. So a drain with no spare node can cost the database a zone for good.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nodeevictor.drivers.foundationdb import health
from nodeevictor.drivers.foundationdb.cluster_state import ClusterState
from nodeevictor.drivers.foundationdb.placement import Placement, Zone
from nodeevictor.drivers.foundationdb.raw_status import Group
from nodeevictor.drivers.foundationdb.resource import LOG_CLASSES, STORAGE
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason

_COORDINATORS_IN_A_HALL = 3


class _Need(NamedTuple):
    """The number of zones that some of the groups must span."""

    what: str
    groups: list[Group]
    wanted: int
    count: Callable[[set[Zone]], int] = len


def coordinator_seats(cluster_state: ClusterState, zones: set[Zone]) -> int:
    """Return how many coordinators the operator could choose from these zones.

    It takes one from each zone, at most three from a data hall, and an even share from each data
    centre.
    """
    status = cluster_state.raw_status.status
    configuration = status.cluster.configuration
    if (configuration.usable_regions or 1) > 1:
        places = Counter(place.region for _, place in zones)
        centres = {each.id for region in configuration.regions for each in region.datacenters}
        wanted = len(status.client.coordinators.coordinators)
        most = math.ceil(wanted / (len(centres) or len(places) or 1))
    elif cluster_state.has_halls:
        places, most = Counter(place.hall for _, place in zones), _COORDINATORS_IN_A_HALL
    else:
        return len({zone for zone, _ in zones})
    return sum(min(most, count) for count in places.values())


def at_best(
    zones: set[Zone], choices: Iterable[set[Zone]], count: Callable[[set[Zone]], int], wanted: int
) -> int:
    """Return the count for `zones` and the best zone of each choice, as far as `wanted`."""
    if count(zones) >= wanted:
        return wanted
    for choice in sorted(choices, key=len):
        better = (each for each in sorted(choice) if count(zones | {each}) > count(zones))
        if zone := next(better, None):
            zones = zones | {zone}
    return min(wanted, count(zones))


def zones_of(cluster_state: ClusterState, groups: Iterable[Group]) -> set[Zone]:
    """Return the zones in which these groups were last seen."""
    records = cluster_state.records
    return {(zone, cluster_state.place_of(g)) for g in groups if (zone := records[g.id].zone)}


def would_be_lost(
    cluster_state: ClusterState, evicting: Sequence[Move], absent: Sequence[Move]
) -> Hold | None:
    """Return a hold if the pods of these nodes could restart only in too few zones.

    A pod that no other node would take waits for its own, and so keeps its zone.
    """
    if not any(move.draining and move.zone for move in evicting):
        return None
    moves = (m for m in (*evicting, *absent) if m.strategy is not Strategy.EXCLUSION)
    draining = {move.node for move in moves if move.draining}
    placement = Placement(cluster_state, draining)

    def is_moving(group: Group) -> bool:
        return group.pod is not None and group.pod.spec.node_name in draining

    def choice(group: Group) -> set[Zone]:
        return placement.zones_for_restart(group) or zones_of(cluster_state, [group])

    excluding = {move.member for move in absent if move.strategy is Strategy.EXCLUSION}
    for need in _needs(cluster_state):
        others = (g for g in need.groups if not (g.is_leaving or g.id in excluding or is_moving(g)))
        if _span_enough(cluster_state, others, need):
            continue
        groups = [g for g in need.groups if not (g.is_leaving or g.id in excluding)]
        moving = [group for group in groups if is_moving(group)]
        kept = zones_of(cluster_state, (group for group in groups if not is_moving(group)))
        left = at_best(kept, map(choice, moving), need.count, need.wanted)
        if left < min(need.wanted, need.count(zones_of(cluster_state, groups))):
            cause = (
                f"the pods of {evicting[0].node} would restart in zones that the database already "
                f"uses, and stay there. That leaves {left} {need.what}, and it needs {need.wanted}"
            )
            remedy = (
                "Add a node in a new zone that can take them, or give them a required "
                "anti-affinity so that they wait for their own node"
            )
            return Hold(Reason.NO_CAPACITY, cause, remedy, wants_node=True)
    return None


def lost(cluster_state: ClusterState) -> Hold | None:
    """Return a hold if pods that share a zone leave too few zones. No wait ends that."""
    for need in _needs(cluster_state):
        zones = [cluster_state.records[group.id].zone for group in need.groups]
        left = need.count(zones_of(cluster_state, need.groups))
        if left >= need.wanted or None in zones:  # a group with no zone yet may add one
            continue
        if group := _best_to_move(cluster_state, need.groups):
            assert group.pod
            cause = (
                f"the database has {left} {need.what}, and needs {need.wanted} to survive the "
                "loss of one. The operator moves no pod to mend that"
            )
            remedy = (
                "Uncordon or add a node in another zone, and then delete the pod "
                f"{group.pod.metadata.name} so that it restarts there"
            )
            return Hold(Reason.NO_ROOM, cause, remedy)
    return None


def not_restored(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold while a group's return in another zone costs the database its tolerance.

    Status cannot tell, because its figures are one lower all through maintenance.
    """
    group, record = cluster_state.groups.get(move.member), cluster_state.records.get(move.member)
    if not (group and record and move.strategy) or move.zone in (None, record.zone):
        return None
    if hold := lost(cluster_state):
        return hold
    mates = (g for g in cluster_state.needed if g is not group and g.reported_zone == record.zone)
    if group.roles("coordinator") and any(each.roles("coordinator") for each in mates):
        cause = f"{group.id} has restarted in zone {record.zone}, beside another coordinator"
        remedy = "The drain goes on once the operator has chosen others, within about 5 minutes"
        return Hold(Reason.RECOVERING, cause, remedy)
    return None


def nodes_needed(cluster_state: ClusterState) -> int:
    """Return how many nodes the database needs if each node is a zone, or else 0."""
    running = [group for group in cluster_state.needed if group.processes]
    if not all(g.pod and g.reported_zone == g.pod.spec.node_name for g in running):
        return 0
    return max(need.wanted for need in _needs(cluster_state))


def _needs(cluster_state: ClusterState) -> Iterator[_Need]:
    def of_classes(classes: frozenset[str]) -> list[Group]:
        return [group for group in cluster_state.needed if group.process_class in classes]

    raw_status, status = cluster_state.raw_status, cluster_state.raw_status.status
    yield _Need(
        "zones for coordinators",
        of_classes(raw_status.cluster.coordinator_classes),
        len(status.client.coordinators.coordinators),
        partial(coordinator_seats, cluster_state),
    )
    copies = 1 if cluster_state.has_halls else health.copies_wanted(status)
    storage = of_classes(frozenset({STORAGE}))
    for place in sorted(
        filter(cluster_state.keeps_data, set(map(cluster_state.place_of, storage)))
    ):
        here = [group for group in storage if place in cluster_state.data_places[group.id]]
        yield _Need("storage zones", here, copies)
    # A storage process serves as a log where no other can.
    log_copies = max((each.log_replication_factor or 0 for each in status.cluster.logs), default=0)
    yield _Need("zones for logs", of_classes(LOG_CLASSES | {STORAGE}), log_copies + 1)


def _span_enough(cluster_state: ClusterState, groups: Iterable[Group], need: _Need) -> bool:
    """In a large database the first few groups do, and this is asked for every move."""
    zones: set[Zone] = set()
    for group in groups:
        zones |= zones_of(cluster_state, [group])
        if need.count(zones) >= need.wanted:
            return True
    return False


def _best_to_move(cluster_state: ClusterState, groups: Sequence[Group]) -> Group | None:
    """A group that shares its zone: one that a drain has moved, or else a coordinator."""
    records = cluster_state.records
    sharing = Counter(records[group.id].zone for group in groups)
    moves = cluster_state.raw_status.moves
    moved = {m.member for m in moves if m.member in records and m.zone != records[m.member].zone}
    return min(
        (group for group in groups if group.pod and sharing[records[group.id].zone] > 1),
        key=lambda group: (group.id not in moved, not group.roles("coordinator"), group.id),
        default=None,
    )
