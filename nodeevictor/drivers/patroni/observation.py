"""Judges a Patroni cluster from what its members say of themselves. Does no I/O.

`/cluster` is never used: it calls a killed replica streaming, and a replica that is behind in
replay current.
"""

import dataclasses
from collections.abc import Collection, Mapping

from nodeevictor.drivers.common.constraints import PrimaryReplica
from nodeevictor.drivers.common.contract import Members, why_not_running
from nodeevictor.drivers.common.procedures import Switchover
from nodeevictor.drivers.patroni.responses import Config, Status
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import (
    Health,
    MemberStatus,
    Observation,
    blocked,
)
from nodeevictor.model.units import format_bytes, format_names

Answers = Mapping[str, Status | str]  # a member's status, or a phrase on why there is none
_DELAYED = "delays its replay"
_LAST_SEEN = "was a delayed, cascading or archive replica when last seen"


def find_leader(answers: Answers) -> str | Hold:
    """Return the one member that holds the leader lock, or a hold if there is none to rely on."""
    statuses = {name: each for name, each in answers.items() if isinstance(each, Status)}
    if not statuses:
        first = min(answers.items(), default=None)
        cause = f"no member answers: {first[0]} {first[1]}" if first else "no pod is a member"
        return Hold(Reason.UNREADABLE, cause)
    leaders = [name for name, status in statuses.items() if status.leads]
    if len({statuses[name].database_system_identifier for name in leaders} - {None}) > 1:
        cause = f"{format_names(leaders)} lead different databases, which share their labels"
        remedy = "Replace this policy with one for each, as nodeevictor init prints them"
        return Hold(Reason.UNREADABLE, f"{cause} and need a policy each", remedy)
    if len(leaders) > 1:
        return Hold(Reason.UNHEALTHY, f"{format_names(leaders)} each claim to lead")
    if not leaders or statuses[leaders[0]].cluster_unlocked:
        silent = next((f"; {m} {why}" for m, why in answers.items() if isinstance(why, str)), "")
        return Hold(Reason.UNHEALTHY, f"no member holds the leader lock{silent}")
    if statuses[leaders[0]].pause:
        cause = "Patroni is paused, so it would neither fail over nor rebuild"
        return Hold(Reason.UNHEALTHY, cause, "Run patronictl resume")
    return leaders[0]


def evaluate(
    members: Members,
    answers: Answers,
    leader: str,
    config: Config,
    *,
    max_lag: int,
    taken_at: float,
    were_uncounted: Collection[str] = (),
) -> tuple[Observation, frozenset[str]]:
    """Return the observation of a cluster that has a leader, and the next `were_uncounted`.

    An uncounted replica is not meant to be a current copy. It is remembered as such, because it
    cannot say so while it is down. A replica that only looks delayed is not remembered.
    """
    leaders_word = answers[leader]
    assert isinstance(leaders_word, Status)
    details, electable = {}, set()
    uncounted: dict[str, str] = {}
    for name, answer in answers.items():
        if name == leader:
            details[name] = ""
        elif isinstance(answer, str):
            details[name] = answer
            uncounted |= {name: _LAST_SEEN} if name in were_uncounted else {}
        elif detail := _why_unproven(name, answer, leaders_word, max_lag):
            design = _design(answer, leaders_word, config, max_lag)
            design = design or (_LAST_SEEN if name in were_uncounted and _starts(answer) else "")
            details[name] = "" if design and not _starts(answer) else detail
            uncounted |= {name: design} if design else {}
        else:
            details[name] = ""
            electable |= {name} if _is_electable(name, answer, leaders_word, config) else set()
    barred = (n for n, each in answers.items() if isinstance(each, Status) and not each.may_lead)
    observation = _observation(
        members,
        details,
        uncounted,
        config,
        taken_at,
        leader=leader,
        electable=frozenset(electable),
        barred=frozenset(barred),
    )
    return observation, frozenset(name for name, why in uncounted.items() if why != _DELAYED)


def evaluate_stopped(
    members: Members, answers: Answers, were_uncounted: Collection[str], *, taken_at: float
) -> Observation | None:
    """Return the observation of a cluster of one member whose pod is not running, or else None.

    Nothing can answer then, and a reboot of the node with its disk must still be let through.
    """
    uncounted = dict.fromkeys(members.by_id.keys() & were_uncounted, _LAST_SEEN)
    counted = [expected for expected in members.by_id.values() if expected.id not in uncounted]
    if members.size - len(uncounted) != 1 or len(counted) != 1:
        return None
    if not why_not_running(counted[0].pod):
        return None
    details = {name: each if isinstance(each, str) else "" for name, each in answers.items()}
    return _observation(members, details, uncounted, Config(), taken_at, leader="")


def without_leader(
    membership: Members, answers: Answers, why: Hold, *, taken_at: float
) -> Observation:
    """Return an observation that holds every member, because the cluster has no single leader.

    It lists the leaders of different databases, so that `init` can print a policy for each.
    """
    leaders = [name for name, each in answers.items() if isinstance(each, Status) and each.leads]
    rival = MemberStatus(health=Health.DOWN, detail="leads one of several databases", leader=True)
    members = dict.fromkeys(leaders if why.reason is Reason.UNREADABLE else (), rival)
    return dataclasses.replace(blocked(taken_at, why, size=membership.size), members=members)


