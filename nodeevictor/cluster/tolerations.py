"""Finds the drainers' taints that a pod tolerates."""

from nodeevictor.kube.objects import PodSpec, Taint
from nodeevictor.model.drainers import Drainer


def tolerated_mark(pod: PodSpec, row: Drainer) -> str:
    """Return the key of a taint that the drainer puts on nodes and the pod tolerates, or ""."""
    taints = (
        Taint(key=sign.taint, effect="NoSchedule", value=sign.value.strip("*"))
        for sign in row.marks
        if sign.taint
    )
    return next((taint.key for taint in taints if pod.tolerates(taint)), "")
