"""Judges a Patroni cluster from what its members say of themselves. Pure.

`/cluster` is never used: it calls a killed replica streaming, and a replica that is behind in
replay current.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.patroni.answers import Config, Status
from nodeevictor.drivers.protocol import Roster
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.plan import Prepare
from nodeevictor.model.progress import Move
from nodeevictor.model.reading import Health, Reading, Standing
from nodeevictor.model.units import format_bytes, format_names

Answers = Mapping[str, Status | str]  # a member's status, or a phrase on why there is none


@dataclass(frozen=True, kw_only=True)
class PatroniReading(Reading):
    leader: str
    config: Config
    electable: frozenset[str]  # sound replicas that Patroni would accept as a candidate

    def refusal(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        who = format_names(move.member for move in going)
        if self.size <= len(going):
            return Hold(Reason.LAST_COPY, f"{going[0].node} holds the only copy, in {who}")
        leaving = {move.member for move in (*going, *away)}
        sound = sum(
            each.health is Health.UP for m, each in self.members.items() if m not in leaving
        )
        staying = min(sound, self.size - len(leaving))
        # Two where going in turn can achieve it: the leader, and one that can take over.
        copies = min(2, self.size - len(going))
        if staying < copies:
            cause = (
                f"without {who}, {max(staying, 0)} proven copies would remain, and {copies} must"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause)
        together = {move.member for move in going}
        if self.leader in together and self.electable and self.electable <= together:
            cause = f"{going[0].node} holds the leader and every member that could take over"
            return Hold(
                Reason.CROWDED_NODE, cause, "Make a member elsewhere the synchronous standby"
            )
        standbys = self._standbys_needed(len(going))
        if staying - 1 < standbys:
            cause = f"synchronous mode needs {standbys} standbys, and {who} cannot be spared"
            if self.size - len(going) - 1 < standbys:
                remedy = "Add a member, or lower synchronous_node_count or leave strict mode"
                return Hold(Reason.LAST_COPY, cause, remedy)
            return Hold(Reason.TOO_FEW_COPIES, cause)
        return None

    def needs_preparing(self, order: Prepare) -> bool:
        leader_leaves = any(move.member == self.leader and move.is_active for move in order.moves)
        return leader_leaves and self.successor(order) is not None

    def unprepared(self, move: Move, order: Prepare) -> Hold | None:
        if move.member != self.leader:
            return None
        if successor := self.successor(order):
            return Hold(Reason.MOVING_LEADER, f"{self.leader} is handing over to {successor}")
        kind = "synchronous standby" if self.config.is_synchronous else "sound replica"
        return Hold(Reason.NO_SUCCESSOR, f"{self.leader} leads, and no {kind} can take over")

    def successor(self, order: Prepare) -> str | None:
        return next((member for member in order.successors if member in self.electable), None)

    def _standbys_needed(self, going: int) -> int:
        if not self.config.is_synchronous:
            return 0
        wanted = max(1, self.config.synchronous_node_count)
        # Outside strict mode Patroni makes do with the standbys that there are.
        return wanted if self.config.is_strict else min(wanted, self.size - going - 1)


def find_leader(answers: Answers) -> str | Hold:
    statuses = {name: each for name, each in answers.items() if isinstance(each, Status)}
    if not statuses:
        first = min(answers.items(), default=None)
        cause = f"no member answers: {first[0]} {first[1]}" if first else "no pod is a member"
        return Hold(Reason.UNREADABLE, cause)
    leaders = [name for name, status in statuses.items() if status.leads]
    if len(leaders) > 1:
        return Hold(Reason.UNHEALTHY, f"{format_names(leaders)} each claim to lead")
    if not leaders or statuses[leaders[0]].cluster_unlocked:
        silent = next((f"; {m} {why}" for m, why in answers.items() if isinstance(why, str)), "")
        return Hold(Reason.UNHEALTHY, f"no member holds the leader lock{silent}")
    if statuses[leaders[0]].pause:
        cause = "Patroni is paused, so it would neither fail over nor rebuild"
        return Hold(Reason.UNHEALTHY, cause, "Run patronictl resume")
    return leaders[0]


def judge(
    roster: Roster, answers: Answers, leader: str, config: Config, *, max_lag: int, taken_at: float
) -> PatroniReading:
    leaders_word = answers[leader]
    assert isinstance(leaders_word, Status)
    members, electable = {}, set()
    for name, seat in roster.seats.items():
        answer = answers[name]
        if isinstance(answer, str):
            detail = answer
        else:
            detail = "" if name == leader else _why_unproven(name, answer, leaders_word, max_lag)
            if not detail and name != leader and _is_electable(name, answer, leaders_word, config):
                electable.add(name)
        members[name] = Standing(
            health=Health.DOWN if detail else Health.UP,
            pod_uid=seat.pod.metadata.uid if seat.pod else "",
            detail=detail,
            leader=name == leader,
        )
    return PatroniReading(
        taken_at=taken_at,
        members=members,
        size=roster.size,
        unnamed_missing=max(0, roster.size - len(roster.seats)),
        leader=leader,
        config=config,
        electable=frozenset(electable),
    )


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
    ahead = leader.xlog.location or leader.xlog.replayed_location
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
