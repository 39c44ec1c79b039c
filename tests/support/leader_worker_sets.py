"""A stand-in for the LeaderWorkerSet controller, with the real one's objects, names and labels.

It makes one StatefulSet of leaders, and for each leader a StatefulSet of workers that the
leader's pod owns. It leaves out rollouts, status, subgroups and exclusive placement.
"""

import contextlib
from collections.abc import AsyncIterator

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.resources import PODS, STATEFUL_SETS
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.lab.tasks import cancel
from tests.support.definitions import define

API_VERSION = "leaderworkerset.x-k8s.io/v1"
NAME, GROUP, WORKER, SIZE = (
    f"leaderworkerset.sigs.k8s.io/{key}" for key in ("name", "group-index", "worker-index", "size")
)
_LEADER_UID = "lab.nodeevictor.io/leader-uid"  # the real one follows owner references instead


def leader_worker_set(
    name: str, namespace: str, replicas: int, size: int, *, pod_spec: Json | None = None
) -> Json:
    pod = {"containers": [{"name": "main", "image": images.IDLE}], **(pod_spec or {})}
    group = {
        "size": size,
        "restartPolicy": "RecreateGroupOnPodRestart",
        "workerTemplate": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return manifest(API_VERSION, "LeaderWorkerSet", name, namespace, spec=spec)


@contextlib.asynccontextmanager
async def running(lab: Lab, body: Json) -> AsyncIterator[None]:
    """Creates this LeaderWorkerSet, and keeps its groups as they are written there."""
    await define(lab, API_VERSION, "LeaderWorkerSet")
    controller = _Controller(lab, body)
    await lab.apply(body, controller.leaders())
    task = lab.background.spawn(lab.view.keep(controller.reconcile), "LeaderWorkerSet controller")
    try:
        yield
    finally:
        await cancel(task)


class _Controller:
    def __init__(self, lab: Lab, body: Json):
        self._lab = lab
        self._name: str = body["metadata"]["name"]
        self._namespace: str = body["metadata"]["namespace"]
        self._replicas: int = body["spec"]["replicas"]
        self._group: Json = body["spec"]["leaderWorkerTemplate"]
        self._workers: dict[str, set[str]] = {}  # the UIDs seen under each leader's UID

    def leaders(self) -> Json:
        template = self._group.get("leaderTemplate") or self._group["workerTemplate"]
        return self._stateful_set(self._name, self._replicas, template, {WORKER: "0"}, first=0)

    async def reconcile(self) -> None:
        pods = [
            pod
            for pod in self._lab.view.pods.items.values()
            if pod.namespace == self._namespace and pod.metadata.labels.get(NAME) == self._name
        ]
        for leader in pods:
            if leader.metadata.labels.get(WORKER) != "0" or leader.is_terminating:
                continue
            if leader.uid not in self._workers:
                await self._add_workers(leader)
            elif self._has_failed(leader, pods):
                options = {"propagationPolicy": "Foreground", "preconditions": {"uid": leader.uid}}
                with contextlib.suppress(ConflictError):
                    await self._lab.kube.delete(PODS.path(self._namespace, leader.name), options)

    def _has_failed(self, leader: Object, pods: list[Object]) -> bool:
        if self._group["restartPolicy"] != "RecreateGroupOnPodRestart":
            return False
        workers = [pod for pod in pods if pod.metadata.labels.get(_LEADER_UID) == leader.uid]
        seen = self._workers[leader.uid]
        seen.update(pod.uid for pod in workers)
        restarted = any(
            container["restartCount"]
            for pod in (leader, *workers)
            for container in pod.status.get("containerStatuses", ())
        )
        return restarted or seen != {pod.uid for pod in workers if not pod.is_terminating}

    async def _add_workers(self, leader: Object) -> None:
        """Fails, and is tried again, until the last leader's StatefulSet has been collected."""
        if self._group["size"] > 1:
            labels = {GROUP: leader.name.rpartition("-")[2], _LEADER_UID: leader.uid}
            template = self._group["workerTemplate"]
            body = self._stateful_set(
                leader.name, self._group["size"] - 1, template, labels, first=1
            )
            owner = {"apiVersion": "v1", "kind": "Pod", "name": leader.name, "uid": leader.uid}
            body["metadata"]["ownerReferences"] = [
                {**owner, "controller": True, "blockOwnerDeletion": True}
            ]
            await self._lab.kube.create(STATEFUL_SETS.path(self._namespace), body)
        self._workers[leader.uid] = set()

    def _stateful_set(
        self, name: str, replicas: int, template: Json, labels: dict[str, str], *, first: int
    ) -> Json:
        labels = {NAME: self._name, **labels}
        metadata = {
            "labels": {**template.get("metadata", {}).get("labels", {}), **labels},
            "annotations": {SIZE: str(self._group["size"])},
        }
        spec = {
            "replicas": replicas,
            "ordinals": {"start": first},
            "serviceName": self._name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": template["spec"]},
            "volumeClaimTemplates": self._group.get("volumeClaimTemplates", []),
        }
        return manifest("apps/v1", "StatefulSet", name, self._namespace, spec=spec)
