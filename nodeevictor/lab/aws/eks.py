"""The API of EKS for managed node groups, on the lab's nodes and its model of an update.

Where AWS does not say what the service does, this does what is hardest on a guard: it deletes a
group's machines without asking for any pod.
"""

import asyncio
import contextlib
import hashlib
import re
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Self

from nodeevictor.kube.client import Json
from nodeevictor.lab.aws.front import REGION, Front, Operation, RefusalError
from nodeevictor.lab.drainers.eks import GROUP_LABEL, Eks
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.tasks import cancel, despite_outages

CLUSTER = "lab"
OLD_VERSION, VERSION = "1.33", "1.34"
_ACCOUNT = "111122223333"
_UPDATES_ON_A_PAGE = 2
_TO_LAUNCH = _TO_TERMINATE = 60
_INVALID, _IN_USE = "InvalidParameterException", "ResourceInUseException"
_NOT_FOUND = "ResourceNotFoundException"


@dataclass(slots=True)
class ManagedGroup:
    description: Json
    """As DescribeNodegroup gives it. A test may change it."""
    machines: NodeGroup
    updates: dict[str, Json] = field(default_factory=dict)
    strays: list[str] = field(default_factory=list)
    """Instances that never joined the cluster."""


class EksService:
    """One cluster, whose first node group is the drainer's, a version behind."""

    def __init__(self, drainer: Eks, report: Callable[[str], None] = lambda _: None):
        self.cluster: Json = {"name": CLUSTER, "status": "ACTIVE", "version": VERSION}
        self.groups: dict[str, ManagedGroup] = {}
        self.tokens: dict[str, tuple[Json, Json]] = {}
        """The request and the answer of each write, by its token. A test may make EKS forget."""
        self.may_proceed = asyncio.Event()  # a test clears it to keep a group in its status
        self.may_proceed.set()
        self.operations: dict[str, Operation] = {
            "eks:DescribeCluster": lambda request: {"cluster": self._cluster(request["name"])},
            "eks:DescribeNodegroup": lambda request: {"nodegroup": self._find(request).description},
            "eks:CreateNodegroup": lambda request: self._once(request, self._create),
            "eks:DeleteNodegroup": self._delete,
            "eks:UpdateNodegroupVersion": lambda request: self._once(request, self._update),
            "eks:DescribeUpdate": self._describe_update,
            "eks:ListUpdates": self._list_updates,
            "autoscaling:DescribeAutoScalingGroups": self._describe_scaling_groups,
        }
        self.front = Front(self.operations)
        self._drainer = drainer
        self._lab = drainer.group.lab
        self._report = report
        self._exit = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.adopt(self._drainer.group)
        await self._exit.enter_async_context(self.front)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def adopt(self, machines: NodeGroup) -> ManagedGroup:
        """Makes a managed node group of nodes that exist."""
        size = len(machines.zones)
        request = {
            "nodegroupName": machines.name,
            "version": OLD_VERSION,
            "scalingConfig": {"minSize": 1, "maxSize": size, "desiredSize": size},
            "subnets": [f"subnet-{zone}" for zone in sorted(set(machines.zones))],
            "instanceTypes": ["i4i.xlarge"],
            "nodeRole": f"arn:aws:iam::{_ACCOUNT}:role/nodes",
        }
        group = self._register(request, machines)
        await self._join(group)
        group.description["status"] = "ACTIVE"
        return group

    def _cluster(self, name: str) -> Json:
        if name != CLUSTER:
            raise RefusalError(_NOT_FOUND, f"No cluster found for name: {name}.")
        return self.cluster

    def _find(self, request: Json) -> ManagedGroup:
        self._cluster(request.get("clusterName") or request["name"])
        if (name := request.get("nodegroupName", "")) not in self.groups:
            raise RefusalError(_NOT_FOUND, f"No node group found for name: {name}.")
        return self.groups[name]

    def _once(self, request: Json, write: Operation) -> Json:
        token = request.get("clientRequestToken") or str(uuid.uuid4())
        if token not in self.tokens:
            self.tokens[token] = request, write(request)
        first, answer = self.tokens[token]
        if first != request:
            raise RefusalError(_INVALID, "The token was used before with other parameters.")
        return answer

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._exit.push_async_callback(cancel, self._lab.background.spawn(work, "EKS"))

    async def _wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self._drainer.timing.speed)
        await self.may_proceed.wait()

    def _register(self, request: Json, machines: NodeGroup) -> ManagedGroup:
        name, serial = machines.name, uuid.uuid4()
        description = {
            "amiType": "AL2023_x86_64_STANDARD",
            "capacityType": "ON_DEMAND",
            "updateConfig": {"maxUnavailable": 1},
            **({} if "launchTemplate" in request else {"diskSize": 20}),
            **{key: value for key, value in request.items() if key != "clientRequestToken"},
            "clusterName": CLUSTER,
            "nodegroupArn": f"arn:aws:eks:{REGION}:{_ACCOUNT}:nodegroup/{CLUSTER}/{name}/{serial}",
            "createdAt": time.time(),
            "status": "CREATING",
            "health": {"issues": []},
            "resources": {"autoScalingGroups": [{"name": f"eks-{name}-{serial}"}]},
        }
        self.groups[name] = ManagedGroup(description, machines)
        return self.groups[name]

    async def _join(self, group: ManagedGroup) -> None:
        machines = group.machines
        await machines.label({**group.description.get("labels", {}), GROUP_LABEL: machines.name})
        await machines.identify(lambda node, zone: f"aws:///{zone}/{instance_of(node)}")

    def _create(self, request: Json) -> Json:
        self._cluster(request["clusterName"])
        name, scaling = request["nodegroupName"], request.get("scalingConfig", {})
        if name in self.groups:
            raise RefusalError(_IN_USE, f"NodeGroup already exists with name {name}")
        if problem := _why_invalid(request, self.cluster["version"]):
            raise RefusalError(_INVALID, problem)
        subnets = request["subnets"]
        zones = [subnets[i % len(subnets)][-1] for i in range(scaling.get("desiredSize", 2))]
        defaults = {"version": self.cluster["version"]}
        group = self._register(defaults | request, NodeGroup(self._lab, name, zones))
        self._report(f"EKS creates the node group {name}")
        self._spawn(self._launch(group))
        return {"nodegroup": group.description}

    async def _launch(self, group: ManagedGroup) -> None:
        await self._wait(_TO_LAUNCH)
        await self._join(group)
        await group.machines.create()
        group.description["status"] = "ACTIVE"
        self._report(f"added {', '.join(group.machines.nodes)}")

    def _delete(self, request: Json) -> Json:
        group = self._find(request)
        status = group.description["status"]
        if status in ("CREATING", "UPDATING"):
            raise RefusalError(_IN_USE, f"Nodegroup is {status}")
        if status != "DELETING":
            group.description["status"] = "DELETING"
            self._report(f"EKS deletes the node group {group.machines.name}")
            self._spawn(self._terminate(group))
        return {"nodegroup": group.description}

    async def _terminate(self, group: ManagedGroup) -> None:
        await self._wait(_TO_TERMINATE)
        for node in list(group.machines.nodes):
            await group.machines.destroy(node)
            self._report(f"destroyed {node} and its disk")
        del self.groups[group.machines.name]

    def _update(self, request: Json) -> Json:
        group = self._find(request)
        version = request.get("version", self.cluster["version"])
        if request.get("force"):
            raise RefusalError("InvalidRequestException", "The lab refuses force.")
        if group.machines is not self._drainer.group:
            raise RefusalError("InvalidRequestException", "The lab updates only its first group.")
        if group.description["status"] != "ACTIVE":
            raise RefusalError(_IN_USE, "Nodegroup cannot be updated as it is not in Active State")
        if version not in (self.cluster["version"], group.description["version"]):
            raise RefusalError(_INVALID, f"Requested version {version} is not valid")
        update = {
            "id": str(uuid.uuid4()),
            "status": "InProgress",
            "type": "VersionUpdate",
            "params": [{"type": "Version", "value": version}],
            "createdAt": time.time(),
            "errors": [],
        }
        group.updates[str(update["id"])] = update
        group.description["status"] = "UPDATING"
        self._report(f"EKS starts update {len(group.updates)}")
        self._spawn(self._run_update(group, update, version))
        return {"update": update}

    async def _run_update(self, group: ManagedGroup, update: Json, version: str) -> None:
        await self.may_proceed.wait()
        outcome = await despite_outages(self._drainer.run)
        if outcome.failure:
            code, _, message = outcome.failure.partition(": ")
            update["errors"] = [{"errorCode": code, "errorMessage": message}]
        else:
            group.description["version"] = version
        update["status"] = "Failed" if outcome.failure else "Successful"
        group.description["status"] = "ACTIVE"

    def _describe_update(self, request: Json) -> Json:
        if not (update := self._find(request).updates.get(request["updateId"])):
            raise RefusalError(_NOT_FOUND, f"No update found for ID: {request['updateId']}")
        return {"update": update}

    def _list_updates(self, request: Json) -> Json:
        ids = list(self._find(request).updates)
        if (token := request.get("nextToken")) and token not in ids:
            raise RefusalError(_INVALID, "The nextToken is not valid.")
        left = ids[ids.index(token) :] if token else ids
        page, rest = left[:_UPDATES_ON_A_PAGE], left[_UPDATES_ON_A_PAGE:]
        return {"updateIds": page} | ({"nextToken": rest[0]} if rest else {})

    def _describe_scaling_groups(self, request: Json) -> Json:
        described = map(_scaling_group, self.groups.values())
        wanted = request.get("AutoScalingGroupNames", ())
        return {"AutoScalingGroups": [g for g in described if g["AutoScalingGroupName"] in wanted]}


