"""Keeps the webhook registered, for the guarded pods alone. Only the leader writes."""

import asyncio
from collections.abc import Iterable

import structlog

from nodeevictor.cluster.installation import NAME
from nodeevictor.cluster.lease import HIGHEST_EPOCH
from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.services import Services
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.certificates import CertificateController
from nodeevictor.daemon.webhook.entry import (
    build_entry,
    differences,
    registered_prefixes,
    with_added_selectors,
    with_prefixes,
)
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.objects import Named
from nodeevictor.kube.resources import POLICIES, WEBHOOKS
from nodeevictor.model import names
from nodeevictor.telemetry.events import ObjectReference

log = structlog.get_logger()
EPOCH = f"{names.GROUP}/epoch"
HOME = f"{names.GROUP}/namespace"
OBSERVE_ONLY = f"{names.GROUP}/observe-only"  # says that it fails open by design
_KIND = "ValidatingWebhookConfiguration"
_RETRY_AFTER = 2.0
_SHORTEST_GAP = 0.02
_REPAIRS_AT_ONCE = 6  # in five minutes. More are a fight with a controller, which we slow down
_FIGHT_PAUSE = 30.0

_Needs = tuple[dict[str, list[str]], bool]  # name prefixes by namespace, and whether to fail open


class WebhookConfigController:
    def __init__(
        self,
        services: Services,
        loop: Loop,
        installation: Installation,
        ring: CertificateController,
    ):
        self.failure = ""
        self._services = services
        self._loop = loop
        self._live = installation.registration
        self._certificates = ring
        self._needs: _Needs | None = None
        self._settled: tuple[Json, list[Json]] | None = None  # our entry, and what it became
        self._repaired_at: list[float] = []
        self._bell = ring.changed  # which rings for a change of the registration too
        self._live.changed.subscribe(self._note_failure_policy)

    def _note_failure_policy(self) -> None:
        ignores = own_entry(self._live.value).get("failurePolicy") == "Ignore"
        is_meant = OBSERVE_ONLY in self._live.annotations
        self._services.metrics.note_webhook(fails_open=ignores and not is_meant)

    @property
    def problem(self) -> str:
        """Why the API server could not get an answer from this replica yet."""
        # A follower of another release must turn ready under the leader's registration.
        is_due = self._services.leadership.is_leader and self._settled is None and self._live.known
        if (self._certificates.is_trusted or not self._present_needs()[0]) and not is_due:
            return ""
        return self.failure or self._live.problem or "the webhook is not registered yet"

    def check(self) -> None:
        """Cheap enough for every pass of the loop."""
        if self._needs != self._present_needs():
            self._bell.ring()

    async def run(self) -> None:
        self._settled, self._repaired_at = None, []
        while True:
            pause = None
            try:
                pause, self.failure = await self._register(), ""
            except ConflictError:
                self._bell.ring()
            except KubeError as error:
                failure = f"the webhook cannot be registered: {error}"
                if failure != self.failure:
                    log.warning("webhook not registered", error=failure)
                self.failure = failure
                self._services.metrics.errors.labels("registration").inc()
                await asyncio.sleep(_RETRY_AFTER)
                continue
            await asyncio.sleep(_SHORTEST_GAP)
            await self._bell.wait(pause)

    def _present_needs(self) -> _Needs:
        guards = [guard for guard in self._loop.guards() if guard.uses_webhook]
        found: dict[str, set[str]] = {}
        for guard in guards:
            found.setdefault(guard.namespace, set()).update(guard.config.name_prefixes)
        fails_open = self._services.settings.observe_only and all(g.is_observing for g in guards)
        return {namespace: sorted(found[namespace]) for namespace in sorted(found)}, fails_open

    async def _register(self) -> float | None:
        """Returns how soon to look again, if nothing changes."""
        services, ring, live = self._services, self._certificates, self._live
        # An empty cache would register no namespace at all, and so lift the guard.
        if not (services.cluster.policies.synced and live.known and ring.generations):
            self._needs = None
            return None
        self._needs = prefixes, fails_open = self._present_needs()
        widest = with_prefixes(prefixes, registered_prefixes(own_entry(live.value)))
        if widest == prefixes or await self._knows_every_policy():
            return await self._register_for(prefixes, fails_open=fails_open)
        # The last leader may have guarded a policy that our watch has yet to bring.
        return await self._register_for(widest, fails_open=fails_open) or _RETRY_AFTER

    async def _knows_every_policy(self) -> bool:
        def versions(policies: Iterable[Named]) -> set[tuple[str, int]]:
            return {(each.metadata.uid, each.metadata.generation) for each in policies}

        known = versions(guard.status_store.policy for guard in self._loop.guards())
        return versions(await self._services.kube.list_all(POLICIES.path(), Named)) <= known

    async def _register_for(
        self, prefixes: dict[str, list[str]], *, fails_open: bool
    ) -> float | None:
        services, ring, live = self._services, self._certificates, self._live
        entry = build_entry(
            services.settings,
            prefixes,
            path=ring.to_register().path,
            bundle=keys.bundle(ring.generations),
            fails_open=fails_open,
        )
        ours = entry if prefixes else {}
        wanted = [with_added_selectors(ours, own_entry(live.value))] if ours else []
        found = live.value.webhooks if live.value else None
        # What an admission plug-in made of our last write is as near as we can get.
        in_order = found == wanted or self._settled == (ours, found)
        if in_order and stamped_epoch(live) == services.leadership.epoch:
            self._settled = ours, found or []
            return None
        is_repair = not in_order and self._settled is not None and self._settled[0] == ours
        if is_repair and (pause := self._pause_before_repair()):
            return pause
        damage = _describe(wanted, found, own_entry(live.value))
        try:
            written = await self._write(wanted, fails_open=fails_open)
        except ApiError as error:
            # Where webhooks are forbidden, `gate: Budget` alone needs none.
            if prefixes or error.code != 403:
                raise
            self._settled = ours, found or []
            return None
        if written is not None:
            self._settled = ours, written
            if is_repair:
                self._report_repair(damage)
        return None

    async def _write(self, webhooks: list[Json], *, fails_open: bool) -> list[Json] | None:
        """Each new leader stamps its epoch, so that a write of the last one's conflicts."""
        kube, role, live = self._services.kube, self._services.leadership, self._live
        if role.epoch < stamped_epoch(live) <= HIGHEST_EPOCH:
            return None  # the election will pass that epoch, if we still hold the Lease
        metadata: Json = {
            "annotations": {EPOCH: str(role.epoch), HOME: self._services.settings.namespace}
        }
        if fails_open or OBSERVE_ONLY in live.annotations:
            metadata["annotations"][OBSERVE_ONLY] = "true" if fails_open else None
        if live.value:
            # Unlike an apply, this also takes out what another field manager has added.
            metadata["resourceVersion"] = live.value.metadata.resource_version
            write = kube.patch(live.path, {"metadata": metadata, "webhooks": webhooks})
        else:
            metadata |= {"name": NAME, "labels": live.blank().metadata.labels}
            body = {"apiVersion": WEBHOOKS.api_version, "kind": _KIND, "metadata": metadata}
            write = kube.apply(live.path, body | {"webhooks": webhooks})
        return (await live.adopt(write, exists=live.value is not None)).webhooks

    def _pause_before_repair(self) -> float:
        now = self._services.clock()
        self._repaired_at = [at for at in self._repaired_at if now - at < 10 * _FIGHT_PAUSE]
        if len(self._repaired_at) < _REPAIRS_AT_ONCE:
            return 0
        return max(0, self._repaired_at[-1] + _FIGHT_PAUSE - now)

    def _report_repair(self, damage: str) -> None:
        self._repaired_at.append(self._services.clock())
        uid = self._live.value.metadata.uid if self._live.value else ""
        message = f"someone {damage}, which has been undone"
        self._services.events.emit(
            "WebhookRepaired", message, ObjectReference(_KIND, NAME, uid), warning=True
        )


def stamped_epoch(registration: ObjectWatch) -> int:
    text = registration.annotations.get(EPOCH, "")
    return int(text) if text.isdecimal() and len(text) < 11 else 0


def _describe(wanted: list[Json], found: list[Json] | None, entry: Json) -> str:
    if found is None or (wanted and not entry):
        return "deleted the webhook"
    fields = differences(wanted[0], entry) if wanted else []
    return f"changed the webhook's {', '.join(fields)}" if fields else "added a webhook to ours"
