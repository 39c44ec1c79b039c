"""Groups candidates into units that go together or not at all, and takes each one step further."""

from collections import defaultdict
from dataclasses import dataclass

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.plan import Check
from nodeevictor.model.snapshot import Node, Storage
from nodeevictor.model.units import format_duration, format_names
from nodeevictor.planner.budgets import budget_refusal
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.candidates import Candidate, release
from nodeevictor.planner.groups import group_of, groups_of
from nodeevictor.planner.recovery import end
from nodeevictor.planner.safety import checks

# A refused move keeps its zone this long, which outlasts the blip of a switchover. Then it yields.
_PATIENCE = 30.0
_PASSING = (Reason.STALE_READING, Reason.SETTLING)
_EXPLAINED_IN_FULL = 16  # members of one database, since each costs a pass over all
_BUDGETS = "The PDBs that are obeyed allow it"
_PREPARED = "The database has prepared for it"


@dataclass(eq=False)
class Unit:
    candidates: list[Candidate]
    obstacle: Hold | None = None  # something else on the node

    def by_database(self) -> dict[Draft, list[Move]]:
        moves = defaultdict(list)
        for candidate in self.candidates:
            moves[candidate.draft].append(candidate.move)
        return moves


def form_units(drafts: list[Draft], candidates: list[Candidate]) -> list[Unit]:
    """In the order in which they get their turn."""
    units = []
    whole_nodes: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        candidate.draft.urgent = True
        if candidate.takes_whole_node and not candidate.move.forced:
            whole_nodes[candidate.node.name].append(candidate)
        else:
            units.append(Unit([candidate]))
    for group in whole_nodes.values():
        obstacle = _same_database(group) or _other_members(drafts, group) or _other_pods(group)
        units.append(Unit(group, obstacle))
    started = {move.node for draft in drafts for move in draft.moves.values()}
    units.sort(key=lambda unit: _turn(unit, started))
    for candidate in (candidate for unit in units for candidate in unit.candidates):
        candidate.draft.queue.append(candidate.move)
    return units


def advance(unit: Unit) -> None:
    first = unit.candidates[0]
    if first.move.forced:
        _force(first)
        return
    if last := _last_one_up(first):
        _hold(unit, {first.draft: last})
        _yield_zones(unit, {first.draft: last})
        return
    holds = {
        draft: hold
        for draft, moves in unit.by_database().items()
        if (hold := _judge(draft, moves, unit.obstacle))
    }
    if holds or unit.obstacle:
        _hold(unit, _copying(first, holds) or holds)
        _yield_zones(unit, holds)
        return
    if stale := _without_proof(unit):
        _hold(unit, stale)
        _count_as_away(unit, only_recorded=True)
        return

    was_recorded = all(candidate.is_recorded for candidate in unit.candidates)
    _count_as_away(unit, only_recorded=False)
    for draft, moves in unit.by_database().items():
        draft.preparing.update(move.key for move in moves)
        unprepared, forbidden = _unprepared(draft, moves), budget_refusal(draft, moves)
        _note(draft, moves, [Check(_BUDGETS, forbidden), Check(_PREPARED, unprepared)])
        if hold := unprepared or forbidden:
            holds[draft] = hold
    if holds:
        _hold(unit, holds)
        return
    for candidate in unit.candidates:
        # A budget that makes way for a zone lets the first member go, and the rest soon after.
        if was_recorded and (spent := budget_refusal(candidate.draft, [candidate.move])):
            candidate.draft.report(candidate.member, candidate.node.name, spent)
        elif was_recorded:
            _let_go(candidate, Hold(Reason.EVICTING, f"{candidate.move.pod} is being evicted"))
        else:
            hold = Hold(Reason.EVICTING, f"{candidate.move.pod} is about to be evicted")
            candidate.draft.report(candidate.member, candidate.node.name, hold)


