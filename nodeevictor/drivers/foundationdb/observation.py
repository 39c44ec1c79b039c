"""Builds the observation from one reading of FoundationDB. Does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodeevictor.drivers.foundationdb import (
    exclusion,
    health,
    lock,
    maintenance,
    tolerance,
    updates,
    wake_up,
    zones,
)
from nodeevictor.drivers.foundationdb.cluster_state import ClusterState
from nodeevictor.drivers.foundationdb.history import (
    ProcessGroupHistory,
    merge_responses,
    with_known_recovery,
)
from nodeevictor.drivers.foundationdb.identity import uses_the_slot
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import (
    MoveStatus,
    Observation,
    blocked,
    for_every_strategy,
)
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, slots=True)
class FoundationDBConstraint:
    """The rules for which process groups FoundationDB can spare."""

    cluster_state: ClusterState

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the database cannot spare the leaving members on top of the absent ones."""
        cluster_state = self.cluster_state
        excluding, evicting = [], []
        for move in leaving:
            if move.member not in cluster_state.groups:
                return Hold(Reason.CHECKING, f"{move.member} is newer than the last reading")
            is_requested = exclusion.is_requested(cluster_state, move.member)
            if move.strategy is not Strategy.EXCLUSION:
                if is_requested and (copying := exclusion.progress(cluster_state, move.member)):
                    return copying  # the operator is removing it, so it would not come back
                evicting.append(move)
            elif not is_requested:
                excluding.append(move)
        if not excluding and not evicting:
            return None  # an exclusion that is under way takes no copy away
        return health.longest(self._objections(leaving, absent, excluding, evicting))

    def _objections(
        self,
        leaving: Sequence[Move],
        absent: Sequence[Move],
        excluding: Sequence[Move],
        evicting: Sequence[Move],
    ) -> Iterator[Hold | None]:
        cluster_state, raw_status = self.cluster_state, self.cluster_state.raw_status
        yield updates.operator_stopped(raw_status.cluster)
        yield health.distribution_stopped(raw_status.status)
        # The planner's moves are newer than the reading's, which include those that are ending.
        moves = [*leaving, *absent, *raw_status.moves]
        yield maintenance.held_by_others(moves, raw_status)
        yield lock.held_by_others(moves, raw_status)
        if excluding:
            yield zones.cannot_exclude(cluster_state, excluding[0])
            yield exclusion.refusal(cluster_state, excluding, absent)
        if evicting:
            yield zones.cannot_spare(cluster_state, evicting, absent)
            yield tolerance.would_be_lost(cluster_state, evicting, absent)
            yield from (zones.cannot_enter(cluster_state, move) for move in evicting)


@dataclass(frozen=True, slots=True)
class FoundationDBProcedure:
    """The procedure that restarts a process group under maintenance, or excludes one."""

    cluster_state: ClusterState

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return what the move waits for, before its member leaves or afterwards."""
        hold = self._unprepared(move) if move.is_active else self._unrecovered(move)
        return MoveStatus(
            hold,
            lapsed=self._has_lapsed(move),
            irreversible=self._is_irreversible(move),
        )

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether the FoundationDBCluster, the lock or the maintenance zone must be written."""
        raw_status = self.cluster_state.raw_status
        wanted = exclusion.removal_list(raw_status.cluster, request.moves, ())
        if wanted != raw_status.cluster.spec.process_groups_to_remove:
            return True
        excludes = any(move.strategy is Strategy.EXCLUSION for move in request.moves)
        if excludes and self.cluster_state.wake_up not in ("", raw_status.cluster.wake_up):
            return True
        needs_the_lock = lock.needs_taking(request.moves, raw_status)
        return needs_the_lock or maintenance.needs_preparing(request.moves, raw_status.slot)

    def _unprepared(self, move: Move) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION:
            return exclusion.progress(self.cluster_state, move.member)
        if unlocked := lock.unconfirmed(move, self.cluster_state.raw_status):
            return unlocked
        if uses_the_slot(move):
            return maintenance.unconfirmed(self.cluster_state, move)
        return self._waits_for_its_zone(move)

    def _unrecovered(self, move: Move) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION and self._is_irreversible(move):
            return exclusion.progress(self.cluster_state, move.member)
        absent = maintenance.not_back(self.cluster_state, move)
        return absent or tolerance.not_restored(self.cluster_state, move)

    def _has_lapsed(self, move: Move) -> bool:
        """A group that is back needs no maintenance, even if its move has to go on."""
        cluster_state = self.cluster_state
        if maintenance.has_lapsed(cluster_state, move):
            return True
        is_back = not move.is_active and not maintenance.not_back(cluster_state, move)
        return is_back and tolerance.not_restored(cluster_state, move) is not None

    def _is_irreversible(self, move: Move) -> bool:
        record = self.cluster_state.records.get(move.member)
        return record is not None and record.was_marked

    def _waits_for_its_zone(self, move: Move) -> Hold | None:
        """Logs and stateless pods go with the zone's storage, so that one recovery does for all."""
        if move.zone is None:
            return None
        known = self.cluster_state.raw_status.moves
        if all(each.key != move.key for each in known):
            return Hold(Reason.EVICTING, f"{move.pod} goes after the next reading")
        for each in known:
            is_coming = uses_the_slot(each) and maintenance.has_yet_to_leave(
                self.cluster_state, each
            )
            if is_coming and (hold := maintenance.unconfirmed(self.cluster_state, each)):
                return zones.cannot_enter(self.cluster_state, each) or hold
        return None


class Evaluation(NamedTuple):
    """An observation, and what the driver must remember from it."""

    history: ProcessGroupHistory  # for the next call of `evaluate`
    observation: Observation
    emptied: frozenset[str] | None  # groups that hold no data, to be stored; None if unknown


def evaluate(before: ProcessGroupHistory, raw_status: RawStatus) -> Evaluation:
    """Return the observation that follows from the raw answers and the earlier readings."""
    if failure := health.unusable(raw_status.status):
        held = blocked(raw_status.taken_at, failure, size=raw_status.members.size)
        return Evaluation(before.interrupted(), replace(held, database=raw_status.database), None)
    raw_status = with_known_recovery(before, raw_status)
    history, groups = merge_responses(before, raw_status)
    cluster_state = ClusterState(
        raw_status, groups, history.records, history.watched_since, wake_up.due(history)
    )
    observation = Observation(
        taken_at=raw_status.taken_at,
        constraints=(FoundationDBConstraint(cluster_state),),
        procedures=for_every_strategy(FoundationDBProcedure(cluster_state)),
        members=cluster_state.member_statuses,
        size=raw_status.members.size,
        degraded=zones.why_degraded(cluster_state),
        spare_faults=raw_status.status.cluster.fault_tolerance.max_zone_failures_without_losing_data,
        database=raw_status.database,
        nodes_needed=tolerance.nodes_needed(cluster_state),
        operator_removes=True,
        warnings=updates.warnings(raw_status.cluster),
    )
    return Evaluation(history, observation, history.emptied(groups))
