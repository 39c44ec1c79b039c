"""Reads a database through its members' sidecars, and passes orders on to one of them."""

import dataclasses
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common import copying
from nodeevictor.drivers.common.access import Access, Keyring
from nodeevictor.drivers.common.contract import DriverError, Roster, Seat, Surroundings
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.labelled import LabelledPods
from nodeevictor.drivers.common.membership import seat_pods
from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.hook.bystanders import find_bystanders
from nodeevictor.drivers.hook.merged_state import Answer, Census, recipient, take_census
from nodeevictor.drivers.hook.messages import Finish as Order
from nodeevictor.drivers.hook.observation import DATABASE, HookReading, judge, move_id
from nodeevictor.drivers.hook.pods import why_not_called
from nodeevictor.drivers.hook.sidecar import Errand, Sidecar, ask_all
from nodeevictor.drivers.hook.spec import HookSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Health, Reading, Standing, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import Scope, Selector


class HookDriver:
    def __init__(self, spec: HookSpec, surroundings: Surroundings):
        self.traits = Traits(
            strategies=frozenset(map(Strategy, spec.strategies)),
            sees_data=True,
            settle=10,
            drain_interval=0.5,
            rest_interval=30,
            return_interval=0.2,
            max_reading_age=10,
            read_timeout=20,
        )
        self._pods = LabelledPods([Selector(dict(spec.match_labels))], surroundings)
        self.presumed = self._pods.presumed
        self._spec = spec
        self._surroundings = surroundings
        self._keyring = Keyring(surroundings, allows_plaintext=spec.allow_plaintext_password)
        self._database = ""  # for the memo, once there is a reading
        self._witnesses: tuple[str, ...] = ()
        self._prepared_at: dict[str, float] = {}
        self._copying: dict[str, copying.Copying] = {}

    async def survey(self) -> Scope:
        return await self._pods.survey()

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        roster = seat_pods(
            pods,
            self._pods.sets,
            {name: note for name, note in memo.items() if name != DATABASE},
            size=self._spec.members,
            proven=self._witnesses,
            layout=Layout(named=tuple(self._spec.volumes or ())),
        )
        database = self._database or memo.get(DATABASE)
        noted = {DATABASE: database} if database else {}
        return dataclasses.replace(roster, memo={**roster.memo, **noted})

    async def read(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
        answers, roster, bystanders = await self._ask_members(roster, await self._access())
        census = take_census(answers)
        if isinstance(census, Hold):
            return Reading(taken_at=taken_at, size=roster.size, failure=census)
        self._witnesses = census.witnesses
        self._copying = {
            listed_id: copying.follow(self._copying.get(listed_id), listing.bytes_left, taken_at)
            for listed_id, listing in census.moves.items()
            if listing.bytes_left is not None
        }
        reading = self._judge(census, roster, moves, taken_at)
        if reading.failure is None:
            self._database = census.database
        members = {**reading.members, **bystanders}
        return dataclasses.replace(reading, members=members, warnings=self._keyring.warnings())

    async def prepare(self, order: Prepare, roster: Roster) -> None:
        # Read again, so that a maintenance that has just vanished is not set a second time.
        began, access = self._surroundings.clock(), await self._access()
        answers, roster, _ = await self._ask_members(roster, access)
        census = take_census(answers)
        if isinstance(census, Hold):
            raise DriverError(census.cause)
        reading = self._judge(census, roster, order.moves, began)
        if reading.failure:
            raise DriverError(reading.failure.cause)
        for move in order.moves:
            if move.strategy and reading.is_due(move, order):
                errand = Errand(move_id(move), move.member, move.strategy)
                to = recipient(move.member, answers)
                prepare = errand.prepare(to.pod_uid, order.successors)
                await self._send(roster.seats[to.pod], access, prepare)
                self._prepared_at[errand.id] = began

    async def finish(self, order: Finish, roster: Roster) -> None:
        if not any(seat.pod for seat in roster.seats.values()) and (
            not self._pods.sets or all(move.stage is Stage.RECOVERED for move in order.moves)
        ):
            return  # the database has been deleted
        # It needs one sound member, and no agreement: maintenance must end when things are bad.
        access = await self._access()
        answers = await self._ask_all(roster, access)
        for move in order.moves:
            if move.strategy:
                errand = Errand(move_id(move), move.member, move.strategy)
                to = recipient(move.member, answers)
                await self._send(roster.seats[to.pod], access, errand.finish(to.pod_uid))
                self._prepared_at.pop(errand.id, None)

    def _judge(
        self, census: Census, roster: Roster, moves: Sequence[Move], taken_at: float
    ) -> HookReading:
        return judge(
            census,
            roster,
            moves,
            allowed=self.traits.strategies,
            prepared_at=dict(self._prepared_at),
            copying=self._copying,
            taken_at=taken_at,
        )

    async def _access(self) -> Access:
        return await self._keyring.load(self._spec.secret) if self._spec.secret else Access()

    async def _ask_members(
        self, roster: Roster, access: Access
    ) -> tuple[dict[str, Answer], Roster, dict[str, Standing]]:
        """The members' answers and seats, and the standing of each pod that is no member."""
        answers = await self._ask_all(roster, access)
        others = {
            name: Standing(health=Health.RETIRED, pod_uid=pod.metadata.uid, detail="is no member")
            for name, pod in find_bystanders(roster, answers).items()
        }
        seats = {name: seat for name, seat in roster.seats.items() if name not in others}
        members = dataclasses.replace(roster, seats=seats)
        return {name: answers[name] for name in seats}, members, others

    async def _ask_all(self, roster: Roster, access: Access) -> dict[str, Answer]:
        seats = roster.seats
        uncalled = {name: why for name, seat in seats.items() if (why := why_not_called(seat))}
        called = {name: self._sidecar(seats[name], access) for name in seats.keys() - uncalled}
        return await ask_all(called) | uncalled

    async def _send(self, seat: Seat, access: Access, order: Order) -> None:
        try:
            await self._sidecar(seat, access).carry_out(order)
        except DriverError as error:
            raise DriverError(f"{seat.id} {error}") from None

    def _sidecar(self, seat: Seat, access: Access) -> Sidecar:
        assert seat.pod is not None
        endpoint = Endpoint(seat.pod.status.pod_ip, self._spec.port, access, "hook.secret")
        return Sidecar(endpoint, (seat.id, seat.pod.metadata.uid))
