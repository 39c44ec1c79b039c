"""Notices what cannot be held: members that go by a way that passes no webhook."""

from collections import deque
from typing import TYPE_CHECKING

from nodeevictor.cluster.caches import annotations_of
from nodeevictor.cluster.tolerations import tolerated_mark
from nodeevictor.daemon.services import Services
from nodeevictor.kube import objects
from nodeevictor.kube.objects import CORDON, Pod, PodSpec
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.drainers import Table
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Member
from nodeevictor.model.units import format_instant

if TYPE_CHECKING:
    from nodeevictor.daemon.policy.guard import Guard

_KEPT = 100
_CLOCKS_DIFFER = 2.0
_LONGEST_DOUBT = 60.0
_NODE_IS_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def node_failure(pod: Pod, node: objects.Node | None) -> tuple[str, str] | None:
    """What is about to end a scheduled pod, as its kind and a phrase to follow its name."""
    name = pod.spec.node_name
    if node is None:
        return "NodeLost", f"is on {name}, which is gone"
    for taint in node.spec.taints:
        if taint.effect != "NoExecute":
            continue
        if taint.key in _NODE_IS_DOWN:
            return "NodeLost", f"is on {name}, which is {taint.key.rpartition('/')[2]}"
        tolerations = [each for each in pod.spec.tolerations if each.tolerates(taint)]
        if not tolerations or any(each.toleration_seconds is not None for each in tolerations):
            return "NoExecute", f"is on {name}, which has the taint {taint.key}:NoExecute"
    return None


def toleration_warning(pod: PodSpec, table: Table) -> str:
    for row in sorted(table.values(), key=lambda row: not row.skips_tolerating):
        if (taint := tolerated_mark(pod, row)) and row.skips_tolerating:
            return f"its pods tolerate {taint}, so {row.name} ends their node without asking"
        if taint:
            return f"its pods tolerate {taint}, so they come back to a node that {row.name} drains"
    if pod.tolerates(CORDON):
        return f"its pods tolerate {CORDON.key}, so they come back to a cordoned node"
    return ""


