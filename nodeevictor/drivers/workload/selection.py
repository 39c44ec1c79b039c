"""Judges the pods that a selector picks, as one database. Does no I/O.

Each StatefulSet, the Deployments, and the pods of all other owners are judged as they would be
alone. The rules that count pods then count over all of them.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.common.membership import remember
from nodeevictor.drivers.common.volumes import DataDirectory
from nodeevictor.drivers.workload.deployment import ResolvedDeployments, together
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.observation import InitialState, Pool, WorkloadState
from nodeevictor.drivers.workload.pods import ReadinessCutoff, expected_member, is_inert
from nodeevictor.drivers.workload.stateful_set import ResolvedStatefulSet
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.selectors import workload_of
from nodeevictor.model.units import format_names

_OTHERS, _DEPLOYMENTS = "others", "deployments"  # parts, beside "StatefulSet/<name>"
_REMOVED = " (if it was removed on purpose, set workload.members)"


@dataclass(frozen=True, kw_only=True)
class SelectionState(WorkloadState):
    """The state of the pods that a selector matches, with one part for each kind of owner."""

    parts: tuple[WorkloadState, ...]
    holders: frozenset[str]  # the members that have data, which alone can be copies

    def absence(self, move: Move, *, fully: bool) -> Hold | None:
        """Return why the move's member is not back, by the rules of its own part."""
        part = self._part_of(move)
        return part.absence(move, fully=fully) if part else None

    def succeeds(self, member: str, move: Move) -> bool:
        """Whether this member replaces the move's, by the rules of the move's own part."""
        part = self._part_of(move)
        return part is not None and part.succeeds(member, move)

    def pool_of(self, move: Move) -> Pool | None:
        """Return the whole selection if the policy states a minimum, or else the member's pool."""
        part = self._part_of(move)
        return self.pools.get("") or (part.pool_of(move) if part else None)

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return the first refusal of any part, or else of the rules that count over all parts."""
        for part in self.parts:
            own = [move for move in leaving if self._part_of(move) is part]
            if own and (hold := part.check(own, [m for m in absent if self._part_of(m) is part])):
                return hold
        return self._too_few_copies(leaving, absent) or super().check(leaving, absent)

    def _part_of(self, move: Move) -> WorkloadState | None:
        pool = InitialState.of(move).pool  # a Deployment's pod leaves no name behind
        own = (p for p in self.parts if (pool in p.pools if pool else move.member in p.members))
        return next(own, None)

    def _too_few_copies(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """A selector may also pick a proxy or an exporter, which the planner would count."""
        losing = {move.member for move in leaving if move.strategy is Strategy.REBUILD}
        if not losing or self.holders == self.members.keys():
            return None
        if self.holders <= losing:
            cause = f"{leaving[0].node} holds the only copy of the data, in {format_names(losing)}"
            return Hold(Reason.LAST_COPY, cause)
        staying = self.holders - {move.member for move in (*leaving, *absent)}
        copies = sum(self.members[name].health is Health.UP for name in staying)
        needed = 2 if len(self.holders) > 2 else 1
        if copies >= needed:
            return None
        cause = f"without {format_names(losing)}, {copies} pods with data would be Ready"
        return Hold(Reason.TOO_FEW_COPIES, f"{cause}, and {needed} must")


@dataclass(frozen=True, slots=True)
class ResolvedSelection:
    """The workloads and the podless members that a selector matched when it was last resolved."""

    sets: Sequence[ResolvedStatefulSet] = ()
    deployments: ResolvedDeployments = field(default_factory=lambda: ResolvedDeployments({}))
    # Shown by their claims alone.
    missing: Mapping[str, ExpectedMember] = field(default_factory=dict)
    size: int | None = None  # as the policy states it
    minimum: Minimum | None = None

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return the members of every part, including those that have lost their pods."""
        by_part = self._by_part(pods)
        expected_members: dict[str, ExpectedMember] = {}
        size = 0
        for name, resolved in self._resolved_owners().items():
            members = resolved.members(by_part[name])
            expected_members |= members.by_id
            size += members.size
        others = {
            pod.metadata.name: expected_member(pod.metadata.name, pod) for pod in by_part[_OTHERS]
        }
        rest = remember(
            [each for each in others.values() if each.id in driver_state or _is_missed(each)],
            {name: claims for name, claims in driver_state.items() if name not in expected_members},
            size=None if self.size is None else max(0, self.size - size),
        )
        expected_members |= {**rest.by_id, **others}
        unseen = [each for name, each in self.missing.items() if name not in expected_members]
        if self.size is not None:
            unseen = unseen[: max(0, rest.size - len(rest.driver_state))]
        size += rest.size + (len(unseen) if self.size is None else 0)
        return Members(
            expected_members | {each.id: each for each in unseen}, size, rest.driver_state
        )

    def evaluate(
        self, membership: Members, moves: Sequence[Move], cutoff: ReadinessCutoff
    ) -> SelectionState:
        """Return the state of every part, and of the whole."""
        by_part = self._by_part([each.pod for each in membership.by_id.values() if each.pod])
        parts: list[WorkloadState] = [
            resolved.evaluate(resolved.members(by_part[name]), moves, cutoff)
            for name, resolved in self._resolved_owners().items()
        ]
        judged = {name for part in parts for name in part.members}
        others = [
            s for name, s in membership.by_id.items() if name not in judged and not s.is_scaled_down
        ]
        size = membership.size - sum(part.size for part in parts)
        parts.append(_evaluate_others(others, size, membership.driver_state, cutoff))
        members = {name: each for part in parts for name, each in part.members.items()}
        up = sum(each.health is Health.UP for each in members.values())
        whole = Pool(replicas=membership.size, up=up, minimum=self.minimum)
        return SelectionState(
            members=members,
            size=membership.size,
            unnamed_missing=sum(part.unnamed_missing for part in parts),
            rollout=together(filter(None, (part.rollout for part in parts))),
            warnings=self._warnings(up),
            pools={"": whole} if self.minimum else {},
            inert=frozenset().union(*(part.inert for part in parts)),
            at_rest=frozenset().union(*(part.at_rest for part in parts)),
            warming=frozenset().union(*(part.warming for part in parts)),
            parts=tuple(parts),
            holders=_holders([membership.by_id[name] for name in members]),
        )

    def others(self, pods: Sequence[Pod]) -> list[Pod]:
        """The pods that none of its StatefulSets and Deployments accounts for."""
        return self._by_part(pods)[_OTHERS]

    def _resolved_owners(self) -> dict[str, ResolvedStatefulSet | ResolvedDeployments]:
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


