"""The faults. Each strikes at a drawn time, or a few steps after one of the daemon's writes."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from nodeevictor.cluster import lease
from nodeevictor.model import names
from tests.simulation import budgets
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import CLAIMS, Machine, Pod
from tests.simulation.databases.base import Database
from tests.simulation.invariants import ROLLOUT
from tests.simulation.loop import current_process
from tests.simulation.replica import NAMESPACE, Replica, settings_for
from tests.simulation.scenario import Volume

if TYPE_CHECKING:
    from tests.simulation.world import World

_WATCHED = ("nodes", "nodes", "pods", "pods", "drainpolicies", budgets.KIND, CLAIMS, "leases")
_AMBUSHES = ("status", "pods", "pods", "eviction", "order", budgets.KIND, CLAIMS, "nodes")
_AMBUSH_LAPSES = 12
_WATCH_RECOVERS = 40  # a silent watch is replaced this long after it began, at the latest
_TAKEOVER = 20


class Faults:
    """Each fault is a coroutine, which mends what it has broken before it ends."""

    def __init__(self, world: "World"):
        self._world = world
        self._rng, self._loop, self._journal = world.rng, world.loop, world.journal
        self._cluster, self._fleet, self._invariants = world.cluster, world.fleet, world.invariants
        self._ambushes: list[tuple[str, Callable[[], None]]] = []
        self._standing_down = False
        self._kinds: dict[Callable[[], Awaitable[None]], int] = {
            self._kill: 8,
            self._freeze: 6,
            self._cut_off: 3,
            self._second_leader: 3,
            self._late_events: 5,
            self._lost_events: 4,
            self._lying_writes: 6,
            self._slow_calls: 4,
            self._bad_readings: 6,
            self._lose_node: 5,
            self._crash_member: 5,
            self._restart_pod: 6,
            self._uncordon: 6,
            self._pause: 4,
            self._revert: 4,
            self._meddle: 2,
            self._force_release: 1,
            self._delete_policy: 2,
            self._observe_only: 2,
            self._uninstall: 1,
        }

    async def run(self) -> None:
        self._fleet.on_send = self._sending
        scenario, rng = self._world.scenario, self._rng
        is_slow = any(each.kind == "foundationdb" for each in scenario.databases)
        kinds = rng.choices(list(self._kinds), list(self._kinds.values()), k=scenario.faults)
        if scenario.only_faults:
            kinds = [getattr(self, f"_{rng.choice(scenario.only_faults)}") for _ in kinds]
        await asyncio.sleep(rng.choice((0, 2, 6)))
        async with asyncio.TaskGroup() as tasks:
            if scenario.has_rollout:
                tasks.create_task(self._strike(self._rollout))
            for kind in kinds:
                # Short gaps, since it takes several faults at once to get past two locks.
                await asyncio.sleep(rng.uniform(0, rng.choice((1, 1, 4, 40 if is_slow else 10))))
                if self._world.is_drained:
                    break
                tasks.create_task(self._strike(kind))

    async def _strike(self, kind: Callable[[], Awaitable[None]]) -> None:
        if self._rng.random() < 0.6:
            moment = asyncio.Event()
            self._ambushes.append((self._rng.choice(_AMBUSHES), moment.set))
            self._loop.after(_AMBUSH_LAPSES, moment.set)
            await moment.wait()
        if not self._world.is_drained:
            await kind()

    def _sending(self, what: str) -> None:
        process = current_process()
        for ambush in [each for each in self._ambushes if each[0] == what]:
            assert process
            self._ambushes.remove(ambush)
            process.traps.extend([None] * self._rng.choice((0, 0, 1, 2, 3, 5, 9)))
            process.traps.append(ambush[1])

    def _count(self, fault: str, detail: str = "") -> None:
        self._journal.faults[fault] += 1
        self._journal.note(f"FAULT: {fault} {detail}".strip())

    def _victim(self) -> Replica | None:
        running = [replica for replica in self._fleet.replicas if replica.is_running]
        if self._fleet.leader and self._rng.random() < 0.8:
            return self._fleet.leader
        return self._rng.choice(running) if running else None

    def _database(self) -> Database:
        return self._rng.choice(list(self._world.databases.values()))

    def _member(self) -> tuple[Database, Pod | None]:
        database = self._database()
        running = [pod for pod in database.pods() if pod.is_running]
        marked = [pod for pod in running if pod.machine and pod.machine.marked_since is not None]
        running = marked if marked and self._rng.random() < 0.4 else running
        return database, self._rng.choice(running) if running else None

    async def _kill(self) -> None:
        if replica := self._victim():
            self._count("daemon killed", replica.name)
            self._fleet.kill(replica)
            away = self._rng.choice((0.1, 1, 1, 8))
            self._invariants.trouble(away + _TAKEOVER)
            await asyncio.sleep(away)
            self._fleet.start(replica.seat if self._rng.random() < 0.8 else None)

    async def _freeze(self) -> None:
        if replica := self._victim():
            seconds = self._rng.choice((2, 7, 12, 25))
            self._count("daemon frozen", f"{replica.name} for {seconds} s")
            replica.is_frozen = True
            self._invariants.trouble(seconds + _TAKEOVER)
            await asyncio.sleep(seconds)
            self._journal.note(f"{replica.name} thaws")
            self._loop.thaw(replica)

    async def _on_link(self, fault: str, field: str, after_effects: float) -> None:
        if replica := self._victim():
            seconds = self._rng.choice((4, 10, 20))
            self._count(fault, f"{replica.name} for {seconds} s")
            setattr(replica.link, field, self._loop.now + seconds)
            self._invariants.trouble(seconds + after_effects)
            await asyncio.sleep(seconds)

    async def _cut_off(self) -> None:
        await self._on_link("daemon cut off", "cut_until", _WATCH_RECOVERS)

    async def _lying_writes(self) -> None:
        await self._on_link("writes that report failure", "lying_until", _TAKEOVER)

    async def _slow_calls(self) -> None:
        await self._on_link("slow calls", "slow_until", _TAKEOVER)

    async def _second_leader(self) -> None:
        """Someone clears the Lease by hand while its holder cannot see it."""
        if (leader := self._fleet.leader) is None:
            return
        self._count("Lease taken from a live leader", leader.name)
        leader.link.lease_cut_until = self._loop.now + lease.GOOD_FOR
        self._invariants.trouble(_WATCH_RECOVERS)
        self._cluster.store.patch(
            "leases", NAMESPACE, "nodeevictor", {"spec": {"holderIdentity": ""}}
        )
        extra = self._fleet.start() if len(self._fleet.replicas) == 1 else None
        await asyncio.sleep(lease.DURATION)
        if extra and len(self._fleet.replicas) > 1 and leader in self._fleet.replicas:
            self._fleet.kill(leader)

    async def _late_events(self) -> None:
        if replica := self._victim():
            kind, lag = self._rng.choice(_WATCHED), self._rng.choice((1, 4, 9))
            self._count("late watch events", f"{kind} at {replica.name} by {lag} s")
            replica.link.lags[kind] = lag, self._loop.now + 15
            self._invariants.trouble(15 + lag)
            await asyncio.sleep(15)

    async def _lost_events(self) -> None:
        if replica := self._victim():
            kind, expires = self._rng.choice(_WATCHED), self._rng.random() < 0.4
            self._count(
                "expired watch" if expires else "lost watch events", f"{kind} {replica.name}"
            )
            self._invariants.trouble(1 if expires else _WATCH_RECOVERS)
            for stream in replica.link.streams:
                if stream.kind == kind and expires:
                    stream.expire()
                elif stream.kind == kind:
                    stream.is_silent = True

    async def _bad_readings(self) -> None:
        database, seconds = self._database(), self._rng.choice((5, 15, 25))
        if not database.is_read_from_pods:
            how = self._rng.choice(("missing", "stale", "slow", "unparsable"))
            self._count(f"{how} readings", f"of {database.name} for {seconds} s")
            database.garbled = how, self._loop.now + seconds
            await asyncio.sleep(seconds)

    async def _lose_node(self) -> None:
        _, pod = self._member()
        machine = pod.machine if pod else None
        if machine is None:
            return
        is_for_good = self._rng.random() < 0.5 and self._can_lose(machine)
        self._count("node lost" if is_for_good else "node outage", machine.name)
        noticed_in = self._rng.choice((1, 5))
        self._hurt_all_on(machine, noticed_in)
        self._cluster.power_off(machine)
        await asyncio.sleep(noticed_in)
        self._cluster.notice_outage(machine)
        await asyncio.sleep(self._rng.choice((2, 12)))
        if is_for_good and machine.exists and self._can_lose(machine):
            self._journal.note(f"{machine.name} is deleted")
            self._hurt_all_on(machine, 0)
            self._cluster.add_machine(machine.zone)
            self._cluster.destroy(machine)
        else:
            self._journal.note(f"{machine.name} is back")
            self._cluster.power_on(machine)

    def _can_lose(self, machine: Machine) -> bool:
        disks = [disk for disk in machine.disks if disk.exists]
        return all(self._world.databases[disk.namespace].can_lose(disk) for disk in disks)

    def _hurt_all_on(self, machine: Machine, shows_in: float) -> None:
        on_it = [(pod.namespace, pod.name) for pod in machine.pods]
        for namespace, member in on_it + [(d.namespace, d.member) for d in machine.disks]:
            if database := self._world.databases.get(namespace):
                database.hurt(member, shows_in if database.is_read_from_pods else 0)

    async def _crash_member(self) -> None:
        database, pod = self._member()
        if pod:
            wipes = self._rng.random() < 0.4 and bool(pod.disk and database.can_lose(pod.disk))
            seconds = self._rng.choice((1, 6, 20))
            self._count("disk wiped" if wipes else "member crashed", f"{pod.name} for {seconds} s")
            database.hurt(pod.name)
            database.crash(pod, seconds, wipes=wipes)
            await asyncio.sleep(seconds)

    async def _restart_pod(self) -> None:
        database, pod = self._member()
        if pod:
            self._count("operator's restart", pod.name)
            self._world.api.delete(
                Caller("an operator"), Target("pods", database.name, pod.name), {}
            )

    async def _rollout(self) -> None:
        """As a StatefulSet's controller: it deletes each pod in turn, once the last is Ready."""
        database, world = self._database(), self._world
        plan, pods = database.plan, self._cluster.pods
        is_stateful_set = plan.kind not in ("deployment", "foundationdb", "ceph")
        if not (is_stateful_set and database.uses_webhook) or plan.volume is Volume.EPHEMERAL:
            return
        self._count("rollout", database.name)
        for old in sorted(database.pods(), key=lambda pod: pod.name, reverse=True):
            key, pause = (database.name, old.name), 0.5
            while pods.get(key) is old and not old.is_terminating:
                options = {"preconditions": {"uid": old.uid}}
                caller = Caller(ROLLOUT, self._loop.now)
                code, _ = await world.api.delete_if_admitted(caller, Target("pods", *key), options)
                if code == 429:
                    self._journal.reach("a rollout held")
                await asyncio.sleep(pause := min(2 * pause, 8))
            while (new := pods.get(key)) is None or new is old or not new.is_ready:
                if world.is_drained:
                    return
                await asyncio.sleep(1)
        self._journal.reach("a rollout finished")

    async def _uncordon(self) -> None:
        if at_work := [drainer for drainer in self._world.drainers if drainer.at_work]:
            drainer = self._rng.choice(at_work)
            self._count("uncordon", f"of the nodes of {drainer.name}")
            drainer.uncordon()

    async def _pause(self) -> None:
        marked = [m.name for m in self._cluster.machines.values() if m.marked_since is not None]
        database = self._database().name
        places = [("", "namespaces", "", NAMESPACE), (database, "drainpolicies", database, "p")]
        key, kind, namespace, name = self._rng.choice(
            places + [(n, "nodes", "", n) for n in marked[:2]]
        )
        if key in self._invariants.paused_since or self._standing_down:
            return
        self._count("pause", f"on {kind} {key}")
        patch = functools.partial(self._cluster.store.patch, kind, namespace, name)
        patch({"metadata": {"annotations": {names.PAUSED: "true"}}})
        self._invariants.paused_since[key] = self._loop.now
        await asyncio.sleep(self._rng.choice((4, 25)))
        self._journal.note("the pause ends")
        patch({"metadata": {"annotations": {names.PAUSED: None}}})
        self._invariants.paused_since.pop(key, None)

    async def _revert(self) -> None:
        """Under gate: Budget a revert takes away the only lock, so those PDBs are spared."""
        database, store = self._database(), self._cluster.store
        self._count("GitOps revert", database.name)
        for _ in range(self._rng.choice((1, 1, 4))):
            database.revert()
            budget = store.get(budgets.KIND, database.name, database.name)
            if budget and database.uses_webhook:
                store.put(budgets.KIND, budget | {"spec": database.budget})
            await asyncio.sleep(2)

    async def _meddle(self) -> None:
        machine = self._rng.choice(self._cluster.favourites)
        self._count("someone else's taint and maintenance", machine.name)
        self._database().meddle(10)
        self._cluster.set_taint(machine, "example.com/theirs", "PreferNoSchedule")
        await asyncio.sleep(10)

    async def _force_release(self) -> None:
        at_work = [m for each in self._world.drainers for m in each.at_work if m.marked_since]
        if at_work and self._can_lose(machine := self._rng.choice(at_work)):
            self._count("forced release", machine.name)
            self._invariants.forced(machine)
            self._cluster.annotate(machine, names.FORCE_RELEASE, "simulated")

    async def _uninstall(self) -> None:
        """The command asks, and is then stopped, so no policy may have been let go."""
        self._count("uninstall that is abandoned")
        for request in ('{"by":"someone"}', None):
            changes = {"metadata": {"annotations": {lease.UNINSTALL: request}}}
            self._cluster.store.patch("leases", NAMESPACE, "nodeevictor", changes)
            await asyncio.sleep(12 if request else 0)

    async def _delete_policy(self) -> None:
        database = self._database()
        if self._standing_down or self._invariants.paused_since:
            return
        if "state" not in (database.policy or {}).get("status", {}):
            return  # no daemon has written to it yet, so none can have set the finalizer
        self._count("policy deleted", database.name)
        self._world.api.delete(Caller("someone"), Target("drainpolicies", database.name, "p"), {})
        await self._stand_down([database], lambda: database.policy is None, database.create_policy)

    async def _observe_only(self) -> None:
        fleet, world = self._fleet, self._world
        # Until a policy has been guarded once, this is an install that only observes.
        statuses = ((each.policy or {}).get("status", {}) for each in world.databases.values())
        if self._standing_down or not fleet.replicas or any("state" not in s for s in statuses):
            return

        def restart(*, observe_only: bool) -> None:
            fleet.settings = settings_for(world.scenario.deadline, observe_only=observe_only)
            self._invariants.trouble(_TAKEOVER)
            for replica in list(fleet.replicas):
                fleet.kill(replica)
                fleet.start(replica.seat)

        self._count("switch to observe-only")
        restart(observe_only=True)
        databases = list(world.databases.values())
        await self._stand_down(databases, lambda: True, lambda: restart(observe_only=False))

    async def _stand_down(
        self, databases: list[Database], is_over: Callable[[], bool], resume: Callable[[], None]
    ) -> None:
        """Drains under way go on for a while, and must be held. Then their user gives them up."""
        world, ledgers = self._world, self._invariants.ledgers
        self._standing_down = world.drains_wait = True
        for database in databases:
            ledgers[database.name].is_guard_off = True
            if any(p.machine and p.machine.marked_since is not None for p in database.pods()):
                self._journal.reach("standing down in mid-drain")
        await asyncio.sleep(15)
        for drainer in world.drainers:
            drainer.uncordon()
        await world.until(is_over)
        resume()
        await world.until(world.is_guarded)
        for database in databases:
            ledgers[database.name].is_guard_off = False
        self._standing_down = world.drains_wait = False
