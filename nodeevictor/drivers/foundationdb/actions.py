"""The driver's writes. Each reads first and reads back, so it can be repeated after a crash."""

import functools
from collections.abc import Callable, Sequence

from nodeevictor.drivers.foundationdb import commands, exclusion, maintenance
from nodeevictor.drivers.foundationdb.commands import Slot
from nodeevictor.drivers.foundationdb.fdbcli import Session
from nodeevictor.drivers.foundationdb.identity import list_time
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.drivers.protocol import DriverError
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError
from nodeevictor.model.progress import Move, Setup
from nodeevictor.model.units import format_names

_PATCH_ATTEMPTS = 8  # each status update by the operator is a conflict too
_KEYS_IN_A_COMMAND = 16  # the command travels in a URL


async def update_removals(
    kube: Kube, path: str, keep: Sequence[Move], drop: Sequence[Move]
) -> None:
    """Lists the groups of `keep` until they are marked, and takes out those of `drop`."""
    for _ in range(_PATCH_ATTEMPTS):
        cluster = await kube.find(path, Cluster)
        if cluster is None:
            return
        wanted = exclusion.removal_list(cluster, keep, drop)
        if wanted == cluster.spec.process_groups_to_remove:
            return
        # A patch replaces the whole list, so it must fail if anyone has written since.
        patch = {
            "metadata": {"resourceVersion": cluster.metadata.resource_version},
            "spec": {"processGroupsToRemove": wanted or None},
        }
        try:
            await kube.patch(path, patch)
        except ConflictError:
            continue
    raise DriverError("someone else keeps changing processGroupsToRemove")


async def read_list(session: Session, lock_prefix: bytes) -> dict[str, int]:
    parse = functools.partial(commands.parse_list, lock_prefix=lock_prefix)
    return await session.ask(commands.read_list(lock_prefix), parse)


async def enter_maintenance(session: Session, lock_prefix: bytes, moves: Sequence[Move]) -> None:
    """Starts or renews maintenance for these storage moves, which share a zone."""
    zone = moves[0].zone or ""
    entries, slot = await read_list(session, lock_prefix), await _read_slot(session)
    if maintenance.has_vanished(moves, slot):
        return  # the next reading finds them void
    if slot.zone is not None and not maintenance.owns(moves, slot, entries):
        raise _taken(slot)

    # The list comes first: an operator that finds it empty ends any maintenance.
    new = {m.member: m for m in moves if m.setup is not Setup.DONE}
    if unlisted := [name for name, move in new.items() if not maintenance.has_entry(move, entries)]:
        if theirs := entries.keys() & unlisted:
            raise DriverError(f"someone else has listed {format_names(theirs)} for maintenance")
        await _write_in_batches(
            session,
            unlisted,
            lambda names: commands.add_to_list(lock_prefix, {n: list_time(new[n]) for n in names}),
        )
        entries = await read_list(session, lock_prefix)
        if not all(maintenance.has_entry(move, entries) for move in new.values()):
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
    session: Session, lock_prefix: bytes, moves: Sequence[Move], remaining: Sequence[Move]
) -> None:
    """Clears these moves' entries, and their zone unless a remaining move relies on it."""
    entries, slot = await read_list(session, lock_prefix), await _read_slot(session)
    # The zone goes first, since after a crash the entries are what shows it to be ours.
    if maintenance.owns(moves, slot, entries) and not maintenance.owns(remaining, slot, entries):
        await session.write(commands.END_MAINTENANCE)
        if (await _read_slot(session)).zone == slot.zone:
            raise DriverError(f"zone {slot.zone} is still under maintenance")
    if ours := [move.member for move in moves if maintenance.has_entry(move, entries)]:
        await _write_in_batches(
            session, ours, functools.partial(commands.drop_from_list, lock_prefix)
        )
        entries = await read_list(session, lock_prefix)
        if any(maintenance.has_entry(move, entries) for move in moves):
            raise DriverError("our entries are still in the operator's maintenance list")


async def _read_slot(session: Session) -> Slot:
    return await session.ask(commands.SHOW_MAINTENANCE, commands.parse_slot)


async def _write_in_batches(
    session: Session, groups: Sequence[str], command: Callable[[Sequence[str]], str]
) -> None:
    for start in range(0, len(groups), _KEYS_IN_A_COMMAND):
        await session.write(command(groups[start : start + _KEYS_IN_A_COMMAND]))


def _taken(slot: Slot) -> DriverError:
    return DriverError(f"someone else has put zone {slot.zone} under maintenance")
