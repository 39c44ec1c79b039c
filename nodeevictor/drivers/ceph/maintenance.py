"""Judges an OSD's restart: whether it may stop, whether it has `noout`, and its return. Pure."""

from collections.abc import Sequence, Set

from nodeevictor.drivers.ceph import health
from nodeevictor.drivers.ceph.cluster_state import Scene
from nodeevictor.drivers.ceph.groups import describe, holders
from nodeevictor.drivers.ceph.identity import Identity, osd_of, restarts_an_osd, sets_noout
from nodeevictor.drivers.ceph.maps import NOOUT
from nodeevictor.drivers.ceph.rook import osd_name, osd_number
from nodeevictor.model.drain_state import Move, Setup, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_names

_OLDEST_REPORT = 15  # three of the usual periods, for a move that has had to wait
_SLACK = 9  # three pauses between readings


def refusal(scene: Scene, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
    """The sum that `ok-to-stop` does, for a set that it has not been asked about yet."""
    stopping = _numbers([move for move in going if scene.would_stop(move.member)])
    if not stopping:
        return None  # they are down already, and their disks come back
    others = _numbers([move for move in away if move.strategy is not Strategy.EXCLUSION])
    return (
        _never_spare(scene, stopping, going[0].node)
        or health.flagged(scene, sorted(stopping), "noup", "so it could not come back")
        or health.flagged(scene, sorted(stopping), "norecover", "so it could not catch up")
        or health.blind_to_failures(scene)
        or health.unclean(scene.groups.unsettled)
        or health.stale(scene)
        or _not_spare_now(scene, stopping, others)
        or _last_in_its_site(scene, stopping, others)
    )


def lacks_noout(move: Move) -> bool:
    """Whether it is still to be set. One that has vanished is never set again."""
    return sets_noout(move) and move.is_active and move.setup is not Setup.DONE


def is_approved(scene: Scene, move: Move) -> bool:
    number = osd_of(move, scene.maps)
    return not _takes_it_down(scene, move) or number in scene.sample.ok_to_stop


def unprepared(scene: Scene, move: Move) -> Hold | None:
    number = osd_of(move, scene.maps)
    if number is None:
        return None  # purged: `refusal` holds one that still has a pod
    if not is_approved(scene, move):
        cause = f"`ceph osd ok-to-stop` has not approved {move.member}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once it does")
    if lacks_noout(move) or not scene.maps.has_own_noout(number):
        return Hold(Reason.ENTERING_MAINTENANCE, f"{NOOUT} is being set on {move.member}")
    took = scene.sample.ended_at - scene.sample.taken_at
    oldest = max(_OLDEST_REPORT, scene.history.period + took + _SLACK)
    since = max(move.started_at, scene.sample.taken_at - oldest)
    if _takes_it_down(scene, move) and (awaited := health.unheard(scene, since)):
        cause = f"{move.member} has {NOOUT}, and {awaited}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once every OSD has reported")
    return None


def is_void(scene: Scene, move: Move) -> bool:
    if not restarts_an_osd(move) or (sets_noout(move) and move.setup is not Setup.DONE):
        return False
    number = osd_of(move, scene.maps)
    return number is None or not scene.maps.has_own_noout(number)


def not_back(scene: Scene, move: Move) -> Hold | None:
    member, number = move.member, osd_number(move.member)
    standing = scene.standings.get(member)
    if standing is None or number is None or standing.health is Health.RETIRED:
        return None
    if standing.health is not Health.UP:
        return Hold(Reason.RECOVERING, f"{member} {standing.detail}")
    has_started = scene.maps.osds[number].up_from != Identity.of(move).epoch
    if standing.pod_uid == move.pod_uid or not has_started:
        return Hold(Reason.RECOVERING, f"{member} has not restarted yet")
    groups = scene.groups
    behind = set(groups.unsettled).intersection(groups.on(number))
    why = describe(behind) if behind else groups.staleness
    why = why or health.unheard(scene, scene.history.layout_since)
    return Hold(Reason.RECOVERING, f"{member} is back, but {why}") if why else None


def _takes_it_down(scene: Scene, move: Move) -> bool:
    return osd_of(move, scene.maps) in scene.maps.up and scene.would_stop(move.member)


def _never_spare(scene: Scene, stopping: Set[int], node: str) -> Hold | None:
    who = format_names(map(osd_name, stopping))
    for group in (group for number in sorted(stopping) for group in scene.groups.on(number)):
        pool, taken = scene.maps.pools.get(group.pool), len(stopping & holders(group))
        if pool is None or pool.size - taken >= pool.min_size:
            continue
        figures = f"the pool {pool.pool_name} has size {pool.size} and min_size {pool.min_size}"
        if pool.size <= pool.min_size:
            cause = f"{figures}, so it stops without {who}"
            return Hold(Reason.LAST_COPY, cause, "Raise its size, or set strategy: Exclusion")
        cause = f"{figures}, and {node or 'the zone'} holds {taken} of a placement group's OSDs"
        return Hold(Reason.CROWDED_NODE, cause, "Spread it by host, or set strategy: Exclusion")
    return None


def _not_spare_now(scene: Scene, stopping: Set[int], others: Set[int]) -> Hold | None:
    staying = scene.serving - stopping - others
    for group in (group for number in sorted(stopping) for group in scene.groups.on(number)):
        pool, left = scene.maps.pools[group.pool], len(staying & holders(group))
        if left < pool.min_size:
            cause = (
                f"without {format_names(map(osd_name, stopping))}, a placement group of the pool "
                f"{pool.pool_name} would have {left} of the {pool.min_size} OSDs that it needs"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once its other OSDs are back")
    return None


def _last_in_its_site(scene: Scene, stopping: Set[int], others: Set[int]) -> Hold | None:
    """`ok-to-stop` counts only copies, and a stretched pool also stops for want of a site."""
    crush, staying = scene.maps.crush, scene.serving - stopping - others
    for group in (group for number in sorted(stopping) for group in scene.groups.on(number)):
        pool, held = scene.maps.pools[group.pool], holders(group)
        if not pool.sites or (left := crush.sites(pool, staying & held)) >= pool.sites:
            continue
        cause = (
            f"without {format_names(map(osd_name, stopping))}, a placement group of the pool "
            f"{pool.pool_name} would be in {left} of the {pool.sites} sites that it needs"
        )
        if len(held) >= pool.size and crush.sites(pool, held - stopping) < pool.sites:
            return Hold(Reason.CROWDED_NODE, cause, "Spread each site's copies by host")
        return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once its other OSDs are back")
    return None


def _numbers(moves: Sequence[Move]) -> set[int]:
    return {number for move in moves if (number := osd_number(move.member)) is not None}
