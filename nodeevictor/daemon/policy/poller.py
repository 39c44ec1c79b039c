"""Keeps one database in view: its pods by watch, and its readings by polling."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from nodeevictor.cluster.caches import describe_lag
from nodeevictor.daemon.policy.pace import interval
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.drivers.common.contract import (
    Driver,
    DriverError,
    Members,
    MissingDatabaseError,
    check_size,
)
from nodeevictor.kube import transforms
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.kube.watch import Watch
from nodeevictor.model.drain_state import Move
from nodeevictor.model.observation import Observation, unreadable
from nodeevictor.model.selectors import PodSelector
from nodeevictor.model.snapshot import HealthySince
from nodeevictor.planner import health_tracking

log = structlog.get_logger()
_SHORTEST_GAP = 0.05  # bounds the cost of a pod that never stops changing


class DatabasePoller:
    def __init__(
        self,
        services: Services,
        namespace: str,
        driver: Driver,
        *,
        pod_selector: PodSelector | None,
        driver_state: Mapping[str, str],
        moves: Callable[[], Sequence[Move]],
        on_change: Callable[[], None],
        on_same_reading: Callable[[], None],
        on_pod: Callable[[Pod | None, Pod | None], None],
    ):
        self.driver = driver
        self.pod_selector = pod_selector
        self.driver_state = dict(driver_state)
        self.observation: Observation | None = None
        self.last_read_at: float | None = None  # of a reading that succeeded
        self.healthy_since = HealthySince()
        self.surveyed = False  # the latest survey succeeded, so the roster is complete
        self.absence = ""  # why the database's own object is missing
        self.seating = 0  # a hash of the last reading's roster
        self.disrupted_at = 0.0
        self.evicting: frozenset[str] = frozenset()  # UIDs whose fall is our own doing
        self._services = services
        self._namespace = namespace
        self._moves = moves
        self._on_change = on_change
        self._on_same_reading = on_same_reading
        self._on_pod = on_pod
        self._urgent = False
        self._bell = Bell()
        self._watch: Watch[Pod] | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def unsynced(self) -> str:
        if self.observation is None and self._watch is None:
            return "the database has not been looked at yet"
        if self._watch is None:
            failure = self.observation.blocker if self.observation else None
            return "" if self.absence or not failure else failure.cause
        return "" if self._watch.synced else describe_lag(self._watch)

    @property
    def awaits_its_pods(self) -> bool:
        """Until they have been listed once, every member looks as if it had none."""
        return not self._watch.has_listed if self._watch else self.observation is None

    def pods(self) -> list[Pod]:
        cached = self._watch.items.values() if self._watch else ()
        return [pod for pod in cached if self.pod_selector and self.pod_selector.includes(pod)]

    def pod(self, name: str) -> Pod | None:
        pod = self._watch.get(name, self._namespace) if self._watch else None
        return pod if pod and self.pod_selector and self.pod_selector.includes(pod) else None

    def members(self) -> Members:
        return self.driver.members(self.pods(), self.driver_state)

    def set_urgent(self, urgent: bool) -> None:
        if urgent and not self._urgent:
            self._bell.ring()
            self._services.throttle.hurry(self)
        self._urgent = urgent

    def read_soon(self) -> None:
        self._bell.ring()

    def disrupt(self) -> None:
        """Nothing goes ahead now until a reading has begun after this moment."""
        self.disrupted_at = self._services.clock()
        self._bell.ring()

    async def run(self) -> None:
        traits = self.driver.traits
        async with asyncio.TaskGroup() as self._tasks:
            self._follow(self.pod_selector)
            was_asked = True
            while True:
                seating = self.seating
                async with contextlib.AsyncExitStack() as turn:
                    await turn.enter_async_context(self._turn())
                    observation = await self._read(turn.aclose)
                is_same = seating == self.seating and _says_the_same(self.observation, observation)
                if observation.blocker != (self.observation.blocker if self.observation else None):
                    cause = observation.blocker.cause if observation.blocker else ""
                    log.info("database unusable" if cause else "database usable", cause=cause)
                if self.observation and health_tracking.has_worsened(self.observation, observation):
                    self.disrupted_at = max(self.disrupted_at, self.observation.taken_at)
                self.observation = observation
                self.last_read_at = (
                    self.last_read_at if observation.blocker else observation.taken_at
                )
                self.healthy_since = health_tracking.observe(
                    self.healthy_since, observation, traits
                )
                (self._on_same_reading if is_same and not was_asked else self._on_change)()
                took = self._services.clock() - observation.taken_at
                await asyncio.sleep(_SHORTEST_GAP)
                was_asked = await self._bell.wait(
                    interval(traits, observation, self._moves(), took, urgent=self._urgent)
                )

    def _turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._services.throttle.take(self, urgent=self._urgent or bool(self._moves()))

    async def _read(self, end_turn: Callable[[], Awaitable[None]]) -> Observation:
        services, limit = self._services, self.driver.traits.read_timeout
        taken_at = services.clock()
        try:
            async with asyncio.timeout(limit):
                pod_selector = await self.driver.resolve_selector()
                self.surveyed, self.absence = True, ""
                if pod_selector != self.pod_selector:
                    self._follow(pod_selector)
                members = self.driver.members(
                    await self._list_pods(pod_selector), self.driver_state
                )
                check_size("the database", len(members.by_id))
                await end_turn()  # a slow database must delay no other
                self.driver_state = dict(members.driver_state)
                expected_members = (
                    (expected.id, expected.pod_name, expected.volumes)
                    for expected in members.by_id.values()
                )
                self.seating = hash((members.size, *expected_members, *self.driver_state.items()))
                return await self.driver.read(members, self._moves(), taken_at)
        except MissingDatabaseError as error:
            self.surveyed, self.absence = False, str(error)
            cause = str(error)
        except (DriverError, KubeError) as error:
            cause = str(error)
        except TimeoutError:
            cause = f"a reading took more than {limit:g} s"
        except Exception as error:
            log.exception("reading crashed")
            cause = f"the driver failed with {type(error).__name__}; see the daemon's log"
        services.metrics.errors.labels("reading").inc()
        return unreadable(taken_at, cause)

    async def _list_pods(self, pod_selector: PodSelector) -> list[Pod]:
        """Live, so that no stalled watch can pass off old pods as evidence."""
        listed = await self._services.kube.list_all(
            PODS.path(self._namespace), Pod, selector=_query(pod_selector), attempts=1
        )
        return [self._one_copy_of(pod) for pod in listed if pod_selector.includes(pod)]

    def _one_copy_of(self, live: Pod) -> Pod:
        """A reading keeps the names in its pods, which the cache may have already."""
        cached = self._watch.get(live.metadata.name, self._namespace) if self._watch else None
        return (
            replace(live, metadata=cached.metadata)
            if cached and cached.metadata == live.metadata
            else live
        )

    def _follow(self, pod_selector: PodSelector | None) -> None:
        self.pod_selector = pod_selector
        if self._watching:
            self._watching.cancel()
        if pod_selector:
            self._watch = Watch(
                self._services.kube,
                PODS.path(self._namespace),
                Pod,
                selector=_query(pod_selector),
                period=self._services.settings.watch_period,
                on_change=self._pod_changed,
                on_sync=self._on_change,
                condense=transforms.pod,
                turn=self._turn,
            )
            self._watching = self._tasks.create_task(self._watch.run())
        self._on_change()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod_selector = self.pod_selector
        old, new = (
            pod if pod and pod_selector and pod_selector.includes(pod) else None
            for pod in (old, new)
        )
        if old and _has_fallen(old, new):
            self.healthy_since = health_tracking.interrupt(self.healthy_since, old.metadata.uid)
            if old.metadata.uid not in self.evicting:
                self.disrupt()
        elif new and (old is None or _condition(old) != _condition(new)):
            self._bell.ring()
        if old or new:
            self._on_pod(old, new)


def _says_the_same(before: Observation | None, after: Observation) -> bool:
    if before is None or after.blocker:
        return False
    return dataclasses.replace(before, taken_at=after.taken_at) == after


def _query(pod_selector: PodSelector) -> str:
    return pod_selector.selector.as_query() if pod_selector.selector else ""


def _condition(pod: Pod) -> tuple[object, ...]:
    return pod.spec.node_name, pod.status.phase, pod.is_ready


def _has_fallen(old: Pod, new: Pod | None) -> bool:
    return (
        new is None
        or new.metadata.uid != old.metadata.uid
        or (new.is_terminating and not old.is_terminating)
        or (old.is_ready and not new.is_ready)
        or new.restarts > old.restarts
    )
