"""Names the database that a workload is part of, so that policies which split it take turns."""

import math
from collections.abc import Collection
from typing import TypeVar

from nodeevictor.drivers.common.contract import DriverContext, Members
from nodeevictor.drivers.common.kinship import (
    SERVICES,
    Family,
    Part,
    Service,
    WorkloadImage,
    families,
)
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.resources import DEPLOYMENTS, STATEFUL_SETS
from nodeevictor.model.selectors import workload_of

T = TypeVar("T")
_KEPT_AT_REST, _KEPT_IN_A_DRAIN = 900.0, 15.0
_FORBIDDEN = 403


class DatabaseNamer:
    """The lookup of the name that all the workloads of one database share."""

    def __init__(self, context: DriverContext):
        self._context = context
        self._name = ""
        self._read_at = -math.inf

    async def name(self, members: Members) -> str:
        """Return the database's name, or an empty string for a workload with no data.

        While the workload has no pod, the last name is kept.
        """
        pods = [
            expected.pod for expected in members.by_id.values() if expected.pod and expected.volumes
        ]
        now = self._context.clock()
        age = now - self._read_at
        if pods and not 0 <= age < _KEPT_IN_A_DRAIN:
            nodes = {pod.spec.node_name for pod in pods}
            if not 0 <= age < _KEPT_AT_REST or self._is_any_marked(nodes):
                ours = {workload_of(pod.metadata) for pod in pods}
                found = (f for f in await self._families(ours) if ours.intersection(f.workloads))
                oldest = next((family.workloads[0] for family in found), "")
                self._name = oldest and f"{self._context.namespace}/{oldest}"
                self._read_at = now
        return self._name

    def _is_any_marked(self, names: Collection[str]) -> bool:
        marked = self._context.marked()
        return any(name in marked for name in names)

    async def _families(self, ours: Collection[str]) -> list[Family]:
        parts: list[Part] = []
        for kind, resource in (("StatefulSet", STATEFUL_SETS), ("Deployment", DEPLOYMENTS)):
            if any(each.startswith(f"{kind}/") for each in ours):
                path = resource.path(self._context.namespace)
                parts += (Part.of_workload(kind, w) for w in await self._list(path, WorkloadImage))
        path = SERVICES.path(self._context.namespace)
        return families(parts, await self._list(path, Service) if len(parts) > 1 else [])

    async def _list(self, path: str, shape: type[T]) -> list[T]:
        try:
            return await self._context.kube.list_all(path, shape, attempts=1)
        except ApiError as error:
            if error.code != _FORBIDDEN:
                raise
        return []  # a Role for the one workload. `doctor` still finds policies that split it
