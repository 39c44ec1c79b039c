"""Merges the sidecars' answers into one state, in which the worst answer wins. Does no I/O."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.quoting import quoted
from nodeevictor.drivers.hook.messages import Member, Move, State
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health


class Fault(enum.Enum):
    """The way in which a sidecar failed to answer."""

    CLOSED = enum.auto()  # this and the next are how a member that is down behaves
    UNABLE = enum.auto()
    SILENT = enum.auto()  # slow, unless its peers say that it is down
    BROKEN = enum.auto()  # an answer that breaks the protocol


@dataclass(frozen=True, slots=True)
class NoAnswer:
    """The lack of a usable answer from one member, with the reason."""

    why: str  # follows the member's name
    fault: Fault = Fault.CLOSED


Answer = State | NoAnswer


@dataclass(frozen=True, slots=True)
class Finding:
    """The conclusion on one member, from every sidecar's answer."""

    health: Health
    detail: str  # follows the member's name
    data_bytes: int | None


@dataclass(frozen=True, slots=True)
class ReportedMove:
    """A move that at least one responder lists."""

    member: str
    strategy: Strategy
    pending: str  # why it is not ready, as a clause; empty once every witness says that it is
    is_denied: bool  # a witness calls it not ready, which is more than not listing it
    final: bool
    bytes_left: int | None


@dataclass(frozen=True, slots=True)
class MergedState:
    """The state of the database, from every sidecar's answer."""

    database: str
    members: Mapping[str, Finding]
    moves: Mapping[str, ReportedMove]
    responders: tuple[str, ...]  # the members that call themselves Up, or that a Service does
    leader: str | None
    strategies: frozenset[Strategy]
    max_down: int
    min_members: int
    problem: str  # a clause
    age: float
    # By member, if every responder says that a whole zone can go, and gives it the same zone.
    zones: Mapping[str, str] = field(default_factory=dict)


def merge_responses(
    answers: Mapping[str, Answer], pods: Mapping[str, Pod | NoAnswer] | None = None
) -> MergedState | Hold:
    """Return the merged state, or a hold if the answers do not allow a conclusion.

    `answers` has an entry for each pod that exists or should. If they come from a Service's pods,
    `pods` has each member's running pod, or why it has none.
    """
    responders = find_responders(answers)
    if hold := _unusable(answers, responders) or _disagreement(responders):
        return hold
    views = {each.pod: {member.name: member for member in each.members} for each in responders}
    listed = {name for view in views.values() for name in view}
    if responders[0].is_member:
        members = {n: _find(n, answers.get(n), views) for n in sorted({*answers, *listed})}
        members |= _strangers(answers, responders, members)
        witnesses = tuple(views)
    else:
        members = {n: _find_by_service(n, pods, views) for n in sorted({*(pods or ()), *listed})}
        witnesses = tuple(name for name, each in members.items() if each.health is Health.UP)
    move_ids = sorted({move.id for each in responders for move in each.moves})
    worried = next((each for each in responders if each.problem), None)
    return MergedState(
        database=responders[0].database,
        members=members,
        moves={move_id: _merge_move(move_id, responders) for move_id in move_ids},
        responders=witnesses,
        leader=responders[0].leader,
        strategies=frozenset.intersection(*(frozenset(each.strategies) for each in responders)),
        max_down=min(each.max_down for each in responders),
        min_members=max(each.min_members or 1 for each in responders),
        problem=f"{worried.pod} reports a problem{quoted(worried.problem)}" if worried else "",
        age=max(each.age_seconds for each in responders),
        zones=_agreed_zones(views) if all(each.can_lose_zone for each in responders) else {},
    )


def find_responders(answers: Mapping[str, Answer]) -> list[State]:
    """Return the answers of the members that call themselves Up, or of a Service's pods."""
    return [each for _, each in sorted(answers.items()) if isinstance(each, State) and each.is_up]


def recipient(member: str, answers: Mapping[str, Answer]) -> State:
    """Return the member that gets a request about this one: itself, the leader, or any that is up.

    The recipient has just answered as the right pod, so a password goes to no other.
    """
    responders = find_responders(answers)
    if not responders:
        raise DriverError(f"no member is up to take an order about {member}")

    def rank(state: State) -> tuple[bool, bool, bool]:
        doubted = not all(each.calls_up(state.pod) for each in responders)
        return doubted, state.pod != member, all(each.leader != state.pod for each in responders)

    return min(responders, key=rank)


def _unusable(answers: Mapping[str, Answer], responders: Sequence[State]) -> Hold | None:
    for name, answer in sorted(answers.items()):
        if isinstance(answer, State) or answer.fault in (Fault.CLOSED, Fault.UNABLE):
            continue
        if answer.fault is Fault.BROKEN or any(each.calls_up(name) for each in responders):
            return Hold(Reason.UNREADABLE, f"{name} {answer.why}", "Mend its hook sidecar")
    if responders:
        return None
    if not answers:
        return Hold(Reason.UNREADABLE, "no pod is a member", "Check hook.matchLabels")
    # One that has answered has more to say than one that has no pod.
    name, answer = min(answers.items(), key=lambda each: (isinstance(each[1], NoAnswer), each[0]))
    reason = Reason.UNHEALTHY if isinstance(answer, State) else Reason.UNREADABLE
    return Hold(reason, f"no member is up: {name} {_own_complaint(answer)}")


