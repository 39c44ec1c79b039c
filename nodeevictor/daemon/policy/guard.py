"""One policy: what it guards, and how that looks to the planner."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from nodeevictor.cluster import fit
from nodeevictor.cluster.caches import NodeChange, annotations_of
from nodeevictor.cluster.storage import unknown_volume
from nodeevictor.daemon.budgets.manager import MatchedPdbs, PdbManager
from nodeevictor.daemon.disks.unattached_disks import Disks
from nodeevictor.daemon.policy.config import PolicyConfig, Problem, parse_policy
from nodeevictor.daemon.policy.disruptions import DisruptionTracker, toleration_warning
from nodeevictor.daemon.policy.members import MemberTracker
from nodeevictor.daemon.policy.poller import DatabasePoller
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.status_store import StatusStore
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.objects import Pod, Policy
from nodeevictor.model.drain_state import DrainState, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Observation
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.selectors import Selector
from nodeevictor.model.snapshot import Database, Member, Node, Request
from nodeevictor.model.state import State

_CACHES_FIRST = 10.0
_REMEDIES = {
    "UnreadableState": "Run the release that wrote it, or remove status.state",
    "Overlap": "Delete the policy that knows less about the database. If that is the older one, "
    "uncordon its nodes first",
}


class Guard:
    def __init__(self, services: Services, requests: EvictionRequests, policy: Policy):
        self.status_store = StatusStore(services.kube, policy)
        self.key, self.namespace = self.status_store.key, self.status_store.namespace
        state = self.status_store.state
        self.member_tracker = MemberTracker(
            services.cluster, self.namespace, state.disks, state.departed_pods
        )
        self.budgets = PdbManager(services, self.status_store.subject, self.invalidate)
        self.disks = Disks(services, self)
        self.disruptions = DisruptionTracker(services, self)
        # Nodes that the last plan wants our taint on.
        self.nodes_to_taint: frozenset[str] = frozenset()
        self.poller: DatabasePoller | None = None
        self.older_policies: Sequence[
            Guard
        ] = ()  # older policies of the namespace, which keep a shared pod
        self.juniors: Sequence[Guard] = ()  # the younger ones
        self.member_decisions: tuple[MemberDecision, ...] = ()
        self.planned: tuple[float, DrainState] | None = None  # the last decision, and its time
        self.crash: Hold | None = None  # planning failed on this policy in the last pass
        self.intended: DrainState | None = None  # decided, and being stored
        self.acting = False  # the database is being changed, so no reading describes it
        self.probe_failure: str | None = None  # None until probed, empty once the probe passed
        self.missing_permissions = ""  # a clause that names the grant that this namespace lacks
        self.changed = True  # since the last plan
        self._services = services
        self._requests = requests
        self._members: dict[str, Member] | None = None
        self._last_members: dict[str, Member] = {}  # as before the change that is being handled
        self._pods: dict[str, Pod] = {}  # this and the next two are worked out with the members
        self._size = 0
        self._overlap = ""
        self._unknown_volume = ""
        self._older_policies_were: list[object] = []  # when the overlap was last looked for
        self._driver_changed = Bell()
        self.config = self._read_terms(None)
        self._observe()
        self._remember_requests()

    @property
    def creation_order(self) -> tuple[str, str]:
        return self.status_store.policy.metadata.creation_timestamp, self.status_store.name

    @property
    def drain_state(self) -> DrainState:
        return self.status_store.state.drain_state if self.intended is None else self.intended

    @property
    def observation(self) -> Observation | None:
        return self.poller.observation if self.poller else None

    @property
    def selector(self) -> Selector | None:
        return (
            self.poller.pod_selector.selector if self.poller and self.poller.pod_selector else None
        )

    @property
    def in_own_namespace(self) -> bool:
        return self.namespace == self._services.settings.namespace

    @property
    def uses_webhook(self) -> bool:
        # A gate on the daemon's own pods could never be opened while the daemon is down.
        has_pods = self.config.driver is not None and not self.in_own_namespace
        return has_pods and self.config.spec.gate == "Webhook"

    @property
    def is_observing(self) -> bool:
        """The daemon has stood down, and this policy has no drain to finish: it holds nothing."""
        leadership, state = self._services.leadership, self.status_store.state
        if not leadership.standing_down:
            return False
        never_guarded = state.counter == 0 and not self.status_store.damage
        return leadership.forced or (leadership.lets_go and (state.observing or never_guarded))

    @property
    def is_dry_run(self) -> bool:
        """Its plans are only for show."""
        drain_state = self.drain_state
        return self.is_observing and not (
            drain_state.moves or drain_state.tainted_nodes or drain_state.freed
        )

    @property
    def stranded(self) -> Hold | None:
        remedy = self.poller.driver.traits.stranded_remedy if self.poller else ""
        members = (member for member in self.members().values() if member.stranded)
        return next((Hold(Reason.STRANDED_CLAIM, each.stranding, remedy) for each in members), None)

    @property
    def warnings(self) -> list[str]:
        table = self._services.cluster.drainers
        specs = {pod.spec.tolerations: pod.spec for pod in self.pods().values()}
        return sorted({toleration_warning(spec, table) for spec in specs.values()} - {""})

    @property
    def problem(self) -> Problem | None:
        if self.status_store.damage:
            return Problem("UnreadableState", self.status_store.damage)
        if self.in_own_namespace:
            return Problem("OwnNamespace", "the daemon's own namespace is never guarded")
        if self.config.problem:
            return self.config.problem
        if self.missing_permissions:
            return Problem("MissingRights", self.missing_permissions)
        if self.poller and self.poller.absence:
            return Problem("NotFound", self.poller.absence)
        self.members()
        if mistake := self._unknown_volume:
            return Problem("InvalidSpec", mistake)
        return Problem("Overlap", self._overlap) if self._overlap else None

    @property
    def invalid(self) -> Hold | None:
        problem = self.problem
        if problem is None:
            return None
        cause = f"DrainPolicy {self.key} is invalid: {problem.cause}"
        return Hold(Reason.INVALID_POLICY, cause, _REMEDIES.get(problem.reason, ""))

    @property
    def not_synced(self) -> Hold | None:
        if (
            self.status_store.damage
            or self.in_own_namespace
            or (self.missing_permissions and self._unsynced)
        ):
            return self.invalid
        return Hold(Reason.NOT_SYNCED, cause) if (cause := self._unsynced) else self.crash

    @property
    def _unsynced(self) -> str:
        return self._services.cluster.unsynced or (self.poller.unsynced if self.poller else "")

    def adopt(self, policy: Policy) -> None:
        self.status_store.adopt(policy)
        if not self._services.leadership.is_leader:  # the leader may have seen what we have missed
            state, member_tracker = self.status_store.state, self.member_tracker
            member_tracker.departed_pods = state.departed_pods | member_tracker.departed_pods
            member_tracker.disks = state.disks | member_tracker.disks
            self._remember_requests()
        before, self.config = self.config, self._read_terms(self.config)
        if (before.name_prefixes, before.spec.gate) != (
            self.config.name_prefixes,
            self.config.spec.gate,
        ):
            self.probe_failure = None  # the last probe vouched for other pods
        if self.config.driver is not (self.poller.driver if self.poller else None):
            self._observe()
        self.invalidate()

    def invalidate(self) -> None:
        self._members, self.changed = None, True
        self._services.replan.ring()

    def note_node(self, change: NodeChange) -> None:
        """Places the members again only if this node can have a bearing on them."""
        member_tracker, name = self.member_tracker, change.name
        if change.concerns_all or (
            member_tracker.is_searching and (change.is_material or change.labels)
        ):
            self.invalidate()
        elif name in member_tracker.nodes:
            if change.is_material or self.config.spec.zone_label in change.labels:
                self.invalidate()
        elif change.is_material and self.poller:
            weighs_capacity = Strategy.EXCLUSION in self.poller.driver.traits.strategies
            self.changed |= weighs_capacity or bool(member_tracker.departed_pods)

    def selects(self, pod: Pod) -> bool:
        poller = self.poller
        if poller and poller.pod_selector and poller.pod_selector.includes(pod):
            return True
        if poller and poller.pod_selector and poller.pod_selector.rules_out(pod):
            return False
        # Once a survey has found members, the other guesses as to their labels are void.
        return self.config.presumes(pod) and not (poller and poller.pods())

    def repeats(self, other: "Guard") -> bool:
        """Whether this policy would hold nothing that the other one releases."""
        is_paused = annotations_of(self.status_store.policy).paused
        return self.config.spec == other.config.spec and not (is_paused or self.config.problem)

    def pods(self) -> Mapping[str, Pod]:
        """By member."""
        self.members()
        return self._pods

    def members(self) -> Mapping[str, Member]:
        if self._members is None:
            self._members = self._last_members = self._place_members()
        return self._members

    def decision_on(self, member: Member) -> MemberDecision | None:
        return next(
            (v for v in self.member_decisions if (v.member, v.node) == (member.id, member.node)),
            None,
        )

    def describe(self, name: str) -> Node | None:
        return self._requests.node_named(name)

    def open_zones(self, drain_state: DrainState) -> list[str]:
        """Those that we opened, and those that a failure or someone's DELETE did."""
        return sorted({*drain_state.open_zones, *self.disruptions.open_zones()})

    def node_gone(self, name: str) -> None:
        members = self._last_members.values()
        held = [m for m in members if m.node == name and (m.scheduled or not m.scaled_down)]
        self.disruptions.node_gone(name, held)

    def member_named(self, pod: str) -> Member | None:
        return next((member for member in self.members().values() if member.pod == pod), None)

    def matched(self) -> MatchedPdbs:
        pods, size = self.pods(), min(self._size, self.drain_state.size or self._size)
        may_write = self.config.spec.budgets == "Tighten"
        kept = self.poller.driver.traits.kept_budgets if self.poller else ()
        return self.budgets.survey(
            pods,
            size,
            self.selector,
            may_write=may_write,
            kept=kept,
            observation=self.observation,
            is_only_lock=not self.uses_webhook,
        )

    def view(
        self, restarts: Mapping[str, Request], why_no_room: Callable[[str], str | None]
    ) -> Database | None:
        poller, meta, leadership = (
            self.poller,
            self.status_store.policy.metadata,
            self._services.leadership,
        )
        is_real = not self.is_dry_run
        if poller is None:
            return None
        matched = MatchedPdbs() if self.crash else self.matched()
        return Database(
            key=self.key,
            traits=poller.driver.traits,
            rules=self.config.rules(poller.driver.traits, matched.allows),
            members={
                name: replace(
                    member,
                    restart=restarts.get(member.pod_uid),
                    kept_out_by=self._kept_out_by(member) if member.pod_uid in restarts else "",
                    no_room=_no_room(member, why_no_room),
                )
                for name, member in self.members().items()
            },
            drain_state=self.drain_state,
            observation=poller.observation,
            healthy_since=poller.healthy_since,
            disrupted_at=math.inf if self.acting else poller.disrupted_at,
            budgets=matched.unmanaged,
            paused=annotations_of(self.status_store.policy).paused,
            deleted=meta.deletion_timestamp is not None,
            disks_at_risk=self.disks.are_at_risk(),
            standing_down=leadership.standing_down if is_real else "",
            given_up=is_real and bool(leadership.standing_down) and leadership.forced,
            invalid=self.invalid,
            not_synced=self.not_synced,
        )

    def state_with(
        self,
        drain_state: DrainState,
        budgets: tuple[str, ...],
        *,
        drain_active: bool,
        not_synced: bool,
    ) -> State:
        poller, before, leadership = self.poller, self.status_store.state, self._services.leadership
        nodes = {member.node or "" for member in self.members().values()}  # and updates the disks
        return replace(
            before,
            drain_state=drain_state,
            drain_active=drain_active,
            target=dict(self.config.target) or before.target,
            pod_selector=poller.pod_selector if poller else before.pod_selector,
            driver_state=dict(poller.driver_state) if poller else before.driver_state,
            disks=dict(self.member_tracker.disks),
            departed_pods=dict(self.member_tracker.departed_pods),
            budgets=budgets,
            last_request_at=self._requests.last_drainer_request,
            requesters=self._requests.requesters(nodes | {move.node for move in drain_state.moves}),
            forced_nodes=(),
            epoch=leadership.epoch,
            observing=self.is_observing
            or (leadership.lets_go and not (drain_active or not_synced or self.not_synced)),
        )

    async def run(self) -> None:
        structlog.contextvars.bind_contextvars(policy=self.key)
        # No reading is of use before then, and hundreds would slow those lists down.
        await self._services.cluster.wait_until_listed(_CACHES_FIRST)
        while True:
            await self._driver_changed.wait(0)
            async with asyncio.TaskGroup() as tasks:
                task = tasks.create_task(self.poller.run()) if self.poller else None
                await self._driver_changed.wait()
                if task:
                    task.cancel()

    def _kept_out_by(self, member: Member) -> str:
        node = self._services.cluster.nodes.get(member.node or "")
        return fit.unsuitable(self._pods[member.id], node, ()) if node else ""

    def _read_terms(self, running: PolicyConfig | None) -> PolicyConfig:
        return parse_policy(
            self._services.settings.with_defaults(self.status_store.policy.spec),
            self._services.driver_context(self.namespace),
            last_target=self.status_store.state.target,
            mid_drain=bool(self.drain_state.moves) or self.status_store.state.drain_active,
            running=running,
        )

    def _observe(self) -> None:
        driver, state = self.config.driver, self.status_store.state
        self._driver_changed.ring()
        if driver is None:
            self.poller = None
            return
        context = self._services.driver_context(self.namespace)
        stored = parse_policy(state.target, context, last_target={}, mid_drain=False)
        same_database = stored.fallback_selectors == self.config.fallback_selectors
        if not same_database:
            self.member_tracker.disks.clear()
        self.poller = DatabasePoller(
            self._services,
            self.namespace,
            driver,
            pod_selector=state.pod_selector if same_database else None,
            driver_state=state.driver_state if same_database else {},
            moves=lambda: self.drain_state.moves,
            on_change=self.invalidate,
            on_same_reading=self._reading_repeated,
            on_pod=self._pod_changed,
        )

    def _reading_repeated(self) -> None:
        """At rest, a reading that says what the last one did leaves nothing to plan or report."""
        awaits = (
            self.member_decisions
            or self.member_tracker.departed_pods
            or self.disruptions.awaits_a_reading
        )
        is_idle = self.uses_webhook and not (awaits or self.status_store.state.drain_active)
        if (
            not is_idle
            or self.drain_state.moves
            or self._older_policies_now() != self._older_policies_were
        ):
            self.invalidate()

    def _older_policies_now(self) -> list[object]:
        observers = (other.poller for other in (*self.older_policies, *self.juniors))
        return [each and (each.pod_selector, each.seating) for each in observers]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            meta = old.metadata
            self.member_tracker.departed(
                meta.name, meta.uid, old.spec.node_name, self._services.clock()
            )
        if new and new.spec.node_name and not self._unsynced and not _ran_before(old, new):
            self.member_tracker.arrived(new)
        if old and not old.is_terminating and (new is None or not _is_still_there(old, new)):
            was = (m for m in self._last_members.values() if m.pod_uid == old.metadata.uid)
            self.disruptions.pod_ending(old, next(was, None))
        if new:
            self._requests.adopt(new)
        self.invalidate()

    def _remember_requests(self) -> None:
        self._requests.remember_drainer(self.status_store.state.last_request_at)
        self._requests.remember_requesters(self.status_store.state.requesters)

    def _place_members(self) -> dict[str, Member]:
        self._pods, self._size, self._overlap, self._unknown_volume = {}, 0, "", ""
        if self.poller is None:
            return {}
        expected_members, members, self._older_policies_were = (
            [],
            self.poller.members(),
            self._older_policies_now(),
        )
        for expected in members.by_id.values():
            for older in self.older_policies:
                if (
                    older.selects(expected.pod)
                    if expected.pod
                    else older.member_named(expected.pod_name)
                ):
                    self._overlap = (
                        f"the older DrainPolicy {older.key} guards {expected.pod_name} too"
                    )
                    break
            else:
                expected_members.append(expected)
        self._pods, self._size = (
            {expected.id: expected.pod for expected in expected_members if expected.pod},
            members.size,
        )
        self._unknown_volume = unknown_volume(self.config.spec.volumes or {}, self._pods.values())
        # The younger policy may be the stricter one, so neither releases until one has gone.
        for junior in (each for each in self.juniors if not each.repeats(self)):
            if pod := next(filter(junior.selects, self._pods.values()), None):
                name = pod.metadata.name
                self._overlap = f"the younger DrainPolicy {junior.key} selects {name} too"
        return self.member_tracker.place(
            expected_members,
            self.config.spec,
            size=members.size,
            complete=self.poller.surveyed,
            trusted=not self._unsynced,
        )


def _no_room(member: Member, why_no_room: Callable[[str], str | None]) -> str | None:
    # A claim that holds no data is deleted only with its node, or with the member's others.
    if member.disposable_claims and not member.claims:
        return f"its local claim {member.disposable_claims[0]} ties it to its node"
    if member.pod_uid:
        return why_no_room(member.pod_uid)
    # Only its next pod can show where it fits, and its claim must not go before that is known.
    return None if member.claims and not member.scaled_down else ""


def _ran_before(old: Pod | None, new: Pod) -> bool:
    return old is not None and old.metadata.uid == new.metadata.uid and bool(old.spec.node_name)


def _is_still_there(old: Pod, new: Pod) -> bool:
    return new.metadata.uid == old.metadata.uid and not new.is_terminating
