"""Shows what is concluded of each guarded volume, and warns where that rests on doubt. Pure."""

from collections import defaultdict
from collections.abc import Iterator

from nodeevictor.cli.doctor.findings import OK, WARN, Finding, Topic
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.volumes import conclude
from nodeevictor.cli.session import Target
from nodeevictor.model.schema import nearest
from nodeevictor.upgrade.published import PublishedState

_found = Topic.VOLUMES.found


def check(published: PublishedState, inventory: Inventory, target: Target) -> Iterator[Finding]:
    """Yield a finding for each guarded volume, on whether its data outlives its node."""
    by_namespace = defaultdict(list)
    for pod in inventory.pods:
        by_namespace[pod.metadata.namespace].append(pod)
    for policy in published.policies:
        spec, pods = policy.source.spec, list(filter(policy.guards, by_namespace[policy.namespace]))
        edit = target.command("kubectl", "-n", policy.namespace, "edit", "drainpolicy", policy.name)
        for each in conclude(pods, spec, inventory):
            if each.advice:
                yield _found(WARN, f"{policy.key}: {each.line}", edit)
            else:
                yield _found(OK, f"{policy.key}: {each.text}")
        names = sorted({volume.name for pod in pods for volume in pod.spec.volumes})
        for name in sorted(set(spec.get("volumes") or ()) - set(names)) if pods else ():
            hint = f"; the nearest is {nearest(name, names)}" if names else ""
            message = f"{policy.key}: spec.volumes names {name}, which no member has{hint}"
            yield _found(WARN, message, edit)
