"""Checks prepare and finish by making a real move. No pod is evicted."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from nodeevictor.drivers.common.access import Credentials
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.hook.check import Report, Result
from nodeevictor.drivers.hook.merged_state import MergedState, merge_responses, recipient
from nodeevictor.drivers.hook.messages import Finish, State
from nodeevictor.drivers.hook.procedure import RETRY_AFTER
from nodeevictor.drivers.hook.responses import refusal
from nodeevictor.drivers.hook.sidecar import MoveRef, Sidecar, ask_all
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_duration

_POLL = 0.2
_HANDOVER = 10.0


@dataclass
class Exercise:
    """A trial move of one member, which tests a sidecar's prepare and finish calls."""

    sidecars: Mapping[str, Sidecar]
    member: str
    strategy: Strategy
    stranger: Credentials | None  # the same TLS with no credentials; None if there are none to drop
    patience: float
    report: Report

    def __post_init__(self) -> None:
        self._move_ref = self._new_move_ref()
        self._successors: list[str] = []
        self._may_be_set = False

    async def run(self) -> None:
        """Make the move, report each check, and undo whatever may have been set."""
        try:
            await self._check_that_it_is_safe()
            await self._check_refusals()
            await self._check_prepare()
            await self._check_finish()
        except DriverError as error:
            self.report(Result("fail", str(error)))
        finally:
            if self._may_be_set:
                await self._clean_up()

    async def _check_that_it_is_safe(self) -> None:
        merged = await self._merged()
        self._successors = sorted(set(merged.responders) - {self.member})
        up = sum(each.health is Health.UP for each in merged.members.values())
        if self.strategy not in merged.strategies:
            raise DriverError(f"nothing was exercised: the sidecar does not offer {self.strategy}")
        if self.strategy is Strategy.EXCLUSION and up <= merged.min_members:
            raise DriverError(f"nothing was exercised: the data needs all {up} members")

    async def _check_refusals(self) -> None:
        name, sidecar, uid = await self._recipient()
        self._may_be_set = True
        if self.stranger is None:
            self.report(Result("warn", "with no credentials, whoever reaches the port may prepare"))
        else:
            stranger = replace(
                sidecar, endpoint=replace(sidecar.endpoint, credentials=self.stranger)
            )
            await self._expect_refusal(name, stranger, uid, "with no credentials")
        await self._expect_refusal(name, sidecar, secrets.token_hex(16), "for another pod")

    async def _expect_refusal(self, name: str, sidecar: Sidecar, uid: str, how: str) -> None:
        for order in (self._move_ref.finish(uid), self._move_ref.prepare(uid, self._successors)):
            try:
                code, _ = await sidecar.send(order)
            except DriverError as error:
                if sidecar.endpoint.credentials is self.stranger and self.stranger.tls:
                    continue  # it wants a client certificate
                raise DriverError(f"{name}, given an order {how}, {error}") from None
            if code < 400 or self._move_ref.id in (await self._merged()).moves:
                raise DriverError(f"{name} accepts {type(order).__name__.lower()} {how}")
        self.report(Result("ok", f"prepare and finish {how} are refused"))

    async def _check_prepare(self) -> None:
        ours = self._move_ref.id
        await self._prepare()
        await self._prepare()
        if len([m for m in (await self._merged()).moves.values() if m.member == self.member]) > 1:
            raise DriverError("a repeated prepare sets a second move")
        self.report(Result("ok", "prepare sets the move, and may be repeated"))

        def unready(merged: MergedState) -> str:
            listing = merged.moves.get(ours)
            if listing is None or (listing.member, listing.strategy) != (
                self.member,
                self.strategy,
            ):
                return "no member lists it"
            return listing.pending or ("it still leads" if merged.leader == self.member else "")

        await self._wait(f"the {self.strategy} of {self.member} is ready", unready, nudge=True)
        _, sidecar, uid = await self._recipient()
        code, body = await sidecar.send(self._new_move_ref().finish(uid))
        if code != 200:
            raise DriverError(f"for an unknown move, the sidecar {refusal(code, body, 'finish')}")
        if ours not in (await self._merged()).moves:
            raise DriverError("finish clears a move that has another ID")
        self.report(Result("ok", "finish of an unknown move succeeds, and clears no other"))

    async def _check_finish(self) -> None:
        await self._finish()
        await self._finish()
        self._may_be_set = False
        self.report(Result("ok", "finish clears the move, and may be repeated"))

        def unrecovered(merged: MergedState) -> str:
            if self._move_ref.id in merged.moves:
                return "a member still lists the move"
            finding = merged.members.get(self.member)
            return (finding.detail and f"it {finding.detail}") if finding else "it is not listed"

        await self._wait(f"{self.member} is Up, and nothing is left set", unrecovered)

    async def _wait(
        self, goal: str, why_not: Callable[[MergedState], str], nudge: bool = False
    ) -> None:
        began = nudged_at = time.monotonic()
        while True:
            if not (why := why_not(await self._merged())):
                self.report(Result("ok", goal))
                return
            if time.monotonic() - began > self.patience:
                raise DriverError(f"waited {format_duration(self.patience)} until {goal}: {why}")
            if nudge and time.monotonic() - nudged_at > RETRY_AFTER:
                nudged_at = time.monotonic()
                await self._prepare()
            await asyncio.sleep(_POLL)

    async def _clean_up(self) -> None:
        try:
            await self._finish()
        except DriverError as error:
            answers = (await ask_all(self.sidecars)).values()
            if all(
                isinstance(each, State) and not each.move(self._move_ref.id) for each in answers
            ):
                return
            text = f"the move {self._move_ref.id} may still be set, so finish it by hand: {error}"
            self.report(Result("fail", text))

    async def _prepare(self) -> None:
        await self._carry_out(lambda uid: self._move_ref.prepare(uid, self._successors))

    async def _finish(self) -> None:
        await self._carry_out(self._move_ref.finish)

    async def _carry_out(self, order_for: Callable[[str], Finish]) -> None:
        name, sidecar, uid = await self._recipient()
        try:
            await sidecar.carry_out(order_for(uid))
        except DriverError as error:
            raise DriverError(f"{name} {error}") from None

    async def _recipient(self) -> tuple[str, Sidecar, str]:
        state = recipient(self.member, await ask_all(self.sidecars))
        return state.pod, self.sidecars[state.pod], state.pod_uid

    async def _merged(self) -> MergedState:
        """Members may disagree for a moment during a handover."""
        began = time.monotonic()
        while isinstance(merged := merge_responses(await ask_all(self.sidecars)), Hold):
            if time.monotonic() - began > min(self.patience, _HANDOVER):
                raise DriverError(merged.cause)
            await asyncio.sleep(_POLL)
        return merged

    def _new_move_ref(self) -> MoveRef:
        return MoveRef(f"hook-check:{secrets.token_hex(6)}", self.member, self.strategy)
