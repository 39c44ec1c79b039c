"""Judges a CloudNativePG cluster from its resource and its instances' answers. Does no I/O.

Readiness and the resource's `readyInstances` are never used, since a replica that streams nothing
is Ready. Nor is a replica's `timeLineID`, which is that of its last restart point, and so stays
behind for minutes after a switchover. A replica that streams from the primary has its history.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.cloudnativepg.instance import Status, position
from nodeevictor.drivers.cloudnativepg.resource import Cluster
from nodeevictor.drivers.common.constraints import PrimaryReplica
from nodeevictor.drivers.common.contract import Members, why_not_running
from nodeevictor.drivers.common.procedures import Switchover
from nodeevictor.drivers.common.quoting import plain
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, MoveStatus, Observation, blocked
from nodeevictor.model.units import format_bytes, format_names

Answers = Mapping[str, Status | str]  # an instance's status, or a phrase on why there is none
_DISCARDS = (
    "nodeMaintenanceWindow has reusePVC: false, so the operator deletes the claims of any pod "
    "that cannot be scheduled, whatever the other instances hold"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Handover(Switchover):
    """A `Switchover` that also waits for the successor of an instance whose claims are gone.

    That successor has the same name from CloudNativePG 1.30 on, and a new one before.
    """

    missing: int  # instances that the operator has yet to begin

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return a status that holds while the instance leads, and later until it is replaced."""
        if self.missing and not move.is_active and move.member not in self.members:
            cause = f"the operator has yet to replace {move.member}"
            return MoveStatus(Hold(Reason.RECOVERING, cause))
        return Switchover.status(self, move, successors)


def evaluate(
    cluster: Cluster, members: Members, answers: Answers, *, max_lag: int, taken_at: float
) -> Observation:
    """Return the observation of a cluster, which holds every instance unless it has one primary."""
    leader, size = cluster.status.current_primary, members.size
    primary = answers.get(leader)
    if hold := _unsupported(cluster):
        return blocked(taken_at, hold, size=size)
    if size == len(answers) == 1 and primary and why_not_running(members.by_id[leader].pod):
        # Nothing can answer then, and a reboot of the node with its disk must still be let through.
        return _observation(cluster, members, {leader: str(primary)}, None, taken_at)
    if hold := _without_primary(cluster, answers):
        return blocked(taken_at, hold, size=size)
    assert isinstance(primary, Status)
    details = {
        name: "" if name == leader else _why_unproven(name, answer, primary, max_lag)
        for name, answer in answers.items()
    }
    return _observation(cluster, members, details, primary, taken_at)


def _unsupported(cluster: Cluster) -> Hold | None:
    if cluster.is_replica:
        cause = f"{cluster.title} is a replica cluster, which does not report who streams from it"
        return Hold(Reason.INVALID_POLICY, cause, "Guard its pods with a workload policy instead")
    if cluster.is_hibernated:
        cause = f"{cluster.title} is hibernated, so nothing shows which disk has its data"
        return Hold(Reason.UNREADABLE, cause, "Set its annotation cnpg.io/hibernation to off")
    if cluster.discards_claims and cluster.spec.instances == 1:
        return Hold(Reason.LAST_COPY, _DISCARDS, "Remove nodeMaintenanceWindow from the Cluster")
    return None


