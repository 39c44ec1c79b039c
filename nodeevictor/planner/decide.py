"""The planner's entry point.

Each pass starts from the recorded moves and the present state, so it can be repeated or cut short
at any point. A move is recorded in one pass and carried out in a later one. Members are judged in
units: one member, or all those that stay down until their node is gone.
"""

from collections import defaultdict

from nodeevictor.model.holds import Hold
from nodeevictor.model.plan import Decision, Finish, Plan
from nodeevictor.model.progress import Progress, Setup, Stage
from nodeevictor.model.snapshot import Snapshot, Storage
from nodeevictor.planner.candidates import Candidate, find_candidates
from nodeevictor.planner.draft import Draft
from nodeevictor.planner.review import confirm_freed_disks, departure, review
from nodeevictor.planner.units import advance, form_units


def decide(snapshot: Snapshot, *, now: float) -> Plan:
    drafts = [Draft(snapshot, database, now) for database in snapshot.databases]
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

    if not database.blind:
        confirm_freed_disks(draft)
        for move in draft.moves.values():
            if move.stage is Stage.RELEASED and (move.member, move.node) not in draft.verdicts:
                draft.report(move, move.node, departure(move.member, forced=move.forced))

    nodes = draft.snapshot.nodes
    on_marked_node = not database.is_abandoned and any(
        verdict.holds_node and verdict.node in nodes and nodes[verdict.node].is_marked
        for verdict in draft.verdicts.values()
    )
    return Decision(
        progress=database.progress if database.blind else _progress(draft),
        verdicts=tuple(draft.verdicts.values()),
        finish=finish,
        prepare=prepare,
        evict=draft.select(draft.evicting),
        engaged=on_marked_node or bool(draft.moves),
        urgent=draft.urgent or bool(draft.moves),
    )


def _progress(draft: Draft) -> Progress:
    before, reading = draft.database.progress, draft.database.reading
    size, database = None, ""
    if draft.moves:
        size = before.size or (reading.size if reading else None) or None
        database = (reading.database if reading else "") or before.database
    return Progress(
        moves=tuple(draft.moves.values()),
        freed=tuple(draft.freed),
        last_zone=draft.last_zone,
        size=size,
        database=database,
    )
