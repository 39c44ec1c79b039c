"""Judges Deployments: one, or those of a Knative Service's Revisions. Does no I/O.

Their pods have no lasting names, so a move is over when as many are up as before it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.common.volumes import WORKLOAD, data_volumes
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.objects import Deployment, is_unobserved
from nodeevictor.drivers.workload.observation import InitialState, Pool, WorkloadState
from nodeevictor.drivers.workload.pods import (
    ReadinessCutoff,
    expected_member,
    is_inert,
    quote,
    why_down,
)
from nodeevictor.kube.objects import Pod, PodVolume
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Rollout

_TEMPLATE = "pod-template-hash"


@dataclass(frozen=True, kw_only=True)
class DeploymentPool(Pool):
    """The replicas of one Deployment, with those that are missing or unready."""

    missing: int  # replicas with no pod, or only one that is terminating or finished
    unready: Mapping[str, str]  # pod: its creation time. The newest first, and no surge
    cannot_create: Hold | None
    unseen: Hold | None  # it counts terminating pods that we do not see


@dataclass(frozen=True, kw_only=True)
class DeploymentState(WorkloadState):
    """The state of one or more Deployments, whose pods are replaced under new names."""

    pools: Mapping[str, DeploymentPool] = field(default_factory=dict)

    def absence(self, move: Move, *, fully: bool) -> Hold | None:
        """Return a hold until the Deployment has as many pods up as before the move."""
        if move.member in self.members and self.members[move.member].pod_uid == move.pod_uid:
            return Hold(Reason.RECOVERING, f"{move.member} has not stopped yet")
        before = InitialState.of(move)
        pool = self.pools.get(before.pool)
        if pool is None or (move.zone is None and not before.was_down):
            return None
        if pool.replicas - pool.up <= max(0, before.short - before.was_down):
            return None
        if pool.missing:
            cause = f"{move.member} has no replacement yet"
            return pool.cannot_create or Hold(Reason.RECOVERING, cause)
        for name, created in pool.unready.items():
            if fully or (created >= before.newest and name not in self.at_rest):
                member_status = self.members[name]
                return member_status.startup_blocker or Hold(
                    Reason.RECOVERING, f"{name} {member_status.detail}"
                )
        return None

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the Deployments cannot spare the leaving pods.

        Every running pod is held while a Deployment counts terminating pods that we do not see.
        """
        unseen = next((pool.unseen for pool in self.pools.values() if pool.unseen), None)
        if unseen and any(move.member not in self.inert for move in leaving):
            return unseen
        return super().check(leaving, absent)

    def succeeds(self, member: str, move: Move) -> bool:
        """Whether this member is an unready pod that was created after the move began."""
        before = InitialState.of(move)
        pool = self.pools.get(before.pool)
        return pool is not None and pool.unready.get(member, "") > before.newest


@dataclass(frozen=True, slots=True)
class ResolvedDeployments:
    """The Deployments that a policy guards, by the name of their pool.

    A lone Deployment's pool has an empty name, and a Revision's is named after its Deployment.
    """

    deployments: Mapping[str, Deployment]
    minimums: Mapping[str, Minimum | None] = field(default_factory=dict)

    def members(self, pods: Sequence[Pod]) -> Members:
        """Return one member for each pod.

        A missing pod has no name, and counts only in the size.
        """
        expected_members = {
            pod.metadata.name: expected_member(pod.metadata.name, pod) for pod in pods
        }
        return Members(
            expected_members, sum(each.spec.replicas for each in self.deployments.values())
        )

    def evaluate(
        self, members: Members, moves: Sequence[Move], cutoff: ReadinessCutoff
    ) -> DeploymentState:
        """Return the state of the Deployments' pods, given the moves under way."""
        state = self._evaluate(members, moves, cutoff)
        # The planner drops a move that is over and goes on with the same reading, in which that
        # move must therefore account for no pod.
        lasting = [move for move in moves if state.unrecovered(move)]
        return state if len(lasting) == len(moves) else self._evaluate(members, lasting, cutoff)

    def _evaluate(
        self, membership: Members, moves: Sequence[Move], cutoff: ReadinessCutoff
    ) -> DeploymentState:
        pods = [each.pod for each in membership.by_id.values() if each.pod]
        in_use = {volume for pod in _replicas(pods) for volume in _lasting_volumes(pod)}
        members = {pod.metadata.name: _member_status(pod, in_use, cutoff) for pod in pods}
        pools, rollouts, unexplained = {}, [], 0
        warming: set[str] = set()
        for name, deployment in self.deployments.items():
            own = [pod for pod in pods if deployment.spec.selector.matches(pod.metadata.labels)]
            surge = _idle_surge(own, deployment.spec.replicas)
            pool = pools[name] = _pool(deployment, own, surge, self.minimums.get(name))
            stand_ins, absences = _stand_ins(pool, own, _moves_of(name, moves))
            unexplained += max(0, pool.missing - absences)
            rollouts.append(_rollout(deployment, pool, own))
            warming |= cutoff.warming(own, deployment.spec.min_ready_seconds)
            newest = max((pod.metadata.creation_timestamp for pod in own), default="")
            for pod in filter(lambda pod: not pod.is_finished, own):
                member = pod.metadata.name
                before = InitialState(
                    was_down=bool(why_down(pod)) and member not in surge,
                    pool=name,
                    newest=newest,
                    short=max(0, pool.replicas - pool.up),
                )
                members[member] = replace(members[member], driver_data=before.as_identity())
            for member in (*surge, *stand_ins):
                members[member] = replace(members[member], health=Health.REPLACING)
        return DeploymentState(
            members=members,
            size=membership.size,
            unnamed_missing=unexplained,
            rollout=together(filter(None, rollouts)),
            pools=pools,
            inert=frozenset(pod.metadata.name for pod in pods if is_inert(pod)),
            at_rest=frozenset(pod.metadata.name for pod in pods if cutoff.is_at_rest(pod)),
            warming=frozenset(warming),
        )


