"""The model's true state, its maps, and the manager's late view of it. One `tick` is a second."""

import zlib
from dataclasses import dataclass, field

SIZE, MIN_SIZE = 3, 2
GROUP_KB = 2**18
WEIGHT = 0x1D1A3
STATISTICS_PERIOD = 5
_OUT_AFTER = 20


@dataclass(eq=False, slots=True, kw_only=True)
class Server:
    is_alive: bool = False
    is_up: bool = False  # in the OSD map, or in the quorum
    noticed_at: int = 0  # when `is_up` will follow a stop
    down_since: int = 0


@dataclass(eq=False, slots=True, kw_only=True)
class Osd(Server):
    number: int
    uuid: str
    zone: str
    host: str
    holds: set[int] = field(default_factory=set)
    weight: int = 0
    kb: int = 100 * GROUP_KB
    is_in: bool = True
    was_put_out: bool = False  # by Ceph itself, which takes it back when it starts
    up_from: int = 0
    behind_until: int = 0
    flags: set[str] = field(default_factory=set)
    is_frozen: bool = False
    reports: int = 0


@dataclass(frozen=True, slots=True)
class GroupState:
    state: str
    up: tuple[int, ...]
    acting: tuple[int, ...]


class Model:
    def __init__(self, *, domain: str, groups: int = 6, copy_seconds: int = 4):
        self.domain = domain  # "zone" or "host"
        self.osds: dict[int, Osd] = {}
        self.monitors: dict[str, Server] = {}
        self.groups = [GroupState("unknown", (), ())] * groups
        self.size, self.min_size = SIZE, MIN_SIZE
        self.flags: set[str] = set()
        self.bucket_flags: dict[str, set[str]] = {}
        self.now = self.epoch = self.crush_version = self.election = 1
        self.has_manager = True
        self.known_groups = list(self.groups)  # the manager's, as are the next
        self.known_osds: dict[int, dict[str, int]] = {}
        self.stale_until = 0  # no report reaches the manager before then
        self.copy_seconds = copy_seconds
        self._copied = [0] * groups
        self._is_founded = False
        self._uuids = 0
        self._targets: tuple[object, list[list[Osd]]] = (None, [])

    @property
    def has_quorum(self) -> bool:
        return 2 * sum(each.is_alive for each in self.monitors.values()) > len(self.monitors)

    @property
    def is_clean(self) -> bool:
        return all(group.state == "active+clean" for group in self.groups)

    def domain_of(self, osd: Osd) -> str:
        return osd.zone if self.domain == "zone" else osd.host

    def add_osd(self, zone: str, host: str) -> Osd:
        """It takes the lowest free number, even a purged OSD's."""
        number = min(set(range(len(self.osds) + 1)) - self.osds.keys())
        self._uuids += 1
        self.osds[number] = Osd(number=number, uuid=f"uuid-{self._uuids}", zone=zone, host=host)
        return self.osds[number]

    def purge(self, osd: Osd) -> None:
        del self.osds[osd.number]
        self.known_osds.pop(osd.number, None)
        self.crush_version += 1

    def reweight(self, osd: Osd, weight: int) -> None:
        osd.weight = weight
        self.crush_version += 1
        self.place()

    def start(self, server: Server, *, behind_for: int = 0) -> None:
        server.is_alive, server.is_up = True, False  # it is let in by the next tick
        if isinstance(server, Osd):
            server.behind_until = self.now + 1 + behind_for

    def stop(self, server: Server, *, noticed_in: int = 1) -> None:
        if server.is_alive:
            server.is_alive, server.noticed_at = False, self.now + noticed_in

    def tick(self) -> None:
        self.now += 1
        if not self.has_quorum:
            return
        for server in (*self.monitors.values(), *self.osds.values()):
            self._follow(server)
        self.place(copies=True)
        if self.now % STATISTICS_PERIOD == 0 and self.now >= self.stale_until:
            self._report()

    def place(self, *, copies: bool = False) -> None:
        for number, targets in enumerate(self._placement()):
            if not self._is_founded and len(targets) == self.size:
                for osd in targets:
                    osd.holds.add(number)
            self.groups[number] = self._advance(number, targets, copies)
        self._is_founded |= self.is_clean

    def has_noout(self, osd: Osd) -> bool:
        above = (self.bucket_flags.get(name, ()) for name in (osd.host, osd.zone))
        return any("noout" in flags for flags in (self.flags, osd.flags, *above))

    def _follow(self, server: Server) -> None:
        if server.is_alive != server.is_up and (server.is_alive or self.now >= server.noticed_at):
            server.is_up, server.down_since = server.is_alive, self.now
            self.epoch += 1
            if not isinstance(server, Osd):
                self.election += 2
            elif server.is_up:
                if not server.up_from:
                    self.reweight(server, WEIGHT)
                server.up_from = self.epoch
                server.is_in, server.was_put_out = server.is_in or server.was_put_out, False
        if not isinstance(server, Osd) or server.is_up or not server.is_in:
            return
        if self.now - server.down_since > _OUT_AFTER and not self.has_noout(server):
            server.is_in, server.was_put_out = False, True

    def _placement(self) -> list[list[Osd]]:
        """As CRUSH: by a hash of the group and the candidate, one OSD from each domain."""
        eligible = [osd for osd in self.osds.values() if osd.weight and osd.is_in]
        if self._targets[0] != eligible:
            placement = []
            for group in range(len(self.groups)):
                chosen: dict[str, Osd] = {}
                draws = {o: zlib.crc32(f"{o.number * 7919 + group}".encode() * 3) for o in eligible}
                for osd in sorted(eligible, key=draws.__getitem__):
                    chosen.setdefault(self.domain_of(osd), osd)
                placement.append(list(chosen.values())[: self.size])
            self._targets = eligible, placement
        return self._targets[1]

    def _advance(self, group: int, targets: list[Osd], copies: bool) -> GroupState:
        up = [osd for osd in targets if osd.is_up]
        holders = [osd for osd in self.osds.values() if osd.is_up and group in osd.holds]
        lacking = [osd for osd in up if osd not in holders]
        is_moving = self.flags.isdisjoint(("nobackfill", "norebalance", "norecover"))
        if not lacking:
            self._copied[group] = 0
        elif copies and is_moving and any(osd.is_alive for osd in holders):
            self._copied[group] += 1
            if self._copied[group] >= self.copy_seconds:
                for osd in lacking:
                    osd.holds.update([group] if osd.is_alive else ())
                return self._advance(group, targets, False)

        acting = sorted(holders, key=lambda osd: osd not in up)[: self.size]
        words = ["active" if len(acting) >= self.min_size else "peered" if acting else "down"]
        if len(acting) < self.size:
            words += ["undersized", "degraded"]
        if lacking:
            words += ["remapped", "backfilling" if is_moving else "backfill_wait"]
        elif any(self.now < osd.behind_until for osd in acting):
            words += ["recovering"]
        elif len(acting) == self.size:
            words += ["clean"] if len(up) == self.size else ["clean", "remapped"]
        if words == ["active", "clean"] and all(osd.is_alive for osd in up):
            for osd in self.osds.values():
                if osd not in up:
                    osd.holds.discard(group)
        numbers = (tuple(osd.number for osd in each) for each in (up, acting))
        return GroupState("+".join(words), *numbers)

    def _report(self) -> None:
        speaking = {n for n, osd in self.osds.items() if osd.is_alive and not osd.is_frozen}
        for number, group in enumerate(self.groups):
            if not group.acting or not speaking.isdisjoint(group.acting):
                self.known_groups[number] = group
        for osd in self.osds.values():
            if osd.number in speaking and osd.is_up:
                osd.reports += 1
                used = len(osd.holds) * GROUP_KB * osd.is_in  # the manager blanks one that is out
                self.known_osds[osd.number] = {
                    "osd": osd.number,
                    "up_from": osd.up_from * osd.is_in,
                    "seq": (osd.up_from << 32) + osd.reports,
                    "num_pgs": len(osd.holds) * osd.is_in,
                    "kb": osd.kb * osd.is_in,
                    "kb_used": used,
                    "kb_used_data": used,
                }
