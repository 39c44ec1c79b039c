"""`DrainController`: builds a snapshot, calls the planner, and hands out its decisions."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import structlog
from msgspec.structs import replace

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.daemon.controllers.drain.events import AnnotationWarner, HoldNarrator
from nodeevictor.daemon.controllers.drain.executor import Executor, Work
from nodeevictor.daemon.controllers.drain.limits import LimitsNow
from nodeevictor.daemon.controllers.drain.other_pods import OtherPodsLister
from nodeevictor.daemon.controllers.drain.room import RoomFinder
from nodeevictor.daemon.controllers.drain.snapshots import database_of, needs_planner
from nodeevictor.daemon.controllers.drain.summarizing import blank_summary, summary_of
from nodeevictor.daemon.policy.pace import demand_of
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.results import PlanResult
from nodeevictor.daemon.policy.tasks import KeyedTasks
from nodeevictor.daemon.policy.tracker import PolicyTracker
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe, run_controller
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Pod
from nodeevictor.model.clock import Clock
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.plan import Decision, MemberDecision, Plan
from nodeevictor.model.snapshot import Snapshot, Timing
from nodeevictor.model.summary import PolicySummary
from nodeevictor.planner.decide import decide
from nodeevictor.telemetry.events import Events
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_BUSY_TICK = 1.0
_IDLE_TICK = 15.0
_WAITS_ON_OTHER_PODS = (Reason.CHECKING, Reason.UNGUARDED_PODS, Reason.SHARED_NODE)


class DrainController(Controller[None]):
    """The controller that decides which members may leave their nodes, and has that carried out.

    One pass plans all policies together, since they share nodes. Each policy's decision then goes
    to its own `Executor`, so that a slow database delays no other. Every replica plans, because
    every replica answers the webhook. Only the leader's executors act.
    """

    min_interval = 0.01

    def __init__(
        self,
        policies: PolicyRegistry,
        requests: EvictionRequests,
        *,
        kube: Kube,
        cluster: Cluster,
        clock: Clock,
        settings: Settings,
        leadership: Leadership,
        throttle: Throttle,
        events: Events,
        metrics: Metrics,
        credential: Credential,
        publish_summaries: bool,
    ):
        super().__init__()
        self._policies = policies
        self._requests = requests
        self._cluster = cluster
        self._clock = clock
        self._settings = settings
        self._leadership = leadership
        self._events = events
        self._metrics = metrics
        self._other_pods = OtherPodsLister(kube, clock, policies)
        self._room = RoomFinder(kube, cluster, policies, clock)
        self._new_executor = partial(
            Executor,
            kube=kube,
            cluster=cluster,
            clock=clock,
            leadership=leadership,
            requests=requests,
            throttle=throttle,
            events=events,
            metrics=metrics,
            credential=credential,
            daemon_namespace=settings.namespace,
            publish_summaries=publish_summaries,
        )
        self._executors: dict[str, Executor] = {}
        self._executor_tasks = KeyedTasks()
        self._narrators: dict[str, HoldNarrator] = {}
        self._in_last_plan: set[str] = set()
        self._epoch: int | None = None  # ours at the last pass, if we led

    def start(self) -> Iterable[Unsubscribe]:
        """Subscribe to all that calls for a new plan, and queue the first pass."""
        replan = partial(self.queue.add, None)
        replan()
        changes, warner = self._cluster.changes, AnnotationWarner(self._cluster, self._events)
        return [
            self._policies.needs_plan.subscribe(replan),
            self._policies.removed.subscribe(self._forget),
            self._cluster.upgrades.changed.subscribe(lambda old, new: replan()),
            self._cluster.upgrades.listed.subscribe(replan),
            self._other_pods.listed.subscribe(replan),
            self._room.searched.subscribe(replan),
            changes.synced.subscribe(warner.check_namespace),
            changes.node.subscribe(warner.check_node),
            changes.policy.subscribe(warner.check_policy),
        ]

    async def run_workers(self) -> None:
        """Run the executors, and the look-ups that the planner asks for, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._executor_tasks.run())
            tasks.create_task(run_controller(self._other_pods, self._metrics))
            tasks.create_task(run_controller(self._room, self._metrics))

    async def reconcile(self, key: None) -> float:
        """Make one planning pass. It never awaits, so it sees a single state of the caches."""
        try:
            self._plan()
        except Exception:  # the webhook must go on holding; /healthz tells if this lasts
            log.exception("planning crashed")
            self._metrics.errors.labels("planning").inc()
        return _BUSY_TICK if self._in_last_plan else _IDLE_TICK

    def snapshot(self, keys: Iterable[str]) -> Snapshot:
        """Return the planner's input for these existing policies, as things are right now."""
        cluster, requests, settings = self._cluster, self._requests, self._settings
        describe = partial(
            database_of, restarts=requests.restarts(), why_no_room=self._room.why_none
        )
        policies = (self._policies.trackers[key] for key in keys)
        databases = tuple(filter(None, (describe(p, cluster, self._leadership) for p in policies)))
        named = {member.node for each in databases for member in each.members.values()}
        named |= {move.node for each in databases for move in each.drain_state.moves}
        named |= {tainted.node for each in databases for tainted in each.drain_state.tainted_nodes}
        named |= {disk.node for each in databases for disk in each.drain_state.released}
        requested, limits = requests.by_node(), LimitsNow(cluster, self._policies, self._clock())
        nodes = {
            name: replace(
                requests.describe(node, requested.get(name)),
                other_pods=self._other_pods.on(name),
                limits=limits.of(node),
            )
            for name in named
            if name and (node := cluster.nodes.get(name))
        }
        return Snapshot(
            nodes=nodes,
            databases=databases,
            timing=Timing(
                request_lifetime=settings.request_lifetime,
                drainer_quiet_period=settings.drainer_quiet_period,
                unguarded_pod_wait=settings.unguarded_pod_wait,
                restart_backoff=settings.restart_backoff,
            ),
            last_request_at=requests.last_drainer_request,
            max_copying_nodes=settings.max_copying_nodes,
            paused=annotations_of(cluster.own_namespace).paused,
            annotations=annotations_of(cluster.own_namespace),
        )

    def summary(self, key: str) -> PolicySummary:
        """Return what an existing policy's `status.outline` would say of its members right now."""
        view = self._policies.trackers[key].view()
        blank = blank_summary(view, self._clock(), self._settings.namespace)
        return next((summary_of(each, blank) for each in self.snapshot([key]).databases), blank)

    def _plan(self) -> None:
        now, trackers = self._clock(), self._policies.trackers
        self._invalidate_readings_on_takeover()
        if not self._cluster.unsynced:
            self._cluster.expire_annotations()
            for namespace in self._requests.sweep():
                for view in self._policies.views_in(namespace):
                    # Its pods may have request annotations that must now be removed.
                    trackers[view.key].mark_changed()
        snapshot, plan = self._decide(now)
        databases = {database.key: database for database in snapshot.databases}
        requested = self._requests.by_node()

        by_node = defaultdict(list)
        for key, policy in trackers.items():
            executor = self._executor_of(policy)
            if not (key in plan or key in self._in_last_plan or policy.changed or executor.is_due):
                continue
            view = policy.view()
            decision = plan.get(key) or Decision(
                view.drain_state, drain_active=bool(view.drain_state.moves)
            )
            decision = _as_dry_run(view, decision) if view.is_dry_run else decision
            not_synced = view.not_synced is not None
            result = PlanResult(
                planned_at=now,
                drain_state=decision.drain_state,
                member_decisions=tuple(
                    _with_failure(each, executor.failure) for each in decision.member_decisions
                ),
                nodes_to_taint=view.nodes_to_taint if not_synced else decision.nodes_to_taint,
            )
            policy.record_plan(result)
            if not not_synced:
                lapsed = now - self._settings.request_lifetime
                policy.members.forget_departed_pods(lapsed, requested)
            if policy.poller:
                policy.poller.set_demand(demand_of(decision, has_losses=bool(view.losses)))
                policy.poller.read_at(decision.settles_at)
            view = policy.view()
            if self._leadership.is_leader:
                self._narrators[key].record_events(view)
            policy.disruptions.update(view)
            for member_decision in result.member_decisions:
                by_node[member_decision.node].append(member_decision)
            version = policy.store.version
            executor.assign(Work(decision, databases.get(key), snapshot, version, not_synced))

        self._in_last_plan = set(plan)
        self._other_pods.want(_nodes_awaiting_other_pods(by_node))
        self._room.want(self._pods_seeking_room(plan))
        self._policies.record_pass(dict(by_node))

    def _invalidate_readings_on_takeover(self) -> None:
        """The last leader may have acted since our readings began."""
        epoch = self._leadership.epoch if self._leadership.is_leader else None
        if epoch not in (None, self._epoch):
            for policy in self._policies.trackers.values():
                policy.freshness.invalidate()
        self._epoch = epoch

    def _decide(self, now: float) -> tuple[Snapshot, Plan]:
        """Call the planner. A policy on which it crashes is held, and the others go on."""
        cluster, trackers = self._cluster, self._policies.trackers
        signalled = cluster.marked_since.keys() | self._requests.restarts().keys()
        keys = []
        for key, policy in trackers.items():
            policy.record_crash(None)
            if needs_planner(policy.view(), signalled, cluster.noticed_since):
                keys.append(key)
        try:
            snapshot = self.snapshot(keys)
            return snapshot, decide(snapshot, now=now)
        except Exception:
            has_culprit = False
            for key in keys:
                try:
                    decide(self.snapshot([key]), now=now)
                except Exception as error:
                    trackers[key].record_crash(error)
                    has_culprit = True
            if not has_culprit:
                raise
        snapshot = self.snapshot(keys)
        return snapshot, decide(snapshot, now=now)

    def _pods_seeking_room(self, plan: Plan) -> Iterator[Pod]:
        """Yield the pods that may leave only once another node is known to have room for them."""
        for key, decision in plan.items():
            pods = self._policies.trackers[key].view().pods if decision.seeks_room else {}
            yield from (pods[member] for member in decision.seeks_room if member in pods)

    def _executor_of(self, policy: PolicyTracker) -> Executor:
        key = policy.key
        if key not in self._executors:
            self._executors[key] = self._new_executor(policy)
            self._narrators[key] = HoldNarrator(self._cluster, self._clock, self._events)
            self._executor_tasks.start(key, self._executors[key].run)
        return self._executors[key]

    def _forget(self, key: str) -> None:
        self._executor_tasks.stop(key)
        self._executors.pop(key, None)
        self._narrators.pop(key, None)


