"""Evicts one pod, and clears what we put on pods."""

import secrets
from collections.abc import Callable

import msgspec

from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, ConflictError, NotFoundError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.drain_state import Move

_ATTEMPTS = 5  # a pod that annotates itself, as Patroni's do, can win the race now and then
_POD_IS_GONE = (404, 409, 422)  # the last two: its name now has another UID


async def evict(
    kube: Kube, credential: Credential, namespace: str, move: Move, is_justified: Callable[[], bool]
) -> bool:
    """Evict the move's pod while `is_justified`, and return whether this call evicted it.

    The pod first gets the `released` label, which takes it out of our tightened PDB.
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
                await kube.call("POST", path, body=_eviction(pod, credential), attempts=1)
                return True
            except NotFoundError:
                return False
            except ConflictError:
                if attempt == _ATTEMPTS:
                    raise
        return False
    finally:
        await patch_pod(kube, namespace, move.pod, move.pod_uid, {"labels": {names.RELEASED: None}})


async def patch_pod(kube: Kube, namespace: str, name: str, uid: str, metadata: Json) -> Pod | None:
    """Patch the metadata of the pod with this UID. Return the pod, or None if it is gone."""
    try:
        patched = await kube.patch(
            PODS.path(namespace, name), {"metadata": {"uid": uid, **metadata}}
        )
    except ApiError as error:
        if error.code not in _POD_IS_GONE:
            raise
        current = await kube.find(PODS.path(namespace, name), Pod)
        if current and current.metadata.uid == uid:
            raise
        return None
    return msgspec.convert(patched, Pod)


def _eviction(pod: Pod, credential: Credential) -> Json:
    meta = pod.metadata
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": meta.name, "annotations": {names.EVICTOR: credential.token}},
        "deleteOptions": {
            "preconditions": {"uid": meta.uid, "resourceVersion": meta.resource_version}
        },
    }
