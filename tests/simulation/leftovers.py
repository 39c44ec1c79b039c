"""What is still there that should not be, once every drain has ended. Promise 5."""

from collections.abc import Iterable, Iterator

from nodeevictor.model import names
from tests.simulation import budgets
from tests.simulation.databases.base import Database
from tests.simulation.replica import NAMESPACE
from tests.simulation.store import Store


def leftovers(store: Store, databases: Iterable[Database]) -> Iterator[str]:
    with_disks = set()
    for database in databases:
        with_disks |= {d.machine.name for p in database.pods() if (d := p.disk) and d.machine}
        yield from _in_policy(database)
        yield from _in_budgets(store, database)
        yield from database.leftovers()
        for pod in store.all("pods", database.name):
            meta = pod["metadata"]
            for key in (*meta.get("labels", ()), *meta.get("annotations", ())):
                if key.startswith(names.GROUP):
                    yield f"{key} on the pod {meta['name']}"
    for pod in store.all("pods", NAMESPACE):
        if names.REQUESTED in pod["metadata"].get("annotations", ()):
            yield f"a request on the anchor {pod['metadata']['name']}"
        if names.PLACEHOLDER in pod["metadata"]["labels"]:
            yield f"the placeholder {pod['metadata']['name']}"
        elif (node := pod["spec"]["nodeName"]) not in with_disks:
            yield f"the anchor on {node}, which has no member's disk"
    for node in store.all("nodes"):
        meta, taints = node["metadata"], node["spec"].get("taints", ())
        if any(taint["key"] == names.EMPTYING_TAINT for taint in taints):
            yield f"our taint on {meta['name']}"
        for key in meta.get("annotations", ()):
            if key.startswith(names.GROUP) or key in names.DO_NOT_DISRUPT:
                yield f"{key} on {meta['name']}"
    for report in store.all("nodedrains"):
        if "endedAt" not in report["status"]:
            yield f"the open NodeDrain {report['metadata']['name']}"


def _in_policy(database: Database) -> Iterator[str]:
    policy = database.policy
    assert policy
    progress = policy.get("status", {}).get("state", {}).get("progress", {})
    for part in ("moves", "freed", "closed"):
        if progress.get(part):
            yield f"{part} in the policy of {database.name}: {progress[part]}"
    if names.DELETING in policy["metadata"].get("annotations", ()):
        yield f"the note of a DELETE on the policy of {database.name}"
    if losses := policy.get("status", {}).get("state", {}).get("losses"):
        yield f"losses in the policy of {database.name}: {losses}"


def _in_budgets(store: Store, database: Database) -> Iterator[str]:
    for budget in store.all(budgets.KIND, database.name):
        meta = budget["metadata"]
        if not database.uses_webhook:
            continue  # under gate: Budget, tight is the state of rest
        elif names.TEMPORARY_BUDGET in meta.get("labels", ()):
            yield f"the temporary PDB of {database.name}"
        elif meta["name"] != database.name and not meta.get("annotations"):
            continue  # its operator's
        elif budget["spec"] != database.budget or meta.get("annotations"):
            yield f"the PDB of {database.name}, which is {budget['spec']} and not {database.budget}"
