"""Background tasks whose failures are not lost."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from nodeevictor.kube.errors import ApiError, KubeError
from nodeevictor.lab.errors import LabError

T = TypeVar("T")
_LONGEST_OUTAGE = 120


class Background:
    """Unlike a TaskGroup, it may be closed by another task than opened it, as fixtures are."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: tuple[str, BaseException] | None = None

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def check(self) -> None:
        """Raises the first failure, once."""
        if self._failure:
            (name, error), self._failure = self._failure, None
            raise LabError(f"the lab's {name} failed: {error!r}") from error

    async def close(self) -> None:
        await cancel(*self._tasks)
        self.check()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._failure = self._failure or (task.get_name(), error)


async def despite_outages(work: Callable[[], Awaitable[T]]) -> T:
    """Does the work again after an outage of the API server, as a cloud's own machinery would."""
    for _ in range(_LONGEST_OUTAGE):
        try:
            return await work()
        except KubeError as error:
            # One that is starting also answers 403, until it has read the roles.
            if isinstance(error, ApiError) and error.code not in (403, 429) and error.code < 500:
                raise
        await asyncio.sleep(1)
    return await work()


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancels the tasks and waits for their clean-up."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
