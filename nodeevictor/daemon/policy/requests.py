"""The evictions that the webhook has held, kept in memory and in an annotation on each pod."""

import asyncio
import hmac
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
import structlog
from msgspec.structs import replace

from nodeevictor.cluster import signals
from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.anchors import anchor_name
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.kube.topics import Topic
from nodeevictor.model import names, snapshot
from nodeevictor.model.clock import Clock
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
# The sender of a request that says nothing of what will become of the node, such as a rollout's.
NO_DRAINER = Drainer.model_construct(name="")


class Attempt(Stored, frozen=True, kw_only=True):
    """One pod's eviction, from the first try to the latest retry."""

    node: str
    pod_uid: str
    first_at: float
    last_at: float
    marked: bool  # the node is being drained; otherwise this asks for one pod's restart
    withdrawn: bool = False
    began_at: float | None = None  # of the present run of retries, if later than `first_at`
    # Only in the annotation: the drainers that have asked for the node.
    requesters: tuple[str, ...] = msgspec.field(name="askers", default=())
    signature: str = ""  # only in the annotation; it covers these fields, in this order
    keeps_node: bool = False  # every sender of this restart is known to evict single pods
    grace_period: int = 0  # in seconds, if the sender has asked for one


class EvictionRequests:
    """The eviction attempts of drainers and other callers, which the planner reads as requests.

    Any replica can receive an eviction, and only the leader acts on it. So each attempt is also
    written to a signed annotation on the pod, from which the other replicas adopt it.
    """

    def __init__(
        self, kube: Kube, cluster: Cluster, clock: Clock, credential: Credential, *, lifetime: float
    ):
        self.changed: Topic[[]] = Topic()  # a request is new or differs, so a new plan is due
        self.last_drainer_request: float | None = None
        self._kube = kube
        self._cluster = cluster
        self._clock = clock
        self._credential = credential
        self._lifetime = lifetime  # how long an attempt counts after its last retry
        self._attempts: dict[PodKey, Attempt] = {}
        self._requesters: dict[str, set[str]] = {}  # by node UID; they last as long as its mark
        self._unplaced_requesters: dict[str, set[str]] = {}  # by name, until the nodes are listed
        self._noted_at: dict[PodKey, float] = {}
        self._noting: dict[PodKey, asyncio.Task[None]] = {}

    def attempted(
        self, key: PodKey, pod: Pod | None, node: str, drainer: Drainer, grace_period: int = 0
    ) -> None:
        """Record an eviction of the pod `key` on `node`.

        The webhook is waiting, so the node is looked up and the pod annotated in the background.
        """
        now, last = self._clock(), self._attempts.get(key)
        uid, is_drained = pod.metadata.uid if pod else "", node in self._cluster.drained
        if is_drained and drainer.node == "Stays":
            return  # a caller that evicts single pods will not finish the node's drain
        if is_drained:
            self._renew(key, uid, node, drainer, grace_period)
        elif last and last.marked and now - last.last_at < _SAME_DRAIN_WITHIN:
            # A drain that outlives its cordon must not turn into a request for a restart.
            self._attempts[key] = replace(last, last_at=now)
            return
        elif last and not last.marked and last.pod_uid == uid and may_restart(drainer):
            self._renew(key, uid, node, drainer, grace_period, marked=False)
        elif last and now - last.last_at < _SAME_DRAIN_WITHIN and drainer.node != "Stays":
            # A caller that retries by name would restart each new pod of that name in turn, so
            # its request ends here. A descheduler picks its pods afresh and does mean the new
            # pod. The restart back-off limits it.
            self._attempts[key] = replace(last, last_at=now, withdrawn=True)
            return
        else:
            self._noted_at.pop(key, None)
        due = now - self._noted_at.get(key, 0) >= _NOTE_EVERY
        if due and pod and (pod.spec.node_name or is_drained) and key not in self._noting:
            self._noting[key] = asyncio.create_task(
                self._note(key, uid, node, drainer, grace_period)
            )

    def describe(
        self, node: Node, request: Request | None = None, asking: Drainer | None = None
    ) -> snapshot.Node:
        """Return the planner's view of a Node object, which may be newer than the cache.

        `asking` is the sender of an eviction that has not been recorded yet.
        """
        cluster, name = self._cluster, node.metadata.name
        requesters = set(self._requesters.get(node.metadata.uid, ()))
        if asking and asking.node != "Stays":
            requesters.add(asking.name)
        return signals.describe(
            node,
            cluster.signals(node),
            cluster.drainers,
            marked_since=cluster.marked_since.get(name, self._clock()),
            noticed_since=cluster.noticed_since.get(name),
            request=request,
            requesters=requesters,
        )

    def node_named(self, name: str) -> snapshot.Node | None:
        """Return the planner's view of a cached node with its request, if the node exists."""
        node = self._cluster.nodes.get(name)
        return self.describe(node, self.by_node().get(name)) if node else None

    def requesters(self, nodes: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Return the names of the drainers that have asked for these nodes, by node UID.

        They are stored in the policy's status, because they tell whether a node will reboot or be
        replaced, and that must survive a restart of the daemon.
        """
        known = filter(None, map(self._cluster.nodes.get, nodes if self._requesters else ()))
        uids = {node.metadata.uid for node in known} & self._requesters.keys()
        return {uid: tuple(sorted(self._requesters[uid])) for uid in sorted(uids)}

    def remember_requesters(self, stored: Mapping[str, Iterable[str]]) -> None:
        """Add drainers' names, by node UID, to those that are known."""
        for uid, requesters in stored.items():
            self._requesters.setdefault(uid, set()).update(requesters)

    def is_withdrawn(self, key: PodKey) -> bool:
        """Whether the pod's request has ended while its sender is still retrying."""
        attempt = self._attempts.get(key)
        if attempt is None or not attempt.withdrawn:
            return False
        return self._clock() - attempt.last_at < _SAME_DRAIN_WITHIN

    def is_live(self, key: PodKey, pod_uid: str) -> bool:
        """Whether a request is in force for the pod with this UID."""
        attempt = self._attempts.get(key)
        return attempt is not None and not attempt.withdrawn and attempt.pod_uid == pod_uid

    def grace_period(self, key: PodKey, node: str) -> int:
        """Return the seconds of grace that the pod's eviction was asked with, or 0 for its own.

        A drainer's request for the node's anchor may arrive first, and then counts for the pod.
        """
        live = {k: a for k, a in self._attempts.items() if a.node == node and not a.withdrawn}
        anchors = (attempt for (_, name), attempt in live.items() if name == anchor_name(node))
        attempt = live.get(key) or next(anchors, None)
        return attempt.grace_period if attempt else 0

    def adopt(self, pod: Pod) -> None:
        """Take over the attempt that another replica, or an earlier process, noted on the pod."""
        meta, now = pod.metadata, self._clock()
        try:
            noted = msgspec.json.decode(meta.annotations[names.REQUESTED], type=Attempt)
        except (KeyError, msgspec.DecodeError, RecursionError):
            return
        # The pod's owner can write the annotation too.
        is_genuine = any(
            hmac.compare_digest(noted.signature.encode(), _signature(noted, token).encode())
            for token in self._credential.valid_tokens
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
        if noted.marked and (node := self._cluster.nodes.get(noted.node)):
            self.remember_requesters({node.metadata.uid: noted.requesters})
        elif noted.marked:
            self._unplaced_requesters.setdefault(noted.node, set()).update(noted.requesters)

    def withdraw(self, node: Node) -> None:
        """End a node's drain request, and forget which drainers made it."""
        self._requesters.pop(node.metadata.uid, None)
        self.end_attempts(node.metadata.name)

    def end_attempts(self, node: str) -> None:
        """End the attempts that belong to a drain of this node."""
        for key, attempt in self._attempts.items():
            if attempt.marked and attempt.node == node:
                self._attempts[key] = replace(attempt, withdrawn=True)

    def sweep(self) -> set[str]:
        """End the attempts that are too old or whose node is no longer being drained.

        Returns the namespaces in which one has ended.
        """
        now, cluster, ended = self._clock(), self._cluster, set()
        for key, attempt in list(self._attempts.items()):
            if now - attempt.last_at > self._lifetime:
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
        """Return the drain requests by node name. Evicting one pod asks for its whole node."""
        now, attempts = self._clock(), defaultdict(list)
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
        """Return the requests to restart single pods on unmarked nodes, by pod UID."""
        return {
            attempt.pod_uid: Request(
                attempt.first_at, attempt.last_at, keeps_node=attempt.keeps_node
            )
            for attempt in self._attempts.values()
            if not attempt.marked and not attempt.withdrawn
        }

    def remember_drainer(self, at: float | None) -> None:
        """Record the time of a drainer's request, unless a later one is known."""
        if at is not None and at <= self._clock():
            self.last_drainer_request = max(at, self.last_drainer_request or at)

    def _renew(
        self,
        key: PodKey,
        uid: str,
        node: str,
        drainer: Drainer,
        grace_period: int,
        *,
        marked: bool = True,
    ) -> Attempt:
        """Begin or prolong an attempt. Unless `marked`, it asks for a restart of the pod."""
        now, last = self._clock(), self._attempts.get(key)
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
        if attempt.grace_period != grace_period:
            attempt = replace(attempt, grace_period=grace_period)
            self._noted_at.pop(key, None)
        known = self._cluster.nodes.get(node) if marked and drainer.name else None
        if known and drainer.name not in self._requesters.get(known.metadata.uid, ()):
            self.remember_requesters({known.metadata.uid: [drainer.name]})
            self._announce(key)
        self._keep(key, attempt)
        return attempt

    def _is_quiet(self, attempt: Attempt, now: float) -> bool:
        """Whether the attempt's sender has stopped retrying.

        A drainer with a long deadline may also pause long between its retries.
        """
        silence, cluster = now - attempt.last_at, self._cluster
        if silence <= _GONE_QUIET:
            return False
        node = cluster.nodes.get(attempt.node)
        requesters = self._requesters.get(node.metadata.uid, ()) if node else ()
        rows = filter(None, map(cluster.drainers.get, requesters))
        return all(silence > parse_duration(row.deadline or "0") / 3 for row in rows)

    def _announce(self, key: PodKey) -> None:
        self._noted_at.pop(key, None)
        self.changed.publish()

    def _keep(self, key: PodKey, attempt: Attempt) -> None:
        self._attempts[key] = attempt
        if attempt.marked:
            self.remember_drainer(attempt.last_at)
            cluster = self._cluster
            node = cluster.nodes.get(attempt.node)
            if node and cluster.signals(node).annotations.rebooted:
                cause = "the node has rebooted, and is being drained again"
                cluster.end_annotation(attempt.node, names.INTENT, cause)

    async def _note(
        self, key: PodKey, uid: str, node_name: str, drainer: Drainer, grace_period: int
    ) -> None:
        cluster = self._cluster
        try:
            attempt, is_drained = self._attempts.get(key), node_name in cluster.drained
            if not is_drained and not self.is_withdrawn(key):
                # The first eviction can arrive before its cordon has reached our cache.
                node = await self._kube.get(NODES.path(name=node_name), Node, attempts=1)
                is_drained = cluster.signals(node).is_drained
                if drainer.node == "Stays" if is_drained else not may_restart(drainer):
                    return
                attempt = self._renew(key, uid, node_name, drainer, grace_period, marked=is_drained)
            elif attempt is None or attempt.node != node_name or not attempt.marked:
                if not is_drained or drainer.node == "Stays":
                    return
                attempt = self._renew(key, uid, node_name, drainer, grace_period)
            if attempt.withdrawn:
                return
            self._noted_at[key] = self._clock()
            requesters = (
                next(iter(self.requesters([node_name]).values()), ()) if attempt.marked else ()
            )
            note = replace(attempt, requesters=requesters)
            note = replace(note, signature=_signature(note, self._credential.token))
            annotations = {names.REQUESTED: msgspec.json.encode(note).decode()}
            await self._kube.patch(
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
    """Whether this sender's eviction on an unmarked node can mean a restart of the pod.

    A known drainer of nodes never means a restart, even if its mark has not been seen.
    """
    return drainer.node == "Stays" or drainer.name == UNKNOWN
