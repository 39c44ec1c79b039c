"""Carries out one database's decisions, one at a time: store it first, then act."""

import asyncio
import random
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

import structlog

from nodeevictor.cluster.caches import annotations_of
from nodeevictor.daemon.disks.claims import discard
from nodeevictor.daemon.policy.eviction import evict, patch_pod
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.policy.poller import DatabasePoller
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.reporting.conditions import summarise
from nodeevictor.daemon.reporting.events import record_eviction_event, record_move_events
from nodeevictor.daemon.reporting.publication import PolicyStatusController
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube import objects
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError, NotFoundError
from nodeevictor.kube.fence import write_only_while
from nodeevictor.kube.resources import NAMESPACES, NODES
from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState, Move, PrepareState
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.plan import Decision
from nodeevictor.model.snapshot import Database, Node, Snapshot

log = structlog.get_logger()
_ACTION_TIMEOUT = 120.0
_LONGEST_BACKOFF = 15.0
_CACHE_CATCH_UP = 0.1
_RACES_IN_A_ROW = 6  # about 5 s of them: no longer a cache that trails


@dataclass(slots=True)
class Work:
    decision: Decision
    database: Database | None  # as the planner saw it; None if it had nothing to decide
    snapshot: Snapshot
    version: str  # of the policy: what the decision was based on, then what we last wrote
    not_synced: bool


