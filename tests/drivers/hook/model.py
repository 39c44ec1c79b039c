"""A sharded store with a hook sidecar, which offers all three strategies."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodeevictor.kube.client import Json
from nodeevictor.model.holds import Reason
from tests.simulation.cluster import Machine, Pod
from tests.simulation.databases.base import Fate, Setting
from tests.simulation.databases.stateful import Member, Stateful
from tests.simulation.journal import NOTHING_LEFT
from tests.simulation.scenario import DatabasePlan

_THEIRS = "someone-else"
_SHARD_BYTES = 2**30


@dataclass(slots=True)
class _Move:
    member: Member
    strategy: str
    ready_at: float
    lapses_at: float = math.inf
    copied: int = 0
    is_done: bool = False
    is_starved: bool = False


class HookStore(Stateful):
    reading_age = 10

    def __init__(self, plan: DatabasePlan, setting: Setting):
        super().__init__(plan, setting)
        self.floor = self.rng.randint(1, plan.copies - 1)
        self._max_down = plan.copies - self.floor
        self._strategies = ["Maintenance", "Rebuild", *["Exclusion"] * plan.excludes]
        self._exclusions_are_final = self.rng.random() < 0.5
        self._has_leader = self.rng.random() < 0.6
        self._moves: dict[str, _Move] = {}

    def driver_section(self) -> Json:
        return {"hook": {"matchLabels": self.labels, "strategies": self._strategies}}

    def is_needed(self, member: Member) -> bool:
        return not any(move.is_done and move.member is member for move in self._moves.values())

    def tick(self) -> None:
        super().tick()
        for name, move in list(self._moves.items()):
            if self.loop.now >= move.lapses_at:
                del self._moves[name]
            elif move.strategy == "Exclusion" and not move.is_done:
                self._empty(move)

    def answer(self, pod: Pod, path: str, query: Mapping[str, str], order: Json | None) -> Json:
        if not self.is_alive(self.members[pod.name]):
            raise ConnectionRefusedError
        if order is None:
            return self._state(pod, query["nonce"])
        if order["podUid"] != pod.uid:
            raise ValueError("this order is for another pod")
        if path.endswith("prepare"):
            self._prepare(order)
        elif order["id"] == _THEIRS:
            self.journal.fail(NOTHING_LEFT, f"someone else's move in {self.name} was cleared")
        elif move := self._moves.get(order["id"]):
            if self._is_final(move) and not move.is_done:
                raise ValueError("the exclusion cannot be undone")
            del self._moves[order["id"]]
            self.journal.note(f"{self.name} finishes the {move.strategy} of {move.member.name}")
        return {}

    def leftovers(self) -> Iterator[str]:
        return (f"the move {name}" for name in self._moves if name != _THEIRS)

    def is_in_maintenance(self, pod: Pod) -> bool:
        ours = (move for name, move in self._moves.items() if name != _THEIRS)
        return any((m.member.name, m.strategy) == (pod.name, "Maintenance") for m in ours)

    def is_down_for_a_mark(self) -> bool:
        is_pinned = any(m.disk and m.disk.is_pinning for m in self.members.values())
        is_starved = any(move.is_starved for move in self._moves.values())
        return (is_pinned and is_starved) or super().is_down_for_a_mark()

    def leads(self, pod: Pod) -> bool:
        return self._has_leader and self.leader is self.members[pod.name]

    def meddle(self, seconds: float) -> bool:
        member = self.rng.choice(list(self.members.values()))
        self._moves[_THEIRS] = _Move(member, "Maintenance", 0, self.loop.now + seconds)
        return True

    def shortage_without(self, pod: Pod) -> str:
        if len(self.absentees()) >= self._max_down:
            return f"it can spare {self._max_down}, and lacks {', '.join(self.absentees())}"
        return super().shortage_without(pod)

    def can_rebuild(self, healthy: int) -> bool:
        return (
            super().can_rebuild(healthy)
            and healthy >= 2
            and len(self.absentees()) <= self._max_down
        )

    def obstacles(self, machine: Machine, fate: Fate) -> Iterator[Reason]:
        yield from super().obstacles(machine, fate)
        if self.plan.excludes and self.plan.size == self.plan.copies:
            yield from [Reason.NO_CAPACITY] * self.dies_on(machine, fate)

    def _prepare(self, order: Json) -> None:
        member, now = self.members[order["member"]], self.loop.now
        if order["id"] not in self._moves:
            self._moves[order["id"]] = _Move(
                member, order["strategy"], now + self.rng.randint(0, 1)
            )
            self.journal.note(f"{self.name} prepares the {order['strategy']} of {member.name}")
            self.journal.reach(f"a hook's {order['strategy']}")
        self._moves[order["id"]].lapses_at = now + (order["ttlSeconds"] or math.inf)
        successors = (self.members[name] for name in order["successors"])
        if self.leader is member:
            self.leader = next(filter(self.is_healthy, successors), member)

    def _is_final(self, move: _Move) -> bool:
        return self._exclusions_are_final and move.strategy == "Exclusion" and move.copied > 0

    def _empty(self, move: _Move) -> None:
        """The member keeps its shards until every one of them has a new home."""
        leaving = [m.member for m in self._moves.values() if m.strategy == "Exclusion"]
        staying = [m for m in self.members.values() if m not in leaving and self.is_healthy(m)]
        homes = {}
        for shard in sorted(move.member.owns):
            free = [member for member in staying if shard not in member.owns]
            sources = (m for m in self.members.values() if self.is_alive(m) and shard in m.holds)
            if not free or not any(sources):
                move.is_starved = True
                return
            homes[shard] = min(free, key=lambda member: len(member.owns))
        move.copied, move.is_starved = move.copied + 1, False
        if move.copied >= self.plan.copy_seconds or not homes:
            for shard, home in homes.items():
                home.owns.add(shard)
                home.holds.add(shard)
            move.member.owns.clear()
            move.member.holds.clear()
            move.is_done = True
            self.journal.note(f"{move.member.name} is empty")

    def _state(self, pod: Pod, nonce: str) -> Json:
        members = [
            {
                "name": name,
                "state": self._word_on(member),
                "dataBytes": len(member.holds) * _SHARD_BYTES,
            }
            for name, member in self.members.items()
        ]
        needed = sum(member["state"] != "Retired" for member in members)
        leader = self.leader if self._has_leader else None
        return {
            "version": 1,
            "nonce": nonce,
            "pod": pod.name,
            "podUid": pod.uid,
            "ageSeconds": 0,
            "database": self.name,
            "strategies": self._strategies,
            "maxDown": min(self._max_down, needed - 1),
            "minMembers": self.plan.copies,
            "leader": leader.name if leader and self.is_needed(leader) else None,
            "members": members,
            "moves": [self._listing(name, move) for name, move in self._moves.items()],
        }

    def _word_on(self, member: Member) -> str:
        if not self.is_needed(member):
            return "Retired"
        return "Up" if self.is_healthy(member) else "Down"

    def _listing(self, name: str, move: _Move) -> Json:
        listing: Json = {"id": name, "member": move.member.name, "strategy": move.strategy}
        if move.strategy != "Exclusion":
            return listing | {"ready": self.loop.now >= move.ready_at}
        share = max(0, 1 - move.copied / self.plan.copy_seconds)
        left = int(len(move.member.owns) * _SHARD_BYTES * share)
        return listing | {"ready": move.is_done, "final": self._is_final(move), "bytesLeft": left}


KINDS = {"hook": HookStore}
CONTRACT_PLAN = {"kind": "hook"}
