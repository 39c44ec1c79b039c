"""Remembers eviction attempts: in memory at once, and on the pod so that they outlive a restart."""

import asyncio
import contextlib

import msgspec
import structlog
from msgspec.structs import replace

from nodeevictor.daemon.services import Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.model import names
from nodeevictor.model.progress import Stored
from nodeevictor.model.snapshot import Request

log = structlog.get_logger()
_NOTE_EVERY = 30.0
_SAME_DRAIN_WITHIN = 30.0  # longer than any drainer's pause between retries
_CACHE_LAG = 2.0

PodKey = tuple[str, str]


class Attempt(Stored, frozen=True, kw_only=True):
    node: str
    pod_uid: str
    first_at: float
    last_at: float
    marked: bool  # whether a drainer is at work, as opposed to a descheduler
    withdrawn: bool = False


class Requests:
    def __init__(self, services: Services):
        self.last_drainer_request: float | None = None
        self._services = services
        self._attempts: dict[PodKey, Attempt] = {}
        self._noted_at: dict[PodKey, float] = {}
        self._noting: dict[PodKey, asyncio.Task[None]] = {}

    def attempted(self, key: PodKey, pod: Pod | None, node: str) -> None:
        """Returns at once; the node is looked up and the pod annotated in the background."""
        now, last = self._services.clock(), self._attempts.get(key)
        uid = pod.metadata.uid if pod else ""
        if node in self._services.cluster.marked_since:
            self._renew(key, uid, node, marked=True)
        elif last and last.marked and now - last.last_at < _SAME_DRAIN_WITHIN:
            # A drain that outlives its cordon must not turn into a request for a restart.
            self._attempts[key] = replace(last, last_at=now)
            return
        elif last and not last.marked and last.pod_uid == uid:
            self._renew(key, uid, node, marked=False)
        elif last and now - last.last_at < _SAME_DRAIN_WITHIN:
            # Nor may retries by name restart one successor after another.
            self._attempts[key] = replace(last, last_at=now, withdrawn=True)
            return
        else:
            self._noted_at.pop(key, None)
        due = now - self._noted_at.get(key, 0) >= _NOTE_EVERY
        if due and pod and pod.spec.node_name and key not in self._noting:
            self._noting[key] = asyncio.create_task(self._note(key, uid, node))

    def is_withdrawn(self, key: PodKey) -> bool:
        attempt = self._attempts.get(key)
        if attempt is None or not attempt.withdrawn:
            return False
        return self._services.clock() - attempt.last_at < _SAME_DRAIN_WITHIN

    def was_made(self, key: PodKey) -> bool:
        attempt = self._attempts.get(key)
        return attempt is not None and not attempt.withdrawn

    def is_live(self, key: PodKey, pod_uid: str) -> bool:
        attempt = self._attempts.get(key)
        return attempt is not None and not attempt.withdrawn and attempt.pod_uid == pod_uid

    def adopt(self, pod: Pod) -> None:
        """Takes over what an earlier process noted on the pod."""
        meta, now = pod.metadata, self._services.clock()
        key = (meta.namespace, meta.name)
        if names.REQUESTED not in meta.annotations or key in self._attempts:
            return
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            noted = msgspec.json.decode(meta.annotations[names.REQUESTED], type=Attempt)
            is_its_own = (noted.node, noted.pod_uid) == (pod.spec.node_name, meta.uid)
            if is_its_own and noted.last_at <= now:
                self._keep(key, noted)

    def withdraw(self, node: str) -> None:
        for key, attempt in self._attempts.items():
            if attempt.marked and attempt.node == node:
                self._attempts[key] = replace(attempt, withdrawn=True)

    def sweep(self) -> None:
        now, services = self._services.clock(), self._services
        for key, attempt in list(self._attempts.items()):
            if now - attempt.last_at > services.settings.request_lifetime:
                del self._attempts[key]
                self._noted_at.pop(key, None)
            elif (
                attempt.marked
                and attempt.node not in services.cluster.marked_since
                and now - attempt.first_at > _CACHE_LAG
            ):
                self._attempts[key] = replace(attempt, withdrawn=True)

    def by_node(self) -> dict[str, Request]:
        """A drainer's request for one pod is a request for its whole node."""
        found: dict[str, Request] = {}
        for attempt in self._attempts.values():
            if attempt.marked and not attempt.withdrawn:
                known = found.get(attempt.node, Request(attempt.first_at, attempt.last_at))
                found[attempt.node] = Request(
                    min(known.first_at, attempt.first_at), max(known.last_at, attempt.last_at)
                )
        return found

    def restarts(self) -> dict[str, Request]:
        """Evictions on unmarked nodes, by the UID of the one pod that each is for."""
        return {
            attempt.pod_uid: Request(attempt.first_at, attempt.last_at)
            for attempt in self._attempts.values()
            if not attempt.marked and not attempt.withdrawn
        }

    def remember_drainer(self, at: float | None) -> None:
        if at is not None and at <= self._services.clock():
            self.last_drainer_request = max(at, self.last_drainer_request or at)

    def _renew(self, key: PodKey, uid: str, node: str, *, marked: bool) -> Attempt:
        now, last = self._services.clock(), self._attempts.get(key)
        if last and (last.node, last.marked, last.withdrawn) == (node, marked, False):
            attempt = replace(last, pod_uid=uid, last_at=now)
        else:
            attempt = Attempt(node=node, pod_uid=uid, first_at=now, last_at=now, marked=marked)
            self._noted_at.pop(key, None)
            self._services.replan.ring()
        self._keep(key, attempt)
        return attempt

    def _keep(self, key: PodKey, attempt: Attempt) -> None:
        self._attempts[key] = attempt
        if attempt.marked:
            self.remember_drainer(attempt.last_at)

    async def _note(self, key: PodKey, uid: str, node_name: str) -> None:
        services = self._services
        try:
            attempt = self._attempts.get(key)
            if node_name not in services.cluster.marked_since and not self.is_withdrawn(key):
                # The first eviction can arrive before its cordon has reached our cache.
                node = await services.kube.get(NODES.path(name=node_name), Node, attempts=1)
                attempt = self._renew(key, uid, node_name, marked=services.cluster.is_marked(node))
            elif attempt is None or attempt.node != node_name or not attempt.marked:
                attempt = self._renew(key, uid, node_name, marked=True)
            if attempt.withdrawn:
                return
            self._noted_at[key] = services.clock()
            annotations = {names.REQUESTED: msgspec.json.encode(attempt).decode()}
            await services.kube.patch(
                PODS.path(*key), {"metadata": {"uid": uid, "annotations": annotations}}
            )
        except KubeError as error:
            log.debug("request not noted on the pod", pod="/".join(key), error=str(error))
        finally:
            del self._noting[key]
