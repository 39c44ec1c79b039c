"""A group of endless tasks that come and go with the policies."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

Run = Callable[[], Coroutine[Any, Any, None]]


class KeyedTasks:
    """At most one endless task for each key. The tasks run only while `run` does."""

    def __init__(self) -> None:
        self._wanted: dict[str, Run] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()

    def start(self, key: str, run: Run) -> None:
        """Have `run` called in a task of its own, in place of the key's earlier task."""
        self.stop(key)
        self._wanted[key] = run
        self._changed.set()

    def stop(self, key: str) -> None:
        """Cancel the key's task at once, if it has one."""
        self._wanted.pop(key, None)
        if task := self._running.pop(key, None):
            task.cancel()

    async def run(self) -> None:
        """Run the tasks until cancelled. If one raises, all stop, and a new call restarts them."""
        self._running = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                for key, run in self._wanted.items():
                    if key not in self._running:
                        self._running[key] = group.create_task(run())
                await self._changed.wait()
