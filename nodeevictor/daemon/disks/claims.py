"""Deletes a member's claims, so that it can start afresh on another node."""

import contextlib
from collections.abc import Callable, Sequence

from nodeevictor.cluster.durability import is_tied_to_node
from nodeevictor.cluster.storage import fits_no_node, nodes_of
from nodeevictor.daemon.services import Services
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.objects import ClaimSpec, Named, Node, Pod, Volume
from nodeevictor.kube.resources import CLAIMS, NODES, PODS, VOLUMES
from nodeevictor.model.snapshot import Member


class _Claim(Named, frozen=True):
    spec: ClaimSpec = ClaimSpec()


async def discard(
    services: Services, namespace: str, member: Member, is_justified: Callable[[], bool]
) -> list[str]:
    """Returns the claims that it deleted. This cannot be undone, so no cache is trusted."""
    kube, deleted = services.kube, []
    nodes = await kube.list_all(NODES.path(), Node)
    data, disposable, network = [
        [claim for name in names if (claim := await _bound(services, namespace, name))]
        for names in (member.claims, member.disposable_claims, member.network_claims)
    ]
    if any(claim.spec.volume_name not in member.local_volumes for claim in data):
        return []  # it has a new disk
    if not (data if member.claims else disposable):
        return []
    for claim in (*data, *disposable):
        if not await _is_given_up(services, claim, nodes, member):
            return []
    if network and await _is_used_by_others(services, namespace, member):
        return []
    # A local claim goes last. Until then the pod cannot start on half of its files, and a
    # deletion that was cut short is taken up again.
    for claim in (*network, *disposable, *data):
        pod = await kube.find(PODS.path(namespace, member.pod), Pod)
        if (pod and pod.spec.node_name) or not is_justified():
            break
        preconditions = {"preconditions": {"uid": claim.metadata.uid}}
        await kube.delete(CLAIMS.path(namespace, claim.metadata.name), preconditions)
        deleted.append(claim.metadata.name)
    if deleted:
        await _remake_pod(services, namespace, member.pod)
    return deleted


async def _bound(services: Services, namespace: str, name: str) -> _Claim | None:
    claim = await services.kube.find(CLAIMS.path(namespace, name), _Claim)
    is_bound = claim and claim.spec.volume_name and not claim.metadata.deletion_timestamp
    return claim if is_bound else None


async def _is_given_up(
    services: Services, claim: _Claim, nodes: Sequence[Node], member: Member
) -> bool:
    """Whether the node of the claim's disk is gone, or is being evacuated."""
    volume = await services.kube.find(VOLUMES.path(name=claim.spec.volume_name), Volume)
    if volume is None:
        return False
    if is_tied_to_node(volume.spec, services.cluster.catalog):
        return all(_is_evacuated(services, node, member) for node in nodes_of(volume, nodes) or ())
    pod = await services.kube.find(PODS.path(claim.metadata.namespace, member.pod), Pod)
    return member.stranded and pod is not None and fits_no_node(pod, nodes)


def _is_evacuated(services: Services, node: Node, member: Member) -> bool:
    signals = services.cluster.signals(node)
    annotations, is_closed = signals.annotations, signals.tainted_by_us or signals.is_drained
    is_its_node = node.metadata.name == member.node
    return is_its_node and annotations.evacuate and is_closed and not annotations.paused


async def _is_used_by_others(services: Services, namespace: str, member: Member) -> bool:
    return any(
        source.claim_name in member.network_claims
        for pod in await services.kube.list_all(PODS.path(namespace), Pod)
        if pod.metadata.name != member.pod and not pod.is_finished
        for volume in pod.spec.volumes
        if (source := volume.persistent_volume_claim)
    )


async def _remake_pod(services: Services, namespace: str, name: str) -> None:
    """A controller makes the claim again along with the pod."""
    pod = await services.kube.find(PODS.path(namespace, name), Pod)
    if pod and not pod.spec.node_name:
        # The version spares a pod that has been scheduled meanwhile, on a new claim.
        exactly = {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}
        with contextlib.suppress(ConflictError):
            await services.kube.delete(PODS.path(namespace, name), {"preconditions": exactly})
