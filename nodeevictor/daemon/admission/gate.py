"""Answers a request by a table: makes the live reads that it asks for, and records the result."""

import asyncio
import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from nodeevictor.daemon.admission import deletions, evictions
from nodeevictor.daemon.admission.table import (
    Allow,
    Deletion,
    Deny,
    Eviction,
    Live,
    Lookup,
    NeedLive,
    NotFound,
    ProbeReply,
    Undecided,
    Verdict,
)
from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy.anchors import MARK
from nodeevictor.daemon.policy.config import PolicyConfig, parse_policy
from nodeevictor.daemon.policy.requests import NO_DRAINER, EvictionRequests
from nodeevictor.daemon.webhook.deletion_entries import TIMEOUT_AT_REST
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.kube.resources import NODES, PODS, POLICIES
from nodeevictor.model import names
from nodeevictor.model.drainers import UNKNOWN
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

_DELETE_WITHIN = TIMEOUT_AT_REST - 0.5  # so that the entry that fails open still gets the answer
_READING_WITHIN = 2.0
_LOOKS_FOR_A_READING = 40


class Outcome(enum.Enum):
    """The kinds of answer. Their values label the metric of the webhook's answers."""

    ALLOW = "allow"
    NOT_FOUND = "not_found"
    HOLD = "hold"
    PROBE = "probe"
    UNDECIDED = "undecided"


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
    """The I/O around the tables of answers. It has no rule of its own."""

    def __init__(
        self,
        views: Views,
        *,
        kube: Kube,
        requests: EvictionRequests,
        read_soon: Callable[[str], None],
        driver_context: Callable[[str], DriverContext],
        events: Events,
        metrics: Metrics,
    ):
        self._views = views
        self._kube = kube
        self._requests = requests
        self._read_soon = read_soon
        self._driver_context = driver_context
        self._events = events
        self._metrics = metrics

    async def answer(self, request: Eviction | Deletion) -> Answer:
        """Return the answer to an eviction or a DELETE. Raises `KubeError` if a live read fails."""
        if isinstance(request, Deletion):
            verdict = await self._judge_deletion(request)
        else:
            verdict = await self._judge_eviction(request)
        # Nothing is awaited from here on, so the answer rests on the caches as they are now.
        match verdict:
            case Deny():
                return held(self._record(request, verdict))
            case Allow(warning, event):
                if event:
                    self._metrics.would_hold.inc()
                    self._events.emit("WouldHold", event.message, *event.subjects, any_replica=True)
                return Answer(Outcome.ALLOW, warning)
            case NotFound(message):
                return Answer(Outcome.NOT_FOUND, message)
            case ProbeReply(message):
                return Answer(Outcome.PROBE, message)
            case Undecided(cause):
                return Answer(Outcome.UNDECIDED, cause)

    async def _judge_eviction(self, request: Eviction) -> Verdict:
        live = Live()
        while isinstance(verdict := evictions.decide(request, self._views, live), NeedLive):
            live = await self._read(verdict, request.namespace, live)
        return verdict

    async def _judge_deletion(self, request: Deletion) -> Verdict:
        live = Live()
        try:
            async with asyncio.timeout(_DELETE_WITHIN):
                while True:
                    verdict = deletions.decide(request, self._views, live)
                    note = verdict.note if isinstance(verdict, Allow) else None
                    if isinstance(verdict, NeedLive):
                        live = await self._read(verdict, request.namespace, live)
                    elif note is None or await self._note(*note):
                        return verdict
                    else:
                        live = Live(databases=live.databases)
        except (KubeError, TimeoutError) as error:
            cause = f"the daemon could not check this DELETE ({str(error) or 'no answer in time'})"
            if (refusal := deletions.without_live_reads(request, self._views, live, cause)) is None:
                raise
            self._metrics.errors.labels("webhook").inc()
            return refusal

    async def _note(self, policy: Policy, pod_uid: str) -> bool:
        """Note an allowed DELETE on its policy, and return whether the policy was unchanged."""
        meta = policy.metadata
        change = {
            "resourceVersion": meta.resource_version,
            "annotations": {names.DELETING: pod_uid},
        }
        try:
            await self._kube.patch(POLICIES.path(meta.namespace, meta.name), {"metadata": change})
        except ConflictError:
            return False
        return True

    def _record(self, request: Eviction | Deletion, denial: Deny) -> Hold:
        """Record the denial's requests, and return the hold to answer with."""
        sender = self._views.sender(request.username, request.requested_by)
        # Rollouts and operators delete members too. Only a drainer goes for the anchor.
        if isinstance(request, Deletion) and sender.name == UNKNOWN and MARK not in request.name:
            sender = NO_DRAINER
        for each in denial.requests:
            key = each.namespace, each.name
            self._requests.attempted(key, each.pod, each.node, sender, request.grace_period)
        if denial.hold_if_withdrawn and self._requests.is_withdrawn(
            (request.namespace, request.name)
        ):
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
            case Lookup.POLICY:
                path = POLICIES.path(*need.name.split("/"))
                policy = await self._kube.find(path, Policy, attempts=1)
                return replace(live, policies={**live.policies, need.name: policy})
            case Lookup.DATABASE:
                await self._await_reading(need.name)
                return replace(live, databases=live.databases | {need.name})
            case Lookup.MEMBERS:
                return replace(
                    live, members={**live.members, need.name: await self._pods(need.name)}
                )

    async def _await_reading(self, key: str) -> None:
        """Ask for a new reading of a policy's database, and wait a short while for it."""
        before = self._views.policy(key)
        self._read_soon(key)
        for _ in range(_LOOKS_FOR_A_READING):
            await asyncio.sleep(_READING_WITHIN / _LOOKS_FOR_A_READING)
            view = self._views.policy(key)
            if view is None or before is None:
                return
            if view.observation is not before.observation and self._views.is_read_lately(view):
                return

    async def _pods(self, key: str) -> list[Pod]:
        view = self._views.policy(key)
        selector = view.pod_selector.selector if view and view.pod_selector else None
        path, query = PODS.path(key.partition("/")[0]), selector.as_query() if selector else ""
        return await self._kube.list_all(path, Pod, selector=query, attempts=1)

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
