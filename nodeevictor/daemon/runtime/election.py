"""Competes for the Lease, and tells `services.leadership` what follows from it.

No clock is compared with another machine's: a follower times the Lease from when it saw it change.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping

import structlog
from msgspec.structs import replace

from nodeevictor.cluster import lease as leases
from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.object_watch import Document, ObjectWatch

log = structlog.get_logger()
_RENEW_EVERY = 2.0
_RETRY_AFTER = 0.5
_CALL_LIMIT = 4.0  # so that a call that hangs leaves time for another
_SHORTEST_GAP = 0.02
_REPLICAS_FIRST = 1.0


class Election:
    """`epochs` are those that earlier leaders have stamped on other objects.

    `notes` become annotations of the Lease. The `uninstaller` leads only if no replica does.
    """

    def __init__(
        self,
        services: Services,
        lease: ObjectWatch,
        identity: str,
        *,
        epochs: Callable[[], Iterable[int]],
        notes: Callable[[], Mapping[str, str]] = dict,
        uninstaller: bool = False,
    ):
        self.identity = identity
        self.failure = ""
        self.uninstalled = False  # so the Lease is not made again
        self._services = services
        self._lease = lease
        self._epochs = epochs
        self._notes = notes
        self._uninstaller = uninstaller
        self._last: Document | None = None  # kept when the Lease is deleted
        self._renewed_at = -math.inf
        self._changed_at = services.clock()
        self._asked: tuple[UninstallRequest | None, float] = (None, 0)
        self._has_looked = False
        self._saw_it_asked = False
        self.is_standing = True
        self._writing = asyncio.Lock()
        self._bell = Bell()
        lease.changed.subscribe(self._lease_changed)

    @property
    def request(self) -> UninstallRequest | None:
        request, since = self._asked
        lapsed = self._services.clock() - since > leases.REQUEST_LAPSES
        if request is None or (lapsed and not self.uninstalled):
            return None
        # One that was there when we started may be days old, so it lifts nothing until it beats.
        return request if self._saw_it_asked else replace(request, forced=False)

    @property
    def problem(self) -> str:
        """Why nobody leads, as far as can be told."""
        if self._services.leadership.is_leader:
            return ""
        is_vacant = leases.holder_of(self._last) == self.identity or not self._wait_for(self._last)
        return self._lease.problem or self.failure or ("no replica leads yet" if is_vacant else "")

    async def run(self) -> None:
        while True:
            self._update_role()
            try:
                async with self._writing, asyncio.timeout(_CALL_LIMIT):
                    pause = await self._step()
                self.failure = ""
            except ConflictError:
                pause = 0
            except (KubeError, TimeoutError) as error:
                failure = f"the Lease cannot be written: {str(error) or 'no answer in time'}"
                if failure != self.failure:
                    log.warning("Lease not written", error=failure)
                self.failure, pause = failure, _RETRY_AFTER
                self._services.metrics.errors.labels("lease").inc()
            await asyncio.sleep(_SHORTEST_GAP)
            await self._bell.wait(min(pause, _RENEW_EVERY))

    def withdraw(self) -> None:
        """Stops acting at once and for good."""
        self.is_standing = False
        self._services.leadership.follow()

    async def give_up(self) -> None:
        """Lets another take over with no wait. If this fails, the Lease expires."""
        self.withdraw()
        try:
            async with asyncio.timeout(_CALL_LIMIT), self._writing:
                while self._lease.value and leases.holder_of(self._lease.value) == self.identity:
                    try:
                        await self._lease.store(leases.given_up(self._lease.value))
                    except ConflictError:
                        await asyncio.sleep(_SHORTEST_GAP)
        except (KubeError, TimeoutError) as error:
            log.warning("Lease not given up", error=str(error) or "no answer in time")

    async def _step(self) -> float:
        """Returns how long the next may wait."""
        services, lease, request = self._services, self._lease.value, self.request
        if not (self.is_standing and self._lease.known) or self.uninstalled:
            return math.inf
        if request and request.removing and not self._uninstaller:
            services.leadership.follow()
            if lease and leases.holder_of(lease) == self.identity:
                await self._lease.store(leases.given_up(lease))
            return math.inf
        now, is_ours = services.clock(), leases.holder_of(self._last) == self.identity
        if is_ours:
            due_at = (
                self._renewed_at + _RENEW_EVERY if lease and services.leadership.is_leader else now
            )
        elif services.cluster.policies.synced:  # their epochs must be known
            due_at = self._changed_at + self._wait_for(self._last)
        else:
            return _RETRY_AFTER / 10
        if now < due_at:
            return due_at - now

        seen = (leases.epoch_of(self._last), *self._epochs())
        epoch = leases.next_epoch(leases.epoch_of(self._last) if is_ours else None, seen)
        wanted = leases.held(lease or self._lease.blank(), self.identity, epoch, now)
        wanted = leases.annotated(wanted, self._notes())
        await self._lease.store(wanted if request else leases.with_request(wanted, None))
        self._renewed_at = now
        # We may have been frozen since the write, and have heard of a successor first.
        if self.is_standing and leases.holder_of(self._last) == self.identity:
            services.leadership.lead(epoch, until=now + leases.GOOD_FOR)
        return _RENEW_EVERY

    def _wait_for(self, lease: Document | None) -> float:
        """A holder is waited for even if its Lease was deleted: it may not know yet."""
        holder = leases.holder_of(lease)
        if lease and holder and not leases.share_a_seat(holder, self.identity):
            return leases.duration_of(lease)
        is_our_turn = not self._uninstaller or (self.request and self.request.removing)
        return 0 if is_our_turn else _REPLICAS_FIRST

    def _lease_changed(self) -> None:
        lease, now = self._lease.value, self._services.clock()
        if lease is None:
            if self.request and not self._uninstaller and not self.uninstalled:
                log.warning("uninstalled: this replica does nothing more until it is restarted")
                self.uninstalled = True
                self._services.leadership.follow()
        else:
            if self._last is None or self._last.spec != lease.spec:
                self._changed_at = now
            if (request := leases.request_on(lease)) != self._asked[0]:
                self._asked, self._saw_it_asked = (request, now), self._has_looked
            self._last, self.uninstalled = lease, False
            if leases.holder_of(lease) != self.identity:
                self._services.leadership.follow()
        self._has_looked = True
        self._update_role()
        self._bell.ring()

    def _update_role(self) -> None:
        leadership = self._services.leadership
        leadership.obey(self.request)
        if not leadership.is_leader:
            leadership.follow()  # tells the listeners of a term that has run out
