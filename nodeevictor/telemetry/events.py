"""Says what happened, in the log and as Kubernetes Events. Events never delay the caller."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import EVENTS, WEBHOOKS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.text import one_line
from nodeevictor.model.units import format_instant

log = structlog.get_logger()
_BACKLOG = 1000
_REPEAT_AFTER = 300.0
_LONGEST_MESSAGE = 1000
_LOG_FIELDS = {"DrainPolicy": "policy"}
_API_VERSIONS = {
    "DrainPolicy": names.API_VERSION,
    "NodeUpgrade": names.API_VERSION,
    "ValidatingWebhookConfiguration": WEBHOOKS.api_version,
}


@dataclass(frozen=True, slots=True)
class ObjectReference:
    """The Kubernetes object that an Event is about."""

    kind: str
    name: str
    uid: str
    namespace: str = ""

    @property
    def key(self) -> str:
        """The name, after the namespace if there is one."""
        return f"{self.namespace}/{self.name}".lstrip("/")


class Events:
    """Logs what happened, and creates Kubernetes Events in the background.

    `speaks` tells whether this replica is the one that creates them.
    """

    def __init__(self, kube: Kube, clock: Clock, speaks: Callable[[], bool] = lambda: True):
        self._speaks = speaks
        self._kube = kube
        self._clock = clock
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)
        self._said: dict[object, float] = {}

    def emit(
        self,
        reason: str,
        message: str,
        *subjects: ObjectReference,
        warning: bool = False,
        any_replica: bool = False,
        user: str = "",
    ) -> None:
        """Log a message, and queue an Event for each subject. A repeat within five minutes is
        dropped.

        Every replica sees the same things, so only the leader emits. `any_replica` is for what this
        replica alone has seen. What a `user` did is said by any replica, and every time.
        """
        if not (any_replica or user or self._speaks()):
            return
        now, key = self._clock(), (reason, message, subjects)
        while self._said and now - self._said[oldest := next(iter(self._said))] > _REPEAT_AFTER:
            del self._said[oldest]
        if key in self._said and not user:
            return
        self._said[key] = now
        about = {_LOG_FIELDS.get(each.kind, each.kind.lower()): each.key for each in subjects}
        about |= {"user": user} if user else {}
        (log.warning if warning else log.info)(reason, detail=message, **about)
        for subject in subjects:
            with contextlib.suppress(asyncio.QueueFull):
                self._queue.put_nowait(_event(subject, reason, message, warning, now))

    async def run(self) -> None:
        """Create the queued Events until cancelled. One that fails is logged and dropped."""
        while True:
            event = await self._queue.get()
            try:
                await self._kube.create(EVENTS.path(event["metadata"]["namespace"]), event)
            except KubeError as error:
                log.warning("event not recorded", reason=event["reason"], error=str(error))


def _event(subject: ObjectReference, reason: str, message: str, warning: bool, now: float) -> Json:
    return {
        "metadata": {"generateName": "nodeevictor-", "namespace": subject.namespace or "default"},
        "involvedObject": {
            "apiVersion": _API_VERSIONS.get(subject.kind, "v1"),
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": one_line(message)[:_LONGEST_MESSAGE],
        "source": {"component": "nodeevictor"},
        "firstTimestamp": format_instant(now),
        "lastTimestamp": format_instant(now),
        "count": 1,
    }
