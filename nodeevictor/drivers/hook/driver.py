"""Reads a database through its sidecars or its hook's Service, and has each move prepared."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodeevictor.drivers.common import copying
from nodeevictor.drivers.common.access import CredentialLoader, Credentials
from nodeevictor.drivers.common.contract import DriverContext, DriverError, Members
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.labelled import LabelledPods
from nodeevictor.drivers.common.membership import members_of_pods
from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.hook.bystanders import find_bystanders
from nodeevictor.drivers.hook.merged_state import (
    Answer,
    MergedState,
    NoAnswer,
    merge_responses,
    recipient,
)
from nodeevictor.drivers.hook.messages import Finish as Order
from nodeevictor.drivers.hook.messages import State
from nodeevictor.drivers.hook.moves import move_id
from nodeevictor.drivers.hook.observation import DATABASE, evaluate
from nodeevictor.drivers.hook.pods import running_pod, why_not_called
from nodeevictor.drivers.hook.rate_limit import RateLimit
from nodeevictor.drivers.hook.service import ready_pods, require_usable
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


class _Reading(NamedTuple):
    answers: Mapping[str, Answer]  # by the pod that was asked
    sidecars: Mapping[str, Sidecar]
    merged: MergedState | Hold
    members: Members  # without the bystanders
    bystanders: Mapping[str, MemberStatus]


class HookDriver:
    """The driver for any database whose sidecars, or whose Service, speak the hook protocol."""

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
        self._rate_limits: dict[str, RateLimit] = {}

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
        _, _, merged, membership, bystanders = await self._ask_members(membership)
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
        began = self._context.clock()
        answers, sidecars, merged, members, _ = await self._ask_members(members)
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
                await _send(to.pod, sidecars[to.pod], prepare)
                self._prepared_at[move_ref.id] = began

    async def finish(self, request: Finish, members: Members) -> None:
        """Send a finish request for each move."""
        if not any(expected.pod for expected in members.by_id.values()) and (
            not self._pods.sets or all(move.stage is Stage.RECOVERED for move in request.moves)
        ):
            return  # the database has been deleted
        # It needs one healthy member, and no agreement: maintenance must end when things are bad.
        answers, sidecars = await self._ask_all(members)
        for move in request.moves:
            if move.strategy:
                move_ref = MoveRef(move_id(move), move.member, move.strategy)
                to = recipient(move.member, answers)
                await _send(to.pod, sidecars[to.pod], move_ref.finish(to.pod_uid))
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

    async def _ask_members(self, membership: Members) -> _Reading:
        """Ask the hook, and tell the true members from the pods that only share their labels."""
        answers, sidecars = await self._ask_all(membership)
        others = {
            name: MemberStatus(
                health=Health.DRAINED, pod_uid=pod.metadata.uid, detail="is no member"
            )
            for name, pod in find_bystanders(membership, answers).items()
        }
        by_id = {name: each for name, each in membership.by_id.items() if name not in others}
        if not self._spec.service:
            answers = {name: answers[name] for name in by_id}
        merged = merge_responses(answers, {name: running_pod(by_id[name]) for name in by_id})
        members = dataclasses.replace(membership, by_id=by_id)
        return _Reading(answers, sidecars, merged, members, others)

    async def _ask_all(self, members: Members) -> tuple[dict[str, Answer], dict[str, Sidecar]]:
        """Return the answer of each pod that should have the hook, and the clients that asked."""
        secret, service = self._spec.secret, self._spec.service
        credentials = await self._credential_loader.load(secret) if secret else Credentials()
        pods: dict[str, Pod | NoAnswer]
        if service:
            pods = {pod.metadata.name: pod for pod in await ready_pods(service, self._context)}
        else:
            pods = {name: running_pod(expected) for name, expected in members.by_id.items()}
        self._rate_limits = {name: self._rate_limits.get(name) or RateLimit() for name in pods}
        answers: dict[str, Answer] = {}
        sidecars = {}
        for name, pod in pods.items():
            if isinstance(pod, NoAnswer):
                answers[name] = pod
            elif why := why_not_called(pod):
                answers[name] = why
            else:
                sidecars[name] = self._sidecar(name, pod, credentials)
        answers |= await ask_all(sidecars)
        if service:
            require_usable(service, answers)
        elif stray := [n for n, a in answers.items() if isinstance(a, State) and not a.is_member]:
            raise DriverError(f"{min(stray)} says isMember: false, and hook.service is not set")
        return answers, sidecars

    def _sidecar(self, name: str, pod: Pod, credentials: Credentials) -> Sidecar:
        endpoint = Endpoint(
            self._context.transport, pod.status.pod_ip, self._spec.port, credentials, "hook.secret"
        )
        return Sidecar(endpoint, (name, pod.metadata.uid), self._rate_limits[name])


async def _send(name: str, sidecar: Sidecar, order: Order) -> None:
    try:
        await sidecar.carry_out(order)
    except DriverError as error:
        raise DriverError(f"{name} {error}") from None
