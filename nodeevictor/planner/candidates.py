"""Finds the members that someone wants moved, and withdraws the moves that nobody wants now."""

from dataclasses import dataclass

from nodeevictor.model.drain_state import FreedDisk, Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.mode import Mode
from nodeevictor.model.observation import Observation
from nodeevictor.model.snapshot import Member, Node, Request, Storage
from nodeevictor.planner import signals
from nodeevictor.planner.builder import DecisionBuilder
from nodeevictor.planner.claims import claim_will_go, claims_refusal
from nodeevictor.planner.groups import zone_for
from nodeevictor.planner.history import back_off
from nodeevictor.planner.obstacles import costs_nothing, obstacle_of
from nodeevictor.planner.recovery import end, keep_up, must_end_maintenance
from nodeevictor.planner.safety import is_drained
from nodeevictor.planner.strategies import choose_strategy, waits_on_node

_CLOSED_WITHIN = 15.0  # an evacuated node that is still open then is kept so on purpose


@dataclass(eq=False)
class Candidate:
    """A member that someone wants off its node, with the move that would take it off."""

    builder: DecisionBuilder
    member: Member
    node: Node
    move: Move  # as recorded, or as proposed
    request: Request | None

    @property
    def is_recorded(self) -> bool:
        """Whether the move is among those that the decision stores."""
        return self.move.key in self.builder.moves

    @property
    def takes_whole_node(self) -> bool:
        """Whether the member stays down until its node goes, and so must leave last."""
        will_go = claim_will_go(self.builder, self.member, self.node, self.move.strategy)
        if self.request is None and will_go:
            return False
        return self.move.zone is not None and waits_on_node(
            self.member, self.node, self.move.strategy
        )


def find_candidates(builder: DecisionBuilder) -> list[Candidate]:
    """Return the moves that are under way or wanted now, and record why the others are held."""
    found = []
    for move in [move for move in builder.moves.values() if move.is_active]:
        if candidate := _continue(builder, move):
            found.append(candidate)
    busy = {move.member for move in builder.moves.values() if move.is_active}
    for member in builder.database.members.values():
        node = builder.snapshot.nodes.get(member.node or "")
        if node is None or member.id in busy or not _is_wanted_off(builder, member, node):
            continue
        if not builder.holds_node(member):
            continue
        outcome = _propose(builder, member, node)
        if isinstance(outcome, Hold):
            builder.report(member, node.name, outcome)
        else:
            found.append(outcome)
    return found


def release(builder: DecisionBuilder, move: Move, member: Member, node: Node) -> None:
    """Records that the member has left, and lets its node go if a disk is still there."""
    builder.absent.add(builder.update(move, stage=Stage.RELEASED).key)
    if member.node == node.name and not member.scheduled and node.is_marked:
        proven = move.forced or move.strategy in (Strategy.REBUILD, Strategy.EXCLUSION)
        observation = builder.database.observation
        proven |= observation is not None and is_drained(builder, observation, member.id)
        for_reboot = node.annotations.reboots and not proven
        builder.freed.append(
            FreedDisk(
                member=member.id,
                node_uid=node.uid,
                for_reboot_only=for_reboot,
                cordoned_at=node.cordoned_at,
            )
        )


def _is_wanted_off(builder: DecisionBuilder, member: Member, node: Node) -> bool:
    if node.is_marked:
        return True
    if not member.scheduled:
        return False
    return (
        signals.live_request(builder.snapshot, builder.database, member, node, builder.now)
        is not None
    )


def _standstill(builder: DecisionBuilder, node: Node) -> Hold | None:
    database = builder.database
    if paused := signals.standstill(builder.snapshot, database, node) or node.limits.standstill:
        return paused
    if node.annotations.force_release is not None:
        return None
    if database.deleted:
        cause = f"DrainPolicy {database.key} is being deleted, so it starts nothing"
        return Hold(Reason.POLICY_DELETED, cause)
    if database.mode is not Mode.ENFORCING:
        return Hold(Reason.STANDING_DOWN, f"{database.mode}, so it starts nothing")
    return database.invalid


