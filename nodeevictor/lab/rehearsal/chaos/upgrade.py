"""The upgrade under faults: cues the schedule, runs a failed drain again, and checks the end."""

import asyncio
import contextlib
import time
from collections import Counter

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import PODS
from nodeevictor.kube.watch import Watch
from nodeevictor.lab import aws
from nodeevictor.lab.drainers import Outcome
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.chaos.faults import Faults
from nodeevictor.lab.rehearsal.chaos.foundationdb import FoundationDBWitness
from nodeevictor.lab.rehearsal.chaos.invariants import InvariantChecker
from nodeevictor.lab.rehearsal.chaos.leftovers import budget_specs, leftovers
from nodeevictor.lab.rehearsal.chaos.replicas import Replicas
from nodeevictor.lab.rehearsal.chaos.schedule import Cue, Fault, schedule
from nodeevictor.lab.rehearsal.chaos.witness import Witness
from nodeevictor.lab.rehearsal.foundationdb import FoundationDBDatabase
from nodeevictor.lab.rehearsal.node_upgrade import Follower
from nodeevictor.lab.rehearsal.patroni import PatroniDatabase
from nodeevictor.lab.rehearsal.results import Findings
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.stage import NAMESPACE, RehearsalRun, Report
from nodeevictor.lab.rehearsal.subject import LabDatabase
from nodeevictor.lab.tasks import cancel

_RETRY_AFTER = 5.0
_THROTTLED_WRITES = 5


class Chaos:
    """`carry_out` is a rehearsal's procedure, and leaves `findings`."""

    def __init__(self, seed: int):
        self.findings: Findings | None = None
        self._seed = seed

    async def carry_out(
        self, stage: RehearsalRun, scenario: Scenario, report: Report
    ) -> tuple[Outcome, int]:
        assert stage.daemon
        report("starting a second replica of the daemon")
        async with Replicas(stage.lab, stage.daemon) as replicas:
            upgrade = _Upgrade(stage, scenario, replicas, report)
            outcome = await upgrade.run(schedule(self._seed, len(stage.drainer.targets)))
            self.findings = upgrade.findings()
        return outcome, upgrade.attempts


def _witness_of(subject: LabDatabase) -> Witness:
    if isinstance(subject, PatroniDatabase):
        return InvariantChecker(subject.cluster)
    assert isinstance(subject, FoundationDBDatabase)
    return FoundationDBWitness(subject.deployment)


def _disturb(eks: aws.EksService, report: Report) -> None:
    """Loses each operation's first answer, and throttles a write past botocore's retries."""
    eks.front.on_fault = lambda fault, operation: report(f"fault: {fault} on {operation}")
    for action in eks.operations:
        operation = action.partition(":")[2]
        eks.front.inject(aws.Fault.LOST_ANSWER, operation)
        is_read = operation.startswith(("Describe", "List"))
        eks.front.inject(aws.Fault.THROTTLE, operation, 1 if is_read else _THROTTLED_WRITES)


class _Upgrade:
    def __init__(self, stage: RehearsalRun, scenario: Scenario, replicas: Replicas, report: Report):
        self.attempts = 0
        self._lab, self._drainer, self._subject = stage.lab, stage.drainer, stage.subject
        self._replicas = replicas
        self._report = report
        self._checker = _witness_of(stage.subject)
        self._faults = Faults(self._lab, replicas, self._checker, report)
        self._unsettled: list[str] = []
        self._follower = Follower(stage, scenario, report) if stage.eks else None
        self._aws_faults: Counter[aws.Fault] = Counter()
        if stage.eks:
            self._aws_faults = stage.eks.front.struck
            _disturb(stage.eks, report)

    async def run(self, faults: list[Fault]) -> Outcome:
        lab, checker = self._lab, self._checker
        budgets = await budget_specs(lab, NAMESPACE)
        selector = ",".join(f"{key}={value}" for key, value in self._subject.labels.items())
        pods = Watch(
            lab.kube, PODS.path(NAMESPACE), Object, selector=selector, on_change=checker.pod_changed
        )
        await checker.look()
        watching = [lab.background.spawn(each.run(), "witness") for each in (pods, checker)]
        striking = [lab.background.spawn(self._strike(each), "fault") for each in faults]
        try:
            outcome = await self._drain_all()
            if not outcome.failure:
                await asyncio.wait(striking)
                self._report("the faults are over; waiting for the database and the clean-up")
                await self._settle(budgets)
            lab.check()
            return outcome
        finally:
            await cancel(*watching, *striking)

    def findings(self) -> Findings:
        logged = {crash for each in self._replicas.all for crash in each.daemon.crashes()}
        crashes = [f"the daemon logged a crash: {each}" for each in sorted(logged)]
        struck = {fault.value: count for fault, count in self._aws_faults.items()}
        return Findings(
            faults=dict(sorted((self._faults.struck + Counter(struck)).items())),
            fewest_copies=self._checker.fewest_copies,
            violations=[*self._checker.violations, *self._unsettled, *crashes],
        )

    async def _strike(self, fault: Fault) -> None:
        await self._lab.until(lambda: self._has_come(fault), "a fault's cue", float("inf"))
        await asyncio.sleep(fault.delay)
        await self._faults.strike(fault)

    def _has_come(self, fault: Fault) -> bool:
        drainer, checker = self._follower or self._drainer, self._checker
        if len(drainer.done) > fault.node or checker.nodes_reached > fault.node:
            return True
        if len(drainer.done) < fault.node or not drainer.draining or fault.cue is Cue.EVICTED:
            return False
        return fault.cue is Cue.DRAINING or checker.is_whole

    async def _drain_all(self) -> Outcome:
        """kubectl gives up when the API server or the webhook fails it, so it is run again."""
        if self._follower:
            outcome = await self._follower.run()
            self.attempts = self._follower.attempts
            return outcome
        drainer, done, since = self._drainer, 0, time.monotonic()
        while True:
            self.attempts += 1
            try:
                outcome = await drainer.run()
            except KubeError as error:
                outcome = Outcome(tuple(drainer.targets), tuple(drainer.done), str(error))
            if len(outcome.done) > done:
                done, since = len(outcome.done), time.monotonic()
            if not outcome.failure or time.monotonic() - since > drainer.timing.patience:
                return outcome
            await asyncio.sleep(_RETRY_AFTER)

    async def _settle(self, budgets: dict[str, Json]) -> None:
        async def is_settled() -> bool:
            for each in self._replicas.all:
                each.daemon.check()
            left = await leftovers(self._lab, NAMESPACE, budgets)
            self._unsettled = [f"the daemon left behind {each}" for each in left]
            if not await self._subject.is_whole():
                self._unsettled.insert(0, "the database did not recover")
            return not self._unsettled

        with contextlib.suppress(WaitTimeoutError):
            await self._lab.until(is_settled, "all is at rest", self._drainer.timing.patience)
