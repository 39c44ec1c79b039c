"""What anchors and placeholder pods share: one unprivileged container that only sleeps."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.objects import Node, Taint
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.drainers import Table

_NOBODY = 65534
_PASSING_TAINTS = ("node.kubernetes.io/", *names.EMPTYING_TAINTS)
LIMITS = {"cpu": "10m", "memory": "32Mi"}
NO_REQUESTS: Json = {"requests": dict.fromkeys(LIMITS, "0"), "limits": LIMITS}


@dataclass(frozen=True, slots=True)
class Image:
    """The anchors' image, with what it takes to pull and run it in the daemon's namespace."""

    name: str = "busybox:1.37"  # for a daemon that runs in no pod
    pull_secrets: tuple[Json, ...] = ()
    user: int = _NOBODY

    @classmethod
    def of_pod(cls, pod: Json) -> "Image":
        """Return the image of the daemon's own pod, and its user, which OpenShift assigns."""
        spec = pod["spec"]
        by_name = {each["name"]: each for each in spec["containers"]}
        container = by_name.get("nodeevictor", spec["containers"][0])
        context = spec.get("securityContext", {}) | container.get("securityContext", {})
        secrets = tuple(spec.get("imagePullSecrets", ()))
        return cls(container["image"], secrets, context.get("runAsUser") or _NOBODY)


async def read_image(kube: Kube, settings: Settings, own_pod: str) -> Image:
    """Return the image to use. `own_pod` is empty if the daemon runs in no pod."""
    pod = await kube.find(PODS.path(settings.namespace, own_pod), Json) if own_pod else None
    image = Image.of_pod(pod) if pod else Image()
    return replace(image, name=settings.anchor_image or image.name)


def sleeping_spec(container_name: str, image: Image, resources: Json | None) -> Json:
    """Return the pod's spec. With no `resources`, it gets the defaults of a LimitRange."""
    container: Json = {
        "name": container_name,
        "image": image.name,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "2147483647"],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "containers": [container | ({"resources": resources} if resources else {})],
        "imagePullSecrets": list(image.pull_secrets),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 0,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": image.user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def is_passing(taint_key: str, drainers: Table) -> bool:
    """Return whether a taint is ours, a drainer's, or one for a condition of the node."""
    marks = (sign.taint for row in drainers.values() for sign in row.marks)
    return taint_key.startswith(_PASSING_TAINTS) or taint_key in marks


def pool_taints(nodes: Iterable[Node], drainers: Table) -> list[Taint]:
    """Return the taints that these nodes have from their pools."""
    taints = (taint for node in nodes for taint in node.spec.taints)
    return [taint for taint in dict.fromkeys(taints) if not is_passing(taint.key, drainers)]
