"""Disks, processes and roles. Instants are on the model's own timeline, in fast seconds."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from nodeevictor.lab.foundationdb.servers import Server

GIB = 2**30


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False, slots=True)
class Disk:
    """A pod's volume, which its processes share."""

    capacity: int = 100 * GIB
    exists: Callable[[], bool] = lambda: True


@dataclass(eq=False, slots=True)
class Process:
    """One run of an fdbserver."""

    server: Server
    disk: Disk
    start_time: float
    """Real Unix time."""
    joins_at: float
    stopped_at: float | None = None
    recruitable_at: float = 0
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def is_running(self) -> bool:
        return self.stopped_at is None


@dataclass(eq=False, slots=True)
class Role:
    name: str
    process: Process
    """The last one to have served it."""
    id: str = field(default_factory=new_id)

    @property
    def is_up(self) -> bool:
        return self.process.is_running

    def resume_on(self, process: Process) -> bool:
        """A role lives in its files: whichever process opens them takes it over."""
        last = self.process
        if (last.disk, last.server.number) != (process.disk, process.server.number):
            return False
        self.process = process
        return True


@dataclass(eq=False, slots=True)
class StorageServer(Role):
    last_excused: float = 0
    """When it was last up, or its failure timer was last restarted."""
    is_failed: bool = False
    is_excluded: bool = False
    published_bytes: int = 0


@dataclass(eq=False, slots=True)
class Shard:
    size: int
    holders: list[StorageServer] = field(default_factory=list)

    @property
    def copies(self) -> int:
        """On disks that still exist, whatever the database believes."""
        return sum(holder.process.disk.exists() for holder in self.holders)

    @property
    def is_readable(self) -> bool:
        return any(holder.is_up for holder in self.holders)
