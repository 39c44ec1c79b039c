"""Registers the webhook for the guarded pods alone, and proves that evictions reach it."""

import asyncio
import base64
import json
import secrets
from collections.abc import Sequence

import structlog

from nodeevictor.daemon.gate import PROBE_MARK, probe_echo
from nodeevictor.daemon.guard import Guard
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.webhook import TIMEOUT_SECONDS
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ApiError, KubeError, NotFoundError
from nodeevictor.kube.resources import PODS, WEBHOOKS
from nodeevictor.model import names

log = structlog.get_logger()
NAME = "nodeevictor"
_PROBE_EVERY = 60.0
_RETRY_EVERY = 2.0
_PROPAGATION_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)  # the API server loads a change by watch


class Registrar:
    def __init__(self, services: Services, loop: Loop, path: str, authority: bytes):
        self.problem = "the webhook is not registered yet"
        self._services = services
        self._loop = loop
        self._path = path
        self._authority = authority
        self._registered: dict[str, list[str]] | None = None
        self._bell = Bell()

    def check(self) -> None:
        """Cheap enough for every pass of the loop."""
        guards = self._guards()
        if self._registered != _prefixes(guards) or any(g.probe_failure is None for g in guards):
            self._bell.ring()

    async def run(self) -> None:
        services, last_round = self._services, 0.0
        while True:
            failing = self.problem or any(guard.probe_failure for guard in self._guards())
            await self._bell.wait(_RETRY_EVERY if failing else _PROBE_EVERY / 4)
            # An empty cache would register no namespace at all, and so lift the guard.
            if not services.cluster.policies.synced:
                continue
            guards, everyone = self._guards(), services.clock() - last_round > _PROBE_EVERY
            prefixes = _prefixes(guards)
            try:
                if prefixes != self._registered or failing:
                    await self._register(prefixes)
                    everyone = everyone or prefixes != self._registered
            except KubeError as error:
                self.problem = f"the webhook cannot be registered: {error}"
                log.warning("webhook not registered", error=self.problem)
                services.metrics.errors.labels("registration").inc()
                for guard in guards:
                    self._conclude(guard, self.problem)
                await asyncio.sleep(_RETRY_EVERY)
                continue
            self._registered = prefixes
            due = [guard for guard in guards if everyone or guard.probe_failure != ""]
            await asyncio.gather(*map(self._probe, due))
            self.problem = ""
            last_round = services.clock() if everyone else last_round

    def _guards(self) -> list[Guard]:
        return [guard for guard in self._loop.guards() if guard.uses_webhook]

    async def _register(self, prefixes: dict[str, list[str]]) -> None:
        configuration = {
            "apiVersion": WEBHOOKS.api_version,
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": NAME},
            "webhooks": [self._webhook(prefixes)] if prefixes else [],
        }
        try:
            await self._services.kube.apply(WEBHOOKS.path(name=NAME), configuration)
        except ApiError as error:
            # Where webhooks are forbidden, `gate: Budget` alone needs none.
            if prefixes or error.code != 403:
                raise

    def _webhook(self, prefixes: dict[str, list[str]]) -> Json:
        settings = self._services.settings
        client: Json = {"caBundle": base64.b64encode(self._authority).decode()}
        if settings.webhook_url:
            client["url"] = settings.webhook_url.rstrip("/") + self._path
        else:
            client["service"] = {
                "namespace": settings.namespace,
                "name": settings.webhook_service,
                "path": self._path,
                "port": settings.webhook_port,
            }
        guarded = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(prefixes)}
        # An objectSelector would test the Eviction's labels, not the pod's.
        by_name = f"{json.dumps(prefixes)}[request.namespace].exists(p, request.name.startsWith(p))"
        return {
            "name": f"evictions.{names.GROUP}",
            "clientConfig": client,
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods/eviction"],
                }
            ],
            "namespaceSelector": {"matchExpressions": [guarded]},
            "matchConditions": [{"name": "guarded-name", "expression": by_name}],
            "failurePolicy": "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": TIMEOUT_SECONDS,
        }

    async def _probe(self, guard: Guard) -> None:
        failure = await self._probe_once(guard)
        for pause in _PROPAGATION_PAUSES if not guard.probe_failure else ():
            if failure:
                await asyncio.sleep(pause)
                failure = await self._probe_once(guard)
        self._conclude(guard, failure)

    async def _probe_once(self, guard: Guard) -> str:
        """A dry-run eviction of a pod that does not exist, which only the gate answers by name."""
        name = f"{min(guard.terms.name_prefixes)}{PROBE_MARK}{secrets.token_hex(4)}"
        metadata = {"name": name, "annotations": {names.EVICTOR: self._services.credential.token}}
        try:
            await self._services.kube.call(
                "POST",
                PODS.path(guard.namespace, name, "eviction"),
                body={"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata},
                params={"dryRun": "All"},
                attempts=1,
            )
        except NotFoundError:
            pass
        except KubeError as error:
            if isinstance(error, ApiError) and probe_echo(name) in error.message:
                return ""
            return f"the probe failed: {str(error).replace(name, 'probe')}"
        return "the API server does not call the webhook for these pods"

    def _conclude(self, guard: Guard, failure: str) -> None:
        if failure == guard.probe_failure:
            return
        guard.probe_failure = failure
        guard.invalidate()
        if failure:
            self._services.events.emit("NotGuarded", failure, guard.record.subject, warning=True)


def _prefixes(guards: Sequence[Guard]) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for guard in guards:
        found.setdefault(guard.namespace, set()).update(guard.terms.name_prefixes)
    return {namespace: sorted(found[namespace]) for namespace in sorted(found)}
