"""Reads one answer, and refuses any that cannot be relied on. Does no I/O.

Errors are phrases that follow the member's name. They hold no figure that changes from one reading
to the next, since they are stored in the policy's status.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.quoting import plain, quoted
from nodeevictor.drivers.hook.messages import VERSION, Refusal, State
from nodeevictor.model.drain_state import Strategy

OLDEST_ANSWER = 5.0
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class CannotTellError(DriverError):
    """The sidecar works, and says that it cannot see the database."""


class _Envelope(msgspec.Struct):
    version: object = None


def read_state(code: int, body: bytes, *, nonce: str, pod: tuple[str, str] | None) -> State:
    """Return the state in an answer, or raise `DriverError` if the answer cannot be relied on.

    `pod` is the name and UID that must have answered, if they are known.
    """
    if code != 200:
        kind = CannotTellError if code == 503 else DriverError
        raise kind(refusal(code, body, "state"))
    body = body.removeprefix(b"\xef\xbb\xbf")
    try:
        # Nothing is quoted from an answer that does not even claim to be ours.
        version = msgspec.json.decode(body, type=_Envelope).version
    except _UNREADABLE:
        raise DriverError("gives a malformed answer: it is not a JSON object") from None
    if type(version) is not int:
        raise DriverError("gives a malformed answer: it has no whole number as its version")
    if version != VERSION:
        raise DriverError(f"speaks version {str(version)[:10]} of the protocol, not {VERSION}")
    try:
        state = msgspec.json.decode(body, type=State)
    except _UNREADABLE as error:
        raise DriverError(f"gives a malformed answer: {plain(str(error))}") from None

    if any("\n" in word for word in _words(state)):  # a pattern's `$` lets a last one through
        raise DriverError("gives a malformed answer: a name or an ID ends in a line break")
    if state.nonce != nonce:
        raise DriverError("gives a stale answer: it has another request's nonce")
    if state.age_seconds > OLDEST_ANSWER:
        raise DriverError(f"gives a stale answer: its ageSeconds is over {OLDEST_ANSWER:g}")
    if pod and state.pod != pod[0]:
        raise DriverError(f"answers as another pod, {state.pod}")
    if pod and state.pod_uid != pod[1]:
        raise DriverError("answers as another pod: podUid is not its pod's UID")
    if contradiction := next(_contradictions(state), None):
        raise DriverError(f"contradicts itself: {contradiction}")
    return state


def refusal(code: int, body: bytes, call: str) -> str:
    """Return a phrase that describes an answer whose status code is not 200."""
    if 300 <= code < 400:
        return f"answers {call} with a redirect (HTTP {code}), which is never followed"
    try:
        # Only the protocol's own errors are shown, so a policy cannot read another server's pages.
        said = quoted(msgspec.json.decode(body, type=Refusal).error)
    except _UNREADABLE:
        said = ""
    hint = f", so it may not speak version {VERSION} of the protocol" if code == 404 else ""
    return f"answers {call} with HTTP {code}{said or hint}"


def _words(state: State) -> Iterator[str]:
    yield from (state.pod, state.pod_uid, state.database, state.leader or "")
    for member in state.members:
        yield from (member.name, member.pod_uid or "", member.zone or "")
    for move in state.moves:
        yield from (move.id, move.member)


def _contradictions(state: State) -> Iterator[str]:
    states = {member.name: member.state for member in state.members}
    for words in ((m.name for m in state.members), (m.id for m in state.moves)):
        yield from (f"it lists {word} twice" for word, n in Counter(words).items() if n > 1)
    if state.is_member and state.pod not in states:
        yield "it does not list itself"
    up = [member for member in state.members if member.state == "Up"]
    if not state.is_member:
        yield from (f"it calls {m.name} Up, and gives no podUid" for m in up if not m.pod_uid)
    if state.is_up and state.can_lose_zone:
        yield from (f"it says canLoseZone, and {m.name} has no zone" for m in up if not m.zone)
        if len({m.zone for m in state.members if m.state != "Retired" and m.zone}) < 2:
            yield "it says canLoseZone, and its members are in fewer than two zones"
    if state.leader and states.get(state.leader, "Retired") == "Retired":
        yield f"its leader, {state.leader}, is Retired or not listed"
    # A member that is joining or has left may know of no other.
    if state.is_up and state.max_down >= sum(each != "Retired" for each in states.values()):
        yield "by its maxDown, every member could be lost"
    if Strategy.EXCLUSION in state.strategies and state.min_members is None:
        yield "it offers Exclusion, and gives no minMembers"
    for move in state.moves:
        is_drained = states.get(move.member) == "Retired"
        if move.strategy is not Strategy.EXCLUSION:
            if move.final:
                yield f"the {move.strategy} of {move.member} is final, as only an Exclusion can be"
        elif move.ready and not is_drained:
            yield f"the Exclusion of {move.member} is ready, and the member is not Retired"
        elif move.bytes_left and is_drained:
            yield f"{move.member} is Retired, and has bytes left to copy"
