"""Asks Ceph everything that one reading rests on."""

import asyncio
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass

from nodeevictor.drivers.ceph import responses
from nodeevictor.drivers.ceph.cli import Session, SilenceError
from nodeevictor.drivers.ceph.crush import Crush
from nodeevictor.drivers.ceph.groups import Groups
from nodeevictor.drivers.ceph.identity import osd_of, restarts_an_osd
from nodeevictor.drivers.ceph.maps import Maps
from nodeevictor.drivers.common.contract import DriverError, Members
from nodeevictor.kube.objects import Node
from nodeevictor.model.drain_state import Move

_REFUSALS = (11, 16)  # EAGAIN and EBUSY, as Linux numbers them


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The answers of the `ceph` commands of one reading."""

    maps: Maps
    quorum: responses.Quorum
    groups: Groups
    ok_to_stop: frozenset[int]  # together
    safe_to_destroy: frozenset[int]


@dataclass(frozen=True, kw_only=True)
class RawStatus(Findings):
    """Ceph's answers, with what Kubernetes showed at the same time."""

    taken_at: float
    ended_at: float
    members: Members
    moves: tuple[Move, ...]  # ours, when the reading began
    uuids: Mapping[str, str]  # of the OSDs, as Rook has them
    nodes: Mapping[str, Node]


class MapReader:
    """A reader of both maps, which fetches the CRUSH map only when its version has changed."""

    def __init__(self) -> None:
        self._known: tuple[tuple[str, int], Crush] | None = None

    async def read(self, session: Session) -> Maps:
        """Return the current OSD map and CRUSH map."""
        dump = await session.ask("osd dump", responses.OsdMap)
        version, known = (dump.fsid, dump.crush_version), self._known
        if known is None or known[0] != version:
            known = version, Crush(await session.ask("osd crush dump", responses.CrushMap))
            self._known = known
        return Maps(dump, known[1])


async def inquire(
    session: Session, reader: MapReader, moves: Sequence[Move], proven_empty: Collection[int]
) -> Findings:
    """Run the commands of one reading.

    OSDs in `proven_empty` are not asked about while they stay down.
    """
    try:
        maps = await reader.read(session)
        quorum = await session.ask("quorum_status", responses.Quorum)
    except SilenceError as error:
        raise DriverError(f"the monitors have no quorum, or cannot be reached: {error}") from None
    try:
        statistics = await session.ask("pg dump osds pgs_brief", responses.Statistics)
        # For thousands of groups this takes milliseconds that the webhook cannot spare.
        groups = await asyncio.to_thread(Groups, statistics, maps)
        empty = {number for number in maps.drained if not groups.on(number)}
        empty -= set(proven_empty) - maps.up
        return Findings(
            maps=maps,
            quorum=quorum,
            groups=groups,
            ok_to_stop=await _ok_to_stop(session, _to_stop(moves, maps)),
            safe_to_destroy=await _safe_to_destroy(session, empty),
        )
    except SilenceError as error:
        raise DriverError(f"no Ceph manager is answering: {error}") from None


def _to_stop(moves: Sequence[Move], maps: Maps) -> set[int]:
    """Only OSDs that the map has: Ceph approves of any number that it does not know."""
    osds = {
        move: number
        for move in moves
        if restarts_an_osd(move) and (number := osd_of(move, maps)) is not None
    }
    is_needed = any(move.is_active and number in maps.up for move, number in osds.items())
    return set(osds.values()) if is_needed else set()


async def _ok_to_stop(session: Session, osds: Set[int]) -> frozenset[int]:
    if not osds:
        return frozenset()
    answer = await session.ask_leave(f"osd ok-to-stop {_ids(osds)}", responses.OkToStop, _REFUSALS)
    return frozenset(osds if answer and answer.ok_to_stop and osds <= set(answer.osds) else ())


async def _safe_to_destroy(session: Session, osds: Set[int]) -> frozenset[int]:
    """It exits with 0 even when they are not, so only the list counts."""
    if not osds:
        return frozenset()
    command = f"osd safe-to-destroy {_ids(osds)}"
    answer = await session.ask_leave(command, responses.SafeToDestroy, _REFUSALS)
    return frozenset(answer.safe_to_destroy if answer else ()) & frozenset(osds)


def _ids(osds: Set[int]) -> str:
    return " ".join(map(str, sorted(osds)))
