"""How a driver finds its databases for `init` and `doctor`. Pure: the commands do the listing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nodeevictor.drivers.common import volumes
from nodeevictor.drivers.common.kinship import Family, Part, Service, families
from nodeevictor.drivers.common.volumes import Layout, Use
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import Resource
from nodeevictor.kube.workloads import Workload
from nodeevictor.model.selectors import PodSelector, Selector, workload_of

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Candidate:
    """A database that was found, with the spec of the policy that would guard it."""

    name: str
    title: str
    spec: dict[str, Any]  # empty if no policy could select its pods
    pods: Sequence[Pod]
    ties: tuple[str, ...] = ()  # what its workloads share, if it has several
    is_declared: bool = False  # a custom resource says that it exists, even while it has no pods


@dataclass(slots=True)
class Namespace:
    """The objects of one namespace, among which the drivers look for databases."""

    name: str
    pods: list[Pod] = field(default_factory=list)  # without the pods of Jobs
    workloads: dict[str, Workload] = field(default_factory=dict)  # by `Kind/name`
    parts: dict[str, Part] = field(default_factory=dict)  # the same workloads, for `families`
    services: list[Service] = field(default_factory=list)
    programs: dict[str, str] = field(default_factory=dict)  # by pod: its first image's name
    leaders: set[str] = field(default_factory=set)  # the pods that a policy reports as leaders
    extras: list[object] = field(default_factory=list)  # from every driver's `Discovery.lists`

    def listed(self, shape: type[T]) -> list[T]:
        """Return the objects that a driver's `Discovery.lists` asked for in this shape."""
        return [each for each in self.extras if isinstance(each, shape)]

    def picked(self, *selectors: PodSelector | Selector) -> list[Pod]:
        """Return the pods that any of the selectors picks."""
        tests = [s if isinstance(s, PodSelector) else PodSelector(selector=s) for s in selectors]
        return [pod for pod in self.pods if any(each.includes(pod) for each in tests)]


@dataclass(frozen=True, slots=True)
class Owners:
    """The workloads of a pod's namespace, whose templates show what a webhook added to the pod."""

    stateful_sets: Sequence[Workload]
    deployments: Sequence[Workload]


# Takes a pod, the driver's section of a policy, and the workloads that may own the pod.
VolumeUses = Callable[[Pod, Mapping[str, Any], Owners], list[Use]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Discovery:
    """What `init` and `doctor` need in order to find one kind of database and describe it."""

    find: Callable[[Namespace], Iterable[Candidate]] = lambda _: ()
    # In place of `find`, for the driver that takes the pods with data which no other recognises.
    find_among_rest: Callable[[Sequence[Pod], Namespace], Iterable[Candidate]] | None = None
    # More objects to list for `find`, each with the type to decode it into.
    lists: tuple[tuple[Resource, type[Any]], ...] = ()
    volume_uses: VolumeUses  # which of a pod's volumes hold data, as the driver itself would judge
    pins_host_paths: bool = False  # its operator keeps each member on the node with its host path
    replaces_wide_policies: bool = False  # a policy that covers several databases releases nothing
    secret_advice: str = ""  # a comment that `init` prints above a commented-out `secret`


def uses_by_layout(layout: Layout) -> VolumeUses:
    """Return the `volume_uses` of a database that keeps its files where the layout says."""

    def uses(pod: Pod, _: Mapping[str, Any], owners: Owners) -> list[Use]:
        template = next(filter(None, (s.template_of(pod) for s in owners.stateful_sets)), None)
        return volumes.uses(pod.spec, layout, template)

    return uses


def group_by_family(pods: Sequence[Pod], here: Namespace) -> list[tuple[Family, list[Pod]]]:
    """Group pods into databases, by the Services and owners that their workloads share."""
    by_workload = defaultdict(list)
    parts = []
    for pod in pods:
        workload = workload_of(pod.metadata)
        if workload not in here.parts:
            parts.append(Part.of_pod(pod.metadata, here.programs.get(pod.metadata.name, "")))
        elif workload not in by_workload:
            parts.append(here.parts[workload])
        by_workload[workload].append(pod)
    return [
        (family, [pod for workload in family.workloads for pod in by_workload[workload]])
        for family in families(parts, here.services)
    ]
