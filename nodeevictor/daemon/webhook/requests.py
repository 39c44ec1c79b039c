"""Remembers eviction attempts: in memory at once, and on the pod for the other replicas."""

import asyncio
import hmac
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
import structlog
from msgspec.structs import replace

from nodeevictor.cluster import signals
from nodeevictor.daemon.services import Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.model import names, snapshot
from nodeevictor.model.drain_state import Stored
from nodeevictor.model.drainers import UNKNOWN, Drainer
from nodeevictor.model.snapshot import Request
from nodeevictor.model.units import parse_duration

log = structlog.get_logger()
_NOTE_EVERY = 30.0
_SAME_DRAIN_WITHIN = 30.0  # longer than any drainer's pause between retries
_GONE_QUIET = 90.0  # after this long, a drainer that asks again has begun a new try
_CACHE_LAG = 2.0
_CLOCKS_DIFFER = 60.0

PodKey = tuple[str, str]


class Attempt(Stored, frozen=True, kw_only=True):
    node: str
    pod_uid: str
    first_at: float
    last_at: float
    marked: bool  # whether a drainer is at work, as opposed to a descheduler
    withdrawn: bool = False
    began_at: float | None = None  # of the present run of retries, if later than `first_at`
    # Only in a note: the node's.
    requesters: tuple[str, ...] = msgspec.field(name="askers", default=())
    signature: str = ""  # likewise
    keeps_node: bool = False  # every sender of this restart is known to evict single pods


