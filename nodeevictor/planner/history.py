"""What is remembered of moves once they have ended: their pace, restarts, and closed nodes."""

import math

from msgspec.structs import replace

from nodeevictor.model.drain_state import (
    Move,
    MoveDuration,
    Restart,
    Strategy,
    TaintedNode,
    duration_key,
)
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member
from nodeevictor.model.units import format_instant
from nodeevictor.planner.builder import DecisionBuilder

_RESTARTS_COUNT_FOR = 24 * 3600.0
_LONGEST_BACKOFF = 4 * 3600.0
_RESTARTS_KEPT = 500
_CLOSED_FOR_A_NOTICE = 24 * 3600.0


def measure(builder: DecisionBuilder, move: Move) -> None:
    """Notes how long a move took, now that the database has recovered from it."""
    if move.forced or move.zone is None or move.released_at is None or not move.draining:
        return
    key = duration_key(move.strategy)
    known = builder.durations.get(key)
    size = move.data_bytes if move.strategy in (Strategy.EXCLUSION, Strategy.REBUILD) else None
    if known and known.data_bytes and not size:
        return  # a member with no data says nothing about the rate
    duration = MoveDuration(
        hold_seconds=round(move.released_at - move.started_at, 3),
        total_seconds=round(builder.now - move.started_at, 3),
        data_bytes=size,
        batch_bytes=size,
        measured_at=builder.now,
    )
    # Members that started together shared the rate, and the last to end shows how long that took.
    apart = abs(known.measured_at - known.total_seconds - move.started_at) if known else math.inf
    if known and size and apart < duration.hold_seconds / 4:
        largest, batch = max(known.data_bytes or 0, size), (known.batch_bytes or 0) + size
        duration = replace(duration, data_bytes=largest, batch_bytes=batch)
    builder.durations[key] = duration


def restarts(builder: DecisionBuilder) -> tuple[Restart, ...]:
    """Return the restarts on request of the last day, oldest first."""
    known = builder.database.drain_state.restarts
    new = [
        Restart(member=move.member, at=move.released_at)
        for move in builder.moves.values()
        if not move.draining and move.released_at is not None
    ]
    recent = (each for each in (*known, *new) if builder.now - each.at < _RESTARTS_COUNT_FOR)
    return tuple(dict.fromkeys(recent))[-_RESTARTS_KEPT:]


def back_off(builder: DecisionBuilder, member: Member) -> Hold | None:
    """Return a hold if the member was restarted on request too recently.

    A descheduler that is never satisfied would otherwise restart members again and again.
    """
    recent = restarts(builder)
    own = [each for each in recent if each.member == member.id]
    # A Deployment's pods come back under new names, so whole rounds count too.
    renamed = [each for each in recent if each.member not in builder.database.members]
    rounds = len(renamed) // max(1, len(builder.database.members))
    if not own and not rounds:
        return None
    count, last = (len(own), own[-1].at) if len(own) >= rounds else (rounds, renamed[-1].at)
    wait = builder.snapshot.timing.restart_backoff * 2.0 ** min(count - 1, 16)
    until = last + min(wait, max(_LONGEST_BACKOFF, builder.snapshot.timing.restart_backoff))
    if builder.now >= until:
        return None
    who = member.id if own else "every member"
    times = "once" if count == 1 else f"{count} times"
    cause = (
        f"{who} was restarted on request {times} today, and is not restarted again before "
        f"{format_instant(until)}"
    )
    return Hold(Reason.BACK_OFF, cause)


def close_nodes(builder: DecisionBuilder) -> None:
    """Decide which nodes keep our taint after their members have left.

    The taint keeps a node empty for a drainer that is about to run out of time, or has yet to come.
    """
    nodes, now = builder.snapshot.nodes, builder.now
    by_mark = builder.database.rules.mark_is_request  # no request will ever start the clock
    deadlines = {
        name: deadline
        for name, node in nodes.items()
        if (deadline := (node.earliest_deadline if by_mark else None) or node.deadline)
    }
    overdue = {
        name: deadline.keep_closed
        for name, deadline in deadlines.items()
        if deadline.keep_closed and deadline.near_at is not None and now >= deadline.near_at
    }
    emptying = {
        move.node
        for move in builder.moves.values()
        if move.strategy is Strategy.EXCLUSION and move.is_set_up and move.is_active
    }
    builder.tainted_nodes = {
        name: closed
        for name, closed in builder.tainted_nodes.items()
        if now < closed.until or name in emptying
    }
    for move in builder.moves.values() if overdue else ():
        if move.node in emptying or (move.node in overdue and move.released_at is not None):
            until = now + max(overdue.values())
            closed = TaintedNode(node=move.node, node_uid=move.node_uid, until=until)
            builder.tainted_nodes.setdefault(move.node, closed)
    for move in builder.moves.values():
        node = nodes.get(move.node)
        # Or a member would go back and forth between two nodes that both have a notice.
        if node and node.voluntary and not node.annotations.evacuate and move.released_at:
            until = now + _CLOSED_FOR_A_NOTICE
            closed = TaintedNode(
                node=node.name, node_uid=move.node_uid, until=until, for_notice=True
            )
            builder.tainted_nodes.setdefault(node.name, closed)
    builder.tainted_nodes = {
        name: closed
        for name, closed in builder.tainted_nodes.items()
        if (node := nodes.get(name))
        and node.uid == closed.node_uid
        and (node.noticed_since is not None or not closed.for_notice)
        and not (node.annotations.reopened or builder.database.starts_no_move)
    }
