"""`PolicyRegistry`: the daemon's list of policies, and the place to read them from."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import structlog

from nodeevictor.cluster.caches import Cluster, NodeChange
from nodeevictor.daemon.policy.budgets.matching import MatchedPdbs
from nodeevictor.daemon.policy.poller import DatabasePoller
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.results import ProbeResult
from nodeevictor.daemon.policy.tasks import KeyedTasks
from nodeevictor.daemon.policy.tracker import PolicyTracker
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock
from nodeevictor.model.plan import MemberDecision
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

_CACHES_FIRST = 10.0


class PolicyRegistry:
    """Every DrainPolicy in the cluster, each as a `PolicyView` that is built on demand.

    The registry passes each change in the cluster's caches on to the policies that it concerns.
    Build it before any other subscriber of those caches, so that none can read an outdated view.
    """

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        clock: Clock,
        settings: Settings,
        leadership: Leadership,
        requests: EvictionRequests,
        throttle: Throttle,
        events: Events,
        metrics: Metrics,
        driver_context: Callable[[str], DriverContext],
    ):
        # Published in the middle of a change, so a subscriber may only queue work.
        self.needs_plan: Topic[[]] = Topic()
        self.removed: Topic[[str]] = Topic()  # the key of a policy that is gone
        self.decisions_by_node: Mapping[str, Sequence[MemberDecision]] = {}  # of the last pass
        self.last_pass_at = clock()
        self._planned: Topic[[]] = Topic()
        self._views_of_pass: list[PolicyView] | None = None  # while its subscribers are called
        self._cluster = cluster
        self._clock = clock
        self._requests = requests
        self._trackers: dict[str, PolicyTracker] = {}
        self._by_namespace: dict[str, list[PolicyTracker]] = {}  # the oldest first
        self._zone_labels: set[str] = set()
        self._pollers = KeyedTasks()
        self._new_tracker = partial(
            PolicyTracker,
            kube=kube,
            cluster=cluster,
            clock=clock,
            settings=settings,
            leadership=leadership,
            requests=requests,
            events=events,
            metrics=metrics,
            driver_context=driver_context,
            new_poller=partial(
                DatabasePoller,
                kube=kube,
                clock=clock,
                throttle=throttle,
                metrics=metrics,
                watch_period=settings.watch_period,
            ),
        )
        changes = cluster.changes
        changes.synced.subscribe(self._invalidate)
        changes.node.subscribe(self._node_object_changed)
        changes.node_changed.subscribe(self._node_changed)
        changes.volume.subscribe(self._volume_changed)
        changes.claim.subscribe(self._invalidate)
        changes.policy.subscribe(self._policy_changed)
        changes.budget.subscribe(self._invalidate)
        changes.anchor.subscribe(self._anchor_changed)
        leadership.changed.subscribe(self._invalidate)
        requests.changed.subscribe(self.replan)

    def views(self) -> list[PolicyView]:
        """Return a view of every policy."""
        if self._views_of_pass is not None:
            return list(self._views_of_pass)
        return [tracker.view() for tracker in self._trackers.values()]

    def views_in(self, namespace: str) -> list[PolicyView]:
        """Return a view of each policy in the namespace, the oldest first."""
        return [tracker.view() for tracker in self._by_namespace.get(namespace, ())]

    def views_on(self, node: str) -> list[PolicyView]:
        """Return a view of each policy that has a member's pod or disk on the node."""
        return [view for view in self.views() if node in view.placement.nodes]

    def view(self, key: str) -> PolicyView | None:
        """Return a view of the policy `namespace/name`, if it exists."""
        tracker = self._trackers.get(key)
        return tracker.view() if tracker else None

    def policy_for(self, pod: Pod) -> PolicyView | None:
        """Return a view of the policy that guards the pod: the oldest one that selects it."""
        trackers = self._by_namespace.get(pod.metadata.namespace, ())
        return next((tracker.view() for tracker in trackers if tracker.selects(pod)), None)

    def matched_pdbs(self, key: str) -> MatchedPdbs:
        """Return the PDBs over the members of an existing policy, and what each allows."""
        return self._trackers[key].match_pdbs()

    def subscribe(self, subscriber: Callable[[], object]) -> Callable[[], object]:
        """Have a function called after each planning pass, and return a way to unsubscribe it.

        Every change of a policy is followed by a pass.
        """
        return self._planned.subscribe(subscriber)

    def replan(self) -> None:
        """Ask for a planning pass."""
        self.needs_plan.publish()

    def read_soon(self, key: str) -> None:
        """Ask for a new reading of a policy's database."""
        if tracker := self._trackers.get(key):
            tracker.read_soon()

    def record_probe(self, probed: PolicyView, result: ProbeResult) -> bool:
        """Record the outcome of a policy's webhook probe, and return whether it is news."""
        tracker = self._tracker_of(probed)
        return tracker is not None and tracker.record_probe(result)

    def record_missing_permissions(self, reviewed: PolicyView, clause: str) -> bool:
        """Record which RBAC grant a policy lacks, if any, and return whether that is news."""
        tracker = self._tracker_of(reviewed)
        return tracker is not None and tracker.record_missing_permissions(clause)

    def record_anchor_failure(self, anchored: PolicyView, clause: str) -> bool:
        """Record which node of a policy lacks its anchor, and return whether that is news."""
        tracker = self._tracker_of(anchored)
        return tracker is not None and tracker.record_anchor_failure(clause)

    @property
    def trackers(self) -> Mapping[str, PolicyTracker]:
        """The live object of each policy, by key. Only the drain controller changes these."""
        return self._trackers

    def record_pass(self, decisions_by_node: Mapping[str, Sequence[MemberDecision]]) -> None:
        """Record the end of a planning pass, and call the subscribers."""
        self.decisions_by_node = decisions_by_node
        # A dozen subscribers each look at every policy, and they only queue work.
        self._views_of_pass = self.views()
        try:
            self._planned.publish()
        finally:
            self._views_of_pass = None
        self.last_pass_at = self._clock()

    async def run(self) -> None:
        """Run each policy's poller until cancelled."""
        await self._pollers.run()

    def _tracker_of(self, view: PolicyView) -> PolicyTracker | None:
        # A policy that was deleted and made again keeps its name, so compare UIDs.
        tracker = self._trackers.get(view.key)
        return tracker if tracker and tracker.store.subject.uid == view.uid else None

    def _invalidate(self, namespace: str | None = None) -> None:
        every = self._trackers.values()
        for tracker in every if namespace is None else self._by_namespace.get(namespace, ()):
            tracker.invalidate()
        self.replan()

    def _anchor_changed(self, pod: Pod | None) -> None:
        if pod:
            self._requests.adopt(pod)
        self.replan()

    def _volume_changed(self, name: str) -> None:
        for tracker in self._trackers.values():
            if name in tracker.members.volumes:
                tracker.invalidate()

    def _node_changed(self, change: NodeChange) -> None:
        # Most changes are of some label, which matters only to find the node of a pod-less disk.
        is_minor = not (
            change.is_material or change.concerns_all or change.labels & self._zone_labels
        )
        for tracker in self._trackers.values():
            if not is_minor or tracker.members.is_searching:
                tracker.node_changed(change)
        if change.is_material:
            self.replan()

    def _node_object_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None:
            return
        name, was = old.metadata.name, self._cluster.signals(old)
        is_deleted = new is None or new.metadata.uid != old.metadata.uid
        for tracker in self._trackers.values() if is_deleted else ():
            tracker.node_deleted(name)
        if was.is_drained and (is_deleted or name not in self._cluster.drained):
            self._requests.withdraw(old)
        elif new and new.boot_id != old.boot_id:
            self._requests.end_attempts(name)  # the drain that they belonged to is over

    def _policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        meta = (new or old).metadata  # type: ignore[union-attr]
        key = f"{meta.namespace}/{meta.name}"
        tracker = self._trackers.get(key)
        if tracker and (new is None or tracker.store.subject.uid != meta.uid):
            del self._trackers[key]
            self._pollers.stop(key)
            self.removed.publish(key)
            tracker = None
        if new and tracker:
            tracker.policy_changed(new)
        elif new:
            tracker = self._trackers[key] = self._new_tracker(new)
            tracker.needs_plan.subscribe(self.replan)
            tracker.poller_replaced.subscribe(partial(self._restart_poller, key))
            self._restart_poller(key)
        self._zone_labels = {each.config.spec.zone_label for each in self._trackers.values()}
        self._rank_policies(meta.namespace)
        self.replan()

    def _rank_policies(self, namespace: str) -> None:
        """Sort a namespace's policies by age, and invalidate them all."""
        ranked = sorted(
            (each for each in self._trackers.values() if each.namespace == namespace),
            key=lambda each: (each.store.policy.metadata.creation_timestamp, each.store.name),
        )
        self._by_namespace[namespace] = ranked
        if not ranked:
            del self._by_namespace[namespace]
        for rank, tracker in enumerate(ranked):
            tracker.set_neighbours(older=ranked[:rank], younger=ranked[rank + 1 :])

    def _restart_poller(self, key: str) -> None:
        if poller := self._trackers[key].poller:
            self._pollers.start(key, partial(self._poll, key, poller))
        else:
            self._pollers.stop(key)

    async def _poll(self, key: str, poller: DatabasePoller) -> None:
        structlog.contextvars.bind_contextvars(policy=key)
        # No reading is of use before the caches are filled, and hundreds would slow their lists.
        await self._cluster.wait_until_listed(_CACHES_FIRST)
        await poller.run()
