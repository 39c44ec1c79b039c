"""`DatabasePoller`: watches one database's pods, and reads the database at intervals."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

import structlog

from nodeevictor.cluster.caches import describe_lag
from nodeevictor.daemon.policy.freshness import Freshness
from nodeevictor.daemon.policy.pace import Demand, interval
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.drivers.common.contract import (
    Driver,
    DriverError,
    Members,
    MissingDatabaseError,
    check_size,
)
from nodeevictor.kube import transforms
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.kube.topics import Topic
from nodeevictor.kube.watch import Watch
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Move
from nodeevictor.model.observation import Observation, unreadable
from nodeevictor.model.selectors import PodSelector
from nodeevictor.model.snapshot import HealthySince
from nodeevictor.planner import health_tracking
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_TIMER_SLACK = 0.005  # a timer may fire a little early
_SHORTEST_GAP = 0.05  # bounds the cost of a pod that never stops changing


class DatabasePoller:
    """The source of one database's observations, and the cache of its pods.

    It invalidates the database's `Freshness` when a pod goes down or a reading gets worse.
    """

    def __init__(
        self,
        namespace: str,
        driver: Driver,
        freshness: Freshness,
        *,
        pod_selector: PodSelector | None,
        driver_state: Mapping[str, str],
        moves: Callable[[], Sequence[Move]],
        kube: Kube,
        clock: Clock,
        throttle: Throttle,
        metrics: Metrics,
        watch_period: float,
    ):
        self.changed: Topic[[]] = Topic()  # a reading with news, a new selector, or a new list
        self.reading_repeated: Topic[[]] = Topic()  # a routine reading said what the last one did
        self.pod_changed: Topic[[Pod | None, Pod | None]] = Topic()  # the old and the new
        self.driver = driver
        self.pod_selector = pod_selector
        self.driver_state = dict(driver_state)
        self.observation: Observation | None = None
        self.last_read_at: float | None = None  # of a reading that succeeded
        self.healthy_since = HealthySince()
        self.is_resolved = False  # the database's own objects were found, so no member is missed
        self.absence = ""  # why the database's own object is missing
        self.members_hash = 0  # changes when a reading finds other members
        self._namespace = namespace
        self._freshness = freshness
        self._moves = moves
        self._kube = kube
        self._clock = clock
        self._throttle = throttle
        self._metrics = metrics
        self._watch_period = watch_period
        self._demand = Demand()
        self._listed: list[Pod] | None = None  # the last live list, kept only during a hold
        self._listed_versions = 0  # a hash of its pods' versions
        self._asked = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._watch: Watch[Pod] | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def unsynced(self) -> str:
        """Why the cache of the database's pods is not current, or empty if it is."""
        if self.observation is None and self._watch is None:
            return "the database has not been looked at yet"
        if self._watch is None:
            failure = self.observation.blocker if self.observation else None
            return "" if self.absence or not failure else failure.cause
        return "" if self._watch.synced else describe_lag(self._watch)

    @property
    def awaits_its_pods(self) -> bool:
        """Whether the pods have yet to be listed. Until then, every member seems to have none."""
        return not self._watch.has_listed if self._watch else self.observation is None

    @property
    def is_starting(self) -> bool:
        """Whether the first attempt to fill the cache of pods has yet to succeed or fail."""
        return self.awaits_its_pods and not (self._watch and self._watch.has_failed)

    def pods(self) -> list[Pod]:
        """Return the cached pods that the selector matches."""
        cached = self._watch.items.values() if self._watch else ()
        return [pod for pod in cached if self.pod_selector and self.pod_selector.includes(pod)]

    def members(self) -> Members:
        """Return the members that the driver expects, with their cached pods."""
        return self.driver.members(self.pods(), self.driver_state)

    def set_demand(self, demand: Demand) -> None:
        """Set how often and how thoroughly to read, and read at once if more is needed."""
        if demand.exceeds(self._demand):
            self._asked.set()
            self._throttle.hurry(self)
        self._demand = demand

    def read_soon(self) -> None:
        """Ask for a new reading, without waiting for the next interval."""
        self._asked.set()

    def read_at(self, at: float | None) -> None:
        """Ask for a reading just after this time, in place of any that was asked for before."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        if at is not None:
            delay = at - self._clock() + _TIMER_SLACK
            self._alarm = asyncio.get_running_loop().call_later(delay, self.read_soon)

    async def run(self) -> None:
        """Watch the pods and read the database until cancelled."""
        traits = self.driver.traits
        async with asyncio.TaskGroup() as self._tasks:
            self._follow(self.pod_selector)
            was_asked = True
            while True:
                members_hash = self.members_hash
                async with contextlib.AsyncExitStack() as turn:
                    await turn.enter_async_context(self._turn())
                    observation = await self._read(turn.aclose, was_asked)
                is_same = members_hash == self.members_hash and _says_the_same(
                    self.observation, observation
                )
                if observation.blocker != (self.observation.blocker if self.observation else None):
                    cause = observation.blocker.cause if observation.blocker else ""
                    log.info("database unusable" if cause else "database usable", cause=cause)
                if self.observation and health_tracking.has_worsened(self.observation, observation):
                    self._freshness.invalidate_reading(self.observation.taken_at)
                self.observation = observation
                self.last_read_at = (
                    self.last_read_at if observation.blocker else observation.taken_at
                )
                self.healthy_since = health_tracking.observe(
                    self.healthy_since, observation, traits
                )
                (self.reading_repeated if is_same and not was_asked else self.changed).publish()
                took = self._clock() - observation.taken_at
                await asyncio.sleep(_SHORTEST_GAP)
                was_asked = await self._wait(
                    interval(traits, observation, self._moves(), took, self._demand)
                )

    async def _wait(self, seconds: float) -> bool:
        """Wait until the next reading is due, and return whether one was asked for."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._asked.wait()
        was_asked = self._asked.is_set()
        self._asked.clear()
        return was_asked

    def _turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._throttle.take(self, urgent=self._demand.urgent or bool(self._moves()))

    async def _read(self, end_turn: Callable[[], Awaitable[None]], was_asked: bool) -> Observation:
        limit = self.driver.traits.read_timeout
        taken_at = self._clock()
        try:
            async with asyncio.timeout(limit):
                pod_selector = await self.driver.resolve_selector()
                self.is_resolved, self.absence = True, ""
                if pod_selector != self.pod_selector:
                    self._follow(pod_selector)
                known = None if was_asked else self._unchanged_pods()
                is_evidence = known is None and not self._demand.is_unasked
                pods = await self._list_pods(pod_selector) if known is None else known
                members = self.driver.members(pods, self.driver_state)
                check_size("the database", len(members.by_id))
                await end_turn()  # a slow database must delay no other
                self.driver_state = dict(members.driver_state)
                expected_members = (
                    (expected.id, expected.pod_name, expected.volumes)
                    for expected in members.by_id.values()
                )
                self.members_hash = hash(
                    (members.size, *expected_members, *self.driver_state.items())
                )
                observation = await self.driver.read(members, self._moves(), taken_at)
                return dataclasses.replace(observation, is_evidence=is_evidence)
        except MissingDatabaseError as error:
            self.is_resolved, self.absence = False, str(error)
            cause = str(error)
        except (DriverError, KubeError) as error:
            cause = str(error)
        except TimeoutError:
            cause = f"a reading took more than {limit:g} s"
        except Exception as error:
            log.exception("reading crashed")
            cause = f"the driver failed with {type(error).__name__}; see the daemon's log"
        self._metrics.errors.labels("reading").inc()
        return unreadable(taken_at, cause)

    async def _list_pods(self, pod_selector: PodSelector) -> list[Pod]:
        """List the pods live, so that a stalled watch cannot pass off old pods as evidence."""
        listed = await self._kube.list_all(
            PODS.path(self._namespace), Pod, selector=_query(pod_selector), attempts=1
        )
        pods = [pod for pod in listed if pod_selector.includes(pod)]
        self._listed, self._listed_versions = pods if self._demand.urgent else None, _versions(pods)
        return pods

    def _unchanged_pods(self) -> list[Pod] | None:
        """Return the pods of the last live list, if no new list is needed.

        They do for a reading that nothing will be done on, while the watch shows no change.
        """
        if not self._demand.urgent:
            self._listed = None
        if self._demand.needs_evidence or self._asked.is_set() or self.unsynced:
            return None
        cached = self.pods()
        if _versions(cached) != self._listed_versions:
            return None
        # The cache leaves out details that only an unready pod or a database's driver needs.
        is_enough = not self.driver.traits.sees_data and all(pod.is_ready for pod in cached)
        return cached if is_enough and not self._demand.urgent else self._listed

    def _follow(self, pod_selector: PodSelector | None) -> None:
        self.pod_selector = pod_selector
        if self._watching:
            self._watching.cancel()
        if pod_selector:
            self._watch = Watch(
                self._kube,
                PODS.path(self._namespace),
                Pod,
                selector=_query(pod_selector),
                period=self._watch_period,
                on_change=self._pod_changed,
                on_sync=self.changed.publish,
                condense=transforms.pod,
                turn=self._turn,
            )
            self._watching = self._tasks.create_task(self._watch.run())
        self.changed.publish()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod_selector = self.pod_selector
        old, new = (
            pod if pod and pod_selector and pod_selector.includes(pod) else None
            for pod in (old, new)
        )
        if old and _has_fallen(old, new):
            self.healthy_since = health_tracking.interrupt(self.healthy_since, old.metadata.uid)
            self._freshness.pod_went_down(old.metadata.uid)
        elif new and (old is None or _condition(old) != _condition(new)):
            self._asked.set()
        if old or new:
            self.pod_changed.publish(old, new)


class PollerFactory(Protocol):
    """`DatabasePoller`'s constructor, with the arguments that all policies share already bound."""

    def __call__(
        self,
        namespace: str,
        driver: Driver,
        freshness: Freshness,
        *,
        pod_selector: PodSelector | None,
        driver_state: Mapping[str, str],
        moves: Callable[[], Sequence[Move]],
    ) -> DatabasePoller:
        """Return a poller that is not running yet."""


def _says_the_same(before: Observation | None, after: Observation) -> bool:
    if before is None or after.blocker:
        return False
    retaken = dataclasses.replace(before, taken_at=after.taken_at, is_evidence=after.is_evidence)
    return retaken == after


def _versions(pods: Sequence[Pod]) -> int:
    return hash(frozenset((pod.metadata.uid, pod.metadata.resource_version) for pod in pods))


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
