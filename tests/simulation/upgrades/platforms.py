"""The platforms as the simulation has them: they add and destroy its machines, with no cloud."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodeevictor.kube.objects import Node
from nodeevictor.platforms.contract import (
    Platform,
    PlatformContext,
    PlatformError,
    Update,
    UpdateOutcome,
)
from tests.simulation.cluster import Machine
from tests.simulation.drainers import AttemptEndedError, Drainer
from tests.simulation.scenario import DrainPlan

if TYPE_CHECKING:
    from tests.simulation.upgrades.checks import UpgradeChecks
    from tests.simulation.world import World


class Cloud:
    """What a platform remembers, whichever replica calls it."""

    def __init__(self, world: "World", machines: list[Machine], checks: "UpgradeChecks"):
        self.world, self.machines = world, machines
        self.copies: list[Machine] | None = None
        self.attempts: dict[int, UpdateOutcome] = {}
        self.updater = _Updater(
            world, DrainPlan(drainer="eks", nodes=0, at_once=1, starts_after=0), []
        )
        self._checks = checks

    async def call(self) -> None:
        await asyncio.sleep(self.world.rng.choice((0.001, 0.001, 0.3)))
        if self.world.scenario.faults and self.world.rng.random() < 0.1:
            raise PlatformError("the cloud is throttling calls")

    def destroy(self, machines: Sequence[Machine]) -> None:
        for machine in (each for each in machines if each.exists):
            self.world.journal.note(f"the platform destroys {machine.name}")
            self._checks.declared_clear(machine, "the platform was told to remove a node")
            self.world.cluster.destroy(machine)
            self.world.progressed()


class _Simulated(Platform):
    def __init__(self, context: PlatformContext, cloud: Cloud):
        super().__init__(context)
        self._cloud = cloud

    async def _destroy_if_clear(self, machines: Sequence[Machine]) -> str:
        await self._cloud.call()
        left = [machine for machine in machines if machine.exists]
        if left and (why := await self.context.why_not_clear([each.name for each in left])):
            return why
        self._cloud.destroy(left)
        return ""


class OneByOne(_Simulated):
    """As Karpenter."""

    async def remove(self, node: Node) -> str:
        machines = self._cloud.machines
        return await self._destroy_if_clear([m for m in machines if m.name == node.metadata.name])


class ByACopy(_Simulated):
    """As EKS's method Replace."""

    adds_nodes = True

    async def add_nodes(self) -> str:
        cloud = self._cloud
        await cloud.call()
        if cloud.copies is None:
            cloud.copies = [cloud.world.cluster.add_machine(each.zone) for each in cloud.machines]
            return "the new nodes are starting"
        return ""

    async def finish(self) -> str:
        return await self._destroy_if_clear(self._cloud.machines)


class ByItsOwnUpdate(_Simulated):
    """As EKS's method Update."""

    adds_nodes = True

    async def update(self, attempt: int, known_id: str) -> Update:
        cloud = self._cloud
        if attempt not in cloud.attempts:
            assert UpdateOutcome.RUNNING not in cloud.attempts.values(), "two updates at once"
            cloud.attempts[attempt] = UpdateOutcome.RUNNING
            cloud.world.loop.after(0, lambda: cloud.world.spawn(self._run(attempt)))
        await cloud.call()  # so that an answer can be lost
        return Update(f"update-{attempt}", cloud.attempts[attempt], "PodEvictionFailure")

    async def _run(self, attempt: int) -> None:
        cloud = self._cloud
        has_ended = await cloud.updater.attempt([each for each in cloud.machines if each.exists])
        cloud.attempts[attempt] = UpdateOutcome.SUCCEEDED if has_ended else UpdateOutcome.TIMED_OUT


class _Updater(Drainer):
    """EKS, which gives up at its first deadline, and takes the nodes in another order each time."""

    async def attempt(self, machines: list[Machine]) -> bool:
        self._journal.note("eks starts an update")
        self._world.rng.shuffle(machines)
        self.waiting = machines
        try:
            while self.waiting:
                if (machine := self._take(self.waiting[0])).exists:
                    await self._attempt(machine)
                    self._world.progressed()
                self.at_work.clear()
        except AttemptEndedError:
            self.uncordon()
            self.at_work, self.waiting = [], []
            return False
        return True

    def _mark(self, machine: Machine) -> None:
        if not self._cluster.node(machine)["spec"].get("unschedulable"):
            since, machine.marked_since = machine.marked_since, None
            super()._mark(machine)
            machine.marked_since = since or machine.marked_since

    def unmark(self, machine: Machine) -> None:
        """A node that is in its turn stays marked."""
        kept = machine.marked_since, machine.doomed_since, machine.evacuated_until
        super().unmark(machine)
        if kept[2] > self._loop.now:
            machine.marked_since, machine.doomed_since, machine.evacuated_until = kept

    def _rightly_blocked(self, machine: Machine) -> None:
        """A platform reads no hold."""


PLATFORMS: dict[str, type[_Simulated]] = {
    "Karpenter": OneByOne,
    "Replace": ByACopy,
    "Update": ByItsOwnUpdate,
}
