"""Remembers the members that were forced off a node or lost with one, until they are rebuilt."""

from collections.abc import Iterator

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.disruptions import NODE_IS_DOWN, is_expected
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.model.state import Host, Loss, State
from nodeevictor.model.units import format_names

_UNRELEASED = (Stage.PREPARING, Stage.WITHDRAWN)


class LossTracker:
    """The owner of one policy's `hosts` and `losses`. Its mappings are replaced, never changed.

    A loss keeps the PDBs tight and protects the database's other nodes. A member with no data has
    nothing to rebuild, so it is never counted as lost.
    """

    def __init__(self, cluster: Cluster, clock: Clock, stored: State):
        on_disks = {
            member: Host(node=disk.node, node_uid=disk.node_uid)
            for member, disk in stored.disks.items()
        }
        self.hosts = on_disks | stored.hosts
        self.losses = stored.losses
        self._cluster = cluster
        self._clock = clock

    def update(self, view: PolicyView) -> None:
        """Note the new losses, and end them all once the database is whole."""
        if view.is_observing or view.is_deleted or view.in_own_namespace:
            self.losses = {}
            self.hosts = self.hosts if view.not_synced else self._hosts_now(view)
            return
        losses = {**self.losses, **view.state.losses}  # another replica may have seen more
        if not view.not_synced and view.traits:
            lost = dict(self._lost_now(view))
            for member, node in lost.items():
                losses.setdefault(member, Loss(node=node, at=self._clock()))
            if losses and (_is_stopped(view) or (not lost and _is_whole(view, losses))):
                losses = {}
            self.hosts = self._hosts_now(view)
        self.losses = losses

    def _lost_now(self, view: PolicyView) -> Iterator[tuple[str, str]]:
        """Yield each member of whose loss there is a sign at this moment, with its node."""
        for name, host in self.hosts.items():
            node = self._cluster.nodes.get(host.node)
            is_gone = node is None or node.metadata.uid != host.node_uid
            if is_gone and not _was_given_up(view, name, host):
                yield name, host.node
        for member in view.members.values():
            is_failing = member.node_failure and not self._is_back(member)
            if is_failing and _has_data(view, member) and not is_expected(view, member):
                yield member.id, member.node or ""
        for name, unrecovered in view.disruptions.unrecovered.items():
            if unrecovered.forced_off:
                yield name, unrecovered.forced_off
        for move in view.drain_state.moves:
            if move.forced and move.stage is Stage.RELEASED:
                now = view.members.get(move.member)
                if _has_data(view, now) if now else move.member in self.hosts:
                    yield move.member, move.node

    def _is_back(self, member: Member) -> bool:
        """Return whether the pod is Ready under a taint that outlasts a reboot by some seconds.

        Kubernetes takes Ready from the pods of a node that is really down.
        """
        node = self._cluster.nodes.get(member.node or "")
        taints = node.spec.taints if node else ()
        return member.ready and any(taint.key in NODE_IS_DOWN for taint in taints)

    def _hosts_now(self, view: PolicyView) -> dict[str, Host]:
        return {
            member.id: Host(node=node.metadata.name, node_uid=node.metadata.uid)
            for member in view.members.values()
            if _has_data(view, member) and not member.scaled_down
            if (node := self._cluster.nodes.get(member.node or ""))
        }


def describe(view: PolicyView) -> str:
    """Return a clause that names the lost members and their nodes."""
    lost = (f"{member} on {loss.node}" for member, loss in view.losses.items())
    return f"the database is not whole since it lost {format_names(lost)}"


def _has_data(view: PolicyView, member: Member) -> bool:
    return member.storage is not Storage.NONE and not disks.is_empty(view, member)


def _was_given_up(view: PolicyView, member: str, host: Host) -> bool:
    """Return whether the daemon had decided that the database can do without this node."""
    state, place = view.drain_state, (member, host.node_uid)
    now = view.members.get(member)
    if now and disks.is_empty(view, now):
        return True
    moves = [m for m in state.moves if (m.member, m.node_uid) == place]
    if any(move.forced for move in moves):
        return False
    for_good = {(disk.member, disk.node_uid) for disk in state.freed if not disk.for_reboot_only}
    for_good |= {(disk.member, disk.node_uid) for disk in state.released}
    for_good |= {(move.member, move.node_uid) for move in state.completed_exclusions}
    # Maintenance counts on the data coming back, which a local disk now cannot.
    had_local_disk = now is not None and now.storage is Storage.LOCAL
    return place in for_good or any(
        not (had_local_disk and move.strategy is Strategy.MAINTENANCE)
        for move in moves
        if move.stage not in _UNRELEASED
    )


def _is_stopped(view: PolicyView) -> bool:
    """Return whether the database was deleted or scaled to zero, so that nothing will rebuild."""
    return bool(view.absence) or (
        view.observation is not None and not (view.placement.size or view.pods)
    )


def _is_whole(view: PolicyView, losses: dict[str, Loss]) -> bool:
    """Return whether a reading since the losses shows a database that has been whole for `settle`.

    A lost member may be back, replaced under another name or scaled away, so every member counts.
    """
    observation, since = view.observation, view.healthy_since
    if observation is None or observation.blocker or observation.unnamed_missing:
        return False
    if observation.taken_at <= max(view.disrupted_at, *(loss.at for loss in losses.values())):
        return False
    if view.traits is None or since.stable_since is None:  # it is None while degraded
        return False
    if not all(_is_sound(view, observation, member) for member in observation.members):
        return False
    whole_since = max([since.stable_since, *(at for _, at in since.up_since.values())])
    return observation.taken_at - whole_since >= view.config.rules(view.traits, None).settle


def _is_sound(view: PolicyView, observation: Observation, member: str) -> bool:
    health = observation.members[member].health
    # A member whose pod has failed since the reading is no longer in `up_since`.
    return health is Health.DRAINED or (
        health is Health.UP and member in view.healthy_since.up_since
    )
