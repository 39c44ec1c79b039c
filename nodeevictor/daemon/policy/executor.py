"""Carries out one database's decisions, one at a time: store it first, then act."""

import asyncio
import random
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

import structlog

from nodeevictor.cluster.caches import controls_of
from nodeevictor.daemon.disks.claims import discard
from nodeevictor.daemon.policy.eviction import evict, patch_pod
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.policy.poller import Observer
from nodeevictor.daemon.reporting.conditions import summarise
from nodeevictor.daemon.reporting.events import narrate_eviction, narrate_progress
from nodeevictor.daemon.reporting.publication import Publisher
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.webhook.requests import Requests
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube import objects
from nodeevictor.kube.errors import ApiError, ConflictError, KubeError, NotFoundError
from nodeevictor.kube.fence import write_only_while
from nodeevictor.kube.resources import NAMESPACES, NODES
from nodeevictor.model import names
from nodeevictor.model.drain_state import Move, Progress, Setup
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.plan import Decision
from nodeevictor.model.snapshot import Database, Node, Snapshot

log = structlog.get_logger()
_ACTION_TIMEOUT = 120.0
_LONGEST_BACKOFF = 15.0
_CACHE_CATCH_UP = 0.1
_RACES_IN_A_ROW = 6  # about 5 s of them: no longer a cache that trails


@dataclass(slots=True)
class Job:
    decision: Decision
    database: Database | None  # as the planner saw it; None if it had nothing to decide
    snapshot: Snapshot
    version: str  # of the policy: what the decision was based on, then what we last wrote
    blind: bool


