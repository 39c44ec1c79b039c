"""What a move remembers about its group, so that it survives a restart of the daemon."""

import math

from nodeevictor.drivers.common.identity import StoredIdentity
from nodeevictor.drivers.foundationdb.resource import STORAGE, lock_prefix
from nodeevictor.model.drain_state import Move, Strategy


class Identity(StoredIdentity, frozen=True):
    """The state of a process group just before its move began."""

    process_class: str = ""
    storage_ids: tuple[str, ...] = ()
    listed_by_others: bool = False  # it was in processGroupsToRemove before the move
    evacuated: bool = False  # before the move
    lock_key_prefix: str = ""  # the CR's can change while our entry is under the old one
    lock_owner: str = ""  # our name in the lock, if the database reaches beyond the namespace


def uses_the_slot(move: Move) -> bool:
    """Whether the move needs the database's maintenance zone.

    Maintenance protects only storage servers, and the operator drops the entry of any other group.
    """
    return move.strategy is Strategy.MAINTENANCE and Identity.of(move).process_class == STORAGE


def list_prefix(move: Move) -> bytes:
    """Return the key prefix under which the move's entry in the maintenance list is written."""
    return lock_prefix(Identity.of(move).lock_key_prefix)


def list_time(move: Move) -> int:
    """The value of the move's entry in the maintenance list, by which we know it for ours."""
    return math.ceil(move.started_at)
