"""The pods, claims and volumes of a cluster, and which of the volumes die with their node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypedDict

import msgspec

from nodeevictor.cluster.durability import DISPOSABLE, Catalog, classify
from nodeevictor.kube.objects import Claim, Meta, Pod, Volume, Workload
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
    """Keeps the annotations that only the commands read."""

    our_annotations: _Annotations = msgspec.field(default_factory=_Annotations, name="annotations")  # type: ignore[assignment]


class ListedPod(Pod, frozen=True):
    metadata: AnnotatedMeta


class ListedClaim(Claim, frozen=True):
    metadata: AnnotatedMeta  # type: ignore[assignment]


@dataclass(frozen=True)
class VolumeInventory:
    pods: Sequence[Pod] = ()
    stateful_sets: Sequence[Workload] = ()
    _: KW_ONLY
    volumes: Mapping[tuple[str, str], Volume] | None = None  # by the namespace and name of a claim
    claims: Mapping[tuple[str, str], ListedClaim] = field(default_factory=dict)
    catalog: Catalog = field(default_factory=Catalog)

    def claims_of(self, pod: Pod) -> Iterator[tuple[str, Volume | None]]:
        for source in pod.spec.volumes:
            if claim := source.persistent_volume_claim:
                key = pod.metadata.namespace, claim.claim_name
                yield claim.claim_name, (self.volumes or {}).get(key)

    def dies_with_node(self, volume: Volume) -> bool:
        """Whether the volume holds data that is lost with its node."""
        return classify(volume.spec, self.catalog).storage is not Storage.NETWORK

    def is_scratch(self, volume: Volume) -> bool:
        """Whether its StorageClass says that no volume of its needs a policy."""
        found = self.catalog.storage_class(volume.spec.storage_class_name)
        stated = found.metadata.annotations.get(names.STORAGE, "") if found else ""
        return stated.strip().capitalize() == DISPOSABLE


def is_disposable(annotated: Pod | ListedClaim) -> bool:
    return annotated.metadata.annotations.get(names.DISPOSABLE) == "true"
