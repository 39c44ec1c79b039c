"""Says of each member whether it is up, down, or no longer needed. Pure."""

from collections.abc import Collection, Sequence

from nodeevictor.drivers.common.contract import Roster, Seat
from nodeevictor.drivers.opensearch.cluster_state import Census, Voice, Voices
from nodeevictor.drivers.opensearch.settings import Settings
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.observation import Health, Standing

# A pod that runs may join at any moment, and be handed a shard before its eviction takes effect.
DEAD_AFTER = 180


def spare_members(
    roster: Roster, census: Census, voices: Voices, long_absent: Collection[str]
) -> frozenset[str]:
    """Those outside the cluster whose shards have all been rebuilt."""
    is_thin = any(each.shed and each.copies_without(frozenset()) < 2 for each in census.shards)
    if census.short or is_thin or census.strangers:
        return frozenset()
    return frozenset(
        name
        for name, seat in roster.seats.items()
        if name not in census.joined and (name in long_absent or not _node_of(seat))
        if not _is_foreign(voices[name], census)
    )


def standings(
    roster: Roster,
    census: Census,
    voices: Voices,
    settings: Settings,
    moves: Sequence[Move],
    long_absent: Collection[str],
) -> dict[str, Standing]:
    # Which of them the absent voter is, a daemon that has just started cannot know.
    retired = set(
        () if census.absent_voters else spare_members(roster, census, voices, long_absent)
    )
    retired |= {move.member for move in moves if _has_left_empty(move, roster, census, settings)}
    found = {}
    for name, seat in roster.seats.items():
        pod_uid, voice = seat.pod.metadata.uid if seat.pod else "", voices[name]
        if node := census.joined.get(name):
            found[name] = Standing(
                health=Health.UP,
                pod_uid=pod_uid,
                leader=node.id == census.manager,
                identity=node.id,
                data_bytes=node.stored_bytes,
            )
        else:
            found[name] = Standing(
                health=Health.RETIRED if name in retired else Health.DOWN,
                pod_uid=pod_uid,
                detail=_why_absent(voice, census),
                broken=name in long_absent,
                awaited=name in retired,
            )
    return found


def _has_left_empty(move: Move, roster: Roster, census: Census, settings: Settings) -> bool:
    """It was evicted with no shard, and can have been given none since."""
    seat, ids = roster.seats.get(move.member), {move.identity}
    ids |= {node_id for node_id, name in settings.note.excluded.items() if name == move.member}
    return (
        move.strategy is Strategy.EXCLUSION
        and move.stage in (Stage.RELEASING, Stage.RELEASED)
        and not move.forced
        and seat is not None
        and not _node_of(seat)
        and all(settings.excludes_id(each) and each not in census.nodes for each in ids)
        and not any(map(census.left_by, ids))
        and all(shard.copies_without(frozenset()) for shard in census.short)
    )


def _is_foreign(voice: Voice | str, census: Census) -> bool:
    return isinstance(voice, Voice) and voice.cluster not in ("_na_", census.cluster)


def _why_absent(voice: Voice | str, census: Census) -> str:
    if _is_foreign(voice, census):
        return "holds the data of another cluster"
    return voice if isinstance(voice, str) else "has not joined the cluster"


def _node_of(seat: Seat) -> str:
    return seat.pod.spec.node_name if seat.pod else ""
