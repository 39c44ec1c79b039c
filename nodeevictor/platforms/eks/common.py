"""What both methods share: reading a node group, and the checks before an upgrade starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Node
from nodeevictor.model.node_upgrade import Eks
from nodeevictor.model.units import format_names
from nodeevictor.platforms.contract import Platform, PlatformContext, PlatformError
from nodeevictor.platforms.eks.aws import NOT_FOUND, AwsError, call_aws
from nodeevictor.platforms.eks.groups import group_blockers, selection_blockers
from nodeevictor.platforms.eks.nodes import InstanceNode, nodes_of


@dataclass(frozen=True, slots=True)
class Machines:
    """A group's instances as AWS lists them, and the Nodes that have its label."""

    instances: frozenset[str]
    nodes: Sequence[InstanceNode]

    @property
    def names(self) -> list[str]:
        """The names of the Nodes."""
        return [node.metadata.name for node in self.nodes]

    @property
    def without_node(self) -> list[str]:
        """The instances that have no Node here, so that nothing is known of their disks."""
        return sorted(self.instances - {node.instance for node in self.nodes})


class EksPlatform(Platform):
    """An EKS managed node group, under either method."""

    adds_nodes = True

    def __init__(self, spec: Eks, context: PlatformContext):
        super().__init__(context)
        self._spec = spec

    async def blockers(self, nodes: Sequence[Node], others: Sequence[Node]) -> list[str]:
        """Return why the group cannot be upgraded. A call that fails is a blocker too."""
        spec = self._spec
        found = list(selection_blockers(spec, nodes, others))
        try:
            cluster, group = await self._cluster(), await self._group(spec.nodegroup)
            if group is None:
                return [*found, self._no_such_group(spec.nodegroup)]
            found += group_blockers(spec, cluster, group)
            machines = await self._machines(group)
            if unknown := machines.without_node:
                # Clusters often have groups of one name, and a mistake must not delete another's.
                found.append(
                    f"the node group {spec.nodegroup} has instances with no Node here, "
                    f"{format_names(unknown)}: check that this cluster is {spec.cluster}, "
                    "and that they have joined it"
                )
            elif machines.nodes and not machines.instances:
                found.append(
                    f"the node group {spec.nodegroup} has no instance, though Nodes here have its "
                    f"label: check that this cluster is {spec.cluster}"
                )
            found += await self._blockers_of_method(nodes)
        except PlatformError as error:
            found.append(str(error))
        return found

    async def _blockers_of_method(self, nodes: Sequence[Node]) -> list[str]:
        raise NotImplementedError

    def _no_such_group(self, name: str) -> str:
        return f"the EKS cluster {self._spec.cluster} has no node group {name}"

    def _naming(self, group: str) -> Json:
        return {"clusterName": self._spec.cluster, "nodegroupName": group}

    async def _cluster(self) -> Json:
        answer = await call_aws("eks:DescribeCluster", {"name": self._spec.cluster})
        return dict(answer["cluster"])

    async def _version(self) -> str:
        return self._spec.version or str((await self._cluster())["version"])

    async def _group(self, name: str) -> Json | None:
        try:
            answer = await call_aws("eks:DescribeNodegroup", self._naming(name))
        except AwsError as error:
            if error.code != NOT_FOUND:
                raise
            await self._cluster()  # in the wrong region or account, every group seems to be gone
            return None
        return dict(answer["nodegroup"])

    async def _machines(self, group: Json) -> Machines:
        """Return a group's machines. One that AWS is terminating already is left out."""
        instances: set[str] = set()
        for each in group.get("resources", {}).get("autoScalingGroups", ()):
            request = {"AutoScalingGroupNames": [each["name"]]}
            answer = await call_aws("autoscaling:DescribeAutoScalingGroups", request)
            instances |= {
                instance["InstanceId"]
                for scaling_group in answer["AutoScalingGroups"]
                for instance in scaling_group.get("Instances", ())
                if not instance["LifecycleState"].startswith(("Terminat", "Warmed"))
            }
        nodes = await nodes_of(self.context.kube, group["nodegroupName"])
        return Machines(frozenset(instances), nodes)
