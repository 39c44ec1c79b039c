"""Turns a sample into the answers that the planner asks for. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.drivers.ceph import exclusion, health, maintenance, monitors
from nodeevictor.drivers.ceph.cluster_state import Scene
from nodeevictor.drivers.ceph.history import History, follow, proofs_to_store
from nodeevictor.drivers.ceph.identity import Identity, osd_of, restarts_an_osd, sets_weight
from nodeevictor.drivers.ceph.raw_status import Sample
from nodeevictor.drivers.ceph.rook import is_monitor, is_stray
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Prepare


@dataclass(frozen=True, kw_only=True)
class CephReading(Reading):
    scene: Scene

    @property
    def memo(self) -> dict[str, str]:
        """What could not be learnt again: proofs, and the zone of a monitor that has no pod."""
        zones = {name: s.zone for name, s in self.members.items() if is_monitor(name) and s.zone}
        return zones | proofs_to_store(self.scene.history, self.scene.sample)

    def refusal(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        scene = self.scene
        if unknown := next(filter(None, map(self._unknown, going)), None):
            return unknown
        # An exclusion that is under way takes no copy away.
        new = [move for move in going if not exclusion.is_under_way(scene, move)]
        if not new:
            return None
        mons = [move for move in new if is_monitor(move.member)]
        osds = [move for move in new if move not in mons]
        excluding = [move for move in osds if move.strategy is Strategy.EXCLUSION]
        stopping = [move for move in osds if move not in excluding]
        ours = [*going, *away, *scene.sample.moves]
        takes_more = excluding or any(scene.would_stop(move.member) for move in new)
        return (
            (monitors.refusal(scene, mons, away) if mons else None)
            or (exclusion.refusal(scene, excluding, away) if excluding else None)
            or (maintenance.refusal(scene, stopping, away) if stopping else None)
            or (health.maintenance_elsewhere(scene, new[0].zone, ours) if takes_more else None)
        )

    def needs_preparing(self, order: Prepare) -> bool:
        """The daemon records all of an order as done, so all that it sets must be approved."""
        flags = [move for move in order.moves if maintenance.lacks_noout(move)]
        if not all(maintenance.is_approved(self.scene, move) for move in flags):
            return False
        return bool(flags) or any(map(exclusion.is_due, order.moves))

    def unprepared(self, move: Move, order: Prepare) -> Hold | None:
        if restarts_an_osd(move):
            return maintenance.unprepared(self.scene, move)
        if move.strategy is Strategy.EXCLUSION and not is_monitor(move.member):
            return exclusion.progress(self.scene, move)
        return None

    def is_final(self, move: Move) -> bool:
        """To give an OSD that is down its weight back would stop Ceph from rebuilding its data."""
        scene = self.scene
        is_up = osd_of(move, scene.maps) in scene.serving and move.node in scene.sample.nodes
        is_begun = move.is_set_up and exclusion.is_under_way(scene, move)
        return is_begun and not is_up and not scene.has(move.member, Health.RETIRED)

    def is_void(self, move: Move) -> bool:
        return maintenance.is_void(self.scene, move)

    def unrecovered(self, move: Move) -> Hold | None:
        if is_monitor(move.member):
            return monitors.not_back(self.scene, move)
        if exclusion.is_under_way(self.scene, move):
            return exclusion.progress(self.scene, move)
        return maintenance.not_back(self.scene, move)

    def awaits_return(self, move: Move) -> bool:
        return sets_weight(move) and exclusion.is_under_way(self.scene, move)

    def _unknown(self, move: Move) -> Hold | None:
        standing = self.members.get(move.member)
        if standing is None:
            return Hold(Reason.CHECKING, f"{move.member} is not in the last reading")
        if is_stray(move.member) or not standing.identity:
            return Hold(Reason.MEMBER_DOWN, f"{move.member} {standing.detail}")
        is_another = move.pod_uid not in ("", standing.pod_uid)
        if is_another and self.scene.would_stop(move.member):
            # Its identity would be the new pod's, so that no restart could ever be seen.
            return Hold(Reason.STALE_READING, f"{move.member} has a new pod")
        if not is_monitor(move.member) and osd_of(move, self.scene.maps) is None:
            was = Identity.of(move).uuid or "unknown"
            return Hold(Reason.CHECKING, f"{move.member} is not the OSD that it was, {was}")
        return None


def judge(before: History, sample: Sample) -> CephReading:
    scene = Scene(sample, follow(before, sample))
    needed = (each.health in (Health.UP, Health.DOWN) for each in scene.standings.values())
    return CephReading(
        taken_at=sample.taken_at,
        members=scene.standings,
        size=sum(needed),
        unrest=health.unrest(scene),
        database=f"ceph/{sample.maps.dump.fsid}",
        scene=scene,
    )
