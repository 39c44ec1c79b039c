"""Keeps one named object in memory, and writes it with a conflict check."""

import contextlib
from collections.abc import Awaitable
from typing import Any

import msgspec

from nodeevictor.kube.client import FIELD_MANAGER, Json, Kube
from nodeevictor.kube.errors import ConflictError, KubeError, NotFoundError
from nodeevictor.kube.resources import Resource
from nodeevictor.kube.topics import Topic
from nodeevictor.kube.watch import Watch


class Metadata(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The metadata of a `Document`."""

    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Json] = []
    finalizers: list[str] = []


class Document(msgspec.Struct, frozen=True, omit_defaults=True):
    """A Lease, a Secret or a webhook configuration, with enough fields to be written back."""

    metadata: Metadata
    spec: dict[str, Any] = {}
    type: str = ""
    data: dict[str, str] = {}
    webhooks: list[Json] = []


class ObjectWatch:
    """A cache of one named object, which needs permissions on that name alone.

    `value` shows this process's writes at once, and a watch that is behind never takes them back. A
    write that conflicts reads the object afresh, and then raises `ConflictError`.
    """

    def __init__(self, kube: Kube, resource: Resource, namespace: str, name: str, period: float):
        self.value: Document | None = None
        self.known = False  # until then, that `value` is None says nothing
        self.changed: Topic[[]] = Topic()
        self.resource, self.namespace, self.name = resource, namespace, name
        self.path = resource.path(namespace, name)
        self._kube = kube
        self._newest = 0
        self._watch = Watch(
            kube,
            resource.path(namespace),
            Document,
            fields=f"metadata.name={name}",
            period=period,
            on_change=self._watched,
            on_sync=self._listed,
        )

    @property
    def problem(self) -> str:
        """Why the object is not known yet, or an empty string."""
        return "" if self.known else f"{self.resource.plural}/{self.name}: {self._watch.problem}"

    @property
    def annotations(self) -> dict[str, str]:
        """The object's annotations, which are empty if it does not exist."""
        return self.value.metadata.annotations if self.value else {}

    def blank(self) -> Document:
        """Return an empty object of this name, from which to create it."""
        labels = {"app.kubernetes.io/managed-by": FIELD_MANAGER}
        return Document(Metadata(self.name, self.namespace, labels=labels))

    async def run(self) -> None:
        """Watch the object until cancelled."""
        await self._watch.run()

    async def refresh(self) -> None:
        """Read the object live, and keep the result unless `value` has changed meanwhile."""
        before = self.value
        live = await self._kube.find(self.path, Document, attempts=1)
        if self.value is before:
            # Taken even if older, since a restore of etcd turns versions back.
            self._newest = _version(live) if live else self._newest
            self._take(live)

    async def store(self, document: Document) -> None:
        """Create the object, or replace the version that `document` names, in one attempt."""
        exists = document.metadata.resource_version
        method, path = ("PUT", self.path) if exists else ("POST", self._watch.path)
        params = {"fieldManager": FIELD_MANAGER}

        async def write() -> Json:
            answer = await self._kube.call(method, path, body=document, params=params, attempts=1)
            return msgspec.json.decode(answer, type=Json)

        await self.adopt(write(), exists=bool(exists))

    async def adopt(self, write: Awaitable[Json], *, exists: bool) -> Document:
        """Await a write to the object, and cache and return its result."""
        try:
            written = msgspec.convert(await write, Document)
        except (ConflictError, NotFoundError) as error:
            if isinstance(error, NotFoundError) and not exists:
                raise  # it is the namespace that is missing
            with contextlib.suppress(KubeError):
                await self.refresh()
            raise ConflictError(409, "Conflict", error.message) from None
        self._offer(written)
        return written

    def _watched(self, old: Document | None, new: Document | None) -> None:
        if new:
            self._offer(new)
        elif old and self.value and self.value.metadata.uid == old.metadata.uid:
            self._take(None)

    def _listed(self) -> None:
        self._take(self.value)

    def _offer(self, document: Document) -> None:
        if _version(document) > self._newest:
            self._newest = _version(document)
            self._take(document)

    def _take(self, document: Document | None) -> None:
        self.value, self.known = document, True
        self.changed.publish()


def _version(document: Document) -> int:
    # The versions of one built-in resource are numbers that only grow.
    return int(document.metadata.resource_version)
