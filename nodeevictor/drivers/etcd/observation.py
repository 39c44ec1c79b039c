"""Turns the members' answers into an observation. Pure.

A member is up only if it is a voter in the leader's member list, and has just applied a new entry
of the Raft log. Everything else that is in that list, or that has or should have a pod, counts
as a voter that is down. That can only overstate the majority that must stay.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.common.constraints import Quorum
from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.common.procedures import Switchover
from nodeevictor.drivers.etcd.gateway import ListedMember, Status
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Observation, blocked
from nodeevictor.model.units import format_names

# In Raft entries. etcd itself refuses requests once a member has applied this much too little.
_LARGEST_LAG = 5000


@dataclass(frozen=True, slots=True)
class Report:
    """What one pod answered."""

    status: Status | None = None
    failure: str = ""  # why the pod did not prove that it has caught up; follows its name
    alarms: frozenset[str] = frozenset()
    listed: tuple[ListedMember, ...] = ()  # the member list, if the pod is the leader


@dataclass(frozen=True, slots=True)
class KeepsDisks:
    """The constraint that no member loses its disk, for a cluster that could not rebuild it."""

    why: str
    remedy: str

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if a leaving member would come back with an empty disk."""
        if lost := [move.member for move in leaving if move.strategy is Strategy.REBUILD]:
            cause = f"the disk of {format_names(lost)} would be lost, and {self.why}"
            return Hold(Reason.NO_SAFE_STRATEGY, cause, self.remedy)
        return None


