"""Keeps a tiny pod on each node whose needed disk has none, since drainers only ask for pods."""

import asyncio
import contextlib
import hashlib

import structlog

from nodeevictor.cluster import pdb_forms
from nodeevictor.daemon.budgets import writes
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.objects import BudgetSpec, Pod
from nodeevictor.kube.resources import BUDGETS, PODS
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector

log = structlog.get_logger()
MARK = "nodeevictor-anchor-"
_RETRY_AFTER = 5.0
_CACHE_CATCH_UP = 0.05
_NOBODY = 65534


def anchor_name(guard: Guard, node_uid: str) -> str:
    """It starts like a member's, so that the webhook is called for it."""
    digest = hashlib.sha256(f"{guard.status_store.subject.uid}/{node_uid}".encode()).hexdigest()
    return f"{min(guard.config.name_prefixes)}{MARK}{digest[:10]}"


def anchors_of(services: Services, guard: Guard) -> list[Pod]:
    """A pod's owner can copy our label, but a member or a stranger never counts as an anchor."""
    return [
        pod
        for pod in services.cluster.anchors.items.values()
        if (owner := pod.metadata.controller) and owner.uid == guard.status_store.subject.uid
        if pod.metadata.namespace == guard.namespace and MARK in pod.metadata.name
        if not guard.selects(pod)
    ]


class Anchors:
    def __init__(self, services: Services, loop: Loop):
        self._services = services
        self._loop = loop
        self._retry_at: dict[str, float] = {}
        self._replace_at: dict[str, float] = {}  # anchors that a kubelet has refused, by UID
        self._bell = Bell()

    def check(self) -> None:
        if any(self._is_concerned(guard) for guard in self._loop.guards()):
            self._bell.ring()

    async def run(self) -> None:
        services = self._services
        while True:
            await self._bell.wait(_RETRY_AFTER if self._retry_at or self._replace_at else None)
            existing = {pod.metadata.uid for pod in services.cluster.anchors.items.values()}
            self._replace_at = {uid: at for uid, at in self._replace_at.items() if uid in existing}
            now = services.clock()
            self._retry_at = {key: at for key, at in self._retry_at.items() if at > now}
            for guard in self._loop.guards():
                if guard.key in self._retry_at or not self._is_concerned(guard):
                    continue
                try:
                    await self._reconcile(guard)
                except KubeError as error:
                    self._retry_at[guard.key] = services.clock() + _RETRY_AFTER
                    self._report(guard, str(error))
            await asyncio.sleep(_CACHE_CATCH_UP)

    def _report(self, guard: Guard, cause: str) -> None:
        self._services.metrics.errors.labels("anchor").inc()
        message = f"a disk without a pod may not hold its node: {cause}"
        self._services.events.emit(
            "AnchorFailed", message, guard.status_store.subject, warning=True
        )

    def _is_due_for_replacement(self, guard: Guard, pod: Pod) -> bool:
        """A kubelet that has refused one anchor will refuse the next, so there is a pause."""
        if not pod.is_finished:
            return False
        now = self._services.clock()
        if pod.metadata.uid not in self._replace_at:
            self._replace_at[pod.metadata.uid] = now + _RETRY_AFTER
            self._report(guard, f"the kubelet of {pod.spec.node_name} has ended its anchor")
        return now >= self._replace_at[pod.metadata.uid]

    def _is_concerned(self, guard: Guard) -> bool:
        if self._services.cluster.unsynced or guard.crash:
            return False
        if guard.poller and guard.poller.awaits_its_pods:
            return False
        return bool(
            guard.disks.without_pod()
            or anchors_of(self._services, guard)
            or self._has_budget(guard)
        )

    async def _reconcile(self, guard: Guard) -> None:
        services, kube = self._services, self._services.kube
        wanted, spared = guard.disks.to_anchor()
        present = set()
        for pod in anchors_of(services, guard):
            node = services.cluster.nodes.get(pod.spec.node_name)
            is_current = node and pod.metadata.name == anchor_name(guard, node.metadata.uid)
            is_needed = is_current and pod.spec.node_name in wanted | spared
            if (
                is_needed
                and not pod.is_terminating
                and not self._is_due_for_replacement(guard, pod)
            ):
                present.add(pod.spec.node_name)
                continue
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            with contextlib.suppress(ConflictError):
                await kube.delete(PODS.path(guard.namespace, pod.metadata.name), options)

        needs_budget = not guard.uses_webhook and bool(wanted | present)
        if self._has_budget(guard) and not needs_budget:
            await kube.delete(BUDGETS.path(guard.namespace, _budget_name(guard)))
        elif needs_budget and not self._has_budget(guard):
            with contextlib.suppress(ConflictError):
                await kube.create(BUDGETS.path(guard.namespace), _budget(guard))
        for name in wanted - present:
            if node := services.cluster.nodes.get(name):
                body = _anchor(guard, name, node.metadata.uid, services.settings.anchor_image)
                with contextlib.suppress(ConflictError):  # our cache has yet to show it
                    await kube.create(PODS.path(guard.namespace), body)
                    log.info("anchor placed", policy=guard.key, node=name)

    def _has_budget(self, guard: Guard) -> bool:
        budget = self._services.cluster.budgets.get(_budget_name(guard), guard.namespace)
        return budget is not None and names.ANCHOR in budget.metadata.labels


def _metadata(guard: Guard, name: str) -> Json:
    policy = guard.status_store.subject
    owner = {
        "apiVersion": names.API_VERSION,
        "kind": policy.kind,
        "name": policy.name,
        "uid": policy.uid,
        "controller": True,  # or `kubectl drain` would ask for --force
    }
    return {"name": name, "labels": {names.ANCHOR: policy.uid}, "ownerReferences": [owner]}


def _budget_name(guard: Guard) -> str:
    return f"{MARK}{guard.status_store.subject.uid}"


def _budget(guard: Guard) -> Json:
    selector = Selector({names.ANCHOR: guard.status_store.subject.uid})
    spec = writes.spec_as_json(pdb_forms.tightened(BudgetSpec(selector=selector)))
    return {"metadata": _metadata(guard, _budget_name(guard)), "spec": spec}


def _anchor(guard: Guard, node: str, node_uid: str, image: str) -> Json:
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
    return {"metadata": _metadata(guard, anchor_name(guard, node_uid)), "spec": spec}
