"""Signs on nodes that no drain follows, and the check that they take nothing down. Promise 6."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodeevictor.kube.client import Json
from nodeevictor.model.units import parse_duration
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import Machine
from tests.simulation.databases.base import Database
from tests.simulation.drainers import Drainer
from tests.simulation.journal import NO_HARM

if TYPE_CHECKING:
    from tests.simulation.world import World

UNHARMED = "signs with no drainer left every member up"
MARK_IS_REQUEST = "under gate: Budget, a mark was taken for a drain"
_UNKNOWN_TAINT = "example.com/unknown"
_DEFAULT_MARK_DELAY = "5m"
_ACTS_WITHIN = 45  # seconds from when a mark is due
_BACK_WITHIN = 75  # the slowest copy takes 25 s for each shard
_SLOWER_BY_KIND = {"foundationdb": 4, "ceph": 2, "cassandra": 2}


class SignSetter(Drainer):
    """Someone who marks nodes, or asks for single pods, and never drains."""

    @property
    def asks(self) -> bool:
        """Whether a pod was asked for in so many words, so that its restart was meant."""
        return self.profile.fate.evacuates or self.profile.restarts_pods

    def set_signs(self) -> None:
        profile = self.profile
        for machine in self.waiting:
            if profile.notice:
                self._journal.note(f"a notice on {machine.name}")
                self._set_notice(machine, is_on=True)
            if profile.sets_unknown_taint:
                self._journal.note(f"an unknown taint on {machine.name}")
                self._cluster.set_taint(machine, _UNKNOWN_TAINT, "NoSchedule")
            if profile.cordons or profile.taint or profile.fate.evacuates:
                self._mark(machine)

    async def run(self) -> None:
        if self.profile.restarts_pods:
            await asyncio.sleep(self.plan.starts_after)
            await self._restart_pods()

    def clear_signs(self) -> None:
        for machine in self.waiting:
            self.unmark(machine)
            self._cluster.set_taint(machine, _UNKNOWN_TAINT, None)
            if self.profile.notice:
                self._set_notice(machine, is_on=False)
        self.waiting.clear()


class HarmCheck:
    """No fault strikes a database in these seeds, so a member that is down is the guard's doing."""

    def __init__(self, world: "World", setters: Sequence[SignSetter]):
        self._world, self._setters = world, setters
        self._journal, self._loop = world.journal, world.loop
        self._slowness = max(_SLOWER_BY_KIND.get(d.kind, 1) for d in world.scenario.databases)
        self._asked: set[Machine] = {m for each in setters if each.asks for m in each.waiting}
        self._excused: set[Database] = set()
        self._down_since: dict[str, float] = {}
        world.api.on_write.append(self._written)

    async def check(self, faults: asyncio.Task[None]) -> None:
        """Sets the signs, and clears them once the daemon has done all that they make it do."""
        world, loop = self._world, self._loop
        for setter in self._setters:
            setter.set_signs()
        tasks = [faults, *(self._journal.watch(loop.spawn(each.run())) for each in self._setters)]
        due_at = loop.now + self._longest_mark_delay()
        await asyncio.gather(*tasks)
        await world.until(lambda: loop.now > world.invariants.troubled_until)
        while loop.now < due_at + _ACTS_WITHIN * self._slowness or self._down_since:
            await asyncio.sleep(1)
            world.progressed()
            self._look()
            if self._down_since:  # another member may follow this one
                due_at = max(due_at, loop.now - _ACTS_WITHIN * self._slowness / 2)
        self._journal.reach(UNHARMED)
        for setter in self._setters:
            setter.clear_signs()

    def _longest_mark_delay(self) -> float:
        if not any(each.profile.waits_for_mark_delay for each in self._setters):
            return 0
        policies = (each.policy for each in self._world.scenario.databases)
        delays = {policy.get("markDelay", _DEFAULT_MARK_DELAY) for policy in policies} - {"Never"}
        return max(map(parse_duration, delays), default=0)

    def _look(self) -> None:
        now = self._loop.now
        databases = [each for each in self._world.databases.values() if each not in self._excused]
        down = sorted(member for each in databases for member in each.members_down())
        self._down_since = {member: self._down_since.get(member, now) for member in down}
        for member, since in self._down_since.items():
            if now - since > _BACK_WITHIN * self._slowness:
                detail = f"{member} has been down for {now - since:.0f} s, and nobody drains"
                self._journal.fail(NO_HARM, detail)

    def _written(self, caller: Caller, target: Target, old: Json | None, new: Json | None) -> None:
        database = self._world.databases.get(target.namespace)
        if database and caller.daemon and target.kind == "pods" and old and new is None:
            self._evicted(database, target.name)

    def _evicted(self, database: Database, name: str) -> None:
        pod = self._world.cluster.pods[database.name, name]
        if pod.is_anchor or pod.machine is None:
            return
        is_marked = pod.machine.marked_since is not None and pod.machine not in self._asked
        if is_marked and not database.uses_webhook:  # no PDB tells whether anyone has asked
            self._excused.add(database)
            self._journal.excuse(MARK_IS_REQUEST, name)
            return
        if not database.serves(pod):
            return
        self._journal.reach("a member moved with no drainer at work")
        is_last = not any(database.serves(each) for each in database.pods() if each is not pod)
        # On a node with no sign it can only be a restart, which a descheduler has asked for.
        has_sign = pod.machine.marked_since is not None or pod.machine.is_noticed
        if is_last and has_sign and pod.machine not in self._asked:
            self._journal.fail(
                NO_HARM, f"a mark alone took down {name}, the last member that served"
            )
