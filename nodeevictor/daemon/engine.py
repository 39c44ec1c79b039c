"""The parts that the daemon and `uninstall` both run: the caches, the loop and a leader's work."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Protocol

import structlog

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.disks.anchors import Anchors
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.nodes.taints import Tainter
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.removal.abandoned import AbandonedPolicies
from nodeevictor.daemon.removal.cleanup import CleanupController
from nodeevictor.daemon.reporting.reports import Reporter
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook.certificates import CertificateController
from nodeevictor.daemon.webhook.registration import stamped_epoch
from nodeevictor.kube.client import Kube
from nodeevictor.kube.fence import write_only_while
from nodeevictor.kube.resources import SELF_REVIEWS
from nodeevictor.model.clock import Clock
from nodeevictor.model.drainers import extended
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_RESTART_AFTER = 5.0
_KEYS_WITHIN = 5.0


class Part(Protocol):
    def check(self) -> None:
        """Called after each pass of the loop, so it must be cheap."""

    async def run(self) -> None:
        """Runs until cancelled."""


class Engine:
    def __init__(self, services: Services):
        self.services = services
        self.installation = Installation(services.kube, services.settings)
        self.certificates = CertificateController(services, self.installation)
        self.requests = EvictionRequests(
            services.kube,
            services.cluster,
            services.clock,
            services.credential,
            lifetime=services.settings.request_lifetime,
        )
        self.loop = Loop(services, self.requests)
        self._parts: Sequence[Part] = ()
        self._leading: Sequence[Part] = ()
        self._new_role = Bell()
        self._keys_known = Bell()
        self.loop.after_pass.append(self._check_parts)
        self.installation.secret.changed.subscribe(self._keys_known.ring)
        services.leadership.changed.subscribe(self._role_changed)

    def epochs(self) -> Iterator[int]:
        """Those that leaders have left on other objects than the Lease."""
        yield stamped_epoch(self.installation.registration)
        for policy in self.services.cluster.policies.items.values():
            state = policy.status.get("state")  # raw, since a newer release's may not decode
            if isinstance(state, dict) and isinstance(epoch := state.get("epoch"), int):
                yield epoch

    async def run(self, always: Sequence[Part] = (), while_leading: Sequence[Part] = ()) -> None:
        services, self._parts = self.services, always
        async with asyncio.TaskGroup() as tasks:
            for watch in self.installation.objects:
                tasks.create_task(keep_running(watch.run, services.metrics))
            # The notes on pods are signed with a key from the Secret.
            await self._keys_known.wait(_KEYS_WITHIN)
            tasks.create_task(self.loop.run())
            for run in (*(part.run for part in always), services.events.run):
                tasks.create_task(keep_running(run, services.metrics))
            while True:
                if services.leadership.is_leader:
                    await self._lead(while_leading)
                else:
                    await self._new_role.wait()

    async def _lead(self, more: Sequence[Part]) -> None:
        """One term. Its chores are new, since what they knew in an earlier one is stale."""
        services, leadership, epoch = (
            self.services,
            self.services.leadership,
            self.services.leadership.epoch,
        )

        def lasts() -> bool:
            return leadership.is_leader and leadership.epoch == epoch

        async def fenced(part: Part) -> None:
            write_only_while(lasts)
            await keep_running(part.run, services.metrics)

        log.info("leading", epoch=epoch)
        chores = (
            CleanupController(services, self.loop),
            Reporter(services, self.loop),
            Tainter(services, self.loop),
            Anchors(services, self.loop),
        )
        self._leading = (*more, *chores, AbandonedPolicies(services))
        services.replan.ring()
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(fenced(part)) for part in self._leading]
            while lasts():
                await self._new_role.wait()
            self._leading = ()
            for task in running:
                task.cancel()
        log.info("no longer leading", epoch=epoch)

    def _check_parts(self) -> None:
        for part in (*self._parts, *self._leading):
            part.check()

    def _role_changed(self) -> None:
        for guard in self.loop.guards():
            guard.invalidate()
        self.services.replan.ring()
        self._new_role.ring()


async def build_services(kube: Kube, settings: Settings) -> Services:
    clock = _steady_clock()
    leadership = Leadership(clock, observe_only=settings.observe_only)
    review = {"apiVersion": SELF_REVIEWS.api_version, "kind": "SelfSubjectReview"}
    user = (await kube.create(SELF_REVIEWS.path(), review))["status"]["userInfo"]["username"]
    return Services(
        kube=kube,
        cluster=Cluster(
            kube,
            clock,
            namespace=settings.namespace,
            watch_period=settings.watch_period,
            drainers=extended(settings.drainers, settings.drain_taints),
        ),
        settings=settings,
        clock=clock,
        events=Events(kube, clock, speaks=lambda: leadership.is_leader),
        metrics=Metrics(),
        credential=Credential(user, secrets.token_hex(24)),  # until the Secret has been read
        replan=Bell(),
        leadership=leadership,
    )


async def keep_running(run: Callable[[], Awaitable[None]], metrics: Metrics) -> None:
    """A fault beside the main job must not stop the webhook: drains die on a single 500."""
    while True:
        try:
            await run()
        except Exception:
            log.exception("task crashed", task=run.__qualname__)
            metrics.errors.labels("task").inc()
            await asyncio.sleep(_RESTART_AFTER)


def _steady_clock() -> Clock:
    """Wall time that never steps, so that setting the clock cannot make a reading look fresh."""
    # Unlike the monotonic clock, this one runs on while the machine is suspended.
    source = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    offset = time.time() - time.clock_gettime(source)
    return lambda: time.clock_gettime(source) + offset