def _member_status(pod: Pod, in_use: set[PodVolume], cutoff: ReadinessCutoff) -> MemberStatus:
    member_status = cutoff.member_status(pod)
    if not pod.is_finished:
        return member_status
    # It is never started again, and is no replica. But it may be all that stands for its disk.
    is_spare = in_use.issuperset(_lasting_volumes(pod))
    return replace(
        member_status, health=Health.DRAINED if is_spare else Health.REPLACING, failed=True
    )


def _lasting_volumes(pod: Pod) -> list[PodVolume]:
    data = data_volumes(pod.spec, WORKLOAD)
    return [each for each in data if each.is_persistent_kind and each.ephemeral is None]


def _replicas(pods: Iterable[Pod]) -> list[Pod]:
    """Those that count towards the Deployment's replicas, the oldest first."""
    live = (p for p in pods if p.metadata.controller and not (p.is_finished or p.is_terminating))
    return sorted(live, key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name))


def _idle_surge(pods: Sequence[Pod], wanted: int) -> list[str]:
    """Pods beyond the replicas that have no node, or whose template has no pod up at all."""
    replicas = _replicas(pods)
    working = {pod.metadata.labels.get(_TEMPLATE) for pod in replicas if not why_down(pod)}
    idle = [
        pod.metadata.name
        for pod in replicas
        if not pod.spec.node_name or pod.metadata.labels.get(_TEMPLATE) not in working
    ]
    return idle[: max(0, len(replicas) - wanted)]


def _pool(
    deployment: Deployment, pods: Sequence[Pod], surge: Sequence[str], minimum: Minimum | None
) -> DeploymentPool:
    subject, replicas = f"Deployment {deployment.metadata.name}", _replicas(pods)
    cannot_create = unseen = None
    if failure := deployment.status.condition("ReplicaFailure"):
        cause = f"{subject} cannot make a pod: {quote(failure.message)}"
        cannot_create = Hold(Reason.NO_ROOM, cause, "Raise the quota, or mend what refuses it")
    # The pods are counted whatever the status says. Where it has a figure, that can only add.
    reported = deployment.status.terminating_replicas
    counted = sum(pod.is_terminating and not pod.is_finished for pod in pods)
    if reported is not None and reported > counted:
        cause = f"{subject} counts {reported} terminating, of which {counted} can be seen"
        unseen = Hold(Reason.MEMBER_DOWN, cause, "The drain goes on once they have stopped")
    return DeploymentPool(
        replicas=deployment.spec.replicas,
        up=sum(not why_down(pod) for pod in replicas),
        minimum=minimum,
        missing=max(0, deployment.spec.replicas - len(replicas)),
        unready={
            pod.metadata.name: pod.metadata.creation_timestamp
            for pod in reversed(replicas)
            if why_down(pod) and pod.metadata.name not in surge
        },
        cannot_create=cannot_create,
        unseen=unseen,
    )


def _moves_of(pool: str, moves: Sequence[Move]) -> list[Move]:
    return [move for move in moves if move.zone is not None and InitialState.of(move).pool == pool]


def _stand_ins(
    pool: DeploymentPool, pods: Sequence[Pod], moves: Sequence[Move]
) -> tuple[list[str], int]:
    """Each pod that we took down counts as its move, and so explains a newcomer or an absence."""
    live = {pod.metadata.uid for pod in pods if not (pod.is_finished or pod.is_terminating)}
    stand_ins: list[str] = []
    absences = 0
    for move in moves:
        if move.pod_uid in live:
            continue
        newest = InitialState.of(move).newest
        newer = (name for name, created in pool.unready.items() if created > newest)
        if stand_in := next((name for name in newer if name not in stand_ins), None):
            stand_ins.append(stand_in)
        else:
            absences += 1
    return stand_ins, absences


def _rollout(deployment: Deployment, pool: Pool, pods: Sequence[Pod]) -> Rollout | None:
    spec, status = deployment.spec, deployment.status
    if spec.paused or not (is_unobserved(deployment) or status.updated_replicas < status.replicas):
        return None
    takes_down = spec.strategy.rolling_update.takes_down(spec.replicas)
    if spec.strategy.type == "Recreate":
        takes_down = spec.replicas
    return Rollout(
        subject=f"Deployment {deployment.metadata.name}",
        claim=max(0, takes_down - max(0, pool.replicas - pool.up)),
        # The status does not say which template is the new one.
        outdated=frozenset(pod.metadata.name for pod in _replicas(pods)),
    )


def together(rollouts: Iterable[Rollout]) -> Rollout | None:
    """Return one rollout that stands for all of these, or None if there is none."""
    all_of = list(rollouts)
    if not all_of:
        return None
    return Rollout(
        subject=all_of[0].subject,
        claim=sum(each.claim for each in all_of),
        outdated=frozenset().union(*(each.outdated for each in all_of)),
        can_be_held=all(each.can_be_held for each in all_of),
    )
