"""Serves /metrics, /healthz and /readyz."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

import structlog
from aiohttp import web
from prometheus_client import Gauge
from prometheus_client.aiohttp import make_aiohttp_handler

from nodeevictor.daemon.admission.endpoint import Webhook
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.election import Election
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.runtime.listener import Listener
from nodeevictor.daemon.webhook.key_store import KeyStore
from nodeevictor.kube.errors import KubeError
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
LOOP_SILENCE = 60.0
LONGEST_ANSWER = 30.0  # the API server has long since given up
_EXPLAIN_AFTER = 2.0
_EXPLAIN_EVERY = 10.0


class Health(Controller[None]):
    """Whether this replica should be restarted, and whether it should be sent requests.

    As a controller, it logs what a slow start is waiting for. `startup_problem` returns that cause,
    or an empty string.
    """

    def __init__(
        self,
        *,
        policies: PolicyRegistry,
        installation: Installation,
        election: Election,
        key_store: KeyStore,
        webhook: Webhook,
        listener: Listener,
        startup_problem: Callable[[], str],
        clock: Clock,
    ):
        super().__init__()
        self.is_stopping = False
        self._policies = policies
        self._installation = installation
        self._election = election
        self._key_store = key_store
        self._webhook = webhook
        self._listener = listener
        self._startup_problem = startup_problem
        self._clock = clock
        self._has_been_ready = False
        self._missing_permissions = ""
        self._logged_cause = ""

    async def why_unhealthy(self) -> str:
        """Return a fault that a restart could mend, or an empty string."""
        now, oldest = self._clock(), self._webhook.oldest_request_at
        if now - self._policies.last_pass_at > LOOP_SILENCE:
            return "the loop has stopped"
        if oldest is not None and now - oldest > LONGEST_ANSWER:
            return "the webhook is stuck on a request"
        if self._key_store.active and not self.is_stopping and not await self._listener.answers():
            return "the webhook does not answer"
        return ""

    def why_unready(self) -> str:
        """Return why this replica should get no requests, or an empty string.

        A replica that has been ready stays ready. Cut off from the API server it still answers 429,
        which drainers retry, whereas a Service with no replica gives them a 500. Readiness never
        waits for the webhook's probe, which needs a ready replica behind the Service.
        """
        if self.is_stopping:
            return "stopping"
        if self._election.uninstalled:
            return "nodeevictor has been uninstalled: restart this replica to guard again"
        cause = "" if self._has_been_ready else self._startup_problem() or self._unlisted_pods()
        self._has_been_ready = not cause
        return cause and (self._missing_permissions or cause)

    def _unlisted_pods(self) -> str:
        """A policy whose pods cannot be listed holds them, and must not keep the others waiting."""
        trackers = self._policies.trackers.items()
        key = next((key for key, each in trackers if each.poller and each.poller.is_starting), "")
        return key and f"the pods of DrainPolicy {key} have not been listed yet"

    def start(self) -> Iterable[Unsubscribe]:
        """Check readiness after each plan, so that a ready moment between probes is not missed."""
        self.queue.add_after(None, _EXPLAIN_AFTER)
        return [self._policies.subscribe(self.why_unready)]

    async def reconcile(self, key: None) -> float | None:
        """Log why the replica is not ready yet, if the cause has changed."""
        if self.why_unready() and not self._has_been_ready:
            with contextlib.suppress(KubeError):
                self._missing_permissions = await self._installation.missing_permissions()
            if (cause := self.why_unready()) not in ("", self._logged_cause):
                (log.error if self._missing_permissions else log.warning)("not ready", cause=cause)
                self._logged_cause = cause
        return None if self._has_been_ready else _EXPLAIN_EVERY


def build_monitoring(health: Health, metrics: Metrics) -> web.Application:
    """Return the web application that serves the metrics and the kubelet's two probes."""

    def response(problem: str) -> web.Response:
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def healthz(_: web.Request) -> web.Response:
        return response(await health.why_unhealthy())

    async def readyz(_: web.Request) -> web.Response:
        return response(health.why_unready())

    tasks = Gauge("nodeevictor_process_tasks", "Tasks of asyncio.", registry=metrics.registry)
    tasks.set_function(lambda: len(asyncio.all_tasks()))
    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(metrics.registry))
    application.router.add_get("/healthz", healthz)
    application.router.add_get("/readyz", readyz)
    return application
