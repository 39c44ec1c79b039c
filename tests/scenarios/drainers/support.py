"""What the tests of the drainers share."""

import contextlib

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.foundationdb import Data, ModelFoundationDB
from nodeevictor.lab.objects import Object
from nodeevictor.model import names
from tests.scenarios.foundationdb.site import SPEED, Site


@contextlib.asynccontextmanager
async def foundationdb(env, **policy):
    """A guarded model on local disks, with a storage pod and a log on each node."""
    model = ModelFoundationDB(env.lab, env.namespace, speed=SPEED, data=Data(shards=48))
    async with model as fdb:
        await env.guard(fdb.name, **fdb.policy(), **policy)
        yield Site(env, fdb)


def data_groups_on(fdb, node):
    return {group for group in fdb.groups_on(node) if not group.startswith("stateless")}


async def taints_of(lab, node):
    found = await lab.kube.get(NODES.path(name=node), Object)
    return {taint["key"] for taint in found.spec.get("taints", ())}


async def wait_taints(lab, node, *keys):
    async def has_these():
        return await taints_of(lab, node) == set(keys)

    await lab.until(has_these, f"the taints of {node} are {keys}")


async def wait_budget_allows(env, count):
    async def allows():
        budget = await env.budget()
        status = budget.get("status", {})
        is_current = status.get("observedGeneration") == budget["metadata"]["generation"]
        return is_current and status["disruptionsAllowed"] == count

    await env.until(allows, f"the budget allows {count}")


async def wait_draining(drainer):
    return await drainer.group.lab.until(lambda: drainer.draining, "a drain starts")


def nodes_of_successors(env, originals):
    uids = {pod.uid for pod in originals}
    later = (new for _, new in env.history if new and new.uid not in uids)
    return {pod.node_name for pod in later if names.ANCHOR not in pod.metadata.labels} - {""}


def most_down(env, pods):
    return max(map(len, env.outages({pod.name: pod.node_name for pod in pods})))


def codes(drainer):
    return {answer.code for answer in drainer.answers}
