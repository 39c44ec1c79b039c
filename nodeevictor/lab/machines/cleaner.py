"""Clears up after a node that is gone: its pods, and the claims on its local disks."""

import contextlib

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError, NotFoundError
from nodeevictor.kube.resources import CLAIMS, NODES, PODS
from nodeevictor.lab.accounts import Accounts
from nodeevictor.lab.machines.volumes import node_of
from nodeevictor.lab.objects import Object, View

_POD_COLLECTOR = ("kube-system", "pod-garbage-collector")
_VOLUME_CLEANER = ("default", "local-storage-admin")  # the local static provisioner's account


class Cleaner:
    """Kubernetes collects the pods itself, after a minute. It never frees the claims.

    Set `frees_claims` to False for a cluster that has no such controller, and `collects_pods` to
    False to wait for the real collector.
    """

    def __init__(self, kube: Kube, view: View, accounts: Accounts):
        self.collects_pods = True
        self.frees_claims = True
        self._kube = kube
        self._view = view
        self._accounts = accounts
        # Pods whose claim we delete. Should that of the pod fail, as when the API server
        # restarts, the scheduler may not look at it again for five minutes.
        self._stranded: set[str] = set()

    async def reconcile(self) -> None:
        for pod in list(self._view.pods.items.values()):
            is_forced = pod.metadata.deletion_grace_period_seconds == 0
            if self.collects_pods and not is_forced and await self._is_gone(pod.node_name):
                await self._collect(pod)
        for claim in list(self._view.claims.items.values()):
            volume = self._view.volumes.get(claim.spec.get("volumeName", ""))
            if (
                self.frees_claims
                and volume
                and not claim.is_terminating
                and await self._is_gone(node_of(volume))
            ):
                pods = self._view.pods.items.values()
                self._stranded |= {pod.uid for pod in pods if _waits_for(pod, claim)}
                await self._delete(CLAIMS.path(claim.namespace, claim.name), uid=claim.uid)
        await self._delete_stranded()

    async def _collect(self, pod: Object) -> None:
        """As the real collector, which first marks the pod as failed."""
        collector = await self._accounts.service_account(*_POD_COLLECTOR)
        path = PODS.path(pod.namespace, pod.name)
        with contextlib.suppress(ConflictError, NotFoundError):
            if pod.status.get("phase") not in ("Succeeded", "Failed"):
                version = {"resourceVersion": pod.metadata.resource_version}
                failed = {"metadata": version, "status": {"phase": "Failed"}}
                await collector.patch(f"{path}/status", failed)
            await collector.delete(path, _at_once(uid=pod.uid))

    async def _delete_stranded(self) -> None:
        pods = self._view.pods.items.values()
        stranded = [pod for pod in pods if pod.uid in self._stranded and not pod.node_name]
        self._stranded = {pod.uid for pod in stranded}
        for pod in stranded:
            # The version spares a pod that has been scheduled meanwhile, on a new claim.
            await self._delete(
                PODS.path(pod.namespace, pod.name),
                uid=pod.uid,
                resourceVersion=pod.metadata.resource_version,
            )

    async def _is_gone(self, node: str | None) -> bool:
        if not node or self._view.nodes.get(node):
            return False
        # The watch may not have seen a new node yet.
        return await self._kube.find(NODES.path(name=node), Object) is None

    async def _delete(self, path: str, **preconditions: str) -> None:
        cleaner = await self._accounts.service_account(*_VOLUME_CLEANER)
        with contextlib.suppress(ConflictError):
            await cleaner.delete(path, _at_once(**preconditions))


def _at_once(**preconditions: str) -> Json:
    return {"gracePeriodSeconds": 0, "preconditions": preconditions}


def _waits_for(pod: Object, claim: Object) -> bool:
    return (
        pod.namespace == claim.namespace
        and not pod.node_name
        and any(
            volume.get("persistentVolumeClaim", {}).get("claimName") == claim.name
            for volume in pod.spec.get("volumes", ())
        )
    )
