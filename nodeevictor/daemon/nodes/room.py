"""Looks for somewhere that a member could go, when no drainer has asked for it."""

import asyncio
from collections.abc import Iterable

import structlog

from nodeevictor.cluster.scheduling import PodToSchedule, find_room
from nodeevictor.cluster.storage import volumes_of
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Pod

log = structlog.get_logger()
_REFRESH_AFTER = 3.0
_GOOD_FOR = 15.0
_BUSY_SHARE = 0.2  # of the time, at most, goes on looking


class RoomFinder:
    def __init__(self, services: Services):
        self._services = services
        self._wanted: list[Pod] = []
        self._found: dict[str, str] = {}
        self._good_until = 0.0
        self._bell = Bell()

    def why_none(self, pod_uid: str) -> str | None:
        """As `Member.no_room`."""
        return self._found.get(pod_uid) if self._services.clock() < self._good_until else None

    def want(self, pods: Iterable[Pod]) -> None:
        """A pod keeps the place that it has. One that is wanted again is looked for afresh."""
        by_uid = {pod.metadata.uid: pod for pod in pods}
        self._found = {uid: why for uid, why in self._found.items() if uid in by_uid}

        def turn(pod: Pod) -> tuple[bool, str, str]:
            meta = pod.metadata
            return self._found.get(meta.uid) != "", meta.namespace, meta.name

        self._wanted = sorted(by_uid.values(), key=turn)
        if any(self.why_none(pod.metadata.uid) is None for pod in self._wanted):
            self._bell.ring()

    async def run(self) -> None:
        services, pause = self._services, _REFRESH_AFTER
        cluster = services.cluster
        while True:
            await self._bell.wait(pause if self._wanted else None)
            if not self._wanted:
                continue
            began = services.clock()
            pods_to_schedule = [
                PodToSchedule(p, volumes_of(p, cluster), cluster.catalog) for p in self._wanted
            ]
            nodes = {node.metadata.name: node for node in cluster.nodes.items.values()}
            try:
                marked, volumes = set(cluster.marked_since), cluster.volumes.items.values()
                self._found = await find_room(
                    services.kube, pods_to_schedule, nodes, marked, volumes
                )
            except KubeError as error:
                log.warning("room not looked for", error=str(error))
                why = f"the nodes cannot be looked into ({error})"
                self._found = {each.pod.metadata.uid: why for each in pods_to_schedule}
            pause = max(_REFRESH_AFTER, (services.clock() - began) / _BUSY_SHARE)
            self._good_until = services.clock() + max(_GOOD_FOR, 2 * pause)
            services.replan.ring()
            await asyncio.sleep(_REFRESH_AFTER / 10)
