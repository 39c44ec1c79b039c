"""Tells the pods that only share the members' labels, such as an exporter's. Does no I/O."""

from collections.abc import Mapping

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.hook.merged_state import Answer, Fault, NoAnswer, find_responders
from nodeevictor.kube.objects import Pod


def find_bystanders(members: Members, answers: Mapping[str, Answer]) -> dict[str, Pod]:
    """Return the selected pods that are not members, by name.

    Being left out of the database's list is not enough, so every sign must agree. Such a pod has no
    sidecar, has never been a member, keeps no data on a claim or on its node, and is made by
    another kind of owner than any member.
    """
    listed = {member.name for each in find_responders(answers) for member in each.members}
    pods = {name: expected.pod for name, expected in members.by_id.items() if expected.pod}
    kinds = {"StatefulSet", *(_owner_kind(pod) for name, pod in pods.items() if name in listed)}
    return {
        name: pod
        for name, pod in pods.items()
        if listed and name not in listed and name not in members.driver_state
        if not _has_a_sidecar(answers.get(name))
        if not any(volume.is_persistent_kind for volume in members.by_id[name].volumes)
        if _owner_kind(pod) not in kinds
    }


def _has_a_sidecar(answer: Answer | None) -> bool:
    """A pod is not asked at all if the hook is a Service."""
    if isinstance(answer, NoAnswer):
        return answer.fault is Fault.UNABLE
    return answer is not None and answer.is_member


def _owner_kind(pod: Pod) -> str:
    owner = pod.metadata.controller
    return owner.kind if owner else ""
