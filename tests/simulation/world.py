"""One run: builds the seed's cluster, lets drains and faults loose, and waits for their end."""

import asyncio
import random
from collections import deque
from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import Any

from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube.client import Json
from nodeevictor.model import names
from tests.simulation import budgets
from tests.simulation.api import Api
from tests.simulation.cluster import Cluster, Machine
from tests.simulation.databases.base import Database, Setting, owner_reference
from tests.simulation.drainers import Drainer
from tests.simulation.faults import Faults
from tests.simulation.invariants import Invariants
from tests.simulation.journal import FINISHES, NO_CRASH, NOTHING_LEFT, Journal
from tests.simulation.leftovers import leftovers
from tests.simulation.losses import LossCheck
from tests.simulation.prediction import Prediction
from tests.simulation.replica import NAMESPACE, Fleet, settings_for
from tests.simulation.scenario import DatabasePlan, Kind, Scenario, Volume
from tests.simulation.signs import HarmCheck, SignSetter
from tests.simulation.store import Store
from tests.simulation.upgrades.user import UpgradeUser

# Each driver has a module whose `KINDS` gives the class of model for a `DatabasePlan.kind`.
MODEL_MODULES = {name: import_module(f"tests.drivers.{name}.model") for name in DRIVERS}
_KINDS: dict[str, Callable[[DatabasePlan, Setting], Database]] = {
    kind: model for module in MODEL_MODULES.values() for kind, model in module.KINDS.items()
}
_EXECUTORS: dict[Kind, type[Drainer]] = {Kind.SIGNS: SignSetter, Kind.UPGRADE: UpgradeUser}
_PATIENCE = 300  # seconds with no fault and no node done
_PATIENCE_WITH_FOUNDATIONDB = 1500
_AT_REST_AFTER = 10
_BUSY_SECONDS, _BUSY_STEPS = 10, 3000
_NOTABLE_EVENTS = ("NodeClosed", "ClaimDeleted", "DeadlineAtRisk", "BudgetLeftAlone", "Bypassed")


