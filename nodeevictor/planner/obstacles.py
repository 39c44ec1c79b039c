"""Members that are down for a cause that waiting does not cure: a crash loop, or no room."""

from collections.abc import Iterable, Sequence

from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.snapshot import Storage
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.groups import mates
from nodeevictor.planner.strategies import data_returns


def costs_nothing(draft: Draft, member_id: str) -> bool:
    """Whether the member is broken and its data survives, so that its move opens no zone."""
    reading, member = draft.evidence(), draft.database.members.get(member_id)
    node = draft.snapshot.nodes.get(member.node or "") if member else None
    if isinstance(reading, Hold) or member is None or node is None:
        return False
    standing = reading.members.get(member_id)
    if standing is None or not standing.broken or standing.pod_uid != member.pod_uid:
        return False
    if member.ready and not standing.group:
        return False  # it has come up since the reading
    everyone = [(member, node), *mates(draft, reading, member_id)]
    # An evacuation leaves a local disk behind, whether or not its node would have come back.
    abandons_disk = member.storage is Storage.LOCAL and node.controls.evacuate
    return not abandons_disk and all(data_returns(each, place) for each, place in everyone)


def obstacle_of(draft: Draft, reading: Reading, member_ids: Iterable[str]) -> Hold | None:
    """Why one of these cannot come up. A pod that waits for its disk's node lacks no room."""
    for member_id in sorted(member_ids):
        standing, member = reading.members.get(member_id), draft.database.members.get(member_id)
        waits_for_its_node = member and not member.scheduled and (member.node or member.stranded)
        if standing and standing.obstacle and not waits_for_its_node:
            return standing.obstacle
    return None


def explained(draft: Draft, reading: Reading, hold: Hold, down: Iterable[str]) -> Hold:
    """A hold that is due to members being down, put down to its cause where that is known."""
    if obstacle := obstacle_of(draft, reading, down):
        return Hold(obstacle.reason, obstacle.cause, obstacle.remedy)
    if reading.rollout:
        return Hold(
            Reason.ROLLING_OUT,
            f"{reading.rollout.subject} is rolling out, and {hold.cause}",
            "The pod goes once the rollout leaves room for it. If that is stuck, roll it back",
        )
    return hold


def only_lacks_room(draft: Draft, reading: Reading, member_id: str) -> bool:
    """A replica with no data and no node is in no zone. It uses up allowance, and nothing more."""
    standing, member = reading.members.get(member_id), draft.database.members.get(member_id)
    return (
        draft.database.rules.max_unavailable is not None
        and standing is not None
        and standing.obstacle is not None
        and not standing.group
        and member is not None
        and member.storage is Storage.NONE
    )


def no_room(draft: Draft, reading: Reading, going: Sequence[Move]) -> Hold | None:
    """While one pod finds no node, another goes only if its own will return or be replaced."""
    node = draft.snapshot.nodes.get(going[0].node)
    if node is None or not node.is_marked:
        return None
    if node.scaling_down:
        fate = "is being removed for good"
    elif node.voluntary:
        fate = "is being emptied, with nothing to replace it"
    elif node.request is None and not draft.database.rules.mark_is_request:
        fate = "is not being drained, so nothing will replace it"
    else:
        return None
    obstacle = obstacle_of(draft, reading, reading.members)
    if obstacle is None or not any(draft.is_up(reading, move.member) for move in going):
        return None
    return Hold(obstacle.reason, f"{node.name} {fate}, and {obstacle.cause}", obstacle.remedy)
