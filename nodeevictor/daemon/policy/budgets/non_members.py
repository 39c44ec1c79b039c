"""Finds the pods that a PDB selects and that are not members of the database."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Budget, Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector


@dataclass(frozen=True, slots=True)
class _Listing:
    selector: Selector
    counts: object  # the PDB's, at the time
    pods: tuple[Pod, ...]


class NonMembers:
    """The other workloads' pods under each of a policy's PDBs.

    Only members are watched. So the pods are listed when a PDB's own count shows others.
    """

    def __init__(self, kube: Kube, namespace: str):
        self._kube = kube
        self._namespace = namespace
        self._listings: dict[str, _Listing] = {}  # by PDB

    def under(self, name: str, selector: Selector | None) -> tuple[Pod, ...] | None:
        """Return the other pods under a PDB, or None if they have not been listed."""
        listing = self._listings.get(name)
        return listing.pods if listing and listing.selector == selector else None

    def is_due(self, budget: Budget, selector: Selector, members: int) -> bool:
        """Return whether the PDB's counts call for a new list of its pods."""
        name = budget.metadata.name
        known = self.under(name, selector)
        if known is not None and self._listings[name].counts == _counts(budget):
            return False
        return bool(known) or counted(budget) > members

    async def list(
        self, name: str, budget: Budget | None, selector: Selector, is_member: Callable[[Pod], bool]
    ) -> tuple[Pod, ...]:
        """List the pods that the selector matches, and keep and return the non-members."""
        path = PODS.path(self._namespace)
        pods = await self._kube.list_all(path, Pod, selector=selector.as_query())
        found = tuple(
            pod
            for pod in pods
            if not (is_member(pod) or pod.is_finished or names.ANCHOR in pod.metadata.labels)
        )
        self._listings[name] = _Listing(selector, budget and _counts(budget), found)
        return found

    def keep_only(self, budgets: Collection[str]) -> None:
        """Forget the lists of all PDBs but these."""
        self._listings = {name: each for name, each in self._listings.items() if name in budgets}


def counted(budget: Budget) -> int:
    """How many pods the PDB's status counts. Under maxUnavailable, it expects only owned ones."""
    return max(budget.status.expected_pods, budget.status.current_healthy)


def _counts(budget: Budget) -> object:
    meta, status = budget.metadata, budget.status
    return meta.uid, meta.generation, status.expected_pods, status.current_healthy
