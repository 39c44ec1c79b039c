"""The cluster-wide caches, and indexes of the drain signals on their nodes."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nodeevictor.cluster.durability import Catalog, is_shared
from nodeevictor.cluster.node_claims import NODE_POOL_LABEL, NodeClaims
from nodeevictor.cluster.signals import DrainSignals, node_transform, read_signals
from nodeevictor.cluster.single_use import SingleUseAnnotations
from nodeevictor.cluster.upgrades import NodeUpgrades
from nodeevictor.kube import objects, resources, transforms
from nodeevictor.kube.client import Kube
from nodeevictor.kube.topics import Topic
from nodeevictor.kube.watch import Watch
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.clock import Clock
from nodeevictor.model.drainers import Table


@dataclass(frozen=True, slots=True)
class NodeChange:
    """A summary of one node's change, from which a subscriber can tell whether it is affected."""

    name: str
    labels: frozenset[str]  # the keys that differ
    is_material: bool  # the node came or went, or its spec or its drain signals differ
    concerns_all: bool  # the node is or was evacuated, so every policy must confirm it


class Changes:
    """The changes in the caches that can be subscribed to. Each is published after the update."""

    def __init__(self) -> None:
        # Anything may differ: a cache was listed, or the daemon's namespace, a
        # StorageClass or a CSIDriver changed.
        self.synced: Topic[[]] = Topic()
        # A node's old and new object, for every change but a heartbeat, even during a list.
        self.node: Topic[[objects.Node | None, objects.Node | None]] = Topic()
        # A node or its drain signals changed. During a list, `synced` follows instead.
        self.node_changed: Topic[[NodeChange]] = Topic()
        self.volume: Topic[[str]] = Topic()  # the PersistentVolume's name
        self.claim: Topic[[str]] = Topic()  # the claim's namespace
        self.policy: Topic[[objects.Policy | None, objects.Policy | None]] = Topic()  # old, new
        self.budget: Topic[[str]] = Topic()  # the PDB's namespace
        self.anchor: Topic[[objects.Pod | None]] = Topic()  # None for one that was deleted


