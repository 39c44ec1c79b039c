"""Changes a pod's labels and annotations, and never those of a later pod of the same name."""

import msgspec

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS

_POD_IS_GONE = (404, 409, 422)  # the last two: its name now has another UID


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
