"""Cleans up what no policy can: used annotations, orphaned PDBs and stuck finalizers."""

import contextlib
from collections.abc import Iterable

import structlog
import tenacity

from nodeevictor.cluster import pdb_forms, single_use
from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.budgets import writes
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, KubeError, NotFoundError
from nodeevictor.kube.objects import Named, Pod, Policy
from nodeevictor.kube.resources import BUDGETS, NAMESPACES, NODES, PODS, POLICIES
from nodeevictor.model import names
from nodeevictor.telemetry.events import Events, ObjectReference

log = structlog.get_logger()
_LOOK_EVERY = 3.0
_ENDED = {names.FORCE_RELEASE: "ForceReleaseEnded", names.INTENT: "IntentEnded"}


class CleanupController(Controller[None]):
    """Removes a node's single-use annotations after its drain, and restores orphaned PDBs."""

    failure_message = "clean-up failed"

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        leadership: Leadership,
        events: Events,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._leadership = leadership
        self._events = events
        self._outdated: list[str] = []  # nodes whose annotations must change
        self._policy_keys: set[str] = set()
        self._orphans_possible = True

    def start(self) -> Iterable[Unsubscribe]:
        """Look for work after each plan."""
        return [self._policies.subscribe(self._find_work)]

    async def reconcile(self, key: None) -> None:
        """Write the annotations that are out of date, and restore the PDBs of deleted policies."""
        await self._update_annotations()
        if self._orphans_possible:
            await self._restore_orphans()

    def _find_work(self) -> None:
        """Note what is to be done. This runs right after a plan, while it matches the caches."""
        cluster, views = self._cluster, self._policies.views()
        if cluster.unsynced:
            return
        pods_known = not any(view.pods_unsynced for view in views)
        for name in sorted(cluster.forced) if pods_known else ():
            if self._drain_has_ended(name):
                cluster.end_annotation(name, names.FORCE_RELEASE, single_use.DRAIN_ENDED)
        self._outdated = [name for name in cluster.single_use.nodes if self._changes(name)]
        policies = {view.key for view in views}
        self._orphans_possible |= bool(self._policy_keys - policies)
        self._policy_keys = policies
        if self._outdated or self._orphans_possible:
            self.queue.add(None)

    def _drain_has_ended(self, node: str) -> bool:
        """Whether a drain of this node has begun, and no member holds the node any more.

        An annotation that was set ahead of its drain must stay until then.
        """
        member_decisions = self._policies.decisions_by_node.get(node, ())
        concerned = {decision.database for decision in member_decisions}
        views = [view for view in self._policies.views() if view.key in concerned]
        began = node in self._cluster.marked_since or any(
            move.forced and move.node == node for view in views for move in view.drain_state.moves
        )
        stored = all(
            view.plan and view.plan.drain_state == view.state.drain_state for view in views
        )
        return began and stored and not any(decision.holds_node for decision in member_decisions)

    def _changes(self, name: str) -> dict[str, str | None]:
        cluster = self._cluster
        node, record = cluster.nodes.get(name), cluster.single_use.record_of(name)
        if node is None:
            return {}
        recorded = node.metadata.annotations.get(names.SEEN)
        drain_active = (view.state.drain_active for view in self._policies.views())
        if not self._leadership.is_enforcing and recorded is None and not any(drain_active):
            return {}  # a daemon that only observes changes nothing
        changes: dict[str, str | None] = dict.fromkeys(cluster.single_use.ended_on(name))
        return changes | ({names.SEEN: record} if record != recorded else {})

    async def _update_annotations(self) -> None:
        cluster = self._cluster
        while self._outdated:
            name = self._outdated.pop()
            node, changes = cluster.nodes.get(name), self._changes(name)
            if node is None or not changes:
                continue
            ended = cluster.single_use.ended_on(name)
            # With the version, an annotation that someone has just set again is not removed.
            metadata = {"resourceVersion": node.metadata.resource_version, "annotations": changes}
            try:
                await self._kube.patch(NODES.path(name=name), {"metadata": metadata})
            except KubeError:
                self._outdated.append(name)
                raise
            subject = ObjectReference("Node", name, node.metadata.uid)
            for key, why in ended.items():
                is_early = why != single_use.DRAIN_ENDED
                message = f"removed the annotation {key}, since {why}"
                message += ". Set it again if you still mean it" if is_early else ""
                self._events.emit(_ENDED[key], message, subject, warning=is_early)

    async def _restore_orphans(self) -> None:
        """Restore the PDBs of policies that are gone because someone removed their finalizer."""
        kube, self._orphans_possible = self._kube, False
        try:
            for (namespace, name), budget in list(self._cluster.budgets.items.items()):
                saved = pdb_forms.read_saved(budget)
                if not isinstance(saved, pdb_forms.Saved) or saved.policy in ("", ".", ".."):
                    continue
                if await kube.find(POLICIES.path(namespace, saved.policy), Policy) is None:
                    await writes.restore(kube, BUDGETS.path(namespace, name))
                    log.info("orphaned PDB restored", budget=f"{namespace}/{name}")
        except KubeError:
            self._orphans_possible = True
            raise


class AbandonedPolicyController(Controller[tuple[str, str]]):
    """Takes our finalizer off the policies of a namespace that is being deleted.

    The namespace's RoleBindings go before its policies, so a policy cannot clean up there any more,
    and nothing is left to clean. This needs only the daemon's cluster-wide rights. The key is a
    policy's namespace and name.
    """

    failure_message = "finalizer not removed"
    backoff = tenacity.wait_fixed(_LOOK_EVERY)
    min_interval = _LOOK_EVERY

    def __init__(self, *, kube: Kube, cluster: Cluster, policies: PolicyRegistry):
        super().__init__()
        self._kube = kube
        self._policies = policies
        self._cluster = cluster

    def start(self) -> Iterable[Unsubscribe]:
        """Look for deleted policies at once, and after each plan."""
        self._queue_deleted()
        return [self._policies.subscribe(self._queue_deleted)]

    async def reconcile(self, key: tuple[str, str]) -> float | None:
        """Remove one policy's finalizer, if its namespace and all the pods there are going."""
        policy = self._cluster.policies.items.get(key)
        if policy is None or not _awaits_finalizer(policy):
            return None
        with contextlib.suppress(ConflictError, NotFoundError):
            if await self._is_abandoned(policy):
                await remove_finalizer(self._kube, policy)
        return _LOOK_EVERY

    def _queue_deleted(self) -> None:
        for key, policy in self._cluster.policies.items.items():
            if _awaits_finalizer(policy):
                self.queue.add(key)

    async def _is_abandoned(self, policy: Policy) -> bool:
        kube, name = self._kube, policy.metadata.namespace
        namespace = await kube.get(NAMESPACES.path(name=name), Named)
        if namespace.metadata.deletion_timestamp is None:
            return False
        return all(pod.is_terminating for pod in await kube.list_all(PODS.path(name), Pod))


def _awaits_finalizer(policy: Policy) -> bool:
    meta = policy.metadata
    return bool(meta.deletion_timestamp) and names.FINALIZER in meta.finalizers


async def remove_finalizer(kube: Kube, policy: Policy) -> None:
    """Take our finalizer off a policy."""
    meta = policy.metadata
    if names.FINALIZER in meta.finalizers:
        others = [each for each in meta.finalizers if each != names.FINALIZER]
        changes = {"resourceVersion": meta.resource_version, "finalizers": others}
        await kube.patch(POLICIES.path(meta.namespace, meta.name), {"metadata": changes})
