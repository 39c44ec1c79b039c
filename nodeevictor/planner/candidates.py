"""Finds the members that someone wants moved, and withdraws the moves that nobody wants now."""

from dataclasses import dataclass

from nodeevictor.model.drain_state import FreedDisk, Move, Setup, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.snapshot import Member, Node, Request, Storage
from nodeevictor.planner import signals
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.claims import claim_will_go, claims_refusal
from nodeevictor.planner.groups import zone_for
from nodeevictor.planner.history import back_off
from nodeevictor.planner.obstacles import costs_nothing
from nodeevictor.planner.recovery import end, keep_up, must_end_maintenance
from nodeevictor.planner.safety import is_retired
from nodeevictor.planner.strategies import choose_strategy, waits_on_node

_CLOSED_WITHIN = 15.0  # an evacuated node that is still open then is kept so on purpose


@dataclass(eq=False)
class Candidate:
    draft: Draft
    member: Member
    node: Node
    move: Move  # as recorded, or as proposed
    request: Request | None

    @property
    def is_recorded(self) -> bool:
        return self.move.key in self.draft.moves

    @property
    def takes_whole_node(self) -> bool:
        will_go = claim_will_go(self.draft, self.member, self.node, self.move.strategy)
        if self.request is None and will_go:
            return False
        return self.move.zone is not None and waits_on_node(
            self.member, self.node, self.move.strategy
        )


def find_candidates(draft: Draft) -> list[Candidate]:
    found = []
    for move in [move for move in draft.moves.values() if move.is_active]:
        if candidate := _continue(draft, move):
            found.append(candidate)
    busy = {move.member for move in draft.moves.values() if move.is_active}
    for member in draft.database.members.values():
        node = draft.snapshot.nodes.get(member.node or "")
        if node is None or member.id in busy or not _is_wanted_off(draft, member, node):
            continue
        if not draft.holds_node(member):
            continue
        outcome = _propose(draft, member, node)
        if isinstance(outcome, Hold):
            draft.report(member, node.name, outcome)
        else:
            found.append(outcome)
    return found


def release(draft: Draft, move: Move, member: Member, node: Node) -> None:
    """Records that the member has left, and lets its node go if a disk is still there."""
    draft.away.add(draft.update(move, stage=Stage.RELEASED).key)
    if member.node == node.name and not member.scheduled and node.is_marked:
        proven = move.forced or move.strategy in (Strategy.REBUILD, Strategy.EXCLUSION)
        reading = draft.database.reading
        proven |= reading is not None and is_retired(draft, reading, member.id)
        for_reboot = node.controls.reboots and not proven
        draft.freed.append(
            FreedDisk(
                member=member.id,
                node_uid=node.uid,
                for_reboot_only=for_reboot,
                cordoned_at=node.cordoned_at,
            )
        )


def _is_wanted_off(draft: Draft, member: Member, node: Node) -> bool:
    if node.is_marked:
        return True
    if not member.scheduled:
        return False
    return signals.live_request(draft.snapshot, draft.database, member, node, draft.now) is not None


def _standstill(draft: Draft, node: Node) -> Hold | None:
    database = draft.database
    if paused := signals.standstill(draft.snapshot, database, node):
        return paused
    if node.controls.force_release is not None:
        return None
    if database.deleted:
        cause = f"DrainPolicy {database.key} is being deleted, so it starts nothing"
        return Hold(Reason.POLICY_DELETED, cause)
    if database.standing_down:
        return Hold(Reason.STANDING_DOWN, f"{database.standing_down}, so it starts nothing")
    return database.invalid


