"""Which members should exist, for a database whose pods are picked by their labels. Does no I/O."""

import re
from collections.abc import Collection, Mapping, Sequence

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.common.volumes import Layout, data_volumes
from nodeevictor.kube.objects import Pod, PodVolume, claim_volume
from nodeevictor.kube.workloads import Workload


class StoppedSet(Workload, frozen=True):
    """A StatefulSet of a database that is scaled to zero."""

    scaled_down: tuple[str, ...] = ()  # the members whose claims are left


def members_of_pods(
    pods: Sequence[Pod],
    sets: Sequence[Workload],
    driver_state: Mapping[str, str],
    *,
    size: int | None,
    proven: Collection[str],
    layout: Layout,
) -> Members:
    """Return the members of a database from its pods and StatefulSets.

    `driver_state` names the members that no StatefulSet accounts for, since a database may forget
    them. Only a pod that is `proven` to be a member is remembered, and so missed once it is gone.
    """
    expected_members = {
        name: ExpectedMember(
            name, name, None, data_volumes(stateful_set.stateful_spec(name), layout)
        )
        for stateful_set in sets
        for name in stateful_set.stateful_names()
    }
    in_sets = set(expected_members)
    loose = []
    for pod in pods:
        name, owner = pod.metadata.name, pod.metadata.controller
        template = next(filter(None, (each.template_of(pod) for each in sets)), None)
        expected_members[name] = ExpectedMember(
            name, name, pod, data_volumes(pod.spec, layout, template)
        )
        if name not in in_sets and (owner is None or owner.kind != "StatefulSet"):
            loose.append(expected_members[name])

    rest = remember(
        [expected for expected in loose if expected.id in driver_state or expected.id in proven],
        {name: claims for name, claims in driver_state.items() if name not in in_sets},
        size=None if size is None else size - len(in_sets),
    )
    absent = {
        name: expected for name, expected in rest.by_id.items() if name not in expected_members
    }
    for stopped in (each for each in sets if isinstance(each, StoppedSet) and not pods):
        for name in stopped.scaled_down:
            volumes = data_volumes(stopped.stateful_spec(name), layout)
            absent[name] = ExpectedMember(name, name, None, volumes, is_scaled_down=True)
    return Members(expected_members | absent, len(in_sets) + rest.size, rest.driver_state)


def remember(
    present: Sequence[ExpectedMember], driver_state: Mapping[str, str], *, size: int | None
) -> Members:
    """Return the members of an owner that we cannot read, including those that have lost their
    pods.

    `driver_state` has each member's claims, by name. Unless the policy states a `size`, the size is
    the most members that have been seen at once. So a missing pod never looks like a smaller
    database, and a pod with a new name takes a missing one's place.
    """
    expected_members = {expected.id: expected for expected in present}
    # A pod that is stopping may have its successor beside it, and the two are one member.
    live = [s for s in present if s.pod and not (s.pod.is_terminating or s.pod.is_finished)]
    noted = {expected.id: " ".join(claims_in(expected.volumes)) for expected in live}
    wanted = max(len(noted), len(driver_state)) if size is None else size
    missed = [name for name in driver_state if name not in noted][: max(0, wanted - len(noted))]
    for name in missed:
        noted[name] = driver_state[name]
        expected_members.setdefault(name, remembered(name, driver_state[name].split()))
    return Members(expected_members, wanted, dict(sorted(noted.items())))


def remembered(name: str, claims: Sequence[str]) -> ExpectedMember:
    """Return a member that has no pod, and is known only from the stored state."""
    return ExpectedMember(name, name, None, tuple(map(claim_volume, claims)), is_remembered=True)


def members_with_claims(stateful_set: Workload, claims: Collection[str]) -> list[str]:
    """The names of the StatefulSet's pods, present or not, that have one of these claims."""
    pod = rf"({re.escape(stateful_set.metadata.name)}-\d+)"
    templates = (each.metadata.name for each in stateful_set.spec.volume_claim_templates)
    forms = [f"{re.escape(template)}-{pod}" for template in templates]
    found = (re.fullmatch(form, claim) for form in forms for claim in claims)
    return sorted({each[1] for each in found if each})


def claims_in(volumes: Sequence[PodVolume]) -> list[str]:
    """Return the names of the PersistentVolumeClaims among these volumes."""
    sources = (volume.persistent_volume_claim for volume in volumes)
    return [source.claim_name for source in sources if source]
