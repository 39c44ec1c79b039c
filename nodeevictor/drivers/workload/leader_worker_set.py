"""Judges a LeaderWorkerSet, whose pods are up only as whole groups. Does no I/O.

The leader of group 2 of `llm` is the pod `llm-2`, and its workers are `llm-2-1` and on.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.objects import LeaderWorkerSet, is_unobserved
from nodeevictor.drivers.workload.observation import InitialState, Pool, WorkloadState
from nodeevictor.drivers.workload.pods import ReadinessCutoff, expected_member, why_down
from nodeevictor.kube.objects import Pod, PodSpec, claim_volume
from nodeevictor.model.drain_state import Move
from nodeevictor.model.observation import Health, MemberStatus, Rollout

NAME_LABEL = "leaderworkerset.sigs.k8s.io/name"
_SIZE = "leaderworkerset.sigs.k8s.io/size"
_LONGEST_SIZE = 4  # digits


@dataclass(frozen=True, slots=True)
class ResolvedLeaderWorkerSet:
    """A LeaderWorkerSet as it was last read, with its minimum scale."""

    workload: LeaderWorkerSet
    minimum: Minimum | None = None

    def members(self, pods: Sequence[Pod]) -> Members:
        """Return a member for each pod of each group, whether or not the pod exists."""
        present = {pod.metadata.name: pod for pod in pods}
        expected_members = {
            name: expected_member(name, None, self._spec(name, is_leader=name == group))
            for group in self._wanted_groups()
            for name in self._names(group, present.get(group))
        }
        expected_members |= {name: expected_member(name, pod) for name, pod in present.items()}
        return Members(expected_members, self.workload.spec.replicas * self._group_size)

    def evaluate(
        self, membership: Members, moves: Sequence[Move], cutoff: ReadinessCutoff
    ) -> WorkloadState:
        """Return the state of the pods, in which replicas are counted in groups."""
        groups: dict[str, dict[str, Pod | None]] = defaultdict(dict)
        for name, each in membership.by_id.items():
            groups[self._group_of(name)][name] = each.pod
        wanted = self._wanted_groups()
        members: dict[str, MemberStatus] = {}
        for group, pods in groups.items():
            members |= self._evaluate_group(group, pods, cutoff, is_surge=group not in wanted)
        up = sum(members[group].health is Health.UP for group in wanted)
        down = frozenset(name for name, each in members.items() if each.health is not Health.UP)
        return WorkloadState(
            members=members,
            size=membership.size,
            group_size=self._group_size,
            rollout=self._rollout(groups, up),
            pools={"": Pool(replicas=len(wanted), up=up, minimum=self.minimum)},
            inert=down,
            # A crash makes the whole group anew, so a crash loop leaves no pod to grow old.
            at_rest=down,
        )

    @property
    def _group_size(self) -> int:
        return max(1, self.workload.spec.leader_worker_template.size)

    def _wanted_groups(self) -> dict[str, int]:
        name = self.workload.metadata.name
        return {f"{name}-{index}": index for index in range(self.workload.spec.replicas)}

    def _group_of(self, pod: str) -> str:
        found = re.fullmatch(rf"({re.escape(self.workload.metadata.name)}-\d+)-\d+", pod)
        return found[1] if found else pod

    def _names(self, group: str, leader: Pod | None) -> list[str]:
        """A group keeps the size that it was made with until a rollout replaces it."""
        stated = leader.metadata.annotations.get(_SIZE, "") if leader else ""
        is_usable = stated.isdecimal() and len(stated) <= _LONGEST_SIZE
        size = int(stated) if is_usable else self._group_size
        return [group, *(f"{group}-{worker}" for worker in range(1, size))]

    def _spec(self, pod: str, *, is_leader: bool) -> PodSpec:
        group = self.workload.spec.leader_worker_template
        template = (group.leader_template if is_leader else None) or group.worker_template
        claims = [each.metadata.name for each in group.volume_claim_templates]
        others = [volume for volume in template.spec.volumes if volume.name not in claims]
        own = (claim_volume(f"{name}-{pod}", name) for name in claims)
        return replace(template.spec, volumes=(*own, *others))

    def _evaluate_group(
        self, group: str, pods: Mapping[str, Pod | None], cutoff: ReadinessCutoff, *, is_surge: bool
    ) -> dict[str, MemberStatus]:
        leader = pods.get(group)
        faults = {
            name: fault
            for name in (*self._names(group, leader), *pods)
            if (fault := _why_down(pods.get(name), leader))
        }
        own = {name: replace(cutoff.member_status(pod), group=group) for name, pod in pods.items()}
        if not faults:
            return own
        culprit, fault = next(iter(faults.items()))
        is_stopping = any(pod and pod.is_terminating for pod in pods.values())
        has_failed = any(map(cutoff.has_long_been_down, pods.values()))
        obstacle = next(
            (each.startup_blocker for each in own.values() if each.startup_blocker), None
        )
        return {
            name: replace(
                member_status,
                health=Health.REPLACING if is_surge and not is_stopping else Health.DOWN,
                detail=faults.get(name) or f"is down with its group, where {culprit} {fault}",
                failed=member_status.failed or has_failed,
                startup_blocker=obstacle,
                driver_data=InitialState(was_down=True).as_identity(),
            )
            for name, member_status in own.items()
        }

    def _rollout(self, groups: Mapping[str, Mapping[str, Pod | None]], up: int) -> Rollout | None:
        workload = self.workload
        if not (is_unobserved(workload) or workload.status.condition("UpdateInProgress")):
            return None
        update = workload.spec.rollout_strategy.rolling_update_configuration
        replicas = workload.spec.replicas
        return Rollout(
            subject=f"LeaderWorkerSet {workload.metadata.name}",
            claim=max(0, update.takes_down(replicas) - (replicas - up)),
            can_be_held=True,
            outdated=frozenset(
                name
                for group, index in self._wanted_groups().items()
                if index >= update.partition
                for name in groups[group]
            ),
        )


def _why_down(pod: Pod | None, leader: Pod | None) -> str:
    # Workers are owned by their leader's pod, so those of the last one are about to be deleted.
    if pod and leader and pod.metadata.creation_timestamp < leader.metadata.creation_timestamp:
        return why_down(pod) or "is left over from the last leader"
    return why_down(pod)
