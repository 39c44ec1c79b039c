"""Finds drains that wait on a member which its own marked node keeps from starting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.model import names
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Verdict
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.model.units import format_names
from nodeevictor.planner.builder import Draft
from nodeevictor.planner.claims import WAITS_FOR_A_MEMBER
from nodeevictor.planner.safety import is_done_without, is_retired
from nodeevictor.planner.signals import live_request

_FOR_A_PEER = (*WAITS_FOR_A_MEMBER, Reason.UNHEALTHY)
_COPYING = (Reason.REPLICATING, Reason.STALLED, Reason.IRREVERSIBLE)


@dataclass(frozen=True, slots=True, eq=False)
class _Wait:
    draft: Draft
    key: tuple[str, str]  # of its verdict: the member, and its node
    pinned: Sequence[Member]  # those that it waits for, or that the moves ahead of it do
    nodes: frozenset[str]  # it ends if one of these is released


def name_deadlocks(drafts: Sequence[Draft]) -> None:
    """Such a wait would otherwise read as one that ends by itself. This releases nothing."""
    for draft in drafts:
        _advise_on_outage(draft)
        _advise_on_closed_nodes(draft)
    circular = waits = [wait for draft in drafts for wait in _waits(draft)]
    while True:  # a node that can be released frees whatever waits on it
        stuck = {wait.key[1] for wait in circular}
        left = [wait for wait in circular if wait.nodes <= stuck]
        if len(left) == len(circular):
            break
        circular = left
    for wait in waits:
        draft, verdict = wait.draft, wait.draft.verdicts[wait.key]
        others = (each for each in wait.pinned if each.node != verdict.node)
        if wait in circular:
            draft.verdicts[wait.key] = replace(verdict, hold=_circular(draft, wait.pinned))
        elif idle := next((each for each in others if not _is_being_drained(draft, each)), None):
            remedy = f"{idle.pod} cannot start on {idle.node}: drain that node, or reopen it"
            draft.verdicts[wait.key] = replace(verdict, hold=replace(verdict.hold, remedy=remedy))


def _waits(draft: Draft) -> Iterator[_Wait]:
    """The holds that only the return of a pinned member would end."""
    if not _pinned(draft):
        return
    needed, budgeted = _only_pinned(draft), _using_up_a_budget(draft)
    refused = {
        key: others
        for key, verdict in draft.verdicts.items()
        if verdict.hold.reason is Reason.BUDGET_EXHAUSTED
        if (others := [member for member in budgeted if member.id != verdict.member])
    }
    for key, others in refused.items():
        yield _Wait(draft, key, others, frozenset(member.node or "" for member in others))
    # A move that a budget refuses keeps its zone open, and so holds the others up.
    ahead = {move.node for move in draft.moves.values() if (move.member, move.node) in refused}
    for key, verdict in draft.verdicts.items():
        if verdict.hold.reason not in WAITS_FOR_A_MEMBER:
            continue
        others = [member for member in needed if member.id != verdict.member]
        if nodes := frozenset(member.node or "" for member in others) | ahead:
            yield _Wait(draft, key, others or budgeted, nodes)


def _using_up_a_budget(draft: Draft) -> list[Member]:
    """A PDB counts pods, so it misses even a member that the database can do without."""
    counted = {member for budget in draft.database.budgets for member in budget.members}
    members = draft.database.members
    unready = [each for name, each in members.items() if name in counted and not each.ready]
    pinned = _pinned(draft)
    stays_so = all(each in pinned and not _claim_will_go(draft, each) for each in unready)
    return unready if stays_so and not draft.is_under_way() else []


def _advise_on_closed_nodes(draft: Draft) -> None:
    """An emptied member waits for a retry behind our own taint, and others may wait for it."""
    nodes = draft.snapshot.nodes
    for move in draft.moves.values():
        member = draft.database.members.get(move.member)
        is_kept_out = member and member.node == move.node and not member.scheduled
        node = nodes.get(move.node) if move.node in draft.closed else None
        if not is_kept_out or node is None or node.is_marked:
            continue
        advice = (
            f"{move.pod} is kept off {move.node} for a retry: drain that node first, "
            f"or set {names.EVACUATE}=false on it"
        )
        for key, verdict in draft.verdicts.items():
            if verdict.hold.reason in (*WAITS_FOR_A_MEMBER, Reason.BUDGET_EXHAUSTED):
                draft.verdicts[key] = _with_advice(verdict, advice)


def _with_advice(verdict: Verdict, advice: str) -> Verdict:
    hold = verdict.hold
    remedy = f"{hold.remedy or hold.reason.remedy}. {advice}"
    return replace(verdict, hold=replace(hold, remedy=remedy))


def _advise_on_outage(draft: Draft) -> None:
    """The database, another member or a copy may be stuck for want of those very members."""
    reading, pinned = draft.database.reading, _pinned(draft)
    if reading is None or not pinned:
        return
    own = {member.id for member in pinned}
    down = {name for name, each in reading.members.items() if each.health is Health.DOWN}
    nodes = format_names({member.node or "" for member in pinned})
    advice = f"If it needs {format_names(each.pod for each in pinned)} for that, uncordon {nodes}"
    for key, verdict in draft.verdicts.items():
        hold = verdict.hold
        waits_for_another = verdict.member in own and down - own and hold.reason in _FOR_A_PEER
        may_lack_a_home = hold.reason in _COPYING and (own & down) - {verdict.member}
        if hold == reading.failure or waits_for_another or may_lack_a_home:
            draft.verdicts[key] = _with_advice(verdict, advice)


def _pinned(draft: Draft) -> list[Member]:
    """The members that are Pending behind their disks."""
    return [
        member
        for member in draft.database.members.values()
        if member.storage is Storage.LOCAL and not (member.scheduled or member.former)
        if (node := draft.snapshot.nodes.get(member.node or "")) and node.is_marked
    ]


def _only_pinned(draft: Draft) -> list[Member]:
    """Those that stay pinned, if nothing else is down or under way."""
    members, pinned = draft.database.members.values(), _pinned(draft)
    # A database with its own zones heals without them.
    if not pinned or draft.database.traits.own_zones:
        return []
    reading = draft.evidence()
    if not isinstance(reading, Reading) or draft.is_under_way():
        return []
    needed = [member for member in members if not is_done_without(draft, reading, member.id)]
    if any(member in needed and _claim_will_go(draft, member) for member in pinned):
        return []
    others = (member.id for member in needed if member not in pinned)
    if all(draft.is_up(reading, each) and draft.is_settled(reading, each) for each in others):
        return [member for member in pinned if member in needed]
    return []


def _claim_will_go(draft: Draft, member: Member) -> bool:
    is_evacuated = draft.snapshot.nodes[member.node or ""].controls.evacuate
    is_freed = any(disk.member == member.id for disk in draft.freed)
    rules, reading = draft.database.rules, draft.database.reading
    is_empty = reading is not None and is_retired(draft, reading, member.id)
    deletes = rules.deletes_empty_claims if is_empty else rules.delete_claims
    return is_evacuated and is_freed and deletes


def _is_being_drained(draft: Draft, member: Member) -> bool:
    if draft.database.rules.mark_is_request:
        return False  # for all that we know: a drainer may mark many nodes, and work on another
    node = draft.snapshot.nodes[member.node or ""]
    return live_request(draft.snapshot, draft.database, member, node, draft.now) is not None


def _circular(draft: Draft, pinned: Sequence[Member]) -> Hold:
    spare = {disk.member for disk in draft.freed if not disk.for_reboot_only}
    member = min(pinned, key=lambda each: (each.id not in spare, each.id))
    cause = f"{member.pod} cannot start while {member.node} is marked, and that drain waits too"
    # A released disk may have been held again since, and then it must not be deleted.
    verdict = draft.verdicts.get((member.id, member.node or ""))
    if member.id in spare and member.claims and verdict and not verdict.holds_node:
        claims = format_names(member.claims)
        remedy = f"Its disk is released: delete the claim {claims} and then the pod"
    else:
        stop = (
            "Stop evacuating" if draft.snapshot.nodes[member.node or ""].voluntary else "Uncordon"
        )
        remedy = f"{stop} {member.node} until {member.pod} is back, and then drain it again"
    return Hold(Reason.CIRCULAR_WAIT, cause, remedy)
