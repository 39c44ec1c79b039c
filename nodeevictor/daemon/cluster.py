"""The cluster-wide caches, and what they say about a node."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nodeevictor.daemon.settings import Settings
from nodeevictor.kube import objects, resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.watch import Watch
from nodeevictor.model import names
from nodeevictor.model.annotations import Controls, read_controls
from nodeevictor.model.clock import Clock

_SCALE_DOWN_TAINT = "ToBeDeletedByClusterAutoscaler"
_DRAIN_TAINTS = frozenset({"karpenter.sh/disrupted", _SCALE_DOWN_TAINT})
_EKS_TAINT = ("eks.amazonaws.com/nodegroup", "unschedulable")


@dataclass(slots=True)
class Listeners:
    synced: Callable[[], None] = lambda: None
    node: Callable[[objects.Node | None, objects.Node | None], None] = lambda old, new: None
    placement: Callable[[str | None], None] = lambda namespace: None  # None is everywhere
    policy: Callable[[objects.Policy | None, objects.Policy | None], None] = lambda old, new: None
    budget: Callable[[str], None] = lambda namespace: None


class Cluster:
    def __init__(self, kube: Kube, settings: Settings, clock: Clock):
        self.listeners = Listeners()
        self.marked_since: dict[str, float] = {}  # since we saw it: a restart only delays
        self.forced: set[str] = set()
        self.tainted_by_us: set[str] = set()
        self._clock = clock
        self._taints = _DRAIN_TAINTS | set(settings.drain_taints)
        self._own_namespace = settings.namespace
        self._budgets_by_namespace: dict[str, dict[str, objects.Budget]] = {}

        shared: dict[str, Any] = {
            "period": settings.watch_period,
            "on_sync": lambda: self.listeners.synced(),
        }
        self.nodes = Watch(
            kube, resources.NODES.path(), objects.Node, on_change=self._node_changed, **shared
        )
        self.volumes = Watch(
            kube,
            resources.VOLUMES.path(),
            objects.Volume,
            on_change=lambda old, new: self.listeners.placement(None),
            **shared,
        )
        self.claims = Watch(
            kube, resources.CLAIMS.path(), objects.Claim, on_change=self._claim_changed, **shared
        )
        self.budgets = Watch(
            kube, resources.BUDGETS.path(), objects.Budget, on_change=self._budget_changed, **shared
        )
        self.policies = Watch(
            kube,
            resources.POLICIES.path(),
            objects.Policy,
            on_change=lambda old, new: self.listeners.policy(old, new),
            **shared,
        )
        self.namespace = Watch(
            kube,
            resources.NAMESPACES.path(),
            objects.Named,
            selector=f"kubernetes.io/metadata.name={settings.namespace}",
            on_change=lambda old, new: self.listeners.synced(),
            **shared,
        )
        self.watches: tuple[Watch[Any], ...] = (
            self.policies,
            self.nodes,
            self.volumes,
            self.claims,
            self.budgets,
            self.namespace,
        )

    @property
    def unsynced(self) -> str:
        """Empty once every cache is current. Otherwise, which is not, and why."""
        return next((describe_lag(watch) for watch in self.watches if not watch.synced), "")

    @property
    def own_namespace(self) -> objects.Named | None:
        return self.namespace.get(self._own_namespace)

    def is_marked(self, node: objects.Node) -> bool:
        return node.spec.unschedulable or any(
            taint.key in self._taints or (taint.key, taint.value) == _EKS_TAINT
            for taint in node.spec.taints
        )

    def each_node(self) -> Iterator[tuple[objects.Node, bool]]:
        return ((n, n.metadata.name in self.marked_since) for n in self.nodes.items.values())

    def budgets_in(self, namespace: str) -> Iterable[objects.Budget]:
        return self._budgets_by_namespace.get(namespace, {}).values()

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        if old and new and _what_matters(old) == _what_matters(new):
            return  # a heartbeat
        if old and (not new or old.metadata.uid != new.metadata.uid or not self.is_marked(new)):
            self.marked_since.pop(old.metadata.name, None)
        if old:
            self.forced.discard(old.metadata.name)
            self.tainted_by_us.discard(old.metadata.name)
        if new and any(taint.key == names.EMPTYING_TAINT for taint in new.spec.taints):
            self.tainted_by_us.add(new.metadata.name)
        if new and self.is_marked(new):
            self.marked_since.setdefault(new.metadata.name, self._clock())
        if new and controls_of(new).force_release is not None:
            self.forced.add(new.metadata.name)
        self.listeners.node(old, new)
        self.listeners.placement(None)

    def _claim_changed(self, old: objects.Claim | None, new: objects.Claim | None) -> None:
        if claim := new or old:
            self.listeners.placement(claim.metadata.namespace)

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
            self.listeners.budget(namespace)


def is_scaling_down(node: objects.Node) -> bool:
    return any(taint.key == _SCALE_DOWN_TAINT for taint in node.spec.taints)


def controls_of(subject: objects.Named | None) -> Controls:
    annotations = subject.metadata.annotations if subject else None
    return read_controls(annotations) if annotations else Controls()


def describe_lag(watch: Watch[Any]) -> str:
    collection = watch.path.rpartition("/")[2]
    hint = ""
    if collection == resources.POLICIES.plural and watch.problem.startswith("404"):
        hint = "; install the CRDs: nodeevictor crds | kubectl apply -f -"
    return f"the daemon's view of {collection} is not current ({watch.problem}{hint})"


def _what_matters(node: objects.Node) -> tuple[object, ...]:
    return node.metadata.uid, node.metadata.labels, node.metadata.annotations, node.spec
