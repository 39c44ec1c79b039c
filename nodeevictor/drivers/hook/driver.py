"""Reads a database through its members' sidecars, and asks one of them to prepare each move."""

import dataclasses
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common import copying
from nodeevictor.drivers.common.access import CredentialLoader, Credentials
from nodeevictor.drivers.common.contract import DriverContext, DriverError, ExpectedMember, Members
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.labelled import LabelledPods
from nodeevictor.drivers.common.membership import members_of_pods
from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.hook.bystanders import find_bystanders
from nodeevictor.drivers.hook.merged_state import Answer, MergedState, merge_responses, recipient
from nodeevictor.drivers.hook.messages import Finish as Order
from nodeevictor.drivers.hook.moves import move_id
from nodeevictor.drivers.hook.observation import DATABASE, evaluate
from nodeevictor.drivers.hook.pods import why_not_called
from nodeevictor.drivers.hook.sidecar import MoveRef, Sidecar, ask_all
from nodeevictor.drivers.hook.spec import HookSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import (
    Health,
    MemberStatus,
    Observation,
    Traits,
    blocked,
)
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import PodSelector, Selector


class HookDriver:
    """The driver for any database whose pods have a sidecar that speaks the hook protocol."""

    def __init__(self, spec: HookSpec, context: DriverContext):
        self.traits = Traits(
            strategies=frozenset(map(Strategy, spec.strategies)),
            sees_data=True,
            settle=10,  # nothing is known of how long this database can hide a failure
            drain_interval=0.5,
            rest_interval=30,
            return_interval=0.2,
            max_reading_age=10,
            read_timeout=20,
        )
        self._pods = LabelledPods([Selector(dict(spec.match_labels))], context)
        self.fallback_selectors = self._pods.fallback_selectors
        self._spec = spec
        self._context = context
        self._credential_loader = CredentialLoader(
            context, allows_plaintext=spec.allow_plaintext_password
        )
        self._database = ""  # to be stored, once there is a reading
        self._witnesses: tuple[str, ...] = ()
        self._prepared_at: dict[str, float] = {}
        self._copying: dict[str, copying.Copying] = {}

    async def resolve_selector(self) -> PodSelector:
        """Return the selector for the policy's labels."""
        return await self._pods.resolve_selector()

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return the members, and store the database's ID."""
        members = members_of_pods(
            pods,
            self._pods.sets,
            {name: note for name, note in driver_state.items() if name != DATABASE},
            size=self._spec.members,
            proven=self._witnesses,
            layout=Layout(named=tuple(self._spec.volumes or ())),
        )
        database = self._database or driver_state.get(DATABASE)
        noted = {DATABASE: database} if database else {}
        return dataclasses.replace(members, driver_state={**members.driver_state, **noted})

    async def read(
        self, membership: Members, moves: Sequence[Move], taken_at: float
    ) -> Observation:
        """Ask every sidecar for the database's state, and merge the answers."""
        answers, membership, bystanders = await self._ask_members(
            membership, await self._credentials()
        )
        merged = merge_responses(answers)
        if isinstance(merged, Hold):
            return blocked(taken_at, merged, size=membership.size)
        self._witnesses = merged.responders
        self._copying = {
            listed_id: copying.follow(self._copying.get(listed_id), listing.bytes_left, taken_at)
            for listed_id, listing in merged.moves.items()
            if listing.bytes_left is not None
        }
        observation = self._evaluate(merged, membership, moves, taken_at, bystanders)
        if observation.blocker is None:
            self._database = merged.database
        return dataclasses.replace(observation, warnings=self._credential_loader.warnings())

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Send a prepare request for each move that needs one."""
        # Read again, so that a maintenance that has just vanished is not set a second time.
        began, credentials = self._context.clock(), await self._credentials()
        answers, members, _ = await self._ask_members(members, credentials)
        merged = merge_responses(answers)
        if isinstance(merged, Hold):
            raise DriverError(merged.cause)
        observation = self._evaluate(merged, members, request.moves, began, {})
        if observation.blocker:
            raise DriverError(observation.blocker.cause)
        for move in request.moves:
            if move.strategy and observation.needs_prepare(Prepare((move,), request.successors)):
                move_ref = MoveRef(move_id(move), move.member, move.strategy)
                to = recipient(move.member, answers)
                prepare = move_ref.prepare(to.pod_uid, request.successors)
                await self._send(members.by_id[to.pod], credentials, prepare)
                self._prepared_at[move_ref.id] = began

    async def finish(self, request: Finish, members: Members) -> None:
        """Send a finish request for each move."""
        if not any(expected.pod for expected in members.by_id.values()) and (
            not self._pods.sets or all(move.stage is Stage.RECOVERED for move in request.moves)
        ):
            return  # the database has been deleted
        # It needs one healthy member, and no agreement: maintenance must end when things are bad.
        credentials = await self._credentials()
        answers = await self._ask_all(members, credentials)
        for move in request.moves:
            if move.strategy:
                move_ref = MoveRef(move_id(move), move.member, move.strategy)
                to = recipient(move.member, answers)
                await self._send(members.by_id[to.pod], credentials, move_ref.finish(to.pod_uid))
                self._prepared_at.pop(move_ref.id, None)

    def _evaluate(
        self,
        merged: MergedState,
        members: Members,
        moves: Sequence[Move],
        taken_at: float,
        bystanders: Mapping[str, MemberStatus],
    ) -> Observation:
        return evaluate(
            merged,
            members,
            moves,
            allowed=self.traits.strategies,
            prepared_at=dict(self._prepared_at),
            copying=self._copying,
            taken_at=taken_at,
            bystanders=bystanders,
        )

    async def _credentials(self) -> Credentials:
        return (
            await self._credential_loader.load(self._spec.secret)
            if self._spec.secret
            else Credentials()
        )

    async def _ask_members(
        self, membership: Members, credentials: Credentials
    ) -> tuple[dict[str, Answer], Members, dict[str, MemberStatus]]:
        """Return the answers, the true members, and the status of each pod that is no member."""
        answers = await self._ask_all(membership, credentials)
        others = {
            name: MemberStatus(
                health=Health.DRAINED, pod_uid=pod.metadata.uid, detail="is no member"
            )
            for name, pod in find_bystanders(membership, answers).items()
        }
        expected_members = {
            name: expected for name, expected in membership.by_id.items() if name not in others
        }
        members = dataclasses.replace(membership, by_id=expected_members)
        return {name: answers[name] for name in expected_members}, members, others

    async def _ask_all(self, members: Members, credentials: Credentials) -> dict[str, Answer]:
        expected_members = members.by_id
        uncalled = {
            name: why
            for name, expected in expected_members.items()
            if (why := why_not_called(expected))
        }
        called = {
            name: self._sidecar(expected_members[name], credentials)
            for name in expected_members.keys() - uncalled
        }
        return await ask_all(called) | uncalled

    async def _send(self, expected: ExpectedMember, credentials: Credentials, order: Order) -> None:
        try:
            await self._sidecar(expected, credentials).carry_out(order)
        except DriverError as error:
            raise DriverError(f"{expected.id} {error}") from None

    def _sidecar(self, expected: ExpectedMember, credentials: Credentials) -> Sidecar:
        assert expected.pod is not None
        endpoint = Endpoint(
            self._context.transport,
            expected.pod.status.pod_ip,
            self._spec.port,
            credentials,
            "hook.secret",
        )
        return Sidecar(endpoint, (expected.id, expected.pod.metadata.uid))
