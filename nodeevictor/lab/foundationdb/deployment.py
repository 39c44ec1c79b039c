"""One database in the lab, on either back end: its FoundationDBClusters and their operator."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from typing import Protocol, Self

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.backend import Backend, Output
from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.layout import CLUSTERS, Layout, definition
from nodeevictor.lab.foundationdb.operator.admin import Status
from nodeevictor.lab.foundationdb.operator.loop import Operator
from nodeevictor.lab.foundationdb.operator.resource import Cluster, Group
from nodeevictor.lab.objects import Object, path_of
from nodeevictor.lab.tasks import cancel

SETTLE = 75


class AnyOperator(Protocol):
    """What the lab sees of an operator, whether real or a stand-in."""

    @property
    def clusters(self) -> Mapping[str, Cluster]: ...

    @property
    def status(self) -> Status:
        """The latest reading of the database."""

    @property
    def passes(self) -> int: ...

    @property
    def journal(self) -> Sequence[str]:
        """What it has done, in words."""

    async def run(self) -> None: ...


class BaseDeployment:
    """`async with` returns once it is healthy. Leaving stops the operator; the pods stay."""

    def __init__(
        self,
        lab: Lab,
        namespace: str,
        layouts: Sequence[Layout],
        backend: Backend,
        operator: AnyOperator,
        speed: float = 1,
    ):
        self.lab = lab
        self.namespace = namespace
        self.layouts = list(layouts)
        self.name = self.layouts[0].name
        self.operator = operator
        self.settle = f"{math.ceil(SETTLE / speed)}s"
        self._is_fast = speed > 1
        self._backend = backend
        self._image_name = f"lab/foundationdb-{namespace}-{self.name}"
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self.lab.kubelet.images[self._image_name] = self._backend
        try:
            for body in await self._install():
                await self.lab.kube.call(
                    "POST",
                    CLUSTERS.path(self.namespace),
                    body=body,
                    params={"fieldValidation": "Strict", "fieldManager": "lab"},
                )
            spawn = self.lab.background.spawn
            self._tasks.append(spawn(self.operator.run(), "FoundationDB operator"))
            await self._wait_until_formed()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel(*self._tasks)
        del self.lab.kubelet.images[self._image_name]

    async def _install(self) -> Sequence[Json]:
        """Installs what the operator needs, and returns the FoundationDBClusters to create."""
        await install_definition(self.lab)
        return [layout.manifest(self.namespace, self._image_name) for layout in self.layouts]

    async def _wait_until_formed(self) -> None:
        await self.wait_healthy()

    @property
    def labels(self) -> dict[str, str]:
        """Selects the pods of the first cluster."""
        return self.operator.clusters[self.name].selector

    def policy(self, cluster: str | None = None) -> Json:
        """The spec of a DrainPolicy, with `settle` scaled to the clock."""
        settle = {"settle": self.settle} if self._is_fast else {}
        return {"foundationdb": {"cluster": cluster or self.name}, **settle}

    def groups(self, process_class: str | None = None) -> dict[str, Group]:
        """What the operator last wrote of each group of every cluster, by ID."""
        return {
            group.id: group
            for cluster in self.operator.clusters.values()
            for group in cluster.groups
            if process_class in (None, group.process_class)
        }

    def pod_of(self, group_id: str) -> Object | None:
        for cluster in self.operator.clusters.values():
            for group in cluster.groups:
                if group.id == group_id:
                    return self.lab.view.pods.get(cluster.pod_name(group), self.namespace)
        return None

    def node_of(self, group_id: str) -> str:
        """Empty while it has no scheduled pod."""
        pod = self.pod_of(group_id)
        return pod.node_name if pod else ""

    def groups_on(self, node: str) -> list[str]:
        return [group for group in self.groups() if self.node_of(group) == node]

    async def resource(self, cluster: str | None = None) -> Json:
        """A live read of the FoundationDBCluster."""
        return await self.lab.kube.get(CLUSTERS.path(self.namespace, cluster or self.name), Json)

    async def patch_spec(self, spec: Json) -> None:
        await self.lab.kube.patch(CLUSTERS.path(self.namespace, self.name), {"spec": spec})

    async def fdbcli(self, commands: str, timeout: float = 10) -> Output:
        """As an administrator would, from outside the pods."""
        return await self._backend.fdbcli(commands, timeout)

    async def wait_passes(self, count: int = 2) -> None:
        """Waits until the operator has had `count` whole chances to act."""
        target = self.operator.passes + count + 1
        await self.lab.until(lambda: self.operator.passes >= target, "the operator has run")

    async def wait_healthy(self, timeout: float = 180) -> None:
        await self.wait_passes(1)
        await self.lab.until(self.is_healthy, f"{self.name} is healthy", timeout)

    def is_healthy(self) -> bool:
        """By the operator's last reading: every group reports, and no removal is under way."""
        status, clusters = self.operator.status, self.operator.clusters.values()
        return (
            status.is_healthy
            and status.recovery["name"] == "fully_recovered"
            and all(status.has_fault_tolerance(cluster.mode) for cluster in clusters)
            and all(self._is_at_rest(c, group) for c in clusters for group in c.groups)
        )

    def _is_at_rest(self, cluster: Cluster, group: Group) -> bool:
        pod, processes = self.pod_of(group.id), self.operator.status.reporting[group.id]
        if group.is_marked:
            return group.is_excluded and not pod
        serving = [
            process
            for process in processes
            if group.process_class != "storage"
            or any("stored_bytes" in r for r in process["roles"])
        ]
        return (
            len(serving) == cluster.servers_per_pod(group.process_class)
            and bool(pod and pod.is_ready)
            and cluster.status.get("health", {}).get("available", False)
            and not group.since("MissingProcesses")
        )


class Deployment(BaseDeployment):
    """A database under the stand-in operator."""

    operator: Operator

    def __init__(
        self, lab: Lab, namespace: str, layouts: Sequence[Layout], backend: Backend, clock: Clock
    ):
        layouts = layouts or [Layout()]
        operator = Operator(lab, namespace, [x.name for x in layouts], backend, clock)
        super().__init__(lab, namespace, layouts, backend, operator, clock.speed)


async def install_definition(lab: Lab) -> None:
    """Leaves alone a CRD that is there already, such as the operator's own."""
    body = definition()
    if not await lab.kube.find(path_of(body), Object):
        await lab.apply(body)

    async def is_served() -> bool:
        try:
            await lab.kube.list_all(CLUSTERS.path(), Object)
        except NotFoundError:
            return False
        return True

    await lab.until(is_served, "FoundationDBClusters are served")