def _propose(
    builder: DecisionBuilder, member: Member, node: Node, *, begun: bool = False
) -> Candidate | Hold:
    """The move that the signals call for now. One that has `begun` needs no fresh start signal."""
    database = builder.database
    if hold := _standstill(builder, node):
        return hold
    request = signals.live_request(builder.snapshot, database, member, node, builder.now)
    forced = node.annotations.force_release is not None
    observation = builder.recent_observation()
    drained = isinstance(observation, Observation) and is_drained(builder, observation, member.id)
    broken = not forced and costs_nothing(builder, member.id)
    strategy = None if forced or drained or broken else _strategy(builder, member, node)
    if isinstance(strategy, Hold):
        return strategy
    if hold := claims_refusal(builder, member, strategy):
        return hold
    if member.rescheduled_on_node and not drained and strategy is not Strategy.EXCLUSION:
        return Hold(Reason.POD_RETURNS, f"{member.pod} was scheduled back onto {node.name}")
    if node.annotations.rebooted and member.storage is Storage.LOCAL and not (forced or drained):
        cause = f"{node.name} has rebooted, and its drain is over"
        return Hold(Reason.NEEDS_REQUEST, cause, f"Uncordon it, so that {member.id} can start")
    if not begun and not forced and (hold := _earlier_move(builder, member, broken=broken)):
        return hold
    is_limited = (request is None or node.limits.bind_drainers) and node.is_marked
    if is_limited and node.limits.start and not (begun or forced or drained):
        return node.limits.start
    if request is None and not forced:
        runs_on = drained or (begun and strategy is Strategy.EXCLUSION)
        if not runs_on and (hold := _stays_down(builder, member, node, strategy)):
            return hold
        if not begun and (hold := _not_due(builder, member, node, strategy, drained=drained)):
            return hold
        if begun and member.scheduled and _must_start_again(builder, strategy):
            builder.seeking_room.add(member.id)  # so that its place is not promised to another
    if node.marked_by_condition:
        builder.nodes_to_taint.add(node.name)
        if node.takes_pods and member.scheduled and not (begun or forced):
            return Hold(Reason.CHECKING, f"{node.name} is being tainted to keep new pods off")
    is_restart = not node.is_marked and not forced
    if is_restart and (hold := _no_restart(builder, member, node, strategy, begun=begun)):
        return hold

    member_status = database.observation.members.get(member.id) if database.observation else None
    scaled_down = member.scaled_down and member_status is None
    if scaled_down or (not member.scheduled and _maintenance_is_over(builder, strategy)):
        strategy = None  # there is nothing to set in the database
    zone = zone_for(builder, member.id) or (member.zone if forced else None)
    move = Move(
        member=member.id,
        pod=member.pod,
        pod_uid=member.pod_uid if member.scheduled else "",
        node=node.name,
        node_uid=node.uid,
        zone=None if drained or scaled_down or broken else zone,
        strategy=strategy,
        started_at=builder.now,
        stage=Stage.PREPARING,
        driver_data=member_status.driver_data if member_status else "",
        draining=node.is_marked,
        forced=forced,
        data_bytes=member_status.data_bytes if member_status else None,
        keeps_serving=strategy is Strategy.EXCLUSION,
    )
    return Candidate(builder, member, node, move, request)


def _strategy(builder: DecisionBuilder, member: Member, node: Node) -> Strategy | Hold | None:
    """Return the strategy for a member, or the hold that keeps it from having one.

    A member with no data is excluded with the others, if its eviction would cost a recovery.
    """
    database = builder.database
    may_join = database.traits.stops_cost_recovery and member.is_excludable and node.is_marked
    if member.storage is not Storage.NONE or not may_join:
        return choose_strategy(database, member, node)
    has_begun = any(
        move.member == member.id and move.is_active and move.strategy is Strategy.EXCLUSION
        for move in builder.moves.values()
    )
    emptied = builder.nodes_to_empty
    joins = node.name in emptied or (node.annotations.evacuate and any(emptied.values()))
    return Strategy.EXCLUSION if has_begun or joins else None


def _no_restart(
    builder: DecisionBuilder, member: Member, node: Node, strategy: Strategy | None, *, begun: bool
) -> Hold | None:
    """Why a pod on an unmarked node may not be restarted: it must be able to start again."""
    if member.storage is Storage.LOCAL and not (node.takes_pods or begun):
        cause = f"{member.id} could not start again on {node.name}, which takes no new pods"
        return Hold(
            Reason.NO_ROOM, cause, "Drain the node, or wait until nodeevictor has removed its taint"
        )
    if member.kept_out_by and strategy is not Strategy.EXCLUSION:
        if member.storage is Storage.LOCAL:
            cause = f"{member.kept_out_by} would keep {member.id} from its disk on {node.name}"
            remedy = (
                "If the node is being drained, cordon it, or add its taint to the setting "
                "drainTaints. Otherwise the restart goes on once the node takes the pod again"
            )
            return Hold(Reason.NO_ROOM, cause, remedy)
        if hold := _no_place(builder, member):
            return hold
    return None if begun else back_off(builder, member)


def _no_place(builder: DecisionBuilder, member: Member) -> Hold | None:
    """Why a member stays for want of another node. The daemon looks for one when it is asked."""
    if not (member.pod_uid or member.scaled_down or member.no_room):
        cause = f"{member.id} has no pod, so no place can be found for it"
        return Hold(Reason.MEMBER_DOWN, cause, "The move starts once its pod exists again")
    if member.scheduled and (other := _between_nodes(builder, member)):
        observation = builder.database.observation
        if observation and (obstacle := obstacle_of(builder, observation, [other.id])):
            return obstacle
        cause = f"{other.id} has yet to be scheduled"
        zones = {move.open_zone for move in builder.moves.values() if move.member == other.id}
        if zones := zones - {None, builder.zone_of(member.id)}:
            return Hold(Reason.OTHER_ZONE_OPEN, f"zone {zones.pop()} goes first, and {cause}")
        return Hold(Reason.MEMBER_DOWN, f"{cause}, and may use up the room for {member.id}")
    builder.seeking_room.add(member.id)
    if member.no_room is None:
        return Hold(Reason.CHECKING, f"a place for {member.id} is being looked for")
    cause = f"{member.id} has nowhere to go: {member.no_room}"
    return Hold(Reason.NO_ROOM, cause, wants_node=True) if member.no_room else None


def _between_nodes(builder: DecisionBuilder, besides: Member) -> Member | None:
    """A member whose next pod will take a node that a search for room would still count as free."""
    for member in builder.database.members.values():
        is_placed = member.scheduled and not member.terminating
        if is_placed or member.scaled_down or member.stranded or member.id == besides.id:
            continue
        node = builder.snapshot.nodes.get(member.node or "")
        if member.storage is not Storage.LOCAL or node is None:
            return member
        if node.annotations.evacuate and member.claims and not builder.database.traits.own_zones:
            return member
    return None


def _next_step(member: Member, strategy: Strategy | None) -> str:
    if strategy is Strategy.EXCLUSION:
        return f"the exclusion of {member.id} starts, and it may not be possible to undo it"
    if strategy is Strategy.REBUILD:
        return f"{member.id} is evicted, and its data is rebuilt from the other members"
    return f"{member.id} is moved to another node"


def _must_start_again(builder: DecisionBuilder, strategy: Strategy | None) -> bool:
    """Whether the database will miss the member. One with its own zones heals without it."""
    return strategy is not Strategy.EXCLUSION or not builder.database.traits.own_zones


