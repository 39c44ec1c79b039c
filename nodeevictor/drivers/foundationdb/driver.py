"""Reads a FoundationDB cluster, asks its operator for exclusions, and sets maintenance."""

import asyncio
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common.command_runner import (
    CommandRunner,
)
from nodeevictor.drivers.common.contract import (
    DriverContext,
    Members,
    MissingDatabaseError,
    why_not_running,
)
from nodeevictor.drivers.foundationdb import actions, commands, health, lock, membership, wake_up
from nodeevictor.drivers.foundationdb.fdbcli import STATUS_SECONDS, Session
from nodeevictor.drivers.foundationdb.history import CALM, ProcessGroupHistory
from nodeevictor.drivers.foundationdb.identity import Identity, uses_the_slot
from nodeevictor.drivers.foundationdb.observation import evaluate
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.drivers.foundationdb.resource import (
    CLUSTERS,
    KIND,
    Cluster,
    DetailedPod,
    PodDetails,
)
from nodeevictor.drivers.foundationdb.spec import FoundationDBSpec
from nodeevictor.drivers.foundationdb.status import parse_status
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import PodSelector


class FoundationDBDriver:
    """The driver for a FoundationDB cluster under fdb-kubernetes-operator."""

    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.EXCLUSION}),
        sees_data=True,
        own_zones=True,
        # The data distributor publishes its state every 5 s, so a status can be that far behind.
        settle=10,
        # For 65 s status hides the loss of a server that no earlier reading has shown.
        first_settle=CALM,
        stops_cost_recovery=True,
        replaces_first=True,
        drain_interval=2,
        rest_interval=60,
        return_interval=0.2,
        max_reading_age=20,  # a status takes 5 s or more while a process is unreachable
        read_timeout=90,
    )

    def __init__(self, spec: FoundationDBSpec, context: DriverContext):
        self._name = spec.cluster
        self._context = context
        self._kube = context.kube
        self._path = CLUSTERS.path(context.namespace, spec.cluster)
        self._runner = CommandRunner(context)
        self._cluster: Cluster | None = None
        self._neighbours: list[Cluster] = []
        self._sibling_uids: set[str] = set()
        self._details: dict[str, PodDetails] = {}
        self._history = ProcessGroupHistory()
        self._emptied: frozenset[str] | None = None  # None until the first reading
        self._connection_string = ""
        self._database = ""
        self.fallback_selectors = (membership.pod_selector_of(spec.cluster, None),)

    async def resolve_selector(self) -> PodSelector:
        """Read the FoundationDBCluster, and return the selector of its pods."""
        path = CLUSTERS.path(self._context.namespace)
        try:
            clusters = await self._kube.list_all(path, Cluster, attempts=1)
        except NotFoundError:  # the operator's CRD is not installed
            clusters = []
        self._cluster = next((c for c in clusters if c.metadata.name == self._name), None)
        self._neighbours = [each for each in clusters if each is not self._cluster]
        return membership.pod_selector_of(self._name, self._resolved())

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return the process groups, and store those that are proven to be empty."""
        driver_state = (
            driver_state
            if self._emptied is None
            else membership.with_emptied(driver_state, self._emptied)
        )
        return membership.members_of_groups(pods, self._cluster, driver_state)

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Run `status json`, and compare it with the FoundationDBCluster and earlier readings."""
        try:
            raw_status = await self._sample(members, moves, taken_at)
            # For 1,000 processes this takes tens of milliseconds, which the webhook cannot spare.
            self._history, observation, emptied = await asyncio.to_thread(
                evaluate, self._history, raw_status
            )
        except BaseException:
            self._history = self._history.interrupted()
            raise
        if emptied is not None:
            self._emptied = emptied
        return observation

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Take the lock if one is needed, request exclusions, and start or renew maintenance."""
        for owner in set(map(lock.owner_of, lock.awaiting(request.moves))):
            session, now = self._session(members, request.moves), self._context.clock()
            await actions.take_lock(session, request.moves, owner, now)
        if any(move.strategy is Strategy.EXCLUSION for move in request.moves):
            note = wake_up.due(self._history) or None
            await actions.update_removals(self._kube, self._path, request.moves, (), wake_up=note)
        if storage := [move for move in request.moves if uses_the_slot(move)]:
            session = self._session(members, request.moves)
            await actions.enter_maintenance(session, storage)

    async def finish(self, request: Finish, members: Members) -> None:
        """Clear these moves' removal requests, their maintenance and their lock."""
        if any(move.strategy is Strategy.EXCLUSION for move in request.moves):
            await actions.update_removals(self._kube, self._path, (), request.moves, wake_up="")
        storage = [move for move in request.moves if uses_the_slot(move)]
        owners = {Identity.of(move).lock_owner for move in request.moves}
        owners -= {"", *map(lock.owner_of, request.remaining)}
        if not (storage or owners):
            return
        cluster = await self._kube.find(self._path, Cluster)
        if cluster is None and not any(expected.pod for expected in members.by_id.values()):
            return  # the database has been deleted, and its maintenance with it
        session = self._session(members, (*request.moves, *request.remaining))
        if storage:
            await actions.leave_maintenance(session, storage, request.remaining)
        if owners:
            await actions.release_lock(session, owners)

    def _resolved(self) -> Cluster:
        if self._cluster is None:
            names = [each.metadata.name for each in self._neighbours]
            hint = f"; the nearest is {nearest(self._name, names)}" if names else ""
            raise MissingDatabaseError(f"{KIND} {self._name} does not exist{hint}")
        return self._cluster

    async def _sample(self, members: Members, moves: Sequence[Move], taken_at: float) -> RawStatus:
        cluster = self._resolved()
        await self._load_details(cluster, members)
        session = self._session(members, moves)
        status = await session.ask(commands.STATUS, parse_status, STATUS_SECONDS)
        entries: dict[str, int] = {}
        locks: dict[str, int] = {}
        is_shared = lock.is_shared(status, [cluster, *self._neighbours])
        if health.unusable(status):
            session.distrust()
        else:
            entries = await actions.read_list(session, cluster.lock_prefix)
            if is_shared or any(map(lock.owner_of, moves)):
                locks = await actions.read_list(session, lock.PREFIX)
            await self._identify(session, status.cluster.connection_string)
        ours = {cluster.status.connection_string, status.cluster.connection_string} - {""}
        # Once a sibling, always one: each CR learns of new coordinators in its own time.
        siblings = [
            each
            for each in self._neighbours
            if each.status.connection_string in ours or each.metadata.uid in self._sibling_uids
        ]
        self._sibling_uids = {each.metadata.uid for each in siblings}
        return RawStatus(
            taken_at=taken_at,
            ended_at=self._context.clock(),
            status=status,
            cluster=cluster,
            members=members,
            siblings=siblings,
            details=self._details,
            maintenance_list=entries,
            is_shared=is_shared,
            locks=locks,
            moves=tuple(moves),
            nodes=tuple(self._context.nodes()),
            volumes={
                name: self._context.volumes_of(expected.pod)
                for name, expected in members.by_id.items()
                if expected.pod and expected.volumes
            },
            database=self._database,
        )

    async def _load_details(self, cluster: Cluster, members: Members) -> None:
        """A pod's environment never changes, so this asks only when there is a new pod."""
        uids = {expected.pod.metadata.uid for expected in members.by_id.values() if expected.pod}
        if uids - self._details.keys():
            pods = await self._kube.list_all(
                PODS.path(self._context.namespace),
                DetailedPod,
                selector=membership.selector_of(self._name, cluster).as_query(),
                attempts=1,
            )
            self._details = {pod.metadata.uid: pod.spec for pod in pods}

    async def _identify(self, session: Session, connection_string: str) -> None:
        """Of the connection string only the description lasts, and two databases can share it."""
        if connection_string != self._connection_string:
            cluster_id = await session.ask(commands.read_cluster_id(), commands.parse_cluster_id)
            self._database = f"foundationdb/{cluster_id or connection_string.partition(':')[0]}"
            self._connection_string = connection_string

    def _session(self, members: Members, moves: Sequence[Move]) -> Session:
        """Return a session that prefers healthy pods outside the zone that is being drained."""
        moving, open_zones = {m.member for m in moves}, {m.zone for m in moves} - {None}
        ranks = {}
        for name, expected in members.by_id.items():
            if expected.pod and not why_not_running(expected.pod) and not membership.is_stray(name):
                record = self._history.records.get(name)
                is_healthy = record and not (
                    record.missing or record.was_marked or record.is_drained
                )
                if name in moving:
                    ranks[expected.pod_name] = 3
                elif record and record.zone in open_zones:
                    ranks[expected.pod_name] = 2
                else:
                    ranks[expected.pod_name] = 0 if is_healthy and expected.pod.is_ready else 1
        return Session(self._runner, ranks)
