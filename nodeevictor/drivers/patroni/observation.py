"""Judges a Patroni cluster from what its members say of themselves. Pure.

`/cluster` is never used: it calls a killed replica streaming, and a replica that is behind in
replay current.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.common.contract import Members, why_not_running
from nodeevictor.drivers.patroni.responses import Config, Status
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Observation
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import format_bytes, format_names

Answers = Mapping[str, Status | str]  # a member's status, or a phrase on why there is none
_DELAYED = "delays its replay"
_LAST_SEEN = "was last seen as no current copy"


@dataclass(frozen=True, kw_only=True)
class PatroniObservation(Observation):
    leader: str
    config: Config
    copies: int  # the members that are meant to be current copies, the leader among them
    uncounted: frozenset[str]  # the others: cascading, delayed, or fed from the archive
    delayed: frozenset[str] = frozenset()  # those of them that only this reading shows as such
    electable: frozenset[str] = frozenset()  # sound replicas that Patroni would accept as leader
    barred: frozenset[str] = frozenset()  # those that their tags keep from leading

    def refusal(self, departing: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        who = format_names(move.member for move in departing)
        counted = [move for move in departing if move.member not in self.uncounted]
        if self.copies <= len(counted):
            if self.copies == 1 and all(m.strategy is not Strategy.REBUILD for m in counted):
                return None  # a cluster of one is down while it restarts, with its data
            return Hold(Reason.LAST_COPY, f"{departing[0].node} holds the only copy, in {who}")
        leaving = {move.member for move in (*departing, *absent)} - self.uncounted
        current = self.members.keys() - self.uncounted
        healthy = sum(self.members[name].health is Health.UP for name in current - leaving)
        staying = min(healthy, self.copies - len(leaving))
        # Two where going in turn can achieve it: the leader, and one that can take over.
        copies = min(2, self.copies - len(counted))
        if staying < copies:
            cause = (
                f"without {who}, {max(staying, 0)} proven copies would remain, and {copies} must"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause)
        together = {move.member for move in departing}
        if self.leader in together and current - {self.leader} <= self.barred:
            cause = f"{self.leader} leads, and the tags of every replica keep it from taking over"
            return Hold(Reason.NO_SUCCESSOR, cause, "Take nofailover off one of them")
        if self.leader in together and self.electable and self.electable <= together:
            cause = f"{departing[0].node} holds the leader and every member that could take over"
            return Hold(
                Reason.CROWDED_NODE, cause, "Make a member elsewhere the synchronous standby"
            )
        standbys = self._standbys_needed(len(counted))
        if staying - 1 < standbys:
            cause = f"synchronous mode needs {standbys} standbys, and {who} cannot be spared"
            if self.copies - len(counted) - 1 < standbys:
                remedy = "Add a member, or lower synchronous_node_count or leave strict mode"
                return Hold(Reason.LAST_COPY, cause, remedy)
            return Hold(Reason.TOO_FEW_COPIES, cause)
        return None

    def needs_preparing(self, request: Prepare) -> bool:
        leader_leaves = any(move.member == self.leader and move.is_active for move in request.moves)
        return leader_leaves and self.successor(request) is not None

    def unprepared(self, move: Move, request: Prepare) -> Hold | None:
        if move.member != self.leader or self.copies == 1:
            return None
        if successor := self.successor(request):
            return Hold(Reason.MOVING_LEADER, f"{self.leader} is handing over to {successor}")
        kind = "synchronous standby" if self.config.is_synchronous else "sound replica"
        return Hold(Reason.NO_SUCCESSOR, f"{self.leader} leads, and no {kind} can take over")

    def successor(self, request: Prepare) -> str | None:
        return next((member for member in request.successors if member in self.electable), None)

    def _standbys_needed(self, leaving: int) -> int:
        if not self.config.is_synchronous:
            return 0
        wanted = max(1, self.config.synchronous_node_count)
        # Outside strict mode Patroni makes do with the standbys that there are.
        return wanted if self.config.is_strict else min(wanted, self.copies - leaving - 1)


def find_leader(answers: Answers) -> str | Hold:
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
) -> PatroniObservation:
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
    return dataclasses.replace(
        _observation(members, details, uncounted, config, taken_at, leader=leader),
        electable=frozenset(electable),
        barred=frozenset(barred),
        delayed=frozenset(name for name, why in uncounted.items() if why == _DELAYED),
    )


def evaluate_stopped(
    members: Members, answers: Answers, were_uncounted: Collection[str], *, taken_at: float
) -> PatroniObservation | None:
    """The reading of a cluster of one while that member has no running pod, and otherwise None.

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
    """Names those that lead different databases, so that `init` can print a policy for each."""
    leaders = [name for name, each in answers.items() if isinstance(each, Status) and each.leads]
    rival = MemberStatus(health=Health.DOWN, detail="leads one of several databases", leader=True)
    members = dict.fromkeys(leaders if why.reason is Reason.UNREADABLE else (), rival)
    return Observation(taken_at=taken_at, size=membership.size, members=members, blocker=why)


def _observation(
    membership: Members,
    details: Mapping[str, str],
    uncounted: Mapping[str, str],
    config: Config,
    taken_at: float,
    *,
    leader: str,
) -> PatroniObservation:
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
    return PatroniObservation(
        taken_at=taken_at,
        members=members,
        size=copies + sum(members[name].health is Health.UP for name in uncounted),
        unnamed_missing=missing,
        warnings=tuple(
            f"{name} is no current copy, and {details[name]}" for name in uncounted if details[name]
        ),
        leader=leader,
        config=config,
        copies=copies,
        uncounted=frozenset(uncounted),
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
