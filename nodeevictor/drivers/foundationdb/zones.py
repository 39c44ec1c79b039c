"""When a zone may begin to drain, and when it may give up another process group. Does no I/O.

A zone may begin only if the database passes the full health check. The planner adds that every
group in the other zones must be up, and that all this must have held for `settle`.

Once one group of a zone is down, the database no longer passes the full check. The zone's other
groups therefore need to pass only these:

- Each exclusion: the database's state, copies, load and operator.
- Setting maintenance: the same, and fault tolerance.
- A storage server: the data has all its copies, and none is moving to restore redundancy.
- A coordinator: most coordinators answer from outside the zone.
- A log: enough log zones of its region lie outside the zone.

If a group has failed in one zone and nowhere else, that zone is excused the checks of fault
tolerance, logs and coordinators, since only its own move may mend it. The last three checks in the
list still apply.
"""

from collections import Counter
from collections.abc import Sequence

from nodeevictor.drivers.foundationdb import health, lock, maintenance, tolerance
from nodeevictor.drivers.foundationdb.cluster_state import ClusterState
from nodeevictor.drivers.foundationdb.history import FAILURE_SHOWS_WITHIN
from nodeevictor.drivers.foundationdb.identity import uses_the_slot
from nodeevictor.drivers.foundationdb.raw_status import Group
from nodeevictor.drivers.foundationdb.resource import LOG_CLASSES, STATEFUL_CLASSES, STORAGE
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason

_STALE_FOR = 5  # a status can still show the data as it was this long ago


def why_degraded(cluster_state: ClusterState) -> Hold | None:
    """Return why no new zone may be drained, as far as one reading shows it."""
    raw_status, status = cluster_state.raw_status, cluster_state.raw_status.status
    others = (each.held_by_others(raw_status.moves, raw_status) for each in (maintenance, lock))
    if hold := health.longest(
        [health.distribution_stopped(status), *others, cluster_state.operator_busy]
    ):
        return hold
    if raw_status.slot.zone is not None or raw_status.maintenance_list:
        return Hold(Reason.RECOVERING, "the maintenance of the last move has not ended yet")
    # While a group is down, the planner lets no zone go but that group's.
    zone = next((cluster_state.records[name].zone for name in cluster_state.faults), None)
    return _cannot_open(cluster_state, zone)


