"""Turns a sample into the answers that the planner asks for. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.foundationdb import exclusion, health, lock, maintenance, zones
from nodeevictor.drivers.foundationdb.cluster_state import Scene
from nodeevictor.drivers.foundationdb.history import Census, take_census
from nodeevictor.drivers.foundationdb.identity import uses_the_slot
from nodeevictor.drivers.foundationdb.raw_status import Sample
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, kw_only=True)
class FoundationDBReading(Reading):
    scene: Scene
    emptied: frozenset[str]  # to be stored, for a daemon that restarts

    def refusal(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        scene = self.scene
        excluding, evicting = [], []
        for move in going:
            if move.member not in scene.groups:
                return Hold(Reason.CHECKING, f"{move.member} is newer than the last reading")
            is_requested = exclusion.is_requested(scene, move.member)
            if move.strategy is not Strategy.EXCLUSION:
                if is_requested and (copying := exclusion.progress(scene, move.member)):
                    return copying  # the operator is removing it, so it would not come back
                evicting.append(move)
            elif not is_requested:
                excluding.append(move)
        if not excluding and not evicting:
            return None  # an exclusion that is under way takes no copy away
        return health.longest(self._objections(going, away, excluding, evicting))

    def needs_preparing(self, order: Prepare) -> bool:
        sample = self.scene.sample
        wanted = exclusion.removal_list(sample.cluster, order.moves, ())
        if wanted != sample.cluster.spec.process_groups_to_remove:
            return True
        needs_the_lock = lock.needs_taking(order.moves, sample)
        return needs_the_lock or maintenance.needs_preparing(order.moves, sample.slot)

    def unprepared(self, move: Move, order: Prepare) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION:
            return exclusion.progress(self.scene, move.member)
        if unlocked := lock.unconfirmed(move, self.scene.sample):
            return unlocked
        if uses_the_slot(move):
            return maintenance.unconfirmed(self.scene, move)
        return self._waits_for_its_zone(move)

    def is_final(self, move: Move) -> bool:
        record = self.scene.records.get(move.member)
        return record is not None and record.was_marked

    def is_void(self, move: Move) -> bool:
        return maintenance.is_void(self.scene, move)

    def unrecovered(self, move: Move) -> Hold | None:
        if move.strategy is Strategy.EXCLUSION and self.is_final(move):
            return exclusion.progress(self.scene, move.member)
        return maintenance.not_back(self.scene, move)

    def _objections(
        self,
        going: Sequence[Move],
        away: Sequence[Move],
        excluding: Sequence[Move],
        evicting: Sequence[Move],
    ) -> Iterator[Hold | None]:
        scene, sample = self.scene, self.scene.sample
        yield health.operator_stopped(sample.cluster)
        yield health.distribution_stopped(sample.status)
        # The planner's moves are newer than the sample's, and the sample's include those ending.
        moves = [*going, *away, *sample.moves]
        yield maintenance.held_by_others(moves, sample)
        yield lock.held_by_others(moves, sample)
        if excluding:
            yield zones.cannot_exclude(scene, excluding[0].zone)
            yield exclusion.refusal(scene, excluding, away)
        if evicting:
            yield zones.cannot_spare(scene, evicting, away)
            yield from (zones.cannot_enter(scene, move) for move in evicting)

    def _waits_for_its_zone(self, move: Move) -> Hold | None:
        """Logs and stateless pods go with the zone's storage, so that one recovery does for all."""
        if move.zone is None:
            return None
        known = self.scene.sample.moves
        if all(each.key != move.key for each in known):
            return Hold(Reason.EVICTING, f"{move.pod} goes after the next reading")
        for each in known:
            is_coming = uses_the_slot(each) and maintenance.has_yet_to_leave(self.scene, each)
            if is_coming and (hold := maintenance.unconfirmed(self.scene, each)):
                return zones.cannot_enter(self.scene, each) or hold
        return None


def judge(before: Census, sample: Sample) -> tuple[Census, Reading]:
    """The reading, and the census to give to the next call."""
    if failure := health.unusable(sample.status):
        return before.interrupted(), Reading(
            taken_at=sample.taken_at,
            size=sample.roster.size,
            failure=failure,
            database=sample.database,
        )
    census, groups = take_census(before, sample)
    scene = Scene(sample, groups, census.records)
    return census, FoundationDBReading(
        taken_at=sample.taken_at,
        members=scene.standings,
        size=sample.roster.size,
        unrest=zones.unrest(scene),
        spare_faults=sample.status.cluster.fault_tolerance.max_zone_failures_without_losing_data,
        database=sample.database,
        scene=scene,
        emptied=census.emptied(groups),
    )
