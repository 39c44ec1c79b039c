"""Lists what shows which pods are one database: Services, images, and the signs of Patroni."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nodeevictor.cli.session import Session
from nodeevictor.drivers.patroni.strangers import PodSigns
from nodeevictor.drivers.workload.kinship import SERVICES, Service, WorkloadImage
from nodeevictor.kube import resources
from nodeevictor.upgrade.published import PublishedPolicy


@dataclass(frozen=True, slots=True)
class Evidence:
    services: Sequence[Service] = ()
    stateful_sets: Sequence[WorkloadImage] = ()
    deployments: Sequence[WorkloadImage] = ()
    pods: Sequence[PodSigns] = ()
    leaders: Collection[tuple[str, str]] = ()  # namespace and pod, by the databases' own word


async def gather_evidence(
    session: Session, namespace: str | None, policies: Sequence[PublishedPolicy]
) -> Evidence:
    services, sets, deployments, pods = await asyncio.gather(
        session.list(SERVICES, Service, namespace),
        session.list(resources.STATEFUL_SETS, WorkloadImage, namespace),
        session.list(resources.DEPLOYMENTS, WorkloadImage, namespace),
        session.list(resources.PODS, PodSigns, namespace),
    )
    leaders = {(each.namespace, m.pod) for each in policies for m in each.members if m.leader}
    return Evidence(services, sets, deployments, pods, leaders)
