"""Works out a database's outline from the planner's view of it. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Verdict
from nodeevictor.model.snapshot import Database, Storage
from nodeevictor.model.summary import MemberOutline, Objection, Outline, Refusal

_MOST_NODES_ASKED = 32  # each question costs the driver a pass over all its members
_PASSING = (Reason.CHECKING, Reason.STALE_READING, Reason.SETTLING, Reason.ROLLING_OUT)
_NUMBERS = re.compile(r"[0-9]+")


def outline_of(database: Database, blank: Outline) -> Outline:
    """Everything but the refusals, which cost more."""
    reading = database.reading or Reading(taken_at=0)
    members = []
    for name, member in sorted(database.members.items()):
        standing, zone = reading.members.get(name), member.zone
        if database.traits.own_zones:
            zone = standing.zone if standing else None
        members.append(MemberOutline.of(member, standing, zone))
    # A database can have members that this policy does not guard, and their failures count.
    members += (
        MemberOutline(id=name, pod="", zone=each.zone, health=each.health, detail=each.detail)
        for name, each in sorted(reading.members.items())
        if name not in database.members and each.health is Health.DOWN
    )
    return replace(
        blank,
        read_at=database.reading.taken_at if database.reading else None,
        traits=database.traits,
        rules=database.rules,
        members=tuple(members),
        size=reading.size,
        group_size=reading.group_size,
        unnamed_missing=reading.unnamed_missing,
        spare_faults=reading.spare_faults,
        database=reading.database,
        budgets=database.budgets,
        failure=Objection.of(reading.failure),
        unrest=Objection.of(reading.unrest),
        calm_since=_calm_since(database, reading),
        warnings=(*blank.warnings, *reading.warnings),
        rollout=reading.rollout.subject if reading.rollout else "",
    )


def _calm_since(database: Database, reading: Reading) -> float | None:
    steadiness = database.steadiness
    latest = max([steadiness.calm_since or 0, *(at for _, at in steadiness.up_since.values())])
    return latest if reading.taken_at - latest < database.rules.settle else None


def speeds_of(verdicts: Iterable[Verdict]) -> dict[str, float]:
    speeds: dict[str, float] = defaultdict(float)
    for verdict in verdicts:
        if verdict.strategy and verdict.transfer and verdict.transfer.bytes_per_second:
            speeds[verdict.strategy.value] += round(verdict.transfer.bytes_per_second)
    return dict(speeds)


def with_refusals(outline: Outline, reading: Reading) -> Outline:
    """Asks the driver about each node alone, and about each zone at once."""
    places: dict[tuple[str, str], list[MemberOutline]] = defaultdict(list)
    for member in outline.members:
        if member.zone and member.node and member.health is not Health.RETIRED:
            places[member.zone, member.node].append(member)
    asked = {place: places[place] for place in sorted(_in_turn(places)[:_MOST_NODES_ASKED])}
    for zone in sorted({zone for zone, _ in asked}):
        nodes = [members for (where, _), members in places.items() if where == zone]
        if len(nodes) > 1:
            asked[zone, ""] = [member for members in nodes for member in members]
    refusals = [
        Refusal(zone=zone, node=node, strategy=strategy, objection=objection)
        for (zone, node), members in asked.items()
        for strategy, objection in _objections(outline, reading, members)
    ]
    unasked = max(0, len(places) - _MOST_NODES_ASKED)
    return replace(outline, refusals=tuple(refusals), is_probed=True, unasked=unasked)


def _in_turn(places: Mapping[tuple[str, str], list[MemberOutline]]) -> list[tuple[str, str]]:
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
    outline: Outline, reading: Reading, members: list[MemberOutline]
) -> Iterator[tuple[Strategy, Objection]]:
    going = [member for member in members if member.storage is not Storage.NONE] or members
    # Members that can start elsewhere leave their node in turn, so one of them is the test.
    if len({m.node for m in members}) == 1 and all(m.storage is not Storage.LOCAL for m in going):
        going = going[:1]
    for strategy in sorted(outline.traits.strategies if outline.traits else ()):
        hold = reading.refusal([_move(member, strategy, reading) for member in going], ())
        is_fleeting = hold and hold.reason in _PASSING and hold.until is None
        if not is_fleeting and (objection := Objection.of(hold)):
            yield strategy, objection


def _move(member: MemberOutline, strategy: Strategy, reading: Reading) -> Move:
    standing = reading.members.get(member.id)
    return Move(
        member=member.id,
        pod=member.pod,
        pod_uid=standing.pod_uid if standing else "",
        node=member.node or "",
        node_uid="",
        zone=member.zone,
        strategy=None if member.storage is Storage.NONE else strategy,
        started_at=reading.taken_at,
        stage=Stage.PREPARING,
        identity=standing.identity if standing else "",
        data_bytes=member.data_bytes,
    )
