"""Builds the observation from one reading of Ceph. Does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.drivers.ceph import exclusion, health, maintenance, monitors
from nodeevictor.drivers.ceph.cluster_state import ClusterState
from nodeevictor.drivers.ceph.history import History, follow, proofs_to_store
from nodeevictor.drivers.ceph.identity import Identity, osd_of, restarts_an_osd, sets_weight
from nodeevictor.drivers.ceph.raw_status import RawStatus
from nodeevictor.drivers.ceph.rook import is_monitor, is_stray
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import (
    Health,
    MoveStatus,
    Observation,
    for_every_strategy,
)
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, slots=True)
class CephConstraint:
    """The rules for which monitors and OSDs Ceph can spare."""

    cluster_state: ClusterState

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the database cannot spare the leaving members on top of the absent ones."""
        cluster_state = self.cluster_state
        if unknown := next(filter(None, map(self._unknown, leaving)), None):
            return unknown
        # An exclusion that is under way takes no copy away.
        new = [move for move in leaving if not exclusion.is_under_way(cluster_state, move)]
        if not new:
            return None
        mons = [move for move in new if is_monitor(move.member)]
        osds = [move for move in new if move not in mons]
        excluding = [move for move in osds if move.strategy is Strategy.EXCLUSION]
        stopping = [move for move in osds if move not in excluding]
        ours = [*leaving, *absent, *cluster_state.raw_status.moves]
        takes_more = excluding or any(cluster_state.would_stop(move.member) for move in new)
        return (
            (monitors.refusal(cluster_state, mons, absent) if mons else None)
            or (exclusion.refusal(cluster_state, excluding, absent) if excluding else None)
            or (maintenance.refusal(cluster_state, stopping, absent) if stopping else None)
            or (
                health.maintenance_elsewhere(cluster_state, new[0].zone, ours)
                if takes_more
                else None
            )
        )

    def _unknown(self, move: Move) -> Hold | None:
        member_status = self.cluster_state.member_statuses.get(move.member)
        if member_status is None:
            return Hold(Reason.CHECKING, f"{move.member} is not in the last reading")
        if is_stray(move.member) or not member_status.driver_data:
            return Hold(Reason.MEMBER_DOWN, f"{move.member} {member_status.detail}")
        is_another = move.pod_uid not in ("", member_status.pod_uid)
        if is_another and self.cluster_state.would_stop(move.member):
            # Its identity would be the new pod's, so that no restart could ever be seen.
            cause = f"{move.member} has another pod than the one that this move was planned for"
            return Hold(Reason.STALE_READING, cause)
        if not is_monitor(move.member) and osd_of(move, self.cluster_state.maps) is None:
            was = Identity.of(move).uuid or "unknown"
            return Hold(Reason.CHECKING, f"{move.member} is no longer the OSD with the UUID {was}")
        return None


@dataclass(frozen=True, slots=True)
class CephProcedure:
    """The procedure that restarts an OSD under `noout`, empties one, or restarts a monitor."""

    cluster_state: ClusterState

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return what the move waits for, before its member leaves or afterwards."""
        hold = self._unprepared(move) if move.is_active else self._unrecovered(move)
        return MoveStatus(
            hold,
            lapsed=maintenance.has_lapsed(self.cluster_state, move),
            irreversible=self._is_irreversible(move),
            undo_on_return=sets_weight(move) and exclusion.is_under_way(self.cluster_state, move),
        )

    def needs_prepare(self, request: Prepare) -> bool:
        """Whether a `noout` flag or a weight is still to be set.

        The daemon records the whole request as done, so `ok-to-stop` must approve all its OSDs.
        """
        flags = [move for move in request.moves if maintenance.lacks_noout(move)]
        if not all(maintenance.is_approved(self.cluster_state, move) for move in flags):
            return False
        return bool(flags) or any(map(exclusion.is_due, request.moves))

    def _unprepared(self, move: Move) -> Hold | None:
        if restarts_an_osd(move):
            return maintenance.unprepared(self.cluster_state, move)
        if move.strategy is Strategy.EXCLUSION and not is_monitor(move.member):
            return exclusion.progress(self.cluster_state, move)
        return None

    def _unrecovered(self, move: Move) -> Hold | None:
        if is_monitor(move.member):
            return monitors.not_back(self.cluster_state, move)
        if exclusion.is_under_way(self.cluster_state, move):
            return exclusion.progress(self.cluster_state, move)
        return maintenance.not_back(self.cluster_state, move)

    def _is_irreversible(self, move: Move) -> bool:
        """To give an OSD that is down its weight back would stop Ceph from rebuilding its data."""
        cluster_state = self.cluster_state
        is_up = (
            osd_of(move, cluster_state.maps) in cluster_state.serving
            and move.node in cluster_state.raw_status.nodes
        )
        is_begun = move.is_set_up and exclusion.is_under_way(cluster_state, move)
        return is_begun and not is_up and not cluster_state.has(move.member, Health.DRAINED)


def evaluate(before: History, raw_status: RawStatus) -> tuple[ClusterState, Observation]:
    """Return the cluster's state, with the history for the next call, and its observation."""
    cluster_state = ClusterState(raw_status, follow(before, raw_status))
    needed = (
        each.health in (Health.UP, Health.DOWN) for each in cluster_state.member_statuses.values()
    )
    return cluster_state, Observation(
        taken_at=raw_status.taken_at,
        constraints=(CephConstraint(cluster_state),),
        procedures=for_every_strategy(CephProcedure(cluster_state)),
        members=cluster_state.member_statuses,
        size=sum(needed),
        degraded=health.why_degraded(cluster_state),
        database=f"ceph/{raw_status.maps.dump.fsid}",
    )


def state_to_store(cluster_state: ClusterState) -> dict[str, str]:
    """Return the facts that could not be read again: empty OSDs, and each monitor's zone."""
    statuses = cluster_state.member_statuses
    zones = {name: each.zone for name, each in statuses.items() if is_monitor(name) and each.zone}
    return zones | proofs_to_store(cluster_state.history, cluster_state.raw_status)
