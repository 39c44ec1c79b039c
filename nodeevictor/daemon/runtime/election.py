"""Leader election on a Lease.

No clock is compared with another machine's: a follower times the Lease from when it saw it change.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping

import structlog
from msgspec.structs import replace

from nodeevictor.cluster import lease as leases
from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.object_watch import Document, ObjectWatch
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_RENEW_EVERY = 2.0
_RETRY_AFTER = 0.5
_CALL_LIMIT = 4.0  # so that a call that hangs leaves time for another
_SHORTEST_GAP = 0.02
_REPLICAS_FIRST = 1.0


class Election(Controller[None]):
    """Takes and renews the Lease, and keeps `Leadership` up to date with it.

    `epochs` returns those that earlier leaders have stamped on other objects, which are complete
    once `knows_epochs` is true. `notes` become annotations of the Lease. The `uninstaller` leads
    only if no replica does.
    """

    min_interval = _SHORTEST_GAP

    def __init__(
        self,
        lease: ObjectWatch,
        identity: str,
        *,
        leadership: Leadership,
        clock: Clock,
        metrics: Metrics,
        epochs: Callable[[], Iterable[int]],
        knows_epochs: Callable[[], bool],
        notes: Callable[[], Mapping[str, str]] = dict,
        uninstaller: bool = False,
    ):
        super().__init__()
        self.identity = identity
        self.failure = ""
        self.uninstalled = False  # so the Lease is not made again
        self._leadership = leadership
        self._clock = clock
        self._metrics = metrics
        self._knows_epochs = knows_epochs
        self._lease = lease
        self.epochs = epochs
        self._notes = notes
        self._uninstaller = uninstaller
        self._last: Document | None = None  # kept when the Lease is deleted
        self._renewed_at = -math.inf
        self._changed_at = self._clock()
        self._asked: tuple[UninstallRequest | None, float] = (None, 0)
        self._has_looked = False
        self._saw_it_asked = False
        self.is_candidate = True
        self._writing = asyncio.Lock()
        lease.changed.subscribe(self._lease_changed)

    @property
    def request(self) -> UninstallRequest | None:
        """The request of a running `nodeevictor uninstall`, if there is one."""
        request, since = self._asked
        lapsed = self._clock() - since > leases.REQUEST_LAPSES
        if request is None or (lapsed and not self.uninstalled):
            return None
        # One that was there at our start may be days old, so it forces nothing until renewed.
        return request if self._saw_it_asked else replace(request, forced=False)

    @property
    def problem(self) -> str:
        """Why no replica leads, as far as can be told, or an empty string."""
        if self._leadership.is_leader:
            return ""
        is_vacant = leases.holder_of(self._last) == self.identity or not self._wait_for(self._last)
        return self._lease.problem or self.failure or ("no replica leads yet" if is_vacant else "")

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the Lease at once."""
        self.queue.add(None)
        return ()

    async def reconcile(self, key: None) -> float:
        """Take, renew or give up the Lease, if that is due."""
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
            self._metrics.errors.labels("lease").inc()
        return min(pause, _RENEW_EVERY)

    def withdraw(self) -> None:
        """Stop acting as the leader, at once and for good."""
        self.is_candidate = False
        self._leadership.follow()

    async def give_up(self) -> None:
        """Withdraw, and release the Lease so that another replica can take over with no wait.

        If the write fails, the Lease expires instead.
        """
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
        """Write the Lease if that is due, and return the seconds until the next look."""
        lease, request = self._lease.value, self.request
        if not (self.is_candidate and self._lease.known) or self.uninstalled:
            return math.inf
        if request and request.removing and not self._uninstaller:
            self._leadership.follow()
            if lease and leases.holder_of(lease) == self.identity:
                await self._lease.store(leases.given_up(lease))
            return math.inf
        now, is_ours = self._clock(), leases.holder_of(self._last) == self.identity
        if is_ours:
            due_at = (
                self._renewed_at + _RENEW_EVERY if lease and self._leadership.is_leader else now
            )
        elif self._knows_epochs():
            due_at = self._changed_at + self._wait_for(self._last)
        else:
            return _RETRY_AFTER / 10
        if now < due_at:
            return due_at - now

        seen = (leases.epoch_of(self._last), *self.epochs())
        epoch = leases.next_epoch(leases.epoch_of(self._last) if is_ours else None, seen)
        wanted = leases.held(lease or self._lease.blank(), self.identity, epoch, now)
        wanted = leases.annotated(wanted, self._notes())
        await self._lease.store(wanted if request else leases.with_request(wanted, None))
        self._renewed_at = now
        # We may have been frozen since the write, and have heard of a successor first.
        if self.is_candidate and leases.holder_of(self._last) == self.identity:
            self._leadership.lead(epoch, until=now + leases.GOOD_FOR)
        return _RENEW_EVERY

    def _wait_for(self, lease: Document | None) -> float:
        """Return how long after its last change the Lease may be taken.

        A holder is waited for even if its Lease was deleted, since it may not know that yet.
        """
        holder = leases.holder_of(lease)
        if lease and holder and not leases.share_a_seat(holder, self.identity):
            return leases.duration_of(lease)
        is_our_turn = not self._uninstaller or (self.request and self.request.removing)
        return 0 if is_our_turn else _REPLICAS_FIRST

    def _lease_changed(self) -> None:
        lease, now = self._lease.value, self._clock()
        if lease is None:
            if self.request and not self._uninstaller and not self.uninstalled:
                log.warning("uninstalled: this replica does nothing more until it is restarted")
                self.uninstalled = True
                self._leadership.follow()
        else:
            if self._last is None or self._last.spec != lease.spec:
                self._changed_at = now
            if (request := leases.request_on(lease)) != self._asked[0]:
                self._asked, self._saw_it_asked = (request, now), self._has_looked
            self._last, self.uninstalled = lease, False
            if leases.holder_of(lease) != self.identity:
                self._leadership.follow()
        self._has_looked = True
        self._update_role()
        self.queue.add(None)

    def _update_role(self) -> None:
        leadership = self._leadership
        leadership.obey(self.request)
        if not leadership.is_leader:
            leadership.follow()  # tells the subscribers that a term has run out