def _last_one_up(candidate: Candidate) -> Hold | None:
    """Holds a move that nobody has asked for, if no other member would be left to serve."""
    draft, move, reading = candidate.draft, candidate.move, candidate.draft.evidence()
    is_asked_for = candidate.request is not None or candidate.node.controls.evacuate
    if is_asked_for or move.strategy is Strategy.EXCLUSION or not isinstance(reading, Reading):
        return None
    if not draft.is_up(reading, move.member):
        return None
    gone = groups_of(reading, [move, *draft.select(draft.away)])
    others = (name for name in reading.members if group_of(reading, name) not in gone)
    members = draft.database.members
    if candidate.member.storage is not Storage.NONE:  # a proxy or an exporter serves no data
        others = (n for n in others if n not in members or members[n].storage is not Storage.NONE)
    if any(draft.is_up(reading, name) for name in others):
        return None
    cause = f"{move.member} is the last member that is up, and nobody is draining {move.node}"
    remedy = "It moves once another member is up. To move it now, with an outage, drain the node"
    return Hold(Reason.NEEDS_REQUEST, cause, remedy)


def _judge(draft: Draft, moves: list[Move], obstacle: Hold | None) -> Hold | None:
    """The first failure. The members next in turn get the other checks too, for `explain`."""
    made = []
    for check in checks(draft, moves):
        made.append(check)
        if check.failure and len(draft.checks) >= _EXPLAINED_IN_FULL:
            break
    else:
        made.append(Check(_BUDGETS, _early_budget_refusal(draft, moves)))
    _note(draft, moves, [*made, Check("Nothing else on the node goes first", obstacle)])
    return next((check.failure for check in made if check.failure), None)


def _note(draft: Draft, moves: list[Move], made: list[Check]) -> None:
    for move in moves:
        by_name = {check.name: check for check in (*draft.checks.get(move.member, ()), *made)}
        draft.checks[move.member] = tuple(by_name.values())


def _turn(unit: Unit, started: set[str]) -> tuple[object, ...]:
    def is_leader(candidate: Candidate) -> bool:
        reading = candidate.draft.database.reading
        standing = reading.members.get(candidate.member.id) if reading else None
        return standing is not None and standing.leader

    all_of, first = unit.candidates, unit.candidates[0]
    # Nodes that are evacuated at once are seen in any order, which no plan could foretell.
    marked_since = 0 if first.node.controls.evacuate else first.node.marked_since or 0
    return (
        not first.move.forced,
        not any(each.is_recorded for each in all_of),
        first.request is None,
        not first.node.controls.evacuate,
        not any(each.move.zone == each.draft.last_zone for each in all_of),
        first.node.name not in started,
        any(is_leader(each) for each in all_of),  # last, so that leadership moves once
        first.request.first_at if first.request else marked_since,
        first.node.name,
        first.draft.database.key,
        first.member.id,
    )


def _same_database(group: list[Candidate]) -> Hold | None:
    """Two policies of one database never have a zone open at once, so they cannot go together."""
    drafts = {candidate.draft for candidate in group}
    if keys := [draft.database.key for draft in drafts if drafts.intersection(draft.siblings)]:
        cause = f"{group[0].node.name} holds local disks of {format_names(keys)}, one database"
        remedy = "Replace them with the one policy that nodeevictor init prints, or move a member"
        return Hold(Reason.CROWDED_NODE, cause, remedy)
    return None


def _other_members(drafts: list[Draft], group: list[Candidate]) -> Hold | None:
    """Members that can leave by themselves go first, so the unit is all that holds the node."""
    node = group[0].node
    inside = {(candidate.draft, candidate.member.id) for candidate in group}
    for draft in drafts:
        for member in draft.database.members.values():
            if member.node != node.name or (draft, member.id) in inside:
                continue
            leaving = member.terminating and any(
                move.member == member.id and move.stage is Stage.RELEASING
                for move in draft.moves.values()
            )
            if draft.holds_node(member) and not leaving:
                verdict = draft.verdicts.get((member.id, node.name))
                cause = verdict.hold.cause if verdict else f"{member.id} leaves first"
                return _shared_node(node, draft, cause)
    return None


def _other_pods(group: list[Candidate]) -> Hold | None:
    first = group[0]
    node, draft = first.node, first.draft
    if any(candidate.is_recorded for candidate in group):
        return None
    if node.occupants is None:
        return Hold(Reason.CHECKING, f"the other pods on {node.name} are being listed")
    if node.occupants.unaccounted:
        pods = format_names(node.occupants.unaccounted)
        return Hold(Reason.SHARED_NODE, f"{node.name} also holds {pods}, not judged yet")
    limit = draft.snapshot.timing.unguarded_pod_wait
    asked_at = first.request.first_at if first.request else draft.now
    if node.occupants.unguarded and draft.now < asked_at + limit:
        return Hold(
            Reason.UNGUARDED_PODS,
            f"{format_names(node.occupants.unguarded)} could still hold up {node.name}",
            f"The pod goes once they have left, or {format_duration(limit)} into the drain",
        )
    return None


