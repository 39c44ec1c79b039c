"""Reads a workload. It has nothing to prepare and nothing to undo."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from nodeevictor.drivers.common.contract import (
    DriverContext,
    ExpectedMember,
    Members,
    MissingDatabaseError,
    check_size,
)
from nodeevictor.drivers.common.labelled import check_workloads, list_claims, nothing_picked, picked
from nodeevictor.drivers.workload.checks.runner import CheckRunner
from nodeevictor.drivers.workload.deployment import ResolvedDeployments
from nodeevictor.drivers.workload.leader_worker_set import NAME_LABEL, ResolvedLeaderWorkerSet
from nodeevictor.drivers.workload.leftovers import missing_members, stopped_members
from nodeevictor.drivers.workload.minimum import Minimum, MinimumFinder
from nodeevictor.drivers.workload.naming import DatabaseNamer
from nodeevictor.drivers.workload.objects import (
    LEADER_WORKER_SETS,
    Deployment,
    LeaderWorkerSet,
    StatefulSet,
)
from nodeevictor.drivers.workload.pods import ReadinessCutoff, expected_member
from nodeevictor.drivers.workload.selection import ResolvedSelection
from nodeevictor.drivers.workload.spec import WorkloadSpec
from nodeevictor.drivers.workload.stateful_set import ResolvedStatefulSet
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Named, Pod
from nodeevictor.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS, Resource
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import PodSelector, Selector
from nodeevictor.model.units import parse_duration

T = TypeVar("T")
ResolvedWorkload = (
    ResolvedStatefulSet | ResolvedDeployments | ResolvedLeaderWorkerSet | ResolvedSelection
)

_LONGEST_GENERATED_PREFIX = 58
_LONGEST_KNATIVE_PREFIX = 20  # the rest of a long name is replaced by a hash
_SERVICE_LABEL = "serving.knative.dev/service"


class WorkloadDriver:
    """The driver for a workload that is judged by its pods' readiness, and by any checks."""

    def __init__(self, spec: WorkloadSpec, context: DriverContext):
        self.traits = Traits(
            strategies=frozenset({Strategy.MAINTENANCE, Strategy.REBUILD}),
            sees_data=False,
            grouped=spec.kind == "LeaderWorkerSet",
            settle=0,  # its readiness probe and minReadySeconds say how long a pod needs
            drain_interval=1,
            rest_interval=60,
            max_reading_age=10 if spec.checks else 5,
            read_timeout=20,
        )
        self._spec = spec
        self._name = spec.name or ""
        self._context = context
        self._namer = DatabaseNamer(context)
        self._kube = context.kube
        self._namespace = context.namespace
        self._minimums = MinimumFinder(context, spec.minimum)
        self._checks = CheckRunner(spec.checks, context) if spec.checks else None
        self._resolved: ResolvedWorkload | None = None
        self.fallback_selectors = (self._pod_selector(),)

    async def resolve_selector(self) -> PodSelector:
        """Read the workload and its minimum scale, and return the selector of its pods."""
        kind, selector = self._spec.kind, None
        match kind:
            case "StatefulSet":
                stateful = await self._get(STATEFUL_SETS, StatefulSet)
                check_size(self._subject, stateful.spec.replicas)
                selector = stateful.spec.selector
                self._resolved = await self._resolve_set(stateful, self._minimums)
            case "Deployment":
                deployment = await self._get(DEPLOYMENTS, Deployment)
                check_size(self._subject, deployment.spec.replicas)
                selector = deployment.spec.selector
                self._resolved = await _survey_deployments({"": deployment}, self._minimums)
            case "LeaderWorkerSet":
                groups = await self._get(LEADER_WORKER_SETS, LeaderWorkerSet)
                group_size = groups.spec.leader_worker_template.size
                check_size(self._subject, max(1, groups.spec.replicas) * max(1, group_size))
                self._resolved = ResolvedLeaderWorkerSet(
                    groups, await self._minimums.find(kind, groups)
                )
            case "KnativeService":
                revisions = await self._list_revisions()
                check_workloads(list(revisions.values()))
                self._resolved = await _survey_deployments(revisions, self._minimums)
            case None:
                self._resolved = await self._resolve_selection(self.fallback_selectors[0])
        return self._pod_selector(selector)

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Return the members that the workload expects, or just its pods until it is read."""
        resolved = self._resolved
        if isinstance(resolved, ResolvedSelection):
            return resolved.members(pods, driver_state)
        if resolved:
            return resolved.members(pods)
        expected_members = {
            pod.metadata.name: expected_member(pod.metadata.name, pod) for pod in pods
        }
        return Members(expected_members, len(pods), driver_state)

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Return the observation that follows from the pods' readiness and the checks."""
        assert self._resolved is not None
        cutoff = ReadinessCutoff(taken_at, parse_duration(self._spec.broken_after))
        state = self._resolved.evaluate(members, moves, cutoff)
        observation = state.observation(taken_at, await self._namer.name(members))
        if self._checks is None:
            return observation
        verdict = await self._checks.run(state, members, moves)
        warnings = (*observation.warnings, *self._checks.warnings())
        return dataclasses.replace(verdict.added_to(observation), warnings=warnings)

    async def prepare(self, request: Prepare, members: Members) -> None:
        """Do nothing, because a workload needs no preparation."""

    async def finish(self, request: Finish, members: Members) -> None:
        """Do nothing, because `prepare` sets nothing."""

    @property
    def _subject(self) -> str:
        return f"{self._spec.kind} {self._name}"

    async def _list(self, resource: Resource, shape: type[T], selector: str = "") -> list[T]:
        path = resource.path(self._namespace)
        return await self._kube.list_all(path, shape, selector=selector, attempts=1)

    async def _get(self, resource: Resource, shape: type[T]) -> T:
        path = resource.path(self._namespace, self._name)
        if found := await self._kube.find(path, shape, attempts=1):
            return found
        names = []
        with contextlib.suppress(ApiError):  # the right to list them is only for this hint
            names = [each.metadata.name for each in await self._list(resource, Named)]
        raise MissingDatabaseError(f"{self._subject} does not exist{self._hint(names)}")

    async def _list_revisions(self) -> dict[str, Deployment]:
        label = f"{_SERVICE_LABEL}={self._name}"
        if found := await self._list(DEPLOYMENTS, Deployment, label):
            return {each.metadata.name: each for each in found}
        others = await self._list(DEPLOYMENTS, Named, _SERVICE_LABEL)
        hint = self._hint([each.metadata.labels[_SERVICE_LABEL] for each in others])
        raise MissingDatabaseError(f"no Deployment has the label {label}{hint}")

    def _hint(self, names: list[str]) -> str:
        return f"; the nearest is {nearest(self._name, names)}" if names else ""

    async def _resolve_set(self, found: StatefulSet, finder: MinimumFinder) -> ResolvedStatefulSet:
        claims = [] if found.spec.replicas else await list_claims(self._context)
        stopped = stopped_members(found, claims)
        return ResolvedStatefulSet(found, await finder.find("StatefulSet", found), stopped)

    async def _resolve_selection(self, pod_selector: PodSelector) -> ResolvedSelection:
        selector, spec = pod_selector.selector, self._spec
        assert selector is not None
        every_set = await self._list(STATEFUL_SETS, StatefulSet)
        every_deployment = await self._list(DEPLOYMENTS, Deployment)
        pods = list(filter(pod_selector.includes, await self._list(PODS, Pod, selector.as_query())))
        sets, deployments = picked(selector, every_set), picked(selector, every_deployment)
        if not (sets or deployments or pods):
            workloads = [*every_set, *every_deployment]
            raise await nothing_picked([selector], workloads, self._context)
        check_workloads([*sets, *deployments])
        # A minimum that the policy states is of the whole, and an autoscaler's is of its target.
        finder = self._minimums if spec.minimum is None else MinimumFinder(self._context, 0)
        by_name = {each.metadata.name: each for each in deployments}
        resolved = ResolvedSelection(
            sets=[await self._resolve_set(each, finder) for each in sets],
            deployments=await _survey_deployments(by_name, finder),
            size=spec.members,
            minimum=None if spec.minimum is None else Minimum(spec.minimum, "the policy"),
        )
        return dataclasses.replace(
            resolved, missing=await self._find_missing(resolved.others(pods))
        )

    async def _find_missing(self, pods: Sequence[Pod]) -> dict[str, ExpectedMember]:
        """Finds the members that had lost their pods before we first looked."""
        missing = missing_members(pods, await list_claims(self._context)) if pods else {}
        elsewhere = await self._list(PODS, Named) if missing else []
        names = {pod.metadata.name for pod in elsewhere}  # other databases', by the selector
        return {name: each for name, each in missing.items() if name not in names}

    def _pod_selector(self, selector: Selector | None = None) -> PodSelector:
        kind, name = self._spec.kind, self._name
        if self._spec.selector:
            return PodSelector(selector=self._spec.selector.as_selector())
        assert kind is not None
        prefix = f"{name}-"[:_LONGEST_GENERATED_PREFIX]
        # These two have many owners, whose names change, so only a label tells their pods.
        if kind == "LeaderWorkerSet":
            return PodSelector(selector=Selector({NAME_LABEL: name}), name_prefix=prefix)
        if kind == "KnativeService":
            prefix = prefix[:_LONGEST_KNATIVE_PREFIX]
            return PodSelector(selector=Selector({_SERVICE_LABEL: name}), name_prefix=prefix)
        return PodSelector(selector=selector, owner_kind=kind, owner_name=name, name_prefix=prefix)


async def _survey_deployments(
    deployments: Mapping[str, Deployment], finder: MinimumFinder
) -> ResolvedDeployments:
    minimums = {
        pool: await finder.find("Deployment", each)
        for pool, each in deployments.items()
        if each.spec.replicas  # a Service keeps many old Revisions, scaled to zero
    }
    return ResolvedDeployments(deployments, minimums)
