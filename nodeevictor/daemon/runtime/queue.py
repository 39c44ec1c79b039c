"""The work queue of a controller."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """The keys that a controller has to reconcile, in the order in which they were added.

    A key that is added many times is handed out once. A key that is added while it is being
    reconciled is handed out again afterwards, so no change is missed. There is one consumer.
    """

    def __init__(self) -> None:
        self._waiting: dict[K, None] = {}
        self._scheduled: dict[K, asyncio.TimerHandle] = {}
        self._paused: dict[K, asyncio.TimerHandle] = {}
        self._wakeup = asyncio.Event()

    def add(self, key: K) -> None:
        """Ask for this key to be reconciled as soon as it is not paused."""
        self._waiting[key] = None
        if key not in self._paused:
            self._wakeup.set()

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key after a delay, unless it has been handed out by then."""
        _cancel(self._scheduled, key)
        self._scheduled[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    def pause(self, key: K, seconds: float) -> None:
        """Keep the key from being handed out for this long, however often it is added."""
        _cancel(self._paused, key)
        self._paused[key] = asyncio.get_running_loop().call_later(seconds, self._resume, key)

    async def get(self) -> K:
        """Wait for the next key that is due, and take it off the queue."""
        while True:
            for key in self._waiting:
                if key not in self._paused:
                    del self._waiting[key]
                    _cancel(self._scheduled, key)
                    return key
            self._wakeup.clear()
            await self._wakeup.wait()

    def clear(self) -> None:
        """Forget every key, delay and pause."""
        for timer in (*self._scheduled.values(), *self._paused.values()):
            timer.cancel()
        self._waiting, self._scheduled, self._paused = {}, {}, {}

    def _resume(self, key: K) -> None:
        del self._paused[key]
        if key in self._waiting:
            self._wakeup.set()


def _cancel(timers: dict[K, asyncio.TimerHandle], key: K) -> None:
    if timer := timers.pop(key, None):
        timer.cancel()
