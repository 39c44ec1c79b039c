"""The method Replace: a copy of the node group at the new version, and then the old one's end."""

import math
import time
from collections.abc import Sequence

import structlog

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Node, Pod, Taint
from nodeevictor.model import names
from nodeevictor.model.node_upgrade import Eks
from nodeevictor.model.units import format_names, parse_instant
from nodeevictor.platforms.contract import PlatformContext, PlatformError
from nodeevictor.platforms.eks import groups
from nodeevictor.platforms.eks.aws import NOT_FOUND, AwsError, call_aws
from nodeevictor.platforms.eks.common import EksPlatform, Machines
from nodeevictor.platforms.eks.groups import state_of
from nodeevictor.platforms.eks.nodes import (
    InstanceNode,
    belongs_to_its_node,
    evict,
    may_evict_anywhere,
    name_of,
    nodes_of,
    pods_on,
    tied_to_group,
)

log = structlog.get_logger()

_OUR_TAINT = Taint(key=names.EMPTYING_TAINT, effect="NoSchedule")
_SERVING = ("ACTIVE", "UPDATING", "DEGRADED")
_CHECK_LASTS = 20.0  # seconds in which a deletion may be sent after the check that allowed it


class EksReplace(EksPlatform):
    """Makes a copy of the group, and deletes the old one once it is empty.

    It stores nothing. The copy's name follows from the upgrade's UID, and its tags say whose it is
    and which group it replaces.
    """

    def __init__(self, spec: Eks, context: PlatformContext):
        super().__init__(spec, context)
        self._copy_name = groups.copy_name(spec.nodegroup, context.uid)

    def will_delete(self, node: Node) -> bool:
        """Return whether the node is in the old group, as far as its label tells."""
        return groups.is_in_group(node, self._spec.nodegroup)

    async def add_nodes(self) -> str:
        """Create the copy, and return what it waits for until all its nodes are Ready."""
        copy = await self._copy() or await self._create_copy()
        if copy["status"] in ("CREATING", "UPDATING"):
            return state_of(copy)
        if copy["status"] != "ACTIVE":
            raise PlatformError(state_of(copy))
        ready = sum(node.is_ready for node in await nodes_of(self.context.kube, self._copy_name))
        if ready < (wanted := copy["scalingConfig"]["desiredSize"]):
            return f"{ready} of {wanted} nodes of the node group {self._copy_name} are Ready"
        return ""

    async def finish(self) -> str:
        """Drain the old group and delete it, and return what it waits for until it has gone."""
        copy, old = await self._copy(), await self._group(self._spec.nodegroup)
        if copy is None or copy["status"] not in _SERVING:
            problem = state_of(copy) if copy else self._no_such_group(self._copy_name)
            raise PlatformError(f"{problem}, so {self._spec.nodegroup} is kept")
        if old is None or not _replaces(copy, old):  # a later group may have the same name
            return ""
        if old["status"] == "DELETE_FAILED":
            raise PlatformError(f"{state_of(old)}: mend that, and delete the group")
        if old["status"] in ("DELETING", "UPDATING"):
            return state_of(old)
        machines = await self._machines(old)
        if unknown := machines.without_node:
            return _unknown_instances(old, unknown)
        if still_open := [n.metadata.name for n in machines.nodes if not self._is_closed(n)]:
            return f"new pods can still land on {format_names(still_open)}"
        began = copy["createdAt"].timestamp()
        awaited = await self._drain(old, machines, began) or await self._delete(
            old, machines, began
        )
        return awaited or _going(old)

    async def cancel(self) -> str:
        """Delete the copy if nothing uses it and the old group is intact, and else leave it."""
        copy = await self._group(self._copy_name)
        if copy is None or not self._is_ours(copy):
            return ""
        if copy["status"] in ("CREATING", "DELETING"):
            return state_of(copy)
        old = await self._group(self._spec.nodegroup)
        if old and _replaces(copy, old) and old["status"] == "DELETING":
            return state_of(old)  # its nodes must stay closed until they have gone
        machines = await self._machines(copy)
        why_kept = await self._why_needed(copy, machines) or await self._delete(copy, machines)
        if why_kept:
            log.warning("the new node group is kept", nodegroup=self._copy_name, reason=why_kept)
            return ""
        return _going(copy)

    async def _blockers_of_method(self, nodes: Sequence[Node]) -> list[str]:
        kube, found, tied = self.context.kube, [], []
        if not await may_evict_anywhere(kube):
            found.append(
                "nodeevictor may not evict pods in every namespace, which it must to drain the "
                "old group: set eks.enabled in the chart"
            )
        for node in nodes:
            tied += tied_to_group(await pods_on(kube, node), node, self._copy_name)
        if tied:
            found.append(
                f"{format_names(tied)} could not run on the group's copy, which has another "
                f"{groups.GROUP_LABEL}: select a label of your own, or use the method Update"
            )
        return found

    def _is_ours(self, copy: Json) -> bool:
        return bool(copy.get("tags", {}).get(groups.UPGRADE_TAG) == self.context.uid)

    def _is_closed(self, node: Node) -> bool:
        is_in_upgrade = node.metadata.annotations.get(names.UPGRADE) == self.context.name
        return is_in_upgrade and any(t.key == _OUR_TAINT.key for t in node.spec.taints)

    async def _copy(self) -> Json | None:
        copy = await self._group(self._copy_name)
        if copy and not self._is_ours(copy):
            raise PlatformError(
                f"the node group {self._copy_name} lacks the tag "
                f"{groups.UPGRADE_TAG}={self.context.uid}, so it is not this upgrade's"
            )
        return copy

    async def _create_copy(self) -> Json:
        old = await self._group(self._spec.nodegroup)
        if old is None:
            raise PlatformError(self._no_such_group(self._spec.nodegroup))
        request = groups.copy_request(
            old,
            uid=self.context.uid,
            version=await self._version(),
            nodes=len((await self._machines(old)).instances),
        )
        return dict((await call_aws("eks:CreateNodegroup", request))["nodegroup"])

    async def _drain(self, group: Json, machines: Machines, began: float) -> str:
        """Evict the pods of the next nodes, as many at once as the group's own update would."""
        batch: dict[str, list[Pod]] = {}
        for node in machines.nodes:
            if len(batch) == groups.most_unavailable(group):
                break
            if pods := await self._pods_to_drain(node, began):
                batch[node.metadata.name] = pods
        if not batch:
            return ""
        pods = [pod for each in batch.values() for pod in each]
        if not (staying := [pod for pod in pods if not pod.is_terminating]):
            return f"pods are stopping: {format_names([name_of(pod) for pod in pods])}"
        # A pod whose data is on its node could not start again, and the node would stay anyway.
        if why := await self.context.why_not_clear(list(batch)):
            return why
        refusals = [await evict(self.context.kube, pod) for pod in staying]
        return next(filter(None, refusals), f"draining {format_names(list(batch))}")

    async def _pods_to_drain(self, node: InstanceNode, began: float) -> list[Pod]:
        """Return the pods that must leave a node before it is deleted.

        Two kinds would keep a drain from ever ending, and are left to EKS's own: a pod that
        tolerates our taint and has come since the upgrade `began`, and one that a dead kubelet
        cannot stop.
        """

        def has_come_back(pod: Pod) -> bool:
            is_new = parse_instant(pod.metadata.creation_timestamp) > began
            return is_new and pod.spec.tolerates(_OUR_TAINT)

        return [
            pod
            for pod in await pods_on(self.context.kube, node)
            if not belongs_to_its_node(pod)
            and not has_come_back(pod)
            and (node.is_ready or not pod.is_terminating)
        ]

    async def _why_needed(self, copy: Json, machines: Machines) -> str:
        old = await self._group(self._spec.nodegroup)
        if old is None or not _replaces(copy, old) or old["status"] not in _SERVING:
            return f"the node group {self._spec.nodegroup} is no longer intact"
        if copy["status"] == "DELETE_FAILED":
            return state_of(copy)
        # The instances of a group that could not be created never joined, and so have no data.
        if machines.without_node and copy["status"] != "CREATE_FAILED":
            return _unknown_instances(copy, machines.without_node)
        return await self._why_occupied(machines)

    async def _why_occupied(self, machines: Machines, began: float = math.inf) -> str:
        for node in machines.nodes:
            if pods := await self._pods_to_drain(node, began):
                return f"{name_of(pods[0])} runs on {node.metadata.name}"
        return ""

    async def _delete(self, group: Json, machines: Machines, began: float = math.inf) -> str:
        """Delete a group if a fresh check shows that it is clear, and else return why not."""
        name = group["nodegroupName"]
        if why := await self.context.why_not_clear(machines.names):
            return why
        # The check took time, and EKS deletes by name with no precondition.
        if why := await self._why_occupied(machines, began):
            return why
        send_by = time.monotonic() + _CHECK_LASTS
        now = await self._group(name)
        is_same = now is not None and now["nodegroupArn"] == group["nodegroupArn"]
        if not is_same or not (await self._machines(group)).instances <= machines.instances:
            return f"the node group {name} changed while it was checked"
        try:
            await call_aws("eks:DeleteNodegroup", self._naming(name), send_by=send_by)
        except AwsError as error:
            if error.code != NOT_FOUND:  # as it is for the retry of a call whose answer was lost
                raise
        return ""


def _replaces(copy: Json, old: Json) -> bool:
    return bool(copy["tags"].get(groups.REPLACES_TAG) == old["nodegroupArn"])


def _going(group: Json) -> str:
    return state_of(group | {"status": "DELETING"})


def _unknown_instances(group: Json, instances: Sequence[str]) -> str:
    return (
        f"the node group {group['nodegroupName']} has instances with no Node, "
        f"{format_names(instances)}, whose disks cannot be checked: let them join, or end them"
    )
