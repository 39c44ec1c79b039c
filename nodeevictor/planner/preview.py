"""Answers a dry run: would a real drain get this member now?"""

import dataclasses

from msgspec.structs import replace

from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.snapshot import Database, OtherPods, Request, Snapshot
from nodeevictor.planner.decide import decide

_MISSED_READINGS = 2


def preview(snapshot: Snapshot, key: str, member_id: str, *, now: float) -> Hold | None:
    """Return the hold that a drain of the member's node would meet, unless it passes by itself."""
    database = next(each for each in snapshot.databases if each.key == key)
    member = database.members.get(member_id)
    node = snapshot.nodes.get(member.node or "") if member else None
    if member is None or node is None:
        return Hold(Reason.CHECKING, f"{member_id} is on no node that the daemon knows")
    drained = replace(node, marked_since=now, request=Request(now, now), other_pods=OtherPods())
    supposed = replace(
        snapshot,
        nodes={**snapshot.nodes, node.name: drained},
        databases=tuple(_with_resting_reading(each) for each in snapshot.databases),
    )
    member_decisions = [
        member_decision
        for decision in decide(supposed, now=now).values()
        for member_decision in decision.member_decisions
        if member_decision.node == node.name and member_decision.hold.reason.phase not in _UNDER_WAY
    ]
    own = next(
        (v.hold for v in member_decisions if (v.database, v.member) == (key, member_id)), None
    )
    if own and own.reason is Reason.SHARED_NODE:
        waits_for_a_held_one = any(
            v.hold.reason is not Reason.SHARED_NODE for v in member_decisions
        )
        return own if waits_for_a_held_one else None
    return own


_UNDER_WAY = (Phase.PREPARING, Phase.RELEASING, Phase.RELEASED)


def _with_resting_reading(database: Database) -> Database:
    """A dry run must not even trigger a reading, so the last one at rest has to do."""
    traits, observation = database.traits, database.observation
    return replace(
        database,
        traits=replace(traits, max_reading_age=_MISSED_READINGS * traits.rest_interval),
        rules=replace(database.rules, settle=0, first_settle=0),
        observation=observation and dataclasses.replace(observation, is_evidence=True),
        disrupted_at=0,
    )
