"""What an admission decision may read from the daemon's memory."""

import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial

from nodeevictor.cluster import signals
from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.cluster.references import node_reference
from nodeevictor.daemon.policy import anchors, disks
from nodeevictor.daemon.policy.deleters import Deleters
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.model import snapshot
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Move
from nodeevictor.model.drainers import Drainer
from nodeevictor.model.holds import Hold
from nodeevictor.model.mode import Mode
from nodeevictor.model.snapshot import Member, Snapshot
from nodeevictor.planner import deletions
from nodeevictor.planner.preview import preview
from nodeevictor.telemetry.events import ObjectReference

_SENDERS_KEPT = 16


class Views:
    """Read-only access to the policies, the caches and the recorded requests.

    No method waits or changes anything, so one pass through a table sees a single moment. Nothing
    is copied ahead, which keeps a hold cheap in a cluster of any size.
    """

    def __init__(
        self,
        *,
        cluster: Cluster,
        policies: PolicyRegistry,
        requests: EvictionRequests,
        snapshot_of: Callable[[Iterable[str]], Snapshot],
        credential: Credential,
        leadership: Leadership,
        clock: Clock,
        settings: Settings,
    ):
        self.allowed_evictors = settings.allowed_evictors
        self.deleters = Deleters.of(settings)
        self.own_username = credential.username
        self.own_namespace = settings.namespace
        self._cluster = cluster
        self._policies = policies
        self._requests = requests
        self._snapshot_of = snapshot_of  # gives the planner's input for the policies of these keys
        self._credential = credential
        self._leadership = leadership
        self._clock = clock
        self._sender = lru_cache(_SENDERS_KEPT)(partial(signals.sender, cluster.drainers))

    @property
    def unsynced(self) -> str:
        """Which cluster-wide cache is behind and why, or an empty string."""
        return self._cluster.unsynced

    @property
    def mode(self) -> Mode:
        """Whether the daemon guards as usual, is being removed, or only observes."""
        return self._leadership.mode

    @property
    def drained_nodes(self) -> Collection[str]:
        """The names of the nodes that are cordoned or have a drainer's mark."""
        return self._cluster.drained

    @property
    def marked_nodes(self) -> Collection[str]:
        """The names of the nodes that are being drained or evacuated."""
        return self._cluster.marked_since

    def is_daemon(self, username: str, token: str) -> bool:
        """Whether a request with this user name and token comes from the daemon itself."""
        own = self._credential
        return username == own.username and secrets.compare_digest(
            token.encode(), own.token.encode()
        )

    def sender(self, username: str, requested_by: str) -> Drainer:
        """Return a caller's row in the table of drainers."""
        return self._sender(username, requested_by)

    def policies_in(self, namespace: str) -> Sequence[PolicyView]:
        """Return the policies of a namespace, oldest first."""
        return self._policies.views_in(namespace)

    def policy_for(self, pod: Pod) -> PolicyView | None:
        """Return the oldest policy that selects the pod."""
        return self._policies.policy_for(pod)

    def policies_on(self, node: str) -> Sequence[PolicyView]:
        """Return the policies that have a member's pod or disk on the node."""
        return self._policies.views_on(node)

    def policy(self, key: str) -> PolicyView | None:
        """Return the policy `namespace/name`."""
        return self._policies.view(key)

    def node_reference(self, name: str) -> ObjectReference:
        """Return the node as the subject of an Event."""
        return node_reference(self._cluster, name)

    def cached_anchor(self, namespace: str, name: str) -> Pod | None:
        """Return the cached pod of this name, if it is an anchor."""
        pod = self._cluster.anchors.get(name, namespace)
        return pod if pod and anchors.is_anchor(pod) else None

    def anchor_on(self, node: str) -> Pod | None:
        """Return the node's anchor, unless it has none or its kubelet has ended it."""
        pod = self.cached_anchor(self.own_namespace, anchors.anchor_name(node))
        return pod if pod and not pod.is_finished else None

    def node_of_anchor(self, name: str) -> str:
        """Return the cached node whose anchor would have this name, or an empty string."""
        if not name.startswith(anchors.MARK):
            return ""
        if self._cluster.nodes.get(node := name.removeprefix(anchors.MARK)):
            return node
        return next((n for n in self.marked_nodes if anchors.anchor_name(n) == name), "")

    def is_forced(self, node: Node) -> bool:
        """Whether a Node is being drained under a `force-release` that no pause outranks."""
        signals = self._cluster.signals(node)
        is_paused = signals.annotations.paused or annotations_of(self._cluster.own_namespace).paused
        is_paused |= any(each.is_paused for each in self.policies_on(node.metadata.name))
        is_forced = signals.annotations.force_release is not None
        return signals.is_marked and is_forced and not is_paused

    def is_claim_deleted(self, namespace: str, name: str) -> bool:
        """Whether a cached claim has been deleted, and lasts only as long as its pod."""
        claim = self._cluster.claims.get(name, namespace)
        return claim is not None and claim.metadata.deletion_timestamp is not None

    def is_read_lately(self, policy: PolicyView) -> bool:
        """Whether the policy's last reading is recent enough to let a member go."""
        observation, traits = policy.observation, policy.traits
        if observation is None or traits is None:
            return False
        return self._clock() - observation.taken_at <= traits.max_reading_age

    def is_marked(self, node: Node) -> bool:
        """Whether a Node, which may be newer than the cache, is being drained or evacuated."""
        return self._cluster.is_marked(node)

    def is_retried(self, node: str) -> bool:
        """Whether a drainer has asked for this node lately, and so may still be retrying."""
        return self._requests.is_retried(node)

    def describe(self, node: Node, sender: Drainer) -> snapshot.Node:
        """Return the planner's view of a Node, counting `sender` among those that drain it."""
        return self._requests.describe(node, asking=sender)

    def is_disk_released(self, policy: PolicyView, member: Member, node: snapshot.Node) -> bool:
        """Whether the member's local disk may be destroyed with its node."""
        return disks.is_disk_released(policy, member, node, self._clock())

    def foreseen_hold(self, policy: PolicyView, member: Member) -> Hold | None:
        """Return the hold that the planner would give a drain of the member's node now."""
        present = self._snapshot_of(
            each.key
            for each in self._policies.views()
            if each.drain_state.moves or any(m.node == member.node for m in each.members.values())
        )
        return preview(present, policy.key, member.id, now=self._clock())

    def is_down(self, policy: PolicyView, member: Member) -> bool:
        """Whether the member does not serve, so that deleting its pod takes nothing down."""
        (database,) = self._snapshot_of([policy.key]).databases
        return deletions.is_down(database, member, self._clock())

    def deletion_refusal(
        self,
        policy: PolicyView,
        member: Member,
        *,
        moves: Iterable[Move],
        stopping: Collection[str],
    ) -> Hold | None:
        """Return why the database cannot do without this member now, if it cannot."""
        (database,) = self._snapshot_of([policy.key]).databases
        decisions = policy.member_decisions
        return deletions.refusal(
            database, member, self._clock(), moves=moves, decisions=decisions, stopping=stopping
        )
