"""The Kubernetes side of a node group: its Nodes as they are now, and the eviction of its pods."""

from collections.abc import Sequence

import msgspec

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, ConflictError, NotFoundError
from nodeevictor.kube.fence import check_fence
from nodeevictor.kube.objects import Node, NodeSpec, Pod
from nodeevictor.kube.resources import NODES, PODS, Resource
from nodeevictor.platforms.contract import PlatformError
from nodeevictor.platforms.eks.groups import GROUP_LABEL

_OWN_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
_TOO_MANY_REQUESTS = 429


class InstanceSpec(NodeSpec, frozen=True):
    """A node's spec, with the ID of its machine, which the daemon's cache leaves out."""

    provider_id: str = msgspec.field(default="", name="providerID")


class InstanceNode(Node, frozen=True):
    """The Node of an EC2 instance."""

    spec: InstanceSpec = InstanceSpec()

    @property
    def instance(self) -> str:
        """The instance's ID, from a provider ID such as `aws:///us-east-1a/i-0123`."""
        return self.spec.provider_id.rpartition("/")[2]

    @property
    def is_ready(self) -> bool:
        """Whether the node's Ready condition is True."""
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)


async def nodes_of(kube: Kube, group: str) -> list[InstanceNode]:
    """Return the Nodes that have a group's label, by a live read."""
    return await kube.list_all(NODES.path(), InstanceNode, selector=f"{GROUP_LABEL}={group}")


async def pods_on(kube: Kube, node: Node) -> list[Pod]:
    """Return the pods of a node that have not finished, by a live read."""
    pods = await kube.list_all(PODS.path(), Pod, fields=f"spec.nodeName={node.metadata.name}")
    return [pod for pod in pods if not pod.is_finished]


def belongs_to_its_node(pod: Pod) -> bool:
    """Return whether this is a DaemonSet's pod or a mirror pod, which no drain evicts."""
    return any(owner.kind in ("DaemonSet", "Node") for owner in pod.metadata.owner_references)


def name_of(pod: Pod) -> str:
    """Return a pod's namespace and name."""
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


def tied_to_group(pods: Sequence[Pod], node: Node, copy: str) -> list[str]:
    """Return the pods of a node that would not select it if it were in the group's copy."""
    labels = node.metadata.labels | {GROUP_LABEL: copy}
    twin = Node(metadata=msgspec.structs.replace(node.metadata, labels=labels))
    return [name_of(pod) for pod in pods if pod.spec.selects(node) and not pod.spec.selects(twin)]


async def may_evict_anywhere(kube: Kube) -> bool:
    """Return whether the daemon may evict pods in every namespace."""
    wanted = {"verb": "create", "resource": "pods", "subresource": "eviction"}
    answer = await kube.create(_OWN_REVIEWS.path(), {"spec": {"resourceAttributes": wanted}})
    return bool(answer["status"]["allowed"])


async def evict(kube: Kube, pod: Pod) -> str:
    """Ask once for a pod's eviction, and return the refusal of a PDB or a webhook, or ""."""
    meta = pod.metadata
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": meta.name, "namespace": meta.namespace},
        "deleteOptions": {"preconditions": {"uid": meta.uid}},  # a successor may have its name
    }
    try:
        path = PODS.path(meta.namespace, meta.name, "eviction")
        await kube.call("POST", path, body=eviction, attempts=1)
    except (NotFoundError, ConflictError):
        check_fence()  # the fence raises a conflict too, which does not mean that the pod has gone
    except ApiError as error:
        refusal = f"{name_of(pod)} cannot be evicted: {error.message.rstrip('.')}"
        if error.code != _TOO_MANY_REQUESTS:
            raise PlatformError(refusal) from None
        return refusal
    return ""