class Cluster:
    """The watches on nodes, storage, PDBs, policies and anchor pods, with indexes of the nodes.

    Members' pods are not here. Each policy watches its own, so unguarded pods cost nothing.
    """

    def __init__(
        self, kube: Kube, clock: Clock, *, namespace: str, watch_period: float, drainers: Table
    ):
        self.changes = Changes()
        self.marked_since: dict[str, float] = {}  # when this process first saw the mark
        self.noticed_since: dict[str, float] = {}
        self.drained: set[str] = set()  # marked by a drainer, and not just evacuated
        self.evacuated: set[str] = set()
        self.upgraded: set[str] = set()  # those of a NodeUpgrade, in their turn or not
        self.drainers = drainers
        self.node_claims = NodeClaims(kube, watch_period, self._read_again)
        self.upgrades = NodeUpgrades(kube, watch_period)
        self.single_use = SingleUseAnnotations(clock)
        self.forced: set[str] = set()
        self.paused: set[str] = set()
        self.tainted_by_us: set[str] = set()
        self.open_nodes_changes = 0  # how often an unmarked node came, went or had other taints
        self._clock = clock
        self._all_listed = asyncio.Event()
        self._signals: dict[str, DrainSignals] = {}
        self._by_label: dict[str, dict[str, list[str]]] = {}  # built on demand, for each key
        self._shared_labels: dict[str, bool] = {}  # built on demand, for each key
        self._own_namespace = namespace
        self._budgets_by_namespace: dict[str, dict[str, objects.Budget]] = {}

        shared: dict[str, Any] = {
            "period": watch_period,
            "on_sync": self._listed,
        }
        self.nodes = Watch(
            kube,
            resources.NODES.path(),
            objects.Node,
            on_change=self._node_changed,
            condense=node_transform(self.drainers),
            period=watch_period,
            on_sync=self._nodes_listed,
        )
        self.volumes = Watch(
            kube,
            resources.VOLUMES.path(),
            objects.Volume,
            on_change=self._volume_changed,
            condense=transforms.volume,
            **shared,
        )
        self.storage_classes = Watch(
            kube,
            resources.STORAGE_CLASSES.path(),
            objects.StorageClass,
            on_change=lambda old, new: self._catalog_changed(),
            **shared,
        )
        self.csi_drivers = Watch(
            kube,
            resources.CSI_DRIVERS.path(),
            objects.CsiDriver,
            on_change=lambda old, new: self._catalog_changed(),
            **shared,
        )
        self.catalog = Catalog(self.storage_classes.get, self.csi_drivers.get, self._is_shared)
        self.claims = Watch(
            kube,
            resources.CLAIMS.path(),
            objects.Claim,
            on_change=self._claim_changed,
            condense=transforms.claim,
            **shared,
        )
        self.budgets = Watch(
            kube, resources.BUDGETS.path(), objects.Budget, on_change=self._budget_changed, **shared
        )
        self.policies = Watch(
            kube,
            resources.POLICIES.path(),
            objects.Policy,
            on_change=self.changes.policy.publish,
            **shared,
        )
        self.namespace = Watch(
            kube,
            resources.NAMESPACES.path(),
            objects.Named,
            selector=f"kubernetes.io/metadata.name={namespace}",
            on_change=lambda old, new: self.changes.synced.publish(),
            **shared,
        )
        self.anchors = Watch(
            kube,
            resources.PODS.path(),
            objects.Pod,
            selector=names.ANCHOR,
            on_change=lambda old, new: self.changes.anchor.publish(new),
            condense=transforms.pod,
            **shared,
        )
        self.watches: tuple[Watch[Any], ...] = (
            self.policies,
            self.nodes,
            self.volumes,
            self.storage_classes,
            self.csi_drivers,
            self.claims,
            self.budgets,
            self.namespace,
            self.anchors,
        )

    @property
    def unsynced(self) -> str:
        """Which cache is behind and why, or an empty string once every cache is current."""
        return next((describe_lag(watch) for watch in self.watches if not watch.synced), "")

    @property
    def own_namespace(self) -> objects.Named | None:
        """The Namespace in which the daemon runs. Its annotations can pause every policy."""
        return self.namespace.get(self._own_namespace)

    async def wait_until_listed(self, timeout: float) -> None:
        """Wait until every cache has been filled once, or until the timeout passes."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._all_listed.wait()

    def signals(self, node: objects.Node) -> DrainSignals:
        """Return the drain signals of a Node, which may be newer than the cache."""
        name = node.metadata.name
        if node is self.nodes.get(name) and name in self._signals:
            return self._signals[name]
        return self.single_use.in_force(node, self._signals_as_written(node))

    def end_annotation(self, name: str, key: str, why: str) -> None:
        """Make a node's `intent` or `force-release` annotation stop counting."""
        self.single_use.end(name, key, why)
        self._read_again(name)

    def expire_annotations(self) -> None:
        """End the `intent` and `force-release` annotations whose time has run out."""
        for name in self.single_use.nodes:
            self._read_again(name)

    def is_marked(self, node: objects.Node) -> bool:
        """Whether the node is being drained or evacuated."""
        return self.signals(node).is_marked

    def each_node(self) -> Iterator[tuple[objects.Node, bool]]:
        """Return every cached node, each with whether it is marked."""
        return ((n, n.metadata.name in self.marked_since) for n in self.nodes.items.values())

    def nodes_labelled(self, key: str, value: str) -> list[objects.Node]:
        """Return the cached nodes that have this value of a label."""
        if key not in self._by_label:
            index = self._by_label[key] = {}
            for node in self.nodes.items.values():
                if key in node.metadata.labels:
                    index.setdefault(node.metadata.labels[key], []).append(node.metadata.name)
        return [self.nodes.items["", name] for name in self._by_label[key].get(value, ())]

    def budgets_in(self, namespace: str) -> Iterable[objects.Budget]:
        """Return the cached PDBs of a namespace."""
        return self._budgets_by_namespace.get(namespace, {}).values()

    def _signals_as_written(self, node: objects.Node) -> DrainSignals:
        return read_signals(node, self.drainers, self.node_claims.by_node.get(node.metadata.name))

    def _nodes_listed(self) -> None:
        """Handle a new list of nodes.

        It follows a gap in the watch, which may hide an uncordon and the next cordon.
        """
        for node in filter(None, map(self.nodes.get, self.single_use.nodes)):
            self.single_use.observe(node, self._signals_as_written(node), is_watching=False)
        self.expire_annotations()
        self._listed()

    def _is_shared(self, label: str) -> bool:
        if label not in self._shared_labels:
            self._shared_labels[label] = is_shared(label, self.nodes.items.values())
        return self._shared_labels[label]

    def _catalog_changed(self) -> None:
        if not self.unsynced:  # otherwise `synced` is published after the next list
            self.changes.synced.publish()

    def _listed(self) -> None:
        if not self.unsynced:
            self._all_listed.set()
        self.changes.synced.publish()

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        if old and new and _what_matters(old) == _what_matters(new):
            return  # a heartbeat
        name = (new or old).metadata.name  # type: ignore[union-attr]
        before = self._signals.get(name)
        labels = _changed_labels(old, new)
        for key in labels & self._by_label.keys():
            del self._by_label[key]
        if old and (not new or old.metadata.uid != new.metadata.uid):
            self._index(name, None)
        if new:
            self._index(name, new)
            if NODE_POOL_LABEL in new.metadata.labels:
                self.node_claims.expected.set()
        after = self._signals.get(name)
        self.open_nodes_changes += _if_open(old, before) != _if_open(new, after)
        self.changes.node.publish(old, new)
        is_same = old and new and (old.metadata.uid, old.spec) == (new.metadata.uid, new.spec)
        self._announce(name, before, labels, is_material=not is_same or before != after)
        was_shared = {
            key: self._shared_labels.pop(key) for key in labels & set(self._shared_labels)
        }
        if self.nodes.synced and was_shared != {key: self._is_shared(key) for key in was_shared}:
            self._catalog_changed()

    def _read_again(self, name: str) -> None:
        node, before = self.nodes.get(name), self._signals.get(name)
        self._index(name, node)
        if (after := self._signals.get(name)) != before:
            self.open_nodes_changes += _if_open(node, before) != _if_open(node, after)
            self._announce(name, before, frozenset(), is_material=True)

    def _announce(
        self, name: str, before: DrainSignals | None, labels: frozenset[str], *, is_material: bool
    ) -> None:
        if self.nodes.synced:  # otherwise `synced` is published after the next list
            evacuated = name in self.evacuated or bool(before and before.annotations.evacuate)
            self.changes.node_changed.publish(NodeChange(name, labels, is_material, evacuated))

    def _index(self, name: str, node: objects.Node | None) -> None:
        self._signals.pop(name, None)
        signals = None
        if node is None:
            self.single_use.forget(name)
        else:
            signals = self._signals_as_written(node)
            self.single_use.observe(node, signals, is_watching=self.nodes.synced)
            signals = self.single_use.in_force(node, signals)
            self._signals[name] = signals
        for nodes, belongs in (
            (self.drained, signals and signals.is_drained),
            (self.evacuated, signals and signals.annotations.evacuate),
            (self.upgraded, signals and signals.annotations.upgrade),
            (self.forced, signals and signals.annotations.force_release is not None),
            (self.paused, signals and signals.annotations.paused),
            (self.tainted_by_us, signals and signals.tainted_by_us),
        ):
            (nodes.add if belongs else nodes.discard)(name)
        for since, lasts in (
            (self.marked_since, signals and signals.is_marked),
            (self.noticed_since, signals and signals.notices),
        ):
            if lasts:
                since.setdefault(name, self._clock())
            else:
                since.pop(name, None)

    def _volume_changed(self, old: objects.Volume | None, new: objects.Volume | None) -> None:
        if (volume := new or old) and self.volumes.synced:
            self.changes.volume.publish(volume.metadata.name)

    def _claim_changed(self, old: objects.Claim | None, new: objects.Claim | None) -> None:
        if (claim := new or old) and self.claims.synced:
            self.changes.claim.publish(claim.metadata.namespace)

    def _budget_changed(self, old: objects.Budget | None, new: objects.Budget | None) -> None:
        if budget := new or old:
            namespace, name = budget.metadata.namespace, budget.metadata.name
            known = self._budgets_by_namespace.setdefault(namespace, {})
            if new:
                known[name] = new
            else:
                del known[name]
            if not known:
                del self._budgets_by_namespace[namespace]
            self.changes.budget.publish(namespace)


