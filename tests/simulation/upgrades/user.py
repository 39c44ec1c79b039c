"""The person who applies a NodeUpgrade, and afterwards does only what its status asks for."""

import asyncio
import datetime
import math
import zoneinfo
from typing import TYPE_CHECKING

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import PodSpec
from nodeevictor.model import names
from nodeevictor.platforms.contract import Platform, PlatformContext
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import CLAIMS, Machine
from tests.simulation.drainers import Drainer
from tests.simulation.journal import TRUE_ANSWER
from tests.simulation.loop import EPOCH
from tests.simulation.scenario import DrainPlan, UpgradePlan
from tests.simulation.store import Change
from tests.simulation.upgrades.checks import UpgradeChecks
from tests.simulation.upgrades.platforms import PLATFORMS, Cloud

if TYPE_CHECKING:
    from tests.simulation.world import World

KIND, NAME = "nodeupgrades", "u"
SUCCEEDED = "an upgrade that succeeded"
_TIME_ZONE = "Asia/Kathmandu"  # UTC+5:45
_ADDS_NODES_EVERY = 20


class UpgradeUser(Drainer):
    """To the faults, its nodes are a drainer's that are yet to be drained."""

    def __init__(self, world: "World", plan: DrainPlan, machines: list[Machine]):
        super().__init__(world, plan, machines)
        assert world.scenario.upgrade
        self._upgrade = world.scenario.upgrade
        self._machines = list(machines)
        self.checks = UpgradeChecks(world, self._upgrade, self._machines)
        self._cloud = Cloud(world, self._machines, self.checks)
        self._added_at = -math.inf
        self.at_work, self.waiting = self.waiting, []

    def platform(self, context: PlatformContext) -> Platform:
        kind = PLATFORMS.get(self._upgrade.platform)
        return kind(context, self._cloud) if kind else Platform(context)

    @property
    def status(self) -> Json:
        found: Json = (self._world.store.get(KIND, "", NAME) or {}).get("status", {})
        return found

    async def run(self) -> None:
        world, plan = self._world, self._upgrade
        for machine in self._machines:
            world.store.patch("nodes", "", machine.name, {"metadata": {"labels": {"pool": "old"}}})
        world.store.followers["nodes"].append(self._node_came)
        world.store.followers["pods"].append(self._pod_came)
        world.store.followers[KIND].append(self._upgrade_changed)
        world.store.create(KIND, "", {"metadata": {"name": NAME}, "spec": spec_of(plan)})
        whims = world.spawn(self._meddle())
        while self.status.get("phase") != "Succeeded" and self._loop.now < self.checks.deleted_at:
            await asyncio.sleep(world.rng.choice((1, 1, 5)))
            self._do_as_asked(self.status)
        whims.cancel()
        if self._loop.now < self.checks.deleted_at:
            self._journal.reach(SUCCEEDED)
            self._journal.reach(f"{SUCCEEDED} with the platform {plan.platform or 'None'}")
            if any(machine.exists for machine in self._machines) and plan.platform:
                self._journal.fail(TRUE_ANSWER, "it succeeded with an old node left")
            self._delete()
        await world.until(lambda: world.store.get(KIND, "", NAME) is None)
        await world.until(lambda: not self._cloud.updater.at_work)
        for machine in self._machines:
            self._cluster.annotate(machine, names.FORCE_RELEASE, None)
        self._remove_strangers()
        self.at_work.clear()
        world.progressed()

    def _do_as_asked(self, status: Json) -> None:
        world, now, reason = self._world, self._loop.now, status.get("reason")
        if reason in ("Window", "Soak", "Paused"):
            world.progressed()
        if reason == "Approval" and self.checks.approved_at == math.inf:
            self._journal.reach("a canary approved")
            self.checks.approved_at = now
            self._annotate(
                names.APPROVED, (world.store.get(KIND, "", NAME) or {})["metadata"]["uid"]
            )
        if (halt := status.get("halt")) and world.rng.random() < 0.1:
            self._journal.note("the upgrade is resumed")
            self._journal.reach("a halted upgrade resumed")
            self._annotate(names.RESUME, halt["id"])
            world.progressed()
        is_untended = (
            self._upgrade.platform != "Update" and now - self._added_at > _ADDS_NODES_EVERY
        )
        for wanted in status.get("nodesToAdd", ()) if is_untended else ():
            self._journal.reach("nodes added for an upgrade")
            self._added_at = now
            for _ in range(wanted["nodes"]):
                self._cluster.add_machine(wanted["zone"])
        lacks_room = any("Add a node in the zone" in each for each in status.get("blockers", ()))
        if lacks_room and now - self._added_at > _ADDS_NODES_EVERY:
            self._added_at = now
            for zone in sorted({machine.zone for machine in self._machines}):
                self._cluster.add_machine(zone)
        if any(map(self._is_right, status.get("blockers", ()))):
            self._journal.reach("an upgrade rightly kept Pending")
            self._delete()
        if "no policy guards" in status.get("message", ""):
            self._journal.reach("an upgrade stopped by unguarded data")
            self._remove_strangers()

    def _is_right(self, blocker: str) -> bool:
        """Whether the model agrees that the database cannot leave one of the nodes."""
        return any(
            blocker.startswith(f"{reason.label}: {name}/")
            for name, database in self._world.databases.items()
            for machine in self._machines
            for reason in database.obstacles(machine, self.profile.fate)
        )

    async def _meddle(self) -> None:
        """Pauses the upgrade, deletes it, or puts unguarded data in its way."""
        rng, whim = self._world.rng, self._upgrade.whim
        await self._world.until(lambda: "closedAt" in self.status)
        if whim == "stranger" and self._upgrade.platform != "Update":
            queued = [n["name"] for n in self.status["nodes"] if n["step"] == "Queued"]
            if machine := next((m for m in self._machines if m.name in queued[-1:]), None):
                self._add_stranger(machine)
        await asyncio.sleep(rng.uniform(0, rng.choice((5, 40))))
        if whim == "pause":
            self._journal.note("the upgrade is paused")
            self.checks.paused_at = self._loop.now
            self._annotate(names.PAUSED, "true")
            await asyncio.sleep(60)
            self.checks.paused_at = math.inf
            self._annotate(names.PAUSED, None)
        elif whim == "delete":
            self._journal.reach("an upgrade deleted in mid-run")
            self._delete()

    def _delete(self) -> None:
        self._journal.note("the upgrade is deleted")
        self.checks.deleted_at = self._loop.now
        self._world.api.delete(Caller("someone"), Target(KIND, "", NAME), {})

    def _annotate(self, key: str, value: str | None) -> None:
        self._world.store.patch(KIND, "", NAME, {"metadata": {"annotations": {key: value}}})

    def _upgrade_changed(self, change: Change) -> None:
        old: Json = change.old.body.get("status", {}) if change.old else {}
        new: Json = change.new.body.get("status", {}) if change.new else {}
        if new and any(old.get(key) != new[key] for key in ("phase", "reason", "nodesDone")):
            self._journal.note(f"  Upgrade {new['phase']} {new['reason']}: {new['message'][:200]}")
        said = change.new.body["metadata"].get("annotations", {}) if change.new else {}
        is_resumed = (
            "halt" in old and "halt" not in new and said.get(names.RESUME) == old["halt"]["id"]
        )
        if is_resumed or old.get("startedAt") != new.get("startedAt"):
            self.checks.armed()
        if old.get("nodesDone") != new.get("nodesDone"):
            self._world.progressed()
        if new.get("phase") == "Succeeded" != old.get("phase"):  # its user's own upgrade follows
            for machine in (each for each in self._machines if each.exists):
                self.checks.declared_clear(machine, "the upgrade succeeded")
                if not self._upgrade.platform:
                    self._loop.after(0, self._cluster.destroy, machine)

    def _node_came(self, change: Change) -> None:
        if change.new and not change.old:
            name, labels = change.new.body["metadata"]["name"], {"labels": {"pool": "new"}}
            self._loop.after(0, self._world.store.patch, "nodes", "", name, {"metadata": labels})

    def _pod_came(self, change: Change) -> None:
        """An autoscaler adds a node for each placeholder pod, if the cluster has one."""
        if change.old or not change.new or self._upgrade.platform != "Karpenter":
            return
        body = change.new.body
        if names.PLACEHOLDER in body["metadata"].get("labels", ()):
            self._journal.reach("a node added for a placeholder pod")
            wanted = msgspec.convert(body["spec"], PodSpec).node_terms or ()
            (zone,) = {
                r.values[0] for r in wanted[0].match_expressions if r.key == names.ZONE_LABEL
            }
            self._loop.after(3, self._cluster.add_machine, zone)

    def _add_stranger(self, machine: Machine) -> None:
        self._journal.note(f"unguarded data comes to {machine.name}")
        self.checks.with_strangers.add(machine)
        store, named = self._world.store, {"metadata": {"name": "stranger"}}
        there = {"key": names.HOSTNAME_LABEL, "operator": "In", "values": [machine.name]}
        volume = {
            "local": {},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
            "claimRef": {"namespace": "web", "name": "stranger"},
        }
        store.create(
            "persistentvolumes", "", named | {"spec": volume, "status": {"phase": "Bound"}}
        )
        store.create(CLAIMS, "web", named | {"spec": {"volumeName": "stranger"}})

    def _remove_strangers(self) -> None:
        self.checks.with_strangers.clear()
        self._world.store.remove(CLAIMS, "web", "stranger")
        self._world.store.remove("persistentvolumes", "", "stranger")


def spec_of(plan: UpgradePlan) -> Json:
    spec: Json = {"nodes": {"matchLabels": {"pool": "old"}}, "maxNodes": plan.max_nodes}
    if plan.has_destination:
        spec["to"] = {"matchLabels": {"pool": "new"}}
    if plan.canary:
        spec["canary"] = {"nodes": plan.canary, "soak": f"{plan.soak}s", "approve": plan.approve}
    if plan.windows:
        spec["windows"] = [_window(start, seconds) for start, seconds in plan.windows]
    if plan.platform == "Karpenter":
        spec["platform"] = {"karpenter": {}}
    elif plan.platform:
        spec["platform"] = {"eks": {"cluster": "c", "nodegroup": "g", "method": plan.platform}}
    return spec


def _window(start: int, seconds: int) -> Json:
    opens = datetime.datetime.fromtimestamp(EPOCH + start, zoneinfo.ZoneInfo(_TIME_ZONE))
    when = {"days": [opens.ctime()[:3]], "start": f"{opens:%H:%M}", "timeZone": _TIME_ZONE}
    return when | {"duration": f"{seconds}s"}
