"""Reads an etcd cluster, and moves its leader. It never changes etcd's membership or keys."""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common.access import CredentialLoader, Credentials
from nodeevictor.drivers.common.contract import (
    DriverContext,
    DriverError,
    ExpectedMember,
    Members,
    why_not_running,
)
from nodeevictor.drivers.common.endpoint import Endpoint, is_pod_address
from nodeevictor.drivers.common.labelled import LabelledPods
from nodeevictor.drivers.common.membership import members_of_pods
from nodeevictor.drivers.common.procedures import Switchover
from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.etcd import gateway
from nodeevictor.drivers.etcd.observation import Report, evaluate
from nodeevictor.drivers.etcd.spec import EtcdSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import PodSelector, Selector

# A flag may name any directory, so an emptyDir with one of these words in its path counts too.
LAYOUT = Layout(
    ("/var/lib/etcd", "/var/run/etcd", "/bitnami/etcd/data"), words=("data", "etcd", "wal")
)
_REPLACE_BY_HAND = (
    "Remove the member from etcd and add it again with etcdctl, then delete its claim and its pod"
)


class EtcdDriver:
    """The driver for one etcd cluster."""

    def __init__(self, spec: EtcdSpec, context: DriverContext):
        rebuild = {Strategy.REBUILD} if spec.rejoins_when_empty else set()
        self.traits = Traits(
            strategies=frozenset({Strategy.MAINTENANCE, *rebuild}),
            sees_data=True,
            stranded_remedy="" if rebuild else _REPLACE_BY_HAND,
            settle=5,  # etcd itself trusts a peer only after it has been connected for this long
            drain_interval=0.5,
            rest_interval=30,
            max_reading_age=8,
            read_timeout=20,
        )
        self._spec = spec
        self._context = context
        self._pods = LabelledPods([Selector(dict(spec.match_labels))], context)
        self._credential_loader = CredentialLoader(context, read=gateway.credentials_from)
        self._answered: set[str] = set()  # the pods that gave a status in the last reading
        self.fallback_selectors = self._pods.fallback_selectors

    async def resolve_selector(self) -> PodSelector:
        """Read the cluster's StatefulSets, and return the selector of its pods."""
        return await self._pods.resolve_selector()

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return one member for each pod, and one for each pod that should exist and does not."""
        return members_of_pods(
            pods,
            self._pods.sets,
            driver_state,
            size=self._spec.members,
            proven=self._answered,
            layout=LAYOUT,
        )

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Ask every member, and return what the answers show."""
        reports = await self._ask_all(members, await self._endpoints(members))
        self._answered = {name for name, each in reports.items() if each.status}
        observation = self._evaluate(members, reports, taken_at)
        return dataclasses.replace(observation, warnings=self._credential_loader.warnings())

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Move the leadership to a successor, if a fresh reading shows that the leader leaves."""
        endpoints = await self._endpoints(members)
        reports = await self._ask_all(members, endpoints)
        observation = self._evaluate(members, reports, self._context.clock())
        switchover = observation.procedures.get(Strategy.MAINTENANCE)
        if observation.blocker or not isinstance(switchover, Switchover):
            return
        successor = switchover.successor(request.successors)
        if successor and switchover.needs_prepare(request) and (to := reports[successor].status):
            try:
                await gateway.transfer_leadership(endpoints[switchover.leader], to.header.member_id)
            except DriverError as error:
                raise DriverError(f"{switchover.leader} {error}") from None

    async def finish(self, request: Finish, members: Members) -> None:
        """Do nothing, because moving the leadership back would only pause writes again."""

    def _evaluate(
        self, members: Members, reports: Mapping[str, Report], taken_at: float
    ) -> Observation:
        namespace, rejoins = self._context.namespace, self._spec.rejoins_when_empty
        return evaluate(members, reports, namespace=namespace, rejoins=rejoins, taken_at=taken_at)

    async def _endpoints(self, members: Members) -> dict[str, Endpoint]:
        secret, port = self._spec.secret, self._spec.port
        credentials = await self._credential_loader.load(secret) if secret else Credentials()
        return {
            name: Endpoint(
                self._context.transport, pod.status.pod_ip, port, credentials, gateway.SETTING
            )
            for name, expected in members.by_id.items()
            if (pod := expected.pod) and not why_not_running(pod)
            if is_pod_address(pod.status.pod_ip)
        }

    async def _ask_all(
        self, members: Members, endpoints: Mapping[str, Endpoint]
    ) -> dict[str, Report]:
        asked = (_ask(expected, endpoints.get(name)) for name, expected in members.by_id.items())
        return dict(zip(members.by_id, await asyncio.gather(*asked), strict=True))


async def _ask(expected: ExpectedMember, endpoint: Endpoint | None) -> Report:
    if expected.is_remembered:
        return Report(failure="has no pod (if it was removed on purpose, set etcd.members)")
    if endpoint is None:
        return Report(failure=why_not_running(expected.pod) or "has no address")
    try:
        status = await gateway.status(endpoint)
    except DriverError as error:
        return Report(failure=str(error))
    if not status.leader:
        return Report(status, "has no leader")
    try:
        alarms = await gateway.alarms(endpoint)
    except DriverError as error:
        return Report(status, f"is not shown to be in step with a quorum: it {error}")
    active = frozenset(each.alarm for each in alarms.alarms)
    if status.leader != status.header.member_id:
        return Report(status, alarms=active)
    try:
        return Report(status, alarms=active, listed=(await gateway.member_list(endpoint)).members)
    except DriverError as error:
        return Report(status, str(error), active)
