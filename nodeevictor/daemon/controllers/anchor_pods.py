"""Keeps a tiny pod, the anchor, on each node that has a needed local disk and no member's pod."""

import contextlib
from collections.abc import Iterable

import structlog
import tenacity

from nodeevictor.cluster import pdb_forms
from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.anchors import MARK, anchor_name, anchors_of
from nodeevictor.daemon.policy.budgets import writes
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.objects import BudgetSpec, Pod
from nodeevictor.kube.resources import BUDGETS, PODS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.selectors import Selector
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_RETRY_AFTER = 5.0
_CACHE_CATCH_UP = 0.05
_NOBODY = 65534


class AnchorPodController(Controller[str]):
    """Creates and deletes each policy's anchor pods. The key is the policy's.

    Drainers ask before they evict a pod, but not before they destroy a disk. So a node that has a
    needed local disk and no pod of the member gets an anchor, whose eviction can be refused.
    """

    failure_message = "anchor pods not updated"
    error_label = "anchor"
    backoff = tenacity.wait_fixed(_RETRY_AFTER)
    min_interval = _CACHE_CATCH_UP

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
        image: str,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._requests = requests
        self._clock = clock
        self._events = events
        self._metrics = metrics
        self._image = image
        self._replace_at: dict[str, float] = {}  # anchors that a kubelet has refused, by UID

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the policies after each plan."""
        return [self._policies.subscribe(self._queue_concerned)]

    async def reconcile(self, key: str) -> float | None:
        """Give one policy the anchor pods that it needs, and their PDB under `gate: Budget`."""
        existing = {pod.metadata.uid for pod in self._cluster.anchors.items.values()}
        self._replace_at = {uid: at for uid, at in self._replace_at.items() if uid in existing}
        view = self._policies.view(key)
        if view is None or not self._is_concerned(view):
            return None
        try:
            await self._update(view)
        except KubeError as error:
            self._warn(view, str(error))
            raise
        return _RETRY_AFTER + _CACHE_CATCH_UP if self._replace_at else None

    def _queue_concerned(self) -> None:
        for view in filter(self._is_concerned, self._policies.views()):
            self.queue.add(view.key)

    def _warn(self, view: PolicyView, cause: str) -> None:
        message = f"a node with a needed local disk and no pod may be left unprotected: {cause}"
        self._events.emit("AnchorFailed", message, view.subject, warning=True)

    def _is_due_for_replacement(self, view: PolicyView, pod: Pod) -> bool:
        """Whether an anchor has ended, and the pause before its replacement is over.

        There is a pause because a kubelet that has refused one anchor will refuse the next.
        """
        if not pod.is_finished:
            return False
        now = self._clock()
        if pod.metadata.uid not in self._replace_at:
            self._replace_at[pod.metadata.uid] = now + _RETRY_AFTER
            self._metrics.errors.labels("anchor").inc()
            self._warn(view, f"the kubelet of {pod.spec.node_name} has ended its anchor")
        return now >= self._replace_at[pod.metadata.uid]

    def _is_concerned(self, view: PolicyView) -> bool:
        if self._cluster.unsynced or view.crash:
            return False
        if view.awaits_its_pods:
            return False
        return bool(view.without_pod or anchors_of(self._cluster, view) or self._has_budget(view))

    async def _update(self, view: PolicyView) -> None:
        kube = self._kube
        wanted, spared = disks.nodes_to_anchor(
            view, self._cluster, self._requests.node_named, self._clock()
        )
        present = set()
        for pod in anchors_of(self._cluster, view):
            node = self._cluster.nodes.get(pod.spec.node_name)
            is_current = node and pod.metadata.name == anchor_name(view, node.metadata.uid)
            is_needed = is_current and pod.spec.node_name in wanted | spared
            if is_needed and not pod.is_terminating and not self._is_due_for_replacement(view, pod):
                present.add(pod.spec.node_name)
                continue
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            with contextlib.suppress(ConflictError):
                await kube.delete(PODS.path(view.namespace, pod.metadata.name), options)

        needs_budget = not view.uses_webhook and bool(wanted | present)
        if self._has_budget(view) and not needs_budget:
            await kube.delete(BUDGETS.path(view.namespace, _budget_name(view)))
        elif needs_budget and not self._has_budget(view):
            with contextlib.suppress(ConflictError):
                await kube.create(BUDGETS.path(view.namespace), _budget(view))
        for name in wanted - present:
            if node := self._cluster.nodes.get(name):
                body = _anchor(view, name, node.metadata.uid, self._image)
                with contextlib.suppress(ConflictError):  # our cache has yet to show it
                    await kube.create(PODS.path(view.namespace), body)
                    log.info("anchor placed", policy=view.key, node=name)

    def _has_budget(self, view: PolicyView) -> bool:
        budget = self._cluster.budgets.get(_budget_name(view), view.namespace)
        return budget is not None and names.ANCHOR in budget.metadata.labels


def _metadata(view: PolicyView, name: str) -> Json:
    policy = view.subject
    owner = {
        "apiVersion": names.API_VERSION,
        "kind": policy.kind,
        "name": policy.name,
        "uid": policy.uid,
        "controller": True,  # or `kubectl drain` would ask for --force
    }
    return {"name": name, "labels": {names.ANCHOR: policy.uid}, "ownerReferences": [owner]}


def _budget_name(view: PolicyView) -> str:
    return f"{MARK}{view.uid}"


def _budget(view: PolicyView) -> Json:
    selector = Selector({names.ANCHOR: view.uid})
    spec = writes.spec_as_json(pdb_forms.tightened(BudgetSpec(selector=selector)))
    return {"metadata": _metadata(view, _budget_name(view)), "spec": spec}


def _anchor(view: PolicyView, node: str, node_uid: str, image: str) -> Json:
    size = {"cpu": "1m", "memory": "16Mi"}
    container = {
        "name": "anchor",
        "image": image,
        "command": ["sleep", "2147483647"],
        "resources": {"requests": size, "limits": size | {"cpu": "10m"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        "nodeName": node,
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 0,
        # Naming the node passes NoSchedule taints. Tolerating them would make Karpenter skip it.
        "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"metadata": _metadata(view, anchor_name(view, node_uid)), "spec": spec}
