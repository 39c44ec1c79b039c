"""The API server's verbs: conflicts, preconditions, finalizers, and the Eviction API."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.model.clock import Clock
from nodeevictor.model.units import format_instant
from tests.simulation import budgets
from tests.simulation.loop import Process
from tests.simulation.store import Store, merged, parse_query

Reply = tuple[int, bytes]
_KEPT_BY_THE_SERVER = (
    *("namespace", "uid", "resourceVersion", "generation"),
    *("creationTimestamp", "deletionTimestamp"),
)


@dataclass(frozen=True, slots=True)
class Caller:
    user: str
    sent_at: float = 0
    daemon: Process | None = None


@dataclass(frozen=True, slots=True)
class Target:
    kind: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""


@functools.lru_cache(8192)
def parse_path(path: str) -> Target:
    parts = [unquote(part) for part in path.split("/")[3 if path.startswith("/api/") else 4 :]]
    if parts[0] == "namespaces" and len(parts) > 2:
        return Target(parts[2], parts[1], *parts[3:])
    return Target(parts[0], "", *parts[1:])


def refuse(code: int, message: str) -> Reply:
    return code, msgspec.json.encode({"message": message})


class Api:
    """The listeners are called before the change that they are told of."""

    def __init__(self, store: Store, clock: Clock):
        self.store = store
        self.admit: Callable[[Caller, Target, Json], Awaitable[Reply | None]]
        self.admit_deletion: Callable[[Caller, Target, Json, Json], Awaitable[Reply | None]]
        self.on_write: list[Callable[[Caller, Target, Json | None, Json | None], None]] = []
        self.on_event: Callable[[Json], None] = lambda event: None
        self._clock = clock

    def read(self, target: Target, params: Mapping[str, str]) -> Reply:
        if target.name:
            entry = self.store.entry(target.kind, target.namespace, target.name)
            return (200, entry.encoded) if entry else refuse(404, f"{target.name} not found")
        selectors = params.get("labelSelector", ""), params.get("fieldSelector", "")
        found = self.store.select(target.kind, parse_query(target.namespace, *selectors))
        items = b",".join([entry.encoded for entry in found])
        return 200, b'{"metadata":{"resourceVersion":"%d"},"items":[%s]}' % (
            self.store.version,
            items,
        )

    def write(self, caller: Caller, method: str, target: Target, body: Json, form: str) -> Reply:
        if target.kind == "events":
            self.on_event(body)
            return 201, b"{}"
        name = target.name or body["metadata"]["name"]
        old = self.store.get(target.kind, target.namespace, name)
        if old is None and (method == "POST" or "apply" in form):
            self._tell(caller, target, None, body)
            created = self.store.create(target.kind, target.namespace, body)
            self._collect_garbage(target.namespace)  # its owner may have gone while it travelled
            return 201, msgspec.json.encode(created)
        if old is None:
            return refuse(404, f"{name} not found")
        if method == "POST":
            return refuse(409, f"{name} already exists")
        if method == "DELETE":
            return self.delete(caller, target, body or {})
        if "json-patch" in form:  # only the FoundationDB operator's, which sets the whole status
            body = {"metadata": {}, "status": msgspec.convert(body, list[Json])[0]["value"]}
        if conflict := _conflict(old, body.get("metadata", {})):
            return conflict
        new = merged(old, body) if "merge" in form else _replaced(old, body, target)
        self._tell(caller, target, old, new)
        new = self.store.put(target.kind, new)
        if _is_due_to_go(target, new):
            self._remove(target, new)
        return 200, msgspec.json.encode(new)

    def delete(self, caller: Caller, target: Target, options: Json) -> Reply:
        old = self.store.get(target.kind, target.namespace, target.name)
        if old is None:
            return refuse(404, f"{target.name} not found")
        if conflict := _conflict(old, options.get("preconditions", {})):
            return conflict
        meta = old["metadata"]
        if "deletionTimestamp" not in meta:
            self._tell(caller, target, old, None)
        is_graceful = target.kind == "pods" and options.get("gracePeriodSeconds") != 0
        if (
            (is_graceful and "nodeName" in old["spec"])
            or meta.get("finalizers")
            or target.kind == "persistentvolumeclaims"  # protected until no pod uses it
        ):
            stamp = meta.get("deletionTimestamp") or format_instant(self._clock())
            self.store.put(target.kind, merged(old, {"metadata": {"deletionTimestamp": stamp}}))
        else:
            self._remove(target, old)
        return 200, b"{}"

    async def delete_if_admitted(self, caller: Caller, target: Target, options: Json) -> Reply:
        """A DELETE as a client sends it. `delete` itself is past the webhook."""
        old = self.store.get(target.kind, target.namespace, target.name)
        if old and target.kind in ("pods", "persistentvolumeclaims", "nodes"):
            if conflict := _conflict(old, options.get("preconditions", {})):
                return conflict
            if denial := await self.admit_deletion(caller, target, old, options):
                return denial
            options = {"preconditions": {"uid": old["metadata"]["uid"]}} | options
        return self.delete(caller, target, options)

    async def evict(self, caller: Caller, target: Target, eviction: Json) -> Reply:
        """Admission comes first, so the pod may have changed by the time that it is looked up."""
        if denial := await self.admit(caller, target, eviction):
            return denial
        pod = self.store.get("pods", target.namespace, target.name)
        if pod and (refusal := budgets.refusal(self.store, pod)):
            return refuse(*refusal)
        return self.delete(caller, target, eviction.get("deleteOptions", {}))

    def _tell(self, caller: Caller, target: Target, old: Json | None, new: Json | None) -> None:
        for listener in self.on_write:
            listener(caller, target, old, new)

    def _remove(self, target: Target, body: Json) -> None:
        self.store.remove(target.kind, target.namespace, body["metadata"]["name"])
        if target.kind == "drainpolicies":
            self._collect_garbage(target.namespace)

    def _collect_garbage(self, namespace: str) -> None:
        policies = {each["metadata"]["uid"] for each in self.store.all("drainpolicies", namespace)}
        for kind in ("pods", budgets.KIND) if namespace else ():
            for each in self.store.all(kind, namespace):
                owners = each["metadata"].get("ownerReferences", ())
                if any(o["kind"] == "DrainPolicy" and o["uid"] not in policies for o in owners):
                    self.store.remove(kind, namespace, each["metadata"]["name"])


def _conflict(old: Json, expected: Json) -> Reply | None:
    for key in ("uid", "resourceVersion"):
        if expected.get(key) and expected[key] != old["metadata"][key]:
            return refuse(409, f"the {key} of {old['metadata']['name']} has changed")
    return None


def _replaced(old: Json, body: Json, target: Target) -> Json:
    if target.subresource:
        return old | {"status": body["status"]}
    meta = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    meta |= {key: old["metadata"][key] for key in _KEPT_BY_THE_SERVER if key in old["metadata"]}
    return body | {"metadata": meta}


def _is_due_to_go(target: Target, body: Json) -> bool:
    meta = body["metadata"]
    is_free = "deletionTimestamp" in meta and not meta.get("finalizers")
    return is_free and target.kind in ("drainpolicies", "nodeupgrades")
