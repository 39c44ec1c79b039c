"""Evicts one pod."""

import secrets
from collections.abc import Callable

from nodeevictor.daemon.policy.pod_patches import patch_pod
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError, NotFoundError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.drain_state import Move

_ATTEMPTS = 5  # a pod that annotates itself, as Patroni's do, can win the race now and then


async def evict(
    kube: Kube,
    credential: Credential,
    namespace: str,
    move: Move,
    is_justified: Callable[[], bool],
    grace_period: Callable[[], int],
) -> bool:
    """Evict the move's pod while `is_justified`, and return whether this call evicted it.

    The pod first gets the `released` label, which takes it out of our tightened PDB.
    A `grace_period` of 0 leaves the pod its own: with none, its successor could start beside it.
    """
    try:
        for attempt in range(1, _ATTEMPTS + 1):
            if not is_justified():
                return False
            # A new value changes the resourceVersion, so an earlier eviction in flight fails.
            label = {"labels": {names.RELEASED: secrets.token_hex(4)}}
            pod = await patch_pod(kube, namespace, move.pod, move.pod_uid, label)
            if pod is None or pod.is_terminating or not is_justified():
                return False
            try:
                path = PODS.path(namespace, move.pod, "eviction")
                body = _eviction(pod, credential, grace_period())
                await kube.call("POST", path, body=body, attempts=1)
                return True
            except NotFoundError:
                return False
            except ConflictError:
                if attempt == _ATTEMPTS:
                    raise
        return False
    finally:
        await patch_pod(kube, namespace, move.pod, move.pod_uid, {"labels": {names.RELEASED: None}})


def _eviction(pod: Pod, credential: Credential, grace_period: int) -> Json:
    meta = pod.metadata
    options: Json = {"preconditions": {"uid": meta.uid, "resourceVersion": meta.resource_version}}
    if grace_period:
        options["gracePeriodSeconds"] = grace_period
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": meta.name, "annotations": {names.EVICTOR: credential.token}},
        "deleteOptions": options,
    }