def cannot_exclude(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return why this group may not be excluded now.

    A removal is final, so each is checked afresh, however long ago the zone's drain began.
    """
    # The planner stops asking about the other zones once a request is made, but it can be undone.
    is_repeated = move.prepare_state is PrepareState.DONE
    for name, fault in cluster_state.faults.items() if is_repeated else ():
        is_stateful = cluster_state.groups[name].process_class in STATEFUL_CLASSES
        if is_stateful and cluster_state.records[name].zone not in (None, move.zone):
            return Hold(Reason.MEMBER_DOWN, f"{name} {fault}")
    return cluster_state.operator_busy or _unfit(cluster_state, move.zone)


def cannot_enter(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return why maintenance must not begin for this group, even in a zone that is draining."""
    if cluster_state.raw_status.slot.zone is not None or not uses_the_slot(move):
        return None
    return (
        maintenance.must_end_first(cluster_state, move)
        or cluster_state.operator_busy
        or _cannot_open(cluster_state, move.zone)
    )


def cannot_spare(
    cluster_state: ClusterState, leaving: Sequence[Move], absent: Sequence[Move]
) -> Hold | None:
    """Return why these groups must not be evicted.

    The full health check is not used, because the zone's own absence would fail it.
    """
    status, zone = cluster_state.raw_status.status, leaving[0].zone
    groups = [cluster_state.groups[move.member] for move in leaving]
    if health.copies_wanted(status) < 2:
        cause = "the database keeps a single copy of its data"
        return Hold(Reason.LAST_COPY, cause, "Raise its redundancy mode to double")
    if any(group.process_class == STORAGE for group in groups):
        excused = _evicted(absent)
        for name, fault in cluster_state.faults.items():
            if name not in excused and cluster_state.has_lost_its_disk(name):
                # Maintenance would keep the database from noticing.
                return Hold(Reason.MEMBER_DOWN, f"{name} {fault}")
    if any(group.roles("storage") for group in groups) and (
        hold := health.missing_copies(status) or _healing(cluster_state)
    ):
        return hold

    if any(group.roles("coordinator") for group in groups):
        left = _coordinators_outside(cluster_state, zone)
        if 2 * left <= len(status.client.coordinators.coordinators):
            cause = f"only {left} of the coordinators answer outside zone {zone}"
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once most of them do")
    if log := next((group for group in groups if group.roles("log")), None):
        return _logs_at_risk(cluster_state, log, zone, absent)
    return None


def _evicted(absent: Sequence[Move]) -> set[str]:
    """The groups whose move explains a fault. One that is being excluded should still serve."""
    return {move.member for move in absent if move.strategy is not Strategy.EXCLUSION}


def _failed_classes(cluster_state: ClusterState, zone: str | None) -> set[str]:
    """The stateful classes that have a failed group, if every failure is in this zone.

    That zone must be able to go, or a dead group that only its own move can mend would hold the
    drain for ever. `cannot_spare` guards the rest.
    """
    if zone is None or any(
        cluster_state.records[name].zone != zone for name in cluster_state.faults
    ):
        return set()
    return {
        cluster_state.groups[name].process_class for name in cluster_state.faults
    } & STATEFUL_CLASSES


def _unfit(cluster_state: ClusterState, zone: str | None) -> Hold | None:
    """Whether the database is steady and has its copies, but for what died in this zone."""
    status = cluster_state.raw_status.status
    settling = _settling(cluster_state)
    if hold := health.unsteady(status):
        return hold
    if failed := _failed_classes(cluster_state, zone):
        return health.missing_copies(status, excused=1 if STORAGE in failed else 0) or settling
    healing = None if cluster_state.is_emptying_storage else _healing(cluster_state)
    return health.degraded(status) or healing or settling


def _settling(cluster_state: ClusterState) -> Hold | None:
    """Return a hold while the last recovery could hide a failure.

    The readings show the loss of any server that they have seen. So the long wait is only for a
    recovery that came before the database had had its time to report the loss of any other.
    """
    status, now = cluster_state.raw_status.status, cluster_state.raw_status.ended_at
    age = status.cluster.recovery_state.seconds_since_last_recovered or 0
    was_watched = now - age >= cluster_state.watched_since + FAILURE_SHOWS_WITHIN
    return health.settling(status, now, _STALE_FOR if was_watched else health.HIDDEN_BY_A_RECOVERY)


def _cannot_open(cluster_state: ClusterState, zone: str | None) -> Hold | None:
    is_excused = _failed_classes(cluster_state, zone)
    none_to_spare = None if is_excused else health.no_zone_to_spare(cluster_state.raw_status.status)
    hold = health.longest([_unfit(cluster_state, zone), none_to_spare])
    if hold and hold.until is None and not is_excused:
        return tolerance.lost(cluster_state) or hold
    return hold


def _coordinators_outside(cluster_state: ClusterState, zone: str | None) -> int:
    """Those that answer. One can go by a DNS name, so a silent one is outside unless shown not."""
    coordinators = cluster_state.raw_status.status.client.coordinators.coordinators
    silent = {each.address for each in coordinators if not each.reachable}
    inside = outside = 0
    for group in cluster_state.groups.values():
        for process in group.processes if group.roles("coordinator") else ():
            roles = process.roles or ()
            if process.address not in silent and any(r.role == "coordinator" for r in roles):
                inside += group.reported_zone == zone
                outside += group.reported_zone != zone
    answering = sum(bool(each.reachable) for each in coordinators)
    return max(0, min(outside, answering - inside))


def _logs_at_risk(
    cluster_state: ClusterState, log: Group, zone: str | None, absent: Sequence[Move]
) -> Hold | None:
    def can_log(group: Group) -> bool:
        return group.process_class == STORAGE or group.process_class in LOG_CLASSES

    status = cluster_state.raw_status.status
    excused, away = _evicted(absent), {move.member for move in absent}
    is_explained = any(
        cluster_state.groups[name].process_class in LOG_CLASSES
        for name in cluster_state.faults
        if name in excused or cluster_state.records[name].zone == zone
    )
    if not is_explained and (hold := health.missing_logs(status)):
        return hold
    copies = max((each.log_replication_factor or 0 for each in status.cluster.logs), default=0)
    if not copies:
        return health.unknown("logs.log_replication_factor")
    region = cluster_state.place_of(log).region
    near = [
        g
        for g in cluster_state.groups.values()
        if g.processes and cluster_state.place_of(g).region == region
    ]
    if region and not any(group.process_class == STORAGE for group in near):
        factors = (each.satellite_log_replication_factor or 0 for each in status.cluster.logs)
        copies = max(factors) or copies
    left = {
        (cluster_state.place_of(group).hall, group.reported_zone)
        for group in near
        if group.reported_zone != zone
        and can_log(group)
        and not (group.is_leaving or group.id in away - excused)
    }
    if (count := len({each for _, each in left})) < copies:
        cause = f"the log needs {copies} zones, and without zone {zone} only {count} could hold it"
        return Hold(Reason.TOO_FEW_COPIES, cause, "Add log processes in another zone")
    halls = Counter(hall for hall, _ in left if hall)
    if cluster_state.has_halls and sum(zones >= 2 for zones in halls.values()) < 2:
        cause = f"without zone {zone}, fewer than two data halls would have two zones for logs"
        return Hold(Reason.TOO_FEW_COPIES, cause, "Add log processes in another zone")
    return None


def _healing(cluster_state: ClusterState) -> Hold | None:
    """Two copies that end up in one zone, as when a pod moves, show in no other figure.

    An exclusion shows in the same way and would hide that, so no storage server stops beside one.
    """
    if not health.is_healing(cluster_state.raw_status.status):
        return None
    return Hold(Reason.UNHEALTHY, "the database is still moving data to restore its redundancy")
