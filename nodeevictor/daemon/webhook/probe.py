"""Proves, again and again, that evictions of each policy's pods reach the gate.

Every replica probes, so that one which takes over knows the answer already.

What sets one policy apart is in the registration, and all are probed when that changes. Any other
fault fails every probe. So in a large cluster the policies take turns, and one failure calls all.
They take none if a platform has made the registration depend on a namespace's labels.
"""

import asyncio
import heapq
import secrets
from dataclasses import dataclass

from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.webhook.certificates import CertificateController
from nodeevictor.daemon.webhook.entry import selects_by_name_alone
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK, probe_echo
from nodeevictor.daemon.webhook.registration import WebhookConfigController
from nodeevictor.kube.errors import ApiError, KubeError, NotFoundError
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names

MOST_IN_A_PERIOD = 20  # at rest, where each costs a TLS handshake
_FIRST_RETRY = 0.05
_LONGEST_RETRY = 2.0
_PATIENCE = 3.0  # the API server loads a change by watch
_UNTIL_THE_SERVICE_HAS_US = 30.0  # after a start, since it waits for the kubelet's readiness probe


@dataclass(slots=True)
class _Turn:
    due_at: float = 0
    failing_since: float | None = None


class Prober:
    def __init__(
        self,
        services: Services,
        loop: Loop,
        installation: Installation,
        certificates: CertificateController,
        webhook_config: WebhookConfigController,
    ):
        self._services = services
        self._loop = loop
        self._certificates = certificates
        self._webhook_config = webhook_config
        self._registration = installation.registration
        self._turns: dict[Guard, _Turn] = {}
        self._bell = Bell()
        behind_service = not services.settings.webhook_url
        self._patient_until = services.clock() + behind_service * _UNTIL_THE_SERVICE_HAS_US
        installation.registration.changed.subscribe(self._registration_changed)

    def check(self) -> None:
        if any(self._is_new(guard) for guard in self._loop.guards() if guard.uses_webhook):
            self._bell.ring()

    async def run(self) -> None:
        clock = self._services.clock
        while True:
            guards = [guard for guard in self._loop.guards() if guard.uses_webhook]
            self._turns = {g: _Turn() if self._is_new(g) else self._turns[g] for g in guards}
            due = [(guard, turn) for guard, turn in self._turns.items() if turn.due_at <= clock()]
            await asyncio.gather(*(self._probe_in_turn(guard, turn) for guard, turn in due))
            if first := min(self._turns.values(), key=lambda turn: turn.due_at, default=None):
                # No period passes without one, even if those that were due in it are deleted.
                first.due_at = min(first.due_at, clock() + self._services.settings.watch_period)
            await self._bell.wait(max(0, first.due_at - clock()) if first else None)

    def _is_new(self, guard: Guard) -> bool:
        turn = self._turns.get(guard)
        return turn is None or (guard.probe_failure is None and turn.failing_since is None)

    def _registration_changed(self) -> None:
        for turn in self._turns.values():
            turn.due_at = 0
        self._bell.ring()

    async def _probe_in_turn(self, guard: Guard, turn: _Turn) -> None:
        async with self._services.throttle.take(self):
            await self._probe(guard, turn)

    async def _probe(self, guard: Guard, turn: _Turn) -> None:
        services, prefixes = self._services, guard.config.name_prefixes
        follows_a_change = turn.due_at == 0
        turn.due_at = services.clock() + services.settings.watch_period
        failure = (
            self._certificates.problem or self._webhook_config.problem or await self._evict(guard)
        )
        now = services.clock()
        if prefixes != guard.config.name_prefixes:
            turn.due_at = 0  # it vouched for other pods
        elif not failure:
            turn.failing_since = None
            if follows_a_change:  # which the API server may not have loaded yet
                turn.due_at = min(turn.due_at, now + _PATIENCE)
            elif turn.due_at > now and self._may_take_turns():  # else it has been called again
                turn.due_at = self._first_gap(turn)
            self._conclude(guard, "")
        else:
            if turn.failing_since is None:
                self._call_the_others(now)
            turn.failing_since = turn.failing_since or now
            lasted = now - turn.failing_since
            turn.due_at = min(turn.due_at, now + min(_LONGEST_RETRY, _FIRST_RETRY + lasted / 2))
            if lasted >= _PATIENCE and (
                guard.probe_failure is not None or now > self._patient_until
            ):
                self._conclude(guard, self._webhook_config.failure or failure)

    def _may_take_turns(self) -> bool:
        live = self._registration.value
        return live is not None and all(map(selects_by_name_alone, live.webhooks))

    def _first_gap(self, turn: _Turn) -> float:
        """The earliest that the turn can come, without crowding any period."""
        booked = (each.due_at for each in self._turns.values() if each is not turn)
        latest = heapq.nlargest(MOST_IN_A_PERIOD, booked)
        if len(latest) < MOST_IN_A_PERIOD:
            return turn.due_at
        return max(turn.due_at, latest[-1] + self._services.settings.watch_period)

    def _call_the_others(self, now: float) -> None:
        for turn in self._turns.values():
            if turn.failing_since is None:
                turn.due_at = min(turn.due_at, now + _LONGEST_RETRY)

    async def _evict(self, guard: Guard) -> str:
        """A dry-run eviction of a pod that does not exist, which only the gate answers by name."""
        name = f"{min(guard.config.name_prefixes)}{PROBE_MARK}{secrets.token_hex(4)}"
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
            self._services.events.emit(
                "NotGuarded", failure, guard.status_store.subject, warning=True
            )