class Executor:
    def __init__(self, services: Services, requests: EvictionRequests, guard: Guard):
        self.failure: Hold | None = None
        self._services = services
        self._requests = requests
        self._guard = guard
        self._publisher = PolicyStatusController(services, guard)
        self._job: Work | None = None
        self._missed_a_plan = False
        self._busy = False
        self._failures = 0
        self._epoch = 0  # the term in which the job was decided
        self._bell = Bell()

    @property
    def is_due(self) -> bool:
        """Whether it needs a decision although nothing has changed."""
        return self._publisher.is_due and self._services.leadership.is_leader and not self._busy

    def assign(self, job: Work) -> None:
        """A decision that comes while we are busy is dropped, and a new one asked for later."""
        if not self._services.leadership.is_leader:
            self.failure = None
            if self._job:
                self._job = self._guard.intended = None
            return
        if self._busy:
            self._missed_a_plan = True
            return
        self._job, self._guard.intended = job, job.decision.drain_state
        self._epoch = self._services.leadership.epoch
        if not self._is_routine(job):
            self._services.throttle.hurry(self)
        self._bell.ring()

    async def run(self) -> None:
        role = self._services.leadership
        write_only_while(lambda: role.is_leader and role.epoch == self._epoch)
        structlog.contextvars.bind_contextvars(policy=self._guard.key)
        while True:
            await self._bell.wait()
            if self._job is None:
                continue
            # Until its turn comes, a newer decision takes a job's place.
            async with self._services.throttle.take(self, urgent=not self._is_routine(self._job)):
                job, self._job = self._job, None
                if job is None:
                    continue
                self._busy, before = True, job.version
                pause = await self._attempt(job)
            self._guard.intended = None
            await asyncio.sleep(pause)
            self._busy = False
            if pause or self._missed_a_plan or job.version != before:
                self._missed_a_plan = False
                self._guard.changed = True
                self._services.replan.ring()

    def _is_routine(self, job: Work) -> bool:
        """It can do no more than report, and no lock depends on it."""
        guard, state = self._guard, self._guard.status_store.state
        is_idle = job.database is None and not (state.drain_active or state.budgets)
        return is_idle and guard.uses_webhook and guard.member_tracker.disks == state.disks

    async def _attempt(self, job: Work) -> float:
        """Returns how long to wait before the next."""
        try:
            await self._carry_out(job)
        except (ConflictError, NotFoundError) as error:
            log.debug("decision outdated", error=str(error))
            if self._failures >= _RACES_IN_A_ROW:
                self.failure = Hold(Reason.ACTION_FAILED, f"a step keeps being refused: {error}")
            return self._back_off(_CACHE_CATCH_UP)
        except (DriverError, KubeError, TimeoutError) as error:
            refused = isinstance(error, ApiError) and error.code == 429
            cause = str(error).rstrip(".") or f"the database did not act in {_ACTION_TIMEOUT:g} s"
            self.failure = Hold(Reason.BUDGET_EXHAUSTED if refused else Reason.ACTION_FAILED, cause)
            log.warning("action failed", error=cause)
        except Exception as error:
            self.failure = Hold(Reason.INTERNAL_ERROR, f"acting failed with {type(error).__name__}")
            log.exception("action crashed")
        else:
            self.failure, self._failures = None, 0
            return 0
        self._services.metrics.errors.labels("action").inc()
        self._guard.changed = True
        self._services.replan.ring()
        return self._back_off(0.5)

    def _back_off(self, first: float) -> float:
        self._failures += 1
        return min(_LONGEST_BACKOFF, first * 2.0 ** min(self._failures - 1, 10)) * random.uniform(
            0.7, 1
        )

    async def _carry_out(self, job: Work) -> None:
        guard, decision, poller = self._guard, job.decision, self._guard.poller
        if job.not_synced:
            await self._stand_by(job)
            return
        deleted = guard.status_store.policy.metadata.deletion_timestamp is not None
        always_tight = guard.config.spec.gate == "Budget" and not (deleted or guard.is_observing)
        tight = decision.drain_active or always_tight
        if tight:
            job.version = await guard.status_store.set_finalizer(job.version, present=True)
        await self._tidy_pods()

        for move in decision.evict:
            guard.member_tracker.departed(move.pod, move.pod_uid, move.node, self._services.clock())
        matched = guard.matched()
        budgets = guard.budgets.intended(matched, tight=tight)
        acts = bool(decision.finish or decision.prepare or decision.evict or decision.delete_pvcs)
        await self._store(job, decision.drain_state, budgets, force=acts)

        # The webhook is the first lock, so trouble with the second must not stop the drain.
        trouble: KubeError | None = None
        try:
            await guard.budgets.reconcile(matched, guard.selector, guard.selects, tight=tight)
        except KubeError as error:
            trouble = error
        # An exclusion cannot be undone, so starting one gets the same last look as an eviction.
        prepared = decision.prepare.moves if decision.prepare else ()
        starting = [move for move in prepared if move.prepare_state is PrepareState.STARTED]
        await self._confirm_signals(job.snapshot, [*starting, *decision.evict])
        if starting and not self._is_justified(job):
            raise ConflictError(409, "", "the reading is no longer fresh")
        has_evicted = poller and decision.evict and await self._evict(job, poller)
        has_discarded = await self._discard_claims(job)
        is_in_vain = (decision.evict or decision.delete_pvcs) and not (has_evicted or has_discarded)
        if is_in_vain:
            # Until a late watch catches up, each plan would ask for the same again at once.
            outdated = "the pod or claim is not as the daemon last saw it"
            trouble = trouble or ConflictError(409, "", outdated)
        if poller and decision.finish:
            try:
                await self._act(poller, poller.driver.finish(decision.finish, poller.members()))
            except (DriverError, KubeError):
                if not (job.database and job.database.is_gone):  # then nothing is left to clear
                    raise
            drain_state = decision.drain_state.with_prepare_state(
                decision.finish.moves, PrepareState.CLEARED
            )
            await self._store(job, drain_state, budgets)
        elif poller and decision.prepare:
            await self._act(poller, poller.driver.prepare(decision.prepare, poller.members()))
            drain_state = decision.drain_state.with_prepare_state(
                decision.prepare.moves, PrepareState.DONE
            )
            await self._store(job, drain_state, budgets)
        if trouble:
            raise trouble
        if not tight:
            job.version = await guard.status_store.set_finalizer(job.version, present=False)

    async def _stand_by(self, job: Work) -> None:
        """With part of the picture missing, we only do what cannot loosen the guard."""
        guard, drain_active = self._guard, job.decision.drain_active
        if self._services.cluster.unsynced:
            return
        await self._tidy_pods()
        in_view = guard.poller is None or not guard.poller.unsynced
        if drain_active or (in_view and guard.status_store.damage):
            job.version = await guard.status_store.set_finalizer(job.version, present=drain_active)
        await self._store(job, job.decision.drain_state, guard.status_store.state.budgets)

    async def _store(
        self, job: Work, drain_state: DrainState, budgets: tuple[str, ...], *, force: bool = False
    ) -> None:
        guard, role = self._guard, self._services.leadership
        if guard.status_store.state.epoch > role.epoch:
            raise ConflictError(409, "", "another replica leads")
        before, guard.intended = guard.status_store.state.drain_state, drain_state
        policy_summary = self._publisher.summary(drain_state)
        summary = summarise(
            guard, drain_state, guard.matched(), self._services.clock(), policy_summary
        )
        drain_active = job.decision.drain_active or (
            job.not_synced and guard.status_store.state.drain_active
        )
        state = guard.state_with(
            drain_state, budgets, drain_active=drain_active, not_synced=job.not_synced
        )
        job.version = await guard.status_store.write(job.version, state, summary, force=force)
        record_move_events(
            self._services,
            guard.status_store.subject,
            before,
            drain_state,
            guard.disruptions.forced,
        )

    async def _tidy_pods(self) -> None:
        """Clears what a crash or a lapse left. The write also voids an eviction still in flight."""
        for pod in self._guard.pods().values():
            meta, stale = pod.metadata, {}
            if names.RELEASED in meta.labels:
                stale["labels"] = {names.RELEASED: None}
            key = (meta.namespace, meta.name)
            if names.REQUESTED in meta.annotations and not self._requests.is_live(key, meta.uid):
                stale["annotations"] = {names.REQUESTED: None}
            if stale:
                await patch_pod(self._services.kube, *key, meta.uid, stale)

    async def _act(self, poller: DatabasePoller, action: Awaitable[object]) -> None:
        self._guard.acting = True
        try:
            async with asyncio.timeout(_ACTION_TIMEOUT):
                await action
        finally:
            self._guard.acting = False
            poller.evicting = frozenset()
            poller.disrupt()

    def _is_justified(self, job: Work) -> bool:
        database, poller = job.database, self._guard.poller
        if database is None or database.observation is None or poller is None:
            return False
        taken_at = database.observation.taken_at
        fresh = self._services.clock() - taken_at <= database.traits.max_reading_age
        return fresh and poller.disrupted_at < taken_at

    async def _discard_claims(self, job: Work) -> bool:
        services, guard, has_deleted = self._services, self._guard, False
        if not job.decision.delete_pvcs or job.database is None:
            return False
        await self._confirm_pause(job.snapshot)
        for member in (job.database.members[name] for name in job.decision.delete_pvcs):
            for claim in await discard(
                services, guard.namespace, member, lambda: self._is_justified(job)
            ):
                message = f"deleted the claim {claim}, so that {member.pod} starts afresh elsewhere"
                services.events.emit("ClaimDeleted", message, guard.status_store.subject)
                has_deleted = True
        return has_deleted

    async def _evict(self, job: Work, poller: DatabasePoller) -> bool:
        services, guard, moves = self._services, self._guard, job.decision.evict
        evicted = []

        async def evict_one(move: Move) -> None:
            if await evict(
                services, guard.namespace, move, lambda: move.forced or self._is_justified(job)
            ):
                evicted.append(move)
                record_eviction_event(
                    services, guard.status_store.subject, move, job.snapshot.nodes[move.node]
                )

        async def evict_all() -> None:
            outcomes = await asyncio.gather(*map(evict_one, moves), return_exceptions=True)
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome

        poller.evicting = frozenset(move.pod_uid for move in moves)
        await self._act(poller, evict_all())
        return bool(evicted)

    async def _confirm_signals(self, snapshot: Snapshot, moves: Sequence[Move]) -> None:
        """A cordon, an uncordon or a pause that our caches do not show yet voids the decision."""
        kube = self._services.kube
        planned = [snapshot.nodes[name] for name in snapshot.nodes.keys() & {m.node for m in moves}]
        if not planned:
            return
        await self._confirm_pause(snapshot)
        paths = (NODES.path(name=node.name) for node in planned)
        live = await asyncio.gather(*(kube.get(path, objects.Node) for path in paths))
        for was, node in zip(planned, live, strict=True):
            if _signals(self._requests.describe(node)) != _signals(was):
                raise ConflictError(409, "", f"node {was.name} has changed")

    async def _confirm_pause(self, snapshot: Snapshot) -> None:
        path = NAMESPACES.path(name=self._services.settings.namespace)
        if (
            annotations_of(await self._services.kube.find(path, objects.Named)).paused
            != snapshot.paused
        ):
            raise ConflictError(409, "", "the pause has changed")


def _signals(node: Node) -> tuple[object, ...]:
    taints = () if node.is_marked else node.taints  # a restarted pod must get back past them
    return node.uid, node.is_marked, node.voluntary, node.takes_pods, node.annotations, taints
