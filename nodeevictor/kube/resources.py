"""API paths."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of Kubernetes object, as the API's paths name it."""

    api_version: str
    plural: str

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """Return the path of the collection or of one object.

        For a cluster-scoped object, pass `name=` alone.
        """
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name is not None:
            parts.append(_segment(name))
        if subresource:
            parts.append(subresource)
        return "/".join(parts)


def can_be_a_name(text: str) -> bool:
    """Whether the text can be an object's name in a path, without selecting another path."""
    return text not in ("", ".", "..")


def _segment(name: str) -> str:
    # Names come from policies and admission requests, and must never select another path.
    if not can_be_a_name(name):
        raise ValueError(f"{name!r} is not an object's name")
    return quote(name, safe=":")


NODES = Resource("v1", "nodes")
NAMESPACES = Resource("v1", "namespaces")
PODS = Resource("v1", "pods")
CLAIMS = Resource("v1", "persistentvolumeclaims")
VOLUMES = Resource("v1", "persistentvolumes")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
SECRETS = Resource("v1", "secrets")
CONFIG_MAPS = Resource("v1", "configmaps")
EVENTS = Resource("v1", "events")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
DEPLOYMENTS = Resource("apps/v1", "deployments")
BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
SELF_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
OWN_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
NODE_CLAIMS = Resource("karpenter.sh/v1", "nodeclaims")
NODE_POOLS = Resource("karpenter.sh/v1", "nodepools")
POLICIES = Resource("nodeevictor.io/v1alpha1", "drainpolicies")
NODE_DRAINS = Resource("nodeevictor.io/v1alpha1", "nodedrains")
NODE_UPGRADES = Resource("nodeevictor.io/v1alpha1", "nodeupgrades")

# The kinds on which a person pauses, approves or forces.
BY_KIND = {
    "Node": NODES,
    "Namespace": NAMESPACES,
    "Pod": PODS,
    "PersistentVolumeClaim": CLAIMS,
    "DrainPolicy": POLICIES,
    "NodeUpgrade": NODE_UPGRADES,
}
