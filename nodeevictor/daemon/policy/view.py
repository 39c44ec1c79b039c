"""`PolicyView`: everything that is known about one policy at one moment."""

from collections.abc import Container, Mapping

from msgspec import Struct

from nodeevictor.cluster.caches import annotations_of
from nodeevictor.daemon.policy.config import PolicyConfig, Problem
from nodeevictor.daemon.policy.results import PlanResult, ProbeResult
from nodeevictor.kube.objects import Pod, Policy
from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.selectors import PodSelector
from nodeevictor.model.snapshot import HealthySince, Member
from nodeevictor.model.state import DepartedPod, Disk, Host, Loss, State
from nodeevictor.telemetry.events import ObjectReference

_REMEDIES = {
    "UnreadableState": "Run the release that wrote it, or remove status.state",
    "Overlap": "Delete the policy that knows less about the database. If that is the older one, "
    "uncordon its nodes first",
}


class Placement(Struct, frozen=True, kw_only=True):
    """Where a policy's members and their data are, according to Kubernetes."""

    members: Mapping[str, Member] = {}  # by ID
    pods: Mapping[str, Pod] = {}  # by the member's ID
    # Members with a local disk on a node, whose pod is missing, unscheduled or stopping.
    without_pod: tuple[Member, ...] = ()
    nodes: frozenset[str] = frozenset()  # those with a member's pod or disk
    # Those whose scheduled member has a local disk, or would be skipped by a drainer.
    anchored: frozenset[str] = frozenset()
    size: int = 0  # how many members the database has at full health
    unknown_volume: str = ""  # says that `spec.volumes` names a volume which no pod has


class Unrecovered(Struct, frozen=True):
    """The loss of a member that the daemon did not evict, until the database has recovered."""

    zone: str
    pod_uid: str
    at: float
    forced_off: str = ""  # its node, if the member has data and went past a hold or with that node


class Disruptions(Struct, frozen=True, kw_only=True):
    """The members that went down by a way that no webhook can hold."""

    recent: tuple[tuple[str, Incident], ...] = ()  # each with the name of its node
    unrecovered: Mapping[str, Unrecovered] = {}  # by the member's ID
    is_in_doubt: bool = False  # a pod has gone, and the next reading will tell if it was needed


