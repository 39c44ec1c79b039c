"""Keeps autoscalers off a database's other nodes after a loss, and off a halted upgrade's."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy import disks, losses
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.model.drain_state import Stage
from nodeevictor.model.snapshot import Storage
from nodeevictor.telemetry.events import Events

_REMOVE_EVERY = 5.0


class NodeProtectionController(Controller[str]):
    """Sets Karpenter's and cluster-autoscaler's do-not-disrupt annotations, and removes them.

    A tight PDB is not enough: Karpenter replaces a drifted node despite one if its pool has a
    `terminationGracePeriod`. Each node records which annotations are ours, in the same write that
    sets them, so any later leader can remove exactly those. The key is a node's name.
    """

    failure_message = "do-not-disrupt annotations not changed"

    def __init__(self, *, kube: Kube, cluster: Cluster, policies: PolicyRegistry, events: Events):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._events = events
        self._recorded: set[str] = set()  # the nodes that have our record
        self._wrong: dict[str, bool] = {}  # by node: whether it should be protected
        self._removed_at: dict[str, float] = {}  # by node
        self._announced: dict[str, set[str]] = {}  # by a policy's UID: its lost members

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the nodes after each plan, and whenever a protected one changes."""
        for node in self._cluster.nodes.items.values():
            self._node_changed(None, node)
        return [
            self._cluster.changes.node.subscribe(self._node_changed),
            self._policies.subscribe(self._find_work),
        ]

    async def reconcile(self, key: str) -> float | None:
        """Protect one node, or stop protecting it.

        A leader that has yet to learn of its successor may disagree, so removals are spaced out.
        """
        if (present := self._wrong.get(key)) is None:
            return None
        if not present:
            now = asyncio.get_running_loop().time()
            self._removed_at = {
                n: t for n, t in self._removed_at.items() if now - t < _REMOVE_EVERY
            }
            if key in self._removed_at:
                return _REMOVE_EVERY
            self._removed_at[key] = now
        await set_protection(self._kube, key, present=present)
        return None

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old:
            self._recorded.discard(old.metadata.name)
        if new and names.PROTECTED in new.metadata.annotations:
            self._recorded.add(new.metadata.name)
        if _protection_of(old) != _protection_of(new):
            self._policies.replan()

    def _find_work(self) -> None:
        """Queue the nodes that must change. This runs right after a plan."""
        self._wrong = {}
        if self._cluster.unsynced:
            return
        views = self._policies.views()
        self._announce(views)
        wanted = _nodes_to_protect(views, self._nodes_of_halted_upgrades())
        doubts = [*map(self._in_doubt, views)]
        doubts += [] if self._cluster.upgrades.watch.synced else [self._cluster.upgraded]
        for name in sorted(wanted.union(self._recorded.difference(*doubts))):
            node = self._cluster.nodes.get(name)
            if node and annotation_changes(node.metadata.annotations, present=name in wanted):
                self._wrong[name] = name in wanted
                self.queue.add(name)

    def _nodes_of_halted_upgrades(self) -> set[str]:
        upgrades = self._cluster.upgrades.by_name.values()
        halted = (each.status for each in upgrades if each.status and not each.is_deleted)
        waiting = (node for status in halted if status.halt for node in status.nodes)
        return {
            each.name
            for each in waiting
            if each.step in ("Queued", "Emptying")
            if (node := self._cluster.nodes.get(each.name)) and node.metadata.uid == each.uid
        }

    def _in_doubt(self, view: PolicyView) -> Iterable[str | None]:
        """Return the nodes that a policy may still want protected, if it cannot tell at present."""
        if view.damage:
            return self._recorded if view.awaits_its_pods else _nodes_of(view)
        if view.awaits_rebuild and view.not_synced:
            return _nodes_of(view)
        return ()

    def _announce(self, views: Iterable[PolicyView]) -> None:
        before, self._announced = self._announced, {}
        for view in views:
            if view.losses:
                self._announced[view.uid] = set(view.losses)
            if view.losses.keys() - before.get(view.uid, set()):
                message = (
                    f"{losses.describe(view)}. Until it is, its PDBs stay tight, and Karpenter and"
                    " cluster-autoscaler are told to leave its other nodes alone"
                )
                self._events.emit("AwaitingRebuild", message, view.subject, warning=True)
            elif view.uid in before and not view.losses:
                message = "no rebuild is awaited any more, so autoscalers may take its nodes again"
                self._events.emit("RebuildEnded", message, view.subject)


def _nodes_of(view: PolicyView) -> set[str | None]:
    return {m.node for m in view.members.values()} | {host.node for host in view.hosts.values()}


def _nodes_to_protect(views: list[PolicyView], halted: set[str]) -> set[str]:
    wanted = halted | {
        member.node
        for view in views
        if view.awaits_rebuild
        for member in view.members.values()
        if member.node and member.storage is not Storage.NONE
        if not (member.node_failure or disks.is_empty(view, member))
    }
    return wanted.difference(*map(_nodes_that_must_go, views)) if wanted else wanted


def _nodes_that_must_go(view: PolicyView) -> Iterator[str]:
    """Yield the nodes of released local disks, whose members stay down until the node has gone.

    To protect one would keep a database from ever becoming whole.
    """
    state = view.drain_state
    released = {move.member for move in state.moves if move.stage is Stage.RELEASED}
    released |= {disk.member for disk in state.freed}
    return (m.node for m in view.without_pod if m.node and m.id in released)


def _protection_of(node: Node | None) -> list[str | None]:
    annotations = node.metadata.annotations if node else {}
    return [annotations.get(key) for key in (names.PROTECTED, *names.DO_NOT_DISRUPT)]


def annotation_changes(annotations: Mapping[str, str], *, present: bool) -> dict[str, str | None]:
    """Return the merge patch of a node's annotations that protects it, or stops protecting it.

    An annotation is ours only if our record lists it and it still has the value that we gave it.
    """
    recorded = annotations.get(names.PROTECTED)
    listed = (recorded or "").split(",")
    ours = [key for key in names.DO_NOT_DISRUPT if key in listed and annotations.get(key) == "true"]
    changes: dict[str, str | None] = dict.fromkeys(ours)
    record = None
    if present:
        changes = {key: "true" for key in names.DO_NOT_DISRUPT if key not in annotations}
        record = ",".join(sorted([*ours, *changes])) or None
    return changes | ({names.PROTECTED: record} if record != recorded else {})


async def set_protection(kube: Kube, name: str, *, present: bool) -> None:
    """Put our do-not-disrupt annotations on a node, or take them off."""
    path = NODES.path(name=name)
    node = await kube.find(path, Json)
    if node is None:
        return
    meta = node["metadata"]
    changes = annotation_changes(meta.get("annotations", {}), present=present)
    if not present:
        changes = {key: None for key in changes if not _is_applied(meta, key)}
    if changes:
        # With the version, an annotation that someone has just set is not taken for ours.
        patch = {"resourceVersion": meta["resourceVersion"], "annotations": changes}
        await kube.patch(path, {"metadata": patch})


def _is_applied(meta: Json, key: str) -> bool:
    """Return whether someone else has since claimed an annotation, by server-side apply."""
    return key != names.PROTECTED and any(
        f"f:{key}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", {})
        for entry in meta.get("managedFields", ())
        if entry.get("operation") == "Apply"
    )
