"""Takes the webhook's note of an allowed DELETE off a policy again."""

import contextlib
from collections.abc import Iterable

from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, NotFoundError
from nodeevictor.kube.resources import POLICIES
from nodeevictor.model import names
from nodeevictor.model.clock import Clock

_LANDS_WITHIN = 15.0  # after its admission, or else the DELETE has failed
_LOOK_EVERY = 0.25


class DeletionNoteController(Controller[str]):
    """Removes a policy's `deleting` annotation once the pod that it names is seen to stop.

    The webhook writes it before it lets a sound member go in mid-drain. Until it is removed, no
    other member is released or deleted. The key is the policy's.
    """

    failure_message = "note of a DELETE not removed"

    def __init__(self, kube: Kube, policies: PolicyRegistry, clock: Clock):
        super().__init__()
        self._kube = kube
        self._policies = policies
        self._clock = clock
        self._seen: dict[str, tuple[str, float]] = {}  # by policy: the note, and since when

    def start(self) -> Iterable[Unsubscribe]:
        """Look for notes after each plan."""
        return [self._policies.subscribe(self._queue_noted)]

    async def reconcile(self, key: str) -> float | None:
        """Remove one policy's note, if its DELETE has taken effect or cannot any more."""
        view, now = self._policies.view(key), self._clock()
        if view is None or not view.deleting:
            self._seen.pop(key, None)
            return None
        if self._seen.get(key, ("",))[0] != view.deleting:
            self._seen[key] = view.deleting, now
        running = (m for m in view.members.values() if not m.terminating)
        is_pending = view.not_synced or any(m.pod_uid == view.deleting for m in running)
        if not is_pending or now - self._seen[key][1] > _LANDS_WITHIN:
            meta = view.policy.metadata
            change = {
                "resourceVersion": meta.resource_version,
                "annotations": {names.DELETING: None},
            }
            with contextlib.suppress(ConflictError, NotFoundError):
                await self._kube.patch(
                    POLICIES.path(meta.namespace, meta.name), {"metadata": change}
                )
        return _LOOK_EVERY

    def _queue_noted(self) -> None:
        for view in self._policies.views():
            if view.deleting and view.key not in self._seen:
                self.queue.add(view.key)
