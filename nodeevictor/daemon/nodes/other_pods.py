"""Lists the other pods on a node, just while a whole-node release waits on the answer."""

import asyncio
from collections.abc import Callable, Iterable

import structlog

from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.snapshot import OtherPods

log = structlog.get_logger()
_GOOD_FOR = 5.0
_REFRESH_AFTER = 1.0
_NEVER_DRAINED = ("DaemonSet", "Node")  # a Node owns its mirror pods


class OtherPodsLister:
    def __init__(self, services: Services, guard_of: Callable[[Pod], Guard | None]):
        self._services = services
        self._guard_of = guard_of
        self._wanted: set[str] = set()
        self._listed: dict[str, tuple[float, OtherPods]] = {}
        self._bell = Bell()

    def on(self, node: str) -> OtherPods | None:
        at, other_pods = self._listed.get(node, (0, None))
        return other_pods if self._services.clock() - at < _GOOD_FOR else None

    def want(self, nodes: Iterable[str]) -> None:
        self._wanted = set(nodes)
        if self._wanted:
            self._bell.ring()

    async def run(self) -> None:
        while True:
            await self._bell.wait()
            now = self._services.clock()
            self._listed = {
                n: each for n, each in self._listed.items() if now - each[0] < _GOOD_FOR
            }
            due = [n for n in self._wanted if now - self._listed.get(n, (0,))[0] > _REFRESH_AFTER]
            if not due:
                continue
            try:
                # Applied together, so that the quickest answer does not set the order of nodes.
                found = await asyncio.gather(*map(self._list, due))
            except KubeError as error:
                log.warning("pods on a node not listed", error=str(error))
                await asyncio.sleep(_REFRESH_AFTER)
                continue
            self._listed |= {node: (now, each) for node, each in zip(due, found, strict=True)}
            self._services.replan.ring()

    async def _list(self, node: str) -> OtherPods:
        unguarded, unaccounted = [], []
        fields = f"spec.nodeName={node}"
        for pod in await self._services.kube.list_all(PODS.path(), Pod, fields=fields):
            meta, guard = pod.metadata, self._guard_of(pod)
            if pod.is_finished or (meta.controller and meta.controller.kind in _NEVER_DRAINED):
                continue
            if names.ANCHOR in meta.labels and not (guard and guard.member_named(meta.name)):
                continue  # it stands for a member, which is counted as such
            if guard is None or guard.in_own_namespace:
                unguarded.append(f"{meta.namespace}/{meta.name}")
            elif guard.not_synced or guard.member_named(meta.name) is None:
                unaccounted.append(f"{meta.namespace}/{meta.name}")
        return OtherPods(tuple(unguarded), tuple(unaccounted))
