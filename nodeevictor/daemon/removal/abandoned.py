"""Takes our finalizer off the policies of a namespace that is being deleted.

Its RoleBindings go before its policies, so the actor can no longer clean up there, and nothing is
left to clean. This needs only the daemon's cluster-wide rights.
"""

import asyncio

import structlog

from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, KubeError, NotFoundError
from nodeevictor.kube.objects import Named, Pod, Policy
from nodeevictor.kube.resources import NAMESPACES, PODS, POLICIES
from nodeevictor.model import names

log = structlog.get_logger()
_LOOK_EVERY = 3.0


class AbandonedPolicies:
    def __init__(self, services: Services):
        self._services = services
        self._bell = Bell()

    def check(self) -> None:
        if self._waiting():
            self._bell.ring()

    async def run(self) -> None:
        while True:
            while not self._waiting():
                await self._bell.wait()
            for policy in self._waiting():
                try:
                    if await self._is_abandoned(policy) and self._services.leadership.is_leader:
                        await remove_finalizer(self._services.kube, policy)
                except (ConflictError, NotFoundError):
                    pass
                except KubeError as error:
                    log.warning("finalizer not removed", error=str(error))
            await asyncio.sleep(_LOOK_EVERY)

    def _waiting(self) -> list[Policy]:
        return [
            policy
            for policy in self._services.cluster.policies.items.values()
            if policy.metadata.deletion_timestamp and names.FINALIZER in policy.metadata.finalizers
        ]

    async def _is_abandoned(self, policy: Policy) -> bool:
        kube, name = self._services.kube, policy.metadata.namespace
        namespace = await kube.get(NAMESPACES.path(name=name), Named)
        if namespace.metadata.deletion_timestamp is None:
            return False
        return all(pod.is_terminating for pod in await kube.list_all(PODS.path(name), Pod))


async def remove_finalizer(kube: Kube, policy: Policy) -> None:
    meta = policy.metadata
    if names.FINALIZER in meta.finalizers:
        others = [each for each in meta.finalizers if each != names.FINALIZER]
        changes = {"resourceVersion": meta.resource_version, "finalizers": others}
        await kube.patch(POLICIES.path(meta.namespace, meta.name), {"metadata": changes})
