"""One policy: what it guards, and how that looks to the planner."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from nodeevictor.cluster import fit
from nodeevictor.cluster.caches import NodeChange, controls_of
from nodeevictor.cluster.storage import unknown_volume
from nodeevictor.daemon.budgets.manager import BudgetKeeper, Coverage
from nodeevictor.daemon.disks.unattached_disks import Disks
from nodeevictor.daemon.policy.config import Problem, Terms, read_terms
from nodeevictor.daemon.policy.disruptions import Incidents, toleration_warning
from nodeevictor.daemon.policy.members import Placements
from nodeevictor.daemon.policy.poller import Observer
from nodeevictor.daemon.policy.status_store import Record
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.webhook.requests import Requests
from nodeevictor.kube.objects import Pod, Policy
from nodeevictor.model.drain_state import Progress, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.plan import Verdict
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
    def __init__(self, services: Services, requests: Requests, policy: Policy):
        self.record = Record(services.kube, policy)
        self.key, self.namespace = self.record.key, self.record.namespace
        state = self.record.state
        self.placements = Placements(
            services.cluster, self.namespace, state.disks, state.departures
        )
        self.budgets = BudgetKeeper(services, self.record.subject, self.invalidate)
        self.disks = Disks(services, self)
        self.incidents = Incidents(services, self)
        self.closing: frozenset[str] = frozenset()  # nodes that the last plan wants our taint on
        self.observer: Observer | None = None
        self.elders: Sequence[
            Guard
        ] = ()  # older policies of the namespace, which keep a shared pod
        self.juniors: Sequence[Guard] = ()  # the younger ones
        self.verdicts: tuple[Verdict, ...] = ()
        self.planned: tuple[float, Progress] | None = None  # the last decision, and its time
        self.crash: Hold | None = None  # planning failed on this policy in the last pass
        self.intended: Progress | None = None  # decided, and being stored
        self.acting = False  # the database is being changed, so no reading describes it
        self.probe_failure: str | None = None  # None until probed, empty once the probe passed
        self.missing_rights = ""  # a clause that names the grant that this namespace lacks
        self.changed = True  # since the last plan
        self._services = services
        self._requests = requests
        self._members: dict[str, Member] | None = None
        self._last_members: dict[str, Member] = {}  # as before the change that is being handled
        self._pods: dict[str, Pod] = {}  # this and the next two are worked out with the members
        self._size = 0
        self._overlap = ""
        self._unknown_volume = ""
        self._elders_were: list[object] = []  # when the overlap was last looked for
        self._driver_changed = Bell()
        self.terms = self._read_terms(None)
        self._observe()
        self._remember_requests()

    @property
    def seniority(self) -> tuple[str, str]:
        return self.record.policy.metadata.creation_timestamp, self.record.name

    @property
    def progress(self) -> Progress:
        return self.record.state.progress if self.intended is None else self.intended

    @property
    def reading(self) -> Reading | None:
        return self.observer.reading if self.observer else None

    @property
    def selector(self) -> Selector | None:
        return self.observer.scope.selector if self.observer and self.observer.scope else None

    @property
    def in_own_namespace(self) -> bool:
        return self.namespace == self._services.settings.namespace

    @property
    def uses_webhook(self) -> bool:
        # A gate on the daemon's own pods could never be opened while the daemon is down.
        has_pods = self.terms.driver is not None and not self.in_own_namespace
        return has_pods and self.terms.spec.gate == "Webhook"

    @property
    def is_observing(self) -> bool:
        """The daemon has stood down, and this policy has no drain to finish: it holds nothing."""
        role, state = self._services.role, self.record.state
        if not role.standing_down:
            return False
        never_guarded = state.counter == 0 and not self.record.damage
        return role.forced or (role.lets_go and (state.observing or never_guarded))

    @property
    def is_rehearsing(self) -> bool:
        """Its plans are only for show."""
        progress = self.progress
        return self.is_observing and not (progress.moves or progress.closed or progress.freed)

    @property
    def stranded(self) -> Hold | None:
        remedy = self.observer.driver.traits.stranded_remedy if self.observer else ""
        members = (member for member in self.members().values() if member.stranded)
        return next((Hold(Reason.STRANDED_CLAIM, each.stranding, remedy) for each in members), None)

    @property
    def warnings(self) -> list[str]:
        table = self._services.cluster.drainers
        specs = {pod.spec.tolerations: pod.spec for pod in self.pods().values()}
        return sorted({toleration_warning(spec, table) for spec in specs.values()} - {""})

    @property
    def problem(self) -> Problem | None:
        if self.record.damage:
            return Problem("UnreadableState", self.record.damage)
        if self.in_own_namespace:
            return Problem("OwnNamespace", "the daemon's own namespace is never guarded")
        if self.terms.problem:
            return self.terms.problem
        if self.missing_rights:
            return Problem("MissingRights", self.missing_rights)
        if self.observer and self.observer.absence:
            return Problem("NotFound", self.observer.absence)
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
    def blind(self) -> Hold | None:
        if self.record.damage or self.in_own_namespace or (self.missing_rights and self._unsynced):
            return self.invalid
        return Hold(Reason.NOT_SYNCED, cause) if (cause := self._unsynced) else self.crash

    @property
    def _unsynced(self) -> str:
        return self._services.cluster.unsynced or (self.observer.unsynced if self.observer else "")

    def adopt(self, policy: Policy) -> None:
        self.record.adopt(policy)
        if not self._services.role.is_leader:  # the leader may have seen what we have missed
            state, placements = self.record.state, self.placements
            placements.departures = state.departures | placements.departures
            placements.disks = state.disks | placements.disks
            self._remember_requests()
        before, self.terms = self.terms, self._read_terms(self.terms)
        if (before.name_prefixes, before.spec.gate) != (
            self.terms.name_prefixes,
            self.terms.spec.gate,
        ):
            self.probe_failure = None  # the last probe vouched for other pods
        if self.terms.driver is not (self.observer.driver if self.observer else None):
            self._observe()
        self.invalidate()

    def invalidate(self) -> None:
        self._members, self.changed = None, True
        self._services.replan.ring()

    def note_node(self, change: NodeChange) -> None:
        """Places the members again only if this node can have a bearing on them."""
        placements, name = self.placements, change.name
        if change.concerns_all or (
            placements.is_searching and (change.is_material or change.labels)
        ):
            self.invalidate()
        elif name in placements.nodes:
            if change.is_material or self.terms.spec.zone_label in change.labels:
                self.invalidate()
        elif change.is_material and self.observer:
            weighs_capacity = Strategy.EXCLUSION in self.observer.driver.traits.strategies
            self.changed |= weighs_capacity or bool(placements.departures)

    def claims(self, pod: Pod) -> bool:
        observer = self.observer
        if observer and observer.scope and observer.scope.includes(pod):
            return True
        if observer and observer.scope and observer.scope.rules_out(pod):
            return False
        # Once a survey has found members, the other guesses as to their labels are void.
        return self.terms.presumes(pod) and not (observer and observer.pods())

    def repeats(self, other: "Guard") -> bool:
        """Whether this policy would hold nothing that the other one releases."""
        is_paused = controls_of(self.record.policy).paused
        return self.terms.spec == other.terms.spec and not (is_paused or self.terms.problem)

    def pods(self) -> Mapping[str, Pod]:
        """By member."""
        self.members()
        return self._pods

    def members(self) -> Mapping[str, Member]:
        if self._members is None:
            self._members = self._last_members = self._place_members()
        return self._members

    def verdict_on(self, member: Member) -> Verdict | None:
        return next(
            (v for v in self.verdicts if (v.member, v.node) == (member.id, member.node)), None
        )

    def describe(self, name: str) -> Node | None:
        return self._requests.node_named(name)

    def open_zones(self, progress: Progress) -> list[str]:
        """Those that we opened, and those that a failure or someone's DELETE did."""
        return sorted({*progress.open_zones, *self.incidents.open_zones()})

    def node_gone(self, name: str) -> None:
        members = self._last_members.values()
        held = [m for m in members if m.node == name and (m.scheduled or not m.former)]
        self.incidents.node_gone(name, held)

    def member_named(self, pod: str) -> Member | None:
        return next((member for member in self.members().values() if member.pod == pod), None)

    def coverage(self) -> Coverage:
        pods, size = self.pods(), min(self._size, self.progress.size or self._size)
        may_write = self.terms.spec.budgets == "Tighten"
        kept = self.observer.driver.traits.kept_budgets if self.observer else ()
        return self.budgets.survey(
            pods,
            size,
            self.selector,
            may_write=may_write,
            kept=kept,
            reading=self.reading,
            is_only_lock=not self.uses_webhook,
        )

    def view(
        self, restarts: Mapping[str, Request], why_no_room: Callable[[str], str | None]
    ) -> Database | None:
        observer, meta, role = self.observer, self.record.policy.metadata, self._services.role
        is_real = not self.is_rehearsing
        if observer is None:
            return None
        coverage = Coverage() if self.crash else self.coverage()
        return Database(
            key=self.key,
            traits=observer.driver.traits,
            rules=self.terms.rules(observer.driver.traits, coverage.allows),
            members={
                name: replace(
                    member,
                    restart=restarts.get(member.pod_uid),
                    kept_out_by=self._kept_out_by(member) if member.pod_uid in restarts else "",
                    no_room=_no_room(member, why_no_room),
                )
                for name, member in self.members().items()
            },
            progress=self.progress,
            reading=observer.reading,
            steadiness=observer.steadiness,
            disrupted_at=math.inf if self.acting else observer.disrupted_at,
            budgets=coverage.obeyed,
            paused=controls_of(self.record.policy).paused,
            deleted=meta.deletion_timestamp is not None,
            disks_at_risk=self.disks.are_at_risk(),
            standing_down=role.standing_down if is_real else "",
            given_up=is_real and bool(role.standing_down) and role.forced,
            invalid=self.invalid,
            blind=self.blind,
        )

    def state_with(
        self, progress: Progress, budgets: tuple[str, ...], *, engaged: bool, blind: bool
    ) -> State:
        observer, before, role = self.observer, self.record.state, self._services.role
        nodes = {member.node or "" for member in self.members().values()}  # and updates the disks
        return replace(
            before,
            progress=progress,
            engaged=engaged,
            target=dict(self.terms.target) or before.target,
            scope=observer.scope if observer else before.scope,
            memo=dict(observer.memo) if observer else before.memo,
            disks=dict(self.placements.disks),
            departures=dict(self.placements.departures),
            budgets=budgets,
            last_request_at=self._requests.last_drainer_request,
            askers=self._requests.askers(nodes | {move.node for move in progress.moves}),
            forced_nodes=(),
            epoch=role.epoch,
            observing=self.is_observing or (role.lets_go and not (engaged or blind or self.blind)),
        )

    async def run(self) -> None:
        structlog.contextvars.bind_contextvars(policy=self.key)
        # No reading is of use before then, and hundreds would slow those lists down.
        await self._services.cluster.wait_until_listed(_CACHES_FIRST)
        while True:
            await self._driver_changed.wait(0)
            async with asyncio.TaskGroup() as tasks:
                task = tasks.create_task(self.observer.run()) if self.observer else None
                await self._driver_changed.wait()
                if task:
                    task.cancel()

    def _kept_out_by(self, member: Member) -> str:
        node = self._services.cluster.nodes.get(member.node or "")
        return fit.unsuitable(self._pods[member.id], node, ()) if node else ""

    def _read_terms(self, running: Terms | None) -> Terms:
        return read_terms(
            self._services.settings.with_defaults(self.record.policy.spec),
            self._services.surroundings(self.namespace),
            last_target=self.record.state.target,
            mid_drain=bool(self.progress.moves) or self.record.state.engaged,
            running=running,
        )

    def _observe(self) -> None:
        driver, state = self.terms.driver, self.record.state
        self._driver_changed.ring()
        if driver is None:
            self.observer = None
            return
        surroundings = self._services.surroundings(self.namespace)
        stored = read_terms(state.target, surroundings, last_target={}, mid_drain=False)
        same_database = stored.presumed == self.terms.presumed
        if not same_database:
            self.placements.disks.clear()
        self.observer = Observer(
            self._services,
            self.namespace,
            driver,
            scope=state.scope if same_database else None,
            memo=state.memo if same_database else {},
            moves=lambda: self.progress.moves,
            on_change=self.invalidate,
            on_same_reading=self._reading_repeated,
            on_pod=self._pod_changed,
        )

    def _reading_repeated(self) -> None:
        """At rest, a reading that says what the last one did leaves nothing to plan or report."""
        awaits = self.verdicts or self.placements.departures or self.incidents.awaits_a_reading
        is_idle = self.uses_webhook and not (awaits or self.record.state.engaged)
        if not is_idle or self.progress.moves or self._elders_now() != self._elders_were:
            self.invalidate()

    def _elders_now(self) -> list[object]:
        observers = (other.observer for other in (*self.elders, *self.juniors))
        return [each and (each.scope, each.seating) for each in observers]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            meta = old.metadata
            self.placements.departed(
                meta.name, meta.uid, old.spec.node_name, self._services.clock()
            )
        if new and new.spec.node_name and not self._unsynced and not _ran_before(old, new):
            self.placements.arrived(new)
        if old and not old.is_terminating and (new is None or not _is_still_there(old, new)):
            was = (m for m in self._last_members.values() if m.pod_uid == old.metadata.uid)
            self.incidents.pod_ending(old, next(was, None))
        if new:
            self._requests.adopt(new)
        self.invalidate()

    def _remember_requests(self) -> None:
        self._requests.remember_drainer(self.record.state.last_request_at)
        self._requests.remember_askers(self.record.state.askers)

    def _place_members(self) -> dict[str, Member]:
        self._pods, self._size, self._overlap, self._unknown_volume = {}, 0, "", ""
        if self.observer is None:
            return {}
        seats, roster, self._elders_were = [], self.observer.roster(), self._elders_now()
        for seat in roster.seats.values():
            for elder in self.elders:
                if elder.claims(seat.pod) if seat.pod else elder.member_named(seat.pod_name):
                    self._overlap = f"the older DrainPolicy {elder.key} guards {seat.pod_name} too"
                    break
            else:
                seats.append(seat)
        self._pods, self._size = {seat.id: seat.pod for seat in seats if seat.pod}, roster.size
        self._unknown_volume = unknown_volume(self.terms.spec.volumes or {}, self._pods.values())
        # The younger policy may be the stricter one, so neither releases until one has gone.
        for junior in (each for each in self.juniors if not each.repeats(self)):
            if pod := next(filter(junior.claims, self._pods.values()), None):
                name = pod.metadata.name
                self._overlap = f"the younger DrainPolicy {junior.key} selects {name} too"
        return self.placements.place(
            seats,
            self.terms.spec,
            size=roster.size,
            complete=self.observer.surveyed,
            trusted=not self._unsynced,
        )


def _no_room(member: Member, why_no_room: Callable[[str], str | None]) -> str | None:
    # A claim that holds no data is deleted only with its node, or with the member's others.
    if member.disposable_claims and not member.claims:
        return f"its local claim {member.disposable_claims[0]} ties it to its node"
    if member.pod_uid:
        return why_no_room(member.pod_uid)
    # Only its next pod can show where it fits, and its claim must not go before that is known.
    return None if member.claims and not member.former else ""


def _ran_before(old: Pod | None, new: Pod) -> bool:
    return old is not None and old.metadata.uid == new.metadata.uid and bool(old.spec.node_name)


def _is_still_there(old: Pod, new: Pod) -> bool:
    return new.metadata.uid == old.metadata.uid and not new.is_terminating
