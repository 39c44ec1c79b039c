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
        self._bare: tuple[object, list[Member]] = (None, [])

    def bare(self) -> list[Member]:
        """Members whose local disk is on a node, and whose pod is not, or not for long."""
        guard, members = self._guard, self._guard.members()
        if self._bare[0] is not members:
            pods = guard.pods()
            found = [
                member
                for member in members.values()
                if member.storage is Storage.LOCAL and member.node
                if not member.scheduled or member.terminating or pods[member.id].is_finished
            ]
            self._bare = members, found
        return self._bare[1]

    def are_at_risk(self) -> bool:
        """As `Database.disks_at_risk`."""
        observer, marked = self._guard.observer, self._services.cluster.marked_since
        exists = observer is not None and not observer.absence
        return exists and any(member.node in marked for member in self.bare())

    def is_freed(self, member: Member, node: Node) -> bool:
        """Stored, so that it would survive a crash, and confirmed by the latest plan."""
        guard = self._guard
        stored = any(
            (disk.member, disk.node_uid) == (member.id, node.uid)
            and (node.controls.reboots or not disk.for_reboot_only)
            for disk in guard.record.state.progress.freed
        )
        verdict = guard.verdict_on(member)
        confirmed = verdict is not None and not verdict.holds_node
        recent = guard.planned and self._services.clock() - guard.planned[0] < _PLAN_GOOD_FOR
        return stored and confirmed and bool(recent) and not node.controls.paused

    def is_empty(self, member: Member) -> bool:
        """Whether the last reading proved that the database needs nothing of it."""
        reading = self._guard.reading
        standing = reading.members.get(member.id) if reading else None
        return standing is not None and standing.health is Health.RETIRED

    def to_anchor(self) -> tuple[set[str], set[str]]:
        """The nodes that need an anchor, and those that keep the one they have and get no other."""
        guard, cluster = self._guard, self._services.cluster
        wanted: set[str] = set()
        spared: set[str] = set()
        is_deleted = guard.record.policy.metadata.deletion_timestamp is not None
        is_gone = is_deleted and not guard.pods() and not self.are_at_risk()
        if guard.is_observing or guard.in_own_namespace or is_gone:
            return wanted, spared
        if guard.blind:
            spared = {name for _, name in cluster.nodes.items}
        leaving = {m.member for m in guard.progress.moves if m.stage is not Stage.PREPARING}
        for member in self.bare():
            node = guard.describe(member.node or "")
            if node is None or (not member.scheduled and self.is_freed(member, node)):
                continue
            if self.is_empty(member):
                continue
            verdict = guard.verdict_on(member)
            reason = verdict.hold.reason if verdict else None
            # A member that we have just let go is a reading away from being freed.
            is_going = reason in _PASSING or (reason and reason.phase in _ALL_BUT_GONE)
            (spared if node.is_marked and member.id in leaving and is_going else wanted).add(
                node.name
            )
        return wanted, spared


_ALL_BUT_GONE = (Phase.RELEASING, Phase.RELEASED)
