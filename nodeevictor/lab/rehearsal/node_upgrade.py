"""The upgrade that needs no step by hand: one NodeUpgrade is applied, and then only watched."""

import asyncio
import contextlib
import time

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.lab.aws.eks import CLUSTER, VERSION
from nodeevictor.lab.drainers import Outcome
from nodeevictor.lab.drainers.eks import GROUP_LABEL
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.lab.rehearsal.scenario import Scenario
from nodeevictor.lab.rehearsal.stage import NAME, RehearsalRun, Report
from nodeevictor.lab.tasks import despite_outages
from nodeevictor.model import node_upgrade

_POLL = 0.5


def upgrade_of(group: str, method: str, name: str = NAME) -> Json:
    eks = {"cluster": CLUSTER, "nodegroup": group, "version": VERSION, "method": method}
    spec = {"nodes": {"matchLabels": {GROUP_LABEL: group}}, "platform": {"eks": eks}}
    return manifest(NODE_UPGRADES.api_version, node_upgrade.KIND, name, spec=spec)


async def carry_out(stage: RehearsalRun, scenario: Scenario, report: Report) -> tuple[Outcome, int]:
    follower = Follower(stage, scenario, report)
    return await follower.run(), follower.attempts


class Follower:
    """Applies the NodeUpgrade, and tells how it stands until it succeeds or needs a person."""

    def __init__(self, stage: RehearsalRun, scenario: Scenario, report: Report):
        assert stage.eks
        assert scenario.method
        self._lab, self._drainer = stage.lab, stage.drainer
        self._group = stage.eks.groups[stage.drainer.group.name]
        self._manifest = upgrade_of(stage.drainer.group.name, scenario.method)
        self._report = report
        self._upgrade: Object | None = None

    @property
    def attempts(self) -> int:
        """How many updates EKS has run, or 1 if it ran none."""
        return max(1, len(self._group.updates))

    @property
    def done(self) -> list[str]:
        return self._nodes_at("Empty", "Done")

    @property
    def draining(self) -> str | None:
        return self._drainer.draining or next(iter(self._nodes_at("Emptying")), None)

    async def run(self) -> Outcome:
        await despite_outages(lambda: self._lab.apply(self._manifest))
        self._report(f"applied the NodeUpgrade {NAME}")
        failure = await self._follow()
        old = self._drainer.targets
        gone = (node for node in old if node not in self._lab.kubelet.nodes)
        return Outcome(tuple(old), tuple(gone), failure)

    async def _follow(self) -> str | None:
        told, done, since = "", 0, time.monotonic()
        limit = 2 * self._drainer.timing.patience
        while True:
            self._lab.check()
            with contextlib.suppress(KubeError):  # a fault may have stopped the API server
                self._upgrade = await self._lab.kube.get(NODE_UPGRADES.path(name=NAME), Object)
            status = self._status
            phase, reason = status.get("phase", "Pending"), status.get("reason")
            state = f"{phase} ({reason})" if reason and reason != phase else phase
            said = f"the upgrade is {state}: {status.get('message', 'it has no status')}"
            if status and (gist := f"{state} {len(self.done)}") != told:
                told = gist
                self._report(said)
            if phase in ("Succeeded", "Halted"):
                return said if phase == "Halted" else None
            if len(self.done) > done:
                done, since = len(self.done), time.monotonic()
            if time.monotonic() - since > limit:
                return f"no node was done in {limit:g} s, and {said}"
            await asyncio.sleep(_POLL)

    @property
    def _status(self) -> Json:
        return self._upgrade.status if self._upgrade else {}

    def _nodes_at(self, *steps: str) -> list[str]:
        return [n["name"] for n in self._status.get("nodes", ()) if n.get("step") in steps]
