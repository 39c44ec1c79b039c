"""Keeps the webhook registered, for the guarded pods alone. Only the leader writes."""

import math
from collections.abc import Iterable

import tenacity

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.installation import NAME
from nodeevictor.cluster.lease import HIGHEST_EPOCH
from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.installation import EPOCH, HOME, stamped_epoch
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.entry import (
    build_entry,
    differences,
    registered_prefixes,
    with_added_selectors,
    with_prefixes,
)
from nodeevictor.daemon.webhook.key_store import KeyStore
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.objects import Named
from nodeevictor.kube.resources import POLICIES, WEBHOOKS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.events import Events, ObjectReference
from nodeevictor.telemetry.metrics import Metrics

OBSERVE_ONLY = f"{names.GROUP}/observe-only"  # says that it fails open by design
_KIND = "ValidatingWebhookConfiguration"
_RETRY_AFTER = 2.0
_REPAIRS_AT_ONCE = 6  # in five minutes. More are a fight with a controller, which we slow down
_FIGHT_PAUSE = 30.0

_Needs = tuple[dict[str, list[str]], bool]  # name prefixes by namespace, and whether to fail open


class WebhookConfigController(Controller[None]):
    """Writes the ValidatingWebhookConfiguration, and undoes what others change in it.

    Only the leader runs it. Every replica has one all the same, to ask for `problem`.
    """

    failure_message = "webhook not registered"
    error_label = "registration"
    backoff = tenacity.wait_fixed(_RETRY_AFTER)
    min_interval = 0.02

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        registration: ObjectWatch,
        key_store: KeyStore,
        leadership: Leadership,
        settings: Settings,
        clock: Clock,
        events: Events,
        metrics: Metrics,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._registration = registration
        self._key_store = key_store
        self._leadership = leadership
        self._settings = settings
        self._clock = clock
        self._events = events
        self._metrics = metrics
        self.failure = ""  # why the last write failed
        self._needs: _Needs | None = None
        self._settled: tuple[Json, list[Json]] | None = None  # our entry, and what it became
        self._repaired_at: list[float] = []
        registration.changed.subscribe(self._note_failure_policy)

    def _note_failure_policy(self) -> None:
        ignores = own_entry(self._registration.value).get("failurePolicy") == "Ignore"
        is_meant = OBSERVE_ONLY in self._registration.annotations
        self._metrics.note_webhook(fails_open=ignores and not is_meant)

    @property
    def problem(self) -> str:
        """Why the API server could not get an answer from this replica yet, or an empty string."""
        # A follower of another release must turn ready under the leader's registration.
        is_due = self._leadership.is_leader and self._settled is None and self._registration.known
        if (self._key_store.is_trusted or not self._present_needs()[0]) and not is_due:
            return ""
        return self.failure or self._registration.problem or "the webhook is not registered yet"

    def start(self) -> Iterable[Unsubscribe]:
        """Forget the last term, and register at once and whenever the keys or policies change."""
        self._settled, self._repaired_at = None, []
        self.queue.add(None)
        return [
            # The key store also publishes each change of the registration.
            self._key_store.changed.subscribe(lambda: self.queue.add(None)),
            self._policies.subscribe(self._queue_if_needs_changed),
        ]

    async def reconcile(self, key: None) -> float:
        """Make the registration cover the guarded pods, with the keys that are due."""
        try:
            pause, self.failure = await self._register(), ""
        except ConflictError:
            return 0
        except KubeError as error:
            self.failure = f"the webhook cannot be registered: {error}"
            raise
        # The switch to a renewed certificate falls due by time alone.
        return min(pause or math.inf, keys.check_interval(self._settings.certificate_lifetime))

    def _queue_if_needs_changed(self) -> None:
        if self._needs != self._present_needs():
            self.queue.add(None)

    def _present_needs(self) -> _Needs:
        views = [view for view in self._policies.views() if view.uses_webhook]
        found: dict[str, set[str]] = {}
        for view in views:
            found.setdefault(view.namespace, set()).update(view.config.name_prefixes)
        fails_open = self._settings.observe_only and all(view.is_observing for view in views)
        return {namespace: sorted(found[namespace]) for namespace in sorted(found)}, fails_open

    async def _register(self) -> float | None:
        """Update the registration, and return how soon to look again if nothing changes."""
        key_store, live = self._key_store, self._registration
        # An empty cache would register no namespace at all, and so let every eviction through.
        if not (self._cluster.policies.synced and live.known and key_store.generations):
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

        known = versions(view.policy for view in self._policies.views())
        return versions(await self._kube.list_all(POLICIES.path(), Named)) <= known

    async def _register_for(
        self, prefixes: dict[str, list[str]], *, fails_open: bool
    ) -> float | None:
        key_store, live = self._key_store, self._registration
        entry = build_entry(
            self._settings,
            prefixes,
            path=key_store.to_register().path,
            bundle=keys.bundle(key_store.generations),
            fails_open=fails_open,
        )
        ours = entry if prefixes else {}
        wanted = [with_added_selectors(ours, own_entry(live.value))] if ours else []
        found = live.value.webhooks if live.value else None
        # What an admission plug-in made of our last write is as near as we can get.
        in_order = found == wanted or self._settled == (ours, found)
        if in_order and stamped_epoch(live) == self._leadership.epoch:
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
        """Write the webhooks, and return them as stored, or None if a newer leader wrote last.

        Each new leader stamps its epoch on the object, so that a late write by the previous
        leader conflicts.
        """
        kube, leadership, live = self._kube, self._leadership, self._registration
        if leadership.epoch < stamped_epoch(live) <= HIGHEST_EPOCH:
            return None  # the election will pass that epoch, if we still hold the Lease
        metadata: Json = {
            "annotations": {EPOCH: str(leadership.epoch), HOME: self._settings.namespace}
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
        now = self._clock()
        self._repaired_at = [at for at in self._repaired_at if now - at < 10 * _FIGHT_PAUSE]
        if len(self._repaired_at) < _REPAIRS_AT_ONCE:
            return 0
        return max(0, self._repaired_at[-1] + _FIGHT_PAUSE - now)

    def _report_repair(self, damage: str) -> None:
        self._repaired_at.append(self._clock())
        uid = self._registration.value.metadata.uid if self._registration.value else ""
        message = f"someone {damage}, which has been undone"
        self._events.emit(
            "WebhookRepaired", message, ObjectReference(_KIND, NAME, uid), warning=True
        )


def _describe(wanted: list[Json], found: list[Json] | None, entry: Json) -> str:
    if found is None or (wanted and not entry):
        return "deleted the webhook"
    fields = differences(wanted[0], entry) if wanted else []
    return f"changed the webhook's {', '.join(fields)}" if fields else "added a webhook to ours"
