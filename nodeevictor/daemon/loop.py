"""The loop: builds a snapshot, calls the planner, and hands each decision to its actor."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from nodeevictor.cluster.caches import NodeChange, annotations_of
from nodeevictor.daemon.nodes.other_pods import OtherPodsLister
from nodeevictor.daemon.nodes.room import RoomFinder
from nodeevictor.daemon.policy.executor import Executor, Work
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.reporting.events import HoldNarrator
from nodeevictor.daemon.services import Services
from nodeevictor.kube import objects
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.plan import Decision, MemberDecision, Plan
from nodeevictor.model.snapshot import Node, Snapshot, Timing
from nodeevictor.planner.decide import decide
from nodeevictor.telemetry.events import ObjectReference

log = structlog.get_logger()
_BUSY_TICK = 1.0
_IDLE_TICK = 15.0
_SHORTEST_GAP = 0.01
_WAITS_ON_OCCUPANTS = (Reason.CHECKING, Reason.UNGUARDED_PODS, Reason.SHARED_NODE)


@dataclass(frozen=True, slots=True)
class _Post:
    guard: Guard
    executor: Executor
    narrator: HoldNarrator
    tasks: tuple[asyncio.Task[None], ...]


class Loop:
    def __init__(self, services: Services, requests: EvictionRequests):
        self.decisions_by_node: dict[str, list[MemberDecision]] = {}
        self.last_pass_at = services.clock()
        self.after_pass: list[Callable[[], None]] = []
        self._services = services
        self._requests = requests
        requests.changed.subscribe(services.replan.ring)
        self._posts: dict[str, _Post] = {}
        self._by_namespace: dict[str, list[Guard]] = {}
        self._zone_labels: set[str] = set()
        self._other_pods = OtherPodsLister(services, self.guard_of)
        self._room = RoomFinder(services)
        self._concerned: set[str] = set()
        self._term: int | None = None  # our epoch at the last pass, if we led

    def guards(self) -> list[Guard]:
        return [post.guard for post in self._posts.values()]

    def guards_in(self, namespace: str) -> Sequence[Guard]:
        """The oldest first."""
        return self._by_namespace.get(namespace, ())

    def guard_of(self, pod: objects.Pod) -> Guard | None:
        guards = self.guards_in(pod.metadata.namespace)
        return next((guard for guard in guards if guard.selects(pod)), None)

    def describe(self, name: str) -> Node | None:
        return self._requests.node_named(name)

    def snapshot(self, guards: Iterable[Guard]) -> Snapshot:
        cluster, settings = self._services.cluster, self._services.settings
        restarts, requested = self._requests.restarts(), self._requests.by_node()
        databases = tuple(filter(None, (g.view(restarts, self._room.why_none) for g in guards)))
        named = {member.node for each in databases for member in each.members.values()}
        named |= {move.node for each in databases for move in each.drain_state.moves}
        named |= {closed.node for each in databases for closed in each.drain_state.tainted_nodes}
        named |= {disk.node for each in databases for disk in each.drain_state.released}
        nodes = {
            name: replace(
                self._requests.describe(node, requested.get(name)),
                other_pods=self._other_pods.on(name),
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
            last_request_at=self._requests.last_drainer_request,
            paused=annotations_of(cluster.own_namespace).paused,
        )

    async def run(self) -> None:
        services = self._services
        async with asyncio.TaskGroup() as self._tasks:
            changes = services.cluster.changes
            changes.synced.subscribe(self._cluster_changed)
            changes.node.subscribe(self._node_changed)
            changes.node_changed.subscribe(self._replace_members)
            changes.volume.subscribe(self._volume_changed)
            changes.claim.subscribe(self._invalidate)
            changes.policy.subscribe(self._policy_changed)
            changes.budget.subscribe(self._invalidate)
            changes.anchor.subscribe(self._anchor_changed)
            for watch in services.cluster.watches:
                self._tasks.create_task(watch.run())
            for part in (self._other_pods, self._room, services.cluster.node_claims):
                self._tasks.create_task(part.run())
            while True:
                await services.replan.wait(_BUSY_TICK if self._concerned else _IDLE_TICK)
                try:
                    self._plan()
                    self.last_pass_at = services.clock()
                except Exception:  # the webhook must go on holding; /healthz tells if this lasts
                    log.exception("planning crashed")
                    services.metrics.errors.labels("planning").inc()
                await asyncio.sleep(_SHORTEST_GAP)

    def _plan(self) -> None:
        services, now = self._services, self._services.clock()
        self._take_over()
        if not services.cluster.unsynced:
            services.cluster.expire_annotations()
            for namespace in self._requests.sweep():
                for guard in self.guards_in(namespace):
                    guard.changed = True  # its pods may bear notes that must now go
        snapshot, plan = self._decide(now)
        databases = {database.key: database for database in snapshot.databases}
        requested = self._requests.by_node()

        by_node = defaultdict(list)
        for key, post in self._posts.items():
            guard = post.guard
            if not (key in plan or key in self._concerned or guard.changed or post.executor.is_due):
                continue
            guard.changed = False
            decision = plan.get(key) or Decision(
                guard.drain_state, drain_active=bool(guard.drain_state.moves)
            )
            decision = _as_dry_run(guard, decision) if guard.is_dry_run else decision
            not_synced = guard.not_synced is not None
            if not not_synced:
                lapsed = now - services.settings.request_lifetime
                guard.member_tracker.forget_departed_pods(lapsed, requested)
            if guard.poller:
                guard.poller.set_urgent(decision.urgent)
            guard.member_decisions = tuple(
                _with_failure(v, post.executor.failure) for v in decision.member_decisions
            )
            guard.planned = now, decision.drain_state
            guard.nodes_to_taint = guard.nodes_to_taint if not_synced else decision.nodes_to_taint
            if services.leadership.is_leader:
                post.narrator.record_events(guard.member_decisions)
                post.narrator.warn(guard.stranded, guard.warnings)
            guard.disruptions.review()
            for member_decision in guard.member_decisions:
                by_node[member_decision.node].append(member_decision)
            version = guard.status_store.version
            post.executor.assign(Work(decision, databases.get(key), snapshot, version, not_synced))

        self._concerned = set(plan)
        self.decisions_by_node = dict(by_node)
        self._other_pods.want(
            node
            for node, member_decisions in by_node.items()
            if all(
                v.hold.reason in _WAITS_ON_OCCUPANTS or not v.holds_node for v in member_decisions
            )
            and any(v.holds_node for v in member_decisions)
        )
        self._room.want(self._travellers(plan))
        for listener in self.after_pass:
            listener()

    def _take_over(self) -> None:
        leadership = self._services.leadership
        term = leadership.epoch if leadership.is_leader else None
        for guard in self.guards() if term not in (None, self._term) else ():
            if guard.poller:
                guard.poller.disrupt()  # the last leader may have acted since our reading
        self._term = term

    def _travellers(self, plan: Plan) -> Iterator[objects.Pod]:
        """The pods that may leave only once another node is known to take them."""
        for key, decision in plan.items():
            pods = self._posts[key].guard.pods() if decision.seeks_room else {}
            yield from (pods[member] for member in decision.seeks_room if member in pods)

    def _anchor_changed(self, pod: objects.Pod | None) -> None:
        if pod:
            self._requests.adopt(pod)
        self._services.replan.ring()

    def _decide(self, now: float) -> tuple[Snapshot, Plan]:
        """A policy that breaks the planning is held, and the others go on."""
        cluster = self._services.cluster
        signalled = cluster.marked_since.keys() | self._requests.restarts().keys()
        concerned = []
        for guard in self.guards():
            guard.crash = None
            try:
                if _is_concerned(guard, signalled, cluster.noticed_since):
                    concerned.append(guard)
            except Exception as error:
                self._contain_crash(guard, error)
        try:
            snapshot = self.snapshot(concerned)
            return snapshot, decide(snapshot, now=now)
        except Exception:
            for guard in concerned:
                try:
                    decide(self.snapshot([guard]), now=now)
                except Exception as error:
                    self._contain_crash(guard, error)
            if not any(guard.crash for guard in concerned):
                raise
        snapshot = self.snapshot(concerned)
        return snapshot, decide(snapshot, now=now)

    def _contain_crash(self, guard: Guard, error: Exception) -> None:
        log.exception("planning crashed", policy=guard.key)
        self._services.metrics.errors.labels("planning").inc()
        guard.crash = Hold(Reason.INTERNAL_ERROR, f"planning failed with {type(error).__name__}")

    def _invalidate(self, namespace: str | None) -> None:
        for guard in self.guards() if namespace is None else self.guards_in(namespace):
            guard.invalidate()
        self._services.replan.ring()

    def _replace_members(self, change: NodeChange) -> None:
        # Most changes are of some label that only a member in search of its disk could care for.
        is_minor = not (
            change.is_material or change.concerns_all or change.labels & self._zone_labels
        )
        for post in self._posts.values():
            if not is_minor or post.guard.member_tracker.is_searching:
                post.guard.note_node(change)
        if change.is_material:
            self._services.replan.ring()

    def _volume_changed(self, name: str) -> None:
        for guard in self.guards():
            if name in guard.member_tracker.volumes:
                guard.invalidate()

    def _cluster_changed(self) -> None:
        if namespace := self._services.cluster.own_namespace:
            self._warn_of_annotations("Namespace", namespace)
        self._invalidate(None)

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        cluster = self._services.cluster
        if old:
            name, was = old.metadata.name, cluster.signals(old)
            replaced = new is None or new.metadata.uid != old.metadata.uid
            for guard in self.guards() if replaced else ():
                guard.node_gone(name)
            if was.is_drained and (replaced or name not in cluster.drained):
                self._requests.withdraw(old)
            elif new and new.boot_id != old.boot_id:
                self._requests.end_attempts(name)  # the drain that they belonged to is over
        if new:
            self._warn_of_annotations("Node", new)
        if (
            new
            and (why := cluster.signals(new).annotations.force_release)
            and why != annotations_of(old).force_release
        ):
            message = f"a drain of this node releases its members with no evidence: {why}"
            subject = self._services.node_subject(new.metadata.name)
            self._services.events.emit("ForceReleaseSet", message, subject, warning=True)

    def _policy_changed(self, old: objects.Policy | None, new: objects.Policy | None) -> None:
        meta = (new or old).metadata  # type: ignore[union-attr]
        key = f"{meta.namespace}/{meta.name}"
        post = self._posts.get(key)
        if post and (new is None or post.guard.status_store.subject.uid != meta.uid):
            for task in self._posts.pop(key).tasks:
                task.cancel()
            post = None
        if new and post:
            post.guard.adopt(new)
        elif new:
            guard = Guard(self._services, self._requests, new)
            executor = Executor(self._services, self._requests, guard)
            narrator = HoldNarrator(self._services, guard.status_store.subject)
            tasks = (self._tasks.create_task(guard.run()), self._tasks.create_task(executor.run()))
            self._posts[key] = _Post(guard, executor, narrator, tasks)
        if new:
            self._warn_of_annotations("DrainPolicy", new)

        self._zone_labels = {guard.config.spec.zone_label for guard in self.guards()}
        guards = [guard for guard in self.guards() if guard.namespace == meta.namespace]
        guards.sort(key=lambda guard: guard.creation_order)
        for rank, guard in enumerate(guards):
            guard.older_policies, guard.juniors = guards[:rank], guards[rank + 1 :]
        self._by_namespace[meta.namespace] = guards
        if not guards:
            del self._by_namespace[meta.namespace]
        self._invalidate(meta.namespace)

    def _warn_of_annotations(self, kind: str, subject: objects.Named) -> None:
        meta = subject.metadata
        for warning in annotations_of(subject).warnings:
            about = ObjectReference(kind, meta.name, meta.uid, meta.namespace)
            self._services.events.emit("UnreadableAnnotation", warning, about, warning=True)


def _is_concerned(guard: Guard, signalled: set[str], noticed: Collection[str]) -> bool:
    """`signalled` has the names of marked nodes, and the UIDs of pods to restart."""
    drain_state, spec = guard.drain_state, guard.config.spec
    if drain_state.moves or drain_state.freed or drain_state.tainted_nodes or drain_state.released:
        return True
    if any(
        (member := guard.members().get(m.member)) and member.ready
        for m in drain_state.completed_exclusions
    ):
        return True
    noticed = noticed if spec.start_on_notice else ()
    if not (signalled or noticed or spec.delete_claims or spec.volumes):
        return False
    return any(
        member.node in signalled
        or member.pod_uid in signalled
        or member.node in noticed
        or (member.stranded and (spec.delete_claims or member.disposable_claims))
        for member in guard.members().values()
    )


def _as_dry_run(guard: Guard, decision: Decision) -> Decision:
    """Keeps the verdicts of an observing policy, and drops all that would be done."""

    def reworded(member_decision: MemberDecision) -> MemberDecision:
        if member_decision.hold.reason.phase not in (Phase.PREPARING, Phase.RELEASING):
            return member_decision
        cause = (
            f"{member_decision.member} would now leave by "
            f"{member_decision.strategy or 'a plain eviction'}"
        )
        return replace(
            member_decision,
            hold=Hold(Reason.OBSERVING, cause, warning=member_decision.hold.warning),
        )

    return Decision(
        guard.drain_state, tuple(map(reworded, decision.member_decisions)), urgent=decision.urgent
    )


def _with_failure(member_decision: MemberDecision, failure: Hold | None) -> MemberDecision:
    """A step that keeps failing must not read as one that is about to succeed."""
    reason = member_decision.hold.reason
    waits_on_us = (
        reason.phase in (Phase.PREPARING, Phase.RELEASING) or reason is Reason.STALE_READING
    )
    if failure and waits_on_us and reason is not Reason.TERMINATING:
        return replace(member_decision, hold=replace(failure, warning=member_decision.hold.warning))
    return member_decision
