"""The driver on the lab's control plane, called as the daemon would call it."""

import time

from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.foundationdb.spec import FoundationDBSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.drain_state import Move, PrepareState, Stage, Strategy
from nodeevictor.model.plan import Finish, Prepare


class DriverHarness:
    def __init__(self, lab, namespace, cluster="orders", kube=None):
        self._kube, self._namespace = lab.kube, namespace
        self.offset = 0  # of its clock
        context = DriverContext(
            kube or lab.kube, namespace, lambda: time.time() + self.offset, list
        )
        self.driver = FoundationDBDriver(FoundationDBSpec.of(cluster=cluster), context)

    async def roster(self):
        query = (await self.driver.resolve_selector()).selector.as_query()
        pods = await self._kube.list_all(PODS.path(self._namespace), Pod, selector=query)
        return self.driver.members(pods, {})

    async def read(self, *moves):
        taken_at = time.time()
        return await self.driver.read(await self.roster(), moves, taken_at)

    async def move(self, group, strategy=Strategy.MAINTENANCE):
        """As recorded just before the first `prepare`."""
        member_status = (await self.read()).members[group]
        return Move(
            member=group,
            pod=f"orders-{group}",
            pod_uid=member_status.pod_uid,
            node="node",
            node_uid="node",
            zone=member_status.zone,
            strategy=strategy,
            started_at=time.time(),
            stage=Stage.PREPARING,
            prepare_state=PrepareState.STARTED,
            driver_data=member_status.driver_data,
        )

    async def prepare(self, *moves):
        await self.driver.prepare(Prepare(moves, ()), await self.roster())

    async def finish(self, *moves, remaining=()):
        await self.driver.finish(Finish(moves, remaining), await self.roster())
