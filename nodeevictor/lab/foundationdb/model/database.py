"""The modelled database. It has no task: `catch_up` replays the time since it was last asked."""

import math
from dataclasses import dataclass

from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.model.distribution import IGNORE_FAILURES, Distributor
from nodeevictor.lab.foundationdb.model.parts import Disk, Process, Shard, StorageServer
from nodeevictor.lab.foundationdb.model.transactions import TransactionSystem
from nodeevictor.lab.foundationdb.redundancy import Redundancy
from nodeevictor.lab.foundationdb.servers import Server

JOIN_DELAY = 4
_RECRUIT_DELAY = 5
_LINGER = 8
# It starts as a database that has run for a while, so that nobody waits out its first recovery.
_AGE_AT_START = 600


@dataclass(frozen=True, slots=True)
class Data:
    shards: int = 64
    shard_bytes: int = 256 * 2**20
    copy_rate: float = 100 * 2**20
    """Bytes a fast second."""
    step: float = 1.0
    """The fast seconds by which the model's time moves."""


class Database:
    """Shard 0 holds the system's keys, without which nothing works."""

    mode: Redundancy
    distributor: Distributor
    transactions: TransactionSystem

    def __init__(self, clock: Clock, data: Data):
        self.clock = clock
        self.now = 0.0
        self.connection_string = ""
        self.is_configured = False
        self.is_locked = False
        self.processes: list[Process] = []
        """Those that run, and those that the cluster has yet to notice are gone."""
        self.exclusions: set[str] = set()
        self.keys: dict[bytes, bytes] = {}
        self.maintenance_ends = math.inf
        """Real Unix time."""
        self.data_lag: dict[str, float] = {}
        """Seconds by which a group's storage servers say that they are behind."""
        self.most_zones_down = 0
        self._data = data
        self._origin = clock.now()

    def start_process(self, server: Server, disk: Disk) -> Process:
        self.catch_up()
        joins_at = self.now + JOIN_DELAY
        process = Process(server, disk, self.clock.now(), joins_at)
        process.recruitable_at = joins_at + _RECRUIT_DELAY
        self.processes.append(process)
        if self.is_configured:
            for role in (*self.distributor.servers, *self.transactions.logs):
                role.resume_on(process)
        return process

    def stop_process(self, process: Process) -> None:
        self.catch_up()
        process.stopped_at = self.now
        if self.is_configured:
            self.transactions.lose(process, self.now)
            self.most_zones_down = max(self.most_zones_down, len(self.zones_down))

    def configure(self, mode: Redundancy) -> None:
        self.mode = mode
        for process in self.processes:
            process.joins_at = self.now
        workers = self._workers()
        shards = [Shard(self._data.shard_bytes) for _ in range(self._data.shards)]
        self.distributor = Distributor(mode, shards, self._data.copy_rate)
        self.distributor.servers = [
            StorageServer("storage", worker, last_excused=self.now)
            for worker in workers
            if worker.server.process_class == "storage"
        ]
        self.distributor.fill()
        self.transactions = TransactionSystem(mode, workers, self.now - _AGE_AT_START)
        self.is_configured = True

    def catch_up(self) -> None:
        target = self.clock.age(self._origin)
        while target - self.now >= self._data.step:
            self.now += self._data.step
            self._step()

    @property
    def coordinators(self) -> list[str]:
        return self.connection_string.partition("@")[2].split(",")

    def running_at(self, address: str) -> Process | None:
        return next(
            (p for p in self.processes if p.is_running and p.server.address == address), None
        )

    @property
    def has_quorum(self) -> bool:
        reachable = sum(self.running_at(address) is not None for address in self.coordinators)
        return reachable > len(self.coordinators) / 2

    @property
    def is_available(self) -> bool:
        return (
            self.is_configured
            and self.has_quorum
            and not self.transactions.is_recovering
            and self.distributor.shards[0].is_readable
        )

    @property
    def zones_down(self) -> set[str]:
        """Zones with a copy of a shard, or a current log, that is still counted on and is out."""
        holders = {holder for shard in self.distributor.shards for holder in shard.holders}
        roles = (*holders, *self.transactions.generations[0].logs)
        return {role.process.server.zone for role in roles if not role.is_up}

    @property
    def maintenance_zone(self) -> str | None:
        zone = self.distributor.healthy_zone
        return None if zone == IGNORE_FAILURES else zone

    def set_maintenance(self, zone: str | None, real_seconds: float = math.inf) -> None:
        self.distributor.set_healthy_zone(zone, self.now)
        self.maintenance_ends = self.clock.now() + real_seconds

    def is_excluded(self, server: Server) -> bool:
        return bool(self.exclusions) and not self.exclusions.isdisjoint(names_of(server))

    def _workers(self) -> list[Process]:
        return [
            process
            for process in self.processes
            if process.is_running
            and process.joins_at <= self.now
            and not self.is_excluded(process.server)
        ]

    def _step(self) -> None:
        self.processes = [
            p for p in self.processes if p.stopped_at is None or self.now - p.stopped_at < _LINGER
        ]
        if not self.is_configured:
            return
        if self._origin + self.now / self.clock.speed >= self.maintenance_ends:
            self.set_maintenance(None)
        workers = self._workers()
        self.transactions.step(self.now, workers, has_quorum=self.has_quorum)
        if self.is_available:
            for server in self.distributor.servers:
                server.is_excluded = self.is_excluded(server.process.server)
            self.distributor.step(self.now, self._data.step)
            self._recruit_storage(workers)

    def _recruit_storage(self, workers: list[Process]) -> None:
        """Never at an address that the list of servers still has, even for a wiped disk."""
        taken = {server.process.server.address for server in self.distributor.servers}
        for worker in workers:
            if worker.server.address in taken:
                worker.recruitable_at = self.now + _RECRUIT_DELAY
            elif worker.server.process_class == "storage" and worker.recruitable_at <= self.now:
                recruit = StorageServer("storage", worker, last_excused=self.now)
                self.distributor.servers.append(recruit)


def names_of(server: Server) -> set[str]:
    """Every way in which `exclude` can name it."""
    address = server.address.removesuffix(":tls")
    localities = {f"locality_{key}:{value}" for key, value in server.locality.items()}
    return {address, address.partition(":")[0], *localities}
