"""Kubernetes objects as the stand-ins see them, and the watches that they share."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec
import structlog

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import Resource
from nodeevictor.kube.watch import Watch

log = structlog.get_logger()

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
SERVICES = Resource("v1", "services")
_RETRY_DELAY = 0.3


class Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class Object(msgspec.Struct):
    """Any kind of object."""

    metadata: Metadata
    spec: Json = {}
    status: Json = {}

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def node_name(self) -> str:
        """Empty for a pod that is not scheduled."""
        return str(self.spec.get("nodeName", ""))

    def condition(self, kind: str) -> Json:
        return next((c for c in self.status.get("conditions") or () if c["type"] == kind), {})

    def has_condition(self, kind: str) -> bool:
        return self.condition(kind).get("status") == "True"

    @property
    def is_ready(self) -> bool:
        return self.has_condition("Ready")


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def path_of(body: Json) -> str:
    kind = body["kind"].lower()
    stem = kind[:-1] + "ie" if kind.endswith("y") else kind + "e" if kind.endswith("s") else kind
    resource = Resource(body["apiVersion"], stem + "s")
    return resource.path(body["metadata"].get("namespace"), body["metadata"]["name"])


def port_number(port: int | str, containers: Sequence[Json]) -> int | None:
    """A port may be given by the name that one of the containers has for it."""
    named = {p.get("name"): p["containerPort"] for c in containers for p in c.get("ports", ())}
    return port if isinstance(port, int) else named.get(port)


class View:
    """The cluster's nodes, pods, volumes and Services, a moment behind the API server."""

    def __init__(self, kube: Kube):
        self._listeners: list[asyncio.Event] = []
        kinds = (resources.NODES, resources.PODS, resources.CLAIMS, resources.VOLUMES, SERVICES)
        self.watches = [
            Watch(kube, kind.path(), Object, on_change=self._notify, on_sync=self._notify)
            for kind in kinds
        ]
        self.nodes, self.pods, self.claims, self.volumes, self.services = self.watches

    @property
    def synced(self) -> bool:
        return all(watch.synced for watch in self.watches)

    def addressed_pods(self, namespace: str, labels: Mapping[str, str]) -> dict[str, Object]:
        """Those with these labels that have an address, by name."""
        return {
            name: pod
            for (where, name), pod in sorted(self.pods.items.items())
            if where == namespace
            and labels.items() <= pod.metadata.labels.items()
            and "podIP" in pod.status
        }

    async def keep(self, reconcile: Callable[[], Awaitable[None]]) -> None:
        """Calls `reconcile` after every change and every second, until cancelled."""
        changed = asyncio.Event()
        self._listeners.append(changed)
        try:
            while True:
                changed.clear()
                try:
                    if self.synced:
                        await reconcile()
                except KubeError as error:
                    log.debug("stand-in will try again", error=str(error))
                    await asyncio.sleep(_RETRY_DELAY)
                    continue
                await wait_for_event(changed, 1)
        finally:
            self._listeners.remove(changed)

    def _notify(self, *_: Object | None) -> None:
        for listener in self._listeners:
            listener.set()


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
