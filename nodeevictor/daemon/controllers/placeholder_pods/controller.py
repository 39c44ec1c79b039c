"""`PlaceholderPodController`: creates, replaces and deletes the placeholder pods."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import structlog
import tenacity

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.fit import FullPod
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.controllers.placeholder_pods import manifests
from nodeevictor.daemon.controllers.placeholder_pods.needs import (
    Need,
    created_at,
    find_needs,
    takes_placeholders,
    unsuitable_new_nodes,
)
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.sleeping_pods import Image, read_image
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, ConflictError
from nodeevictor.kube.objects import NodeMeta, Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names, node_upgrade
from nodeevictor.model.clock import Clock
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.units import format_names
from nodeevictor.telemetry.events import Events, ObjectReference

log = structlog.get_logger()
_LOOK_SOON = 1.0
_LOOK_EVERY = 10.0
_ALERT_FOR = 60.0  # after a change, in which the scheduler may place a requesting placeholder
_RETRY_AFTER = 60.0
_BOOTS_WITHIN = 300.0  # a node that is older than a placeholder by this much was not added for it
_HELPS_WITHIN = 600.0  # a new node has its disks, and the database has seen it
_COMES_WITHIN = 900.0  # cluster-autoscaler's own limit
_MOST_UNUSED_NODES = 2  # for each old node


class _Placeholder(Pod, frozen=True):
    metadata: NodeMeta  # which keeps every annotation

    @property
    def is_requesting(self) -> bool:
        return names.NEW_NODE not in self.metadata.labels


class PlaceholderPodController(Controller[None]):
    """Asks an autoscaler for a node for each old node whose members lack room.

    An old node has at most one requesting placeholder. If the node that it gets does not help, a
    bound placeholder stays there and the next one goes elsewhere, until two new nodes stand unused.
    The pods are the only record, and are listed live, so a new leader goes on where the last ended.
    """

    failure_message = "placeholder pods not updated"
    error_label = "placeholder"
    backoff = tenacity.wait_exponential(max=30)
    min_interval = 0.02  # a requesting placeholder must be gone before a member's next pod comes

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        leadership: Leadership,
        clock: Clock,
        events: Events,
        settings: Settings,
        own_pod: str,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._leadership = leadership
        self._clock = clock
        self._events = events
        self._settings = settings
        self._own_pod = own_pod
        self._image: Image | None = None
        self._settled: object = None  # the needs at the last run
        self._has_pods = True  # until a list shows otherwise
        self._changed_at = -math.inf  # a node or a placeholder
        self._retry_at: dict[str, float] = {}  # by the old node's UID

    def start(self) -> Iterable[Unsubscribe]:
        """Look for leftovers now, and again whenever a plan, an upgrade or a node changes."""
        self.queue.add(None)
        return [
            self._policies.subscribe(self._queue_if_changed),
            self._leadership.changed.subscribe(self._hurry),
            self._cluster.changes.synced.subscribe(self._hurry),
            self._cluster.changes.node.subscribe(self._hurry),
            self._cluster.upgrades.listed.subscribe(self._hurry),
            self._cluster.upgrades.changed.subscribe(lambda *_: self._queue_if_changed()),
        ]

    async def reconcile(self, key: None) -> float | None:
        """Bring the placeholders of every old node up to date."""
        if self._cluster.unsynced or not self._cluster.upgrades.watch.synced:
            self._settled = None
            return None
        self._settled, now = self._summary(), self._clock()
        wanting = [uid for uid, need in self._needs().items() if need.wanting]
        if not (self._has_pods or wanting):
            return None
        self._retry_at = {uid: at for uid, at in self._retry_at.items() if at > now}
        by_node: dict[str, list[_Placeholder]] = defaultdict(list, {uid: [] for uid in wanting})
        path = PODS.path(self._settings.namespace)
        for pod in await self._kube.list_all(path, _Placeholder, selector=names.PLACEHOLDER):
            if (owner := pod.metadata.controller) and owner.kind == node_upgrade.KIND:
                by_node[pod.metadata.labels[names.PLACEHOLDER]].append(pod)
        self._has_pods = bool(by_node)
        steps = (self._keep(old_uid, pods) for old_uid, pods in by_node.items())
        for error in filter(None, await asyncio.gather(*steps, return_exceptions=True)):
            raise error
        if not by_node:
            return None
        return _LOOK_SOON if self._clock() - self._changed_at < _ALERT_FOR else _LOOK_EVERY

    def _hurry(self, *_: object) -> None:
        if self._has_pods:
            self._changed_at = self._clock()
            self.queue.add(None)
        else:
            self._queue_if_changed()

    def _queue_if_changed(self) -> None:
        if self._summary() != self._settled:
            self.queue.add(None)

    def _needs(self) -> dict[str, Need]:
        if not (self._cluster.upgrades.by_name and self._leadership.is_enforcing):
            return {}
        return find_needs(self._cluster, self._policies.views())

    def _summary(self) -> object:
        return {uid: (need.unmoved, need.wanting) for uid, need in self._needs().items()}

    async def _keep(self, old_uid: str, pods: Sequence[_Placeholder]) -> None:
        """Take the next step for one old node."""
        if spare := [pod for pod in pods if self._is_spare(old_uid, pod)]:
            for pod in spare:
                if pod.is_finished:  # its kubelet may refuse the next one too
                    self._retry_at[old_uid] = self._clock() + _RETRY_AFTER
                await self._delete(pod)
            return
        if old_uid in self._retry_at:
            return
        requesting = next((pod for pod in pods if pod.is_requesting), None)
        if requesting and requesting.spec.node_name:
            await self._bind(old_uid, requesting)
        elif (need := self._needs().get(old_uid)) and need.wanting:
            await self._keep_asking(need, pods, requesting)

    async def _keep_asking(
        self, need: Need, pods: Sequence[_Placeholder], requesting: _Placeholder | None
    ) -> None:
        """Keep a requesting placeholder, unless the nodes that were added so far stand unused."""
        now, views = self._clock(), self._policies.views()
        kept = [
            pod
            for pod in pods
            if pod.metadata.labels.get(names.NEW_NODE) == "true"
            if not any(pod.spec.node_name in view.placement.nodes for view in views)
        ]
        unmarked = (node for node, is_marked in self._cluster.each_node() if not is_marked)
        unused = {pod.spec.node_name for pod in kept}
        unused.update(unsuitable_new_nodes(need, unmarked, made_before=now - _BOOTS_WITHIN))
        if any(now - created_at(pod) < _HELPS_WITHIN for pod in kept):
            return
        if len(unused) >= _MOST_UNUSED_NODES:
            message = (
                f"the new nodes {format_names(unused)} gave the members of "
                f"{need.node.metadata.name} no room, so no more are asked for. Add a node that "
                "suits them, or name such a pool in spec.to"
            )
            self._emit(need.upgrade, "NewNodesUnused", message, warning=True)
            if requesting:
                await self._delete(requesting)
        elif requesting:
            self._warn_if_late(need, requesting)
        else:
            await self._ask(need)

    def _owner_of(self, pod: Pod) -> NodeUpgrade | None:
        owner = pod.metadata.controller
        upgrade = self._cluster.upgrades.by_name.get(owner.name) if owner else None
        return upgrade if upgrade and owner and upgrade.uid == owner.uid else None

    def _is_spare(self, old_uid: str, pod: _Placeholder) -> bool:
        upgrade, views = self._owner_of(pod), self._policies.views()
        if not (upgrade and takes_placeholders(upgrade) and self._leadership.is_enforcing):
            return True
        if pod.is_finished or pod.is_terminating:
            return True
        if name := pod.spec.node_name:
            if name in self._cluster.marked_since:  # or it would hold up that node's drain
                return True
            if not (pod.is_requesting or self._cluster.nodes.get(name)):
                return True
        if any(view.not_synced and not view.problem for view in views):
            return False  # its members may only be out of sight
        need = self._needs().get(old_uid)
        if pod.spec.node_name:
            moves = (move for view in views for move in view.drain_state.moves)
            return need is None and all(move.node_uid != old_uid for move in moves)
        if need is None:
            return True
        # Another hold can hide the lack of room for a while, so only a move shows that it is over.
        lacked_room = set(pod.metadata.annotations.get(names.PLACEHOLDER_FOR, "").split(",")) - {""}
        return bool(lacked_room) and not need.wanting and need.unmoved.isdisjoint(lacked_room)

    def _warn_if_late(self, need: Need, pod: _Placeholder) -> None:
        if self._clock() - created_at(pod) > _COMES_WITHIN:
            message = (
                f"no autoscaler has added a node for the members of {need.node.metadata.name}. Add "
                f"one, or see the Events of the pod {pod.metadata.namespace}/{pod.metadata.name}"
            )
            self._emit(need.upgrade, "NoNodeAdded", message, warning=True)

    async def _ask(self, need: Need) -> None:
        image, name = await self._own_image(), need.node.metadata.name
        uids = {member.pod_uid for _, member in need.members}
        pods = await self._kube.list_all(PODS.path(), FullPod, fields=f"spec.nodeName={name}")
        pods = [pod for pod in pods if pod.metadata.uid in uids]
        current = self._needs().get(need.node.metadata.uid)
        if not (pods and current and current.wanting):
            return
        request = manifests.Request(
            upgrade=current.upgrade,
            node=current.node,
            pods=pods,
            lacking_room=sorted(current.wanting & current.unmoved),
            has_local_disks=any(m.storage is Storage.LOCAL for _, m in current.members),
        )
        nodes = self._cluster.nodes.items.values()
        body = manifests.requesting(request, image, nodes, self._cluster.drainers)
        if await self._create(current.upgrade, need.node.metadata.uid, body):
            message = f"a placeholder pod asks for a new node for the members of {name}"
            self._emit(current.upgrade, "NodeRequested", message)

    async def _bind(self, old_uid: str, scheduled: _Placeholder) -> None:
        """Replace a requesting placeholder that has been scheduled with a bound one."""
        image = await self._own_image()
        upgrade, node = self._owner_of(scheduled), self._cluster.nodes.get(scheduled.spec.node_name)
        if upgrade is None or node is None:
            return
        is_new = created_at(scheduled) - created_at(node) < _BOOTS_WITHIN
        bodies = (  # a LimitRange may forbid our size, but never its own defaults
            manifests.bound(upgrade, scheduled, image, is_new=is_new, sized=sized)
            for sized in (True, False)
        )
        if await self._create(upgrade, old_uid, *bodies):
            await self._delete(scheduled)

    async def _create(self, upgrade: NodeUpgrade, old_uid: str, *bodies: Json) -> bool:
        """Create the first of the pods that is admitted, and return whether one now exists."""
        self._changed_at, refusal = self._clock(), ""
        for body in bodies:
            try:
                with contextlib.suppress(ConflictError):
                    await self._kube.create(PODS.path(self._settings.namespace), body)
                    log.info("placeholder pod created", pod=body["metadata"]["name"])
            except ApiError as error:
                if error.code not in (400, 403, 422):
                    raise
                refusal = refusal or error.message
            else:
                return True
        self._retry_at[old_uid] = self._clock() + _RETRY_AFTER
        message = f"a placeholder pod was refused: {refusal}"
        self._emit(upgrade, "PlaceholderRefused", message, warning=True)
        return False

    async def _delete(self, pod: Pod) -> None:
        meta, self._changed_at = pod.metadata, self._clock()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        with contextlib.suppress(ConflictError):
            await self._kube.delete(PODS.path(meta.namespace, meta.name), options)
            log.info("placeholder pod deleted", pod=meta.name)

    async def _own_image(self) -> Image:
        self._image = self._image or await read_image(self._kube, self._settings, self._own_pod)
        return self._image

    def _emit(self, upgrade: NodeUpgrade, reason: str, text: str, *, warning: bool = False) -> None:
        subject = ObjectReference(node_upgrade.KIND, upgrade.name, upgrade.uid)
        self._events.emit(reason, text, subject, warning=warning)