def _propose(draft: Draft, member: Member, node: Node, *, begun: bool = False) -> Candidate | Hold:
    """The move that the signals call for now. One that has `begun` needs no fresh start signal."""
    database = draft.database
    if hold := _standstill(draft, node):
        return hold
    request = signals.live_request(draft.snapshot, database, member, node, draft.now)
    forced = node.controls.force_release is not None
    reading = draft.evidence()
    retired = isinstance(reading, Reading) and is_retired(draft, reading, member.id)
    broken = not forced and costs_nothing(draft, member.id)
    strategy = None if forced or retired or broken else choose_strategy(database, member, node)
    if isinstance(strategy, Hold):
        return strategy
    if hold := claims_refusal(draft, member, strategy):
        return hold
    if member.returned and not retired and strategy is not Strategy.EXCLUSION:
        return Hold(Reason.POD_RETURNS, f"{member.pod} was scheduled back onto {node.name}")
    if node.controls.rebooted and member.storage is Storage.LOCAL and not (forced or retired):
        cause = f"{node.name} has rebooted, and its drain is over"
        return Hold(Reason.NEEDS_REQUEST, cause, f"Uncordon it, so that {member.id} can start")
    if not begun and not forced and (hold := _earlier_move(draft, member, broken=broken)):
        return hold
    if request is None and not forced:
        runs_on = retired or (begun and strategy is Strategy.EXCLUSION)
        if not runs_on and (hold := _stays_down(draft, member, node, strategy)):
            return hold
        if not begun and (hold := _not_due(draft, member, node, strategy, retired=retired)):
            return hold
        if begun and member.scheduled and _must_start_again(draft, strategy):
            draft.seeking_room.add(member.id)  # so that its place is not promised to another
    is_restart = not node.is_marked and not forced
    if is_restart and (hold := _no_restart(draft, member, node, strategy, begun=begun)):
        return hold

    standing = database.reading.members.get(member.id) if database.reading else None
    former = member.former and standing is None
    if former or (not member.scheduled and _maintenance_is_over(draft, strategy)):
        strategy = None  # there is nothing to set in the database
    zone = zone_for(draft, member.id) or (member.zone if forced else None)
    move = Move(
        member=member.id,
        pod=member.pod,
        pod_uid=member.pod_uid if member.scheduled else "",
        node=node.name,
        node_uid=node.uid,
        zone=None if retired or former or broken else zone,
        strategy=strategy,
        started_at=draft.now,
        stage=Stage.PREPARING,
        identity=standing.identity if standing else "",
        draining=node.is_marked,
        forced=forced,
        data_bytes=standing.data_bytes if standing else None,
    )
    return Candidate(draft, member, node, move, request)


def _no_restart(
    draft: Draft, member: Member, node: Node, strategy: Strategy | None, *, begun: bool
) -> Hold | None:
    """Why a pod on an unmarked node may not be restarted: it must be able to start again."""
    if member.storage is Storage.LOCAL and not (node.takes_pods or begun):
        cause = f"{member.id} could not start again on {node.name}, which is closed to new pods"
        return Hold(Reason.NO_ROOM, cause, "Drain the node, or wait until our taint has gone")
    if member.kept_out_by and strategy is not Strategy.EXCLUSION:
        if member.storage is Storage.LOCAL:
            cause = f"{member.kept_out_by} would keep {member.id} from its disk on {node.name}"
            remedy = (
                "If the node is being drained, cordon it, or add its taint to the setting "
                "drainTaints. Otherwise the restart goes on once the node takes the pod again"
            )
            return Hold(Reason.NO_ROOM, cause, remedy)
        if hold := _no_place(draft, member):
            return hold
    return None if begun else back_off(draft, member)


def _no_place(draft: Draft, member: Member) -> Hold | None:
    """Why a member stays for want of another node. The daemon looks for one when it is asked."""
    if not (member.pod_uid or member.former or member.no_room):
        cause = f"{member.id} has no pod, so no place can be found for it"
        return Hold(Reason.MEMBER_DOWN, cause, "The move starts once its pod exists again")
    if member.scheduled and (other := _between_nodes(draft, member)):
        cause = f"{other.id} has yet to be scheduled"
        zones = {move.zone for move in draft.moves.values() if move.member == other.id}
        if zones := zones - {None, draft.zone_of(member.id)}:
            return Hold(Reason.OTHER_ZONE_OPEN, f"zone {zones.pop()} is open: {cause}")
        return Hold(Reason.MEMBER_DOWN, f"{cause}, and may take the place of {member.id}")
    draft.seeking_room.add(member.id)
    if member.no_room is None:
        return Hold(Reason.CHECKING, f"a place for {member.id} is being looked for")
    cause = f"{member.id} has nowhere to go: {member.no_room}"
    return Hold(Reason.NO_ROOM, cause, wants_node=True) if member.no_room else None


