"""The API server's storage: versioned objects, and the history that watches are fed from."""

import bisect
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.model.clock import Clock
from nodeevictor.model.selectors import Requirement, Selector
from nodeevictor.model.units import format_instant

_TERM = re.compile(r"(!?)([^\s,=]+)(?:=([^,]*)| (in|notin) \(([^)]*)\))?")


@dataclass(frozen=True, slots=True)
class Entry:
    """A version of an object. Nobody changes `body` in place."""

    body: Json
    encoded: bytes


@dataclass(frozen=True, slots=True)
class Change:
    version: int
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True, slots=True)
class Query:
    namespace: str = ""
    labels: Selector | None = None
    field: tuple[str, ...] = ()  # section, name and value

    def matches(self, body: Json) -> bool:
        meta, field = body["metadata"], self.field
        if self.namespace and meta.get("namespace") != self.namespace:
            return False
        if field and body[field[0]].get(field[1]) != field[2]:
            return False
        return self.labels is None or self.labels.matches(meta.get("labels", {}))

    def event(self, change: Change) -> bytes | None:
        """The line that a watch with this query gets."""
        old, new = (e if e and self.matches(e.body) else None for e in (change.old, change.new))
        if new:
            return b'{"type":"%s","object":%s}\n' % (b"MODIFIED" if old else b"ADDED", new.encoded)
        if old is None:
            return None
        last = merged(old.body, {"metadata": {"resourceVersion": str(change.version)}})
        return b'{"type":"DELETED","object":%s}\n' % msgspec.json.encode(last)


@functools.lru_cache(4096)
def parse_query(namespace: str, labels: str, fields: str) -> Query:
    terms = []
    for negated, key, value, operator, values in _TERM.findall(labels):
        if value or operator:
            kind = "NotIn" if operator == "notin" else "In"
            terms.append(Requirement(key, kind, tuple((value or values).split(","))))
        else:
            terms.append(Requirement(key, "DoesNotExist" if negated else "Exists"))
    path, _, wanted = fields.partition("=")
    field = (*path.split("."), wanted) if fields else ()
    return Query(namespace, Selector({}, tuple(terms)) if terms else None, field)


class Store:
    """Kinds are named by their plural."""

    def __init__(self, clock: Clock):
        self.version = 0
        self.followers: dict[str, list[Callable[[Change], None]]] = defaultdict(list)
        self._clock = clock
        self._entries: dict[str, dict[str, dict[str, Entry]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._history: dict[str, list[Change]] = defaultdict(list)
        self._uids = itertools.count(1)

    def entry(self, kind: str, namespace: str, name: str) -> Entry | None:
        return self._entries[kind][namespace].get(name)

    def get(self, kind: str, namespace: str, name: str) -> Json | None:
        entry = self._entries[kind][namespace].get(name)
        return entry.body if entry else None

    def select(self, kind: str, query: Query) -> Iterator[Entry]:
        spaces = self._entries[kind]
        for space in [spaces[query.namespace]] if query.namespace else list(spaces.values()):
            for _, entry in sorted(space.items()):
                if query.matches(entry.body):
                    yield entry

    def all(self, kind: str, namespace: str = "") -> list[Json]:
        return [entry.body for entry in self.select(kind, Query(namespace))]

    def since(self, kind: str, version: int) -> list[Change]:
        history = self._history[kind]
        return history[bisect.bisect_right(history, version, key=lambda each: each.version) :]

    def create(self, kind: str, namespace: str, body: Json) -> Json:
        given = {
            "namespace": namespace or None,
            "uid": f"uid-{next(self._uids)}",
            "generation": 1,
            "creationTimestamp": format_instant(self._clock()),
        }
        return self.put(kind, merged(body, {"metadata": given}))

    def patch(self, kind: str, namespace: str, name: str, changes: Json) -> None:
        if body := self.get(kind, namespace, name):
            self.put(kind, merged(body, changes))

    def put(self, kind: str, body: Json) -> Json:
        """A write that changes nothing keeps the version."""
        meta = body["metadata"]
        space = self._entries[kind][meta.get("namespace", "")]
        old = space.get(meta["name"])
        if old and old.body == body:
            return body
        self.version += 1
        meta = meta | {"resourceVersion": str(self.version)}
        if old and old.body.get("spec") != body.get("spec"):
            meta["generation"] += 1
        body = body | {"metadata": meta}
        space[meta["name"]] = new = Entry(body, msgspec.json.encode(body))
        self._publish(kind, Change(self.version, old, new))
        return body

    def remove(self, kind: str, namespace: str, name: str) -> None:
        if old := self._entries[kind][namespace].pop(name, None):
            self.version += 1
            self._publish(kind, Change(self.version, old, None))

    def _publish(self, kind: str, change: Change) -> None:
        self._history[kind].append(change)
        for follower in self.followers[kind]:
            follower(change)


def merged(base: Any, patch: Json) -> Json:
    """A JSON merge patch, which leaves `base` as it is."""
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result
