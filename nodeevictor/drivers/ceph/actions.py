"""The driver's writes. Each reads first and reads back, so it can be repeated after a crash."""

from collections.abc import Callable, Mapping, Sequence

from nodeevictor.drivers.ceph import exclusion, maintenance
from nodeevictor.drivers.ceph.cli import Session
from nodeevictor.drivers.ceph.identity import Identity, osd_of, sets_noout, sets_weight
from nodeevictor.drivers.ceph.maps import NOOUT, Maps
from nodeevictor.drivers.ceph.raw_status import MapReader
from nodeevictor.drivers.ceph.rook import osd_name
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Move, Stage
from nodeevictor.model.plan import Finish, Prepare

_WEIGHT_OF_ONE = 0x10000


def has_work(request: Finish) -> bool:
    """Whether any of these moves has a `noout` flag to clear or a weight to restore."""
    return any(sets_noout(move) or _restores(move) for move in request.moves)


async def prepare(session: Session, reader: MapReader, request: Prepare) -> None:
    """Set `noout` on the OSDs that restart, and a weight of 0 on those that are excluded."""

    def commands(maps: Maps) -> list[str]:
        unflagged = _osds([move for move in request.moves if maintenance.lacks_noout(move)], maps)
        weighted = _osds([move for move in request.moves if exclusion.is_due(move)], maps)
        return [
            *_flag("set-group", [n for n in unflagged if not maps.has_own_noout(n)]),
            # Any other weight is someone else's, and is not the one that would be put back.
            *(
                _reweight(number, 0)
                for number, move in weighted.items()
                if maps.crush.weight(number) == Identity.of(move).weight
            ),
        ]

    await _carry_out(session, reader, commands)


async def finish(session: Session, reader: MapReader, request: Finish) -> None:
    """Clear our `noout` flags, and restore the weights of withdrawn exclusions.

    This needs only the monitors, because a maintenance must also end in an unhealthy cluster.
    """
    kept = {move.member for move in request.remaining if sets_noout(move)}

    def commands(maps: Maps) -> list[str]:
        flagged = _osds([m for m in request.moves if sets_noout(m) and m.member not in kept], maps)
        emptied = _osds([move for move in request.moves if _restores(move)], maps)
        return [
            *_flag("unset-group", [number for number in flagged if maps.has_own_noout(number)]),
            *(
                _reweight(number, Identity.of(move).weight)
                for number, move in emptied.items()
                if not maps.crush.weight(number) and maps.zone(number)
            ),
        ]

    await _carry_out(session, reader, commands)


async def _carry_out(
    session: Session, reader: MapReader, commands: Callable[[Maps], list[str]]
) -> None:
    if wanted := commands(await reader.read(session)):
        for command in wanted:
            await session.write(command)
        if left := commands(await reader.read(session)):
            raise DriverError(f"`ceph {left[0]}` had no effect")


def _restores(move: Move) -> bool:
    """An OSD that has left for good keeps its weight of 0."""
    return sets_weight(move) and move.stage is Stage.WITHDRAWN


def _osds(moves: Sequence[Move], maps: Maps) -> Mapping[int, Move]:
    return {number: move for move in moves if (number := osd_of(move, maps)) is not None}


def _flag(verb: str, numbers: Sequence[int]) -> list[str]:
    """On each OSD, since Rook clears the flag from any bucket that it is not draining."""
    return [f"osd {verb} {NOOUT} {' '.join(map(osd_name, sorted(numbers)))}"] if numbers else []


def _reweight(number: int, weight: int) -> str:
    """Every digit, since Ceph rounds down."""
    exactly = f"{weight / _WEIGHT_OF_ONE:.16f}".rstrip("0").rstrip(".")
    return f"osd crush reweight {osd_name(number)} {exactly}"
