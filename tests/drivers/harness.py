"""One real driver, facing its database's model from the simulation, with no daemon between them."""

import asyncio
import dataclasses

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError, Surroundings
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.model.drain_state import Move, Setup, Stage
from nodeevictor.model.observation import Health, unreadable
from nodeevictor.model.plan import Finish, Prepare
from tests.simulation import run
from tests.simulation.api import Caller, Target
from tests.simulation.network import Link
from tests.simulation.scenario import DatabasePlan, Volume, draw
from tests.simulation.world import World

# A new driver adds its row: how its model's plan differs from `PLAN`.
MODELS = {
    "workload": {"kind": "statefulset", "copies": 4, "excludes": False},
    "patroni": {"kind": "patroni", "copies": 4, "excludes": False},
    "hook": {"kind": "hook"},
    "foundationdb": {"kind": "foundationdb"},
    "ceph": {"kind": "ceph"},
    "opensearch": {"kind": "opensearch"},
}
PLAN = DatabasePlan(
    name="db",
    kind="",
    size=4,
    volume=Volume.NETWORK,
    copies=3,
    copy_seconds=8,
    budget=None,
    budget_is_owned=False,
    shares_nodes=False,
    policy={"deleteClaims": False},
    excludes=True,
)
PATIENCE = 250  # simulated seconds


class Bench(World):
    """`play` runs a coroutine function on the simulated clock, once the database is whole."""

    def __init__(self, name):
        plan = dataclasses.replace(PLAN, **MODELS[name])
        super().__init__(dataclasses.replace(draw(1), nodes=12, zones=3, databases=(plan,)))
        self.name, self.model = name, self.databases["db"]
        self.memo, self.moves, self.nodes = {}, [], []
        self.fleet._answered = lambda database: None  # only a whole daemon keeps that count
        link = Link(self.api, self.journal, self.dice, "driver", run_in_pod=self.fleet.run_in_pod)
        self.kube = link.client()
        self.restart()

    def play(self, story):
        self._told, self._has_ended, self._error = story, False, None
        with run._wired(self):
            self.run()
        if self._error:
            raise self._error
        assert self._has_ended, self.journal.violation

    def restart(self):
        """As when the daemon dies: only the memo and the moves outlast it."""
        shape, build = DRIVERS[self.name]
        nodes = lambda: [(node, False) for node in self.nodes]  # noqa: E731
        spec = shape.model_validate(self.model.driver_section()[self.name])
        self.driver = build(spec, Surroundings(self.kube, "db", self.loop.wall, nodes))

    async def pods(self):
        """The members', and not a toolbox."""
        listed = await self.kube.list_all(PODS.path("db"), Pod)
        members = {pod.name for pod in self.model.pods()}
        return [pod for pod in listed if pod.metadata.name in members]

    async def read(self):
        """Any error but these two would be a crash."""
        self.progressed()
        began = self.loop.wall()
        try:
            scope = await self.driver.survey()
            self.roster = self.driver.roster(
                list(filter(scope.includes, await self.pods())), self.memo
            )
            self.memo = dict(self.roster.memo)
            self.reading = await self.driver.read(self.roster, tuple(self.moves), began)
        except (DriverError, KubeError) as error:
            self.reading = unreadable(began, str(error))
        return self.reading

    async def read_until(self, condition):
        for _ in range(PATIENCE // 2):
            if not (await self.read()).failure and condition(self.reading):
                return self.reading
            await asyncio.sleep(2)
        raise AssertionError(f"it never came to pass; the last reading: {self.reading}")

    def move_of(self, member, strategy):
        seat, standing = self.roster.seats[member], self.reading.members[member]
        return Move(
            member=member,
            pod=seat.pod_name,
            pod_uid=seat.pod.metadata.uid,
            node=seat.pod.spec.node_name,
            node_uid="",
            zone=standing.zone or self.pod_of(member).machine.zone,
            strategy=strategy,
            started_at=self.loop.wall(),
            stage=Stage.PREPARING,
            identity=standing.identity,
        )

    def holders(self):
        """The members whose disks hold data, by the model's account. Those that vote come last."""
        seats = sorted(self.roster.seats.values(), key=lambda s: (not s.is_excludable, s.id))
        disks = {seat.id: self.pod_of(seat.id).disk for seat in seats}
        return [
            m for m, disk in disks.items() if disk and self.model.copies_without(disk) is not None
        ]

    def pod_of(self, member):
        return self.cluster.pods["db", self.roster.seats[member].pod_name]

    def delete_pod(self, member):
        target = Target("pods", "db", self.roster.seats[member].pod_name)
        self.api.delete(Caller("someone"), target, {})

    @property
    def move(self):
        return self.moves[0]

    def advance(self, **changes):
        self.moves = [replace(self.move, **changes)]

    @property
    def order(self):
        up = (name for name, each in self.reading.members.items() if each.health is Health.UP)
        return Prepare((self.move,), tuple(name for name in up if name != self.move.member))

    async def prepare_until(self, condition):
        """Does as the planner would, and dies once between an order and its record."""
        for _ in range(PATIENCE // 2):
            if not (await self.read()).failure:
                if self.reading.needs_preparing(self.order):
                    is_first = self.move.setup is Setup.NONE
                    if is_first:
                        self.advance(setup=Setup.STARTED)
                    await self.driver.prepare(self.order, self.roster)
                    if is_first:
                        self.restart()
                    else:
                        self.advance(setup=Setup.DONE)
                elif condition(self.reading):
                    return
            await asyncio.sleep(2)
        raise AssertionError(f"it never came to pass; the last reading: {self.reading}")

    async def finish(self):
        await self.driver.finish(Finish((self.move,), ()), self.roster)

    async def _story(self):
        self._build()
        self._tick()
        await self.until(self.model.is_whole)
        self.nodes = await self.kube.list_all(NODES.path(), Node)
        try:
            await self._told(self)
            self._has_ended = True
        except Exception as error:
            self._error = error
        self.loop.stop()
