"""The pods, claims and volumes of a cluster, and which of the volumes die with their node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypedDict

import msgspec

from nodeevictor.cluster.durability import DISPOSABLE, Catalog, classify
from nodeevictor.kube.objects import Claim, Meta, Pod, Volume
from nodeevictor.kube.workloads import Workload
from nodeevictor.model import names
from nodeevictor.model.snapshot import Storage

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_Annotations = TypedDict(
    "_Annotations",
    {
        "nodeevictor.io/disposable": str,
        "volume.kubernetes.io/selected-node": str,
    },
    total=False,
)


class AnnotatedMeta(Meta, frozen=True):
    """Metadata with two annotations that the daemon's caches do not keep."""

    our_annotations: _Annotations = msgspec.field(default_factory=_Annotations, name="annotations")  # type: ignore[assignment]


class ListedPod(Pod, frozen=True):
    """A pod that keeps the annotation which marks its data as disposable."""

    metadata: AnnotatedMeta


class ListedClaim(Claim, frozen=True):
    """A claim that keeps its annotations for disposable data and for the selected node."""

    metadata: AnnotatedMeta  # type: ignore[assignment]


@dataclass(frozen=True)
class VolumeInventory:
    """The pods, StatefulSets, claims and bound volumes of one namespace, or of all."""

    pods: Sequence[Pod] = ()
    stateful_sets: Sequence[Workload] = ()
    _: KW_ONLY
    volumes: Mapping[tuple[str, str], Volume] | None = None  # by the namespace and name of a claim
    claims: Mapping[tuple[str, str], ListedClaim] = field(default_factory=dict)
    catalog: Catalog = field(default_factory=Catalog)

    def claims_of(self, pod: Pod) -> Iterator[tuple[str, Volume | None]]:
        """Yield the name of each claim that the pod mounts, with its volume if it is bound."""
        for source in pod.spec.volumes:
            if claim := source.persistent_volume_claim:
                key = pod.metadata.namespace, claim.claim_name
                yield claim.claim_name, (self.volumes or {}).get(key)

    def dies_with_node(self, volume: Volume) -> bool:
        """Return whether the volume's data is lost with its node."""
        return classify(volume.spec, self.catalog).storage is not Storage.NETWORK

    def is_scratch(self, volume: Volume) -> bool:
        """Return whether the volume's StorageClass marks all its volumes as disposable."""
        found = self.catalog.storage_class(volume.spec.storage_class_name)
        stated = found.metadata.annotations.get(names.STORAGE, "") if found else ""
        return stated.strip().capitalize() == DISPOSABLE


def is_disposable(annotated: Pod | ListedClaim) -> bool:
    """Return whether a pod or a claim is annotated to say that its data may be lost."""
    return annotated.metadata.annotations.get(names.DISPOSABLE) == "true"
