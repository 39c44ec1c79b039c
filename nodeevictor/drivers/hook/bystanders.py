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
        if isinstance(answer := answers[name], NoAnswer) and answer.fault is not Fault.UNABLE
        if not any(volume.is_persistent_kind for volume in members.by_id[name].volumes)
        if _owner_kind(pod) not in kinds
    }


def _owner_kind(pod: Pod) -> str:
    owner = pod.metadata.controller
    return owner.kind if owner else ""
