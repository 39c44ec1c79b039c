"""A drainer's calls to the API server."""

import contextlib
import time
from dataclasses import dataclass

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, ConflictError, NotFoundError
from nodeevictor.kube.objects import Budget
from nodeevictor.kube.resources import BUDGETS, NODES, PODS
from nodeevictor.lab.drainers.pods import Pod
from nodeevictor.lab.objects import Object, manifest

EVICTED, NOT_FOUND, TOO_MANY_REQUESTS = 201, 404, 429
OUT_OF_SERVICE = "node.kubernetes.io/exclude-from-external-load-balancers"


@dataclass(frozen=True, slots=True)
class Answer:
    """What one eviction was told."""

    pod: str
    node: str
    code: int
    message: str
    at: float
    """Unix time."""


class Client:
    def __init__(self, kube: Kube):
        self.kube = kube
        self.answers: list[Answer] = []

    async def pods_on(self, node: str) -> list[Pod]:
        """Without those that belong to the node itself."""
        pods = await self.kube.list_all(PODS.path(), Pod, fields=f"spec.nodeName={node}")
        return [pod for pod in pods if not pod.belongs_to_its_node]

    async def budgets(self) -> list[Budget]:
        return await self.kube.list_all(BUDGETS.path(), Budget)

    async def evict(self, pod: Pod, body: Json) -> Answer:
        path = PODS.path(pod.namespace, pod.name, "eviction")
        try:
            await self.kube.call("POST", path, body=body, attempts=1)
            code, message = EVICTED, ""
        except ApiError as error:
            code, message = error.code, error.message
        self.answers.append(Answer(pod.name, pod.node_name, code, message, time.time()))
        return self.answers[-1]

    async def delete(self, pod: Pod, grace_period: int | None = None) -> str | None:
        """Past every budget. Returns the refusal, if the webhook holds the pod."""
        options: Json = {"preconditions": {"uid": pod.uid}}
        if grace_period is not None:
            options["gracePeriodSeconds"] = grace_period
        try:
            path = PODS.path(pod.namespace, pod.name)
            await self.kube.call("DELETE", path, body=options, attempts=1)
        except (ConflictError, NotFoundError):  # it has gone, and a successor may have its name
            pass
        except ApiError as error:
            return error.message
        return None

    async def is_gone(self, pod: Pod) -> bool:
        now = await self.kube.find(PODS.path(pod.namespace, pod.name), Object)
        return now is None or now.uid != pod.uid

    async def cordon(self, node: str, *, on: bool = True) -> None:
        await self.kube.patch(NODES.path(name=node), {"spec": {"unschedulable": on}})

    async def set_metadata(self, node: str, **metadata: object) -> None:
        await self.kube.patch(NODES.path(name=node), {"metadata": metadata})

    async def taint(self, node: str, taint: Json, *, on: bool = True) -> None:
        """Taints are one list, so a write must not undo another writer's."""
        while True:
            found = await self.kube.get(NODES.path(name=node), Object)
            taints = [each for each in found.spec.get("taints", ()) if each["key"] != taint["key"]]
            change = {
                "metadata": {"resourceVersion": found.metadata.resource_version},
                "spec": {"taints": [*taints, taint] if on else taints},
            }
            with contextlib.suppress(ConflictError):
                await self.kube.patch(NODES.path(name=node), change)
                return


def eviction_of(pod: Pod) -> Json:
    """By name alone, so that a retry reaches the pod's successor."""
    return manifest("policy/v1", "Eviction", pod.name, pod.namespace)
