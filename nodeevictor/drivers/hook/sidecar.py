"""The protocol's three calls. Errors are phrases that follow the member's name."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import ClosedError, Endpoint, SilenceError
from nodeevictor.drivers.hook import messages
from nodeevictor.drivers.hook.merged_state import Answer, Fault, NoAnswer
from nodeevictor.drivers.hook.messages import Finish, Prepare, State
from nodeevictor.drivers.hook.rate_limit import RateLimit
from nodeevictor.drivers.hook.responses import CannotTellError, read_state, refusal
from nodeevictor.model.drain_state import Strategy

READ_TIMEOUT = 3.0
ORDER_TIMEOUT = 15.0
TTL_SECONDS = 600


@dataclass(frozen=True, slots=True)
class MoveRef:
    """The fields by which a prepare or finish request names a move."""

    id: str
    member: str
    strategy: Strategy

    def finish(self, pod_uid: str) -> Finish:
        """Return the finish request for the sidecar in this pod."""
        return Finish(
            version=1, pod_uid=pod_uid, id=self.id, member=self.member, strategy=self.strategy
        )

    def prepare(self, pod_uid: str, successors: Sequence[str]) -> Prepare:
        """Return the prepare request for the sidecar in this pod."""
        return Prepare(
            **msgspec.structs.asdict(self.finish(pod_uid)),
            successors=tuple(successors),
            # An exclusion that lapsed would fill the member up again behind our back.
            ttl_seconds=None if self.strategy is Strategy.EXCLUSION else TTL_SECONDS,
        )


@dataclass(frozen=True, slots=True)
class Sidecar:
    """The client for one member's sidecar, or for one pod of the hook's Service."""

    endpoint: Endpoint
    pod: tuple[str, str] | None  # its name and UID, if they are known
    rate_limit: RateLimit | None = None

    async def state(self) -> State:
        """Return the sidecar's state. A nonce proves that the answer comes from no cache."""
        if self.rate_limit:
            await self.rate_limit.wait()
        nonce = secrets.token_hex(16)
        code, body = await self.endpoint.call(
            messages.STATE_PATH, query={"nonce": nonce}, limit=READ_TIMEOUT
        )
        return read_state(code, body, nonce=nonce, pod=self.pod)

    async def answer(self) -> Answer:
        """Return the sidecar's state, or the reason why there is none."""
        try:
            return await self.state()
        except ClosedError as error:
            return NoAnswer(str(error), Fault.CLOSED)
        except CannotTellError as error:
            return NoAnswer(str(error), Fault.UNABLE)
        except SilenceError as error:
            return NoAnswer(str(error), Fault.SILENT)
        except DriverError as error:
            return NoAnswer(str(error), Fault.BROKEN)

    async def send(self, request: Finish) -> tuple[int, bytes]:
        """Send a prepare or finish request, and return the status code and the body."""
        path = messages.PREPARE_PATH if isinstance(request, Prepare) else messages.FINISH_PATH
        return await self.endpoint.call(
            path, order=msgspec.to_builtins(request), limit=ORDER_TIMEOUT
        )

    async def carry_out(self, request: Finish) -> None:
        """Send a prepare or finish request, and read the state to see that it took effect."""
        sets = isinstance(request, Prepare)
        call = "prepare" if sets else "finish"
        code, body = await self.send(request)
        if code != 200:
            hint = f": check the credentials in {self.endpoint.setting}"
            raise DriverError(refusal(code, body, call) + (hint if code in (401, 403) else ""))
        if sets != bool((await self.state()).move(request.id)):
            outcome = "does not list" if sets else "still lists"
            raise DriverError(f"accepts {call}, and {outcome} the move")


async def ask_all(sidecars: Mapping[str, Sidecar]) -> dict[str, Answer]:
    """Ask these sidecars at the same time, and return each one's answer."""
    answers = await asyncio.gather(*(sidecar.answer() for sidecar in sidecars.values()))
    return dict(zip(sidecars, answers, strict=True))
