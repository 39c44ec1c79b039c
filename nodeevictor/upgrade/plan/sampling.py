"""Keeps the plan of a very large database quick, by forecasting a few of each kind of node.

Every pass of the planner looks at every member for each one that is leaving. Thousands of moves
would take hours to forecast, and nearly all would go alike.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.summary import MemberSummary
from nodeevictor.upgrade.forecast.database import Subject
from nodeevictor.upgrade.forecast.run import Forecast, Upgrade
from nodeevictor.upgrade.plan.findings import Evidence

_MOST_WORK = 150_000  # looks at a member in one round of passes: a few CPU-seconds
_OF_A_KIND = 2  # so that one of them waits for the other, or leaves along with it


@dataclass(frozen=True)
class Sample:
    """The choice of which nodes to leave out of a forecast.

    `stand_ins` has, for each node that is left out, the fullest nodes of its kind.
    """

    stand_ins: Mapping[str, Sequence[str]]
    zones: Mapping[str, str | None]  # of the members of each node that is left out

    def of(self, upgrade: Upgrade) -> Upgrade:
        """Return the upgrade without the nodes that are left out."""
        return replace(upgrade, wanted=[n for n in upgrade.wanted if n not in self.stand_ins])

    def extended(self, run: Forecast) -> Forecast:
        """Return the forecast, with each left-out node given its stand-ins' worst result."""
        releases, stalls = dict(run.releases), list(run.stalls)
        for name, others in self.stand_ins.items():
            if all(other in run.releases for other in others):
                found = (run.releases[other] for other in others)
                releases[name] = max(found, key=lambda each: each.released_at - each.asked_at)
            alike = (each for each in run.stalls if each.node in others)
            stalls += (replace(each, node=name, zone=self.zones[name]) for each in alike)
        return dataclasses.replace(run, releases=releases, stalls=stalls)


def take_sample(evidence: Evidence, upgrade: Upgrade) -> Sample:
    """Return the nodes to leave out, which are none unless a database is too large."""
    wanted, one_by_one = set(upgrade.wanted), evidence.scenario.is_one_by_one
    if all(_work(each, wanted, one_by_one=one_by_one) <= _MOST_WORK for each in upgrade.databases):
        return Sample({}, {})
    members: dict[str, list[MemberSummary]] = defaultdict(list)
    traits: dict[str, list[Hashable]] = defaultdict(list)
    for subject in upgrade.databases:
        for member in subject.summary.members:
            if member.node and member.node in wanted:
                members[member.node].append(member)
                traits[member.node].append(_traits(subject, member))
    kinds = defaultdict(list)
    for name in sorted(members, key=lambda n: -sum(m.data_bytes or 0 for m in members[n])):
        node = evidence.zone_of(name), upgrade.nodes[name].annotations, name in upgrade.surging
        spread = len({member.zone for member in members[name]})
        kinds[node, spread, *sorted(traits[name], key=repr)].append(name)
    stand_ins = {name: kind[:_OF_A_KIND] for kind in kinds.values() for name in kind[_OF_A_KIND:]}
    return Sample(stand_ins, {name: members[name][0].zone for name in stand_ins})


def _work(subject: Subject, wanted: set[str], *, one_by_one: bool) -> float:
    members, at_once = subject.summary.members, subject.rules.max_unavailable
    leaving = sum(member.node in wanted for member in members)
    if Strategy.EXCLUSION in subject.traits.strategies:
        at_once = min(at_once or leaving, subject.rules.max_excluded_nodes)
    rounds = 1 if one_by_one or not at_once else max(1, leaving / at_once / 10)
    return leaving * len(members) * rounds


def _traits(subject: Subject, member: MemberSummary) -> Hashable:
    """Return all that the planner can tell a member by, other than its name, place and size."""
    summary = subject.summary
    return (
        subject.key,
        replace(
            member,
            id="",
            pod="",
            node=None,
            zone=None,
            claims=(),
            claims_obstacle="",
            storage_doubt="",
            detail="",
            group="",
            data_bytes=None,
        ),
        (
            member.zone is None,
            member.data_bytes is None,
            bool(member.claims),
            bool(member.claims_obstacle),
        ),
        (member.id in subject.no_room, member.id in subject.awaiting),
        any(move.member == member.id for move in subject.drain_state.moves),
        tuple(budget.name for budget in summary.budgets if member.id in budget.members),
        tuple(
            (each.strategy, each.stored_hold.reason)
            for each in summary.refusals
            if each.zone == member.zone and each.node in (member.node, "")
        ),
    )
