"""Works out, for each zone, what must find a new place and how many nodes are missing."""

from collections import defaultdict
from collections.abc import Sequence

from nodeevictor.model.holds import Reason
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberSummary
from nodeevictor.upgrade.forecast.run import Upgrade
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.result import Blocker, Spare
from nodeevictor.upgrade.plan.scenario import reuses_room

_FOR_WANT_OF_ROOM = (Reason.NO_ROOM.label, Reason.NO_CAPACITY.label)


def spare_capacity(
    evidence: Evidence,
    upgrade: Upgrade,
    stalls: Sequence[MemberDecision],
    blockers: Sequence[Blocker],
) -> list[Spare]:
    """Return, for each zone, the pods and data that must move and whether there is room."""
    by_zone: dict[str, list[MemberSummary]] = defaultdict(list)
    for _, member in evidence.members():
        by_zone[evidence.zone_of(member.node or "")].append(member)
    wanting = _wanting_a_node(evidence, stalls)
    short = {node for each in blockers if each.reason in _FOR_WANT_OF_ROOM for node in each.nodes}
    found = []
    for zone, members in sorted(by_zone.items()):
        nodes = {member.node or "" for member in members}
        lacking = sorted(nodes & wanting.keys())
        supply = "Found"
        if lacking or nodes & short:
            supply = "Missing"
        elif nodes <= upgrade.surging:
            supply = "Replaced"
        elif not upgrade.evacuation and nodes <= upgrade.returning:
            supply = "Returns"
        count = len({wanting[node] for node in lacking})
        sizes = [m.data_bytes for m in members if m.storage >= Storage.EPHEMERAL]
        spare = Spare(
            zone=zone,
            pods=len(members),
            local_bytes=None if None in sizes else sum(filter(None, sizes)),
            other_nodes=evidence.other_nodes(zone),
            supply=supply,
            nodes_to_add=min(count, 1)
            if reuses_room(evidence.published, evidence.scenario)
            else count,
            like=next(iter(lacking), None),
        )
        found.append(spare)
    return found


def _wanting_a_node(evidence: Evidence, stalls: Sequence[MemberDecision]) -> dict[str, str]:
    """Return the nodes that need a new node like them, each with the zone or node to cover.

    A database that lacks a fault domain needs one node in it, however many leave it. Pods that lack
    room need one for each node that they leave, which is sure to hold them.
    """
    found = {each.node: each.zone or each.node for each in stalls if each.hold.wants_node}
    for policy, member in evidence.members():
        if member.node and (policy.namespace, member.pod) in evidence.no_room:
            found[member.node] = member.node
    return found
