"""Foresees the refusal of a PDB that is obeyed, which would leave a node half released."""

from collections.abc import Sequence

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import LEADER, ObeyedBudget, Storage
from nodeevictor.model.units import format_names
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.obstacles import obstacle_of

_OPERATOR_MAKES_WAY = (
    "The pod goes once the operator changes it. If that lasts, remove any member that has been "
    "emptied and is down"
)


def budget_refusal(draft: Draft, moves: Sequence[Move]) -> Hold | None:
    members = draft.database.members
    running = {m.member for m in moves if m.member in members and members[m.member].ready}
    for member in running:
        covering = [each.name for each in draft.database.budgets if member in each.members]
        if len(covering) > 1:
            cause = f"the PDBs {format_names(covering)} overlap, so {member} cannot be evicted"
            return Hold(Reason.BUDGET_FORBIDS, cause, "Make only one of them select the pod")
    spent = {move.member for move in draft.select(draft.evicting)}
    for budget in draft.database.budgets:
        going = running & budget.members
        if not going:
            continue
        if draft.database.traits.keeps(budget.name, budget.owner_kind):
            if len(spent & budget.members) >= budget.allowed:
                cause = f"PDB {budget.name}, which the operator keeps, allows none now"
                return Hold(Reason.BUDGET_EXHAUSTED, cause, _OPERATOR_MAKES_WAY)
        elif deadlock := _deadlock(draft, budget, [m for m in moves if m.member in going]):
            return deadlock
        elif len((going | spent) & budget.members) > budget.allowed:
            return _refusal(draft, budget, going)
    return None


def _deadlock(draft: Draft, budget: ObeyedBudget, moves: Sequence[Move]) -> Hold | None:
    """An emptied member's pod is Pending behind its local claim until the whole node has gone.

    The PDB counts it as down meanwhile, so it must allow all of the node's members at once.
    """
    database = draft.database
    if database.traits.own_zones:  # its operator replaces an emptied member elsewhere
        return None
    for move in moves:
        node = draft.snapshot.nodes.get(move.node)
        is_excluded = move.strategy is Strategy.EXCLUSION and not move.forced
        if node is None or not is_excluded or database.members[move.member].storage < Storage.LOCAL:
            continue
        if node.controls.evacuate and database.rules.deletes_empty_claims:
            continue
        pinned = [
            member
            for member in database.members.values()
            if member.node == node.name and member.storage is Storage.LOCAL
            if member.id in budget.members
        ]
        # Once one of them is Pending, the planner names the circular wait and its way out.
        if 0 < budget.allows_at_most < len(pinned) and all(each.scheduled for each in pinned):
            who = format_names(each.id for each in pinned)
            cause = (
                f"{who} each stay down until {node.name} has gone, and PDB "
                f"{budget.name} allows {budget.allows_at_most} down at full health"
            )
            first = "" if database.rules.deletes_empty_claims else "set deleteClaims: true and "
            remedy = (
                f"Let the PDB allow {len(pinned)}. Or {first}run nodeevictor evacuate "
                f"{node.name}, which moves them one at a time"
            )
            return Hold(Reason.BUDGET_FORBIDS, cause, remedy)
    return None


def _refusal(draft: Draft, budget: ObeyedBudget, going: set[str]) -> Hold:
    if budget.role == LEADER:
        cause = f"PDB {budget.name} selects {format_names(going)}, which has the leader's label"
        return Hold(Reason.BUDGET_EXHAUSTED, cause, "The pod goes once another member has it")
    hold = Hold(Reason.BUDGET_EXHAUSTED, f"PDB {budget.name} allows no more disruptions")
    if budget.allows_nothing:
        cause = f"PDB {budget.name} allows no disruption even at full health"
        hold = Hold(Reason.BUDGET_FORBIDS, cause)
    elif 0 < budget.allows_at_most < len(going):
        cause = (
            f"{format_names(going)} must leave together, and PDB {budget.name} "
            f"allows {budget.allows_at_most} at full health"
        )
        return Hold(Reason.BUDGET_FORBIDS, cause)
    reading = draft.database.reading
    if reading and (obstacle := obstacle_of(draft, reading, budget.members)):
        remedy = f"{obstacle.remedy}. Or let the PDB allow one more down"
        return Hold(obstacle.reason, f"{hold.cause}, and {obstacle.cause}", remedy)
    return hold
