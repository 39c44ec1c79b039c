"""Lists the pods, workloads and volumes among which the commands look for databases."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import msgspec

from nodeevictor.cli.catalog import read_catalog
from nodeevictor.cli.session import Session
from nodeevictor.cluster.durability import DISPOSABLE, Catalog, classify
from nodeevictor.drivers.foundationdb.resource import CLUSTERS, Cluster
from nodeevictor.kube import resources
from nodeevictor.kube.errors import NotFoundError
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


@dataclass(frozen=True, slots=True)
class Inventory:
    pods: Sequence[Pod] = ()
    stateful_sets: Sequence[Workload] = ()
    deployments: Sequence[Workload] = ()
    clusters: Sequence[Cluster] = ()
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


async def take_inventory(session: Session, namespace: str | None) -> Inventory:
    async def clusters() -> list[Cluster]:
        try:
            return await session.list(CLUSTERS, Cluster, namespace)
        except NotFoundError:  # the operator is not installed
            return []

    pods, sets, deployments, databases, claims, volumes = await asyncio.gather(
        session.list(resources.PODS, ListedPod, namespace),
        session.list(resources.STATEFUL_SETS, Workload, namespace),
        session.list(resources.DEPLOYMENTS, Workload, namespace),
        clusters(),
        session.list(resources.CLAIMS, ListedClaim, namespace),
        session.list(resources.VOLUMES, Volume),
    )
    by_name = {volume.metadata.name: volume for volume in volumes}
    by_key = {(claim.metadata.namespace, claim.metadata.name): claim for claim in claims}
    bound = {
        key: by_name[claim.spec.volume_name]
        for key, claim in by_key.items()
        if claim.spec.volume_name in by_name
    }
    return Inventory(pods, sets, deployments, databases, bound, by_key, await read_catalog(session))
