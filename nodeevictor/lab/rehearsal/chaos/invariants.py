"""Judges each eviction by what PostgreSQL itself answers, and by which members were killed.

Lost rows alone would be a blunt test: none is lost until the last copy goes.
"""

import asyncio

from nodeevictor.lab.objects import Object
from nodeevictor.lab.patroni import PatroniCluster, sql
from nodeevictor.lab.rehearsal.chaos.witness import Death, deleted_at

_INTERVAL = 0.1
# A reading may be 6 s old, so a member that died more recently cannot have been known to be dead.
UNKNOWABLE = 8.0


class InvariantChecker:
    def __init__(self, cluster: PatroniCluster):
        self.deaths: list[Death] = []
        self.evicted: set[str] = set()
        self.violations: list[str] = []
        self.fewest_copies = self._size = cluster.layout.replicas
        self._cluster = cluster
        self._whole: set[str] = set()  # a pod keeps its disk, even while it is killed

    @property
    def copies(self) -> list[Object]:
        pods = self._cluster.members().values()
        return [pod for pod in pods if pod.uid in self._whole and not pod.is_terminating]

    @property
    def nodes_reached(self) -> int:
        return len(self.evicted)

    @property
    def is_whole(self) -> bool:
        return len(self.copies) == self._size

    async def member_to_kill(self, *, is_severe: bool) -> tuple[Object, str] | None:
        path, role = ("/primary", "the leader") if is_severe else ("/replica", "a replica")
        for pod in self.copies:
            if (await self._cluster.call(pod.name, "GET", path))[0] == 200:
                return pod, role
        return None

    async def run(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
        new = [pod for pod in self._cluster.members().values() if pod.uid not in self._whole]
        for pod in new:
            if await self._serves(pod):
                self._whole.add(pod.uid)

    def pod_changed(self, old: Object | None, new: Object | None) -> None:
        """For a watch of the members' pods."""
        pod = new or old
        if not pod or pod.uid in self.evicted or (new and not new.is_terminating):
            return
        if pod.node_name:  # the lab itself deletes a Pending pod whose disk is gone
            self.evicted.add(pod.uid)
            self._judge(pod)

    def _judge(self, pod: Object) -> None:
        left = len(self._whole - self.evicted)
        self.fewest_copies = min(self.fewest_copies, left)
        if left < self._size - 1:
            self.violations.append(f"{pod.name} was evicted with whole copies left: {left}")
        at = deleted_at(pod)
        for death in self.deaths:
            if death.pod.uid not in self.evicted and death.began + UNKNOWABLE < at < death.ended:
                self.violations.append(
                    f"{pod.name} was evicted {at - death.began:.0f} s after {death.pod.name} died"
                )

    async def _serves(self, pod: Object) -> bool:
        """PostgreSQL takes queries only once it holds a whole, consistent copy."""
        try:
            async with sql.connect(self._cluster.layout, [pod.status["podIP"]]):
                return True
        except sql.FAILURES:
            return False
