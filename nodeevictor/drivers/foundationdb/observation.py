"""Turns a sample into the answers that the planner asks for. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.foundationdb import exclusion, health, lock, maintenance, zones
from nodeevictor.drivers.foundationdb.cluster_state import ClusterState
from nodeevictor.drivers.foundationdb.history import ProcessGroupHistory, merge_responses
from nodeevictor.drivers.foundationdb.identity import uses_the_slot
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Observation
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, kw_only=True)
class FoundationDBObservation(Observation):
    cluster_state: ClusterState
    emptied: frozenset[str]  # to be stored, for a daemon that restarts

    def refusal(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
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

    def needs_preparing(self, request: Prepare) -> bool:
        raw_status = self.cluster_state.raw_status
        wanted = exclusion.removal_list(raw_status.cluster, request.moves, ())
        if wanted != raw_status.cluster.spec.process_groups_to_remove:
            return True
        needs_the_lock = lock.needs_taking(request.moves, raw_status)
        return needs_the_lock or maintenance.needs_preparing(request.moves, raw_status.slot)

    def unprepared(self, move: Move, request: Prepare) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION:
            return exclusion.progress(self.cluster_state, move.member)
        if unlocked := lock.unconfirmed(move, self.cluster_state.raw_status):
            return unlocked
        if uses_the_slot(move):
            return maintenance.unconfirmed(self.cluster_state, move)
        return self._waits_for_its_zone(move)

    def is_final(self, move: Move) -> bool:
        record = self.cluster_state.records.get(move.member)
        return record is not None and record.was_marked

    def is_void(self, move: Move) -> bool:
        return maintenance.is_void(self.cluster_state, move)

    def unrecovered(self, move: Move) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION and self.is_final(move):
            return exclusion.progress(self.cluster_state, move.member)
        return maintenance.not_back(self.cluster_state, move)

    def _objections(
        self,
        leaving: Sequence[Move],
        absent: Sequence[Move],
        excluding: Sequence[Move],
        evicting: Sequence[Move],
    ) -> Iterator[Hold | None]:
        cluster_state, raw_status = self.cluster_state, self.cluster_state.raw_status
        yield health.operator_stopped(raw_status.cluster)
        yield health.distribution_stopped(raw_status.status)
        # The planner's moves are newer than the sample's, and the sample's include those ending.
        moves = [*leaving, *absent, *raw_status.moves]
        yield maintenance.held_by_others(moves, raw_status)
        yield lock.held_by_others(moves, raw_status)
        if excluding:
            yield zones.cannot_exclude(cluster_state, excluding[0].zone)
            yield exclusion.refusal(cluster_state, excluding, absent)
        if evicting:
            yield zones.cannot_spare(cluster_state, evicting, absent)
            yield from (zones.cannot_enter(cluster_state, move) for move in evicting)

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


def evaluate(
    before: ProcessGroupHistory, raw_status: RawStatus
) -> tuple[ProcessGroupHistory, Observation]:
    """The reading, and the census to give to the next call."""
    if failure := health.unusable(raw_status.status):
        return before.interrupted(), Observation(
            taken_at=raw_status.taken_at,
            size=raw_status.members.size,
            blocker=failure,
            database=raw_status.database,
        )
    history, groups = merge_responses(before, raw_status)
    cluster_state = ClusterState(raw_status, groups, history.records)
    return history, FoundationDBObservation(
        taken_at=raw_status.taken_at,
        members=cluster_state.member_statuses,
        size=raw_status.members.size,
        degraded=zones.why_degraded(cluster_state),
        spare_faults=raw_status.status.cluster.fault_tolerance.max_zone_failures_without_losing_data,
        database=raw_status.database,
        cluster_state=cluster_state,
        emptied=history.emptied(groups),
    )
