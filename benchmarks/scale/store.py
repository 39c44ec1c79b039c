"""The stand-in's objects, kept encoded, and the changes that its watches follow."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import msgspec

from benchmarks.scale import objects
from benchmarks.scale.objects import Json

MEMBERS_OF_A_POLICY = 50
POLICIES_IN_A_NAMESPACE = 2
NODES_FOR_A_POLICY = 25
UNGUARDED_FOR_A_POLICY = 500


@dataclass(slots=True)
class Entry:
    namespace: str
    name: str
    labels: Mapping[str, str]
    encode: Callable[[], bytes]
    is_unguarded: bool = False
    node: str = ""  # a pod's


@dataclass(frozen=True, slots=True)
class Query:
    """Equality and existence, which are all that the daemon asks of these objects."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""

    def matches(self, entry: Entry) -> bool:
        if self.namespace not in ("", entry.namespace):
            return False
        own = (f"metadata.name={entry.name}", f"spec.nodeName={entry.node}", "spec.nodeName!=")
        if self.fields and self.fields not in own:
            return False
        for term in filter(None, self.labels.split(",")):
            key, equals, value = term.partition("=")
            if key not in entry.labels or (equals and entry.labels[key] != value):
                return False
        return True


@dataclass(slots=True)
class Collection:
    by_namespace: dict[str, dict[str, Entry]] = field(default_factory=lambda: defaultdict(dict))
    history: list[tuple[int, Entry]] = field(default_factory=list)
    watchers: dict[asyncio.Queue[Entry], Query] = field(default_factory=dict)
    found: dict[Query, list[Entry]] = field(default_factory=dict)

    def find(self, query: Query) -> list[Entry]:
        if query not in self.found:
            spaces = [query.namespace] if query.namespace else list(self.by_namespace)
            entries = (each for space in spaces for each in self.by_namespace[space].values())
            self.found[query] = list(filter(query.matches, entries))
        return self.found[query]


class Store:
    def __init__(self, policies: int):
        self.version = 100_000_000
        self.nodes = policies * NODES_FOR_A_POLICY
        self.collections: dict[str, Collection] = defaultdict(Collection)
        for plural, content in _cluster(policies, self.nodes):
            self._keep(plural, self._next_version(content))
        for policy in range(policies):
            namespace, labels = _namespace(policy), objects.selector(f"web-{policy}")
            for n in range(UNGUARDED_FOR_A_POLICY):
                place = (policy * UNGUARDED_FOR_A_POLICY + n) % self.nodes
                encode = partial(_unguarded_pod, namespace, f"web-{policy}", n, place)
                name, node = f"web-{policy}-{n}", objects.node_name(place)
                self._keep("pods", Entry(namespace, name, labels, encode, True, node))

    def get(self, plural: str, namespace: str, name: str) -> Json | None:
        entry = self.collections[plural].by_namespace[namespace].get(name)
        return msgspec.json.decode(entry.encode(), type=Json) if entry else None

    def put(self, plural: str, content: Json) -> Entry:
        entry, collection = self._next_version(content), self.collections[plural]
        self._keep(plural, entry)
        collection.history.append((self.version, entry))
        for queue, query in collection.watchers.items():
            if query.matches(entry):
                queue.put_nowait(entry)
        return entry

    def _next_version(self, content: Json) -> Entry:
        self.version += 1
        content["metadata"]["resourceVersion"] = str(self.version)
        return _entry(content)

    def _keep(self, plural: str, entry: Entry) -> None:
        self.collections[plural].by_namespace[entry.namespace][entry.name] = entry
        self.collections[plural].found.clear()


def _entry(content: Json) -> Entry:
    meta, encoded = content["metadata"], msgspec.json.encode(content)
    place, node = (meta.get("namespace", ""), meta["name"]), content.get("spec", {}).get("nodeName")
    return Entry(*place, meta.get("labels", {}), lambda: encoded, node=node or "")


def _unguarded_pod(namespace: str, app: str, ordinal: int, node: int) -> bytes:
    """A copy of the first under another name, since building so many would take minutes."""
    encoded, uid = _first_pod(namespace, app)
    encoded = encoded.replace(f'"{app}-0"'.encode(), f'"{app}-{ordinal}"'.encode())
    encoded = encoded.replace(uid.encode(), f"{uid[:-8]}{ordinal:08}".encode())
    return encoded.replace(objects.node_name(0).encode(), objects.node_name(node).encode())


@cache
def _first_pod(namespace: str, app: str) -> tuple[bytes, str]:
    pod = objects.pod(namespace, app, 0, 0)
    return msgspec.json.encode(pod), pod["metadata"]["uid"]


def _namespace(policy: int) -> str:
    return f"team-{policy // POLICIES_IN_A_NAMESPACE}"


def _cluster(policies: int, nodes: int) -> Iterator[tuple[str, Json]]:
    yield "namespaces", objects.namespace("nodeevictor-system")
    yield "storageclasses", objects.storage_class()
    for number in range(nodes):
        yield "nodes", objects.node(number)
    for policy in range(policies):
        namespace, app = _namespace(policy), f"store-{policy}"
        yield "drainpolicies", objects.policy(namespace, app)
        yield "statefulsets", objects.stateful_set(namespace, app, MEMBERS_OF_A_POLICY)
        yield "services", objects.service(namespace, app)
        yield "poddisruptionbudgets", objects.budget(namespace, app)
        for ordinal in range(MEMBERS_OF_A_POLICY):
            place = namespace, app, ordinal, (policy * MEMBERS_OF_A_POLICY + ordinal) % nodes
            claim, volume = objects.claim_and_volume(*place)
            yield "pods", objects.pod(*place)
            yield "persistentvolumeclaims", claim
            yield "persistentvolumes", volume
