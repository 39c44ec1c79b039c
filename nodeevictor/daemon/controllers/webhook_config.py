"""Keeps the webhook registered, for the guarded pods alone. Only the leader writes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import tenacity

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.installation import NAME
from nodeevictor.cluster.lease import HIGHEST_EPOCH
from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.policy.deleters import Deleters
from nodeevictor.daemon.policy.disks import nodes_in_doubt
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.installation import EPOCH, HOME, stamped_epoch
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.annotation_entry import annotation_entry
from nodeevictor.daemon.webhook.deletion_entries import Draining, deletion_entries
from nodeevictor.daemon.webhook.entry import (
    build_entry,
    differences,
    with_added_selectors,
)
from nodeevictor.daemon.webhook.key_store import KeyStore
from nodeevictor.daemon.webhook.pod_names import PodNames, pod_names
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.objects import Named, Pod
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


@dataclass(frozen=True, slots=True)
class _Needs:
    """What the policies ask of the registration."""

    guarded: PodNames
    draining: Draining
    fails_open: bool
    namespaces: frozenset[str]  # of all policies, whatever their gate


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
        other_workloads: Callable[[], Mapping[str, Sequence[Pod]]],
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
        self._other_workloads = other_workloads  # a sample pod of each, by namespace
        self._leadership = leadership
        self._settings = settings
        self._clock = clock
        self._events = events
        self._metrics = metrics
        self.failure = ""  # why the last write failed
        self._needs: _Needs | None = None
        self._settled: tuple[list[Json], list[Json]] | None = None  # our entries, and as stored
        self._inputs: list[object] = []  # what `_needs` was worked out from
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
        is_usable = self._key_store.is_trusted or not any(
            v.uses_webhook for v in self._policies.views()
        )
        if is_usable and not is_due:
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
        marked, inputs = self._cluster.marked_since, [dict(self._other_workloads())]
        inputs_of_policies = (
            (
                view.config,
                view.placement,
                view.is_observing,
                view.not_synced,
                view.is_draining(marked),
            )
            for view in self._policies.views()
        )
        # Working the needs out takes long in a large cluster, and most plans change none of these.
        before, self._inputs = self._inputs, [*inputs, *inputs_of_policies]
        if self._needs is None or (before != self._inputs and self._needs != self._present_needs()):
            self.queue.add(None)

    def _present_needs(self) -> _Needs:
        views = [view for view in self._policies.views() if view.uses_webhook]
        marked, others = self._cluster.marked_since, self._other_workloads()
        # A state that cannot be read may record a drain.
        busy = [v for v in views if v.holds_deletions and (v.damage or v.is_draining(marked))]
        claims: dict[str, set[str]] = {}
        for view in busy:
            own = (name for member in view.members.values() for name in member.data_claims)
            claims.setdefault(view.namespace, set()).update(own)
        nodes = {node for view in busy for node in (*view.placement.nodes, *nodes_in_doubt(view))}
        is_partial = any(view.not_synced for view in busy)
        return _Needs(
            guarded=pod_names(views, others),
            draining=Draining(pod_names(busy, others), claims, nodes, is_partial),
            fails_open=self._settings.observe_only and all(view.is_observing for view in views),
            namespaces=frozenset(view.namespace for view in self._policies.views()),
        )

    async def _register(self) -> float | None:
        """Update the registration, and return how soon to look again if nothing changes."""
        key_store, live = self._key_store, self._registration
        # An empty cache would register no namespace at all, and so let every eviction through.
        if not (self._cluster.policies.synced and live.known and key_store.generations):
            self._needs = None
            return None
        # The last leader may have guarded a policy that our watch has yet to bring.
        is_first = self._settled is None and own_entry(live.value)
        if is_first and not await self._knows_every_policy():
            return _RETRY_AFTER
        self._needs = self._present_needs()
        return await self._register_for(self._needs)

    async def _knows_every_policy(self) -> bool:
        def versions(policies: Iterable[Named]) -> set[tuple[str, int]]:
            return {(each.metadata.uid, each.metadata.generation) for each in policies}

        known = versions(view.policy for view in self._policies.views())
        return versions(await self._kube.list_all(POLICIES.path(), Named)) <= known

    def _entries(self, needs: _Needs) -> list[Json]:
        if not needs.guarded.included:
            return []
        evictions = build_entry(
            self._settings,
            needs.guarded,
            path=self._key_store.to_register().path,
            bundle=keys.bundle(self._key_store.generations),
            fails_open=needs.fails_open,
        )
        if needs.fails_open:
            return [evictions]
        deleters = Deleters.of(self._settings)
        deletions = deletion_entries(evictions, needs.guarded, needs.draining, deleters)
        annotations = annotation_entry(evictions, needs.namespaces, self._settings.namespace)
        return [evictions, *deletions, annotations]

    async def _register_for(self, needs: _Needs) -> float | None:
        live, ours = self._registration, self._entries(needs)
        wanted = [with_added_selectors(each, own_entry(live.value, each["name"])) for each in ours]
        found = live.value.webhooks if live.value else None
        # What an admission plug-in made of our last write is as near as we can get.
        in_order = found == wanted or self._settled == (ours, found)
        if in_order and stamped_epoch(live) == self._leadership.epoch:
            self._settled = ours, found or []
            return None
        is_repair = not in_order and self._settled is not None and self._settled[0] == ours
        if is_repair and (pause := self._pause_before_repair()):
            return pause
        damage = _describe(wanted, found)
        try:
            written = await self._write(wanted, fails_open=needs.fails_open)
        except ApiError as error:
            # Where webhooks are forbidden, `gate: Budget` alone needs none.
            if ours or error.code != 403:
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


def _describe(wanted: list[Json], found: list[Json] | None) -> str:
    by_name = {entry["name"]: entry for entry in found or ()}
    if found is None or any(entry["name"] not in by_name for entry in wanted):
        return "deleted the webhook"
    fields = sorted({key for each in wanted for key in differences(each, by_name[each["name"]])})
    return f"changed the webhook's {', '.join(fields)}" if fields else "added a webhook to ours"
