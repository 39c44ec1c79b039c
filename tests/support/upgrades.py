"""Makes NodeUpgrades in a test, and follows them."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODE_UPGRADES, NODES
from nodeevictor.lab.errors import WaitTimeoutError

OLD, NEW = {"pool": "old"}, {"pool": "new"}
EMPTYING = "status-taint.cluster-autoscaler.kubernetes.io/nodeevictor-emptying"


class Upgrade:
    """One NodeUpgrade, of the nodes that have the label pool=old unless `nodes` says otherwise."""

    def __init__(self, env, name="january"):
        self.name, self.path = name, NODE_UPGRADES.path(name=name)
        self._env = env

    async def create(self, **spec):
        body = {"apiVersion": "nodeevictor.io/v1alpha1", "kind": "NodeUpgrade"}
        body |= {"metadata": {"name": self.name}, "spec": {"nodes": {"matchLabels": OLD}} | spec}
        self.uid = (await self._env.kube.create(NODE_UPGRADES.path(), body))["metadata"]["uid"]
        return self

    async def status(self):
        return (await self._env.kube.get(self.path, Json)).get("status", {})

    async def wait(self, phase, reason=None, timeout=600):
        async def found():
            status = await self.status()
            is_so = status.get("phase") == phase and reason in (None, status["reason"])
            return is_so and status

        try:
            return await self._env.until(found, f"{self.name} is {phase} {reason or ''}", timeout)
        except WaitTimeoutError as error:
            error.add_note(str(await self.status()))
            raise

    async def condition(self, kind):
        conditions = (await self.status())["conditions"]
        return next(each["status"] for each in conditions if each["type"] == kind)

    async def annotate(self, key, value):
        await self._env.annotate(self.path, key, value)

    async def delete(self, timeout=120):
        async def is_gone():
            return await self._env.kube.find(self.path, Json) is None

        await self._env.kube.delete(self.path)
        await self._env.until(is_gone, f"{self.name} has gone", timeout)


async def label(env, nodes, labels):
    for name in nodes:
        await env.kube.patch(NODES.path(name=name), {"metadata": {"labels": labels}})


async def closed_nodes(env):
    """The names of the nodes that have our taint."""
    nodes = await env.kube.list_all(NODES.path(), Json)
    tainted = (n for n in nodes if any(t["key"] == EMPTYING for t in n["spec"].get("taints", ())))
    return {node["metadata"]["name"] for node in tainted}


async def wait_nothing_on_nodes(env):
    async def is_clean():
        nodes = await env.kube.list_all(NODES.path(), Json)
        keys = [key for node in nodes for key in node["metadata"].get("annotations", ())]
        return not (
            await closed_nodes(env) or any("nodeevictor" in k or "disrupt" in k for k in keys)
        )

    await env.until(is_clean, "no node has a taint or an annotation of ours")
