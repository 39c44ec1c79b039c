"""What drainers ask about a pod."""

import math
from collections.abc import Sequence

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Budget
from nodeevictor.lab.objects import Metadata, Object
from nodeevictor.model.units import parse_instant


class OwnedMetadata(Metadata):
    owner_references: list[Json] = []


class Pod(Object):
    metadata: OwnedMetadata

    @property
    def belongs_to_its_node(self) -> bool:
        """A DaemonSet's pod or a static one, which every drainer leaves."""
        return any(o["kind"] in ("DaemonSet", "Node") for o in self.metadata.owner_references)

    @property
    def is_finished(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def grace_period(self) -> int:
        return int(self.spec["terminationGracePeriodSeconds"])

    @property
    def due_to_stop(self) -> float:
        """The Unix time at which its grace period ends, which is never if it is not terminating."""
        stamp = self.metadata.deletion_timestamp
        return parse_instant(stamp) if stamp else math.inf

    def tolerates(self, taint: Json) -> bool:
        return any(_covers(each, taint) for each in self.spec.get("tolerations", ()))

    def budgets_among(self, budgets: Sequence[Budget]) -> list[Budget]:
        return [
            budget
            for budget in budgets
            if budget.metadata.namespace == self.namespace
            and budget.spec.selector is not None
            and budget.spec.selector.matches(self.metadata.labels)
        ]


def zero_budget(pod: Pod, budgets: Sequence[Budget]) -> str | None:
    """Why an autoscaler will not start on the pod's node, if a budget is the reason."""
    for budget in pod.budgets_among(budgets):
        if budget.status.disruptions_allowed < 1:
            return f"the budget {budget.metadata.name} allows no disruption of {pod.name}"
    return None


def _covers(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )
