"""Members that are down for a cause that waiting does not cure: a crash loop, or no room."""

from collections.abc import Iterable, Sequence

from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Observation
from nodeevictor.model.snapshot import Storage
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.groups import mates
from nodeevictor.planner.strategies import data_returns


def costs_nothing(builder: DecisionBuilder, member_id: str) -> bool:
    """Whether the member is down for good and its data survives, so that a move harms nothing."""
    observation, member = builder.recent_observation(), builder.database.members.get(member_id)
    node = builder.snapshot.nodes.get(member.node or "") if member else None
    if isinstance(observation, Hold) or member is None or node is None:
        return False
    member_status = observation.members.get(member_id)
    if member_status is None or not member_status.failed or member_status.pod_uid != member.pod_uid:
        return False
    if member.ready and not member_status.group:
        return False  # it has come up since the reading
    everyone = [(member, node), *mates(builder, observation, member_id)]
    # An evacuation leaves a local disk behind, whether or not its node would have come back.
    abandons_disk = member.storage is Storage.LOCAL and node.annotations.evacuate
    return not abandons_disk and all(data_returns(each, place) for each, place in everyone)


def obstacle_of(
    builder: DecisionBuilder, observation: Observation, member_ids: Iterable[str]
) -> Hold | None:
    """Return why one of these members cannot start, if its driver knows.

    A pod that only waits for the node of its local disk does not lack room, and is left out.
    """
    for member_id in sorted(member_ids):
        member_status, member = (
            observation.members.get(member_id),
            builder.database.members.get(member_id),
        )
        waits_for_its_node = member and not member.scheduled and (member.node or member.stranded)
        if member_status and member_status.startup_blocker and not waits_for_its_node:
            return member_status.startup_blocker
    return None


def explained(
    builder: DecisionBuilder, observation: Observation, hold: Hold, down: Iterable[str]
) -> Hold:
    """Return a hold on members that are down, reworded with the cause where that is known."""
    if obstacle := obstacle_of(builder, observation, down):
        return Hold(obstacle.reason, obstacle.cause, obstacle.remedy)
    if observation.rollout:
        return Hold(
            Reason.ROLLING_OUT,
            f"{observation.rollout.subject} is rolling out, and {hold.cause}",
            "The pod goes once the rollout leaves room for it. If that is stuck, roll it back",
        )
    return hold


def only_lacks_room(builder: DecisionBuilder, observation: Observation, member_id: str) -> bool:
    """Whether the member is a replica with no data that finds no node.

    It is in no zone, so it only counts against `maxUnavailable`.
    """
    member_status, member = (
        observation.members.get(member_id),
        builder.database.members.get(member_id),
    )
    return (
        builder.database.rules.max_unavailable is not None
        and member_status is not None
        and member_status.startup_blocker is not None
        and not member_status.group
        and member is not None
        and member.storage is Storage.NONE
    )


def no_room(
    builder: DecisionBuilder, observation: Observation, leaving: Sequence[Move]
) -> Hold | None:
    """Return a hold if one pod finds no node already, and nothing will replace this node."""
    node = builder.snapshot.nodes.get(leaving[0].node)
    if node is None or not node.is_marked:
        return None
    if node.scaling_down:
        fate = "is being removed for good"
    elif node.voluntary:
        fate = "is being emptied, with nothing to replace it"
    elif node.request is None and not builder.database.rules.mark_is_request:
        fate = "is not being drained, so nothing will replace it"
    else:
        return None
    obstacle = obstacle_of(builder, observation, observation.members)
    if obstacle is None or not any(builder.is_up(observation, move.member) for move in leaving):
        return None
    return Hold(obstacle.reason, f"{node.name} {fate}, and {obstacle.cause}", obstacle.remedy)
