"""Applies `plan` to a NodeUpgrade: which upgrade to forecast, and what keeps it from starting."""

from collections.abc import Sequence

from nodeevictor.model.holds import Reason
from nodeevictor.model.node_upgrade import NodeUpgradeSpec
from nodeevictor.upgrade.plan.result import Result
from nodeevictor.upgrade.plan.scenario import Scenario

_FOR_WANT_OF_ROOM = (Reason.NO_ROOM.label, Reason.NO_CAPACITY.label)


def scenario_for(spec: NodeUpgradeSpec, nodes: Sequence[str]) -> Scenario:
    """Return the upgrade that a NodeUpgrade makes of these nodes. A platform brings new ones."""
    to = spec.to.as_selector() if spec.to else None
    if spec.platform and spec.platform.drains_by_itself:
        return Scenario(nodes=nodes, drainer="eks", to=to)
    return Scenario(nodes=nodes, evacuation=True, surge=True if spec.platform else None, to=to)


def blockers_of(plan: Result, *, has_all_its_room: bool = False) -> list[str]:
    """Return a clause for each thing in the plan that keeps a NodeUpgrade Pending.

    A missed deadline is none, since the upgrade tries again. Nor is a lack of nodes, for which it
    waits, unless the plan already counted on a new node for each old one.
    """
    waits = not has_all_its_room and any(each.nodes_to_add for each in plan.spare_capacity)
    found = [
        f"{each.reason}: {f'{each.policy}: ' if each.policy else ''}{each.message.rstrip('.')}"
        for each in plan.blockers
        if not (waits and each.reason in _FOR_WANT_OF_ROOM)
    ]
    return found + plan.unknowns
