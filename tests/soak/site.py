"""Three nodes that hold real Patroni, a model of FoundationDB, and a tenant that comes and goes."""

import contextlib
import itertools
from collections.abc import AsyncIterator

from nodeevictor.kube.resources import NAMESPACES, POLICIES
from nodeevictor.lab import workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.drainers import Drainer, Eks, KubectlDrain, Kured, Timing
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb import Data, ModelFoundationDB
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import Object
from nodeevictor.lab.patroni import PatroniCluster
from nodeevictor.lab.rehearsal.chaos.leftovers import budget_specs, leftovers
from nodeevictor.lab.rehearsal.guarding import apply_policy

_NAMESPACE = "db"
_TIMING = Timing(speed=50, deadline=300, patience=300)
_DRAINERS: tuple[type[Drainer], ...] = (KubectlDrain, Eks, Kured)


class Site:
    def __init__(self, lab: Lab):
        self.daemon = lab.daemon()
        self.drains = 0
        self._lab = lab
        self._group = NodeGroup(lab, "node", "abc")
        self._patroni = PatroniCluster(lab, "ledger", _NAMESPACE)
        self._model = ModelFoundationDB(lab, _NAMESPACE, speed=_TIMING.speed, data=Data(shards=16))
        self._rounds = itertools.count()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        lab, patroni = self._lab, self._patroni
        await self._group.create()
        await lab.create_namespace(_NAMESPACE)
        await patroni.start()
        async with self._model:
            await lab.apply(workloads.budget("ledger", _NAMESPACE, patroni.labels, minAvailable=2))
            self._budgets = await budget_specs(lab, _NAMESPACE)
            await self.daemon.start()
            spec = {"patroni": {"cluster": "ledger"}, "settle": "1s"}
            await apply_policy(lab, self.daemon, _NAMESPACE, "ledger", spec)
            await apply_policy(lab, self.daemon, _NAMESPACE, "orders", self._model.policy())
            yield

    async def upgrade(self) -> str:
        """Drains every node once, and returns who did, when all is at rest again."""
        number = next(self._rounds)
        kind = _DRAINERS[number % len(_DRAINERS)]
        async with (
            self._tenant(f"tenant-{number}"),
            kind(self._group, _TIMING, seed=number) as tool,
        ):
            outcome = await tool.run()
            if outcome.failure:
                raise LabError(f"{kind.title} failed: {outcome.failure}")
            self.drains += len(outcome.done)
        await self._lab.until(self._is_at_rest, "nothing is left behind", _TIMING.patience)
        if self._model.lost_shards:
            raise LabError(f"FoundationDB lost {self._model.lost_shards} shards")
        return kind.row

    @contextlib.asynccontextmanager
    async def _tenant(self, name: str) -> AsyncIterator[None]:
        """Every name is new, so that whatever the daemon keeps by name would pile up."""
        lab = self._lab
        await lab.create_namespace(name)
        await lab.apply(workloads.stateful_set(name, name, 3, storage_class=volumes.ZONAL))
        await lab.wait_ready(name, 3)
        target = {"kind": "StatefulSet", "name": name}
        await apply_policy(lab, self.daemon, name, name, {"workload": target, "settle": "0"})
        yield
        await lab.kube.delete(NAMESPACES.path(name=name))

        async def is_gone() -> bool:
            return not await lab.kube.find(POLICIES.path(name, name), Object)

        await lab.until(is_gone, f"the policy of {name} has gone", _TIMING.patience)

    async def _is_at_rest(self) -> bool:
        self.daemon.check()
        return (
            self._model.is_healthy()
            and not await leftovers(self._lab, _NAMESPACE, self._budgets)
            and await self._patroni.is_healthy()
        )
