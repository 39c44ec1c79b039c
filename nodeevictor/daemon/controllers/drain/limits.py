"""Tells the planner what a NodeUpgrade, or an evacuation's destination, allows on each node."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from nodeevictor.cluster.caches import Cluster, annotations_of, describe_lag
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.policy import closed_nodes
from nodeevictor.daemon.policy.breaker import what_trips
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.node_upgrade import NodeUpgradeSpec, UpgradeNode
from nodeevictor.model.snapshot import Limits
from nodeevictor.model.units import format_instant
from nodeevictor.model.windows import openings
from nodeevictor.planner.signals import pause_hold

_NONE = Limits()


class LimitsNow:
    """The limits of every node at one moment.

    They come straight from the cached NodeUpgrade, so a pause, a loss or the end of a window takes
    effect without a write by its controller.
    """

    def __init__(self, cluster: Cluster, policies: PolicyRegistry, now: float):
        self._cluster = cluster
        self._policies = policies
        self._now = now
        self._by_upgrade: dict[str, tuple[Limits, set[str]]] = {}  # with the UIDs in their turn

    def of(self, node: Node) -> Limits:
        """Return the limits on the moves off one node."""
        name, limits = node.metadata.name, _NONE
        if name in self._cluster.upgraded:
            limits = self._of_upgrade(node)
        if name in self._cluster.evacuated and not limits.start:
            hold = self._destinations.holds.get(name)
            return replace(limits, start=hold) if hold else limits
        return limits

    @cached_property
    def _destinations(self) -> closed_nodes.Destinations:
        return closed_nodes.destinations(self._cluster, self._policies.views())

    def _of_upgrade(self, node: Node) -> Limits:
        name = annotations_of(node).upgrade
        if name not in self._by_upgrade:
            self._by_upgrade[name] = self._work_out(name)
        limits, in_turn = self._by_upgrade[name]
        own = {names.EVACUATE: node.metadata.annotations.get(names.EVACUATE, "false")}
        if read_annotations(own).evacuate:  # a person wants it emptied now
            return Limits(standstill=limits.standstill)
        if node.metadata.uid in in_turn or limits.start:
            return limits
        cause = f"NodeUpgrade {name} has not come to {node.metadata.name} yet"
        return replace(limits, start=Hold(Reason.WAITING_FOR_TURN, cause))

    def _work_out(self, name: str) -> tuple[Limits, set[str]]:
        upgrades = self._cluster.upgrades
        upgrade = upgrades.by_name.get(name)
        if upgrade is None:
            return Limits(start=Hold(Reason.CHECKING, f"NodeUpgrade {name} is not known")), set()
        spec, status = upgrade.spec, upgrade.status
        nodes = status.nodes if status else []
        platform = fixed.platform if (fixed := upgrade.fixed_spec) else None
        limits = Limits(bind_drainers=bool(platform and platform.drains_by_itself))
        if upgrade.annotations.paused:
            limits = replace(
                limits, standstill=pause_hold(f"NodeUpgrade {name}", upgrade.annotations)
            )
        if not upgrades.watch.synced:
            limits = replace(limits, start=Hold(Reason.NOT_SYNCED, describe_lag(upgrades.watch)))
        elif hold := _stopped(upgrade):
            limits = replace(limits, start=hold)
        elif status and not status.ended_at and (mishap := what_trips(status, self._policies.view)):
            cause = f"NodeUpgrade {name} is about to be halted: {mishap[1]}"
            limits = replace(limits, start=Hold(Reason.UPGRADE_HALTED, cause))
        elif spec:
            limits = self._with_windows(limits, name, spec)
            limits = limits if limits.start else replace(limits, start=self._unready(nodes))
        return limits, {each.uid for each in nodes if each.step != "Queued"}

    def _with_windows(self, limits: Limits, name: str, spec: NodeUpgradeSpec) -> Limits:
        if not spec.windows:
            return limits
        coming = openings(spec.windows, self._now)
        if (start := coming[0].start) > self._now:
            cause = f"the next window of NodeUpgrade {name} opens at {format_instant(start)}"
            return replace(limits, start=Hold(Reason.OUTSIDE_WINDOW, cause, until=start))
        longest = max(each.end - each.start for each in coming)
        return replace(limits, window_ends_at=coming[0].end, longest_window=longest)

    def _unready(self, nodes: Sequence[UpgradeNode]) -> Hold | None:
        """Return a hold until all are closed, and the whole batch is known to the planner."""
        cluster = self._cluster
        present = [
            n for n in nodes if (it := cluster.nodes.get(n.name)) and it.metadata.uid == n.uid
        ]
        if still_open := {each.name for each in present} - cluster.tainted_by_us:
            return closed_nodes.being_closed(still_open)
        if any(each.step == "Emptying" and each.name not in cluster.evacuated for each in present):
            return Hold(Reason.CHECKING, "the other nodes of the batch are being annotated")
        return None


def _stopped(upgrade: NodeUpgrade) -> Hold | None:
    what = f"NodeUpgrade {upgrade.name}"
    if upgrade.is_deleted:
        return Hold(Reason.WAITING_FOR_TURN, f"{what} is being deleted", "Let its drain fail")
    if upgrade.problem:
        return Hold(Reason.UPGRADE_HALTED, f"{what} is invalid: {upgrade.problem}", "Correct it")
    if upgrade.status and (halt := upgrade.status.halt):
        remedy = f"To go on, run: nodeevictor resume upgrade/{upgrade.name}"
        return Hold(Reason.UPGRADE_HALTED, f"{what} is halted: {halt.message}", remedy)
    return None
