"""Judges a StatefulSet, whose pods keep their names. Does no I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.objects import StatefulSet, is_unobserved
from nodeevictor.drivers.workload.observation import InitialState, Pool, WorkloadState
from nodeevictor.drivers.workload.pods import ReadinessCutoff, expected_member, is_inert, why_down
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Rollout

_REVISION = "controller-revision-hash"
_WAS_DOWN = InitialState(was_down=True).as_identity()


@dataclass(frozen=True, kw_only=True)
class StatefulSetState(WorkloadState):
    """The state of a StatefulSet's pods."""

    # Under OrderedReady, no pod is made while one before it is down. Member: that earlier one.
    behind: Mapping[str, str] = field(default_factory=dict)  # one that has long been down
    behind_any: Mapping[str, str] = field(default_factory=dict)  # or is down on a node

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the StatefulSet cannot spare the leaving pods.

        Under OrderedReady, a pod that leaves is not made again while an earlier one is down.
        """
        for move in leaving:
            if move.member in self.inert or move.member not in self.members:
                continue
            # An unready pod spends no allowance, and the earlier one may need it to come up.
            is_up = self.members[move.member].health is Health.UP
            if earlier := (self.behind if is_up else self.behind_any).get(move.member):
                return Hold(
                    Reason.MEMBER_DOWN,
                    f"{earlier} {self.members[earlier].detail}, and under OrderedReady "
                    f"{move.member} would not be made again until it is up",
                    f"The pod goes once {earlier} is Ready",
                )
        return super().check(leaving, absent)


@dataclass(frozen=True, slots=True)
class ResolvedStatefulSet:
    """A StatefulSet as it was last read, with its minimum scale."""

    workload: StatefulSet
    minimum: Minimum | None = None
    # Disks that it left at zero replicas.
    stopped: Mapping[str, ExpectedMember] = field(default_factory=dict)

    def members(self, pods: Sequence[Pod]) -> Members:
        """Return a member for each ordinal, each other pod, and each disk left at zero replicas."""
        workload = self.workload
        present = {
            pod.metadata.name: expected_member(pod.metadata.name, pod, workload.template_of(pod))
            for pod in pods
        }
        expected = (
            present.get(name) or expected_member(name, None, workload.stateful_spec(name))
            for name in workload.stateful_names()
        )
        expected_members = {**self.stopped, **{each.id: each for each in expected}, **present}
        return Members(expected_members, workload.spec.replicas)

    def evaluate(
        self, membership: Members, moves: Sequence[Move], cutoff: ReadinessCutoff
    ) -> StatefulSetState:
        """Return the state of the StatefulSet's pods."""
        pods = {
            name: each.pod for name, each in membership.by_id.items() if not each.is_scaled_down
        }
        replicas = {name: pods.get(name) for name in self.workload.stateful_names()}
        behind = self._behind(replicas, cutoff.has_long_been_down)
        members = {name: cutoff.member_status(pod) for name, pod in pods.items()}
        down = {name: pods[name] for name, each in members.items() if each.health is not Health.UP}
        members |= {name: replace(members[name], driver_data=_WAS_DOWN) for name in down}
        up = sum(name in members and name not in down for name in replicas)
        return StatefulSetState(
            members=members,
            size=membership.size,
            rollout=self._rollout(replicas),
            pools={"": Pool(replicas=membership.size, up=up, minimum=self.minimum)},
            inert=frozenset(name for name, pod in pods.items() if is_inert(pod)),
            at_rest=frozenset(
                name
                for name, pod in down.items()
                if cutoff.is_at_rest(pod) or (pod is None and name in behind)
            ),
            warming=cutoff.warming(pods.values(), self.workload.spec.min_ready_seconds),
            behind=behind,
            behind_any=self._behind(replicas, _is_placed_and_down) | behind,
        )

    @property
    def _is_ordered(self) -> bool:
        return self.workload.spec.pod_management_policy == "OrderedReady"

    def _behind(
        self, replicas: Mapping[str, Pod | None], blocks: Callable[[Pod | None], bool]
    ) -> dict[str, str]:
        names = list(replicas) if self._is_ordered else []
        for position, name in enumerate(names):
            if blocks(replicas[name]):
                return dict.fromkeys(names[position + 1 :], name)
        return {}

    def _rollout(self, replicas: Mapping[str, Pod | None]) -> Rollout | None:
        workload, strategy = self.workload, self.workload.spec.update_strategy
        if strategy.type != "RollingUpdate":
            return None
        unobserved, wanted = is_unobserved(workload), workload.status.update_revision
        outdated = [
            name
            for name, pod in list(replicas.items())[strategy.rolling_update.partition :]
            if pod and (unobserved or pod.metadata.labels.get(_REVISION, wanted) != wanted)
        ]
        if not outdated:
            return None
        # It works from the last pod down, and under Parallel never looks at those before.
        names = list(replicas)
        needs_replacement = names if self._is_ordered else names[names.index(outdated[-1]) :]
        down = sum(bool(why_down(replicas[name])) for name in needs_replacement)
        return Rollout(
            subject=f"StatefulSet {workload.metadata.name}",
            claim=max(0, strategy.rolling_update.takes_down(len(replicas)) - down),
            outdated=frozenset(outdated),
            can_be_held=True,
        )


def _is_placed_and_down(pod: Pod | None) -> bool:
    return bool(pod and pod.spec.node_name and why_down(pod))
