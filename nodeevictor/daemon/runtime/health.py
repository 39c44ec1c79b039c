"""Whether this replica should be restarted, and whether it should be sent requests."""

import asyncio
import contextlib

import structlog

from nodeevictor.daemon.admission.endpoint import Webhook
from nodeevictor.daemon.engine import Engine
from nodeevictor.daemon.runtime.election import Election
from nodeevictor.daemon.runtime.listener import Listener
from nodeevictor.daemon.webhook.registration import WebhookConfigController
from nodeevictor.kube.errors import KubeError

log = structlog.get_logger()
LOOP_SILENCE = 60.0
LONGEST_ANSWER = 30.0  # the API server has long since given up
_EXPLAIN_AFTER = 2.0
_EXPLAIN_EVERY = 10.0


class Health:
    def __init__(
        self,
        engine: Engine,
        election: Election,
        webhook_config: WebhookConfigController,
        webhook: Webhook,
        listener: Listener,
    ):
        self.is_stopping = False
        self._engine = engine
        self._election = election
        self._webhook_config = webhook_config
        self._webhook = webhook
        self._listener = listener
        self._has_been_ready = False
        self._missing_permissions = ""

    async def why_unhealthy(self) -> str:
        """Only what a restart could mend."""
        now, oldest = self._engine.services.clock(), self._webhook.oldest_request_at
        if now - self._engine.loop.last_pass_at > LOOP_SILENCE:
            return "the loop has stopped"
        if oldest is not None and now - oldest > LONGEST_ANSWER:
            return "the webhook is stuck on a request"
        if (
            self._engine.certificates.active
            and not self.is_stopping
            and not await self._listener.answers()
        ):
            return "the webhook does not answer"
        return ""

    def why_unready(self) -> str:
        """Once ready, it stays so. Cut off from the API server it still answers 429, which drainers
        retry, whereas a Service with no replica gives them a 500.

        It never waits for the probe, which needs a ready replica behind the Service.
        """
        if self.is_stopping:
            return "stopping"
        if self._election.uninstalled:
            return "nodeevictor has been uninstalled: restart this replica to guard again"
        cause = "" if self._has_been_ready else self._not_started()
        self._has_been_ready = not cause
        return cause and (self._missing_permissions or cause)

    def check(self) -> None:
        self.why_unready()

    async def run(self) -> None:
        """Says in the log what a start that drags on is waiting for."""
        await asyncio.sleep(_EXPLAIN_AFTER)
        said = ""
        while True:
            if self.why_unready() and not self._has_been_ready:
                with contextlib.suppress(KubeError):
                    self._missing_permissions = (
                        await self._engine.installation.missing_permissions()
                    )
                if (cause := self.why_unready()) not in ("", said):
                    (log.error if self._missing_permissions else log.warning)(
                        "not ready", cause=cause
                    )
                    said = cause
            await asyncio.sleep(_EXPLAIN_EVERY)

    def _not_started(self) -> str:
        engine = self._engine
        return (
            engine.services.cluster.unsynced
            or self._election.problem
            or engine.certificates.problem
            or self._webhook_config.problem
        )
