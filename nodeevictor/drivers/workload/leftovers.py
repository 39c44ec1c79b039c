"""Finds the members of which only claims are left, by the claims' names. Does no I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from nodeevictor.drivers.common.contract import ExpectedMember
from nodeevictor.drivers.common.membership import claims_in, members_with_claims, remembered
from nodeevictor.drivers.workload.pods import expected_member
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.workloads import Workload


def stopped_members(stateful_set: Workload, claims: Collection[str]) -> dict[str, ExpectedMember]:
    """The members whose disks a StatefulSet has left behind, if it is scaled to zero."""
    if stateful_set.spec.replicas:
        return {}
    pods = members_with_claims(stateful_set, claims)
    volumes = {
        pod: expected_member(pod, None, stateful_set.stateful_spec(pod)).volumes for pod in pods
    }
    return {
        pod: ExpectedMember(pod, pod, None, volumes[pod], is_scaled_down=True)
        for pod in sorted(pods)
    }


def missing_members(pods: Sequence[Pod], claims: Iterable[str]) -> dict[str, ExpectedMember]:
    """The pods that these claims are named after, and that are numbered like those in `pods`.

    Beside kafka-0 with the claim data-kafka-0, the claim data-kafka-2 shows a member kafka-2.
    """
    forms = set()
    for pod in pods:
        stem, _, number = pod.metadata.name.rpartition("-")
        for claim in claims_in(pod.spec.volumes) if number.isdecimal() else ():
            before, name, after = claim.partition(pod.metadata.name)
            if name:
                forms.add(rf"{re.escape(before)}({re.escape(stem)}-\d+){re.escape(after)}")
    found = defaultdict(list)
    for claim in sorted(claims):
        for match in filter(None, (re.fullmatch(form, claim) for form in forms)):
            found[match[1]].append(claim)
    present = {pod.metadata.name for pod in pods}
    return {name: remembered(name, own) for name, own in found.items() if name not in present}
