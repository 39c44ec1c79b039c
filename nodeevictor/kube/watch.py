"""Keeps a collection in memory by list and watch."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable
from typing import Generic, Protocol, TypeVar

import aiohttp
import msgspec
import structlog

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, ExpiredError, KubeError, refusal
from nodeevictor.kube.sharing import share

log = structlog.get_logger()
_LONGEST_BACKOFF = 5.0
_AFTER_EMPTY_STREAM = 0.2


class _Identity(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class _Object(Protocol):
    @property
    def metadata(self) -> _Identity: ...


T = TypeVar("T", bound=_Object)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Bookmark(msgspec.Struct):
    metadata: _Version


class _Failure(msgspec.Struct):
    code: int = 500


class Watch(Generic[T]):
    """A cache of one collection, keyed by (namespace, name), decoded into `shape`.

    `on_change(old, new)` is called for every difference, with None for the side that does not
    exist, and `on_sync()` whenever `synced` turns true. The server is asked to end each stream
    after `period` seconds; one that outlives that by a quarter has stalled, and is replaced.
    `condense` is the cache transform. Each list is made within `turn()`, which can limit how many
    run at once.
    """

    def __init__(
        self,
        kube: Kube,
        path: str,
        shape: type[T],
        *,
        selector: str = "",
        fields: str = "",
        period: float = 60,
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        on_sync: Callable[[], None] = lambda: None,
        condense: Callable[[T], T] = lambda item: item,
        turn: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext,
    ):
        self.items: dict[tuple[str, str], T] = {}
        self.synced = False
        self.has_listed = False  # until then, that an object is missing says nothing at all
        self.has_failed = False  # at least once
        self.problem = "not listed yet"
        self.path = path
        self._kube = kube
        self._shape = shape
        self._selector = selector
        self._fields = fields
        self._period = max(1, round(period))
        self._on_change = on_change
        self._on_sync = on_sync
        self._condense = condense
        self._turn = turn
        self._latest: T | None = None
        self._version = ""

    def get(self, name: str, namespace: str = "") -> T | None:
        """Return the cached object of this name."""
        return self.items.get((namespace, name))

    async def run(self) -> None:
        """List and watch until cancelled. After any failure, `synced` is false until a new list."""
        failures = 0
        while True:
            try:
                if not self._version:
                    await self._relist()
                before = self._version
                await self._follow()
                failures = 0
                if self._version == before:  # something may be closing each stream at once
                    await asyncio.sleep(_AFTER_EMPTY_STREAM)
            except (KubeError, msgspec.DecodeError) as error:
                is_news = str(error) != self.problem and not isinstance(error, ExpiredError)
                # A list is the one way to know that we have caught up with what we missed.
                self.synced, self._version, self.problem = False, "", str(error)
                self.has_failed = True
                report = log.warning if is_news else log.debug
                report("watch interrupted", path=self.path, error=str(error))
                failures += 1
                asked = error.retry_after if isinstance(error, ApiError) else None
                backoff = min(_LONGEST_BACKOFF, 0.1 * 2 ** min(failures, 10))
                await asyncio.sleep((asked or 0) + backoff * random.uniform(0.5, 1))

    async def _relist(self) -> None:
        async with self._turn():
            listed, version = await self._kube.list_with_version(
                self.path,
                self._shape,
                selector=self._selector,
                fields=self._fields,
                attempts=1,
                keep=self._shrunk,
            )
        present = {_key(item): item for item in listed}
        for key in self.items.keys() - present.keys():
            self._store(key, None)
        for key, item in present.items():
            self._store(key, item)
        self._version = version
        self.synced, self.has_listed, self.problem = True, True, ""
        self._on_sync()

    async def _follow(self) -> None:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._period),
            "labelSelector": self._selector,
            "fieldSelector": self._fields,
        }
        async with self._kube.stream(
            "GET", self.path, params=params, timeout=self._period * 1.25 + 1, is_watch=True
        ) as response:
            async for line in _lines(response):
                self._handle(_event(line))

    def _handle(self, event: _Event) -> None:
        if event.type == "BOOKMARK":
            bookmark = msgspec.json.decode(event.object, type=_Bookmark)
            self._version = bookmark.metadata.resource_version
            return
        item = msgspec.json.decode(event.object, type=self._shape)
        self._version = item.metadata.resource_version
        self._store(_key(item), None if event.type == "DELETED" else self._shrunk(item))

    def _shrunk(self, item: T) -> T:
        like = self.items.get(_key(item), self._latest)
        self._latest = share(self._condense(item), like)
        return self._latest

    def _store(self, key: tuple[str, str], new: T | None) -> None:
        old = self.items.get(key)
        if new is None:
            self.items.pop(key, None)
        else:
            self.items[key] = new
        if old != new:
            self._on_change(old, new)


async def first_change(
    kube: Kube, path: str, shape: type[T], *, fields: str, after: str, seconds: int
) -> T | None:
    """Return the first version of an object that is stored after the resource version `after`.

    Returns None if the object is deleted first, or does not change within `seconds`.
    """
    params = {
        "watch": "true",
        "resourceVersion": after,
        "timeoutSeconds": str(seconds),
        "fieldSelector": fields,
    }
    async with kube.stream(
        "GET", path, params=params, timeout=seconds * 1.25 + 1, is_watch=True
    ) as response:
        async for line in _lines(response):
            event = _event(line)
            if event.type == "DELETED":
                break
            if event.type != "BOOKMARK":
                return msgspec.json.decode(event.object, type=shape)
    return None


def _event(line: bytes) -> _Event:
    """Return one line of a watch, or raise the error that it carries."""
    event = msgspec.json.decode(line, type=_Event)
    if event.type == "ERROR":
        code = msgspec.json.decode(event.object, type=_Failure).code
        raise refusal(code, bytes(event.object))
    return event


def _key(item: _Object) -> tuple[str, str]:
    return item.metadata.namespace, item.metadata.name


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines as long as a large object.
    pending = b""
    async for chunk in response.content.iter_any():
        *complete, pending = (pending + chunk).split(b"\n")
        for line in complete:
            if line.strip():
                yield line
