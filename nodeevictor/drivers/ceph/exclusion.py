"""Judges exclusions: whether a weight may go to 0, how far the data is, and why it stalls. Pure."""

from collections.abc import Sequence

from nodeevictor.drivers.ceph import capacity, health
from nodeevictor.drivers.ceph.cluster_state import Scene
from nodeevictor.drivers.ceph.groups import describe, words
from nodeevictor.drivers.ceph.history import CLEAN_FOR
from nodeevictor.drivers.ceph.identity import osd_of, sets_weight
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.drivers.common import copying
from nodeevictor.model.drain_state import Move, Setup, Strategy
from nodeevictor.model.holds import Hold, Reason, Transfer
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_duration

_FLAGS_THAT_STOP_COPIES = ("nobackfill", "norebalance", "norecover")


def is_under_way(scene: Scene, move: Move) -> bool:
    number = osd_of(move, scene.maps)
    excludes = move.strategy is Strategy.EXCLUSION
    return excludes and number is not None and not scene.maps.crush.weight(number)


def refusal(scene: Scene, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
    """Why these exclusions, which have not begun, must not."""
    planned = [*going, *(move for move in away if move.strategy is Strategy.EXCLUSION)]
    leaving = {number for move in planned if (number := osd_of(move, scene.maps)) is not None}
    # Emptying one OSD into its neighbour is no use if that must leave too.
    neighbours = (number for move in going for number in scene.osds_by_node.get(move.node, ()))
    leaving.update(number for number in neighbours if scene.pin_of(osd_name(number)))
    inactive = [group for group in scene.groups.unsettled if "active" not in words(group)]
    return (
        capacity.shortfall(scene, leaving - scene.history.empty.keys())
        or _stopped(scene)
        or health.unclean(inactive)
        or health.stale(scene)
    )


def is_due(move: Move) -> bool:
    """Whether to set the weight. One that someone has put back is never set again."""
    return sets_weight(move) and move.is_active and move.setup is not Setup.DONE


def progress(scene: Scene, move: Move) -> Hold | None:
    """What is left of it. None once Ceph can do without the OSD."""
    member, number = move.member, osd_of(move, scene.maps)
    if scene.has(member, Health.RETIRED):
        return None
    if number is None:
        if scene.history.has_stayed_clean(scene.sample) and not _is_unknown(scene, member):
            return None
        cause = f"{member} has left the OSD map, and was not seen to be emptied"
        return Hold(
            Reason.MEMBER_DOWN, cause, "The drain goes on once it is removed and all is clean"
        )
    if not is_under_way(scene, move):
        return _not_begun(scene, move, number)

    copy = scene.history.copies.get(number)
    transfer = copy.transfer if copy and copy.transfer.bytes_left else None
    if stall := _stall(scene, number, copy):
        cause = f"{member} is not being emptied: {stall.cause}"
        return Hold(Reason.STALLED, cause, stall.remedy, transfer, wants_node=stall.wants_node)
    if scene.groups.on(number):
        return Hold(Reason.REPLICATING, f"{member} is being emptied", transfer=transfer)
    remedy = f"The pod goes once all have been clean for {format_duration(CLEAN_FOR)}"
    cause = f"no placement group is on {member}, and {_awaited(scene, number)}"
    since = scene.history.clean_since
    ends = since + CLEAN_FOR if since is not None and number in scene.sample.safe_to_destroy else 0
    until = ends if ends > scene.sample.taken_at else None
    return Hold(Reason.REPLICATING, cause, remedy, until=until)


def _is_unknown(scene: Scene, member: str) -> bool:
    return member in scene.standings and not scene.standings[member].identity


def _not_begun(scene: Scene, move: Move, number: int) -> Hold:
    was_set = any(m.key == move.key and m.setup is Setup.DONE for m in scene.sample.moves)
    if sets_weight(move) and not was_set:
        return Hold(Reason.REPLICATING, f"the weight of {move.member} is being set to 0")
    return Hold(
        Reason.STALLED,
        f"someone else has given {move.member} a weight, as Rook's allowOsdCrushWeightUpdate does",
        f"Run `ceph osd crush reweight {move.member} 0`, or uncordon the node and drain it again",
        _left_on(scene, number),
    )


def _left_on(scene: Scene, number: int) -> Transfer | None:
    left = scene.groups.bytes_on(number)
    return Transfer(left, left) if left else None


def _awaited(scene: Scene, number: int) -> str:
    groups, since = scene.groups, scene.history.clean_since
    if unclean := [*groups.unsettled, *groups.short]:
        return describe(unclean)
    if since is None:
        return groups.staleness
    if number not in scene.sample.safe_to_destroy:
        return "`ceph osd safe-to-destroy` does not name it yet"
    return health.unheard(scene, since) or "the others have only just become clean"


def _stopped(scene: Scene) -> Hold | None:
    if flags := sorted(scene.maps.flags.intersection(_FLAGS_THAT_STOP_COPIES)):
        cause = f"someone has set {' and '.join(flags)}, so Ceph moves no data"
        return Hold(Reason.STALLED, cause, "The drain goes on once they unset it")
    return None


def _stall(scene: Scene, number: int, copy: copying.Copying | None) -> Hold | None:
    groups = scene.groups
    if silent := health.silence(scene):
        return silent
    if full := [group for group in groups.unsettled if "toofull" in group.state]:
        return Hold(Reason.STALLED, describe(full), "Add an OSD, or free some space")
    if groups.are_moving or groups.are_clean:
        return None
    if hold := _stopped(scene) or capacity.shortfall(scene, {number}):
        return hold
    unclean = [*groups.unsettled, *groups.short]
    if copy and scene.sample.taken_at - copy.advanced_at > copying.STALLS_AFTER:
        return health.unclean(unclean) or health.stale(scene)
    return None