class World:
    def __init__(self, scenario: Scenario):
        self.scenario = scenario
        self.journal = Journal()
        self.loop = self.journal.loop
        self.rng = random.Random(f"run {scenario.seed}")
        self.store = Store(self.loop.wall)
        self.api = Api(self.store, self.loop.wall)
        self.cluster = Cluster(self.store, self.journal, self.rng)
        setting = Setting(self.api, self.cluster, self.journal, self.rng)
        self.databases = {
            each.name: _KINDS[each.kind](each, setting) for each in scenario.databases
        }
        settings = settings_for(scenario.deadline, observe_only=False)
        self.fleet = Fleet(setting, self.databases, settings, scenario.timer_resolutions)
        if scenario.kind not in (Kind.PLAN, Kind.UPGRADE):  # only `plan` reads the outcome
            self.fleet.without.add("webhook_probe")
        if not scenario.reports:  # no decision reads them, and they cost more than the rest
            self.fleet.without |= {"node_drain", "policy_status"}
        self.invariants = Invariants(setting, self.databases, scenario.timer_resolutions[0])
        self._losses = LossCheck(self)
        self.drainers: list[Drainer] = []
        self.drains_wait = False  # nobody starts on a node while the guard is being taken off
        self.is_helped = True  # people follow the remedies of holds
        self.api.admit, self.api.admit_deletion = self.fleet.admit, self.fleet.admit_deletion
        self.api.on_event = self._event
        self.fleet.on_fail_open = self.invariants.unjudged.add
        self._steps: deque[int] = deque(maxlen=_BUSY_SECONDS)
        self._progress_at = 0.0
        self._has_drained = False

    def run(self) -> None:
        self.spawn(self._story())
        self.loop.run_forever()

    @property
    def is_drained(self) -> bool:
        is_at_work = any(drainer.at_work or drainer.waiting for drainer in self.drainers)
        return not is_at_work and all(each.is_whole() for each in self.databases.values())

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.journal.watch(self.loop.spawn(coroutine))

    def progressed(self) -> None:
        self._progress_at = self.loop.now

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():  # noqa: ASYNC110 (the model changes once a second)
            await asyncio.sleep(1)

    def is_guarded(self) -> bool:
        """Under gate: Budget, that takes a daemon that has tightened the PDB."""
        for database in self.databases.values():
            status = (database.policy or {}).get("status", {})
            if not database.uses_webhook and not self._has_tight_budget(database):
                return False
            if "state" not in status or status["state"].get("observing"):
                return False
        return all(replica.leadership.is_enforcing for replica in self.fleet.replicas)

    def holds(self) -> list[str]:
        """What the daemon says of the nodes that are being drained."""
        return [
            f"{machine.name}, {member_decision.pod}: "
            f"{member_decision.hold.reason.label}: {member_decision.hold.message}"
            for drainer in self.drainers
            for machine in drainer.at_work
            for member_decision in self.fleet.decisions_on(machine.name)
            if member_decision.holds_node
        ]

    def evacuation_cannot_end(self, machine: Machine) -> bool:
        """A StatefulSet's member stays down on an evacuated node for as long as its claim lasts."""
        return any(
            each.plan.volume is Volume.LOCAL
            and each.plan.kind != "foundationdb"
            and not each.plan.delete_claims
            and any(not pod.machine for pod in each.pods())
            for each in self.databases.values()
        )

    async def _story(self) -> None:
        self._build()
        self._tick()
        await self.until(lambda: all(each.is_whole() for each in self.databases.values()))
        if self.scenario.kind is Kind.PLAN:  # `plan` is to judge a database that is at rest
            await asyncio.sleep(_AT_REST_AFTER)
        for _ in range(self.scenario.replicas):
            self.fleet.start()
        self.invariants.trouble(0)
        # With the webhook alone, a drain may as well begin while the daemon starts.
        is_early = self.rng.random() >= 0.7 and self.scenario.kind is not Kind.PLAN
        if not (is_early and all(each.uses_webhook for each in self.databases.values())):
            await self.until(self.is_guarded)
        self._choose_nodes()
        if self.scenario.kind in (Kind.FAULTS, Kind.UPGRADE):
            await self._drain_under_faults()
        elif self.scenario.kind is Kind.SIGNS:
            await self._set_signs()
        elif not await self._upgrade_as_planned():
            self.loop.stop()
        self._set_help(is_on=True)
        self._has_drained = True
        await self.until(lambda: not self._leftover())
        self.loop.stop()

    def _set_help(self, *, is_on: bool) -> None:
        """The people who follow remedies and delete stranded claims, and the autoscaler."""
        self.is_helped = self.cluster.has_autoscaler = is_on
        for database in self.databases.values():
            database.has_cleaner = is_on

    async def _set_signs(self) -> None:
        self._set_help(is_on=False)
        setters = [each for each in self.drainers if isinstance(each, SignSetter)]
        await HarmCheck(self, setters).check(self.loop.spawn(Faults(self).run()))

    async def _upgrade_as_planned(self) -> bool:
        """Returns whether it finished."""
        self._set_help(is_on=False)
        (drainer,) = self.drainers
        machines = list(drainer.waiting)
        if not await Prediction(self, drainer).check():
            return False
        for machine in machines:
            drainer.unmark(machine)
        self.progressed()
        return True

    async def _drain_under_faults(self) -> None:
        drains = [self.spawn(drainer.run()) for drainer in self.drainers]
        await Faults(self).run()
        self.journal.note("the faults have ended")
        self.progressed()
        await asyncio.gather(*drains)
        self.journal.note("the drains have ended")

    def _build(self) -> None:
        labels = {"kubernetes.io/metadata.name": NAMESPACE}
        self.store.create("namespaces", "", {"metadata": {"name": NAMESPACE, "labels": labels}})
        self.cluster.is_tight = self.scenario.kind is not Kind.FAULTS
        zones = "abcde"[: self.scenario.zones]
        machines = [
            self.cluster.add_machine(zones[n % len(zones)]) for n in range(self.scenario.nodes)
        ]
        self.cluster.favourites = machines[: max(each.size for each in self.scenario.databases) + 2]
        for database in self.databases.values():
            database.install()

    def _choose_nodes(self) -> None:
        """Mostly nodes with members. Some have an unguarded pod too."""
        machines = list(self.cluster.machines.values())
        machines.sort(key=lambda machine: self.rng.random() + 0.9 * (not machine.pods))
        machines.sort(key=lambda machine: not machine.pods and self.scenario.nodes > 12)
        for plan in self.scenario.drains:
            chosen, machines = machines[: plan.nodes], machines[plan.nodes :]
            executor = _EXECUTORS.get(self.scenario.kind, Drainer)
            self.drainers.append(executor(self, plan, chosen))
            for machine in chosen:
                if self.rng.random() < 0.3:
                    owners = [owner_reference("ReplicaSet", "web")]
                    metadata = {"name": f"web-{machine.name}", "ownerReferences": owners}
                    body = {"metadata": metadata, "spec": {"nodeName": machine.name}}
                    self.store.create("pods", "web", body)

    def _tick(self) -> None:
        self.loop.after(1 - self.loop.now % 1, self._tick)
        for database in self.databases.values():
            database.tick()
        self.cluster.tick()
        self._check_losses()
        if sum(replica.leadership.is_leader for replica in self.fleet.replicas) > 1:
            self.journal.reach("seconds with two leaders")
        self._steps.append(self.loop.steps)
        if self._steps[-1] - self._steps[0] > _BUSY_STEPS * (2 + len(self.databases)):
            self.journal.fail(NO_CRASH, f"the daemon has been spinning for {_BUSY_SECONDS} s")
        is_slow = any(each.kind == "foundationdb" for each in self.scenario.databases)
        patience = _PATIENCE_WITH_FOUNDATIONDB if is_slow else _PATIENCE
        if self.loop.now - self._progress_at > patience:
            self._give_up(patience)

    def _check_losses(self) -> None:
        self._losses.tick()

    def _give_up(self, patience: int) -> None:
        lost = [name for name, each in self.databases.items() if each.is_destroyed()]
        if lost and self.journal.excuses:  # each loss has been judged, and nothing can follow
            self.journal.reach("a database destroyed where the promises do not hold")
            self.loop.stop()
            return
        if self._has_drained:
            self.journal.fail(NOTHING_LEFT, f"{patience} s after the drains: {self._leftover()}")
            return
        lines = [f"no drain has ended for {patience} s", *self.holds()]
        self.journal.fail(FINISHES, "\n".join(lines))

    def _leftover(self) -> str:
        for database in self.databases.values():
            if not database.is_whole():
                return f"{database.name} is not whole"
        return next(leftovers(self.store, self.databases.values()), "")

    def _has_tight_budget(self, database: Database) -> bool:
        return any(
            names.RELEASED in str(budget["spec"]) or budget["spec"].get("maxUnavailable") == 0
            for budget in self.store.all(budgets.KIND, database.name)
            if names.ANCHOR not in budget["metadata"].get("labels", ())
        )

    def _event(self, event: Json) -> None:
        if event["involvedObject"]["kind"] == "DrainPolicy":
            self.journal.note(f"  Event {event['reason']}: {event['message'][:140]}")
            if event["reason"] in _NOTABLE_EVENTS:
                self.journal.reach(f"the Event {event['reason']}")
