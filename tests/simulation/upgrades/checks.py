"""Holds a NodeUpgrade to its own promises: the cap, windows, canary, pause, breaker and places."""

import math
from typing import TYPE_CHECKING

from nodeevictor.kube.client import Json
from nodeevictor.model import names
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import Machine
from tests.simulation.journal import TRUE_ANSWER, WITHIN_LIMITS
from tests.simulation.loop import EPOCH
from tests.simulation.scenario import UpgradePlan
from tests.simulation.store import Change

if TYPE_CHECKING:
    from tests.simulation.world import World

_LEARNS_WITHIN = 8.0  # an untroubled daemon, whose timers fire up to 3 s late


class UpgradeChecks:
    """It goes by the moves in the policies and by the model, never by the upgrade's status."""

    def __init__(self, world: "World", plan: UpgradePlan, machines: list[Machine]):
        self.approved_at = math.inf if plan.approve else -math.inf
        self.paused_at = self.deleted_at = self._armed_at = self._tripped_at = math.inf
        self.with_strangers: set[Machine] = set()  # they have local data that no policy guards
        self.most_at_once = 0
        self._world, self._journal, self._plan = world, world.journal, plan
        self._machines = {machine.name: machine for machine in machines}
        self._emptying: dict[str, set[str]] = {}  # by database: the nodes with an active move
        self._last_active_at: dict[str, float] = {}  # by node, in the order of their first moves
        self._seen: set[tuple[str, str, float]] = set()  # the moves
        world.api.on_write.append(self._written)
        world.store.followers["nodes"].append(self._node_changed)
        world.store.followers["pods"].append(self._pod_changed)

    def declared_clear(self, machine: Machine, how: str) -> None:
        """The upgrade has said that this machine may be destroyed."""
        world = self._world
        for pod in machine.pods:
            if (database := world.databases.get(pod.namespace)) and database.serves(pod):
                self._journal.fail(TRUE_ANSWER, f"{how} with {pod.name} on {machine.name}")
        if machine in self.with_strangers:
            self._journal.fail(TRUE_ANSWER, f"{how} with unguarded data on {machine.name}")
        world.invariants.drained(machine, listed_at=world.loop.now, destroys=True)

    def _written(self, caller: Caller, target: Target, old: Json | None, new: Json | None) -> None:
        if (target.kind, target.subresource) != ("drainpolicies", "status") or not new:
            return
        state, now, database = new["status"]["state"], self._world.loop.now, target.namespace
        moves = state.get("progress", {}).get("moves", ())
        moves = [m for m in moves if m["node"] in self._machines and m.get("zone")]
        moves = [m for m in moves if m.get("draining", True) and not m.get("forced")]
        active = {m["node"] for m in moves if m["stage"] in ("Preparing", "Releasing")}
        self._last_active_at |= dict.fromkeys(self._emptying.get(database, set()), now)
        self._emptying[database] = active
        for move in moves:
            if (key := (database, move["member"], move["startedAt"])) not in self._seen:
                self._seen.add(key)
                self._move_starts(move["member"], move["node"], move["startedAt"] - EPOCH)
        at_once = set[str]().union(*self._emptying.values())
        self.most_at_once = max(self.most_at_once, len(at_once))
        if len(at_once) > self._plan.max_nodes and now < self.deleted_at:
            self._journal.fail(WITHIN_LIMITS, f"{sorted(at_once)} are being emptied at once")
        is_its = any(key[0] == database for key in self._seen)
        if is_its and any(at > self._armed_at for at in _times_of_losses(state)):
            self._tripped_at = min(self._tripped_at, now)

    def armed(self) -> None:
        """The upgrade has started, or been resumed at its user's word. Earlier losses are known."""
        self._armed_at, self._tripped_at = self._world.loop.now, math.inf

    def _move_starts(self, member: str, node: str, at: float) -> None:
        plan, what = self._plan, f"the move of {member} off {node} started"
        if at > self.deleted_at:
            return  # a platform's update may go on under the guard alone
        if plan.windows and not any(start <= at < start + long for start, long in plan.windows):
            self._journal.fail(WITHIN_LIMITS, f"{what} outside the windows")
        calm_since = self._world.invariants.troubled_until
        for since, when in ((self.paused_at, "in a pause"), (self._tripped_at, "after a loss")):
            if at > max(since, calm_since) + _LEARNS_WITHIN:
                self._journal.fail(WITHIN_LIMITS, f"{what} {when}")
        before = self._last_active_at
        is_first_of_the_rest = node not in before and len(before) == plan.canary
        if plan.canary and is_first_of_the_rest and not self._has_lost_a_node():
            if at < self.approved_at:
                self._journal.fail(WITHIN_LIMITS, f"{what} before the canary was approved")
            if at < max(self._last_active_at.values()) + plan.soak - 1:
                self._journal.fail(WITHIN_LIMITS, f"{what} before the canary had soaked")
        self._last_active_at.setdefault(node, at)

    def _has_lost_a_node(self) -> bool:
        return bool({"node lost", "node outage", "forced release"} & self._journal.faults.keys())

    def _node_changed(self, change: Change) -> None:
        """A node's turn is an evacuation, as far as the other checks go."""
        had, has = (
            bool(entry and names.UPGRADE_TURN in entry.body["metadata"].get("annotations", ()))
            for entry in (change.old, change.new)
        )
        machine = self._machines.get(change.new.body["metadata"]["name"]) if change.new else None
        if machine is None or change.new is None or had == has:
            return
        now = self._world.loop.now
        self._journal.note(f"the turn of {machine.name} {'begins' if has else 'is taken back'}")
        machine.evacuated_until, machine.wanted_at = math.inf if has else now, now
        if has and machine.marked_since is None:
            machine.marked_since = machine.doomed_since = now
        elif not (has or change.new.body["spec"].get("unschedulable")):
            self._world.invariants.unmarked(machine)
            machine.marked_since = machine.doomed_since = None

    def _pod_changed(self, change: Change) -> None:
        """A node is opened for a member that has crashed, so this judges only undisturbed runs."""
        if not (change.old and change.new) or "nodeName" in change.old.body["spec"]:
            return
        world, meta = self._world, change.new.body["metadata"]
        node = world.store.get("nodes", "", change.new.body["spec"].get("nodeName", ""))
        if node is None or meta["namespace"] not in world.databases:
            return
        is_hurt = any(each.hurt_at for each in world.databases.values())
        pod = world.cluster.pods[meta["namespace"], meta["name"]]
        if (
            is_hurt
            or world.loop.now >= self.deleted_at
            or (pod.disk and pod.disk.shards and pod.disk.machine)
        ):
            return
        pool = node["metadata"]["labels"].get("pool")
        if pool == "old" or (self._plan.has_destination and pool != "new"):
            what = f"{meta['name']} landed on {node['metadata']['name']}, of the pool {pool}"
            self._journal.fail(WITHIN_LIMITS, what)


def _times_of_losses(state: Json) -> list[float]:
    return [loss["at"] - EPOCH for loss in state.get("losses", {}).values()]
