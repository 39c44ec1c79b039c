"""What is on some nodes at this moment, by the API server's word and not the daemon's."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.cli.catalog import read_catalog
from nodeevictor.cli.published import PolicyView, PublishedState
from nodeevictor.cli.session import Session
from nodeevictor.cluster.durability import Catalog
from nodeevictor.cluster.storage import is_node_local, nodes_of
from nodeevictor.kube import resources
from nodeevictor.kube.objects import Compact, Identity, Pod, Volume, VolumeSpec
from nodeevictor.model import names

_LISTED_ONE_BY_ONE = 16  # nodes; for more, one list of every pod costs less


class _ClaimedSpec(VolumeSpec, frozen=True):
    claim_ref: Identity | None = None  # type: ignore[assignment]


class _VolumeStatus(Compact, frozen=True):
    phase: str = ""


class _ClaimedVolume(Compact, frozen=True):
    metadata: Identity
    spec: _ClaimedSpec = _ClaimedSpec()
    status: _VolumeStatus = _VolumeStatus()


@dataclass(frozen=True, slots=True)
class LocalClaim:
    """One that is, or last was, bound to a volume on the node."""

    namespace: str
    name: str
    node: str
    is_bound: bool = True


@dataclass(frozen=True)
class Contents:
    pods: Sequence[Pod] = ()
    volumes: Mapping[tuple[str, str], Volume] = field(default_factory=dict)  # bound, by claim
    claims: Sequence[LocalClaim] = ()
    unclaimed: Sequence[Volume] = ()
    catalog: Catalog = field(default_factory=Catalog)

    def volumes_of(self, pod: Pod) -> list[Volume]:
        keys = ((pod.metadata.namespace, name) for name in claims_of(pod))
        return [self.volumes[key] for key in keys if key in self.volumes]

    def namespaces(self) -> set[str]:
        return {p.metadata.namespace for p in self.pods} | {c.namespace for c in self.claims}

    def guarded_by(self, policy: PolicyView) -> Iterator[Pod]:
        """Its members' pods, and its anchors."""
        for pod in self.pods:
            owners = {owner.uid for owner in pod.metadata.owner_references}
            is_anchor = names.ANCHOR in pod.metadata.labels and policy.source.metadata.uid in owners
            if is_anchor or policy.guards(pod):
                yield pod


def claims_of(pod: Pod) -> list[str]:
    sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
    return [source.claim_name for source in sources if source]


async def read_contents(
    session: Session, published: PublishedState, nodes: Collection[str]
) -> Contents:
    queries = [f"spec.nodeName={name}" for name in nodes]
    if len(queries) > _LISTED_ONE_BY_ONE:
        queries = ["spec.nodeName!="]
    lists = await asyncio.gather(*(session.list(resources.PODS, Pod, fields=q) for q in queries))
    present = [published.nodes[name] for name in nodes if name in published.nodes]
    catalog = await read_catalog(session, published.nodes.values())
    volumes, unclaimed = {}, []
    claims: list[LocalClaim] = []
    for each in await session.list(resources.VOLUMES, _ClaimedVolume):
        claim, volume = each.spec.claim_ref, Volume(metadata=each.metadata, spec=each.spec)
        is_bound = each.status.phase == "Bound"
        if claim is None:
            unclaimed.append(volume)
        elif is_bound:
            volumes[claim.namespace, claim.name] = volume
        if claim and is_node_local(volume, catalog):
            homes = (node.metadata.name for node in nodes_of(volume, present) or ())
            claims += (LocalClaim(claim.namespace, claim.name, home, is_bound) for home in homes)
    pods = [pod for found in lists for pod in found if pod.spec.node_name in nodes]
    return Contents(pods, volumes, claims, unclaimed, catalog)