def _nodes_awaiting_other_pods(by_node: Mapping[str, Sequence[MemberDecision]]) -> Iterator[str]:
    """Yield the nodes whose only holds depend on which other pods run there."""
    for node, decisions in by_node.items():
        reasons = [each.hold.reason for each in decisions if each.holds_node]
        if reasons and all(reason in _WAITS_ON_OTHER_PODS for reason in reasons):
            yield node


def _as_dry_run(view: PolicyView, decision: Decision) -> Decision:
    """Return the decision with its holds, and with none of its actions."""

    def reworded(each: MemberDecision) -> MemberDecision:
        if each.hold.reason.phase not in (Phase.PREPARING, Phase.RELEASING):
            return each
        cause = f"{each.member} would now leave by {each.strategy or 'a plain eviction'}"
        return replace(each, hold=Hold(Reason.OBSERVING, cause, warning=each.hold.warning))

    return Decision(
        view.drain_state,
        tuple(map(reworded, decision.member_decisions)),
        urgent=decision.urgent,
        needs_evidence=decision.needs_evidence,
        is_awaited=decision.is_awaited,
    )


def _with_failure(decision: MemberDecision, failure: Hold | None) -> MemberDecision:
    """Show the executor's failure, so that a failing step does not read as about to succeed."""
    reason = decision.hold.reason
    waits_on_us = (
        reason.phase in (Phase.PREPARING, Phase.RELEASING) or reason is Reason.STALE_READING
    )
    if failure and waits_on_us and reason is not Reason.TERMINATING:
        return replace(decision, hold=replace(failure, warning=decision.hold.warning))
    return decision
