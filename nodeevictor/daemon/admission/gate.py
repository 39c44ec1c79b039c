"""Answers a request by a table: makes the live reads that it asks for, and records the result."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from nodeevictor.daemon.admission.table import (
    Allow,
    Deny,
    Eviction,
    Live,
    Lookup,
    NeedLive,
    NotFound,
    ProbeReply,
    Verdict,
)
from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy.config import PolicyConfig, parse_policy
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.kube.resources import NODES, PODS, POLICIES
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics


class Outcome(enum.Enum):
    """The kinds of answer. Their values label the metric of the webhook's answers."""

    ALLOW = "allow"
    NOT_FOUND = "not_found"
    HOLD = "hold"
    PROBE = "probe"


@dataclass(frozen=True, slots=True)
class Answer:
    """What the webhook tells the API server."""

    outcome: Outcome
    message: str = ""
    imminent: bool = False  # the pod is seconds from going


def held(hold: Hold) -> Answer:
    """Return the 429 that tells the caller of a hold."""
    imminent = hold.reason in (Reason.EVICTING, Reason.FORCED, Reason.TERMINATING)
    return Answer(Outcome.HOLD, f"{hold.reason.label}: {hold.message}", imminent)


class Gate:
    """The I/O around one table of answers, which `decide` applies. It has no rule of its own."""

    def __init__(
        self,
        decide: Callable[[Eviction, Views, Live], Verdict | NeedLive],
        views: Views,
        *,
        kube: Kube,
        requests: EvictionRequests,
        driver_context: Callable[[str], DriverContext],
        events: Events,
        metrics: Metrics,
    ):
        self._decide = decide
        self._views = views
        self._kube = kube
        self._requests = requests
        self._driver_context = driver_context
        self._events = events
        self._metrics = metrics

    async def answer(self, eviction: Eviction) -> Answer:
        """Return the answer to an eviction. Raises `KubeError` if a live read fails."""
        live = Live()
        while isinstance(verdict := self._decide(eviction, self._views, live), NeedLive):
            live = await self._read(verdict, eviction.namespace, live)
        # Nothing is awaited from here on, so the answer rests on the caches as they are now.
        match verdict:
            case Deny():
                return held(self._record(eviction, verdict))
            case Allow(warning, event):
                if event:
                    self._metrics.would_hold.inc()
                    self._events.emit("WouldHold", event.message, *event.subjects, any_replica=True)
                return Answer(Outcome.ALLOW, warning)
            case NotFound(message):
                return Answer(Outcome.NOT_FOUND, message)
            case ProbeReply(message):
                return Answer(Outcome.PROBE, message)

    def _record(self, eviction: Eviction, denial: Deny) -> Hold:
        """Record the denial's requests, and return the hold to answer with."""
        namespace = eviction.namespace
        sender = self._views.sender(eviction.username, eviction.requested_by)
        for each in denial.requests:
            self._requests.attempted((namespace, each.name), each.pod, each.node, sender)
        if denial.hold_if_withdrawn and self._requests.is_withdrawn((namespace, eviction.pod)):
            return denial.hold_if_withdrawn
        return denial.hold

    async def _read(self, need: NeedLive, namespace: str, live: Live) -> Live:
        match need.lookup:
            case Lookup.POD:
                pod = await self._kube.find(PODS.path(namespace, need.name), Pod, attempts=1)
                return replace(live, pods={**live.pods, need.name: pod})
            case Lookup.NODE:
                node = await self._kube.find(NODES.path(name=need.name), Node, attempts=1)
                return replace(live, nodes={**live.nodes, need.name: node})
            case Lookup.POLICIES:
                return replace(live, new_policies=await self._new_policies(namespace))

    async def _new_policies(self, namespace: str) -> dict[str, PolicyConfig]:
        # Taken before the list, so that a policy that is cached meanwhile still counts as new.
        known = {(each.uid, each.generation) for each in self._views.policies_in(namespace)}
        listed = await self._kube.list_all(POLICIES.path(namespace), Policy, attempts=1)
        return {
            f"{namespace}/{policy.metadata.name}": parse_policy(
                policy.spec, self._driver_context(namespace), last_target={}, mid_drain=False
            )
            for policy in listed
            if (policy.metadata.uid, policy.metadata.generation) not in known
        }
