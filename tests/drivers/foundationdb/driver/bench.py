"""The driver on the lab's control plane, called as the daemon would call it."""

import time

from nodeevictor.drivers.common.contract import Surroundings
from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.foundationdb.spec import FoundationDBSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.drain_state import Move, Setup, Stage, Strategy
from nodeevictor.model.plan import Finish, Prepare


class Bench:
    def __init__(self, lab, namespace, cluster="orders", kube=None):
        self._kube, self._namespace = lab.kube, namespace
        self.offset = 0  # of its clock
        surroundings = Surroundings(
            kube or lab.kube, namespace, lambda: time.time() + self.offset, list
        )
        self.driver = FoundationDBDriver(FoundationDBSpec.of(cluster=cluster), surroundings)

    async def roster(self):
        query = (await self.driver.survey()).selector.as_query()
        pods = await self._kube.list_all(PODS.path(self._namespace), Pod, selector=query)
        return self.driver.roster(pods, {})

    async def read(self, *moves):
        taken_at = time.time()
        return await self.driver.read(await self.roster(), moves, taken_at)

    async def move(self, group, strategy=Strategy.MAINTENANCE):
        """As recorded just before the first `prepare`."""
        standing = (await self.read()).members[group]
        return Move(
            member=group,
            pod=f"orders-{group}",
            pod_uid=standing.pod_uid,
            node="node",
            node_uid="node",
            zone=standing.zone,
            strategy=strategy,
            started_at=time.time(),
            stage=Stage.PREPARING,
            setup=Setup.STARTED,
            identity=standing.identity,
        )

    async def prepare(self, *moves):
        await self.driver.prepare(Prepare(moves, ()), await self.roster())

    async def finish(self, *moves, remaining=()):
        await self.driver.finish(Finish(moves, remaining), await self.roster())
