"""Reads a FoundationDB cluster, asks its operator for exclusions, and sets maintenance."""

import asyncio
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common.contract import (
    MissingDatabaseError,
    Roster,
    Surroundings,
    why_not_running,
)
from nodeevictor.drivers.foundationdb import actions, commands, health, lock, membership
from nodeevictor.drivers.foundationdb.fdbcli import STATUS_SECONDS, Fdbcli, Session
from nodeevictor.drivers.foundationdb.history import Census
from nodeevictor.drivers.foundationdb.identity import Identity, uses_the_slot
from nodeevictor.drivers.foundationdb.observation import FoundationDBReading, judge
from nodeevictor.drivers.foundationdb.raw_status import Sample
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
from nodeevictor.model.observation import Reading, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import Scope


class FoundationDBDriver:
    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.EXCLUSION}),
        sees_data=True,
        own_zones=True,
        settle=75,
        drain_interval=2,
        rest_interval=60,
        return_interval=0.2,
        max_reading_age=20,  # a status takes 5 s or more while a process is unreachable
        read_timeout=90,
    )

    def __init__(self, spec: FoundationDBSpec, surroundings: Surroundings):
        self._name = spec.cluster
        self._surroundings = surroundings
        self._kube = surroundings.kube
        self._path = CLUSTERS.path(surroundings.namespace, spec.cluster)
        self._fdbcli = Fdbcli(surroundings.kube, surroundings.namespace)
        self._cluster: Cluster | None = None
        self._neighbours: list[Cluster] = []
        self._sibling_uids: set[str] = set()
        self._details: dict[str, PodDetails] = {}
        self._census = Census()
        self._emptied: frozenset[str] | None = None  # None until the first reading
        self._connection_string = ""
        self._database = ""
        self.presumed = (membership.scope_of(spec.cluster, None),)

    async def survey(self) -> Scope:
        path = CLUSTERS.path(self._surroundings.namespace)
        try:
            clusters = await self._kube.list_all(path, Cluster, attempts=1)
        except NotFoundError:  # the operator's CRD is not installed
            clusters = []
        self._cluster = next((c for c in clusters if c.metadata.name == self._name), None)
        self._neighbours = [each for each in clusters if each is not self._cluster]
        return membership.scope_of(self._name, self._surveyed())

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        memo = memo if self._emptied is None else membership.with_emptied(memo, self._emptied)
        return membership.seat_groups(pods, self._cluster, memo)

    async def read(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
        try:
            sample = await self._sample(roster, moves, taken_at)
            # For 1,000 processes this takes tens of milliseconds, which the webhook cannot spare.
            self._census, reading = await asyncio.to_thread(judge, self._census, sample)
        except BaseException:
            self._census = self._census.interrupted()
            raise
        if isinstance(reading, FoundationDBReading):
            self._emptied = reading.emptied
        return reading

    async def prepare(self, order: Prepare, roster: Roster) -> None:
        for owner in set(map(lock.owner_of, lock.awaiting(order.moves))):
            session, now = self._session(roster, order.moves), self._surroundings.clock()
            await actions.take_lock(session, order.moves, owner, now)
        if any(move.strategy is Strategy.EXCLUSION for move in order.moves):
            await actions.update_removals(self._kube, self._path, order.moves, ())
        if storage := [move for move in order.moves if uses_the_slot(move)]:
            session = self._session(roster, order.moves)
            await actions.enter_maintenance(session, storage)

    async def finish(self, order: Finish, roster: Roster) -> None:
        if any(move.strategy is Strategy.EXCLUSION for move in order.moves):
            await actions.update_removals(self._kube, self._path, (), order.moves)
        storage = [move for move in order.moves if uses_the_slot(move)]
        owners = {Identity.of(move).lock_owner for move in order.moves}
        owners -= {"", *map(lock.owner_of, order.remaining)}
        if not (storage or owners):
            return
        cluster = await self._kube.find(self._path, Cluster)
        if cluster is None and not any(seat.pod for seat in roster.seats.values()):
            return  # the database has been deleted, and its maintenance with it
        session = self._session(roster, (*order.moves, *order.remaining))
        if storage:
            await actions.leave_maintenance(session, storage, order.remaining)
        if owners:
            await actions.release_lock(session, owners)

    def _surveyed(self) -> Cluster:
        if self._cluster is None:
            names = [each.metadata.name for each in self._neighbours]
            hint = f"; the nearest is {nearest(self._name, names)}" if names else ""
            raise MissingDatabaseError(f"{KIND} {self._name} does not exist{hint}")
        return self._cluster

    async def _sample(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Sample:
        cluster = self._surveyed()
        await self._load_details(cluster, roster)
        session = self._session(roster, moves)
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
        return Sample(
            taken_at=taken_at,
            ended_at=self._surroundings.clock(),
            status=status,
            cluster=cluster,
            roster=roster,
            siblings=siblings,
            details=self._details,
            maintenance_list=entries,
            is_shared=is_shared,
            locks=locks,
            moves=tuple(moves),
            nodes=tuple(self._surroundings.nodes()),
            database=self._database,
        )

    async def _load_details(self, cluster: Cluster, roster: Roster) -> None:
        """A pod's environment never changes, so this asks only when there is a new pod."""
        uids = {seat.pod.metadata.uid for seat in roster.seats.values() if seat.pod}
        if uids - self._details.keys():
            pods = await self._kube.list_all(
                PODS.path(self._surroundings.namespace),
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

    def _session(self, roster: Roster, moves: Sequence[Move]) -> Session:
        """Prefers sound pods outside the open zone. A CR that is all one zone has no such pod."""
        moving, open_zones = {m.member for m in moves}, {m.zone for m in moves} - {None}
        ranks = {}
        for name, seat in roster.seats.items():
            if seat.pod and not why_not_running(seat.pod) and not membership.is_stray(name):
                record = self._census.records.get(name)
                is_sound = record and not (record.missing or record.was_marked or record.is_retired)
                if name in moving:
                    ranks[seat.pod_name] = 3
                elif record and record.zone in open_zones:
                    ranks[seat.pod_name] = 2
                else:
                    ranks[seat.pod_name] = 0 if is_sound and seat.pod.is_ready else 1
        return self._fdbcli.among(ranks)
