"""`NodeUpgradeController`: reads an upgrade, makes one pass, stores it, and annotates its nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nodeevictor.cluster.caches import annotations_of
from nodeevictor.cluster.upgrades import NodeUpgrade, set_finalizer
from nodeevictor.daemon.controllers.node_upgrade import progress
from nodeevictor.daemon.controllers.node_upgrade.node_annotations import set_annotations
from nodeevictor.daemon.controllers.node_upgrade.preflight import Preflight, preflight
from nodeevictor.daemon.controllers.node_upgrade.record import Record
from nodeevictor.daemon.controllers.node_upgrade.standing import Standing, halted, paused
from nodeevictor.daemon.controllers.node_upgrade.steps import FailedCheck, Steps, Surroundings
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube import objects
from nodeevictor.kube.resources import NODE_UPGRADES, can_be_a_name
from nodeevictor.model import names
from nodeevictor.model.holds import Reason
from nodeevictor.model.node_upgrade import KIND, NodeUpgradeSpec, NodeUpgradeStatus, UpgradePhase
from nodeevictor.platforms.contract import PlatformError
from nodeevictor.telemetry.events import Events, ObjectReference

_WHILE_RUNNING = 2.0
_WHILE_WAITING = 15.0
_FIGURES_EVERY = 10.0
_LONGEST_PREFLIGHT_PAUSE = 120.0
_SETTLES_WITHIN = 60.0  # a new policy or daemon blocks an upgrade for about this long by itself
_MOST_BLOCKERS = 20


@dataclass
class _Memory:
    """What saves work between two passes over one upgrade. A new leader does without it."""

    first_seen_at: float
    generation: int = 0
    preflight: Preflight | None = None
    preflight_due_at: float = 0
    written_at: float = 0
    failed_check: FailedCheck = field(default_factory=FailedCheck)


class NodeUpgradeController(Controller[str]):
    """The controller that takes each NodeUpgrade from start to end. The key is its name.

    It evicts no member. It gives nodes their turn, and the planner moves what is on them.
    """

    failure_message = "NodeUpgrade not advanced"
    min_interval = 1.0

    def __init__(self, around: Surroundings, events: Events, own_namespace: str):
        super().__init__()
        self._around = around
        self._events = events
        self._own_namespace = own_namespace
        self._memory: dict[str, _Memory] = {}  # by UID
        self._began_at = around.clock()

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the upgrades when one changes, and after each plan."""
        upgrades = self._around.cluster.upgrades
        return [
            upgrades.changed.subscribe(self._changed),
            self._around.policies.subscribe(self._queue_unfinished),
        ]

    async def reconcile(self, key: str) -> float | None:
        """Make one pass over an upgrade. It is read live, since a cache may lack our last write."""
        around = self._around
        is_starting = around.clock() - self._began_at < _SETTLES_WITHIN
        is_listing = is_starting and any(each.awaits_its_pods for each in around.policies.views())
        if around.cluster.unsynced or is_listing:
            return _WHILE_RUNNING
        source = await around.kube.find(NODE_UPGRADES.path(name=key), objects.NodeUpgrade)
        upgrade = NodeUpgrade.of(source) if source else None
        if upgrade is None or upgrade.status is None:
            await self._without_status(key, upgrade)
            return None
        if not (
            upgrade.is_deleted or names.UPGRADE_FINALIZER in upgrade.source.metadata.finalizers
        ):
            await set_finalizer(around.kube, upgrade.source, present=True)
            return 0
        memory = self._memory.setdefault(upgrade.uid, _Memory(around.clock()))
        record = Record(upgrade.status, around.cluster, around.policies, around.clock)
        standing = await self._pass(upgrade, record, memory)
        if standing is None:
            await set_annotations(around.kube, around.cluster, key, {})
            await set_finalizer(around.kube, upgrade.source, present=False)
            return None
        await self._store(upgrade, record, standing, memory)
        await set_annotations(around.kube, around.cluster, key, _wanted(upgrade, record))
        if standing.phase == "Succeeded":
            return _WHILE_WAITING if record.present else None
        return _WHILE_RUNNING if standing.phase in ("Pending", "Running") else _WHILE_WAITING

    async def _pass(self, upgrade: NodeUpgrade, record: Record, memory: _Memory) -> Standing | None:
        """Return how the upgrade stands now, or None if it was deleted and nothing is left."""
        spec = upgrade.fixed_spec if record.status.started_at else upgrade.spec
        if spec is None:
            phase: UpgradePhase = "Waiting" if record.status.started_at else "Pending"
            invalid = Standing(phase, "InvalidSpec", upgrade.problem, needs_a_person=True)
            return None if upgrade.is_deleted else invalid
        steps = Steps(upgrade, spec, record, self._around, memory.failed_check)
        try:
            if upgrade.is_deleted:
                return await steps.cancel()
            if record.status.started_at:
                return await steps.advance()
            return await self._start(upgrade, spec, steps, record, memory)
        except PlatformError as error:
            if record.status.halt and not upgrade.is_deleted:
                return halted(upgrade.name, record.status.halt)
            return Standing("Running", "PlatformError", str(error), needs_a_person=True)

    async def _start(
        self,
        upgrade: NodeUpgrade,
        spec: NodeUpgradeSpec,
        steps: Steps,
        record: Record,
        memory: _Memory,
    ) -> Standing:
        if upgrade.annotations.paused:
            return paused(upgrade.annotations)
        now, generation = self._around.clock(), upgrade.source.metadata.generation
        if memory.generation != generation:
            memory.generation, memory.first_seen_at, memory.preflight = generation, now, None
        checked = memory.preflight
        if checked is None or now >= memory.preflight_due_at:
            kube, home = self._around.kube, self._own_namespace
            checked = await preflight(kube, home, upgrade.uid, spec, steps.platform)
            cost = self._around.clock() - now
            pause = min(_LONGEST_PREFLIGHT_PAUSE, (now - memory.first_seen_at) / 4)
            memory.preflight_due_at = now + max(pause, 10 * cost)
            memory.preflight = checked if checked.blockers else None  # a green light is used once
        blockers = list(checked.blockers[:_MOST_BLOCKERS])
        record.change(blockers=blockers or None, nodes_total=len(checked.nodes))
        if frozen := [each for each in blockers if each.startswith(f"{Reason.PAUSED.label}:")]:
            return Standing("Pending", "Blocked", frozen[0])  # a person has asked for that wait
        if blockers:
            has_lasted = now - memory.first_seen_at > _SETTLES_WITHIN or _is_stalled(record.status)
            return Standing("Pending", "Blocked", "; ".join(blockers), needs_a_person=has_lasted)
        record.start(checked.nodes, checked.seconds)
        return Standing("Running", "Emptying", "its nodes have been fixed")

    async def _store(
        self, upgrade: NodeUpgrade, record: Record, standing: Standing, memory: _Memory
    ) -> None:
        """Write the status if there is news. Figures and wording alone are written now and then."""
        now, meta = self._around.clock(), upgrade.source.metadata
        status = progress.with_standing(
            record.status, standing, generation=meta.generation, now=now
        )
        if upgrade.spec and status.started_at:
            status = progress.with_estimate(status, upgrade.spec, record.occupancy, now)
            status = status.changed(nodes_to_add=record.occupancy.nodes_to_add() or None)
        assert upgrade.status is not None
        is_due = status != upgrade.status and now - memory.written_at >= _FIGURES_EVERY
        if not is_due and _gist(status) == _gist(upgrade.status):
            return
        body = {
            "apiVersion": names.API_VERSION,
            "kind": KIND,
            "metadata": {
                "name": meta.name,
                "uid": meta.uid,
                "resourceVersion": meta.resource_version,
            },
            "spec": upgrade.source.spec,
            "status": status.as_json(),
        }
        await self._around.kube.replace(NODE_UPGRADES.path(None, meta.name, "status"), body)
        memory.written_at = now
        subject = ObjectReference(KIND, meta.name, meta.uid)
        for entry in record.news:
            self._events.emit(
                entry.reason, entry.message, subject, warning=entry.reason == "Halted"
            )

    async def _without_status(self, name: str, upgrade: NodeUpgrade | None) -> None:
        """Free the nodes of an upgrade that has gone. One whose status is damaged keeps them."""
        kube = self._around.kube
        if upgrade is None or upgrade.is_deleted:
            await set_annotations(kube, self._around.cluster, name, {})
        if upgrade and upgrade.is_deleted:
            await set_finalizer(kube, upgrade.source, present=False)
        elif upgrade:
            subject = ObjectReference(KIND, name, upgrade.uid)
            self._events.emit("UnreadableState", upgrade.problem, subject, warning=True)

    def _changed(self, old: NodeUpgrade | None, new: NodeUpgrade | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._memory.pop(old.uid, None)
        if upgrade := new or old:
            self.queue.add(upgrade.name)

    def _queue_unfinished(self) -> None:
        """Queue every upgrade but those that have succeeded and have no node left."""
        cluster = self._around.cluster
        on_nodes = {annotations_of(cluster.nodes.get(name)).upgrade for name in cluster.upgraded}
        for name, upgrade in cluster.upgrades.by_name.items():
            if upgrade.is_deleted or not (upgrade.status and upgrade.status.ended_at):
                self.queue.add(name)
        for name in sorted(filter(can_be_a_name, on_nodes)):
            self.queue.add(name)


def _wanted(upgrade: NodeUpgrade, record: Record) -> dict[str, bool]:
    """Return the nodes to keep closed, each with whether it has had its turn."""
    uids = {node.metadata.uid for node in record.present.values() if record.status.closed_at}
    nodes = [node for node in record.status.nodes if node.uid in uids]
    if not upgrade.is_deleted:
        return {node.name: node.step != "Queued" for node in nodes}
    # The platform may be removing the empty ones, or about to drain any of them.
    is_updating = record.status.update is not None
    return {n.name: False for n in nodes if is_updating or n.step in ("Empty", "Done")}


def _is_stalled(status: NodeUpgradeStatus) -> bool:
    return any((each.type, each.status) == ("Stalled", "True") for each in status.conditions)


def _gist(status: NodeUpgradeStatus) -> NodeUpgradeStatus:
    conditions = [each.changed(message="") for each in status.conditions]
    return status.changed(
        message="", conditions=conditions, bytes_left=None, estimate=None, progress_at=None
    )
