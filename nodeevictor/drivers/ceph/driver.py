"""Reads a Ceph cluster under Rook, sets `noout` on its OSDs, and takes their weight away."""

import asyncio
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.ceph import actions, rook
from nodeevictor.drivers.ceph.cli import Cli
from nodeevictor.drivers.ceph.history import History, stored_proofs
from nodeevictor.drivers.ceph.observation import judge
from nodeevictor.drivers.ceph.raw_status import MapReader, Sample, inquire
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.contract import MissingDatabaseError, Roster, Surroundings
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import DEPLOYMENTS
from nodeevictor.model.drain_state import Move, Setup, Strategy
from nodeevictor.model.observation import Reading, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import Scope


class CephDriver:
    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.EXCLUSION}),
        sees_data=True,
        own_zones=True,
        budget_keeper=rook.KIND,
        kept_budgets=("rook-ceph-mon-pdb",),
        stranded_remedy="Purge such an OSD with Rook's purge job. A monitor is replaced for you",
        settle=15,
        drain_interval=3,
        rest_interval=60,
        max_reading_age=20,
        read_timeout=60,
    )
    presumed = (rook.SCOPE,)

    def __init__(self, spec: CephSpec, surroundings: Surroundings):
        self._name = spec.cluster
        self._surroundings = surroundings
        self._cli = Cli(surroundings.kube, surroundings.namespace, surroundings.clock)
        self._maps = MapReader()
        self._deployments: list[rook.Deployment] = []
        self._is_absent = False
        self._history = History()
        self._memo: Mapping[str, str] | None = None
        self._own_moves: set[tuple[str, float]] = set()  # whose writes the Cli has accounted for

    async def survey(self) -> Scope:
        self._deployments = await self._surroundings.kube.list_all(
            DEPLOYMENTS.path(self._surroundings.namespace),
            rook.Deployment,
            selector=rook.SELECTOR.as_query(),
            attempts=1,
        )
        self._is_absent = not self._deployments
        if self._is_absent:
            raise MissingDatabaseError(f"{rook.KIND} {self._name} has no OSD or monitor")
        if (name := rook.cluster_name(self._deployments)) not in (None, self._name):
            raise MissingDatabaseError(f"the {rook.KIND} here is {name}, and not {self._name}")
        return rook.SCOPE

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        return rook.seat_members(
            pods, self._deployments, memo if self._memo is None else self._memo
        )

    async def read(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
        before, self._history = self._history, self._history.interrupted()  # unless this succeeds
        session = await self._cli.session()
        findings = await inquire(session, self._maps, moves, stored_proofs(roster.memo))
        sample = Sample(
            **vars(findings),
            taken_at=taken_at,
            ended_at=self._surroundings.clock(),
            roster=roster,
            moves=tuple(moves),
            uuids={d.member: d.osd_uuid for d in self._deployments if d.member and d.osd_uuid},
            nodes={node.metadata.name: node for node, _ in self._surroundings.nodes()},
        )
        reading = await asyncio.to_thread(judge, before, sample)
        self._history, self._memo = reading.scene.history, reading.memo
        return reading

    async def prepare(self, order: Prepare, roster: Roster) -> None:
        self._own_moves = {move.key for move in order.moves}
        await actions.prepare(await self._cli.session(), self._maps, order)

    async def finish(self, order: Finish, roster: Roster) -> None:
        is_deleted = self._is_absent and not roster.seats
        if actions.has_work(order) and not is_deleted:
            begun = {move.key for move in order.moves if move.setup is Setup.STARTED}
            if begun - self._own_moves:  # the last daemon may have died in the middle of a write
                self._cli.lost_a_write()
                self._own_moves |= begun
            self._cli.require_no_write_in_flight()
            await actions.finish(await self._cli.session(), self._maps, order)
