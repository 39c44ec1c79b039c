"""Judges maintenance: whose it is, whether it holds, and whether its groups are back. Does no I/O.

The driver writes the storage groups into the operator's maintenance list, and then sets the zone
for `PERIOD` seconds, so that it expires if the daemon is gone. Pods are evicted only on a reading
that shows both, with enough time left. Both are cleared once the groups are back.

A maintenance that vanishes, as it does when a storage server fails elsewhere, is not set again
while a group is away. If a disk comes back empty, the maintenance ends for the whole zone, so that
the database can heal. A zone or an entry that someone else set is never replaced or cleared.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

from nodeevictor.drivers.foundationdb import health
from nodeevictor.drivers.foundationdb.cluster_state import ClusterState
from nodeevictor.drivers.foundationdb.commands import Slot
from nodeevictor.drivers.foundationdb.identity import list_time, uses_the_slot
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.model.drain_state import Move, PrepareState, Stage
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_duration, format_names

# The period is counted in versions, and each recovery skips 100 s of them.
PERIOD = 600
RENEW_BELOW = 420
_LEAST_FOR_AN_EVICTION = 180
_DISK_OPENS_WITHIN = 30
_CLOCK_SLACK = 15  # a move can be recorded on another replica's clock

Entries = Mapping[str, int]  # the operator's maintenance list


def has_entry(move: Move, entries: Entries) -> bool:
    """Whether the maintenance list has the entry that this move wrote."""
    return entries.get(move.member) == list_time(move)


def owns(moves: Iterable[Move], slot: Slot, entries: Entries) -> bool:
    """Whether the maintenance zone was set for one of these moves.

    We write the list first, so a zone that is set before any entry of ours is someone else's.
    """
    return any(
        move.zone == slot.zone
        and uses_the_slot(move)
        and (
            move.prepare_state is PrepareState.DONE or (move.is_set_up and has_entry(move, entries))
        )
        for move in moves
    )


def held_by_others(moves: Sequence[Move], raw_status: RawStatus) -> Hold | None:
    """Return a hold if someone else has set the maintenance zone, or an entry in the list."""
    slot, entries = raw_status.slot, raw_status.maintenance_list
    theirs = entries.keys() - {move.member for move in moves if has_entry(move, entries)}
    if slot.zone is not None and not owns(moves, slot, entries):
        return Hold(
            Reason.OTHER_ZONE_OPEN,
            f"someone else has put zone {slot.zone} under maintenance",
            "The drain goes on once that maintenance ends or expires",
            until=None if theirs else math.ceil(raw_status.ended_at + slot.seconds_left),
        )
    if theirs:
        return Hold(
            Reason.OTHER_ZONE_OPEN,
            f"someone else has put {format_names(theirs)} in the operator's maintenance list",
            "The drain goes on once that is done; clear the entries if they are left over",
        )
    return None


def has_vanished(moves: Iterable[Move], slot: Slot) -> bool:
    """Whether a maintenance that we set has ended without us.

    The cause may be a failure elsewhere, so it must not just be set again.
    """
    return any(
        uses_the_slot(m) and m.prepare_state is PrepareState.DONE and m.zone != slot.zone
        for m in moves
    )


def must_end_first(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold while another move still counts on a maintenance that has vanished."""
    for other in cluster_state.raw_status.moves:
        if other.member != move.member and has_vanished([other], cluster_state.raw_status.slot):
            absent = not_back(cluster_state, other) if other.stage is Stage.RELEASED else None
            cause = f"the last maintenance of {other.member} is being cleared up"
            return absent or Hold(Reason.CHECKING, cause)
    return None


def needs_preparing(moves: Sequence[Move], slot: Slot) -> bool:
    """Whether the maintenance zone must be set or renewed for these moves."""
    ours = [move for move in moves if uses_the_slot(move)]
    if not ours or has_vanished(ours, slot):
        return False
    return (
        any(move.prepare_state is not PrepareState.DONE for move in ours)
        or slot.seconds_left < RENEW_BELOW
    )


