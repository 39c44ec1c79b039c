"""Reads a CloudNativePG cluster, and asks its operator for a switchover."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.cloudnativepg import instance, membership
from nodeevictor.drivers.cloudnativepg.observation import Handover, evaluate
from nodeevictor.drivers.cloudnativepg.resource import CLUSTERS, Cluster
from nodeevictor.drivers.cloudnativepg.spec import CloudNativePGSpec
from nodeevictor.drivers.common.access import CredentialLoader, Credentials
from nodeevictor.drivers.common.contract import (
    DriverContext,
    DriverError,
    ExpectedMember,
    Members,
    MissingDatabaseError,
    check_size,
    why_not_running,
)
from nodeevictor.drivers.common.endpoint import Endpoint, is_pod_address
from nodeevictor.drivers.common.membership import claims_in
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.objects import Named, Pod
from nodeevictor.kube.resources import CLAIMS
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import PodSelector


class CloudNativePGDriver:
    """The driver for one Cluster.

    The operator moves the primary off a cordoned node by itself, but not if every replica's node
    is cordoned too, and not for a taint that it does not know. The driver then asks for the move.
    """

    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.REBUILD}),
        sees_data=True,
        settle=10,  # the operator has both ends of a silent link give it up after 5 s
        drain_interval=1,
        rest_interval=30,
        max_reading_age=6,
        read_timeout=20,
    )

    def __init__(self, spec: CloudNativePGSpec, context: DriverContext):
        self._spec = spec
        self._context = context
        self._size = 0
        self._claims: list[Named] = []
        # A CA's certificate is public and is sent to nobody, so its Secret needs no label.
        self._authority = CredentialLoader(
            context, read=instance.authority_from, is_exempt=lambda _: True
        )
        self._secret = ""
        self.fallback_selectors = (membership.pod_selector_of(spec.cluster),)

    async def resolve_selector(self) -> PodSelector:
        """Read the Cluster and its claims, and return the selector of its instances."""
        cluster = await self._cluster()
        self._claims = await self._context.kube.list_all(
            CLAIMS.path(self._context.namespace),
            Named,
            selector=f"{membership.CLUSTER_LABEL}={self._spec.cluster}",
            attempts=1,
        )
        self._size, self._secret = cluster.spec.instances, cluster.authority_secret
        return self.fallback_selectors[0]

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return one member for each pod, and one for each instance that has only claims."""
        return membership.list_members(pods, self._claims, self._size)

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Ask every instance, and return what the answers and the Cluster show."""
        return (await self._survey(members, taken_at))[1]

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Ask for a switchover, if a new reading shows that the primary is to leave."""
        cluster, observation = await self._survey(members, self._context.clock())
        handover = observation.procedures.get(Strategy.MAINTENANCE)
        if not isinstance(handover, Handover) or not handover.needs_prepare(request):
            return
        order = cluster.switchover_to(
            handover.successor(request.successors) or "", self._context.clock()
        )
        path = CLUSTERS.path(self._context.namespace, self._spec.cluster, "status")
        with contextlib.suppress(ConflictError):  # the next reading shows if it is still needed
            await self._context.kube.patch(path, order)

    async def finish(self, request: Finish, members: Members) -> None:
        """Do nothing. Moving the primary back would only pause writes again."""

    async def _survey(self, members: Members, taken_at: float) -> tuple[Cluster, Observation]:
        is_any_running = not all(why_not_running(each.pod) for each in members.by_id.values())
        tls = await self._authority.load(self._secret) if is_any_running else Credentials()
        asked = await asyncio.gather(*(self._ask(each, tls) for each in members.by_id.values()))
        answers = dict(zip(members.by_id, asked, strict=True))
        # Read last, so that it shows a switchover which began while the instances answered.
        cluster, max_lag = await self._cluster(), self._spec.max_lag_bytes
        return cluster, evaluate(cluster, members, answers, max_lag=max_lag, taken_at=taken_at)

    async def _cluster(self) -> Cluster:
        path = CLUSTERS.path(self._context.namespace, self._spec.cluster)
        cluster = await self._context.kube.find(path, Cluster, attempts=1)
        if cluster is None:
            raise MissingDatabaseError(f"CloudNativePG cluster {self._spec.cluster} does not exist")
        check_size(cluster.title, cluster.spec.instances)
        return cluster

    async def _ask(self, expected: ExpectedMember, tls: Credentials) -> instance.Status | str:
        pod = expected.pod
        if pod is None:
            return "has no pod, or is still being copied by its Job"
        claims = {claim.metadata.name for claim in self._claims}
        if not pod.spec.node_name and claims.isdisjoint(claims_in(expected.volumes)):
            return "has lost its claims (the operator replaces it once its pod is deleted)"
        if why := why_not_running(pod):
            return why
        if not is_pod_address(pod.status.pod_ip):
            return "has no address"
        transport, setting = self._context.transport, "CloudNativePG 1.24 or later"
        try:
            endpoint = Endpoint(transport, pod.status.pod_ip, instance.PORT, tls, setting)
            return await instance.status(endpoint, expected.id)
        except DriverError as error:
            return str(error)
