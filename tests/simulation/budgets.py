"""PodDisruptionBudgets, as Kubernetes counts them."""

import math

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.model.selectors import Selector
from tests.simulation.store import Query, Store

KIND = "poddisruptionbudgets"


def is_healthy(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return is_ready and "deletionTimestamp" not in pod["metadata"]


def refusal(store: Store, pod: Json) -> tuple[int, str] | None:
    meta = pod["metadata"]
    if "deletionTimestamp" in meta or pod.get("status", {}).get("phase") != "Running":
        return None
    covering = [
        budget
        for budget in store.all(KIND, meta["namespace"])
        if _selector(budget).matches(meta.get("labels", {}))
    ]
    if len(covering) > 1:
        return 500, "this pod has more than one PodDisruptionBudget"
    for budget in covering:
        _, healthy, wanted = _count(store, budget)
        if not is_healthy(pod) and (
            budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
            or healthy >= wanted > 0
        ):
            return None
        if healthy <= wanted:
            return 429, "Cannot evict pod as it would violate the pod's disruption budget."
    return None


def update_statuses(store: Store, namespace: str) -> None:
    for budget in store.all(KIND, namespace):
        expected, healthy, wanted = _count(store, budget)
        status = {
            "observedGeneration": budget["metadata"]["generation"],
            "expectedPods": expected,
            "currentHealthy": healthy,
            "disruptionsAllowed": max(0, healthy - wanted),
        }
        store.put(KIND, budget | {"status": status})


def _selector(budget: Json) -> Selector:
    return msgspec.convert(budget["spec"]["selector"], Selector)


def _count(store: Store, budget: Json) -> tuple[int, int, int]:
    """How many pods it expects, how many are healthy, and how many must be."""
    namespace, spec = budget["metadata"]["namespace"], budget["spec"]
    pods = [entry.body for entry in store.select("pods", Query(namespace, _selector(budget)))]
    healthy = sum(map(is_healthy, pods))
    if isinstance(spec.get("minAvailable"), int):
        return len(pods), healthy, spec["minAvailable"]
    owners = [*store.all("statefulsets", namespace), *store.all("deployments", namespace)]
    selector = _selector(budget)
    theirs = [o for o in owners if selector.matches(o["spec"]["template"]["metadata"]["labels"])]
    expected = sum(owner["spec"]["replicas"] for owner in theirs or owners) or len(pods)
    limit = spec.get("minAvailable", spec.get("maxUnavailable"))
    if isinstance(limit, str):
        limit = math.ceil(int(limit.removesuffix("%")) * expected / 100)
    return expected, healthy, limit if "minAvailable" in spec else max(0, expected - limit)
