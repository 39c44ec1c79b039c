"""Which of a policy's local disks have no pod over them, and whether they are still needed."""

from typing import TYPE_CHECKING

from nodeevictor.daemon.services import Services
from nodeevictor.model.drain_state import Stage
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Member, Node, Storage

if TYPE_CHECKING:
    from nodeevictor.daemon.policy.guard import Guard

_PLAN_GOOD_FOR = 3.0
_PASSING = (Reason.STALE_READING, Reason.CHECKING)


class Disks:
    def __init__(self, services: Services, guard: "Guard"):
        self._services = services
        self._guard = guard
        self._without_pod: tuple[object, list[Member]] = (None, [])

    def without_pod(self) -> list[Member]:
        """Members whose local disk is on a node, and whose pod is not, or not for long."""
        guard, members = self._guard, self._guard.members()
        if self._without_pod[0] is not members:
            pods = guard.pods()
            found = [
                member
                for member in members.values()
                if member.storage is Storage.LOCAL and member.node
                if not member.scheduled or member.terminating or pods[member.id].is_finished
            ]
            self._without_pod = members, found
        return self._without_pod[1]

    def are_at_risk(self) -> bool:
        """As `Database.disks_at_risk`."""
        poller, marked = self._guard.poller, self._services.cluster.marked_since
        exists = poller is not None and not poller.absence
        return exists and any(member.node in marked for member in self.without_pod())

    def is_freed(self, member: Member, node: Node) -> bool:
        """Stored, so that it would survive a crash, and confirmed by the latest plan."""
        guard = self._guard
        stored = any(
            (disk.member, disk.node_uid) == (member.id, node.uid)
            and (node.annotations.reboots or not disk.for_reboot_only)
            for disk in guard.status_store.state.drain_state.freed
        )
        member_decision = guard.decision_on(member)
        confirmed = member_decision is not None and not member_decision.holds_node
        recent = guard.planned and self._services.clock() - guard.planned[0] < _PLAN_GOOD_FOR
        return stored and confirmed and bool(recent) and not node.annotations.paused

    def is_empty(self, member: Member) -> bool:
        """Whether the last reading proved that the database needs nothing of it."""
        observation = self._guard.observation
        member_status = observation.members.get(member.id) if observation else None
        return member_status is not None and member_status.health is Health.DRAINED

    def to_anchor(self) -> tuple[set[str], set[str]]:
        """The nodes that need an anchor, and those that keep the one they have and get no other."""
        guard, cluster = self._guard, self._services.cluster
        wanted: set[str] = set()
        spared: set[str] = set()
        is_deleted = guard.status_store.policy.metadata.deletion_timestamp is not None
        is_gone = is_deleted and not guard.pods() and not self.are_at_risk()
        if guard.is_observing or guard.in_own_namespace or is_gone:
            return wanted, spared
        if guard.not_synced:
            spared = {name for _, name in cluster.nodes.items}
        leaving = {m.member for m in guard.drain_state.moves if m.stage is not Stage.PREPARING}
        for member in self.without_pod():
            node = guard.describe(member.node or "")
            if node is None or (not member.scheduled and self.is_freed(member, node)):
                continue
            if self.is_empty(member):
                continue
            member_decision = guard.decision_on(member)
            reason = member_decision.hold.reason if member_decision else None
            # A member that we have just let go is a reading away from being freed.
            is_going = reason in _PASSING or (reason and reason.phase in _ALL_BUT_GONE)
            (spared if node.is_marked and member.id in leaving and is_going else wanted).add(
                node.name
            )
        return wanted, spared


_ALL_BUT_GONE = (Phase.RELEASING, Phase.RELEASED)