class PolicyView(Struct, frozen=True, kw_only=True):
    """Everything that is known about one policy at one moment.

    A view never changes. Code that has awaited anything must take a new view from the registry
    before it decides that a node, a disk or an anchor pod may go.
    """

    key: str  # namespace/name
    subject: ObjectReference  # the policy, for Events
    policy: Policy
    config: PolicyConfig
    in_own_namespace: bool  # it is in the daemon's namespace, which is never guarded

    state: State  # as stored in `status.state`
    damage: str  # why `status.state` cannot be read, or empty
    drain_state: DrainState  # the one that is being stored, or else the stored one

    # The database. These keep their defaults if the policy names none that can be read.
    traits: Traits | None = None
    pod_selector: PodSelector | None = None
    observation: Observation | None = None
    last_read_at: float | None = None  # when the last successful reading began
    healthy_since: HealthySince = HealthySince()
    absence: str = ""  # why the database's own Kubernetes object is missing
    pods_unsynced: str = ""  # why the cache of its pods is not current
    awaits_its_pods: bool = False  # its pods have not been listed yet, so all seem to be missing
    disrupted_at: float  # only a reading that began later counts. Infinite while `acting`
    acting: bool  # the daemon is changing the database or evicting one of its pods

    cached_pods: Mapping[str, Pod]  # by name: all that the selector matches, members or not
    placement: Placement
    overlap: str  # says that another policy selects one of its pods
    disks: Mapping[str, Disk]  # by the member's ID: where its local data was last seen
    departed_pods: Mapping[str, DepartedPod]  # by name: pods that have left a marked node
    disruptions: Disruptions
    hosts: Mapping[str, Host] = {}  # by the member's ID: the node of each member that has data
    losses: Mapping[str, Loss] = {}  # by the member's ID

    plan: PlanResult | None  # None until the policy has been planned
    changed: bool  # something has changed since that plan
    crash: Hold | None  # planning failed on this policy with an exception
    probe: ProbeResult | None  # None until the webhook has been probed
    anchor_failure: str | None = None  # why a node lacks its anchor. None until that is known
    missing_permissions: str  # a clause that names the RBAC grant which the daemon lacks

    caches_unsynced: str  # why a cluster-wide cache is not current
    holds_rollouts: bool = False  # the webhook can refuse a StatefulSet's DELETE of a member
    is_observing: bool  # the daemon has stopped guarding this policy, so it holds nothing

    @property
    def namespace(self) -> str:
        """The namespace of the policy and of its pods."""
        return self.subject.namespace

    @property
    def uid(self) -> str:
        """The policy's UID, which tells it from an earlier policy of the same name."""
        return self.subject.uid

    @property
    def generation(self) -> int:
        """The generation of the policy's spec."""
        return self.policy.metadata.generation

    @property
    def is_deleted(self) -> bool:
        """Whether the policy has been deleted, and waits only for its finalizers."""
        return self.policy.metadata.deletion_timestamp is not None

    @property
    def is_paused(self) -> bool:
        """Whether the policy itself has the pause annotation."""
        return annotations_of(self.policy).paused

    @property
    def deleting(self) -> str:
        """The UID of the member's pod whose DELETE the webhook has just allowed, if any."""
        return self.policy.metadata.annotations.get(names.DELETING, "")

    @property
    def uses_webhook(self) -> bool:
        """Whether the webhook holds the policy's pods.

        The daemon's own pods are never held: nothing could release them while the daemon is down.
        """
        has_pods = self.config.driver is not None and not self.in_own_namespace
        return has_pods and self.config.spec.gate == "Webhook"

    @property
    def holds_deletions(self) -> bool:
        """Whether the webhook gates a DELETE of the policy's pods, claims and nodes in a drain."""
        return self.uses_webhook and not self.is_observing

    @property
    def is_dry_run(self) -> bool:
        """Whether the policy is observe-only with no drain left to finish.

        Its plans are reported and never carried out.
        """
        state = self.drain_state
        return self.is_observing and not (state.moves or state.tainted_nodes or state.freed)

    @property
    def awaits_rebuild(self) -> bool:
        """Whether a member was forced off its node or lost, and the database is not whole yet."""
        return bool(self.losses)

    @property
    def members(self) -> Mapping[str, Member]:
        """The database's members, by ID."""
        return self.placement.members

    @property
    def pods(self) -> Mapping[str, Pod]:
        """The members' pods, by the member's ID."""
        return self.placement.pods

    @property
    def without_pod(self) -> tuple[Member, ...]:
        """The members with a local disk on a node, and a missing, unscheduled or stopping pod."""
        return self.placement.without_pod

    @property
    def member_decisions(self) -> tuple[MemberDecision, ...]:
        """The last plan's decision for each member that is asked to leave a node."""
        return self.plan.member_decisions if self.plan else ()

    @property
    def nodes_to_taint(self) -> frozenset[str]:
        """The nodes on which the last plan wants the daemon's taint."""
        return self.plan.nodes_to_taint if self.plan else frozenset()

    @property
    def problem(self) -> Problem | None:
        """The first reason for which the policy cannot be acted on, if there is one."""
        if self.damage:
            return Problem("UnreadableState", self.damage)
        if self.in_own_namespace:
            return Problem("OwnNamespace", "the daemon's own namespace is never guarded")
        if self.config.problem:
            return self.config.problem
        if self.missing_permissions:
            return Problem("MissingRights", self.missing_permissions)
        if self.absence:
            return Problem("NotFound", self.absence)
        if self.placement.unknown_volume:
            return Problem("InvalidSpec", self.placement.unknown_volume)
        return Problem("Overlap", self.overlap) if self.overlap else None

    @property
    def invalid(self) -> Hold | None:
        """The hold that follows from `problem`. Only a forced release passes it."""
        problem = self.problem
        if problem is None:
            return None
        cause = f"DrainPolicy {self.key} is invalid: {problem.cause}"
        return Hold(Reason.INVALID_POLICY, cause, _REMEDIES.get(problem.reason, ""))

    @property
    def not_synced(self) -> Hold | None:
        """The hold that applies while this view may be incomplete. Nothing passes it."""
        unsynced = self.caches_unsynced or self.pods_unsynced
        if self.damage or self.in_own_namespace or (self.missing_permissions and unsynced):
            return self.invalid
        return Hold(Reason.NOT_SYNCED, unsynced) if unsynced else self.crash

    @property
    def stranded(self) -> Hold | None:
        """A hold that names a member whose claim is bound to a deleted node, if there is one."""
        remedy = self.traits.stranded_remedy if self.traits else ""
        members = (member for member in self.members.values() if member.stranded)
        return next((Hold(Reason.STRANDED_CLAIM, each.stranding, remedy) for each in members), None)

    def is_draining(self, marked_nodes: Container[str]) -> bool:
        """Return whether a member or its disk is on a marked node, or a move is on record."""
        if self.drain_state.moves or (self.not_synced and self.state.drain_active):
            return True
        return any(node in marked_nodes for node in self.placement.nodes)

    def pod(self, name: str) -> Pod | None:
        """Return the cached pod of this name, if the database's selector matches it."""
        return self.cached_pods.get(name)

    def selects(self, pod: Pod) -> bool:
        """Return whether the policy applies to a pod of its namespace."""
        return self.config.selects(pod, self.pod_selector, has_pods=lambda: bool(self.cached_pods))

    def member_named(self, pod: str) -> Member | None:
        """Return the member whose pod has this name, whether or not the pod exists."""
        return next((member for member in self.members.values() if member.pod == pod), None)

    def decision_on(self, member: Member) -> MemberDecision | None:
        """Return the last plan's decision for the member on its present node."""
        place = member.id, member.node
        return next((d for d in self.member_decisions if (d.member, d.node) == place), None)