def _observation(
    membership: Members,
    details: Mapping[str, str],
    uncounted: Mapping[str, str],
    config: Config,
    taken_at: float,
    *,
    leader: str,
    electable: frozenset[str] = frozenset(),
    barred: frozenset[str] = frozenset(),
) -> Observation:
    """`details` says why each member is down, and `uncounted` why one is no current copy."""
    copies = membership.size - len(uncounted)
    missing = max(0, membership.size - len(membership.by_id))
    is_whole = not missing and not any(why for m, why in details.items() if m not in uncounted)
    members = {}
    for name, expected in membership.by_id.items():
        health = Health.DOWN if details[name] else Health.UP
        # One that runs takes its turn, unless that would pass a cluster of one off as larger.
        if name in uncounted and (details[name] or (copies == 1 and not config.is_strict)):
            health = Health.DRAINED if is_whole else Health.REPLACING
        members[name] = MemberStatus(
            health=health,
            pod_uid=expected.pod.metadata.uid if expected.pod else "",
            detail=details[name] or (uncounted[name] if health is not Health.UP else ""),
            leader=name == leader,
        )
    constraint = PrimaryReplica(
        primary=leader,
        copies=copies,
        members=frozenset(members.keys() - uncounted),
        up=frozenset(name for name, each in members.items() if each.health is Health.UP),
        uncounted=frozenset(uncounted),
        electable=electable,
        barred=barred,
        min_sync=max(1, config.synchronous_node_count) if config.is_synchronous else 0,
        is_strict=config.is_strict,
        all_barred="Remove the tag nofailover from one of them",
        too_few_standbys="Add a member, or lower synchronous_node_count or leave strict mode",
    )
    switchover = Switchover(
        members=members,
        leader=leader,
        electable=electable,
        successor_noun="synchronous standby" if config.is_synchronous else "healthy replica",
        is_only_copy=copies == 1,
    )
    return Observation(
        taken_at=taken_at,
        constraints=(constraint,),
        procedures=dict.fromkeys((None, Strategy.MAINTENANCE, Strategy.REBUILD), switchover),
        members=members,
        size=copies + sum(members[name].health is Health.UP for name in uncounted),
        unnamed_missing=missing,
        warnings=tuple(
            f"{name} does not count as an up-to-date copy, and {details[name]}"
            for name in uncounted
            if details[name]
        ),
    )


def _starts(replica: Status) -> bool:
    return replica.state != "running" or replica.role != "replica"


def _design(replica: Status, leader: Status, config: Config, max_lag: int) -> str:
    """Why this replica is not meant to be a current copy. Empty if it is meant to be one."""
    if replica.database_system_identifier not in (None, leader.database_system_identifier):
        return ""
    if replica.has_tag("nostream"):
        return "is tagged nostream"
    # With its upstream gone or leading, it streams from the leader, and is then proven as any is.
    if replica.tags.get("replicatefrom"):
        return "is tagged replicatefrom"
    # A member's own recovery_min_apply_delay shows in no answer, and looks like any lag. Setting
    # such a replica aside is safe only if it could not lead anyway, and while it has all the WAL.
    ahead, received = _position(leader), replica.xlog.received_location
    has_the_wal = ahead is not None and received is not None and ahead - received <= max_lag
    lags = ahead is not None and ahead - (replica.xlog.replayed_location or 0) > max_lag
    if (not replica.may_lead or config.delays_replay) and has_the_wal and lags:
        return _DELAYED
    return ""


def _position(leader: Status) -> int | None:
    return leader.xlog.location or leader.xlog.replayed_location


def _why_unproven(name: str, replica: Status, leader: Status, max_lag: int) -> str:
    if replica.state != "running":
        return f"is {replica.state[:40]}"
    if replica.role != "replica":
        return "does not run as a replica"
    system = replica.database_system_identifier
    if system is None or system != leader.database_system_identifier:
        return "does not hold the leader's database"
    if replica.timeline is None or replica.timeline != leader.timeline:
        return f"is on timeline {replica.timeline}, and the leader on {leader.timeline}"
    # Versions before 3.0.4 do not report it, and then the leader's word below has to do.
    if replica.replication_state not in (None, "streaming"):
        return "is not streaming"
    # A base backup shows up in this list too, under another name.
    if not any(s.application_name == name and s.state == "streaming" for s in leader.replication):
        return "is not streaming from the leader"
    ahead = _position(leader)
    if ahead is None or replica.xlog.replayed_location is None:
        return "has an unknown lag"
    if (lag := ahead - replica.xlog.replayed_location) > max_lag:
        return f"is {format_bytes(lag)} behind in replay"
    return ""


def _is_electable(name: str, replica: Status, leader: Status, config: Config) -> bool:
    if not replica.may_lead:
        return False
    if not config.is_synchronous or leader.role == "standby_leader":
        return True
    confirmed = any(
        sender.application_name == name and sender.sync_state in ("sync", "quorum")
        for sender in leader.replication
    )
    return confirmed and (replica.sync_standby or replica.quorum_standby)
