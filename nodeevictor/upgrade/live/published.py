"""Reads what the daemon has published: our resources and its Lease."""

import asyncio
import contextlib
import dataclasses
import email.utils
import time
from collections.abc import Sequence

from pydantic import ValidationError

from nodeevictor.cluster.installation import LEASES, NAME
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects, resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.object_watch import Document
from nodeevictor.kube.objects import Named, Node, NodeDrain, Policy
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.upgrade.errors import MissingCrdError, UnknownNameError
from nodeevictor.upgrade.live.listing import ATTEMPTS, list_objects
from nodeevictor.upgrade.published import (
    PublishedDaemon,
    PublishedPolicy,
    PublishedState,
    evaluate_lease,
)


async def read_policies(kube: Kube, namespace: str | None) -> list[PublishedPolicy]:
    """Return the policies of one namespace, or of all.

    Raises `UnknownNameError` if there is no such namespace.
    """
    policies = await list_objects(kube, resources.POLICIES, Policy, namespace)
    if namespace and not policies:
        path = resources.NAMESPACES.path(name=namespace)
        if await kube.find(path, Named, attempts=ATTEMPTS) is None:
            raise UnknownNameError(f"there is no namespace {namespace}")
    return [PublishedPolicy(policy) for policy in policies]


async def daemon_namespace(
    kube: Kube, given: str | None, policies: Sequence[PublishedPolicy]
) -> str:
    """Return the daemon's namespace: the one given, the one that it published, or the default."""
    outlines = [policy.summary for policy in policies if policy.summary]
    if given or outlines:
        return given or max(outlines, key=lambda each: each.written_at).daemon_namespace
    with contextlib.suppress(ApiError):  # a viewer may not read the registration
        path = resources.WEBHOOKS.path(name=NAME)
        registration = await kube.get(path, Document, attempts=ATTEMPTS)
        if home := registration.metadata.annotations.get(f"{names.GROUP}/namespace"):
            return home
    return names.DEFAULT_NAMESPACE


async def read_published(
    kube: Kube, own: str | None, namespace: str | None = None
) -> PublishedState:
    """Return all that the daemon has published, with the policies of one namespace or of all.

    `own` is the daemon's namespace, if the caller knows it.
    """
    policies = await read_policies(kube, namespace)
    own = await daemon_namespace(kube, own, policies)
    now = await server_time(kube)
    nodes, reports, daemon, annotations = await asyncio.gather(
        list_objects(kube, resources.NODES, Node),
        list_objects(kube, resources.NODE_DRAINS, NodeDrain),
        read_daemon(kube, own, now),
        _annotations_of_namespace(kube, own),
    )
    by_name = {node.metadata.name: node for node in nodes}
    drains = {}
    for report in reports:
        with contextlib.suppress(ValidationError):
            status = NodeDrainStatus.model_validate(report.status, extra="ignore")
            node = by_name.get(report.metadata.name)
            if node is None or node.metadata.uid == status.node_uid:
                drains[report.metadata.name] = status
    return PublishedState(now, daemon, policies, by_name, drains, annotations)


async def read_upgrades(kube: Kube) -> tuple[list[NodeUpgrade], str]:
    """Return the NodeUpgrades, and a clause if the caller may not read them.

    Drains work without them, so neither that nor a missing CRD is an error.
    """
    try:
        found = await list_objects(kube, resources.NODE_UPGRADES, objects.NodeUpgrade)
    except MissingCrdError:
        return [], ""
    except ApiError as error:
        if error.code != 403:
            raise
        return [], "you may not list nodeupgrades, so none is shown"
    return [NodeUpgrade.of(each) for each in found], ""


async def with_upgrades(kube: Kube, published: PublishedState) -> PublishedState:
    """Return the state with the NodeUpgrades, which only the commands that show them read."""
    upgrades, problem = await read_upgrades(kube)
    return dataclasses.replace(published, upgrades=upgrades, upgrades_problem=problem)


async def read_daemon(kube: Kube, namespace: str, now: float) -> PublishedDaemon:
    """Return what the daemon's Lease shows, or that the caller may not read the Lease."""
    try:
        found = await kube.find(LEASES.path(namespace, NAME), Document, attempts=ATTEMPTS)
    except ApiError as error:
        if error.code != 403:
            raise
        problem = f"you may not get the Lease {namespace}/{NAME}, which shows if the daemon runs"
        return PublishedDaemon(namespace, problem, is_known=False)
    return evaluate_lease(found, namespace, now)


async def server_time(kube: Kube) -> float:
    """Return the API server's time, or ours if it gives none."""
    async with kube.stream("GET", "/version") as response:
        with contextlib.suppress(ValueError):
            return email.utils.parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    return time.time()


async def _annotations_of_namespace(kube: Kube, name: str) -> Annotations:
    found = await kube.find(resources.NAMESPACES.path(name=name), Named, attempts=ATTEMPTS)
    if found is None:
        return Annotations()
    return read_annotations(found.metadata.annotations, found.metadata.uid)
