"""The lock by which daemons in different Kubernetes clusters take turns with one database. Pure.

fdbcli has no compare-and-set. So a daemon first writes a key of its own, and then reads all the
keys: of two that do so at once, at least one sees the other and gives way. Each key holds the time
at which it lapses, so that a daemon that is lost holds nobody for long.
"""

from collections.abc import Iterable, Mapping, Sequence

from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.drivers.foundationdb.status import Status
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason

PREFIX = b"\xff\x02/io.nodeevictor"
PERIOD = 600
_RENEW_BELOW = 420
_LEAST_FOR_AN_EVICTION = 180  # far more than two clusters' clocks should differ by

Keys = Mapping[str, int]  # by owner: when it lapses


def name_of(cluster: Cluster) -> str:
    """Return the name under which this cluster's daemon takes the lock."""
    return f"{cluster.metadata.name}.{cluster.metadata.uid}"


def is_shared(status: Status, clusters: Iterable[Cluster]) -> bool:
    """Whether the database has a process that none of these FoundationDBClusters accounts for."""
    known = {group.id for cluster in clusters for group in cluster.status.process_groups}
    processes = (status.cluster.processes or {}).values()
    return any(each.locality and each.locality.instance_id not in known for each in processes)


def owner_of(move: Move) -> str:
    """Return the name under which the move takes the lock, or an empty string if it needs none."""
    return Identity.of(move).lock_owner if move.zone is not None else ""


def awaiting(moves: Iterable[Move]) -> list[Move]:
    """Return the moves that need the lock, since they have yet to take effect.

    Once a move has taken effect, the database itself shows it to every daemon.
    """
    return [
        move
        for move in moves
        if owner_of(move) and move.is_active
        if not (move.strategy is Strategy.EXCLUSION and move.prepare_state is PrepareState.DONE)
    ]


def rival(moves: Sequence[Move], keys: Keys, own: str, now: float) -> Hold | None:
    """Return a hold if another daemon has the lock.

    Once we have won the lock, another key can only be that of a daemon that is giving way. Only a
    move that renews our key shows that we won it, since any other may have outlasted its own.
    """
    if keys.get(own, 0) > now and any(
        m.prepare_state is PrepareState.DONE for m in awaiting(moves)
    ):
        return None
    others = {owner: at for owner, at in keys.items() if owner != own and at > now}
    if not others:
        return None
    name = plain(min(others).rpartition(".")[0])
    cause = f"the nodeevictor that guards {name}, of the same database, is draining a zone"
    return Hold(Reason.OTHER_ZONE_OPEN, cause, until=max(others.values()))


def held_by_others(moves: Sequence[Move], raw_status: RawStatus) -> Hold | None:
    """Return a hold if this reading shows that another daemon has the lock."""
    return rival(moves, raw_status.locks, name_of(raw_status.cluster), raw_status.ended_at)


def needs_taking(moves: Sequence[Move], raw_status: RawStatus) -> bool:
    """Whether the lock must be taken or renewed for these moves."""
    return any(_lacks(move, raw_status, _RENEW_BELOW) for move in awaiting(moves))


def unconfirmed(move: Move, raw_status: RawStatus) -> Hold | None:
    """Return a hold until a reading shows the move's lock, with time left for an eviction."""
    if awaiting([move]) and _lacks(move, raw_status, _LEAST_FOR_AN_EVICTION):
        cause = f"the database's lock is being taken for zone {move.zone}"
        return Hold(
            Reason.ENTERING_MAINTENANCE, cause, "The pod goes once nodeevictor has the lock"
        )
    return None


def _lacks(move: Move, raw_status: RawStatus, seconds: float) -> bool:
    left = raw_status.locks.get(owner_of(move), 0) - raw_status.ended_at
    return move.prepare_state is not PrepareState.DONE or left < seconds
