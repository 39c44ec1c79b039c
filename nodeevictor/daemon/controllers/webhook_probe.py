"""Checks, again and again, that evictions of each policy's pods reach the webhook.

Every replica probes, so that one which takes over knows the answer already.

Policies differ only in the registration, and all are probed when that changes. Any other fault
fails every probe. So in a large cluster the policies take turns, and after one failure all are
probed. They do not take turns if a platform has made the registration depend on namespace labels.
"""

import asyncio
import heapq
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.policy.anchors import MARK
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.results import ProbeResult
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook.entry import selects_by_name_alone
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK, probe_echo
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, KubeError, NotFoundError
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.events import Events

MOST_IN_A_PERIOD = 20  # at rest, where each costs a TLS handshake
_FIRST_RETRY = 0.05
_LONGEST_RETRY = 2.0
_PATIENCE = 3.0  # the API server loads a change by watch
_UNTIL_THE_SERVICE_HAS_US = 30.0  # after a start, since it waits for the kubelet's readiness probe


@dataclass(slots=True)
class _Turn:
    due_at: float = 0
    failing_since: float | None = None


class WebhookProbeController(Controller[None]):
    """Sends a dry-run eviction for each policy, and records whether the webhook answered it.

    `setup_problem` returns why no probe can pass yet, and `registration_failure` why the last write
    of the registration failed. Both return an empty string if all is well.
    """

    def __init__(
        self,
        *,
        kube: Kube,
        policies: PolicyRegistry,
        registration: ObjectWatch,
        setup_problem: Callable[[], str],
        registration_failure: Callable[[], str],
        throttle: Throttle,
        settings: Settings,
        credential: Credential,
        clock: Clock,
        events: Events,
    ):
        super().__init__()
        self._kube = kube
        self._policies = policies
        self._registration = registration
        self._setup_problem = setup_problem
        self._registration_failure = registration_failure
        self._throttle = throttle
        self._settings = settings
        self._credential = credential
        self._clock = clock
        self._events = events
        self._turns: dict[str, _Turn] = {}  # by the UID of the policy
        self._entry = own_entry(registration.value)
        behind_service = not settings.webhook_url
        self._patient_until = clock() + behind_service * _UNTIL_THE_SERVICE_HAS_US

    def start(self) -> Iterable[Unsubscribe]:
        """Probe at once, and whenever a policy is new or the registration changes."""
        self.queue.add(None)
        return [
            self._policies.subscribe(self._queue_if_new),
            self._registration.changed.subscribe(self._registration_changed),
        ]

    async def reconcile(self, key: None) -> float | None:
        """Probe the policies whose turn has come, and return the time until the next turn."""
        clock = self._clock
        views = {view.uid: view for view in self._policies.views() if view.uses_webhook}
        self._turns = {
            uid: _Turn() if self._is_new(view) else self._turns[uid] for uid, view in views.items()
        }
        due = [(views[uid], turn) for uid, turn in self._turns.items() if turn.due_at <= clock()]
        await asyncio.gather(*(self._probe_in_turn(view, turn) for view, turn in due))
        first = min(self._turns.values(), key=lambda turn: turn.due_at, default=None)
        if first is None:
            return None
        # No period passes without a probe, even if the policies that were due in it are deleted.
        first.due_at = min(first.due_at, clock() + self._settings.watch_period)
        return max(0, first.due_at - clock())

    def _queue_if_new(self) -> None:
        if any(self._is_new(view) for view in self._policies.views() if view.uses_webhook):
            self.queue.add(None)

    def _is_new(self, view: PolicyView) -> bool:
        turn = self._turns.get(view.uid)
        return turn is None or (view.probe is None and turn.failing_since is None)

    def _registration_changed(self) -> None:
        before, self._entry = self._entry, own_entry(self._registration.value)
        if before == self._entry:
            return  # the entries for a DELETE change with every drain
        for turn in self._turns.values():
            turn.due_at = 0
        self.queue.add(None)

    async def _probe_in_turn(self, view: PolicyView, turn: _Turn) -> None:
        async with self._throttle.take(self):
            if latest := self._latest(view):
                await self._probe(latest, turn)

    def _latest(self, view: PolicyView) -> PolicyView | None:
        """Return a new view of the same policy, or None if it has been deleted meanwhile."""
        latest = self._policies.view(view.key)
        return latest if latest and latest.uid == view.uid else None

    async def _probe(self, view: PolicyView, turn: _Turn) -> None:
        prefixes = view.config.name_prefixes
        follows_a_change = turn.due_at == 0
        turn.due_at = self._clock() + self._settings.watch_period
        failure = self._setup_problem() or await self._evict(view.namespace, min(prefixes))
        if not failure and (view.placement.anchored or view.without_pod):
            failure = await self._evict(self._settings.namespace, MARK)
            failure = failure and f"for the anchor pods in {self._settings.namespace}, {failure}"
        if (latest := self._latest(view)) is None:
            return
        view, now = latest, self._clock()
        if prefixes != view.config.name_prefixes:
            turn.due_at = 0  # the policy has changed, so this probe was for other pods
        elif not failure:
            turn.failing_since = None
            if follows_a_change:  # which the API server may not have loaded yet
                turn.due_at = min(turn.due_at, now + _PATIENCE)
            elif turn.due_at > now and self._may_take_turns():  # else it was brought forward
                turn.due_at = self._first_gap(turn)
            self._conclude(view, "")
        else:
            if turn.failing_since is None:
                self._bring_others_forward(now)
            turn.failing_since = turn.failing_since or now
            lasted = now - turn.failing_since
            turn.due_at = min(turn.due_at, now + min(_LONGEST_RETRY, _FIRST_RETRY + lasted / 2))
            if lasted >= _PATIENCE and (view.probe is not None or now > self._patient_until):
                self._conclude(view, self._registration_failure() or failure)

    def _may_take_turns(self) -> bool:
        live = self._registration.value
        return live is not None and all(map(selects_by_name_alone, live.webhooks))

    def _first_gap(self, turn: _Turn) -> float:
        """Return the earliest time for this turn at which no period gets too many probes."""
        booked = (each.due_at for each in self._turns.values() if each is not turn)
        latest = heapq.nlargest(MOST_IN_A_PERIOD, booked)
        if len(latest) < MOST_IN_A_PERIOD:
            return turn.due_at
        return max(turn.due_at, latest[-1] + self._settings.watch_period)

    def _bring_others_forward(self, now: float) -> None:
        for turn in self._turns.values():
            if turn.failing_since is None:
                turn.due_at = min(turn.due_at, now + _LONGEST_RETRY)

    async def _evict(self, namespace: str, prefix: str) -> str:
        """Send one probe, and return why it failed, or an empty string.

        The probe is a dry-run eviction of a pod that does not exist. Only our webhook answers that
        with the pod's name.
        """
        name = f"{prefix}{PROBE_MARK}{secrets.token_hex(4)}"
        metadata = {"name": name, "annotations": {names.EVICTOR: self._credential.token}}
        try:
            await self._kube.call(
                "POST",
                PODS.path(namespace, name, "eviction"),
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

    def _conclude(self, view: PolicyView, failure: str) -> None:
        if self._policies.record_probe(view, ProbeResult(failure=failure)) and failure:
            self._events.emit("NotGuarded", failure, view.subject, warning=True)
