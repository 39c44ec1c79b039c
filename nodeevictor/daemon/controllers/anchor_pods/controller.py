"""`AnchorPodController`: creates and deletes the anchor pods, and reports those that fail."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import structlog
import tenacity

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.controllers.anchor_pods import manifests
from nodeevictor.daemon.controllers.anchor_pods.crowding import is_in_the_way
from nodeevictor.daemon.controllers.anchor_pods.manifests import BUDGET_NAME
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.anchors import anchor_name, is_anchor
from nodeevictor.daemon.policy.pod_patches import patch_pod
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.sleeping_pods import Image, read_image
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError
from nodeevictor.kube.objects import Named, Pod
from nodeevictor.kube.resources import BUDGETS, PODS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_LOOK_EVERY = 1.0
_RETRY_AFTER = 5.0
_RETRY_BESIDE_A_MEMBER = 60.0
_MAKES_WAY_FOR = 20.0  # the scheduler's longest back-off is 10 s
_MAKES_WAY_EVERY = 300.0
_STARTS_WITHIN = 120.0
_AT_ONCE = 16
_IN_A_RUN = 8 * _AT_ONCE  # each run looks at every member, so a large cluster must not need many

Place = tuple[str, str]  # a node's name, and the gate of the policies that its anchor serves


@dataclass(frozen=True, slots=True)
class _Failure:
    """Why a place has no working anchor. `pod_uid` is that of the anchor that failed, if any."""

    cause: str
    at: float
    pod_uid: str = ""
    made_way: bool = False
    is_final: bool = False


class AnchorPodController(Controller[None]):
    """Keeps an anchor on each node with a needed local disk, or with a member that drains skip.

    Drainers ask before they evict a pod, but not before they destroy a disk. An anchor's eviction
    can be refused. It stands there all the time, because a member's pod can go while the daemon is
    down. It is in the daemon's namespace, so that it counts against no database's quota.
    """

    failure_message = "anchor pods not updated"
    error_label = "anchor"
    backoff = tenacity.wait_fixed(1)
    min_interval = 0.02

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        requests: EvictionRequests,
        clock: Clock,
        events: Events,
        metrics: Metrics,
        settings: Settings,
        own_pod: str,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._requests = requests
        self._clock = clock
        self._events = events
        self._metrics = metrics
        self._settings = settings
        self._own_pod = own_pod  # empty if the daemon runs in none
        self._image: Image | None = None
        self._settled: list[object] | None = None  # the needs at the last run
        self._failures: dict[Place, _Failure] = {}
        self._budget_failure = ""
        self._created_at: dict[Place, float] = {}  # until the anchor is seen running
        self._standing: dict[Place, str] = {}  # UIDs, until they end or we delete them
        self._deleted: set[str] = set()  # UIDs, until the cache shows it
        self._made_way_at: dict[str, float] = {}  # by node
        self._looked_at: dict[str, float] = {}  # by node: the last look for a lack of room

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the anchors after each plan."""
        return [
            self._cluster.changes.anchor.subscribe(lambda _: self._unsettle()),
            self._cluster.changes.budget.subscribe(lambda _: self._unsettle()),
            self._policies.subscribe(self._queue_if_changed),
        ]

    async def reconcile(self, key: None) -> float | None:
        """Create the missing anchors first, and then delete those that nothing needs."""
        home = self._cluster.own_namespace
        if self._cluster.unsynced or home is None:
            self._unsettle()  # this run takes the place of any that was due later
            return None
        self._settled, wanted = self._needs(), self._wanted()
        self._failures = {place: each for place, each in self._failures.items() if place in wanted}
        self._created_at = {place: at for place, at in self._created_at.items() if place in wanted}
        self._note_forced(wanted)
        bare = {m.node for view in self._policies.views() for m in view.without_pod}
        due = [place for place in wanted if self._is_due(place, is_bare=place[0] in bare)]
        due.sort(key=lambda place: (place[0] not in bare, place))
        try:
            await self._keep_budget(home, is_needed=any(gate == "Budget" for _, gate in wanted))
            for start in range(0, min(len(due), _IN_A_RUN), _AT_ONCE):
                places = due[start : start + _AT_ONCE]
                await asyncio.gather(*(self._create(home, place) for place in places))
            self._report(wanted, untried=due[_IN_A_RUN:])
            await self._delete_spare()
            await self._make_way()
        except ConflictError:
            return 0
        if len(due) > _IN_A_RUN or self._first_spare():
            return 0
        noted = (
            names.REQUESTED in p.metadata.annotations for p in self._cluster.anchors.items.values()
        )
        is_pending = self._failures or self._budget_failure or self._created_at
        return _LOOK_EVERY if is_pending or bare or any(noted) else None

    def _unsettle(self) -> None:
        self._settled = None

    def _queue_if_changed(self) -> None:
        if self._needs() != self._settled:
            self.queue.add(None)

    def _needs(self) -> list[object]:
        """Return all that the anchors depend on, in a form that is quick to compare."""
        return [
            (self._nodes_of(v), v.uid, v.config.spec.gate, v.not_synced, v.without_pod)
            for v in self._policies.views()
        ]

    def _wanted(self) -> set[Place]:
        return {place for view in self._policies.views() for place in self._places_of(view)}

    def _places_of(self, view: PolicyView) -> Iterable[Place]:
        return zip(self._nodes_of(view), itertools.repeat(view.config.spec.gate))

    def _nodes_of(self, view: PolicyView) -> Set[str]:
        return disks.nodes_to_anchor(view, self._cluster, self._requests.node_named, self._clock())

    def _anchor_at(self, place: Place) -> Pod | None:
        return self._cluster.anchors.get(anchor_name(*place), self._settings.namespace)

    def _note_forced(self, wanted: set[Place]) -> None:
        """Give up an anchor that has been deleted past the gate from a Node that is being deleted.

        Karpenter ends such a node once it has no pods. If the user lets it delete anchors, a new
        one each time would keep it from ever finishing.
        """
        before, self._standing = self._standing, {}
        for place in wanted:
            pod, node = self._anchor_at(place), self._cluster.nodes.get(place[0])
            if pod and not pod.is_terminating:
                if not pod.is_finished and pod.metadata.uid not in self._deleted:
                    self._standing[place] = pod.metadata.uid
            elif place in before and node and node.metadata.deletion_timestamp:
                cause = "it was deleted past the gate, and the Node is being deleted"
                self._failures[place] = _Failure(cause, self._clock(), is_final=True)

    def _is_due(self, place: Place, *, is_bare: bool) -> bool:
        """Whether to create this anchor now. It also notes how an existing one fares."""
        pod, now, node = self._anchor_at(place), self._clock(), place[0]
        failure, created_at = self._failures.get(place), self._created_at.get(place, -math.inf)
        if pod and not (pod.is_finished or pod.is_terminating):
            if pod.metadata.uid in self._deleted:
                return False
            if pod.status.phase == "Running":
                self._failures.pop(place, None)
                self._created_at.pop(place, None)
            elif place[1] == "Budget":  # no PDB holds a pod that has not started
                if now - self._created_at.setdefault(place, now) > _STARTS_WITHIN and not failure:
                    self._fail(place, "it does not start, perhaps for want of its image")
            elif now - created_at > _RETRY_AFTER:  # a kubelet would have refused it by now
                self._failures.pop(place, None)
                self._created_at.pop(place, None)
            return False
        if failure and failure.is_final:
            return False
        if pod and pod.is_finished and not (failure and failure.pod_uid == pod.metadata.uid):
            why = f" ({pod.status.reason})" if pod.status.reason else ""
            failure = self._fail(place, f"its kubelet has ended it{why}", pod.metadata.uid)
        makes_way = now - self._made_way_at.get(node, -math.inf) < _MAKES_WAY_FOR
        if makes_way and is_bare and node not in self._cluster.marked_since:
            return False
        if failure is None:
            return now - created_at > 1  # or our cache has yet to show it
        pause = _RETRY_AFTER if is_bare or not failure.pod_uid else _RETRY_BESIDE_A_MEMBER
        return now - max(failure.at, created_at) >= (0 if failure.made_way else pause)

    def _fail(self, place: Place, cause: str, pod_uid: str = "") -> _Failure:
        self._metrics.errors.labels("anchor").inc()
        self._failures[place] = _Failure(cause, self._clock(), pod_uid)
        return self._failures[place]

    async def _create(self, home: Named, place: Place) -> None:
        (name, gate), cluster, before = place, self._cluster, self._failures.get(place)
        if (node := cluster.nodes.get(name)) is None:
            return
        try:
            if ended := self._anchor_at(place):
                await self._delete(ended)
            image, path = await self._own_image(), PODS.path(self._settings.namespace)
            body = manifests.anchor(home, node, gate, image, cluster.drainers, sized=True)
            try:
                await self._kube.create(path, body)
            except ApiError as error:
                if error.code != 403:
                    raise
                # A LimitRange may forbid our size. It never forbids its own defaults.
                body = manifests.anchor(home, node, gate, image, cluster.drainers, sized=False)
                await self._kube.create(path, body)
            log.info("anchor placed", node=name)
        except ConflictError:
            pass  # our cache has yet to show it
        except KubeError as error:
            self._fail(place, str(error))
            return
        self._created_at[place] = self._clock()
        if before and not before.pod_uid:  # a kubelet's refusal stands until an anchor lasts
            del self._failures[place]

    async def _own_image(self) -> Image:
        if self._image is None:
            self._image = await read_image(self._kube, self._settings, self._own_pod)
        return self._image

    def _report(self, wanted: set[Place], *, untried: Sequence[Place]) -> None:
        """Tell each policy whether its anchors stand, which its `Guarded` condition shows."""
        for view in self._policies.views():
            if view.anchor_failure == "" and not (self._failures or self._budget_failure):
                continue
            places = set(self._places_of(view))
            if view.not_synced or not places <= wanted or not places.isdisjoint(untried):
                continue
            message = self._budget_failure if places and not view.uses_webhook else ""
            if failed := sorted(places & self._failures.keys()):
                cause = self._failures[failed[0]].cause
                message = f"node {failed[0][0]} has no anchor pod to hold it: {cause}"
            if self._policies.record_anchor_failure(view, message) and message:
                self._events.emit("AnchorFailed", message, view.subject, warning=True)

    async def _delete_spare(self) -> None:
        """Delete an anchor that nothing needs, and our notes of lapsed requests on the others."""
        if pod := self._first_spare():
            await self._delete(pod)
        for pod in list(self._cluster.anchors.items.values()):
            meta = pod.metadata
            key = meta.namespace, meta.name
            if names.REQUESTED in meta.annotations and not self._requests.is_live(key, meta.uid):
                await patch_pod(
                    self._kube, *key, meta.uid, {"annotations": {names.REQUESTED: None}}
                )

    def _first_spare(self) -> Pod | None:
        """Return an anchor that nothing needs at this very moment."""
        cluster, views = self._cluster, self._policies.views()
        self._deleted &= {pod.metadata.uid for pod in cluster.anchors.items.values()}
        if cluster.unsynced:
            return None
        needed = self._wanted() | {
            (node, view.config.spec.gate) for view in views for node in disks.nodes_in_doubt(view)
        }
        for pod in cluster.anchors.items.values():
            meta, node = pod.metadata, pod.spec.node_name
            if meta.namespace == self._settings.namespace:
                is_spare = (node, meta.labels[names.ANCHOR]) not in needed
            else:  # a drainer may know only this anchor, so it stays for as long as the drain
                places = needed & {(node, "Webhook"), (node, "Budget")}
                is_replaced = all(map(self._anchor_at, places)) and node not in cluster.marked_since
                is_spare = not places or is_replaced
            if is_spare and is_anchor(pod) and meta.uid not in self._deleted:
                return pod
        return None

    async def _make_way(self) -> None:
        """Take an anchor away for a moment, if its member cannot start beside it."""
        now = self._clock()
        self._made_way_at = {
            n: t for n, t in self._made_way_at.items() if now - t < _MAKES_WAY_EVERY
        }
        self._looked_at = {n: t for n, t in self._looked_at.items() if now - t < _RETRY_AFTER}
        for view in self._policies.views():
            for member in view.without_pod:
                node, pod = member.node or "", view.pods.get(member.id)
                anchor = self._anchor_at(place := (node, view.config.spec.gate))
                if not (pod and anchor) or member.scheduled or node in self._cluster.marked_since:
                    continue
                if node in self._made_way_at or node in self._looked_at:
                    continue
                self._looked_at[node] = now
                if await is_in_the_way(self._kube, self._cluster, anchor, pod):
                    self._made_way_at[node] = self._clock()
                    cause = f"it has made room for {member.pod}"
                    self._failures[place] = _Failure(cause, now, made_way=True)
                    await self._delete(anchor)

    async def _delete(self, pod: Pod) -> None:
        meta = pod.metadata
        self._standing = {place: uid for place, uid in self._standing.items() if uid != meta.uid}
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
        with contextlib.suppress(ConflictError):
            await self._kube.delete(PODS.path(meta.namespace, meta.name), options)
        self._deleted.add(meta.uid)

    async def _keep_budget(self, home: Named, *, is_needed: bool) -> None:
        """Keep the PDB over the anchors of `gate: Budget`, and no PDB that selects no anchor."""
        cluster, namespace = self._cluster, self._settings.namespace
        self._budget_failure = ""
        if is_needed and cluster.budgets.get(BUDGET_NAME, namespace) is None:
            try:
                await self._kube.create(BUDGETS.path(namespace), manifests.budget(home))
            except ConflictError:
                pass  # our cache has yet to show it
            except KubeError as error:
                self._budget_failure = f"no PDB holds its anchor pods: {error}"
        for (where, name), budget in list(cluster.budgets.items.items()):
            label = budget.metadata.labels.get(names.ANCHOR)
            if (
                label is None
                or not budget.metadata.controller
                or (is_needed and where == namespace)
            ):
                continue
            pods = (pod.metadata for pod in cluster.anchors.items.values())
            if not any((p.namespace, p.labels[names.ANCHOR]) == (where, label) for p in pods):
                await self._kube.delete(BUDGETS.path(where, name))
