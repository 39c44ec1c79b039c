"""Reads a Ceph cluster under Rook, sets `noout` on its OSDs, and takes their weight away."""

import asyncio
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.ceph import actions, rook
from nodeevictor.drivers.ceph.cli import Cli
from nodeevictor.drivers.ceph.history import History, stored_proofs
from nodeevictor.drivers.ceph.observation import evaluate, state_to_store
from nodeevictor.drivers.ceph.raw_status import Findings, MapReader, RawStatus, inquire
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.contract import DriverContext, Members, MissingDatabaseError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import DEPLOYMENTS
from nodeevictor.model.drain_state import Move, PrepareState, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import PodSelector

_BYTES_PER_SECOND = (
    4 * 2**20
)  # of output, all of which passes through the manager and the API server
_SHORTEST_PAUSE = 0.1
_LONGEST_READING = 8.0  # with its pause, so that one is still recent when the next arrives


class CephDriver:
    """The driver for the OSDs and monitors of a Ceph cluster under Rook."""

    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.EXCLUSION}),
        sees_data=True,
        own_zones=True,
        budget_keeper=rook.KIND,
        kept_budgets=("rook-ceph-mon-pdb",),
        stranded_remedy="Purge such an OSD with Rook's purge job. A monitor is replaced for you",
        # The state of a placement group passes through its OSD and the manager, each 5 s late.
        settle=15,
        drain_interval=3,
        rest_interval=60,
        max_reading_age=20,
        read_timeout=60,
    )
    fallback_selectors = (rook.SCOPE,)

    def __init__(self, spec: CephSpec, context: DriverContext):
        self._name = spec.cluster
        self._context = context
        self._cli = Cli(context)
        self._maps = MapReader()
        self._deployments: list[rook.Deployment] = []
        self._is_absent = False
        self._rest_until = 0.0
        self._longest_pause = 0.0
        self._history = History()
        self._driver_state: Mapping[str, str] | None = None
        self._own_moves: set[tuple[str, float]] = set()  # whose writes the Cli has accounted for

    async def resolve_selector(self) -> PodSelector:
        """List Rook's Deployments, and return the selector of their pods."""
        self._deployments = await self._context.kube.list_all(
            DEPLOYMENTS.path(self._context.namespace),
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

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return the OSDs and monitors, from their pods and Deployments."""
        return rook.list_members(
            pods,
            self._deployments,
            driver_state if self._driver_state is None else self._driver_state,
        )

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Ask Ceph for its maps and statistics, and compare them with the earlier readings."""
        before, self._history = self._history, self._history.interrupted()  # unless this succeeds
        findings = await self._inquire(members, moves)
        raw_status = RawStatus(
            **vars(findings),
            taken_at=taken_at,
            ended_at=self._context.clock(),
            members=members,
            moves=tuple(moves),
            uuids={d.member: d.osd_uuid for d in self._deployments if d.member and d.osd_uuid},
            nodes={node.metadata.name: node for node, _ in self._context.nodes()},
        )
        cluster_state, observation = await asyncio.to_thread(evaluate, before, raw_status)
        self._history, self._driver_state = cluster_state.history, state_to_store(cluster_state)
        return observation

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Set `noout` or a weight of 0 on the OSDs that are to leave."""
        self._own_moves = {move.key for move in request.moves}
        await actions.prepare(await self._cli.session(), self._maps, request)

    async def finish(self, request: Finish, members: Members) -> None:
        """Undo what `prepare` set, once no earlier write can still take effect."""
        is_deleted = self._is_absent and not members.by_id
        if actions.has_work(request) and not is_deleted:
            begun = {
                move.key for move in request.moves if move.prepare_state is PrepareState.STARTED
            }
            if begun - self._own_moves:  # the last daemon may have died in the middle of a write
                self._cli.lost_a_write()
                self._own_moves |= begun
            self._cli.require_no_write_in_flight()
            await actions.finish(await self._cli.session(), self._maps, request)

    async def _inquire(self, members: Members, moves: Sequence[Move]) -> Findings:
        """Run the commands of one reading, after a pause if the last one's output was large."""
        clock = self._context.clock
        pause = min(self._rest_until - clock(), self._longest_pause)
        if pause > _SHORTEST_PAUSE:
            await asyncio.sleep(pause)
        began, session = clock(), await self._cli.session()
        try:
            return await inquire(session, self._maps, moves, stored_proofs(members.driver_state))
        finally:
            self._rest_until = clock() + session.bytes_read / _BYTES_PER_SECOND
            self._longest_pause = _LONGEST_READING - (clock() - began)
