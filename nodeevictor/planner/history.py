"""What is remembered of moves once they have ended: their pace, restarts, and closed nodes."""

import math

from msgspec.structs import replace

from nodeevictor.model.drain_state import ClosedNode, Move, Pace, Restart, Strategy, pace_key
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Member
from nodeevictor.model.units import format_instant
from nodeevictor.planner.builder import Draft

_RESTARTS_COUNT_FOR = 24 * 3600.0
_LONGEST_BACKOFF = 4 * 3600.0
_RESTARTS_KEPT = 500
_CLOSED_FOR_A_NOTICE = 24 * 3600.0


def measure(draft: Draft, move: Move) -> None:
    """Notes how long a move took, now that the database has recovered from it."""
    if move.forced or move.zone is None or move.released_at is None or not move.draining:
        return
    key = pace_key(move.strategy)
    known = draft.paces.get(key)
    size = move.data_bytes if move.strategy in (Strategy.EXCLUSION, Strategy.REBUILD) else None
    if known and known.data_bytes and not size:
        return  # a member with no data says nothing about the rate
    pace = Pace(
        hold_seconds=round(move.released_at - move.started_at, 3),
        total_seconds=round(draft.now - move.started_at, 3),
        data_bytes=size,
        batch_bytes=size,
        measured_at=draft.now,
    )
    # Members that started together shared the rate, and the last to end shows how long that took.
    apart = abs(known.measured_at - known.total_seconds - move.started_at) if known else math.inf
    if known and size and apart < pace.hold_seconds / 4:
        largest, batch = max(known.data_bytes or 0, size), (known.batch_bytes or 0) + size
        pace = replace(pace, data_bytes=largest, batch_bytes=batch)
    draft.paces[key] = pace


def restarts(draft: Draft) -> tuple[Restart, ...]:
    known = draft.database.progress.restarts
    new = [
        Restart(member=move.member, at=move.released_at)
        for move in draft.moves.values()
        if not move.draining and move.released_at is not None
    ]
    recent = (each for each in (*known, *new) if draft.now - each.at < _RESTARTS_COUNT_FOR)
    return tuple(dict.fromkeys(recent))[-_RESTARTS_KEPT:]


def back_off(draft: Draft, member: Member) -> Hold | None:
    """Keeps a descheduler that is never satisfied from restarting members round and round."""
    recent = restarts(draft)
    own = [each for each in recent if each.member == member.id]
    # A Deployment's pods come back under new names, so whole rounds count too.
    renamed = [each for each in recent if each.member not in draft.database.members]
    rounds = len(renamed) // max(1, len(draft.database.members))
    if not own and not rounds:
        return None
    count, last = (len(own), own[-1].at) if len(own) >= rounds else (rounds, renamed[-1].at)
    wait = draft.snapshot.timing.restart_backoff * 2.0 ** min(count - 1, 16)
    until = last + min(wait, max(_LONGEST_BACKOFF, draft.snapshot.timing.restart_backoff))
    if draft.now >= until:
        return None
    who = member.id if own else "every member"
    times = "once" if count == 1 else f"{count} times"
    cause = f"{who} was restarted on request {times} today, and rests until {format_instant(until)}"
    return Hold(Reason.BACK_OFF, cause)


def close_nodes(draft: Draft) -> None:
    """Keeps what was gained for a drainer that is about to run out of time, or has yet to come."""
    nodes, now = draft.snapshot.nodes, draft.now
    by_mark = draft.database.rules.mark_is_request  # no request will ever start the clock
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
        for move in draft.moves.values()
        if move.strategy is Strategy.EXCLUSION and move.is_set_up and move.is_active
    }
    draft.closed = {
        name: closed
        for name, closed in draft.closed.items()
        if now < closed.until or name in emptying
    }
    for move in draft.moves.values() if overdue else ():
        if move.node in emptying or (move.node in overdue and move.released_at is not None):
            until = now + max(overdue.values())
            closed = ClosedNode(node=move.node, node_uid=move.node_uid, until=until)
            draft.closed.setdefault(move.node, closed)
    for move in draft.moves.values():
        node = nodes.get(move.node)
        # Or a member would go back and forth between two nodes that both have a notice.
        if node and node.voluntary and not node.controls.evacuate and move.released_at:
            until = now + _CLOSED_FOR_A_NOTICE
            closed = ClosedNode(
                node=node.name, node_uid=move.node_uid, until=until, for_notice=True
            )
            draft.closed.setdefault(node.name, closed)
    draft.closed = {
        name: closed
        for name, closed in draft.closed.items()
        if (node := nodes.get(name))
        and node.uid == closed.node_uid
        and (node.noticed_since is not None or not closed.for_notice)
        and not (node.controls.reopened or draft.database.is_winding_down)
    }
