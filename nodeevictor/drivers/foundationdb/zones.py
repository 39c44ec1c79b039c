"""When a zone may open, and when one that is open may give up another group. Pure.

The planner adds the census, from each group's standing, and the time that all this must have held.
"""

from collections.abc import Sequence

from nodeevictor.drivers.foundationdb import health, maintenance
from nodeevictor.drivers.foundationdb.resource import LOG_CLASSES, STORAGE
from nodeevictor.drivers.foundationdb.sample import Group
from nodeevictor.drivers.foundationdb.scene import Scene
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.progress import Move


def unrest(scene: Scene) -> Hold | None:
    """SAFE_TO_TAKE_DOWN, as far as one sample shows it."""
    sample, status = scene.sample, scene.sample.status
    if hold := (
        health.distribution_stopped(status)
        or maintenance.held_by_others(sample.moves, sample.slot, sample.maintenance_list)
        or health.operator_busy([sample.cluster, *sample.siblings])
    ):
        return hold
    if sample.slot.zone is not None or sample.maintenance_list:
        return Hold(Reason.RECOVERING, "our last maintenance has not ended yet")
    failed_zones = {scene.records[name].zone for name in scene.faults}
    if len(failed_zones) == 1 and None not in failed_zones:
        # The census lets no other zone go. This one must be able to, or a dead group that only
        # its own move can mend would hold the drain for ever. `cannot_spare` guards the rest.
        return health.unsteady(status) or health.missing_copies(status, excused=1)
    return (
        health.unhealthy(status) or _unexplained_healing(scene) or health.no_zone_to_spare(status)
    )


def cannot_spare(scene: Scene, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
    """Why these groups must not be evicted. The full test would fail on the zone's own absence."""
    status, zone = scene.sample.status, going[0].zone
    groups = [scene.groups[move.member] for move in going]
    if health.copies_wanted(status) < 2:
        cause = "the database keeps a single copy of its data"
        return Hold(Reason.LAST_COPY, cause, "Raise its redundancy mode to double")
    if any(group.process_class == STORAGE for group in groups):
        excused = {move.member for move in away}
        for name, fault in scene.faults.items():
            if name not in excused and scene.has_lost_its_disk(name):
                # Maintenance would keep the database from noticing.
                return Hold(Reason.MEMBER_DOWN, f"{name} {fault}")
    if any(group.roles("storage") for group in groups) and (
        hold := health.missing_copies(status) or _unexplained_healing(scene)
    ):
        return hold

    outside = [g for g in scene.groups.values() if g.processes and g.reported_zone != zone]
    if any(group.roles("coordinator") for group in groups):
        left = sum(len(group.roles("coordinator")) for group in outside)
        if 2 * left <= len(status.client.coordinators.coordinators):
            cause = f"only {left} of the coordinators answer outside zone {zone}"
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once most of them do")
    if any(group.roles("log") for group in groups):
        return _logs_at_risk(scene, zone, outside, away)
    return None


def _logs_at_risk(
    scene: Scene, zone: str | None, outside: Sequence[Group], away: Sequence[Move]
) -> Hold | None:
    def can_log(group: Group) -> bool:
        return group.process_class == STORAGE or group.process_class in LOG_CLASSES

    status = scene.sample.status
    excused = {move.member for move in away}
    is_explained = any(
        scene.groups[name].process_class in LOG_CLASSES
        for name in scene.faults
        if name in excused or scene.records[name].zone == zone
    )
    if not is_explained and (hold := health.missing_logs(status)):
        return hold
    copies = max((each.log_replication_factor or 0 for each in status.cluster.logs), default=0)
    if not copies:
        return health.unknown("logs.log_replication_factor")
    left = len({g.reported_zone for g in outside if can_log(g) and not g.is_excluded})
    if left < copies:
        cause = f"without zone {zone}, {left} zones could hold the {copies} copies of the log"
        return Hold(Reason.TOO_FEW_COPIES, cause, "Add log processes in another zone")
    return None


def _unexplained_healing(scene: Scene) -> Hold | None:
    """Two copies that end up in one zone, as when a pod moves, show in no other figure."""
    is_planned = any(g.is_excluded and g.roles("storage") for g in scene.groups.values())
    if is_planned or not health.is_healing(scene.sample.status):
        return None
    return Hold(Reason.UNHEALTHY, "the database is still moving data to restore its redundancy")
