"""What keeps any member from leaving, whichever it is. Pure."""

from collections.abc import Iterable, Sequence

from nodeevictor.drivers.ceph.cluster_state import Scene
from nodeevictor.drivers.ceph.groups import describe
from nodeevictor.drivers.ceph.identity import sets_noout
from nodeevictor.drivers.ceph.maps import NOOUT
from nodeevictor.drivers.ceph.responses import Group
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_duration, format_names

LONGEST_SILENCE = 60
_FRESH_STATISTICS = "The drain goes on with fresh statistics. If none come, run `ceph mgr fail`"


def unrest(scene: Scene) -> Hold | None:
    """Groups that only lack a member that is down are left to the rule of one zone at a time."""
    maps, groups = scene.maps, scene.groups
    is_explained = any(scene.has(osd_name(n), Health.DOWN) for n in maps.osds.keys() - maps.up)
    return (
        blind_to_failures(scene)
        or unclean([*groups.unsettled, *(() if is_explained else groups.short)])
        or stale(scene)
    )


def blind_to_failures(scene: Scene) -> Hold | None:
    return flagged(scene, sorted(scene.maps.up), "nodown", "so an OSD that has failed looks up")


def unclean(groups: Sequence[Group]) -> Hold | None:
    remedy = "The drain goes on once they are clean; see `ceph health detail`"
    return Hold(Reason.UNHEALTHY, describe(groups), remedy) if groups else None


def stale(scene: Scene) -> Hold | None:
    if scene.groups.staleness:
        return Hold(Reason.STALE_READING, scene.groups.staleness, _FRESH_STATISTICS)
    return silence(scene)


def silence(scene: Scene) -> Hold | None:
    since = scene.sample.taken_at - LONGEST_SILENCE - scene.history.period
    pulses = scene.history.pulses.items()
    if silent := [n for n, p in pulses if p.first_seen_at < since and n not in scene.maps.drained]:
        who, lately = format_names(map(osd_name, silent)), format_duration(LONGEST_SILENCE)
        cause = f"the manager has heard nothing from {who} for more than {lately}"
        return Hold(Reason.UNHEALTHY, cause, _FRESH_STATISTICS)
    return None


def unheard(scene: Scene, since: float) -> str:
    """A clause on the OSDs that have not reported since then. A frozen one is up for 20 s more."""
    silent = scene.history.unheard(scene.serving - scene.maps.drained, since)
    return f"a new report from {format_names(map(osd_name, silent))} is awaited" if silent else ""


def flagged(scene: Scene, osds: Iterable[int], flag: str, effect: str) -> Hold | None:
    for number in osds if flag in scene.maps.flags_in_use else ():
        if where := scene.maps.flagged_anywhere(number, flag):
            cause = f"someone has set {flag} on {where}, {effect}"
            return Hold(Reason.UNHEALTHY, cause, "The drain goes on once they unset it")
    return None


def maintenance_elsewhere(scene: Scene, zone: str | None, ours: Sequence[Move]) -> Hold | None:
    """Rook's, or a person's. A flag on the whole cluster or a class opens no zone."""
    maps, own = scene.maps, {move.member for move in ours if sets_noout(move) and move.is_set_up}
    fitting = own | {where for number, where in maps.noouts if maps.zone(number) == zone}
    for number, where in maps.noouts:
        if where not in fitting and number not in scene.history.empty:
            return Hold(
                Reason.OTHER_ZONE_OPEN,
                f"someone else has set {NOOUT} on {where}",
                "The drain goes on once that ends. Rook keeps it while an OSD there is down, so "
                "purge any that has been emptied. A flag that was left over must be unset",
            )
    return None
