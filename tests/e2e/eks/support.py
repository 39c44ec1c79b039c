"""The EKS platform with real botocore and a real control plane. A test plays the controller."""

from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import NODES
from nodeevictor.lab.aws.eks import CLUSTER
from nodeevictor.lab.drainers.client import Client
from nodeevictor.model import names
from nodeevictor.model.node_upgrade import PlatformSpec
from nodeevictor.platforms.contract import PlatformContext
from nodeevictor.platforms.eks.groups import copy_name, is_in_group
from nodeevictor.platforms.registry import platform_for

UPGRADE, UID = "january", "6f1f8a52-uid"


class Site:
    def __init__(self, lab, eks, drainer):
        self.lab, self.eks, self.front, self.drainer = lab, eks, eks.front, drainer
        self.old = eks.groups["pool"]
        self.old_nodes = sorted(drainer.targets)
        self.copy_name = copy_name("pool", UID)
        self.why_not_clear = ""
        self.checks = []  # the nodes of each fresh check
        self.during_check = None

    @property
    def copy(self):
        return self.eks.groups[self.copy_name]

    @property
    def deleted(self):
        return [each["nodegroupName"] for each in self.front.requests("DeleteNodegroup")]

    def platform(self, kube=None, **fields):
        """A new one, as a new leader has."""
        spec = {"eks": {"cluster": CLUSTER, "nodegroup": "pool"} | fields}
        context = PlatformContext(
            kube=kube or self.lab.kube, name=UPGRADE, uid=UID, why_not_clear=self._check
        )
        return platform_for(PlatformSpec.model_validate(spec), context)

    async def blockers(self, kube=None, **fields):
        nodes = await self.lab.kube.list_all(NODES.path(), Node)
        ours = [node for node in nodes if is_in_group(node, "pool")]
        return await self.platform(kube, **fields).blockers(ours, [])

    async def until(self, step, text=""):
        """Calls a step until it is done, or until it waits for `text`."""

        async def is_there():
            said = await step()
            return text in said if text else not said

        await self.lab.until(is_there, f"{step.__name__} says {text!r}")

    async def close(self, *nodes):
        client, taint = Client(self.lab.kube), {"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}
        for node in nodes:
            await client.set_metadata(node, annotations={names.UPGRADE: UPGRADE})
            await client.taint(node, taint)

    async def replacing(self):
        """A platform whose copy is ready, and whose old nodes are closed."""
        platform = self.platform()
        await self.until(platform.add_nodes)
        await self.close(*self.old_nodes)
        return platform

    async def _check(self, nodes):
        self.checks.append(sorted(nodes))
        if happening := self.during_check:
            self.during_check = None
            await happening()
        return self.why_not_clear
