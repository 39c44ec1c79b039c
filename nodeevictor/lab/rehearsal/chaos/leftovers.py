"""What the daemon has set in a rehearsal, and not taken back."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import BUDGETS, NODES, PODS, POLICIES
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.objects import Object
from nodeevictor.model import names


async def budget_specs(lab: Lab, namespace: str) -> dict[str, Json]:
    return {e.name: e.spec for e in await lab.kube.list_all(BUDGETS.path(namespace), Object)}


async def leftovers(lab: Lab, namespace: str, budgets: dict[str, Json]) -> list[str]:
    """`budgets` are the specs from before the first drain."""
    found = [] if await budget_specs(lab, namespace) == budgets else ["a changed budget"]
    for path in (*(kind.path(namespace) for kind in (PODS, BUDGETS, POLICIES)), NODES.path()):
        for each in await lab.kube.list_all(path, Object):
            meta, taints = each.metadata, each.spec.get("taints", ())
            keys = [*meta.labels, *meta.annotations, *(t["key"] for t in taints)]
            found += [f"{key} on {each.name}" for key in keys if _is_ours(key)]
            if each.status.get("state", {}).get("progress", {}).get("moves"):
                found.append(f"an open move in {each.name}")
    return found


def _is_ours(key: str) -> bool:
    return key.startswith(names.GROUP) or key in (names.EMPTYING_TAINT, *names.DO_NOT_DISRUPT)