def _without_primary(cluster: Cluster, answers: Answers) -> Hold | None:
    """Why the cluster has no primary on which the operator and the instances agree."""
    current, target = cluster.status.current_primary, cluster.status.target_primary
    if not current:
        return Hold(Reason.UNHEALTHY, "the operator has not started a primary yet")
    if current != target:
        to = "" if target == "pending" else f" to {plain(target)}"
        cause = f"the operator is moving the primary from {plain(current)}{to}"
        return Hold(Reason.MOVING_LEADER, cause, "The drain goes on once that is done")
    statuses = {name: each for name, each in answers.items() if isinstance(each, Status)}
    primary = answers.get(current, "has no pod")
    if isinstance(primary, str):
        reason = Reason.UNHEALTHY if statuses else Reason.UNREADABLE
        return Hold(reason, f"the primary {plain(current)} {primary}")
    if why := _why_stopped(primary):
        return Hold(Reason.UNHEALTHY, f"the primary {current} {why}")
    if not (primary.is_primary and primary.system_id and position(primary.current_lsn)):
        return Hold(Reason.UNHEALTHY, f"{current} should be the primary, and does not run as one")
    # One that is stopped still calls itself what its files say, and takes no writes.
    leaders = [name for name, each in statuses.items() if each.is_primary and each.current_lsn]
    if len(leaders) > 1:
        return Hold(Reason.UNHEALTHY, f"{format_names(leaders)} each run as the primary")
    return None


def _why_stopped(status: Status) -> str:
    if status.is_pg_rewind_running:
        return "is being rewound"
    return "is fenced or restarting" if status.might_be_unavailable else ""


def _why_unproven(name: str, replica: Status | str, primary: Status, max_lag: int) -> str:
    """Why the replica is no current copy. Either side may be seconds late to see a broken link."""
    if isinstance(replica, str):
        return replica
    if why := _why_stopped(replica):
        return why
    if replica.is_primary:
        return "does not run as a replica"
    if replica.system_id != primary.system_id:
        return "does not hold the primary's database"
    senders = (each for each in primary.replication_info if each.application_name == name)
    if not (replica.is_wal_receiver_active and any(s.state == "streaming" for s in senders)):
        return "is not streaming from the primary"
    if replica.replay_paused:
        return "has paused its replay"
    ahead, replayed = position(primary.current_lsn), position(replica.replay_lsn)
    if ahead is None or replayed is None:
        return "has an unknown lag"
    if (lag := ahead - replayed) > max_lag:
        return f"is {format_bytes(lag)} behind in replay"
    return ""


def _observation(
    cluster: Cluster,
    membership: Members,
    details: Mapping[str, str],
    primary: Status | None,
    taken_at: float,
) -> Observation:
    """`details` says why each instance is down, or is empty for one that is up."""
    leader, size = cluster.status.current_primary if primary else "", membership.size
    members = {
        name: MemberStatus(
            health=Health.DOWN if details[name] else Health.UP,
            pod_uid=expected.pod.metadata.uid if expected.pod else "",
            detail=details[name],
            leader=name == leader,
        )
        for name, expected in membership.by_id.items()
    }
    up = frozenset(name for name, why in details.items() if not why)
    # A synchronous standby has every acknowledged write, even if the primary stops badly.
    confirming = (up - {leader}).intersection(
        sender.application_name
        for sender in (primary.replication_info if primary else ())
        if sender.sync_state in ("sync", "quorum")
    )
    missing, (standbys, is_strict) = max(0, size - len(members)), cluster.standbys
    constraint = PrimaryReplica(
        primary=leader,
        copies=size,
        members=frozenset(members),
        up=up,
        uncounted=frozenset(),
        electable=confirming or up - {leader},
        barred=frozenset(),
        min_sync=standbys,
        is_strict=is_strict,
        all_barred="The drain goes on once the operator has added a replica",
        too_few_standbys="Add an instance, or set postgresql.synchronous.dataDurability: preferred",
    )
    handover = Handover(
        members=members,
        leader=leader,
        electable=constraint.electable,
        successor_noun="synchronous standby" if confirming else "up-to-date replica",
        is_only_copy=size == 1,
        missing=missing,
    )
    return Observation(
        taken_at=taken_at,
        constraints=(constraint,),
        procedures=dict.fromkeys((None, Strategy.MAINTENANCE, Strategy.REBUILD), handover),
        members=members,
        size=size,
        unnamed_missing=missing,
        database=f"cloudnativepg/{cluster.metadata.namespace}/{cluster.metadata.name}",
        warnings=(_DISCARDS,) if cluster.discards_claims else (),
    )