def _between_nodes(draft: Draft, besides: Member) -> Member | None:
    """A member whose next pod will take a node that a search for room would still count as free."""
    for member in draft.database.members.values():
        is_placed = member.scheduled and not member.terminating
        if is_placed or member.former or member.stranded or member.id == besides.id:
            continue
        node = draft.snapshot.nodes.get(member.node or "")
        if member.storage is not Storage.LOCAL or node is None:
            return member
        if node.controls.evacuate and member.claims and not draft.database.traits.own_zones:
            return member
    return None


def _next_step(member: Member, strategy: Strategy | None) -> str:
    if strategy is Strategy.EXCLUSION:
        return f"the exclusion of {member.id} starts, and it may not be possible to undo it"
    if strategy is Strategy.REBUILD:
        return f"{member.id} is evicted, and its data is rebuilt from the other members"
    return f"{member.id} is moved to another node"


def _must_start_again(draft: Draft, strategy: Strategy | None) -> bool:
    """Whether the database will miss the member. One with its own zones heals without it."""
    return strategy is not Strategy.EXCLUSION or not draft.database.traits.own_zones


def _stays_down(draft: Draft, member: Member, node: Node, strategy: Strategy | None) -> Hold | None:
    """With no drainer asking, nothing says that the node will be rebooted or deleted."""
    is_tied = member.storage is Storage.LOCAL and node.is_marked
    if not (is_tied and _must_start_again(draft, strategy)):
        return None
    if claim_will_go(draft, member, node, strategy):
        return None
    if not node.controls.evacuate:
        cause = f"{member.id} would stay down until {node.name} is rebooted or deleted"
        return Hold(Reason.NEEDS_REQUEST, cause)
    if member.claims:
        cause = f"{member.id} cannot start elsewhere while its claim {member.claims[0]} exists"
        return Hold(Reason.CLAIM_KEPT, cause)
    cause = f"{member.id} is tied to {node.name} by a host path"
    return Hold(Reason.NO_ROOM, cause, "Drain and replace the node")


def _not_due(
    draft: Draft, member: Member, node: Node, strategy: Strategy | None, *, retired: bool
) -> Hold | None:
    """Why a move that no drainer has asked for does not start yet."""
    if not node.controls.evacuate:
        step = _next_step(member, strategy)
        if hold := signals.mark_not_due(draft.snapshot, draft.database, node, draft.now, step=step):
            return hold
    needs_room = _must_start_again(draft, strategy) and not retired
    if needs_room and (hold := _no_place(draft, member)):
        return hold
    if not node.controls.evacuate:
        draft.closing.add(node.name)
    if node.voluntary and node.takes_pods and member.scheduled:
        if node.controls.evacuate and draft.now - (node.marked_since or 0) > _CLOSED_WITHIN:
            cause = f"{node.name} is kept open while a Pending member's local disk is there"
            remedy = "Let that pod start or delete its claim. If there is none, read our log"
            return Hold(Reason.NO_ROOM, cause, remedy)
        return Hold(Reason.CHECKING, f"{node.name} is being closed to new pods")
    # Otherwise the first taint to land would pick the zone, and send its members to the others.
    for other in (
        draft.snapshot.nodes.values() if node.controls.evacuate and member.scheduled else ()
    ):
        is_new = draft.now - (other.marked_since or 0) < _CLOSED_WITHIN
        if other.controls.evacuate and other.takes_pods and is_new:
            return Hold(Reason.CHECKING, f"{other.name} is being closed to new pods")
    return None


def _maintenance_is_over(draft: Draft, strategy: Strategy | None) -> bool:
    return strategy is Strategy.MAINTENANCE and any(
        move.strategy is strategy
        and (move.setup is Setup.LIFTED or must_end_maintenance(draft, move))
        for move in draft.moves.values()
    )