def instance_of(node: str) -> str:
    return f"i-{hashlib.sha256(node.encode()).hexdigest()[:17]}"


def _scaling_group(group: ManagedGroup) -> Json:
    description, machines = group.description, group.machines
    scaling = description["scalingConfig"]
    zones = machines.nodes | dict.fromkeys(group.strays, "a")
    return {
        "AutoScalingGroupName": description["resources"]["autoScalingGroups"][0]["name"],
        "MinSize": scaling["minSize"],
        "MaxSize": scaling["maxSize"],
        "DesiredCapacity": scaling["desiredSize"],
        "DefaultCooldown": 300,
        "AvailabilityZones": sorted(set(machines.zones)),
        "HealthCheckType": "EC2",
        "CreatedTime": description["createdAt"],
        "Instances": [
            {
                "InstanceId": instance_of(node),
                "AvailabilityZone": zone,
                "LifecycleState": "InService",
                "HealthStatus": "Healthy",
                "ProtectedFromScaleIn": False,
            }
            for node, zone in zones.items()
        ],
    }


def _why_invalid(request: Json, version: str) -> str:
    """The rules for a new group that botocore's model gives only in words."""
    template, scaling = request.get("launchTemplate", {}), request.get("scalingConfig", {})
    sizes = [scaling[key] for key in ("minSize", "desiredSize", "maxSize") if key in scaling]
    if not re.fullmatch(r"[0-9A-Za-z][A-Za-z0-9_-]{0,62}", request["nodegroupName"]):
        return "The nodegroup name is not valid."
    if request.get("version", version) != version:
        return f"The version must be the cluster's, {version}."
    if template and ("id" in template) == ("name" in template):
        return "Give either the launch template's ID or its name."
    if template and request.keys() & {"diskSize", "remoteAccess"}:
        return "The disk size and remote access must be in the launch template."
    if len(sizes) not in (0, 3) or sizes != sorted(sizes):
        return "The desired size must lie between the least and the greatest."
    if any(key.lower().startswith("aws:") for key in request.get("tags", ())):
        return "Tags with the prefix aws: are reserved."
    return ""
