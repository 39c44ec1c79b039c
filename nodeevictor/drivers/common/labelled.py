"""Finds a database whose pods are picked by labels, in one of several conventions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from nodeevictor.drivers.common.contract import (
    DriverContext,
    DriverError,
    MissingDatabaseError,
    check_size,
)
from nodeevictor.drivers.common.membership import StoppedSet, members_with_claims
from nodeevictor.kube.objects import Claim, Named
from nodeevictor.kube.resources import CLAIMS, PODS, STATEFUL_SETS
from nodeevictor.kube.workloads import Workload
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import PodSelector, Selector, is_a_jobs
from nodeevictor.model.units import format_names

W = TypeVar("W", bound=Workload)


class LabelledPods:
    """The pods of a database that labels select, by the first of `selectors` that matches anything.

    A StatefulSet that is scaled to zero still matches, so that its disks stay held.
    """

    def __init__(self, selectors: Sequence[Selector], context: DriverContext):
        self.fallback_selectors = tuple(PodSelector(selector=selector) for selector in selectors)
        self.sets: list[Workload] = []
        self._selectors = selectors
        self._chosen: Selector | None = None
        self._context = context
        self._kube = context.kube
        self._namespace = context.namespace

    async def resolve_selector(self) -> PodSelector:
        """List the StatefulSets, and return the selector that matches the database."""
        path = STATEFUL_SETS.path(self._namespace)
        sets = await self._kube.list_all(path, Workload, attempts=1)
        # An operator's upgrade may relabel its StatefulSets.
        in_order = (self._chosen, *self._selectors) if self._chosen else self._selectors
        selector = next((each for each in in_order if picked(each, sets)), None)
        selector = selector or await self._find_by_pods(in_order)
        if selector is None:
            self.sets = []
            raise await nothing_picked(self._selectors, sets, self._context)
        ours = picked(selector, sets)
        check_workloads(ours)
        if ours and not any(each.spec.replicas for each in ours):
            claims = await list_claims(self._context)
            ours = [
                StoppedSet(
                    metadata=s.metadata, spec=s.spec, scaled_down=(*members_with_claims(s, claims),)
                )
                for s in ours
            ]
        self._chosen, self.sets = selector, ours
        others = {each.metadata.name for other in self._selectors for each in picked(other, sets)}
        if others := others - {each.metadata.name for each in self.sets}:
            raise DriverError(
                f"the StatefulSet {format_names(others)} belongs to another operator's cluster "
                "of the same name: select one with matchLabels"
            )
        return PodSelector(selector=selector)

    async def _find_by_pods(self, selectors: Sequence[Selector]) -> Selector | None:
        path = PODS.path(self._namespace)
        for selector in selectors:
            pods = await self._kube.list_all(path, Named, selector=selector.as_query(), attempts=1)
            if not all(is_a_jobs(pod.metadata) for pod in pods):
                return selector
        return None


async def list_claims(context: DriverContext) -> list[str]:
    """The names of the namespace's claims, without those that are being deleted."""
    claims = await context.kube.list_all(CLAIMS.path(context.namespace), Claim, attempts=1)
    return [each.metadata.name for each in claims if not each.metadata.deletion_timestamp]


def check_workloads(workloads: Sequence[Workload]) -> None:
    """Raise `DriverError` if these workloads together ask for too many pods."""
    subject = f"the database of {format_names(each.metadata.name for each in workloads)}"
    check_size(subject, sum(each.spec.replicas for each in workloads))


async def nothing_picked(
    selectors: Sequence[Selector], workloads: Sequence[Workload], context: DriverContext
) -> MissingDatabaseError:
    """The error for selectors that pick no pod and no workload, with the nearest label in use."""
    pods = await context.kube.list_all(PODS.path(context.namespace), Named, attempts=1)
    in_use = [pod.metadata.labels for pod in pods]
    in_use += (each.spec.template.metadata.labels for each in workloads)
    wanted = " or ".join(_describe(selector) for selector in selectors)
    label = _nearest_label(selectors, in_use)
    hint = f"; the nearest is {label}" if label else ""
    return MissingDatabaseError(f"no pod has {wanted}{hint}")


def _describe(selector: Selector) -> str:
    return Selector(selector.match_labels).as_query() or selector.as_query()


def _nearest_label(selectors: Sequence[Selector], in_use: Iterable[Mapping[str, str]]) -> str:
    known = {pair for labels in in_use for pair in labels.items()}
    wanted = [pair for selector in selectors for pair in selector.match_labels.items()]
    wanted += ((r.key, v) for s in selectors for r in s.match_expressions for v in r.values)
    unknown = [pair for pair in wanted if pair not in known]
    for key, value in unknown:
        if values := sorted(theirs for same, theirs in known if same == key):
            return f"{key}={nearest(value, values)}"
    labels = sorted(map("=".join, known))
    return nearest("=".join(unknown[-1]), labels) if unknown and labels else ""


def picked(selector: Selector, workloads: Sequence[W]) -> list[W]:
    """Return the workloads whose pods the selector would match."""
    return [each for each in workloads if selector.matches(each.spec.template.metadata.labels)]