class EvictionRequests:
    def __init__(self, services: Services):
        self.last_drainer_request: float | None = None
        self._services = services
        self._attempts: dict[PodKey, Attempt] = {}
        self._requesters: dict[str, set[str]] = {}  # by node UID; they last as long as its mark
        self._unplaced_requesters: dict[str, set[str]] = {}  # by name, until the nodes are listed
        self._noted_at: dict[PodKey, float] = {}
        self._noting: dict[PodKey, asyncio.Task[None]] = {}

    def attempted(self, key: PodKey, pod: Pod | None, node: str, drainer: Drainer) -> None:
        """Returns at once; the node is looked up and the pod annotated in the background."""
        now, last = self._services.clock(), self._attempts.get(key)
        uid, is_drained = pod.metadata.uid if pod else "", node in self._services.cluster.drained
        if is_drained and drainer.node == "Stays":
            return  # it will not see a drain through
        if is_drained:
            self._renew(key, uid, node, drainer)
        elif last and last.marked and now - last.last_at < _SAME_DRAIN_WITHIN:
            # A drain that outlives its cordon must not turn into a request for a restart.
            self._attempts[key] = replace(last, last_at=now)
            return
        elif last and not last.marked and last.pod_uid == uid and may_restart(drainer):
            self._renew(key, uid, node, drainer, marked=False)
        elif last and now - last.last_at < _SAME_DRAIN_WITHIN and drainer.node != "Stays":
            # Nor may retries by name restart one successor after another. A descheduler picks
            # its pods afresh, so it does mean the successor, and meets the back-off.
            self._attempts[key] = replace(last, last_at=now, withdrawn=True)
            return
        else:
            self._noted_at.pop(key, None)
        due = now - self._noted_at.get(key, 0) >= _NOTE_EVERY
        if due and pod and (pod.spec.node_name or is_drained) and key not in self._noting:
            self._noting[key] = asyncio.create_task(self._note(key, uid, node, drainer))

    def describe(
        self, node: Node, request: Request | None = None, asking: Drainer | None = None
    ) -> snapshot.Node:
        """The planner's view of a node, which may be newer than our cache."""
        cluster, name = self._services.cluster, node.metadata.name
        requesters = set(self._requesters.get(node.metadata.uid, ()))
        if asking and asking.node != "Stays":
            requesters.add(asking.name)
        return signals.describe(
            node,
            cluster.signals(node),
            cluster.drainers,
            marked_since=cluster.marked_since.get(name, self._services.clock()),
            noticed_since=cluster.noticed_since.get(name),
            request=request,
            requesters=requesters,
        )

    def node_named(self, name: str) -> snapshot.Node | None:
        node = self._services.cluster.nodes.get(name)
        return self.describe(node, self.by_node().get(name)) if node else None

    def requesters(self, nodes: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """To be stored, since a node that reboots must not look replaced after our restart."""
        known = filter(
            None, map(self._services.cluster.nodes.get, nodes if self._requesters else ())
        )
        uids = {node.metadata.uid for node in known} & self._requesters.keys()
        return {uid: tuple(sorted(self._requesters[uid])) for uid in sorted(uids)}

    def remember_requesters(self, stored: Mapping[str, Iterable[str]]) -> None:
        for uid, requesters in stored.items():
            self._requesters.setdefault(uid, set()).update(requesters)

    def is_withdrawn(self, key: PodKey) -> bool:
        attempt = self._attempts.get(key)
        if attempt is None or not attempt.withdrawn:
            return False
        return self._services.clock() - attempt.last_at < _SAME_DRAIN_WITHIN

    def is_live(self, key: PodKey, pod_uid: str) -> bool:
        attempt = self._attempts.get(key)
        return attempt is not None and not attempt.withdrawn and attempt.pod_uid == pod_uid

    def adopt(self, pod: Pod) -> None:
        """Takes over what another replica, or an earlier process, noted on the pod."""
        meta, now = pod.metadata, self._services.clock()
        try:
            noted = msgspec.json.decode(meta.annotations[names.REQUESTED], type=Attempt)
        except (KeyError, msgspec.DecodeError, RecursionError):
            return
        # The pod's owner can write the annotation too.
        is_genuine = any(
            hmac.compare_digest(noted.signature.encode(), _signature(noted, token).encode())
            for token in self._services.credential.valid_tokens
        )
        if not is_genuine or noted.pod_uid != meta.uid or noted.last_at > now + _CLOCKS_DIFFER:
            return
        key = (meta.namespace, meta.name)
        known = self._attempts.get(key)
        if known and noted.last_at <= known.last_at and (known.withdrawn or not noted.marked):
            return
        if known is None or noted.last_at > known.last_at:
            first_at, last_at = min(noted.first_at, now), min(noted.last_at, now)
            attempt = replace(
                noted, first_at=first_at, last_at=last_at, requesters=(), signature=""
            )
            self._keep(key, attempt)
        if noted.marked and (node := self._services.cluster.nodes.get(noted.node)):
            self.remember_requesters({node.metadata.uid: noted.requesters})
        elif noted.marked:
            self._unplaced_requesters.setdefault(noted.node, set()).update(noted.requesters)

    def withdraw(self, node: Node) -> None:
        self._requesters.pop(node.metadata.uid, None)
        self.end_attempts(node.metadata.name)

    def end_attempts(self, node: str) -> None:
        for key, attempt in self._attempts.items():
            if attempt.marked and attempt.node == node:
                self._attempts[key] = replace(attempt, withdrawn=True)

    def sweep(self) -> set[str]:
        """Returns the namespaces in which a request has ended."""
        now, services = self._services.clock(), self._services
        cluster, ended = services.cluster, set()
        for key, attempt in list(self._attempts.items()):
            if now - attempt.last_at > services.settings.request_lifetime:
                del self._attempts[key]
                self._noted_at.pop(key, None)
                ended.add(key[0])
            elif (
                attempt.marked
                and not attempt.withdrawn
                and attempt.node not in cluster.drained
                and now - attempt.first_at > _CACHE_LAG
            ):
                self._attempts[key] = replace(attempt, withdrawn=True)
                ended.add(key[0])
        while self._unplaced_requesters:
            name, requesters = self._unplaced_requesters.popitem()
            if node := cluster.nodes.get(name):
                self.remember_requesters({node.metadata.uid: requesters})
        if self._requesters:
            asked = {a.node for a in self._attempts.values() if a.marked and not a.withdrawn}
            nodes = filter(None, map(cluster.nodes.get, cluster.drained | asked))
            lasting = {node.metadata.uid for node in nodes}
            self._requesters = {
                uid: each for uid, each in self._requesters.items() if uid in lasting
            }
        return ended

    def by_node(self) -> dict[str, Request]:
        """A drainer's request for one pod is a request for its whole node."""
        now, attempts = self._services.clock(), defaultdict(list)
        for attempt in self._attempts.values():
            if attempt.marked and not attempt.withdrawn:
                attempts[attempt.node].append(attempt)
        return {
            node: Request(
                min(each.first_at for each in all_of),
                max(each.last_at for each in all_of),
                min(
                    (e.began_at or e.first_at for e in all_of if not self._is_quiet(e, now)),
                    default=None,
                ),
            )
            for node, all_of in attempts.items()
        }

    def is_retried(self, node: str) -> bool:
        """Whether a drainer has asked for this node lately, and so may still be retrying."""
        request = self.by_node().get(node)
        return request is not None and request.began_at is not None

    def restarts(self) -> dict[str, Request]:
        """Evictions on unmarked nodes, by the UID of the one pod that each is for."""
        return {
            attempt.pod_uid: Request(
                attempt.first_at, attempt.last_at, keeps_node=attempt.keeps_node
            )
            for attempt in self._attempts.values()
            if not attempt.marked and not attempt.withdrawn
        }

    def remember_drainer(self, at: float | None) -> None:
        if at is not None and at <= self._services.clock():
            self.last_drainer_request = max(at, self.last_drainer_request or at)

    def _renew(
        self, key: PodKey, uid: str, node: str, drainer: Drainer, *, marked: bool = True
    ) -> Attempt:
        """Unless the node is `marked`, it is a request for a restart."""
        now, last = self._services.clock(), self._attempts.get(key)
        keeps_node = drainer.node == "Stays"
        if last and (last.node, last.marked, last.withdrawn) == (node, marked, False):
            began_at = now if self._is_quiet(last, now) else last.began_at
            attempt = replace(last, pod_uid=uid, last_at=now, began_at=began_at)
            if last.keeps_node and not keeps_node:
                attempt = replace(attempt, keeps_node=False)
                self._announce(key)
        else:
            attempt = Attempt(
                node=node,
                pod_uid=uid,
                first_at=now,
                last_at=now,
                marked=marked,
                keeps_node=keeps_node,
            )
            self._announce(key)
        known = self._services.cluster.nodes.get(node)
        if marked and known and drainer.name not in self._requesters.get(known.metadata.uid, ()):
            self.remember_requesters({known.metadata.uid: [drainer.name]})
            self._announce(key)
        self._keep(key, attempt)
        return attempt

    def _is_quiet(self, attempt: Attempt, now: float) -> bool:
        """A drainer that allows long may also pause long between its retries."""
        silence, cluster = now - attempt.last_at, self._services.cluster
        if silence <= _GONE_QUIET:
            return False
        node = cluster.nodes.get(attempt.node)
        requesters = self._requesters.get(node.metadata.uid, ()) if node else ()
        rows = filter(None, map(cluster.drainers.get, requesters))
        return all(silence > parse_duration(row.deadline or "0") / 3 for row in rows)

    def _announce(self, key: PodKey) -> None:
        self._noted_at.pop(key, None)
        self._services.replan.ring()

    def _keep(self, key: PodKey, attempt: Attempt) -> None:
        self._attempts[key] = attempt
        if attempt.marked:
            self.remember_drainer(attempt.last_at)
            cluster = self._services.cluster
            if (node := cluster.nodes.get(attempt.node)) and cluster.signals(
                node
            ).annotations.rebooted:
                cause = "the node has rebooted, and is being drained again"
                cluster.end_annotation(attempt.node, names.INTENT, cause)

    async def _note(self, key: PodKey, uid: str, node_name: str, drainer: Drainer) -> None:
        services, cluster = self._services, self._services.cluster
        try:
            attempt, is_drained = self._attempts.get(key), node_name in cluster.drained
            if not is_drained and not self.is_withdrawn(key):
                # The first eviction can arrive before its cordon has reached our cache.
                node = await services.kube.get(NODES.path(name=node_name), Node, attempts=1)
                is_drained = cluster.signals(node).is_drained
                if drainer.node == "Stays" if is_drained else not may_restart(drainer):
                    return
                attempt = self._renew(key, uid, node_name, drainer, marked=is_drained)
            elif attempt is None or attempt.node != node_name or not attempt.marked:
                if not is_drained or drainer.node == "Stays":
                    return
                attempt = self._renew(key, uid, node_name, drainer)
            if attempt.withdrawn:
                return
            self._noted_at[key] = services.clock()
            requesters = (
                next(iter(self.requesters([node_name]).values()), ()) if attempt.marked else ()
            )
            note = replace(attempt, requesters=requesters)
            note = replace(note, signature=_signature(note, services.credential.token))
            annotations = {names.REQUESTED: msgspec.json.encode(note).decode()}
            await services.kube.patch(
                PODS.path(*key), {"metadata": {"uid": uid, "annotations": annotations}}
            )
        except KubeError as error:
            log.debug("request not noted on the pod", pod="/".join(key), error=str(error))
        finally:
            del self._noting[key]


def _signature(attempt: Attempt, token: str) -> str:
    text = msgspec.json.encode(replace(attempt, signature=""))
    return hmac.digest(token.encode(), text, "sha256").hex()[:32]


def may_restart(drainer: Drainer) -> bool:
    """One that drains nodes never means a restart, even if we do not know its mark."""
    return drainer.node == "Stays" or drainer.name == UNKNOWN