def _disagreement(responders: Sequence[State]) -> Hold | None:
    first, *others = responders
    for other in others:
        both = f"{first.pod} and {other.pod}"
        if other.is_member != first.is_member:
            return Hold(Reason.UNREADABLE, f"{both} disagree on isMember", "Mend the hook")
        if other.database != first.database:
            cause = f"{both} belong to different databases, {first.database} and {other.database}"
            return Hold(Reason.UNHEALTHY, cause)
        if other.leader != first.leader:
            leaders = " and ".join(each.leader or "none" for each in (first, other))
            return Hold(Reason.UNHEALTHY, f"{both} name different leaders, {leaders}")
    seen: dict[str, tuple[str, Move]] = {}
    for responder in responders:
        for move in responder.moves:
            source, earlier = seen.setdefault(move.id, (responder.pod, move))
            if (earlier.member, earlier.strategy) != (move.member, move.strategy):
                cause = f"{source} and {responder.pod} disagree on what the move {move.id} is"
                return Hold(Reason.UNHEALTHY, cause)
    return None


def _find(name: str, own: Answer | None, views: Mapping[str, Mapping[str, Member]]) -> Finding:
    words = {responder: view.get(name) for responder, view in views.items()}
    size = _largest(words.values())
    # Being left out proves nothing, except of a name that has no pod and should have none.
    if all(word.state == "Retired" if word else own is None for word in words.values()):
        return Finding(Health.DRAINED, "is retired", size)
    if own is None:
        return Finding(Health.DOWN, "is in the database, and is no pod that is selected", size)
    if name not in views:
        return Finding(Health.DOWN, _own_complaint(own), size)
    for responder, word in words.items():
        if word is None:
            return Finding(Health.DOWN, f"calls itself Up, and {responder} does not list it", size)
        if word.state != "Up":
            detail = f"calls itself Up, and {responder} calls it {word.state}{quoted(word.detail)}"
            return Finding(Health.DOWN, detail, size)
    return Finding(Health.UP, "", size)


def _find_by_service(
    name: str, pods: Mapping[str, Pod | NoAnswer] | None, views: Mapping[str, Mapping[str, Member]]
) -> Finding:
    """No member answers for itself, so the hook's word must be about the pod that runs now."""
    words = {responder: view.get(name) for responder, view in views.items()}
    size, pod = _largest(words.values()), (pods or {}).get(name)
    if all(word.state == "Retired" if word else pod is None for word in words.values()):
        return Finding(Health.DRAINED, "is retired", size)
    if isinstance(pod, NoAnswer):
        return Finding(Health.DOWN, pod.why, size)
    if pod is None and pods is not None:
        return Finding(Health.DOWN, "is in the database, and is no pod that is selected", size)
    for responder, word in words.items():
        if word is None:
            return Finding(Health.DOWN, f"is not listed by {responder}", size)
        if word.state != "Up":
            detail = f"is called {word.state} by {responder}{quoted(word.detail)}"
            return Finding(Health.DOWN, detail, size)
        if pod and word.pod_uid != pod.metadata.uid:
            return Finding(Health.DOWN, f"is in a pod that {responder} has not seen yet", size)
    return Finding(Health.UP, "", size)


def _largest(words: Iterable[Member | None]) -> int | None:
    return max((w.data_bytes for w in words if w and w.data_bytes is not None), default=None)


def _agreed_zones(views: Mapping[str, Mapping[str, Member]]) -> dict[str, str]:
    first, *others = ({name: m.zone for name, m in view.items()} for view in views.values())
    return {
        name: zone
        for name, zone in first.items()
        if zone and all(other.get(name) == zone for other in others)
    }


def _strangers(
    answers: Mapping[str, Answer], responders: Sequence[State], members: Mapping[str, Finding]
) -> dict[str, Finding]:
    """To a new, empty database, those that hold the old one's data look Retired.

    The exception is a member that this database has a move for: its successor has yet to join.
    """
    database = responders[0].database
    leaving = {move.member for each in responders for move in each.moves}
    return {
        name: Finding(
            Health.DOWN,
            f"belongs to the database {answer.database}, and those that are up to {database}",
            members[name].data_bytes,
        )
        for name, answer in answers.items()
        if isinstance(answer, State) and answer.database != database and name not in leaving
        if members[name].health is Health.DRAINED
    }


def _own_complaint(answer: Answer) -> str:
    if isinstance(answer, NoAnswer):
        return answer.why
    own = answer.member(answer.pod)
    assert own is not None
    if own.state == "Retired":
        return "calls itself Retired, which its peers do not confirm"
    return f"is down{quoted(own.detail)}"


def _merge_move(move_id: str, responders: Sequence[State]) -> ReportedMove:
    words = {each.pod: each.move(move_id) for each in responders}
    listed = [move for move in words.values() if move]
    pending = ""
    for responder, move in words.items():
        if move is None:
            pending = pending or f"{responder} does not list it"
        elif not move.ready:
            pending = f"it is not ready{quoted(move.detail)}"
    return ReportedMove(
        member=listed[0].member,
        strategy=listed[0].strategy,
        pending=pending,
        is_denied=any(not move.ready for move in listed),
        final=any(move.final for move in listed),
        bytes_left=max((m.bytes_left for m in listed if m.bytes_left is not None), default=None),
    )