def unconfirmed(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold until this reading shows the group's maintenance, with enough time left."""
    slot = cluster_state.raw_status.slot
    is_set = move.prepare_state is PrepareState.DONE and slot.zone == move.zone
    if not (is_set and has_entry(move, cluster_state.raw_status.maintenance_list)):
        return Hold(Reason.ENTERING_MAINTENANCE, f"zone {move.zone} is entering maintenance")
    if slot.seconds_left < _LEAST_FOR_AN_EVICTION:
        return Hold(Reason.ENTERING_MAINTENANCE, f"maintenance of zone {move.zone} needs renewing")
    return None


def has_lapsed(cluster_state: ClusterState, move: Move) -> bool:
    """Whether the move's maintenance has vanished, or keeps a lost disk from being rebuilt."""
    if not uses_the_slot(move) or not move.is_set_up:
        return False
    if _hides_a_lost_disk(cluster_state, move):
        return True
    if move.prepare_state is not PrepareState.DONE:
        return False
    # An operator with resetMaintenanceMode ends it as soon as the group has restarted.
    has_served = move.stage is Stage.RELEASED and _has_restarted(cluster_state, move)
    if has_vanished([move], cluster_state.raw_status.slot) and not has_served:
        return True
    # The operator drops the entry of a group that restarts, and may then end the maintenance.
    return has_yet_to_leave(cluster_state, move) and not has_entry(
        move, cluster_state.raw_status.maintenance_list
    )


def not_back(cluster_state: ClusterState, move: Move) -> Hold | None:
    """Return a hold until an evicted group has restarted with its data, and has caught up."""
    group = cluster_state.groups.get(move.member)
    if group is None or cluster_state.records[move.member].is_drained:
        return None
    lag = max((role.lag_seconds or 0 for role in group.roles("storage")), default=0)
    if fault := cluster_state.faults.get(move.member):
        why = fault
    elif move.pod_uid and not _has_restarted(cluster_state, move):
        why = "has not restarted yet"
    elif lag > health.LONGEST_LAG:
        why = f"is {format_duration(lag)} behind"
    else:
        return None
    return Hold(Reason.RECOVERING, f"{move.member} {why}")


def has_yet_to_leave(cluster_state: ClusterState, move: Move) -> bool:
    """Whether the move's pod is still there, and not stopping."""
    if move.stage is not Stage.RELEASING:
        return move.stage is Stage.PREPARING
    pod = cluster_state.groups[move.member].pod if move.member in cluster_state.groups else None
    return pod is not None and pod.metadata.uid == move.pod_uid and not pod.is_terminating


def _hides_a_lost_disk(cluster_state: ClusterState, move: Move) -> bool:
    """The database heals nothing in the zone for as long as any move keeps it set."""
    moves = [
        move,
        *(m for m in cluster_state.raw_status.moves if uses_the_slot(m) and m.zone == move.zone),
    ]
    moved = {each.member for each in moves}
    since = (
        cluster_state.raw_status.ended_at - min(each.started_at for each in moves) + _CLOCK_SLACK
    )
    for name in cluster_state.faults:
        group = cluster_state.groups[name]
        is_in_zone = name in moved or group.reported_zone == move.zone
        if not is_in_zone or not cluster_state.has_lost_its_disk(name):
            continue
        uptime = min(process.uptime_seconds or 0 for process in group.processes)
        # A wipe takes a restart. Without one, status has merely left the server's figures out.
        if name != move.member and (uptime > since or group.is_excluded):
            continue
        serving = sum(role.has_figures for role in group.roles("storage"))
        was_recruited_anew = serving >= len(group.processes)
        if was_recruited_anew or uptime > _DISK_OPENS_WITHIN:
            return True
    return False


def _has_restarted(cluster_state: ClusterState, move: Move) -> bool:
    group = cluster_state.groups.get(move.member)
    if group is None or not group.is_complete:
        return False
    if group.pod and group.pod.metadata.uid == move.pod_uid:
        return False
    since = cluster_state.raw_status.ended_at - move.started_at + _CLOCK_SLACK
    return all((process.uptime_seconds or 0) <= since for process in group.processes)
