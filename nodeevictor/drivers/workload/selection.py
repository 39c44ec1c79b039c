"""Judges the pods that a selector picks, as one database. Pure.

Each StatefulSet, the Deployments, and the pods of all other owners are judged as they would be
alone. The rules that count pods then count over all of them.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import Roster, Seat
from nodeevictor.drivers.common.membership import remember
from nodeevictor.drivers.common.volumes import DataDirectory
from nodeevictor.drivers.workload.deployment import DeploymentSurvey, together
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.observation import Before, Pool, WorkloadReading
from nodeevictor.drivers.workload.pods import Moment, is_inert, seat
from nodeevictor.drivers.workload.stateful_set import StatefulSetSurvey
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Standing
from nodeevictor.model.selectors import workload_of
from nodeevictor.model.units import format_names

_OTHERS, _DEPLOYMENTS = "others", "deployments"  # parts, beside "StatefulSet/<name>"
_REMOVED = " (if it was removed on purpose, set workload.members)"


@dataclass(frozen=True, kw_only=True)
class SelectionReading(WorkloadReading):
    parts: tuple[WorkloadReading, ...]
    holders: frozenset[str]  # the members that have data, which alone can be copies

    def absence(self, move: Move, *, fully: bool) -> Hold | None:
        part = self._part_of(move)
        return part.absence(move, fully=fully) if part else None

    def succeeds(self, member: str, move: Move) -> bool:
        part = self._part_of(move)
        return part is not None and part.succeeds(member, move)

    def pool_of(self, move: Move) -> Pool | None:
        part = self._part_of(move)
        return self.pools.get("") or (part.pool_of(move) if part else None)

    def refusal(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        for part in self.parts:
            own = [move for move in going if self._part_of(move) is part]
            if own and (hold := part.refusal(own, [m for m in away if self._part_of(m) is part])):
                return hold
        return self._too_few_copies(going, away) or super().refusal(going, away)

    def _part_of(self, move: Move) -> WorkloadReading | None:
        pool = Before.of(move).pool  # a Deployment's pod leaves no name behind
        own = (p for p in self.parts if (pool in p.pools if pool else move.member in p.members))
        return next(own, None)

    def _too_few_copies(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        """A selector may also pick a proxy or an exporter, which the planner would count."""
        losing = {move.member for move in going if move.strategy is Strategy.REBUILD}
        if not losing or self.holders == self.members.keys():
            return None
        if self.holders <= losing:
            cause = f"{going[0].node} holds the only copy of the data, in {format_names(losing)}"
            return Hold(Reason.LAST_COPY, cause)
        staying = self.holders - {move.member for move in (*going, *away)}
        copies = sum(self.members[name].health is Health.UP for name in staying)
        needed = 2 if len(self.holders) > 2 else 1
        if copies >= needed:
            return None
        cause = f"without {format_names(losing)}, {copies} pods with data would be Ready"
        return Hold(Reason.TOO_FEW_COPIES, f"{cause}, and {needed} must")


@dataclass(frozen=True, slots=True)
class SelectionSurvey:
    sets: Sequence[StatefulSetSurvey] = ()
    deployments: DeploymentSurvey = field(default_factory=lambda: DeploymentSurvey({}))
    missing: Mapping[str, Seat] = field(default_factory=dict)  # shown by their claims alone
    size: int | None = None  # as the policy states it
    minimum: Minimum | None = None

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        by_part = self._by_part(pods)
        seats: dict[str, Seat] = {}
        size = 0
        for name, survey in self._surveys().items():
            roster = survey.roster(by_part[name])
            seats |= roster.seats
            size += roster.size
        others = {pod.metadata.name: seat(pod.metadata.name, pod) for pod in by_part[_OTHERS]}
        rest = remember(
            [each for each in others.values() if each.id in memo or _is_missed(each)],
            {name: claims for name, claims in memo.items() if name not in seats},
            size=None if self.size is None else max(0, self.size - size),
        )
        seats |= {**rest.seats, **others}
        unseen = [each for name, each in self.missing.items() if name not in seats]
        if self.size is not None:
            unseen = unseen[: max(0, rest.size - len(rest.memo))]
        size += rest.size + (len(unseen) if self.size is None else 0)
        return Roster(seats | {each.id: each for each in unseen}, size, rest.memo)

    def judge(self, roster: Roster, moves: Sequence[Move], moment: Moment) -> SelectionReading:
        by_part = self._by_part([each.pod for each in roster.seats.values() if each.pod])
        parts: list[WorkloadReading] = [
            survey.judge(survey.roster(by_part[name]), moves, moment)
            for name, survey in self._surveys().items()
        ]
        judged = {name for part in parts for name in part.members}
        others = [s for name, s in roster.seats.items() if name not in judged and not s.is_former]
        size = roster.size - sum(part.size for part in parts)
        parts.append(_judge_others(others, size, roster.memo, moment))
        members = {name: each for part in parts for name, each in part.members.items()}
        up = sum(each.health is Health.UP for each in members.values())
        whole = Pool(replicas=roster.size, up=up, minimum=self.minimum)
        return SelectionReading(
            taken_at=moment.taken_at,
            members=members,
            size=roster.size,
            unnamed_missing=sum(part.unnamed_missing for part in parts),
            rollout=together(filter(None, (part.rollout for part in parts))),
            warnings=self._warnings(up),
            pools={"": whole} if self.minimum else {},
            inert=frozenset().union(*(part.inert for part in parts)),
            at_rest=frozenset().union(*(part.at_rest for part in parts)),
            warming=frozenset().union(*(part.warming for part in parts)),
            parts=tuple(parts),
            holders=_holders([roster.seats[name] for name in members]),
        )

    def others(self, pods: Sequence[Pod]) -> list[Pod]:
        """The pods that none of its StatefulSets and Deployments accounts for."""
        return self._by_part(pods)[_OTHERS]

    def _surveys(self) -> dict[str, StatefulSetSurvey | DeploymentSurvey]:
        sets = {f"StatefulSet/{each.workload.metadata.name}": each for each in self.sets}
        return {**sets, _DEPLOYMENTS: self.deployments}

    def _by_part(self, pods: Sequence[Pod]) -> dict[str, list[Pod]]:
        parts = {f"Deployment/{name}": _DEPLOYMENTS for name in self.deployments.deployments}
        for each in self.sets:
            part = f"StatefulSet/{each.workload.metadata.name}"
            orphans = (f"Pod/{name}" for name in each.workload.stateful_names())
            parts |= dict.fromkeys((part, *orphans), part)
        found = defaultdict(list)
        for pod in pods:
            found[parts.get(workload_of(pod.metadata), _OTHERS)].append(pod)
        return found

    def _warnings(self, up: int) -> tuple[str, ...]:
        if self.size is None or up <= self.size:
            return ()
        return (f"{up} pods are Ready, and workload.members says that there are {self.size}",)


def _holders(seats: Sequence[Seat]) -> frozenset[str]:
    """The members that can be copies. Beside a claim, an exporter's host path makes none."""
    sure = frozenset(
        each.id
        for each in seats
        if any(v.persistent_volume_claim or isinstance(v, DataDirectory) for v in each.volumes)
    )
    return sure or frozenset(each.id for each in seats if each.volumes)


