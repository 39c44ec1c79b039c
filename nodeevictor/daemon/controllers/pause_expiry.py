"""Ends each pause whose time has come, and removes the names that no annotation needs any more."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, NotFoundError
from nodeevictor.kube.objects import Named
from nodeevictor.kube.resources import BY_KIND
from nodeevictor.kube.watch import Watch
from nodeevictor.model import names
from nodeevictor.model.actions import Action, ActionReason
from nodeevictor.model.authors import RECORDS, present_authors
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.events import Events, ObjectReference

_LOOK_EVERY = 60.0  # a timer stands still while its machine is suspended
_AFTER_A_CONFLICT = 0.5


class PauseExpiryController(Controller[ObjectReference]):
    """Removes the annotations of a pause at its end.

    Nothing else compares a pause with a clock, so the replicas and the commands always agree on
    whether something is paused.
    """

    failure_message = "pause not ended"
    error_label = "action"

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        clock: Clock,
        events: Events,
        add_history: Callable[[Action, ObjectReference, Collection[str]], None],
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._clock = clock
        self._events = events
        self._add_history = add_history
        self._caches: dict[str, Watch[Any]] = {
            "Node": cluster.nodes,
            "DrainPolicy": cluster.policies,
            "Namespace": cluster.namespace,
            "NodeUpgrade": cluster.upgrades.watch,
        }

    def start(self) -> Iterable[Unsubscribe]:
        """Look at everything that can be paused, and again when it changes."""
        for kind, cache in self._caches.items():
            for each in cache.items.values():
                self._queue(kind, None, each)
        cluster = self._cluster
        return [
            cluster.changes.node.subscribe(partial(self._queue, "Node")),
            cluster.changes.policy.subscribe(partial(self._queue, "DrainPolicy")),
            cluster.changes.synced.subscribe(
                lambda: self._queue("Namespace", None, cluster.own_namespace)
            ),
            cluster.upgrades.changed.subscribe(
                lambda _, new: self._queue("NodeUpgrade", None, new.source if new else None)
            ),
        ]

    async def reconcile(self, key: ObjectReference) -> float | None:
        """Remove what is over from one object, and return the time until its pause ends."""
        found: Named | None = self._caches[key.kind].get(key.name, key.namespace)
        if found is None or found.metadata.uid != key.uid:
            return None
        pause = annotations_of(found)
        left = pause.pause_end - self._clock()
        ended = [names.PAUSED, names.PAUSE_REASON, names.PAUSED_BY] if left <= 0 else []
        if removed := [*ended, *_outdated_records(found)]:
            # With the version, a pause that someone has just extended is not removed.
            version = found.metadata.resource_version
            metadata = {"resourceVersion": version, "annotations": dict.fromkeys(removed)}
            path = BY_KIND[key.kind].path(key.namespace, key.name)
            try:
                await self._kube.patch(path, {"metadata": metadata})
            except NotFoundError:
                return None
            except ConflictError:
                return _AFTER_A_CONFLICT
        if ended:
            details = f"{pause.pause_details} has ended"
            action = Action(ActionReason.EXPIRED, names.PAUSED, "the pause of", details)
            self._events.emit(action.reason.value, action.sentence(f"{key.kind} {key.key}"), key)
            self._add_history(action, key, [key.name] if key.kind == "Node" else [])
        return None if ended or pause.paused_until is None else min(left, _LOOK_EVERY)

    def _queue(self, kind: str, _old: Named | None, new: Named | None) -> None:
        if new and new.metadata.annotations.keys() & {names.PAUSED, *RECORDS}:
            meta = new.metadata
            self.queue.add(ObjectReference(kind, meta.name, meta.uid, meta.namespace))


def _outdated_records(found: Named) -> Iterator[str]:
    annotations = found.metadata.annotations
    for record in RECORDS:
        if record in annotations and not present_authors(annotations, record, found.metadata.uid):
            yield record
