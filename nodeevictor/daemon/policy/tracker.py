"""`PolicyTracker`: connects the sources of knowledge about one policy, and builds its view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import structlog

from nodeevictor.cluster.caches import Cluster, NodeChange, annotations_of
from nodeevictor.daemon.policy.budgets.matching import MatchedPdbs
from nodeevictor.daemon.policy.budgets.tracker import PdbTracker
from nodeevictor.daemon.policy.config import PolicyConfig, parse_policy
from nodeevictor.daemon.policy.deleters import ROLLOUT_USERS, Deleters
from nodeevictor.daemon.policy.disruptions import DisruptionTracker
from nodeevictor.daemon.policy.freshness import Freshness
from nodeevictor.daemon.policy.losses import LossTracker
from nodeevictor.daemon.policy.members import MemberTracker
from nodeevictor.daemon.policy.poller import DatabasePoller, PollerFactory
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.results import PlanResult, ProbeResult
from nodeevictor.daemon.policy.status_store import StatusStore
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.contract import DriverContext, ExpectedMember
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Pod, Policy
from nodeevictor.kube.topics import Topic
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()


class PolicyTracker:
    """The owner of one policy's status store, poller, members, PDBs and disruptions.

    It passes changes between them, and builds a `PolicyView` from them on demand. Only the
    registry and the drain controller hold a tracker. All other code reads views.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        kube: Kube,
        cluster: Cluster,
        clock: Clock,
        settings: Settings,
        leadership: Leadership,
        requests: EvictionRequests,
        events: Events,
        metrics: Metrics,
        driver_context: Callable[[str], DriverContext],
        new_poller: PollerFactory,
    ):
        self.needs_plan: Topic[[]] = Topic()
        self.poller_replaced: Topic[[]] = Topic()
        self.store = StatusStore(kube, policy)
        self.key, self.namespace = self.store.key, self.store.namespace
        state = self.store.state
        self.freshness = Freshness(clock)
        self.members = MemberTracker(cluster, self.namespace, state.disks, state.departed_pods)
        self.pdbs = PdbTracker(kube, cluster, clock, self.store.subject)
        self.disruptions = DisruptionTracker(cluster, clock, requests.node_named, events, metrics)
        self._losses = LossTracker(cluster, clock, state)
        self.poller: DatabasePoller | None = None
        self._cluster = cluster
        self._clock = clock
        self._settings = settings
        self._leadership = leadership
        self._requests = requests
        self._metrics = metrics
        self._driver_context = driver_context
        self._new_poller = new_poller
        self._holds_rollouts = not any(map(Deleters.of(settings).pass_as, ROLLOUT_USERS))

        # What the controllers have recorded.
        self._plan: PlanResult | None = None
        self._changed = True
        self._planning_crash: Hold | None = None
        self._probe: ProbeResult | None = None
        self._missing_permissions = ""
        self._anchor_failure: str | None = None

        # The namespace's other policies. A pod that two policies select belongs to the older.
        self._older: Sequence[PolicyTracker] = ()
        self._younger: Sequence[PolicyTracker] = ()

        # Worked out together with the members, and kept until `invalidate`.
        self._is_placed = False
        self._cached_pods: Mapping[str, Pod] = {}
        self._overlap = ""
        self._placing_crash: Hold | None = None
        self._neighbours_were: list[object] = []

        self.pdbs.changed.subscribe(self.invalidate)
        self.freshness.invalidated.subscribe(self.read_soon)
        self.config = self._parse(None)
        self._replace_poller()
        self._remember_requests()
        self._note_delete()

    @property
    def changed(self) -> bool:
        """Whether something has changed since the policy was last planned."""
        return self._changed

    def view(self) -> PolicyView:
        """Return everything that is known about the policy right now.

        The members are placed again only if an input has changed. The other fields are cheap, so
        they are read at each call and can never be out of date.
        """
        if not self._is_placed:
            self._place_members()
            # In one step, so that no view has forgotten a lost disk and lacks its loss.
            self._losses.update(self._view_as_last_placed())
        return self._view_as_last_placed()

    def selects(self, pod: Pod) -> bool:
        """Return whether the policy applies to a pod of its namespace."""
        poller = self.poller
        return self.config.selects(
            pod,
            poller.pod_selector if poller else None,
            has_pods=lambda: bool(poller and poller.pods()),
        )

    def match_pdbs(self) -> MatchedPdbs:
        """Return the PDBs over the policy's members, and what each allows."""
        view = self.view()
        size = view.placement.size
        return self.pdbs.match(
            view.pods,
            min(size, view.drain_state.size or size),
            view.pod_selector.selector if view.pod_selector else None,
            may_write=view.config.spec.budgets == "Tighten",
            kept=view.traits.kept_budgets if view.traits else (),
            observation=view.observation,
            is_only_lock=not view.uses_webhook,
        )

    def read_soon(self) -> None:
        """Ask for a new reading of the database, without waiting for the next interval."""
        if self.poller:
            self.poller.read_soon()

    def invalidate(self) -> None:
        """Have the members placed again, and the policy planned again."""
        self._is_placed = False
        self.request_plan()

    def request_plan(self) -> None:
        """Have the policy planned again at once."""
        self.mark_changed()
        self.needs_plan.publish()

    def mark_changed(self) -> None:
        """Have the policy included in the next planning pass, whenever that comes."""
        self._changed = True

    def record_plan(self, plan: PlanResult) -> None:
        """Record the planner's decision, which has taken every change so far into account."""
        self._plan, self._changed = plan, False

    def record_crash(self, error: Exception | None) -> None:
        """Record that planning failed on this policy, which holds all of its members.

        `None` clears the record, for the next attempt.
        """
        self._planning_crash = self._crash_hold(error) if error else None

    def record_probe(self, result: ProbeResult) -> bool:
        """Record the outcome of the webhook's probe, and return whether it is news."""
        if result == self._probe:
            return False
        self._probe = result
        self.invalidate()
        return True

    def record_missing_permissions(self, clause: str) -> bool:
        """Record which RBAC grant the daemon lacks, if any, and return whether that is news."""
        if clause == self._missing_permissions:
            return False
        self._missing_permissions = clause
        self.invalidate()
        return True

    def record_anchor_failure(self, clause: str) -> bool:
        """Record which node lacks its anchor pod, if any, and return whether that is news."""
        if clause == self._anchor_failure:
            return False
        self._anchor_failure = clause
        self.request_plan()
        return True

    def set_neighbours(
        self, *, older: Sequence["PolicyTracker"], younger: Sequence["PolicyTracker"]
    ) -> None:
        """Name the other policies of the namespace, which may select the same pods."""
        self._older, self._younger = older, younger
        self.invalidate()

    def policy_changed(self, policy: Policy) -> None:
        """Take in a new version of the policy object."""
        self.store.adopt(policy)
        self._note_delete()
        if not self._leadership.is_leader:  # the leader may have seen what we have missed
            self.members.remember(self.store.state.disks, self.store.state.departed_pods)
            self._remember_requests()
        before, self.config = self.config, self._parse(self.config)
        was_probed_for = before.name_prefixes, before.spec.gate
        if was_probed_for != (self.config.name_prefixes, self.config.spec.gate):
            self._probe = None  # the last probe tested other pods
        if self.config.driver is not (self.poller.driver if self.poller else None):
            self._replace_poller()
        self.invalidate()

    def node_changed(self, change: NodeChange) -> None:
        """Invalidate, if the change of this node can have a bearing on the members."""
        members = self.members
        if change.concerns_all or (members.is_searching and (change.is_material or change.labels)):
            self.invalidate()
        elif change.name in members.nodes:
            if change.is_material or self.config.spec.zone_label in change.labels:
                self.invalidate()
        elif change.is_material and self.poller:
            weighs_capacity = Strategy.EXCLUSION in self.poller.driver.traits.strategies
            if weighs_capacity or members.departed_pods:
                self.mark_changed()

    def node_deleted(self, name: str) -> None:
        """Report the members that were lost with a node."""
        self.disruptions.node_deleted(self._view_as_last_placed(), name)

    def _view_as_last_placed(self) -> PolicyView:
        """Return a view whose members are as they were before the change that is being handled."""
        store, poller, leadership = self.store, self.poller, self._leadership
        never_guarded = store.state.counter == 0 and not store.damage
        stops_holding = leadership.stops_holding and (store.state.observing or never_guarded)
        database: dict[str, Any] = {}
        if poller:
            database = {
                "traits": poller.driver.traits,
                "pod_selector": poller.pod_selector,
                "observation": poller.observation,
                "last_read_at": poller.last_read_at,
                "healthy_since": poller.healthy_since,
                "absence": poller.absence,
                "pods_unsynced": poller.unsynced,
                "awaits_its_pods": poller.awaits_its_pods,
            }
        return PolicyView(
            key=self.key,
            subject=store.subject,
            policy=store.policy,
            config=self.config,
            in_own_namespace=self.namespace == self._settings.namespace,
            state=store.state,
            damage=store.damage,
            drain_state=store.drain_state,
            **database,
            disrupted_at=self.freshness.disrupted_at,
            acting=self.freshness.is_acting,
            cached_pods=self._cached_pods,
            placement=self.members.placement,
            overlap=self._overlap,
            disks=self.members.disks,
            departed_pods=self.members.departed_pods,
            disruptions=self.disruptions.current,
            hosts=self._losses.hosts,
            losses=self._losses.losses,
            plan=self._plan,
            changed=self._changed,
            crash=self._planning_crash or self._placing_crash,
            probe=self._probe,
            anchor_failure=self._anchor_failure,
            holds_rollouts=self._holds_rollouts,
            missing_permissions=self._missing_permissions,
            caches_unsynced=self._cluster.unsynced,
            is_observing=leadership.forced or stops_holding,
        )

    def _place_members(self) -> None:
        poller = self.poller
        self._is_placed, self._overlap, self._placing_crash = True, "", None
        self._cached_pods = {pod.metadata.name: pod for pod in poller.pods()} if poller else {}
        if poller is None:
            self.members.clear()
            return
        try:
            listed = poller.members()
            self._neighbours_were = self._neighbours_now()
            own, self._overlap = self._split_off_overlap(list(listed.by_id.values()))
            self.members.update(
                own,
                self.config.spec,
                size=listed.size,
                complete=poller.is_resolved,
                trusted=self._is_synced,
            )
        except Exception as error:  # this policy holds everything, and the others go on
            self._placing_crash = self._crash_hold(error)

    def _split_off_overlap(
        self, listed: Sequence[ExpectedMember]
    ) -> tuple[list[ExpectedMember], str]:
        """Return the members that no older policy has, and a clause on the overlap, if any."""
        own, overlap = [], ""
        for expected in listed:
            if older := next((each for each in self._older if each._has(expected)), None):
                overlap = f"the older DrainPolicy {older.key} guards {expected.pod_name} too"
            else:
                own.append(expected)
        # The younger policy may be the stricter one, so neither releases until one has gone.
        for younger in (each for each in self._younger if not each._repeats(self.config)):
            if pod := next((e.pod for e in own if e.pod and younger.selects(e.pod)), None):
                overlap = f"the younger DrainPolicy {younger.key} selects {pod.metadata.name} too"
        return own, overlap

    def _has(self, expected: ExpectedMember) -> bool:
        if expected.pod:
            return self.selects(expected.pod)
        return self.view().member_named(expected.pod_name) is not None

    def _repeats(self, other: PolicyConfig) -> bool:
        """Return whether this policy would hold nothing that the other policy releases."""
        is_paused = annotations_of(self.store.policy).paused
        return self.config.spec == other.spec and not (is_paused or self.config.problem)

    def _neighbours_now(self) -> list[object]:
        pollers = (other.poller for other in (*self._older, *self._younger))
        return [each and (each.pod_selector, each.members_hash) for each in pollers]

    @property
    def _is_synced(self) -> bool:
        return not (self._cluster.unsynced or (self.poller and self.poller.unsynced))

    def _crash_hold(self, error: Exception) -> Hold:
        log.error("planning crashed", policy=self.key, exc_info=error)
        self._metrics.errors.labels("planning").inc()
        return Hold(Reason.INTERNAL_ERROR, f"planning failed with {type(error).__name__}")

    def _parse(self, running: PolicyConfig | None) -> PolicyConfig:
        store = self.store
        return parse_policy(
            self._settings.with_defaults(store.policy.spec),
            self._driver_context(self.namespace),
            last_target=store.state.target,
            mid_drain=bool(store.drain_state.moves) or store.state.drain_active,
            running=running,
        )

    def _replace_poller(self) -> None:
        driver, store, state = self.config.driver, self.store, self.store.state
        self.poller = None
        if driver:
            context = self._driver_context(self.namespace)
            stored = parse_policy(state.target, context, last_target={}, mid_drain=False)
            same_database = stored.fallback_selectors == self.config.fallback_selectors
            if not same_database:
                self.members.forget_disks()
            self.poller = self._new_poller(
                self.namespace,
                driver,
                self.freshness,
                pod_selector=state.pod_selector if same_database else None,
                driver_state=state.driver_state if same_database else {},
                moves=lambda: store.drain_state.moves,
            )
            self.poller.changed.subscribe(self.invalidate)
            self.poller.reading_repeated.subscribe(self._reading_repeated)
            self.poller.pod_changed.subscribe(self._pod_changed)
        self.poller_replaced.publish()

    def _reading_repeated(self) -> None:
        """At rest, a reading that says what the last one did leaves nothing to plan or report."""
        view = self._view_as_last_placed()
        disruptions = view.disruptions.unrecovered or view.disruptions.is_in_doubt or view.losses
        awaits_a_reading = view.member_decisions or view.departed_pods or disruptions
        is_draining = view.state.drain_active or view.drain_state.moves
        is_idle = view.uses_webhook and not (awaits_a_reading or is_draining or view.crash)
        if not is_idle or self._neighbours_now() != self._neighbours_were:
            self.invalidate()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            meta = old.metadata
            self.members.departed(meta.name, meta.uid, old.spec.node_name, self._clock())
        if new and new.spec.node_name and self._is_synced and not _ran_before(old, new):
            self.members.arrived(new)
        if old and not old.is_terminating and (new is None or not _is_still_there(old, new)):
            self.disruptions.pod_ending(self._view_as_last_placed(), old)
        if new:
            self._requests.adopt(new)
        self.invalidate()

    def _note_delete(self) -> None:
        annotations = self.store.policy.metadata.annotations
        self.freshness.await_delete(is_pending=bool(annotations.get(names.DELETING)))

    def _remember_requests(self) -> None:
        self._requests.remember_drainer(self.store.state.last_request_at)
        self._requests.remember_requesters(self.store.state.requesters)


def _ran_before(old: Pod | None, new: Pod) -> bool:
    return old is not None and old.metadata.uid == new.metadata.uid and bool(old.spec.node_name)


def _is_still_there(old: Pod, new: Pod) -> bool:
    return new.metadata.uid == old.metadata.uid and not new.is_terminating