def _stays_down(
    builder: DecisionBuilder, member: Member, node: Node, strategy: Strategy | None
) -> Hold | None:
    """With no drainer asking, nothing says that the node will be rebooted or deleted."""
    is_tied = member.storage is Storage.LOCAL and node.is_marked
    if not (is_tied and _must_start_again(builder, strategy)):
        return None
    if claim_will_go(builder, member, node, strategy):
        return None
    if not node.annotations.evacuate:
        cause = f"{member.id} would stay down until {node.name} is rebooted or deleted"
        return Hold(Reason.NEEDS_REQUEST, cause)
    if member.claims:
        cause = f"{member.id} cannot start elsewhere while its claim {member.claims[0]} exists"
        return Hold(Reason.CLAIM_KEPT, cause)
    cause = f"{member.id} is tied to {node.name} by a host path"
    return Hold(Reason.NO_ROOM, cause, "Drain and replace the node")


def _not_due(
    builder: DecisionBuilder,
    member: Member,
    node: Node,
    strategy: Strategy | None,
    *,
    drained: bool,
) -> Hold | None:
    """Why a move that no drainer has asked for does not start yet."""
    if not node.annotations.evacuate:
        step = _next_step(member, strategy)
        if hold := signals.mark_not_due(
            builder.snapshot, builder.database, node, builder.now, step=step
        ):
            return hold
    needs_room = _must_start_again(builder, strategy) and not drained
    if needs_room and (hold := _no_place(builder, member)):
        return hold
    if not node.annotations.evacuate:
        builder.nodes_to_taint.add(node.name)
    if node.voluntary and node.takes_pods and member.scheduled:
        if node.annotations.evacuate and builder.now - (node.marked_since or 0) > _CLOSED_WITHIN:
            cause = f"{node.name} cannot be tainted, since a Pending member needs its disk there"
            remedy = "Let that pod start, or delete its claim. Otherwise see the daemon's log"
            return Hold(Reason.NO_ROOM, cause, remedy)
        return Hold(Reason.CHECKING, f"{node.name} is being tainted to keep new pods off")
    # Otherwise the first taint to land would pick the zone, and send its members to the others.
    for other in (
        builder.snapshot.nodes.values() if node.annotations.evacuate and member.scheduled else ()
    ):
        is_new = builder.now - (other.marked_since or 0) < _CLOSED_WITHIN
        if other.annotations.evacuate and other.takes_pods and is_new:
            return Hold(Reason.CHECKING, f"{other.name} is being tainted to keep new pods off")
    return None


def _maintenance_is_over(builder: DecisionBuilder, strategy: Strategy | None) -> bool:
    return strategy is Strategy.MAINTENANCE and any(
        move.strategy is strategy
        and (move.prepare_state is PrepareState.CLEARED or must_end_maintenance(builder, move))
        for move in builder.moves.values()
    )


def _earlier_move(builder: DecisionBuilder, member: Member, *, broken: bool) -> Hold | None:
    """A member makes one move at a time, unless only a disk that the last one left is at stake."""
    for move in builder.moves.values():
        if move.member != member.id:
            continue
        if move.stage is not Stage.RELEASED:
            return Hold(Reason.CHECKING, f"the last move of {member.id} is being cleared up")
        if member.scheduled and not broken:
            return Hold(Reason.RECOVERING, f"{member.id} has not recovered from its last move")
    return None


