"""The driver's writes. Each reads first and reads back, so it can be repeated after a crash."""

import functools
from collections.abc import Collection, Iterator, Sequence

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb import commands, exclusion, lock, maintenance
from nodeevictor.drivers.foundationdb.commands import Slot
from nodeevictor.drivers.foundationdb.fdbcli import Session
from nodeevictor.drivers.foundationdb.identity import list_prefix, list_time, uses_the_slot
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError
from nodeevictor.model.drain_state import Move, PrepareState
from nodeevictor.model.names import WAKE_UP
from nodeevictor.model.units import format_names

_PATCH_ATTEMPTS = 8  # each status update by the operator is a conflict too
_KEYS_IN_A_COMMAND = 16  # the command travels in a URL


async def update_removals(
    kube: Kube, path: str, keep: Sequence[Move], drop: Sequence[Move], *, wake_up: str | None = None
) -> None:
    """Update `processGroupsToRemove`, and the annotation that wakes the operator.

    The groups of `keep` are listed until the operator marks them, and those of `drop` are taken
    out. An empty `wake_up` removes the annotation, and None leaves it as it is.
    """
    for _ in range(_PATCH_ATTEMPTS):
        cluster = await kube.find(path, Cluster)
        if cluster is None:
            return
        wanted = exclusion.removal_list(cluster, keep, drop)
        note = cluster.wake_up if wake_up is None else wake_up
        if (wanted, note) == (cluster.spec.process_groups_to_remove, cluster.wake_up):
            return
        # A patch replaces the whole list, so it must fail if anyone has written since.
        patch = {
            "metadata": {
                "resourceVersion": cluster.metadata.resource_version,
                **({} if note == cluster.wake_up else {"annotations": {WAKE_UP: note or None}}),
            },
            "spec": {"processGroupsToRemove": wanted or None},
        }
        try:
            await kube.patch(path, patch)
        except ConflictError:
            continue
    raise DriverError("someone else keeps changing processGroupsToRemove")


async def read_list(session: Session, lock_prefix: bytes) -> dict[str, int]:
    """Return the entries of the list that is kept in the database under this prefix."""
    parse = functools.partial(commands.parse_list, lock_prefix=lock_prefix)
    return await session.ask(commands.read_list(lock_prefix), parse)


async def take_lock(session: Session, moves: Sequence[Move], owner: str, now: float) -> None:
    """Take or renew the lock. If another daemon has it, the end of the move clears our key."""
    before = await read_list(session, lock.PREFIX)
    if hold := lock.rival(moves, before, owner, now):
        raise DriverError(hold.cause)
    await session.write(commands.add_to_list(lock.PREFIX, {owner: int(now + lock.PERIOD)}))
    after = await read_list(session, lock.PREFIX)
    if owner not in after:
        raise DriverError("the database did not keep our lock")
    # Only a key that we had before shows that we have won it already.
    if hold := lock.rival(moves, after | {owner: before.get(owner, 0)}, owner, now):
        raise DriverError(hold.cause)


async def release_lock(session: Session, owners: Collection[str]) -> None:
    """Clear the lock's keys that these owners have."""
    if ours := sorted((await read_list(session, lock.PREFIX)).keys() & owners):
        await session.write(commands.drop_from_list(lock.PREFIX, ours))


async def enter_maintenance(session: Session, moves: Sequence[Move]) -> None:
    """Starts or renews maintenance for these storage moves, which share a zone."""
    zone = moves[0].zone or ""
    entries, slot = await _read_entries(session, moves), await _read_slot(session)
    if maintenance.has_vanished(moves, slot):
        return  # the next reading finds them void
    if slot.zone is not None and not maintenance.owns(moves, slot, entries):
        raise _taken(slot)

    # The list comes first: an operator that finds it empty ends any maintenance.
    new = [move for move in moves if move.prepare_state is not PrepareState.DONE]
    if unlisted := [move for move in new if not maintenance.has_entry(move, entries)]:
        if theirs := entries.keys() & {move.member for move in unlisted}:
            raise DriverError(f"someone else has listed {format_names(theirs)} for maintenance")
        for prefix, batch in _batches(unlisted):
            times = {move.member: list_time(move) for move in batch}
            await session.write(commands.add_to_list(prefix, times))
        entries = await _read_entries(session, new)
        if not all(maintenance.has_entry(move, entries) for move in new):
            raise DriverError("the operator's maintenance list did not keep our entries")
        # There is no compare-and-set, so the last look comes right before the write.
        slot = await _read_slot(session)
        if maintenance.has_vanished(moves, slot):
            return
        if slot.zone not in (None, zone):
            raise _taken(slot)

    if slot.seconds_left < maintenance.RENEW_BELOW:
        await session.write(commands.start_maintenance(zone, maintenance.PERIOD))
        if (await _read_slot(session)).zone != zone:
            raise DriverError(f"maintenance of zone {zone} ended as soon as it was set")


async def leave_maintenance(
    session: Session, moves: Sequence[Move], remaining: Sequence[Move]
) -> None:
    """Clears these moves' entries, and their zone unless a remaining move relies on it."""
    entries = await _read_entries(session, [*filter(uses_the_slot, remaining), *moves])
    slot = await _read_slot(session)
    # The zone goes first, since after a crash the entries are what shows it to be ours.
    if maintenance.owns(moves, slot, entries) and not maintenance.owns(remaining, slot, entries):
        await session.write(commands.END_MAINTENANCE)
        if (await _read_slot(session)).zone == slot.zone:
            raise DriverError(f"zone {slot.zone} is still under maintenance")
    if ours := [move for move in moves if maintenance.has_entry(move, entries)]:
        for prefix, batch in _batches(ours):
            await session.write(commands.drop_from_list(prefix, [move.member for move in batch]))
        entries = await _read_entries(session, moves)
        if any(maintenance.has_entry(move, entries) for move in moves):
            raise DriverError("our entries are still in the operator's maintenance list")


async def _read_slot(session: Session) -> Slot:
    return await session.ask(commands.SHOW_MAINTENANCE, commands.parse_slot)


async def _read_entries(session: Session, moves: Sequence[Move]) -> dict[str, int]:
    """Whatever is listed for these groups, each under the prefix that its move began with."""
    lists = {prefix: await read_list(session, prefix) for prefix in set(map(list_prefix, moves))}
    found = ((move.member, lists[list_prefix(move)]) for move in moves)
    return {member: entries[member] for member, entries in found if member in entries}


def _batches(moves: Sequence[Move]) -> Iterator[tuple[bytes, Sequence[Move]]]:
    for prefix in set(map(list_prefix, moves)):
        alike = [move for move in moves if list_prefix(move) == prefix]
        for start in range(0, len(alike), _KEYS_IN_A_COMMAND):
            yield prefix, alike[start : start + _KEYS_IN_A_COMMAND]


def _taken(slot: Slot) -> DriverError:
    return DriverError(f"someone else has put zone {slot.zone} under maintenance")
