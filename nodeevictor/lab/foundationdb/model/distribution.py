"""The data distributor: declares storage servers failed, and moves shards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nodeevictor.lab.foundationdb.model.parts import Disk, Shard, StorageServer
from nodeevictor.lab.foundationdb.redundancy import Redundancy

FAILURE_REACTION = 60
IGNORE_FAILURES = "IgnoreSSFailures"
RESERVE = 0.05
REBALANCE, UNHEALTHY_TEAM = 120, 700
_PRIORITY_BY_COPIES_LEFT = {0: 809, 1: 800, 2: 709}
_PUBLISH_INTERVAL = 5
_TOLERATED_IMBALANCE = 2  # shards


@dataclass(frozen=True, slots=True)
class Report:
    """What status says of the data, which is up to five seconds old."""

    priority: int
    copies_left: int
    unhealthy_servers: int = 0
    bytes_to_move: int = 0


@dataclass(slots=True)
class _Move:
    shard: Shard
    target: StorageServer
    relieves: StorageServer | None = None
    copied: float = 0


class Distributor:
    def __init__(self, mode: Redundancy, shards: list[Shard], copy_rate: float):
        self.shards = shards
        self.servers: list[StorageServer] = []
        self.copy_rate = copy_rate
        """Bytes a fast second, for the whole cluster."""
        self.bytes_copied = 0
        self.is_enabled = True
        self.healthy_zone: str | None = None
        """The one maintenance slot."""
        self.report = Report(0, mode.storage_copies)
        self._mode = mode
        self._move: _Move | None = None
        self._published_at = 0.0

    def fill(self) -> None:
        """Places the data of a database that has long been at rest."""
        while move := self._next_move():
            self._finish(move)
        self.bytes_copied = 0
        self.publish()

    def set_healthy_zone(self, zone: str | None, now: float) -> None:
        if zone != self.healthy_zone:
            self.healthy_zone = zone
            for server in self.servers:
                server.last_excused = now

    def step(self, now: float, seconds: float) -> None:
        self._judge_failures(now)
        if self.is_enabled:
            self._copy(self.copy_rate * seconds)
            load = self.load()
            self.servers = [s for s in self.servers if load[s] or _is_wanted(s)]
        if now - self._published_at >= _PUBLISH_INTERVAL:
            self._published_at = now
            self.publish()

    def load(self) -> Counter[StorageServer]:
        held: Counter[StorageServer] = Counter()
        for shard in self.shards:
            for holder in shard.holders:
                held[holder] += shard.size
        return held

    def disk_use(self) -> Counter[Disk]:
        used: Counter[Disk] = Counter()
        for server, size in self.load().items():
            used[server.process.disk] += size
        return used

    def publish(self) -> None:
        load = self.load()
        for server in self.servers:
            server.published_bytes = load[server]
        needy = [shard for shard in self.shards if self._priority(shard)]
        moving = needy or ([self._move.shard] if self._move else [])
        self.report = Report(
            priority=max((self._priority(shard) or REBALANCE for shard in moving), default=0),
            copies_left=min(map(self._copies_left, self.shards)),
            unhealthy_servers=sum(not _is_wanted(server) for server in self.servers),
            bytes_to_move=sum(shard.size for shard in moving),
        )

    def _judge_failures(self, now: float) -> None:
        for server in self.servers:
            if server.is_up or self.healthy_zone in (server.process.server.zone, IGNORE_FAILURES):
                server.is_failed, server.last_excused = False, now
            elif not server.is_failed and now - server.last_excused >= FAILURE_REACTION:
                server.is_failed = True
                self.set_healthy_zone(None, now)

    def _copy(self, allowance: float) -> None:
        while allowance > 0:
            if not (self._move and self._is_still_useful(self._move)):
                self._move = self._next_move()
            if not (move := self._move):
                return
            needed = move.shard.size - move.copied
            move.copied += allowance
            allowance -= needed
            if allowance >= 0:
                self._finish(move)
                self._move = None

    def _is_still_useful(self, move: _Move) -> bool:
        return (
            move.target.is_up
            and _is_wanted(move.target)
            and move.shard.is_readable
            and bool(move.relieves or self._priority(move.shard))
        )

    def _finish(self, move: _Move) -> None:
        self.bytes_copied += move.shard.size
        move.shard.holders = [h for h in move.shard.holders if h is not move.relieves]
        move.shard.holders.append(move.target)
        self._drop_surplus(move.shard)

    def _drop_surplus(self, shard: Shard) -> None:
        team = list(self._team(shard).values())
        if len(team) >= self._mode.storage_copies:
            shard.holders = team[: self._mode.storage_copies]

    def _next_move(self) -> _Move | None:
        for shard in self.shards:
            if len(shard.holders) > self._mode.storage_copies:
                self._drop_surplus(shard)
        load, used = self.load(), self.disk_use()
        usable = sorted(
            (s for s in self.servers if s.is_up and _is_wanted(s)), key=lambda s: load[s]
        )

        def targets(shard: Shard, leaving: StorageServer | None = None) -> Iterator[StorageServer]:
            taken = {place for place, held in self._team(shard).items() if held is not leaving}
            for server in usable:
                disk = server.process.disk
                fits = used[disk] + shard.size <= disk.capacity * (1 - RESERVE)
                if fits and server not in shard.holders and self._place(server) not in taken:
                    yield server

        needy = sorted(filter(self._priority, self.shards), key=self._priority, reverse=True)
        for shard in needy:
            if shard.is_readable or not shard.holders:
                for target in targets(shard):
                    return _Move(shard, target)
        if needy or not usable:
            return None
        fullest = usable[-1]
        for shard in self.shards:
            if fullest in shard.holders:
                emptiest = next(targets(shard, fullest), fullest)
                if load[fullest] - load[emptiest] > _TOLERATED_IMBALANCE * shard.size:
                    return _Move(shard, emptiest, relieves=fullest)
        return None

    def _priority(self, shard: Shard) -> int:
        if len(self._team(shard)) >= self._mode.storage_copies:
            return 0
        left = self._copies_left(shard)
        return (
            _PRIORITY_BY_COPIES_LEFT[left] if left < self._mode.storage_copies else UNHEALTHY_TEAM
        )

    def _copies_left(self, shard: Shard) -> int:
        """As believed: a dead server counts until it is declared failed."""
        return min(self._mode.storage_copies, sum(not h.is_failed for h in shard.holders))

    def _team(self, shard: Shard) -> dict[str, StorageServer]:
        return {self._place(holder): holder for holder in shard.holders if _is_wanted(holder)}

    def _place(self, server: StorageServer) -> str:
        return server.process.server.locality[self._mode.apart_by]


def _is_wanted(server: StorageServer) -> bool:
    return not server.is_failed and not server.is_excluded
