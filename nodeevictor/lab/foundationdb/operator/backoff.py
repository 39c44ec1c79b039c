"""When the operator looks at a cluster again, after a pass that failed or asked for a delay."""

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.objects import View

_FIRST, _LONGEST = 0.005, 1000  # controller-runtime's defaults


class Backoff:
    """Of one cluster. An event cuts any sleep short, and only a pass with no error resets it."""

    def __init__(self, clock: Clock):
        self._clock = clock
        self._errors = 0
        self._since = self._seconds = 0.0
        self._seen: object = None

    def is_asleep(self, cluster: Json, view: View) -> bool:
        seen, self._seen = self._seen, _watched(cluster, view)
        return seen == self._seen and self._clock.age(self._since) < self._seconds

    def fail(self) -> None:
        self._since, self._seconds = self._clock.now(), min(_LONGEST, _FIRST * 2**self._errors)
        self._errors = min(self._errors + 1, 20)

    def succeed(self, *, delay: float = 0) -> None:
        self._since, self._seconds, self._errors = self._clock.now(), delay, 0


def _watched(cluster: Json, view: View) -> object:
    """The real one ignores every change but to a generation, a label or an annotation."""
    meta = cluster["metadata"]
    owned = {
        each.uid: (each.metadata.labels, each.metadata.annotations, each.is_terminating)
        for cache in (view.pods, view.claims)
        for each in cache.items.values()
        if each.metadata.namespace == meta["namespace"] and each.name.startswith(meta["name"])
    }
    return meta["generation"], meta.get("labels"), meta.get("annotations"), owned
