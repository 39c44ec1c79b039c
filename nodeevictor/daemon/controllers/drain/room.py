"""Looks for another node with room for a member, before a move that no drainer asked for."""

from collections.abc import Iterable

import structlog

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.scheduling import PodToSchedule, find_room
from nodeevictor.cluster.storage import volumes_of
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock

log = structlog.get_logger()
_REFRESH_AFTER = 3.0
_GOOD_FOR = 15.0
_LONGEST_PAUSE = 300.0
_PATIENCE = 0.25  # of the time for which there has been no room, until the next search
_BUSY_SHARE = 0.2  # of the time, at most, goes on looking


class RoomFinder(Controller[None]):
    """The controller that works out whether the scheduler could place certain pods elsewhere."""

    min_interval = _REFRESH_AFTER / 10

    def __init__(self, kube: Kube, cluster: Cluster, policies: PolicyRegistry, clock: Clock):
        super().__init__()
        self.searched: Topic[[]] = Topic()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._clock = clock
        self._wanted: list[Pod] = []
        self._found: dict[str, str] = {}
        self._good_until = 0.0
        self._changed_at = 0.0  # the answers, or the nodes
        self._due_at = 0.0  # the soonest that the cost of a search allows the next

    def start(self) -> Iterable[Unsubscribe]:
        """Subscribe to the changes of nodes and volumes, which may make room."""
        changes = self._cluster.changes
        return [changes.node.subscribe(self._hurry), changes.volume.subscribe(self._hurry)]

    def _hurry(self, *_: object) -> None:
        now = self._clock()
        self._changed_at = now
        if self._wanted:
            self.queue.add_after(None, max(0, self._due_at - now))

    def why_none(self, pod_uid: str) -> str | None:
        """Return why no node has room for the pod: empty if one has, and None if not known."""
        return self._found.get(pod_uid) if self._clock() < self._good_until else None

    def want(self, pods: Iterable[Pod]) -> None:
        """Name the pods to find room for, and forget the answers for all others.

        Pods that have a place go first in the next search, so that they keep it.
        """
        by_uid = {pod.metadata.uid: pod for pod in pods}
        self._found = {uid: why for uid, why in self._found.items() if uid in by_uid}

        def turn(pod: Pod) -> tuple[bool, str, str]:
            meta = pod.metadata
            return self._found.get(meta.uid) != "", meta.namespace, meta.name

        self._wanted = sorted(by_uid.values(), key=turn)
        if any(self.why_none(pod.metadata.uid) is None for pod in self._wanted):
            self.queue.add(None)

    def _closing(self) -> set[str]:
        """Return the marked nodes, and those that the daemon may taint because of a notice."""
        eager = (view for view in self._policies.views() if view.config.spec.start_on_notice)
        used = {node for view in eager for node in view.placement.nodes}
        return set(self._cluster.marked_since) | (used & self._cluster.noticed_since.keys())

    async def reconcile(self, key: None) -> float | None:
        """Search once for all the wanted pods together, since they compete for the same room."""
        if not self._wanted:
            return None
        cluster, began, before = self._cluster, self._clock(), self._found
        pods = [PodToSchedule(p, volumes_of(p, cluster), cluster.catalog) for p in self._wanted]
        nodes = {node.metadata.name: node for node in cluster.nodes.items.values()}
        try:
            marked, volumes = self._closing(), cluster.volumes.items.values()
            self._found = await find_room(self._kube, pods, nodes, marked, volumes)
        except KubeError as error:
            log.warning("room not looked for", error=str(error))
            why = f"the free capacity of the nodes cannot be read ({error})"
            self._found = {each.pod.metadata.uid: why for each in pods}
        pause = max(_REFRESH_AFTER, (self._clock() - began) / _BUSY_SHARE)
        self._due_at = self._clock() + pause
        # Each search lists pods, and a cordon with no room can stand for weeks.
        if self._found != before or not all(self._found.values()):
            self._changed_at = began
        pause = max(pause, min(_LONGEST_PAUSE, _PATIENCE * (began - self._changed_at)))
        self._good_until = self._clock() + max(_GOOD_FOR, 2 * pause)
        self.searched.publish()
        return self.min_interval + pause
