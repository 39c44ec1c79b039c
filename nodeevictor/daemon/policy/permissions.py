"""Keeps each policy's `missing_permissions` current, by access reviews."""

import asyncio
from dataclasses import dataclass

import structlog

from nodeevictor.cluster.permissions import (
    Permission,
    describe_missing,
    missing_permissions,
    needed_permissions,
)
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import KubeError

log = structlog.get_logger()
_AT_REST = 600.0
_IN_TROUBLE = 30.0  # a drain is held or the database unreadable, perhaps for a right that has gone
_AWAITING_A_GRANT = 3.0
_AWAITING_AN_EXTRA = 30.0


@dataclass(slots=True)
class _Review:
    generation: int
    missing: tuple[Permission, ...]
    reviewed_at: float
    asked_at: float  # about the missing ones alone


class PermissionController:
    def __init__(self, services: Services, loop: Loop):
        self._services = services
        self._loop = loop
        self._reviews: dict[Guard, _Review] = {}
        self._bell = Bell()

    def check(self) -> None:
        if any(map(self._is_due, self._loop.guards())):
            self._bell.ring()

    async def run(self) -> None:
        while True:
            needs_replacement = any(review.missing for review in self._reviews.values())
            await self._bell.wait(_AWAITING_A_GRANT if needs_replacement else None)
            guards = self._loop.guards()
            self._reviews = {each: self._reviews[each] for each in self._reviews.keys() & guards}
            for guard in guards:
                try:
                    if self._is_due(guard) or await self._was_granted(guard):
                        await self._review(guard)
                except KubeError as error:
                    # No answer is no refusal, so the policy stays as it was.
                    log.warning("rights not reviewed", policy=guard.key, error=str(error))
                    self._services.metrics.errors.labels("rights").inc()
                    await asyncio.sleep(_AWAITING_A_GRANT)
                    self._bell.ring()
                    break

    def _is_due(self, guard: Guard) -> bool:
        review = self._reviews.get(guard)
        if review is None or review.generation != guard.status_store.policy.metadata.generation:
            return not guard.in_own_namespace
        observation = guard.observation
        in_trouble = not guard.missing_permissions and (
            guard.member_decisions or (observation and observation.blocker)
        )
        age = self._services.clock() - review.reviewed_at
        return age > (_IN_TROUBLE if in_trouble else _AT_REST)

    async def _was_granted(self, guard: Guard) -> bool:
        """Asks about one missing right of each role, since a grant brings the whole role."""
        review, now = self._reviews.get(guard), self._services.clock()
        period = _AWAITING_A_GRANT if guard.missing_permissions else _AWAITING_AN_EXTRA
        if review is None or not review.missing or now - review.asked_at < period:
            return False
        review.asked_at = now
        samples = tuple(
            {permission.role: permission for permission in reversed(review.missing)}.values()
        )
        return await missing_permissions(self._services.kube, guard.namespace, samples) != samples

    async def _review(self, guard: Guard) -> None:
        services, policy = self._services, guard.status_store.policy
        spec = services.settings.with_defaults(policy.spec)
        needed = needed_permissions(spec, observing=services.settings.observe_only)
        now, user = services.clock(), services.credential.username
        missing = await missing_permissions(services.kube, guard.namespace, needed)
        self._reviews[guard] = _Review(policy.metadata.generation, missing, now, now)

        stopping = [permission for permission in missing if not permission.only_for]
        sentence = describe_missing(stopping, guard.namespace, user)
        if sentence != guard.missing_permissions:
            guard.missing_permissions = sentence
            guard.invalidate()
        if missing and services.leadership.is_leader:
            warning = sentence or describe_missing(missing, guard.namespace, user)
            services.events.emit("MissingRights", warning, guard.status_store.subject, warning=True)