def _shared_node(node: Node, other: Draft, cause: str) -> Hold:
    return Hold(Reason.SHARED_NODE, f"{node.name} also holds {other.database.key}, where {cause}")


def _early_budget_refusal(draft: Draft, moves: list[Move]) -> Hold | None:
    """A leader is spared this check, since a PDB may select it by a label that it will lose."""
    reading = draft.database.reading
    leaders = {name for name, each in reading.members.items() if each.leader} if reading else ()
    fresh = [m for m in moves if m.key not in draft.moves and m.member not in leaders]
    return budget_refusal(draft, fresh)


def _without_proof(unit: Unit) -> dict[Draft, Hold]:
    hold = Hold(Reason.STALE_READING, "the last reading began before the last disruption")
    return {draft: hold for draft in unit.by_database() if draft.proof() is None}


def _unprepared(draft: Draft, moves: list[Move]) -> Hold | None:
    reading = draft.evidence()
    if not isinstance(reading, Reading):
        return reading
    order = draft.order(reading, tuple(moves))
    return next(filter(None, (reading.unprepared(move, order) for move in moves)), None)


def _copying(candidate: Candidate, holds: dict[Draft, Hold]) -> dict[Draft, Hold]:
    """A final exclusion runs on whatever we refuse, so its progress is the better news."""
    draft, move, reading = candidate.draft, candidate.move, candidate.draft.evidence()
    excludes = move.strategy is Strategy.EXCLUSION and draft in holds
    if excludes and isinstance(reading, Reading) and reading.is_final(move):
        return {draft: _unprepared(draft, [move]) or holds[draft]}
    return {}


def _count_as_away(unit: Unit, *, only_recorded: bool) -> None:
    for candidate in unit.candidates:
        draft, move = candidate.draft, candidate.move
        if candidate.is_recorded or not only_recorded:
            draft.moves.setdefault(move.key, move)
            draft.away.add(move.key)
            draft.last_zone = move.zone or draft.last_zone


def _hold(unit: Unit, holds: dict[Draft, Hold]) -> None:
    for candidate in unit.candidates:
        shared = (_shared_node(candidate.node, other, each.cause) for other, each in holds.items())
        if hold := holds.get(candidate.draft) or next(shared, unit.obstacle):
            candidate.draft.report(candidate.member, candidate.node.name, hold)


def _yield_zones(unit: Unit, holds: dict[Draft, Hold]) -> None:
    """Gives up zones that a refused unit has reserved and not yet used."""
    passing = unit.obstacle is None and all(hold.reason in _PASSING for hold in holds.values())
    # A crash can record a unit in some policies only, and two such units could block each other.
    whole = all(candidate.is_recorded for candidate in unit.candidates)
    for candidate in unit.candidates:
        draft, move = candidate.draft, candidate.move
        if not candidate.is_recorded or move.key in draft.away or passing:
            continue
        if whole and draft.now - move.started_at < _PATIENCE:
            continue
        if draft.proof() or not move.is_set_up:  # only a reading shows that it can be undone
            end(draft, move, Stage.WITHDRAWN)


def _force(candidate: Candidate) -> None:
    _count_as_away(Unit([candidate]), only_recorded=False)
    why = candidate.node.controls.force_release
    forcing = Hold(Reason.FORCED, f"{candidate.move.pod} is being forced off: {why}")
    # It is still an eviction. It is tried all the same, since our copy of the PDB may be old.
    _let_go(candidate, budget_refusal(candidate.draft, [candidate.move]) or forcing)


def _let_go(candidate: Candidate, evicting: Hold) -> None:
    draft, member, node = candidate.draft, candidate.member, candidate.node
    if not member.scheduled:
        release(draft, candidate.move, member, node)
    elif member.terminating:
        draft.report(member, node.name, Hold(Reason.TERMINATING, f"{member.pod} is stopping"))
    else:
        draft.evicting.add(draft.update(candidate.move, stage=Stage.RELEASING).key)
        draft.report(member, node.name, evicting)
