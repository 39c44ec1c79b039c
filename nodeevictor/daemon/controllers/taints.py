"""Keeps new pods off the nodes that are being emptied although no drainer has cordoned them."""

from collections.abc import Iterable

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.closed_nodes import (
    destinations,
    needed_by_members,
    needed_in_their_turn,
)
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Move, Strategy, TaintedNode


class TaintController(Controller[None]):
    """Puts our NoSchedule taint on the nodes that are being emptied, and takes it off again.

    The taint follows from stored state and annotations alone, so a crash cannot leave one behind.
    """

    failure_message = "taint not changed"

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        leadership: Leadership,
        clock: Clock,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._leadership = leadership
        self._clock = clock

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the taints after each plan."""
        return [self._policies.subscribe(self._queue_if_wrong)]

    async def reconcile(self, key: None) -> None:
        """Add each missing taint, and remove each that is not needed any more."""
        for node, wanted in self._wrong_nodes().items():
            await set_taint(self._kube, node, present=wanted)

    def _queue_if_wrong(self) -> None:
        if self._wrong_nodes():
            self.queue.add(None)

    def _wrong_nodes(self) -> dict[str, bool]:
        """Return the nodes whose taint must change, each with whether it should have the taint."""
        cluster = self._cluster
        if cluster.unsynced:
            return {}
        views = self._policies.views()
        emptying, closed = set(), set()
        for view in views:
            progress = view.state.drain_state
            emptying |= self._existing(
                move
                for move in progress.moves
                if move.strategy is Strategy.EXCLUSION and move.is_active and move.is_set_up
            )
            closed |= self._existing(progress.tainted_nodes)
        # While a node waits for its drainer to retry, a member must be able to return to its disk.
        for view in views if closed else ():
            closed -= {m.node for m in view.without_pod if not disks.is_empty(view, m)}
        # A member that is being excluded may have a vote or a copy that the database lacks.
        for view in views if emptying else ():
            if view.observation and view.observation.blocker:
                emptying -= {m.node for m in view.without_pod if not m.scheduled}
            emptying -= {m.node for m in view.without_pod if disks.is_kept_from_data(view, m)}
        wanted = closed.union(*(view.nodes_to_taint for view in views))
        if self._leadership.is_enforcing or any(view.state.drain_active for view in views):
            needed = self._awaited() | needed_in_their_turn(cluster, views, self._clock())
            wanted |= (cluster.evacuated - needed) | self._closed_for_others(views)
        missing = (wanted | (emptying - cluster.drained)) - cluster.tainted_by_us
        # Until every policy has been planned, a taint may be one that it will want.
        is_known = all(view.plan and not view.pods_unsynced for view in views)
        spare = cluster.tainted_by_us - wanted - emptying
        spare -= set() if is_known else cluster.noticed_since.keys()
        outdated = set(filter(self._has_former_key, cluster.tainted_by_us))
        return dict.fromkeys(missing | outdated, True) | dict.fromkeys(spare, False)

    def _closed_for_others(self, views: list[PolicyView]) -> set[str]:
        """Return the nodes that are not being emptied, and on which no moving member may land."""
        cluster = self._cluster
        closed = (cluster.upgraded - cluster.evacuated) | destinations(cluster, views).outside
        return closed - needed_by_members(cluster, views, closed, self._clock())

    def _has_former_key(self, name: str) -> bool:
        node = self._cluster.nodes.get(name)
        taints = node.spec.taints if node else ()
        return any(taint.key == names.FORMER_EMPTYING_TAINT for taint in taints)

    def _awaited(self) -> set[str]:
        """Return the evacuated nodes that a crashed member may have to come back to.

        Its disk may hold a copy that the database needs, so the taint must not keep its pod away.
        """
        views = self._policies.views() if self._cluster.evacuated else ()
        busy = {move.node for view in views for move in view.drain_state.moves}
        return {
            member.node
            for view in views
            for member in view.without_pod
            if member.node and member.pod_uid and not member.scheduled
            if member.node not in busy and not disks.is_empty(view, member)
            if not any(disk.member == member.id for disk in view.drain_state.freed)
        }

    def _existing(self, entries: Iterable[Move | TaintedNode]) -> set[str]:
        nodes = self._cluster.nodes
        return {
            each.node
            for each in entries
            if (node := nodes.get(each.node)) and node.metadata.uid == each.node_uid
        }


async def set_taint(kube: Kube, name: str, *, present: bool) -> None:
    """Put our taint on a node, or take it off. One with the former key goes in the same write."""
    path = NODES.path(name=name)
    node = await kube.find(path, Json)
    if node is None:
        return
    before = node["spec"].get("taints", [])
    taints = [taint for taint in before if taint["key"] not in names.EMPTYING_TAINTS]
    ours = [taint["key"] for taint in before if taint not in taints]
    if ours != ([names.EMPTYING_TAINT] if present else []):
        taints += [{"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}] if present else []
        # The list is replaced whole, so another writer's taint must conflict, not vanish.
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        await kube.patch(path, {"metadata": version, "spec": {"taints": taints}})
