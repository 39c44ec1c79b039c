"""Finds the databases in a cluster, and the policy that would guard each. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.namespaces import StoppedPod, by_namespace
from nodeevictor.cli.onboarding.volumes import Conclusion, conclude
from nodeevictor.drivers.common.discovery import Candidate, Namespace
from nodeevictor.drivers.registry import DRIVERS, driver_of
from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import workload_of
from nodeevictor.model.snapshot import Storage
from nodeevictor.upgrade.published import PublishedPolicy
from nodeevictor.upgrade.volumes import is_disposable


@dataclass(frozen=True, slots=True)
class Found:
    """A database in the cluster, with the spec of the policy that would guard it."""

    namespace: str
    name: str
    title: str
    spec: dict[str, Any]  # empty if no labels tell its pods from others
    pods: tuple[Pod, ...]
    ties: tuple[str, ...]  # what its workloads share, if it has several
    volumes: tuple[Conclusion, ...]

    @property
    def dies_with_node(self) -> bool:
        """Whether any of the database's data is lost with its node."""
        return any(each.dies_with_node for each in self.volumes)

    @property
    def sees_data(self) -> bool:
        """Whether the policy's driver asks the database itself, and not only its pods."""
        info = driver_of(self.spec)
        return info is not None and info.discovery.find_among_rest is None

    @property
    def running(self) -> list[Pod]:
        """The database's pods, without the stand-ins for stopped members."""
        return [pod for pod in self.pods if not isinstance(pod, StoppedPod)]

    def guards(self, policies: Sequence[PublishedPolicy]) -> list[PublishedPolicy]:
        """Return the policies that guard any pod of the database."""
        here = (policy for policy in policies if policy.namespace == self.namespace)
        return [p for p in here if self._is_named_by(p) or any(map(p.guards, self.pods))]

    def is_split_by(self, guards: Sequence[PublishedPolicy]) -> bool:
        """Whether each of these policies guards only a part of what seems to be one database."""
        pods = [pod for pod in self.pods if not (pod.is_finished or pod.is_terminating)]
        if not guards or any(self._is_named_by(p) or all(map(p.guards, pods)) for p in guards):
            return False
        # If each policy reads a different database ID, they are different databases after all.
        outlines = [p.summary for p in guards if p.summary and p.summary.traits]
        names = {each.database for each in outlines if each.traits and each.traits.sees_data}
        is_covered = all(any(policy.guards(pod) for policy in guards) for pod in pods)
        return not (is_covered and len(names - {""}) == len(guards))

    def _is_named_by(self, policy: PublishedPolicy) -> bool:
        """Whether the policy is the one that `init` prints. The daemon may not have seen it yet."""
        theirs = policy.source.spec
        return any(
            isinstance(theirs.get(driver), dict)
            and section.items() <= theirs[driver].items()
            and section.get("matchLabels") == theirs[driver].get("matchLabels")
            for driver, section in self.spec.items()
        )


def discover(inventory: Inventory, evidence: Evidence | None = None) -> list[Found]:
    """Return every database. Each pod goes to the first driver that recognises it."""
    found = [
        Found(
            here.name,
            each.name,
            each.title,
            each.spec,
            tuple(each.pods),
            each.ties,
            tuple(conclude(each.pods, each.spec, inventory)),
        )
        for here in by_namespace(inventory, evidence or Evidence())
        for each in _databases(here, inventory)
    ]
    return sorted(found, key=lambda each: (each.namespace, each.name))


def too_wide(databases: Sequence[Found], policies: Sequence[PublishedPolicy]) -> set[str]:
    """Return the keys of the policies that cover several databases, and so can release nothing."""
    keys = [
        policy.key
        for each in databases
        if (info := driver_of(each.spec)) and info.discovery.replaces_wide_policies
        for policy in each.guards(policies)
        if info.name in policy.source.spec
    ]
    return {key for key in keys if keys.count(key) > 1}


def _databases(here: Namespace, inventory: Inventory) -> Iterator[Candidate]:
    taken: set[str] = set()
    for each in (found for info in DRIVERS.values() for found in info.discovery.find(here)):
        pods = [pod for pod in each.pods if pod.metadata.name not in taken]
        taken.update(pod.metadata.name for pod in pods)
        if pods or each.is_declared:
            yield replace(each, pods=pods)
    rest = [pod for pod in here.pods if pod.metadata.name not in taken]
    keepers = {workload_of(pod.metadata) for pod in rest if _keeps_data(pod, inventory)}
    with_data = [pod for pod in rest if workload_of(pod.metadata) in keepers]
    for info in DRIVERS.values():
        if find := info.discovery.find_among_rest:
            yield from find(with_data, here)


def _keeps_data(pod: Pod, inventory: Inventory) -> bool:
    """Whether the pod keeps data that a drain could destroy.

    A StatefulSet's host path may be data. Any other pod's is nearly always a socket or a log.
    """
    if is_disposable(pod):
        return False
    kind = workload_of(pod.metadata).partition("/")[0]
    data = {each.volume for each in conclude([pod], {}, inventory) if each.storage > Storage.NONE}
    for source in pod.spec.volumes:
        if source.persistent_volume_claim:
            key = pod.metadata.namespace, source.persistent_volume_claim.claim_name
            claim, volume = inventory.claims.get(key), (inventory.volumes or {}).get(key)
            is_local = volume is not None and inventory.dies_with_node(volume)
            is_data = source.name in data and kind != "DaemonSet"  # which no drain evicts
            is_spare = (claim and is_disposable(claim)) or (volume and inventory.is_scratch(volume))
            if (is_local or is_data) and not is_spare:
                return True
        elif source.host_path is not None and kind == "StatefulSet" and source.name in data:
            return True
    return False
