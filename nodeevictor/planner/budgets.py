"""Foresees the refusal of a PDB that we leave alone, which would leave a node half released."""

from collections.abc import Sequence

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import LEADER, Storage, UnmanagedPdb
from nodeevictor.model.units import format_names
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.obstacles import obstacle_of

_OPERATOR_MAKES_WAY = (
    "The pod goes once the operator changes it. If that lasts, remove any member that has been "
    "emptied and is down"
)


def budget_refusal(builder: DecisionBuilder, moves: Sequence[Move]) -> Hold | None:
    """Return the hold if a PDB that we leave alone would refuse one of these evictions."""
    members = builder.database.members
    running = {m.member for m in moves if m.member in members and members[m.member].ready}
    for member in running:
        covering = [each.name for each in builder.database.budgets if member in each.members]
        if len(covering) > 1:
            cause = f"the PDBs {format_names(covering)} overlap, so {member} cannot be evicted"
            return Hold(Reason.BUDGET_FORBIDS, cause, "Make only one of them select the pod")
    spent = {move.member for move in builder.select(builder.evicting)}
    for budget in builder.database.budgets:
        leaving = running & budget.members
        if not leaving:
            continue
        if builder.database.traits.keeps(budget.name, budget.owner_kind):
            if len(spent & budget.members) >= budget.allowed:
                cause = f"PDB {budget.name}, which the operator keeps, allows none now"
                return Hold(Reason.BUDGET_EXHAUSTED, cause, _OPERATOR_MAKES_WAY)
        elif deadlock := _deadlock(builder, budget, [m for m in moves if m.member in leaving]):
            return deadlock
        elif len((leaving | spent) & budget.members) > budget.allowed:
            return _refusal(builder, budget, leaving)
    return None


def _deadlock(builder: DecisionBuilder, budget: UnmanagedPdb, moves: Sequence[Move]) -> Hold | None:
    """An emptied member's pod is Pending behind its local claim until the whole node has gone.

    The PDB counts it as down meanwhile, so it must allow all of the node's members at once.
    """
    database = builder.database
    if database.traits.own_zones:  # its operator replaces an emptied member elsewhere
        return None
    for move in moves:
        node = builder.snapshot.nodes.get(move.node)
        is_excluded = move.strategy is Strategy.EXCLUSION and not move.forced
        if node is None or not is_excluded or database.members[move.member].storage < Storage.LOCAL:
            continue
        if node.annotations.evacuate and database.rules.deletes_empty_claims:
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


def _refusal(builder: DecisionBuilder, budget: UnmanagedPdb, leaving: set[str]) -> Hold:
    if budget.role == LEADER:
        cause = f"PDB {budget.name} protects the leader, and {format_names(leaving)} has its label"
        return Hold(Reason.BUDGET_EXHAUSTED, cause, "The pod goes once another member leads")
    hold = Hold(Reason.BUDGET_EXHAUSTED, f"PDB {budget.name} allows no more disruptions")
    if budget.allows_nothing:
        cause = f"PDB {budget.name} allows no disruption even at full health"
        hold = Hold(Reason.BUDGET_FORBIDS, cause)
    elif 0 < budget.allows_at_most < len(leaving):
        cause = (
            f"{format_names(leaving)} must leave together, and PDB {budget.name} "
            f"allows {budget.allows_at_most} at full health"
        )
        return Hold(Reason.BUDGET_FORBIDS, cause)
    observation = builder.database.observation
    if observation and (obstacle := obstacle_of(builder, observation, budget.members)):
        remedy = f"{obstacle.remedy}. Or let the PDB allow one more down"
        return Hold(obstacle.reason, f"{hold.cause}, and {obstacle.cause}", remedy)
    return hold
