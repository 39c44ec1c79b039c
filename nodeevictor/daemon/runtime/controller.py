"""The one shape that all of the daemon's controllers have, and the loop that runs one."""

import abc
import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Generic

import structlog
import tenacity
from tenacity.wait import wait_base

from nodeevictor.daemon.runtime.queue import K, WorkQueue
from nodeevictor.kube.errors import KubeError
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
AFTER_A_CRASH = 5.0

Unsubscribe = Callable[[], object]


class Controller(abc.ABC, Generic[K]):
    """One job of the daemon, done by comparing what exists with what should exist.

    Subscribers put keys on `queue`, and `reconcile` is called for one key at a time. A key names
    what to look at, never what happened. A controller with one thing to look at uses `None`.
    """

    # The log message for a `KubeError` from `reconcile`, and its label in the errors metric.
    failure_message: ClassVar[str] = "reconcile failed"
    error_label: ClassVar[str | None] = None
    # The wait after a `KubeError`, by the number of times in a row that the key has failed.
    backoff: ClassVar[wait_base] = tenacity.wait_fixed(2)
    # The fewest seconds between two runs for one key, so that a burst of changes is one run.
    min_interval: ClassVar[float] = 0

    def __init__(self) -> None:
        self.queue: WorkQueue[K] = WorkQueue()

    def start(self) -> Iterable[Unsubscribe]:
        """Subscribe to the controller's sources, queue its first keys, and return what to undo.

        A controller that only the leader runs is started once in each term.
        """
        return ()

    @abc.abstractmethod
    async def reconcile(self, key: K) -> float | None:
        """Bring one thing up to date, and return the seconds until the key's next run.

        - A number runs the key again after that long, or sooner if the key is added meanwhile.
        - `None` runs the key again only when it is added.
        - A `KubeError` is logged and counted, and the key runs again after `backoff`, no sooner.
        - Any other exception is a bug. It is logged with its traceback and counted under the label
          `task`, and the key runs again after 5 s. The rest of the daemon goes on.
        """


@contextlib.contextmanager
def started(controller: Controller[Any]) -> Iterator[None]:
    """Keep a controller subscribed to its sources for the length of a `with` block."""
    subscriptions = tuple(controller.start())
    try:
        yield
    finally:
        for unsubscribe in subscriptions:
            unsubscribe()
        controller.queue.clear()


async def run_controller(controller: Controller[Any], metrics: Metrics) -> None:
    """Start a controller, and reconcile its keys until cancelled."""
    with started(controller):
        await process_queue(controller, metrics)


async def process_queue(controller: Controller[K], metrics: Metrics) -> None:
    """Reconcile the keys of a started controller until cancelled."""
    queue = controller.queue
    failures: dict[K, tenacity.RetryCallState] = {}
    logged: dict[K, str] = {}  # so that an error that lasts is logged once
    while True:
        key = await queue.get()
        delay: float | None = 0
        try:
            delay, pause = await controller.reconcile(key), controller.min_interval
            failures.pop(key, None)
            logged.pop(key, None)
        except KubeError as error:
            if logged.get(key) != str(error):
                about = {} if key is None else {"key": key}
                log.warning(controller.failure_message, error=str(error), **about)
            logged[key] = str(error)
            if controller.error_label:
                metrics.errors.labels(controller.error_label).inc()
            if key not in failures:
                failures[key] = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
            pause = controller.backoff(failures[key])
            failures[key].prepare_for_next_attempt()
        except Exception:
            log.exception("task crashed", task=type(controller).__name__)
            metrics.errors.labels("task").inc()
            pause = AFTER_A_CRASH
        if pause:
            queue.pause(key, pause)
        if delay is not None and delay > 0:
            queue.add_after(key, delay)
        elif delay is not None:
            queue.add(key)
        if not pause:
            await asyncio.sleep(0)  # a reconcile that never waits must not starve the webhook