def _earlier_move(draft: Draft, member: Member, *, broken: bool) -> Hold | None:
    """A member makes one move at a time, unless only a disk that the last one left is at stake."""
    for move in draft.moves.values():
        if move.member != member.id:
            continue
        if move.stage is not Stage.RELEASED:
            return Hold(Reason.CHECKING, f"the last move of {member.id} is being cleared up")
        if member.scheduled and not broken:
            return Hold(Reason.RECOVERING, f"{member.id} has not recovered from its last move")
    return None


def _continue(draft: Draft, move: Move) -> Candidate | None:
    member = draft.database.members.get(move.member)
    node = draft.snapshot.nodes.get(move.node)
    if node is not None and node.uid != move.node_uid:
        node = None
    excludes = move.strategy is Strategy.EXCLUSION
    if excludes and node and not node.is_marked and node.name in draft.closed:
        node = node.marked_by_us(move.started_at)  # its upgrade was rolled back, and will return
    if excludes and member and member.scheduled and member.node == move.node:
        # It is the disk that is being emptied, whichever pod stands over it.
        move = draft.update(move, pod=member.pod, pod_uid=member.pod_uid)
    pod_is_there = member is not None and member.scheduled and member.pod_uid == move.pod_uid
    disk_is_there = (
        member is not None
        and not member.scheduled
        and member.node == move.node
        and member.storage is Storage.LOCAL
    )

    outcome: Candidate | Hold | None = None
    if member and node and (pod_is_there or disk_is_there) and _is_wanted_off(draft, member, node):
        outcome = _propose(draft, member, node, begun=True)
    if isinstance(outcome, Candidate) and outcome.move.forced and not move.forced:
        move = draft.update(move, forced=True)
    wanted = outcome if isinstance(outcome, Candidate) and _agrees(move, outcome.move) else None
    if wanted:
        wanted.move = move

    if excludes and not (wanted and move.forced):
        if _exclusion_runs_on(draft, move, pod_is_there, wanted, outcome):
            return None
    elif not pod_is_there and not (wanted and not must_end_maintenance(draft, move)):
        draft.away.add(draft.update(move, stage=Stage.RELEASED).key)
        return None
    elif member and pod_is_there and member.terminating:
        keep_up(draft, move)
        draft.report(member, move.node, Hold(Reason.TERMINATING, f"{move.pod} is stopping"))
        return None

    if wanted is None or (not move.forced and must_end_maintenance(draft, move)):
        end(draft, move, Stage.WITHDRAWN)
        return None
    if not pod_is_there:
        draft.away.add(move.key)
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
    draft: Draft,
    move: Move,
    pod_is_there: bool,
    wanted: Candidate | None,
    outcome: Candidate | Hold | None,
) -> bool:
    """Settles an exclusion that no candidate stands for, if it cannot simply be withdrawn."""
    reading = draft.evidence()
    final = isinstance(reading, Reading) and reading.is_final(move)
    if final:
        draft.away.add(move.key)
        draft.preparing.add(move.key)
    if wanted:
        return False
    proof = draft.proof()
    if not move.is_set_up and not final:
        return False
    if isinstance(reading, Hold):
        pending: Hold | None = reading
    else:
        pending = reading.unprepared(move, draft.order(reading, (move,)))
    if proof and not pending and not pod_is_there:
        draft.away.add(draft.update(move, stage=Stage.RELEASED).key)
        return True
    pause = outcome if isinstance(outcome, Hold) and outcome.reason is Reason.PAUSED else None
    if proof and not final and not (pause and move.setup is Setup.DONE):
        return False

    draft.away.add(move.key)
    node = draft.snapshot.nodes.get(move.node)
    is_draining = outcome or (node and node.is_marked)
    if pause:
        draft.report(move, move.node, pause)
    elif pending and (is_draining or pending.reason is not Reason.REPLICATING):
        draft.report(move, move.node, pending)
    elif not pending and not pod_is_there:
        draft.report(move, move.node, Hold(Reason.CHECKING, f"{move.pod} has just gone"))
    else:
        cause = f"the drain has ended, but the exclusion of {move.member} cannot be undone"
        if node is None:
            cause = f"{move.node} is gone, and the database has yet to do without {move.member}"
        transfer = pending.transfer if pending else None
        draft.report(move, move.node, Hold(Reason.IRREVERSIBLE, cause, transfer=transfer))
    return True
