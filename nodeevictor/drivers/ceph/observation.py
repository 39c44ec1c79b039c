"""Turns a sample into the answers that the planner asks for. Pure."""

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
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, kw_only=True)
class CephObservation(Observation):
    cluster_state: ClusterState

    @property
    def driver_state(self) -> dict[str, str]:
        """What could not be learnt again: proofs, and the zone of a monitor that has no pod."""
        zones = {name: s.zone for name, s in self.members.items() if is_monitor(name) and s.zone}
        return zones | proofs_to_store(self.cluster_state.history, self.cluster_state.raw_status)

    def refusal(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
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

    def needs_preparing(self, request: Prepare) -> bool:
        """The daemon records all of an order as done, so all that it sets must be approved."""
        flags = [move for move in request.moves if maintenance.lacks_noout(move)]
        if not all(maintenance.is_approved(self.cluster_state, move) for move in flags):
            return False
        return bool(flags) or any(map(exclusion.is_due, request.moves))

    def unprepared(self, move: Move, request: Prepare) -> Hold | None:
        if restarts_an_osd(move):
            return maintenance.unprepared(self.cluster_state, move)
        if move.strategy is Strategy.EXCLUSION and not is_monitor(move.member):
            return exclusion.progress(self.cluster_state, move)
        return None

    def is_final(self, move: Move) -> bool:
        """To give an OSD that is down its weight back would stop Ceph from rebuilding its data."""
        cluster_state = self.cluster_state
        is_up = (
            osd_of(move, cluster_state.maps) in cluster_state.serving
            and move.node in cluster_state.raw_status.nodes
        )
        is_begun = move.is_set_up and exclusion.is_under_way(cluster_state, move)
        return is_begun and not is_up and not cluster_state.has(move.member, Health.DRAINED)

    def is_void(self, move: Move) -> bool:
        return maintenance.is_void(self.cluster_state, move)

    def unrecovered(self, move: Move) -> Hold | None:
        if is_monitor(move.member):
            return monitors.not_back(self.cluster_state, move)
        if exclusion.is_under_way(self.cluster_state, move):
            return exclusion.progress(self.cluster_state, move)
        return maintenance.not_back(self.cluster_state, move)

    def awaits_return(self, move: Move) -> bool:
        return sets_weight(move) and exclusion.is_under_way(self.cluster_state, move)

    def _unknown(self, move: Move) -> Hold | None:
        member_status = self.members.get(move.member)
        if member_status is None:
            return Hold(Reason.CHECKING, f"{move.member} is not in the last reading")
        if is_stray(move.member) or not member_status.driver_data:
            return Hold(Reason.MEMBER_DOWN, f"{move.member} {member_status.detail}")
        is_another = move.pod_uid not in ("", member_status.pod_uid)
        if is_another and self.cluster_state.would_stop(move.member):
            # Its identity would be the new pod's, so that no restart could ever be seen.
            return Hold(Reason.STALE_READING, f"{move.member} has a new pod")
        if not is_monitor(move.member) and osd_of(move, self.cluster_state.maps) is None:
            was = Identity.of(move).uuid or "unknown"
            return Hold(Reason.CHECKING, f"{move.member} is not the OSD that it was, {was}")
        return None


def evaluate(before: History, raw_status: RawStatus) -> CephObservation:
    cluster_state = ClusterState(raw_status, follow(before, raw_status))
    needed = (
        each.health in (Health.UP, Health.DOWN) for each in cluster_state.member_statuses.values()
    )
    return CephObservation(
        taken_at=raw_status.taken_at,
        members=cluster_state.member_statuses,
        size=sum(needed),
        degraded=health.why_degraded(cluster_state),
        database=f"ceph/{raw_status.maps.dump.fsid}",
        cluster_state=cluster_state,
    )
