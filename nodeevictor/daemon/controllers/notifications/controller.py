"""Sends the notifications. No drain or upgrade waits for it, so a dead receiver delays nothing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import structlog
import tenacity

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.controllers.notifications import findings
from nodeevictor.daemon.controllers.notifications.findings import Finding
from nodeevictor.daemon.controllers.notifications.incidents import StoredIncidents
from nodeevictor.daemon.controllers.notifications.receiver import DeliveryError, Post, Receiver
from nodeevictor.daemon.controllers.notifications.record import DeliveryRecord
from nodeevictor.daemon.controllers.notifications.schedule import LINES_SHOWN, Schedule
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.gauges import HoldFigures
from nodeevictor.telemetry.metrics import Metrics
from nodeevictor.telemetry.notifications import FORMS, Kind

log = structlog.get_logger()
_LOOK_EVERY = 5.0
_DELETED_KEPT = 100


class NotificationController(Controller[None]):
    """Looks for what people have not been told, and sends it one message at a time."""

    failure_message = "notifications not sent"
    error_label = "notification"
    backoff = tenacity.wait_fixed(_LOOK_EVERY)
    min_interval = 1  # Slack's limit

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        holds: Callable[[], Sequence[HoldFigures]],
        settings: Settings,
        clock: Clock,
        metrics: Metrics,
        post: Post,
    ):
        super().__init__()
        self._cluster = cluster
        self._policies = policies
        self._holds = holds
        self._settings = settings
        self._clock = clock
        self._receiver = Receiver(
            kube=kube,
            namespace=settings.namespace,
            secret=settings.notification_secret or "",
            post=post,
            clock=clock,
            metrics=metrics,
        )
        self._record = DeliveryRecord(kube, settings.namespace, clock, metrics)
        self._stored = StoredIncidents(kube)
        self._schedule: Schedule | None = None
        self._resume_at = 0.0  # as the receiver's `Retry-After` has asked
        # A pipeline may delete an upgrade the moment that it succeeds.
        self._deleted: deque[NodeUpgrade] = deque(maxlen=_DELETED_KEPT)

    def start(self) -> Iterable[Unsubscribe]:
        """Look at once, and whenever the phase of an upgrade changes."""
        self.queue.add(None)
        return [self._cluster.upgrades.changed.subscribe(self._upgrade_changed)]

    async def reconcile(self, key: None) -> float:
        """Send the next message that is due, if there is one."""
        if self._schedule is None:
            self._schedule = Schedule(await self._record.load(), self._clock())
            await self._receiver.check()
            await self._stored.read()
        schedule = self._schedule
        if (due := self._due(schedule)) and due[0].kind is Kind.FORCED:
            await self._stored.read({each.node for each in due[:LINES_SHOWN]})  # for the users
            due = self._due(schedule)
        if due:
            await self._send(schedule, due, self._clock())
        await self._record.save(schedule.told)
        return 0 if due else _LOOK_EVERY

    def _due(self, schedule: Schedule) -> list[Finding]:
        now = self._clock()
        schedule.update(findings.without_repeats(list(self._findings(now))), now)
        return schedule.due(now) if now >= self._resume_at else []

    async def _send(self, schedule: Schedule, due: Sequence[Finding], now: float) -> None:
        notification = schedule.notification(due, now)
        form = FORMS[self._settings.notification_format]
        about = {"id": notification.id, "title": notification.title}
        try:
            await self._receiver.send(form(notification, self._settings.cluster_name))
        except DeliveryError as error:
            log.warning("notification not delivered", error=str(error), **about)
            schedule.failed(due, self._clock())
            self._resume_at = self._clock() + error.retry_after
        else:
            log.info("notification delivered", **about)
            schedule.delivered(due, now, self._clock())

    def _upgrade_changed(self, old: NodeUpgrade | None, new: NodeUpgrade | None) -> None:
        before, after = (each.status.phase if each and each.status else None for each in (old, new))
        if old and before == "Succeeded" and (new is None or new.uid != old.uid):
            self._deleted.append(old)
        if before != after:
            self.queue.add(None)

    def _findings(self, now: float) -> Iterator[Finding]:
        upgrades = self._cluster.upgrades.by_name.values()
        by_node = {
            node.name: upgrade
            for upgrade in upgrades
            if upgrade.status and upgrade.status.phase != "Succeeded"
            for node in upgrade.status.nodes
        }
        for upgrade in (*self._deleted, *upgrades):
            yield from findings.of_upgrade(upgrade, now)
        views = [view for view in self._policies.views() if not view.is_observing]
        seen = (each for view in views for each in view.disruptions.recent)
        # Of those with one key the last counts: the latest, and then the stored one.
        incidents = sorted((*seen, *self._stored), key=lambda each: each[1].time)
        yield from findings.of_incidents(incidents, by_node, now)
        decisions = [each for view in views for each in view.member_decisions]
        yield from findings.of_drains(decisions, self._holds(), by_node)
