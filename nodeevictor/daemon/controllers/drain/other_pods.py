"""Lists the other pods on a node, while the release of its members waits on the answer."""

import asyncio
from collections.abc import Iterable

import tenacity

from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.kube.topics import Topic
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.snapshot import OtherPods

_GOOD_FOR = 5.0
_REFRESH_AFTER = 1.0
_NEVER_DRAINED = ("DaemonSet", "Node")  # a Node owns its mirror pods


class OtherPodsLister(Controller[None]):
    """The controller that finds the pods on a node that are not members of any database.

    The daemon caches only guarded pods, so it lists the others when the planner needs them.
    """

    failure_message = "pods on a node not listed"
    backoff = tenacity.wait_fixed(_REFRESH_AFTER)

    def __init__(self, kube: Kube, clock: Clock, policies: PolicyRegistry):
        super().__init__()
        self.listed: Topic[[]] = Topic()
        self._kube = kube
        self._clock = clock
        self._policies = policies
        self._wanted: set[str] = set()
        self._listed: dict[str, tuple[float, OtherPods]] = {}

    def on(self, node: str) -> OtherPods | None:
        """Return the other pods on the node, or None if they were not listed recently."""
        at, other_pods = self._listed.get(node, (0, None))
        return other_pods if self._clock() - at < _GOOD_FOR else None

    def want(self, nodes: Iterable[str]) -> None:
        """Name the nodes whose pods are to be listed."""
        self._wanted = set(nodes)
        if self._wanted:
            self.queue.add(None)

    async def reconcile(self, key: None) -> None:
        """List the pods of each wanted node whose last list is over a second old."""
        now = self._clock()
        self._listed = {n: each for n, each in self._listed.items() if now - each[0] < _GOOD_FOR}
        due = [n for n in self._wanted if now - self._listed.get(n, (0,))[0] > _REFRESH_AFTER]
        if not due:
            return
        # Applied together, so that the quickest answer does not set the order of nodes.
        found = await asyncio.gather(*map(self._list, due))
        self._listed |= {node: (now, each) for node, each in zip(due, found, strict=True)}
        self.listed.publish()

    async def _list(self, node: str) -> OtherPods:
        unguarded, unaccounted = [], []
        fields = f"spec.nodeName={node}"
        for pod in await self._kube.list_all(PODS.path(), Pod, fields=fields):
            meta, view = pod.metadata, self._policies.policy_for(pod)
            if pod.is_finished or (meta.controller and meta.controller.kind in _NEVER_DRAINED):
                continue
            if names.ANCHOR in meta.labels and not (view and view.member_named(meta.name)):
                continue  # an anchor pod stands for a member, which is counted as such
            if view is None or view.in_own_namespace:
                unguarded.append(f"{meta.namespace}/{meta.name}")
            elif view.not_synced or view.member_named(meta.name) is None:
                unaccounted.append(f"{meta.namespace}/{meta.name}")
        return OtherPods(tuple(unguarded), tuple(unaccounted))
