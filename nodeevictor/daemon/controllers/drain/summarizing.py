"""Works out a policy's `PolicySummary` from the planner's view of its database. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Database, Storage
from nodeevictor.model.summary import (
    FORMAT_VERSION,
    MemberSummary,
    PolicySummary,
    Refusal,
    StoredHold,
)

_MOST_NODES_ASKED = 32  # each question costs the driver a pass over all its members
_PASSING = (Reason.CHECKING, Reason.STALE_READING, Reason.SETTLING, Reason.ROLLING_OUT)
_NUMBERS = re.compile(r"[0-9]+")


def blank_summary(view: PolicyView, now: float, daemon_namespace: str) -> PolicySummary:
    """Return a summary that says only whether the policy can be relied on."""
    return PolicySummary(
        version=FORMAT_VERSION,
        written_at=round(now, 3),
        daemon_namespace=daemon_namespace,
        invalid=StoredHold.of(view.invalid),
        not_synced=StoredHold.of(view.not_synced),
    )


def summary_of(database: Database, blank: PolicySummary) -> PolicySummary:
    """Return a copy of `blank` with the database's members and health filled in.

    The driver's objections to drains are slower to compute, so `with_refusals` adds them.
    """
    observation = database.observation or Observation(taken_at=0, constraints=(), procedures={})
    members = []
    for name, member in sorted(database.members.items()):
        member_status, zone = observation.members.get(name), member.zone
        if database.traits.own_zones:
            zone = member_status.zone if member_status else None
        members.append(MemberSummary.of(member, member_status, zone))
    # A database can have members that this policy does not guard, and their failures count.
    members += (
        MemberSummary(id=name, pod="", zone=each.zone, health=each.health, detail=each.detail)
        for name, each in sorted(observation.members.items())
        if name not in database.members and each.health is Health.DOWN
    )
    return replace(
        blank,
        read_at=database.observation.taken_at if database.observation else None,
        traits=database.traits,
        rules=database.rules,
        members=tuple(members),
        size=observation.size,
        group_size=observation.group_size,
        unnamed_missing=observation.unnamed_missing,
        spare_faults=observation.spare_faults,
        nodes_needed=observation.nodes_needed,
        database=observation.database,
        budgets=database.budgets,
        blocker=StoredHold.of(observation.blocker),
        degraded=StoredHold.of(observation.degraded),
        stable_since=_stable_since(database, observation),
        warnings=(*blank.warnings, *observation.warnings),
        rollout=observation.rollout.subject if observation.rollout else "",
    )


def _stable_since(database: Database, observation: Observation) -> float | None:
    healthy_since = database.healthy_since
    latest = max(
        [healthy_since.stable_since or 0, *(at for _, at in healthy_since.up_since.values())]
    )
    if observation.taken_at - latest >= database.settle:
        return None
    return latest + database.settle - database.rules.settle  # a forecast adds the usual `settle`


def speeds_of(member_decisions: Iterable[MemberDecision]) -> dict[str, float]:
    """Return the bytes per second that are being copied, by strategy."""
    speeds: dict[str, float] = defaultdict(float)
    for member_decision in member_decisions:
        if (
            member_decision.strategy
            and member_decision.transfer
            and member_decision.transfer.bytes_per_second
        ):
            speeds[member_decision.strategy.value] += round(
                member_decision.transfer.bytes_per_second
            )
    return dict(speeds)


def with_refusals(summary: PolicySummary, observation: Observation) -> PolicySummary:
    """Return the summary with what the driver says against draining each node and each zone."""
    places: dict[tuple[str, str], list[MemberSummary]] = defaultdict(list)
    for member in summary.members:
        if member.zone and member.node and member.health is not Health.DRAINED:
            places[member.zone, member.node].append(member)
    asked = {place: places[place] for place in sorted(_in_turn(places)[:_MOST_NODES_ASKED])}
    for zone in sorted({zone for zone, _ in asked}):
        nodes = [members for (where, _), members in places.items() if where == zone]
        if len(nodes) > 1:
            asked[zone, ""] = [member for members in nodes for member in members]
    refusals = [
        Refusal(zone=zone, node=node, strategy=strategy, stored_hold=hold, others_away=others_away)
        for (zone, node), members in asked.items()
        for strategy, hold, others_away in _objections(summary, observation, members)
    ]
    unasked = max(0, len(places) - _MOST_NODES_ASKED)
    return replace(summary, refusals=tuple(refusals), is_probed=True, unasked=unasked)


def _in_turn(places: Mapping[tuple[str, str], list[MemberSummary]]) -> list[tuple[str, str]]:
    """The fullest node of each kind first. A log holds few bytes, and can be the hardest to spare.

    Members whose names differ only in their numbers are taken to be of one kind.
    """
    seen: Counter[frozenset[str]] = Counter()
    ranks = {}
    for place in sorted(places, key=lambda place: -sum(m.data_bytes or 0 for m in places[place])):
        kind = frozenset(_NUMBERS.sub("", member.id) for member in places[place])
        ranks[place] = seen[kind]
        seen[kind] += 1
    return sorted(ranks, key=ranks.__getitem__)


def _objections(
    summary: PolicySummary, observation: Observation, members: list[MemberSummary]
) -> Iterator[tuple[Strategy, StoredHold, bool]]:
    leaving = [member for member in members if member.storage is not Storage.NONE] or members
    others: list[MemberSummary] = []
    # Members that can start elsewhere leave their node in turn, so one of them is the test.
    if len({m.node for m in members}) == 1 and all(m.storage is not Storage.LOCAL for m in leaving):
        leaving, others = leaving[:1], leaving[1:]
    for strategy in sorted(summary.traits.strategies if summary.traits else ()):
        moves = [_move(member, strategy, observation) for member in leaving]
        # If they find no other node, those that have left are still down at the last one's turn.
        for away in ([], others) if others else ([],):
            hold = observation.check(moves, [_move(each, strategy, observation) for each in away])
            is_fleeting = hold and hold.reason in _PASSING and hold.until is None
            if not is_fleeting and (stored_hold := StoredHold.of(hold)):
                yield strategy, stored_hold, bool(away)


def _move(member: MemberSummary, strategy: Strategy, observation: Observation) -> Move:
    member_status = observation.members.get(member.id)
    return Move(
        member=member.id,
        pod=member.pod,
        pod_uid=member_status.pod_uid if member_status else "",
        node=member.node or "",
        node_uid="",
        zone=member.zone,
        strategy=None if member.storage is Storage.NONE else strategy,
        started_at=observation.taken_at,
        stage=Stage.PREPARING,
        driver_data=member_status.driver_data if member_status else "",
        data_bytes=member.data_bytes,
    )