def _holders(expected_members: Sequence[ExpectedMember]) -> frozenset[str]:
    """The members that can be copies. Beside a claim, an exporter's host path makes none."""
    sure = frozenset(
        each.id
        for each in expected_members
        if any(v.persistent_volume_claim or isinstance(v, DataDirectory) for v in each.volumes)
    )
    return sure or frozenset(each.id for each in expected_members if each.volumes)


def _is_missed(present: ExpectedMember) -> bool:
    """A pod with no owner and no data is a client that someone has started with the same labels."""
    return bool(present.volumes or (present.pod and present.pod.metadata.controller))


def _evaluate_others(
    expected_members: Sequence[ExpectedMember],
    size: int,
    remembered: Collection[str],
    cutoff: ReadinessCutoff,
) -> WorkloadState:
    members = {
        each.id: _member_status(each, each.id in remembered, cutoff) for each in expected_members
    }
    counted = sum(each.id in remembered or each.is_remembered for each in expected_members)
    return WorkloadState(
        members=members,
        size=size,
        unnamed_missing=max(0, size - counted),
        inert=frozenset(each.id for each in expected_members if is_inert(each.pod)),
        at_rest=frozenset(each.id for each in expected_members if cutoff.is_at_rest(each.pod)),
    )


def _member_status(
    member: ExpectedMember, is_wanted: bool, cutoff: ReadinessCutoff
) -> MemberStatus:
    member_status = cutoff.member_status(member.pod)
    if member_status.health is Health.UP:
        return member_status
    if member.pod and member.pod.is_finished and not is_wanted:
        # It is no member any more, but it may be all that stands for its disk.
        health = Health.REPLACING if member.volumes else Health.DRAINED
        return replace(member_status, health=health, failed=True)
    detail = member_status.detail + (_REMOVED if member.is_remembered else "")
    return replace(
        member_status, detail=detail, driver_data=InitialState(was_down=True).as_identity()
    )
