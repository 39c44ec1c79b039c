"""Lists what shows which pods are one database: Services, images, and what drivers ask for."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from nodeevictor.cli.session import Session
from nodeevictor.drivers.common.kinship import SERVICES, PodImage, Service, WorkloadImage
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube import resources
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.kube.resources import Resource
from nodeevictor.upgrade.published import PublishedPolicy


@dataclass(frozen=True, slots=True)
class Evidence:
    """The objects, beyond the `Inventory`, that show which pods belong to one database."""

    services: Sequence[Service] = ()
    stateful_sets: Sequence[WorkloadImage] = ()
    deployments: Sequence[WorkloadImage] = ()
    pods: Sequence[PodImage] = ()
    leaders: Collection[tuple[str, str]] = ()  # namespace and pod, by the databases' own word
    extras: Sequence[Any] = ()  # the objects that the drivers' `Discovery.lists` name


async def gather_evidence(
    session: Session, namespace: str | None, policies: Sequence[PublishedPolicy]
) -> Evidence:
    """List the evidence in one namespace, or in all if `namespace` is None."""

    async def list_extra(resource: Resource, shape: type[Any]) -> list[Any]:
        try:
            return await session.list(resource, shape, namespace)
        except NotFoundError:  # a custom resource whose operator is not installed
            return []

    services, sets, deployments, pods = await asyncio.gather(
        session.list(SERVICES, Service, namespace),
        session.list(resources.STATEFUL_SETS, WorkloadImage, namespace),
        session.list(resources.DEPLOYMENTS, WorkloadImage, namespace),
        session.list(resources.PODS, PodImage, namespace),
    )
    wanted = [each for info in DRIVERS.values() for each in info.discovery.lists]
    lists = await asyncio.gather(*(list_extra(*each) for each in wanted))
    extras = [each for listed in lists for each in listed]
    leaders = {(each.namespace, m.pod) for each in policies for m in each.members if m.leader}
    return Evidence(services, sets, deployments, pods, leaders, extras)
