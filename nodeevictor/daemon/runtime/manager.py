"""Runs the daemon's controllers, some on every replica and some only on the leader."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

from nodeevictor.daemon.runtime.controller import AFTER_A_CRASH, Controller, process_queue, started
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.kube.fence import write_only_while
from nodeevictor.kube.topics import Topic
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()


class Manager:
    """The host of all controllers: it starts them, works their queues, and stops them.

    A term is one unbroken spell of leadership. The leader's controllers run for one term, and a
    write of theirs is refused as soon as that term is over, even before they are cancelled.
    """

    def __init__(self, leadership: Leadership, metrics: Metrics):
        self.term_started: Topic[[]] = Topic()  # published once its controllers have subscribed
        self._leadership = leadership
        self._metrics = metrics
        self._tasks: list[Callable[[], Awaitable[None]]] = []
        self._controllers: list[Controller[Any]] = []
        self._leader_only: list[Callable[[], Controller[Any]]] = []
        self._leadership_changed = asyncio.Event()
        leadership.changed.subscribe(self._leadership_changed.set)

    def add(self, controller: Controller[Any]) -> None:
        """Run this controller on every replica."""
        self._controllers.append(controller)

    def add_for_leader(self, create: Callable[[], Controller[Any]]) -> None:
        """Run a controller on the leader only.

        `create` is called in each term, since what was known in an earlier term is stale.
        """
        self._leader_only.append(create)

    def add_task(self, run: Callable[[], Awaitable[None]]) -> None:
        """Run an endless task, such as a watch, on every replica, and restart it if it crashes."""
        self._tasks.append(run)

    async def run(self) -> None:
        """Run everything that has been added, until cancelled."""
        with contextlib.ExitStack() as subscriptions:
            for controller in self._controllers:
                subscriptions.enter_context(started(controller))
            async with asyncio.TaskGroup() as tasks:
                for controller in self._controllers:
                    tasks.create_task(process_queue(controller, self._metrics))
                for run in self._tasks:
                    tasks.create_task(keep_running(run, self._metrics))
                while True:
                    if self._leadership.is_leader:
                        await self._lead()
                    else:
                        await self._next_change()

    async def _lead(self) -> None:
        """Run the leader's controllers for one term."""
        leadership, epoch = self._leadership, self._leadership.epoch

        def term_lasts() -> bool:
            return leadership.is_leader and leadership.epoch == epoch

        async def fenced(controller: Controller[Any]) -> None:
            write_only_while(term_lasts)
            await process_queue(controller, self._metrics)

        log.info("leading", epoch=epoch)
        controllers = [create() for create in self._leader_only]
        with contextlib.ExitStack() as subscriptions:
            for controller in controllers:
                subscriptions.enter_context(started(controller))
            self.term_started.publish()
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(fenced(controller)) for controller in controllers]
                while term_lasts():
                    await self._next_change()
                for task in running:
                    task.cancel()
        log.info("no longer leading", epoch=epoch)

    async def _next_change(self) -> None:
        await self._leadership_changed.wait()
        self._leadership_changed.clear()


async def keep_running(run: Callable[[], Awaitable[None]], metrics: Metrics) -> None:
    """Run an endless task, and restart it whenever it crashes.

    A bug in one task must not stop the webhook, because many drainers give up on a single 500.
    """
    while True:
        try:
            await run()
        except Exception:
            log.exception("task crashed", task=run.__qualname__)
            metrics.errors.labels("task").inc()
            await asyncio.sleep(AFTER_A_CRASH)