def _is_missed(present: Seat) -> bool:
    """A pod with no owner and no data is a client that someone has started with the same labels."""
    return bool(present.volumes or (present.pod and present.pod.metadata.controller))


def _judge_others(
    seats: Sequence[Seat], size: int, remembered: Collection[str], moment: Moment
) -> WorkloadReading:
    members = {each.id: _standing(each, each.id in remembered, moment) for each in seats}
    counted = sum(each.id in remembered or each.is_remembered for each in seats)
    return WorkloadReading(
        taken_at=moment.taken_at,
        members=members,
        size=size,
        unnamed_missing=max(0, size - counted),
        inert=frozenset(each.id for each in seats if is_inert(each.pod)),
        at_rest=frozenset(each.id for each in seats if moment.is_at_rest(each.pod)),
    )


def _standing(member: Seat, is_wanted: bool, moment: Moment) -> Standing:
    standing = moment.standing(member.pod)
    if standing.health is Health.UP:
        return standing
    if member.pod and member.pod.is_finished and not is_wanted:
        # It is no member any more, but it may be all that stands for its disk.
        health = Health.REPLACING if member.volumes else Health.RETIRED
        return replace(standing, health=health, broken=True)
    detail = standing.detail + (_REMOVED if member.is_remembered else "")
    return replace(standing, detail=detail, identity=Before(was_down=True).as_identity())
