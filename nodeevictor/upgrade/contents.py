"""The pods and local volumes on some nodes, as the API server itself lists them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.cluster.durability import Catalog
from nodeevictor.kube.objects import Pod, Volume
from nodeevictor.model import names
from nodeevictor.upgrade.published import PublishedPolicy


@dataclass(frozen=True, slots=True)
class LocalClaim:
    """A claim that is bound, or was last bound, to a local volume on the node."""

    namespace: str
    name: str
    node: str
    is_bound: bool = True


@dataclass(frozen=True)
class Contents:
    """The pods and local claims on some nodes, with the cluster's volumes."""

    pods: Sequence[Pod] = ()
    volumes: Mapping[tuple[str, str], Volume] = field(default_factory=dict)  # bound, by claim
    claims: Sequence[LocalClaim] = ()
    unclaimed: Sequence[Volume] = ()
    catalog: Catalog = field(default_factory=Catalog)

    def volumes_of(self, pod: Pod) -> list[Volume]:
        """Return the volumes that are bound to the pod's claims."""
        keys = ((pod.metadata.namespace, name) for name in claims_of(pod))
        return [self.volumes[key] for key in keys if key in self.volumes]

    def namespaces(self) -> set[str]:
        """Return the namespaces that have a pod or a local claim on the nodes."""
        return {p.metadata.namespace for p in self.pods} | {c.namespace for c in self.claims}

    def guarded_by(self, policy: PublishedPolicy) -> Iterator[Pod]:
        """Return the pods on the nodes that are the policy's members."""
        return filter(policy.guards, self.pods)

    def anchors(self) -> Iterator[Pod]:
        """Return the anchor pods on the nodes."""
        return (pod for pod in self.pods if names.ANCHOR in pod.metadata.labels)


def claims_of(pod: Pod) -> list[str]:
    """Return the names of the claims that the pod mounts."""
    sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
    return [source.claim_name for source in sources if source]
