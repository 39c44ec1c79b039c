"""Follows up on moves whose member has left: recovery, the maintenance limit and clean-up."""

from msgspec.structs import replace

from nodeevictor.model.drain_state import FreedDisk, Move, Setup, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Reading
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.history import close_nodes, measure
from nodeevictor.planner.safety import is_retired, refusal
from nodeevictor.planner.signals import live_request, standstill
from nodeevictor.planner.strategies import data_returns


def review(draft: Draft) -> None:
    draft.freed = [disk for disk in draft.freed if _is_still_free(draft, disk)]
    close_nodes(draft)
    _take_back(draft)
    for move in list(draft.moves.values()):
        if move.stage is Stage.RELEASED:
            _await_recovery(draft, move)
        elif not move.is_active:
            end(draft, move, move.stage)
        elif draft.database.given_up:
            end(draft, move, Stage.WITHDRAWN)


def confirm_freed_disks(draft: Draft) -> None:
    """A drainer may ask long after a disk was freed, so the evidence must still stand."""
    for disk in draft.freed:
        member = draft.database.members[disk.member]
        node = draft.snapshot.nodes[member.node or ""]
        moves = [move for move in draft.moves.values() if move.member == member.id]
        hold = standstill(draft.snapshot, draft.database, node)
        if not hold and moves and moves[-1].strategy is Strategy.REBUILD and not moves[-1].forced:
            hold = refusal(draft, moves[-1:])
        elif not (hold or disk.for_reboot_only or any(m.forced or m.strategy for m in moves)):
            hold = _needed_again(draft, member)
        draft.report(
            member, node.name, hold or departure(member.id, forced=any(m.forced for m in moves))
        )


def _needed_again(draft: Draft, member: Member) -> Hold | None:
    """Holds the disk of a member that was spare but not empty, once it is spare no more."""
    if member.former or Strategy.EXCLUSION in draft.database.traits.strategies:
        return None
    draft.urgent, reading = True, draft.evidence()
    if isinstance(reading, Hold):
        return reading
    if is_retired(draft, reading, member.id):
        return None
    cause = f"{member.id} could be spared only while the other members were all up"
    return Hold(Reason.TOO_FEW_COPIES, cause, "The disk is released again once they are")


def departure(member: str, *, forced: bool) -> Hold:
    return Hold(Reason.RELEASED, f"{member} {'was forced off' if forced else 'has left'}")


def end(draft: Draft, move: Move, stage: Stage) -> None:
    """Drops a move, as soon as nothing that we set for it remains."""
    if move.is_set_up:
        draft.finishing.add(draft.update(move, stage=stage).key)
    else:
        del draft.moves[move.key]


def keep_up(draft: Draft, move: Move) -> None:
    """For a member that is away: renews its maintenance, or ends it. It never starts one."""
    draft.away.add(move.key)
    if move.strategy is not Strategy.MAINTENANCE or move.setup is Setup.LIFTED:
        return
    if not must_end_maintenance(draft, move):
        if move.setup is Setup.DONE:
            draft.preparing.add(move.key)
    elif move.is_set_up:
        draft.finishing.add(move.key)
    else:
        draft.update(move, setup=Setup.LIFTED)


def must_end_maintenance(draft: Draft, move: Move) -> bool:
    """Maintenance is the zone's: its clock does not restart, and one lost disk ends it for all."""
    if move.strategy is not Strategy.MAINTENANCE:
        return False
    zone = [each for each in draft.moves.values() if each.strategy is Strategy.MAINTENANCE]
    if draft.now - min(each.started_at for each in zone) > draft.database.rules.maintenance_limit:
        return True
    if any(_disk_is_doomed(draft, each) for each in zone):
        return True
    proof = draft.proof()
    return proof is not None and proof.is_void(move)


def _await_recovery(draft: Draft, move: Move) -> None:
    proof = draft.proof()
    if draft.database.is_abandoned:
        end(draft, move, Stage.RECOVERED)
    elif proof and not proof.unrecovered(move):
        measure(draft, move)
        if _awaits_a_retry(draft, proof, move):
            draft.update(move, zone=None)
        else:
            if move.is_set_up and proof.awaits_return(move):
                draft.emptied[move.member] = move
            end(draft, move, Stage.RECOVERED)
    else:
        keep_up(draft, move)


def _take_back(draft: Draft) -> None:
    """Withdraws the exclusion of a member that has left, and is now back on a node that stays."""
    proof = draft.proof()
    for move in [move for move in draft.emptied.values() if move.key not in draft.moves]:
        member = draft.database.members.get(move.member)
        node = draft.snapshot.nodes.get(member.node or "") if member else None
        if proof and not proof.awaits_return(move):
            del draft.emptied[move.member]
        elif member and member.ready and not member.terminating and node and not node.is_marked:
            del draft.emptied[move.member]
            draft.moves[move.key] = replace(
                move, stage=Stage.WITHDRAWN, zone=None, draining=False, released_at=None
            )


def _awaits_a_retry(draft: Draft, proof: Reading, move: Move) -> bool:
    """Lifting this exclusion would send the member back to its disk, to be emptied again."""
    member, closed = draft.database.members.get(move.member), draft.closed.get(move.node)
    if member is None or move.strategy is not Strategy.EXCLUSION or closed is None:
        return False
    if closed.for_notice:  # a move keeps the PDB tight, and then no autoscaler would ever come
        return False
    return member.node == move.node and not member.scheduled and is_retired(draft, proof, member.id)


def _disk_is_doomed(draft: Draft, move: Move) -> bool:
    member = draft.database.members.get(move.member)
    if member is None or member.scheduled or member.storage is not Storage.LOCAL:
        return False
    node = draft.snapshot.nodes.get(move.node)
    return node is None or node.uid != move.node_uid or not data_returns(member, node)


def _is_still_free(draft: Draft, disk: FreedDisk) -> bool:
    """A release is for one drain: it ends with the mark, or when the pod comes back."""
    member = draft.database.members.get(disk.member)
    node = draft.snapshot.nodes.get(member.node or "") if member else None
    if member is None or node is None or node.uid != disk.node_uid:
        return False
    if member.scheduled or not node.is_marked:
        return False
    if disk.cordoned_at and disk.cordoned_at != node.cordoned_at:
        return False  # the daemon has missed an uncordon
    if not disk.for_reboot_only:
        return True
    # The cordon may outlast the reboot, and the next drainer must find a pod to ask for.
    request = live_request(draft.snapshot, draft.database, member, node, draft.now)
    return node.controls.reboots and not node.controls.rebooted and request is not None