@dataclass(frozen=True, slots=True)
class RejoinsAlone:
    """The constraint that a disk is given up only while every other member is up.

    etcd refuses to add a member while it cannot reach all of its voters.
    """

    down: frozenset[str]

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if a leaving member would have to rejoin beside one that is down."""
        others = (self.down | {m.member for m in absent}) - {m.member for m in leaving}
        if others and any(move.strategy is Strategy.REBUILD for move in leaving):
            cause = f"etcd takes no empty member back while {format_names(others)} is down"
            return Hold(Reason.MEMBER_DOWN, cause)
        return None


_ALONE = KeepsDisks("the cluster has no other member", "Add two members")
_CANNOT_REJOIN = KeepsDisks(
    "etcd takes an empty member back only after it has been removed and added again",
    "Set etcd.rejoinsWhenEmpty if the pod does that by itself when it starts",
)


def evaluate(
    members: Members,
    reports: Mapping[str, Report],
    *,
    namespace: str,
    rejoins: bool,
    taken_at: float,
) -> Observation:
    """Return the observation. `reports` has an entry for each of `members`."""
    statuses = {name: each.status for name, each in reports.items() if each.status}
    if mix_up := _mix_up(statuses):
        return blocked(taken_at, mix_up, size=members.size)
    leaders = [name for name, each in reports.items() if each.listed and not each.failure]
    if not leaders:
        return blocked(taken_at, _no_leader(reports), size=members.size)
    leader = max(leaders, key=lambda name: statuses[name].raft_term)
    listed = {each.id: each for each in reports[leader].listed}

    by_name = {}
    for name, expected in members.by_id.items():
        why_down = _why_down(reports[name], listed, statuses[leader])
        by_name[name] = MemberStatus(
            health=Health.DOWN if why_down else Health.UP,
            pod_uid=expected.pod.metadata.uid if expected.pod else "",
            detail=why_down,
            leader=name == leader,
            data_bytes=statuses[name].db_size if name in statuses else None,
        )
    up = frozenset(name for name, each in by_name.items() if each.health is Health.UP)
    podless = _without_pod(listed, reports)
    voters = frozenset((*by_name, *podless))
    is_alone = len(voters) == 1 and members.size <= 1
    quorum = Quorum(
        # A cluster of one member is down while that member restarts, which its owner has chosen.
        voters=frozenset() if is_alone else voters,
        up=up,
        noun="members",
        too_few_voters="Add members until there are at least three",
    )
    disks = (
        (_ALONE,) if is_alone else (RejoinsAlone(voters - up),) if rejoins else (_CANNOT_REJOIN,)
    )
    switchover = Switchover(
        members=by_name,
        leader=leader,
        electable=up - {leader},
        successor_noun="up-to-date voting member",
        is_only_copy=is_alone,
    )
    return Observation(
        taken_at=taken_at,
        members=by_name,
        size=members.size,
        unnamed_missing=max(0, members.size - len(members.by_id)),
        blocker=_alarm(reports),
        degraded=_unexpected(podless),
        # The ID is a hash of the first peer URLs, so a copy in another namespace may have it too.
        database=f"{namespace}/etcd/{statuses[leader].header.cluster_id[:20]}",
        constraints=(*disks, quorum),
        procedures=dict.fromkeys((None, Strategy.MAINTENANCE, Strategy.REBUILD), switchover),
    )


def _mix_up(statuses: Mapping[str, Status]) -> Hold | None:
    """Return a hold unless the pods are distinct members of one cluster."""
    clusters = {each.header.cluster_id: name for name, each in statuses.items()}
    if len(clusters) > 1:
        cause = f"{format_names(clusters.values())} belong to different etcd clusters"
        remedy = "Narrow etcd.matchLabels, or repair the member that started a cluster of its own"
        return Hold(Reason.UNREADABLE, cause, remedy)
    counts = Counter(each.header.member_id for each in statuses.values())
    if twins := [name for name, each in statuses.items() if counts[each.header.member_id] > 1]:
        cause = f"{format_names(twins)} answer as the same etcd member"
        return Hold(Reason.UNREADABLE, cause, "Narrow etcd.matchLabels so that it selects no proxy")
    return None


def _no_leader(reports: Mapping[str, Report]) -> Hold:
    failures = [f"{name} {each.failure}" for name, each in sorted(reports.items()) if each.failure]
    details = f": {'; '.join(failures[:3])}" if failures else ""
    if any(each.status for each in reports.values()):
        return Hold(Reason.UNHEALTHY, f"no pod is an etcd leader with a quorum{details}")
    return Hold(Reason.UNREADABLE, f"no etcd member can be read{details}")


def _why_down(report: Report, listed: Mapping[str, ListedMember], leader: Status) -> str:
    status = report.status
    if status is None:
        return report.failure
    entry = listed.get(status.header.member_id)
    if entry is None:
        return "is not in etcd's member list"
    if entry.is_learner or status.is_learner:
        return "is a learner, which has no vote until it is promoted"
    if (lag := leader.raft_index - status.raft_applied_index) > _LARGEST_LAG:
        return f"is {lag} Raft entries behind"
    return report.failure


def _without_pod(listed: Mapping[str, ListedMember], reports: Mapping[str, Report]) -> list[str]:
    """Return a label for each entry of the member list that no expected pod accounts for."""
    answered = {r.status.header.member_id: name for name, r in reports.items() if r.status}
    # A pod that gave no listed ID is down anyway, so a match by name only avoids counting it twice.
    unmatched = reports.keys() - {name for id_, name in answered.items() if id_ in listed}
    labels = []
    for entry in (each for each in listed.values() if each.id not in answered):
        hosts = (url.partition("//")[2].partition(":")[0] for url in entry.peer_urls)
        names = (entry.name, *(host.partition(".")[0] for host in hosts))
        if pod := next((name for name in names if name in unmatched), None):
            unmatched.remove(pod)
        else:
            labels.append(f"{entry.name or 'an unstarted member'} ({' '.join(entry.peer_urls)})")
    return labels


def _unexpected(podless: Sequence[str]) -> Hold | None:
    if not podless:
        return None
    cause = f"etcd lists {format_names(podless)}, for which the policy selects no pod"
    remedy = "Remove that member with etcdctl member remove, or widen etcd.matchLabels"
    return Hold(Reason.UNHEALTHY, cause, remedy)


def _alarm(reports: Mapping[str, Report]) -> Hold | None:
    if alarms := {alarm for each in reports.values() for alarm in each.alarms}:
        remedy = "Remove the cause, and then run etcdctl alarm disarm"
        return Hold(Reason.UNHEALTHY, f"etcd has the alarm {format_names(alarms)}", remedy)
    return None