def annotations_of(subject: objects.Named | None) -> Annotations:
    """Return what an object's nodeevictor.io annotations say. A missing object says nothing."""
    if subject is None or not subject.metadata.annotations:
        return Annotations()
    return read_annotations(subject.metadata.annotations, subject.metadata.uid)


def describe_lag(watch: Watch[Any]) -> str:
    """Return a clause that says which cache is behind and why, with a remedy if one is known."""
    collection = watch.path.rpartition("/")[2]
    hint = ""
    if collection == resources.POLICIES.plural and watch.problem.startswith("404"):
        hint = "; install the CRDs: nodeevictor crds | kubectl apply -f -"
    elif watch.problem.startswith("403"):
        hint = "; apply this release's roles"
    return f"the daemon's view of {collection} is not current ({watch.problem}{hint})"


def _changed_labels(old: objects.Node | None, new: objects.Node | None) -> frozenset[str]:
    before, after = (node.metadata.labels if node else {} for node in (old, new))
    return frozenset(key for key, _ in before.items() ^ after.items())


def _if_open(node: objects.Node | None, signals: DrainSignals | None) -> object:
    return (
        (node.metadata.uid, node.spec.taints)
        if node and signals and not signals.is_marked
        else None
    )


def _what_matters(node: objects.Node) -> tuple[object, ...]:
    meta = node.metadata
    return meta.uid, meta.labels, meta.annotations, node.spec, node.status