class DisruptionTracker:
    def __init__(self, services: Services, guard: "Guard"):
        self.recent: deque[tuple[str, Incident]] = deque(maxlen=_KEPT)  # each with its node
        self._services = services
        self._guard = guard
        self._unrecovered: dict[str, tuple[str, str, float]] = {}  # member: zone, pod UID, time
        self._told: deque[tuple[str, str]] = deque(maxlen=_KEPT)
        self._unconfirmed: deque[tuple[float, Member, str, str]] = deque(maxlen=_KEPT)
        self._counted: set[str] = set()  # those of `_unrecovered` that the metric has
        self._warned: set[tuple[str, str]] = set()

    @property
    def awaits_a_reading(self) -> bool:
        return bool(self._unrecovered or self._unconfirmed)

    @property
    def is_in_doubt(self) -> bool:
        """A pod has gone, and the next reading will tell whether it was still needed."""
        return bool(self._unconfirmed)

    def open_zones(self) -> set[str]:
        """The zones of members that went by themselves, until the database is over it."""
        observation = self._guard.observation
        failing = self._node_failure()
        for member, (_, pod_uid, at) in list(self._unrecovered.items()):
            if observation is None or observation.blocker or observation.taken_at <= at:
                continue
            member_status = observation.members.get(member)
            if member_status is None:
                down = any(each.health is Health.DOWN for each in observation.members.values())
                healed = not down and not observation.unnamed_missing
            else:
                is_back = member_status.health is Health.UP and member_status.pod_uid != pod_uid
                is_back &= member not in failing
                healed = is_back or member_status.health is Health.DRAINED
            if healed:
                del self._unrecovered[member]
                self._counted.discard(member)
        doomed = filter(self._is_news, failing.values())
        return {zone for zone, _, _ in self._unrecovered.values()} | set(map(self._zone_of, doomed))

    def _warn_of_failing_nodes(self) -> None:
        """A pod can outlast its node by minutes, or for ever if it tolerates that."""
        failing = {(m.pod_uid, m.node_failure): m for m in self._node_failure().values()}
        for key, member in failing.items():
            if key not in self._warned and self._is_news(member):
                message = (
                    f"{member.pod} {member.node_failure}. "
                    f"Zone {self._zone_of(member)} counts as open"
                )
                subjects = (
                    self._guard.status_store.subject,
                    self._services.node_subject(member.node or ""),
                )
                self._services.events.emit("NodeFailing", message, *subjects, warning=True)
        self._warned = set(failing)

    def forced(self, move: Move) -> None:
        why = annotations_of(self._services.cluster.nodes.get(move.node)).force_release
        message = f"{move.pod} was released with no evidence, by force-release: {why}"
        self._record(move.node, move.zone, "ForcedRelease", move.pod, message)

    def pod_ending(self, pod: Pod, member: Member | None) -> None:
        """`member` is as it was while the pod ran."""
        name, cluster = pod.spec.node_name, self._services.cluster
        if member is None or not name or pod.is_finished or self._is_expected(member):
            return
        kind, how = node_failure(pod, cluster.nodes.get(name)) or ("", "")
        if kind:
            how = f"was deleted, since it {how}"
        elif name in cluster.drained and self._is_overdue(member):
            kind, how = "ForcedUpgrade", f"was deleted from {name} when its drainer ran out of time"
        elif name in cluster.marked_since:
            kind, how = "Deleted", f"was deleted while held on {name}"
        how = how or f"was deleted from {name} by someone else"
        if self._is_being_excluded(member):
            # Its operator deletes it as soon as it is empty, often before we have seen that.
            self._unconfirmed.append((self._services.clock(), member, kind, how))
        else:
            self._tell(member, name, kind, how)

    def review(self) -> None:
        self._evaluate_unconfirmed()
        self._warn_of_failing_nodes()

    def _evaluate_unconfirmed(self) -> None:
        observation = self._guard.observation
        for suspect in list(self._unconfirmed):
            at, member, kind, how = suspect
            if observation and not observation.blocker and observation.taken_at > at:
                member_status = observation.members.get(member.id)
                was_needed = (
                    member_status is not None and member_status.health is not Health.DRAINED
                )
            elif self._services.clock() - at < _LONGEST_DOUBT:
                continue
            else:
                was_needed = True
            self._unconfirmed.remove(suspect)
            if was_needed:
                self._tell(member, member.node or "", kind, how)

    def node_gone(self, name: str, members: list[Member]) -> None:
        """`members` are as they were while the node existed."""
        freed = {disk.member for disk in self._guard.drain_state.freed}
        for member in members:
            if member.id not in freed and not self._is_expected(member):
                self._tell(member, name, "NodeLost", f"was on {name} when that node was deleted")
                if unhealed := self._unrecovered.get(member.id):  # the very same pod may yet run
                    self._unrecovered[member.id] = unhealed[0], "(any)", unhealed[2]

    def _is_news(self, member: Member) -> bool:
        return member.id not in self._unrecovered and not self._is_expected(member)

    def _node_failure(self) -> dict[str, Member]:
        return {
            name: member for name, member in self._guard.members().items() if member.node_failure
        }

    def _zone_of(self, member: Member) -> str:
        observation = self._guard.observation
        member_status = observation.members.get(member.id) if observation else None
        return (member_status and member_status.zone) or member.zone or member.node or ""

    def _is_expected(self, member: Member) -> bool:
        guard = self._guard
        observation = guard.observation
        groups = (
            {name: each.group for name, each in observation.members.items()} if observation else {}
        )
        group = groups.get(member.id)
        return guard.disks.is_empty(member) or any(
            move.stage is not Stage.PREPARING
            and (
                (move.member, move.node) == (member.id, member.node)
                # A controller takes the whole group down with the one that we evicted.
                or bool(group and groups.get(move.member) == group)
            )
            and move.stage is not Stage.WITHDRAWN
            for move in guard.drain_state.moves
        )

    def _is_being_excluded(self, member: Member) -> bool:
        moves = self._guard.drain_state.moves
        return any(m.member == member.id and m.strategy is Strategy.EXCLUSION for m in moves)

    def _is_overdue(self, member: Member) -> bool:
        member_decision, node = (
            self._guard.decision_on(member),
            self._guard.describe(member.node or ""),
        )
        if member_decision is None or node is None or node.deadline is None:
            return False
        at = node.deadline.near_at or node.deadline.for_member(member)
        return self._services.clock() >= at - _CLOCKS_DIFFER

    def _tell(self, member: Member, node: str, kind: str, how: str) -> None:
        services, guard = self._services, self._guard
        if guard.is_observing or (
            guard.status_store.policy.metadata.deletion_timestamp and not kind
        ):
            return
        if (member.id, member.pod_uid + kind) in self._told:
            return
        self._told.append((member.id, member.pod_uid + kind))
        zone = self._zone_of(member) or node
        self._unrecovered[member.id] = zone, member.pod_uid, services.clock()
        message = f"{member.pod} {how}. Zone {zone} counts as open until the database has recovered"
        if not kind:
            services.events.emit("Disrupted", message, guard.status_store.subject)
            return
        if member.id not in self._counted:  # a forced upgrade takes the pod, and then its node
            self._counted.add(member.id)
            services.metrics.bypasses.inc(policy=guard.key)
        subjects = guard.status_store.subject, services.node_subject(node)
        services.events.emit("Bypassed", f"{kind}: {message}", *subjects, warning=True)
        self._record(node, zone, kind, member.pod, message)

    def _record(self, node: str, zone: str | None, kind: str, pod: str, message: str) -> None:
        time, policy = format_instant(self._services.clock()), self._guard.key
        incident = Incident.of(
            time=time, kind=kind, policy=policy, pod=pod, zone=zone, message=message
        )
        self.recent.append((node, incident))