def _continue(builder: DecisionBuilder, move: Move) -> Candidate | None:
    member = builder.database.members.get(move.member)
    node = builder.snapshot.nodes.get(move.node)
    if node is not None and node.uid != move.node_uid:
        node = None
    excludes = move.strategy is Strategy.EXCLUSION
    if excludes and node and not node.is_marked and node.name in builder.tainted_nodes:
        node = node.marked_by_us(move.started_at)  # its upgrade was rolled back, and will return
    if excludes and member and member.scheduled and member.node == move.node:
        # It is the disk that is being emptied, whichever pod stands over it.
        move = builder.update(move, pod=member.pod, pod_uid=member.pod_uid)
    pod_is_there = member is not None and member.scheduled and member.pod_uid == move.pod_uid
    disk_is_there = (
        member is not None
        and not member.scheduled
        and member.node == move.node
        and member.storage is Storage.LOCAL
    )

    outcome: Candidate | Hold | None = None
    if (
        member
        and node
        and (pod_is_there or disk_is_there)
        and _is_wanted_off(builder, member, node)
    ):
        outcome = _propose(builder, member, node, begun=True)
    if isinstance(outcome, Candidate) and outcome.move.forced and not move.forced:
        move = builder.update(move, forced=True)
    wanted = outcome if isinstance(outcome, Candidate) and _agrees(move, outcome.move) else None
    if wanted:
        wanted.move = move

    if excludes and not (wanted and move.forced):
        if _exclusion_runs_on(builder, move, pod_is_there, wanted, outcome):
            return None
    elif not pod_is_there and not (wanted and not must_end_maintenance(builder, move)):
        builder.absent.add(builder.update(move, stage=Stage.RELEASED).key)
        return None
    elif member and pod_is_there and member.terminating:
        keep_up(builder, move)
        builder.report(member, move.node, Hold(Reason.TERMINATING, f"{move.pod} is stopping"))
        return None

    if wanted is None or (not move.forced and must_end_maintenance(builder, move)):
        end(builder, move, Stage.WITHDRAWN)
        return None
    if not pod_is_there:
        builder.absent.add(move.key)
    return wanted


def _agrees(recorded: Move, proposed: Move) -> bool:
    """Whether the recorded move is still the one that the signals call for."""
    if recorded.forced or proposed.forced:
        return recorded.forced and proposed.forced
    if proposed.strategy is None and proposed.zone is None:
        return True  # the member holds nothing any more
    return (
        (recorded.strategy, recorded.draining) == (proposed.strategy, proposed.draining)
        # An unreadable database names no zone, which is no reason to start over.
        and proposed.zone in (None, recorded.zone)
    )


def _exclusion_runs_on(
    builder: DecisionBuilder,
    move: Move,
    pod_is_there: bool,
    wanted: Candidate | None,
    outcome: Candidate | Hold | None,
) -> bool:
    """Settles an exclusion that no candidate stands for, if it cannot simply be withdrawn."""
    observed = builder.recent_observation()
    final = isinstance(observed, Observation) and observed.status(move).irreversible
    if final:
        builder.absent.add(move.key)
        builder.preparing.add(move.key)
    if wanted:
        return False
    observation = builder.current_observation()
    if not move.is_set_up and not final:
        return False
    if isinstance(observed, Hold):
        pending: Hold | None = observed
    else:
        pending = observed.status(move, builder.successors(observed)).hold
    if observation and not pending and not pod_is_there:
        builder.absent.add(builder.update(move, stage=Stage.RELEASED).key)
        return True
    pause = outcome if isinstance(outcome, Hold) and outcome.reason is Reason.PAUSED else None
    if observation and not final and not (pause and move.prepare_state is PrepareState.DONE):
        return False

    builder.absent.add(move.key)
    node = builder.snapshot.nodes.get(move.node)
    is_draining = outcome or (node and node.is_marked)
    if pause:
        builder.report(move, move.node, pause)
    elif pending and (is_draining or pending.reason is not Reason.REPLICATING):
        builder.report(move, move.node, pending)
    elif not pod_is_there and not (pending and observation):
        # Its operator deletes the pod once it is empty, which an older reading cannot show.
        builder.report(move, move.node, Hold(Reason.CHECKING, f"{move.pod} has just gone"))
    elif is_draining:
        builder.report(move, move.node, Hold(Reason.CHECKING, f"{move.member} is empty"))
    else:
        cause = f"the drain has ended, but the exclusion of {move.member} cannot be undone"
        if node is None:
            cause = f"{move.node} is gone, and the exclusion of {move.member} has not finished yet"
        transfer = pending.transfer if pending else None
        builder.report(move, move.node, Hold(Reason.IRREVERSIBLE, cause, transfer=transfer))
    return True