class Actor:
    def __init__(self, services: Services, requests: Requests, guard: Guard):
        self.failure: Hold | None = None
        self._services = services
        self._requests = requests
        self._guard = guard
        self._publisher = Publisher(services, guard)
        self._job: Job | None = None
        self._missed_a_plan = False
        self._busy = False
        self._failures = 0
        self._epoch = 0  # the term in which the job was decided
        self._bell = Bell()

    @property
    def is_due(self) -> bool:
        """Whether it needs a decision although nothing has changed."""
        return self._publisher.is_due and self._services.role.is_leader and not self._busy

    def assign(self, job: Job) -> None:
        """A decision that comes while we are busy is dropped, and a new one asked for later."""
        if not self._services.role.is_leader:
            self.failure = None
            if self._job:
                self._job = self._guard.intended = None
            return
        if self._busy:
            self._missed_a_plan = True
            return
        self._job, self._guard.intended = job, job.decision.progress
        self._epoch = self._services.role.epoch
        if not self._is_routine(job):
            self._services.throttle.hurry(self)
        self._bell.ring()

    async def run(self) -> None:
        role = self._services.role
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

    def _is_routine(self, job: Job) -> bool:
        """It can do no more than report, and no lock depends on it."""
        guard, state = self._guard, self._guard.record.state
        is_idle = job.database is None and not (state.engaged or state.budgets)
        return is_idle and guard.uses_webhook and guard.placements.disks == state.disks

    async def _attempt(self, job: Job) -> float:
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

    async def _carry_out(self, job: Job) -> None:
        guard, decision, observer = self._guard, job.decision, self._guard.observer
        if job.blind:
            await self._stand_by(job)
            return
        deleted = guard.record.policy.metadata.deletion_timestamp is not None
        always_tight = guard.terms.spec.gate == "Budget" and not (deleted or guard.is_observing)
        tight = decision.engaged or always_tight
        if tight:
            job.version = await guard.record.set_finalizer(job.version, present=True)
        await self._tidy_pods()

        for move in decision.evict:
            guard.placements.departed(move.pod, move.pod_uid, move.node, self._services.clock())
        coverage = guard.coverage()
        budgets = guard.budgets.intended(coverage, tight=tight)
        acts = bool(decision.finish or decision.prepare or decision.evict or decision.discard)
        await self._store(job, decision.progress, budgets, force=acts)

        # The webhook is the first lock, so trouble with the second must not stop the drain.
        trouble: KubeError | None = None
        try:
            await guard.budgets.reconcile(coverage, guard.selector, guard.claims, tight=tight)
        except KubeError as error:
            trouble = error
        # An exclusion cannot be undone, so starting one gets the same last look as an eviction.
        prepared = decision.prepare.moves if decision.prepare else ()
        starting = [move for move in prepared if move.setup is Setup.STARTED]
        await self._confirm_signals(job.snapshot, [*starting, *decision.evict])
        if starting and not self._is_justified(job):
            raise ConflictError(409, "", "the reading is no longer fresh")
        has_evicted = observer and decision.evict and await self._evict(job, observer)
        has_discarded = await self._discard_claims(job)
        is_in_vain = (decision.evict or decision.discard) and not (has_evicted or has_discarded)
        if is_in_vain:
            # Until a late watch catches up, each plan would ask for the same again at once.
            outdated = "the pod or claim is not as the daemon last saw it"
            trouble = trouble or ConflictError(409, "", outdated)
        if observer and decision.finish:
            try:
                await self._act(
                    observer, observer.driver.finish(decision.finish, observer.roster())
                )
            except (DriverError, KubeError):
                if not (job.database and job.database.is_gone):  # then nothing is left to clear
                    raise
            progress = decision.progress.with_setup(decision.finish.moves, Setup.LIFTED)
            await self._store(job, progress, budgets)
        elif observer and decision.prepare:
            await self._act(observer, observer.driver.prepare(decision.prepare, observer.roster()))
            progress = decision.progress.with_setup(decision.prepare.moves, Setup.DONE)
            await self._store(job, progress, budgets)
        if trouble:
            raise trouble
        if not tight:
            job.version = await guard.record.set_finalizer(job.version, present=False)

    async def _stand_by(self, job: Job) -> None:
        """With part of the picture missing, we only do what cannot loosen the guard."""
        guard, engaged = self._guard, job.decision.engaged
        if self._services.cluster.unsynced:
            return
        await self._tidy_pods()
        in_view = guard.observer is None or not guard.observer.unsynced
        if engaged or (in_view and guard.record.damage):
            job.version = await guard.record.set_finalizer(job.version, present=engaged)
        await self._store(job, job.decision.progress, guard.record.state.budgets)

    async def _store(
        self, job: Job, progress: Progress, budgets: tuple[str, ...], *, force: bool = False
    ) -> None:
        guard, role = self._guard, self._services.role
        if guard.record.state.epoch > role.epoch:
            raise ConflictError(409, "", "another replica leads")
        before, guard.intended = guard.record.state.progress, progress
        outline = self._publisher.outline(progress)
        summary = summarise(guard, progress, guard.coverage(), self._services.clock(), outline)
        engaged = job.decision.engaged or (job.blind and guard.record.state.engaged)
        state = guard.state_with(progress, budgets, engaged=engaged, blind=job.blind)
        job.version = await guard.record.write(job.version, state, summary, force=force)
        narrate_progress(
            self._services, guard.record.subject, before, progress, guard.incidents.forced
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

    async def _act(self, observer: Observer, action: Awaitable[object]) -> None:
        self._guard.acting = True
        try:
            async with asyncio.timeout(_ACTION_TIMEOUT):
                await action
        finally:
            self._guard.acting = False
            observer.evicting = frozenset()
            observer.disrupt()

    def _is_justified(self, job: Job) -> bool:
        database, observer = job.database, self._guard.observer
        if database is None or database.reading is None or observer is None:
            return False
        taken_at = database.reading.taken_at
        fresh = self._services.clock() - taken_at <= database.traits.max_reading_age
        return fresh and observer.disrupted_at < taken_at

    async def _discard_claims(self, job: Job) -> bool:
        services, guard, has_deleted = self._services, self._guard, False
        if not job.decision.discard or job.database is None:
            return False
        await self._confirm_pause(job.snapshot)
        for member in (job.database.members[name] for name in job.decision.discard):
            for claim in await discard(
                services, guard.namespace, member, lambda: self._is_justified(job)
            ):
                message = f"deleted the claim {claim}, so that {member.pod} starts afresh elsewhere"
                services.events.emit("ClaimDeleted", message, guard.record.subject)
                has_deleted = True
        return has_deleted

    async def _evict(self, job: Job, observer: Observer) -> bool:
        services, guard, moves = self._services, self._guard, job.decision.evict
        evicted = []

        async def evict_one(move: Move) -> None:
            if await evict(
                services, guard.namespace, move, lambda: move.forced or self._is_justified(job)
            ):
                evicted.append(move)
                narrate_eviction(
                    services, guard.record.subject, move, job.snapshot.nodes[move.node]
                )

        async def evict_all() -> None:
            outcomes = await asyncio.gather(*map(evict_one, moves), return_exceptions=True)
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome

        observer.evicting = frozenset(move.pod_uid for move in moves)
        await self._act(observer, evict_all())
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
            controls_of(await self._services.kube.find(path, objects.Named)).paused
            != snapshot.paused
        ):
            raise ConflictError(409, "", "the pause has changed")


def _signals(node: Node) -> tuple[object, ...]:
    taints = () if node.is_marked else node.taints  # a restarted pod must get back past them
    return node.uid, node.is_marked, node.voluntary, node.takes_pods, node.controls, taints
