"""The planner's entry point.

Each pass starts from the recorded moves and the present state, so it can be repeated or cut short
at any point. A move is recorded in one pass and carried out in a later one. Members are judged in
units: one member, or all those that stay down until their node is gone.
"""

from collections import defaultdict

from nodeevictor.model.drain_state import Progress, Setup, Stage, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.plan import Decision, Finish, Plan
from nodeevictor.model.snapshot import Node, Snapshot, Storage
from nodeevictor.planner.batches import advance, form_units
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.candidates import Candidate, find_candidates
from nodeevictor.planner.claims import name_stranded_claims, released_disks, to_discard
from nodeevictor.planner.deadlines import with_outlook
from nodeevictor.planner.deadlocks import name_deadlocks
from nodeevictor.planner.history import restarts
from nodeevictor.planner.recovery import confirm_freed_disks, departure, review
from nodeevictor.planner.signals import as_seen_by


def decide(snapshot: Snapshot, *, now: float) -> Plan:
    drafts = [Draft(as_seen_by(snapshot, each), each, now) for each in snapshot.databases]
    _link_siblings(drafts)
    candidates: list[Candidate] = []
    for draft in drafts:
        if draft.database.blind:
            _hold_everything(draft, draft.database.blind)
        else:
            review(draft)
            candidates += find_candidates(draft)
    for unit in form_units(drafts, candidates):
        advance(unit)
    for draft in drafts:
        if not draft.database.blind:
            confirm_freed_disks(draft)
    name_deadlocks(drafts)
    return {draft.database.key: _conclude(draft) for draft in drafts}


def _link_siblings(drafts: list[Draft]) -> None:
    by_database = defaultdict(list)
    for draft in drafts:
        reading = draft.database.reading
        for name in {draft.database.progress.database, reading.database if reading else ""} - {""}:
            by_database[name].append(draft)
    for group in by_database.values():
        for draft in group:
            draft.siblings += [other for other in group if other is not draft]


def _hold_everything(draft: Draft, hold: Hold) -> None:
    for member in draft.database.members.values():
        node = draft.snapshot.nodes.get(member.node or "")
        if node and node.is_marked and (member.scheduled or member.storage is Storage.LOCAL):
            draft.report(member, node.name, hold)


def _conclude(draft: Draft) -> Decision:
    database, proof = draft.database, draft.proof()

    prepare = None
    if proof and draft.preparing and not draft.finishing:
        order = draft.order(proof, draft.select(draft.preparing))
        if proof.needs_preparing(order):
            for move in order.moves:
                if move.setup is Setup.NONE:
                    draft.update(move, setup=Setup.STARTED)
            prepare = draft.order(proof, draft.select(draft.preparing))

    finish = None
    if draft.finishing:
        remaining = (m for m in draft.moves.values() if m.key not in draft.finishing)
        finish = Finish(draft.select(draft.finishing), tuple(m for m in remaining if m.is_set_up))

    discard: tuple[str, ...] = ()
    if not database.blind:
        for move in draft.moves.values():
            if move.stage is Stage.RELEASED and (move.member, move.node) not in draft.verdicts:
                draft.report(move, move.node, departure(move.member, forced=move.forced))
        discard = to_discard(draft)
        name_stranded_claims(draft, discard)

    nodes = draft.snapshot.nodes
    on_marked_node = not database.is_abandoned and any(
        verdict.holds_node and _is_at_risk(nodes.get(verdict.node))
        for verdict in draft.verdicts.values()
    )
    leaving = {move.node for move in draft.moves.values() if move.draining}
    closing = (draft.closing | leaving) - _needed_to_start(draft)
    return Decision(
        progress=database.progress if database.blind else _progress(draft),
        verdicts=with_outlook(draft),
        finish=finish,
        prepare=prepare,
        evict=draft.select(draft.evicting),
        discard=discard,
        close=frozenset(n for n in closing if n in nodes and nodes[n].voluntary),
        seeks_room=tuple(sorted(draft.seeking_room)),
        engaged=on_marked_node or bool(draft.moves),
        urgent=draft.urgent or bool(draft.moves),
    )


def _needed_to_start(draft: Draft) -> set[str]:
    """Nothing says that a node with a mere notice will go, so a member must get back on it."""
    nodes = draft.snapshot.nodes
    excluded = {move.member for move in draft.moves.values() if move.strategy is Strategy.EXCLUSION}
    return {
        node.name
        for member in draft.database.members.values()
        if not member.scheduled and member.storage is Storage.LOCAL and member.id not in excluded
        if (node := nodes.get(member.node or "")) and not node.controls.evacuate
    }


def _is_at_risk(node: Node | None) -> bool:
    """A mere notice tightens nothing: an autoscaler never starts behind a zero budget."""
    return node is not None and node.is_marked and (not node.voluntary or node.controls.evacuate)


def _progress(draft: Draft) -> Progress:
    before, reading = draft.database.progress, draft.database.reading
    size, database = None, ""
    if draft.moves:
        size = before.size or (reading.size if reading else None) or None
        database = (reading.database if reading else "") or before.database
    return Progress(
        moves=tuple(draft.moves.values()),
        freed=tuple(draft.freed),
        released=released_disks(draft),
        emptied=tuple(draft.emptied.values()),
        last_zone=draft.last_zone,
        size=size,
        database=database,
        closed=tuple(draft.closed.values()),
        restarts=restarts(draft),
        paces=draft.paces,
    )
