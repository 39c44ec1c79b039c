"""An event loop with a virtual clock, whose tasks belong to processes that can die or freeze."""

# The stubs tie a callback to its arguments, and want the handles of asyncio itself.
# mypy: disable-error-code="override"

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any

_Call = Callable[..., Any]

EPOCH = 1_800_000_000.0
_STEP = 1e-5  # code takes time, so no two steps see the same instant
_PROMPT = 0.005  # shorter timers are never late
_SHORT = 0.35


class Process:
    """Its timers fire late, as on a busy host, which saves polls and passes that change nothing.

    The short ones fire on multiples of the first of the `timer_resolutions`, and the others of the
    second.
    """

    def __init__(self, timer_resolutions: tuple[float, float] = (0, 0)):
        self.timer_resolutions = timer_resolutions
        self.is_dead = False
        self.is_frozen = False
        self.parked: list[Handle] = []
        self.traps: deque[Callable[[], None] | None] = deque()  # one is sprung after each step
        self.context = contextvars.Context()
        self.context.run(_OWNER.set, self)


_OWNER: contextvars.ContextVar[Process] = contextvars.ContextVar("owner")


def current_process() -> Process | None:
    return _OWNER.get(None)


class Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback: Any, arguments: tuple[Any, ...], context: contextvars.Context):
        self.callback = callback
        self.arguments = arguments
        self.context = context

    def cancel(self) -> None:
        self.callback = None


class _Task(asyncio.Task[Any]):
    """A TaskGroup cancels in the order of a set, which must not depend on addresses."""

    number = 0

    def __hash__(self) -> int:
        return self.number


class VirtualLoop(asyncio.AbstractEventLoop):
    """It has no sockets, threads or signals, so nothing that runs on it can reach the machine."""

    def __init__(self, on_error: Callable[[str, BaseException | None], None]):
        self.now = 0.0
        self.steps = 0
        self.is_stopped = False
        self._on_error = on_error
        self._ready: deque[Handle] = deque()
        self._timers: list[tuple[float, int, Handle]] = []
        self._numbers = itertools.count()
        self._tasks: list[_Task] = []
        self._outside = contextvars.Context()

    def wall(self) -> float:
        return EPOCH + self.now

    def after(self, delay: float, callback: Callable[..., object], *arguments: object) -> Handle:
        """Runs outside every process, so it happens whatever becomes of the caller."""
        handle = Handle(callback, arguments, self._outside)
        heapq.heappush(self._timers, (self.now + delay, next(self._numbers), handle))
        return handle

    def spawn(self, coroutine: Any, process: Process | None = None) -> asyncio.Task[Any]:
        context = process.context if process else self._outside
        task: asyncio.Task[Any] = self.create_task(coroutine, context=context.copy())
        return task

    def thaw(self, process: Process) -> None:
        process.is_frozen = False
        self._ready.extend(process.parked)
        process.parked.clear()

    def run_forever(self) -> None:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            self._run()
        finally:
            self.is_stopped = True
            self._discard_tasks()
            asyncio._set_running_loop(outer)

    def stop(self) -> None:
        self.is_stopped = True

    def _run(self) -> None:
        ready, timers = self._ready, self._timers
        while not self.is_stopped and (ready or timers):
            if not ready and timers[0][0] > self.now:
                self.now = timers[0][0]
            while timers and timers[0][0] <= self.now:
                ready.append(heapq.heappop(timers)[2])
            handle = ready.popleft()
            if handle.callback is None:
                continue
            owner = handle.context.get(_OWNER)
            if owner and (owner.is_dead or owner.is_frozen):
                owner.parked.append(handle)
                continue
            self.now += _STEP
            self.steps += 1
            handle.context.run(handle.callback, *handle.arguments)
            if owner and owner.traps and (trap := owner.traps.popleft()):
                waiting = len(ready)
                self._outside.run(trap)
                ready.rotate(len(ready) - waiting)  # what the trap has woken goes first

    def _discard_tasks(self) -> None:
        """Now, or the collector would run their `finally` blocks in the middle of another seed."""
        for task in self._tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            coroutine: Any = task.get_coro()
            while coroutine.cr_frame:
                with contextlib.suppress(Exception, BaseExceptionGroup):
                    coroutine.close()  # each await in a `finally` takes one more

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: _Call, *args: Any, context: Any = None) -> Any:
        handle = Handle(callback, args, _or_current(context))
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: _Call, *args: Any, context: Any = None) -> Any:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: _Call, *args: Any, context: Any = None) -> Any:
        handle = Handle(callback, args, _or_current(context))
        owner = _OWNER.get(None)
        if owner and _PROMPT < (delay := when - self.now) < math.inf:
            timer_resolution = owner.timer_resolutions[delay > _SHORT]
            when = (
                math.ceil(when / timer_resolution) * timer_resolution if timer_resolution else when
            )
        heapq.heappush(self._timers, (when, next(self._numbers), handle))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> Any:
        task = _Task.__new__(_Task)
        task.number = next(self._numbers)
        _Task.__init__(task, coro, loop=self, context=context)
        self._tasks.append(task)
        return task

    def run_in_executor(self, executor: Any, func: _Call, *args: Any) -> Any:
        done = self.create_future()
        try:
            self.call_soon(_resolve, done, func(*args))
        except Exception as error:
            done.set_exception(error)
        return done

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self.is_stopped:
            self._on_error(context["message"], context.get("exception"))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self.is_stopped

    def is_closed(self) -> bool:
        return False


def _resolve(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


def _or_current(context: contextvars.Context | None) -> contextvars.Context:
    return contextvars.copy_context() if context is None else context  # an empty one is false
