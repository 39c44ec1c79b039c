"""Finds a workload's minimum scale: in the policy, a Knative Revision or an autoscaler."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.workload.objects import AUTOSCALERS, REVISIONS, Autoscaler, Revision
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Named

_MIN_SCALE = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_ROUTING_STATE = "serving.knative.dev/routingState"
_FORBIDDEN = 403


@dataclass(frozen=True, slots=True)
class Minimum:
    """The fewest replicas that must be Ready, and the object that says so."""

    count: int
    source: str


class MinimumFinder:
    """The lookup of a workload's minimum scale. A minimum that the policy states always wins."""

    def __init__(self, context: DriverContext, stated: int | None):
        self._kube = context.kube
        self._namespace = context.namespace
        self._stated = stated

    async def find(self, kind: str, workload: Named) -> Minimum | None:
        """Return the workload's minimum, or None if nothing sets one."""
        if self._stated is not None:
            return Minimum(self._stated, "the policy")
        owner = workload.metadata.controller
        if owner and owner.kind == "Revision":
            revision = await self._revision(owner.name)
            return of_revision(revision) if revision else None
        return of_autoscalers(await self._autoscalers(), kind, workload.metadata.name)

    async def _revision(self, name: str) -> Revision | None:
        try:
            path = REVISIONS.path(self._namespace, name)
            return await self._kube.find(path, Revision, attempts=1)
        except ApiError as error:
            if error.code != _FORBIDDEN:
                raise
        raise DriverError(
            f"the minimum scale of Revision {name} is unknown: grant the daemon get on "
            f"revisions.serving.knative.dev in {self._namespace}, or set workload.minimum"
        )

    async def _autoscalers(self) -> list[Autoscaler]:
        return await self._kube.list_all(AUTOSCALERS.path(self._namespace), Autoscaler, attempts=1)


def of_revision(revision: Revision) -> Minimum | None:
    """Return the minimum in a Knative Revision's annotations, if it applies."""
    meta = revision.metadata
    key = next((key for key in _MIN_SCALE if key in meta.annotations), None)
    # Knative ignores the minimum of a Revision that no route reaches.
    if key is None or meta.labels.get(_ROUTING_STATE) == "reserve":
        return None
    text = meta.annotations[key].removeprefix("+")
    if not (text.isascii() and text.isdecimal() and len(text) <= 10):
        raise DriverError(f"{key} of Revision {meta.name} is {text[:40]!r}, and not a count")
    return Minimum(int(text), f"Revision {meta.name}")


def of_autoscalers(autoscalers: Iterable[Autoscaler], kind: str, name: str) -> Minimum | None:
    """Return the highest `minReplicas` of the autoscalers that target this workload."""
    found = (
        Minimum(each.spec.min_replicas, f"HorizontalPodAutoscaler {each.metadata.name}")
        for each in autoscalers
        if (each.spec.scale_target_ref.kind, each.spec.scale_target_ref.name) == (kind, name)
    )
    return max(found, key=lambda each: each.count, default=None)
