"""What follows from a node group's description, with no I/O: its copy, and its blockers."""

import re
import uuid
from collections.abc import Iterator, Sequence

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.node_upgrade import Eks
from nodeevictor.model.units import format_names

GROUP_LABEL = "eks.amazonaws.com/nodegroup"
UPGRADE_TAG = f"{names.GROUP}/upgrade-uid"
REPLACES_TAG = f"{names.GROUP}/replaces"  # the old group's ARN, which a namesake does not share
_COPIED = (
    *("amiType", "capacityType", "diskSize", "instanceTypes", "labels", "nodeRepairConfig"),
    *("nodeRole", "remoteAccess", "subnets", "taints", "updateConfig", "warmPoolConfig"),
)
_NOT_WITH_A_TEMPLATE = ("diskSize", "remoteAccess")
_LONGEST_NAME = 63
_MOST_TAGS = 50
_LAST_WITH_AL2 = (1, 32)


def request_token(uid: str, purpose: str) -> str:
    """Return the `clientRequestToken` of one write of an upgrade, which is always the same."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{names.GROUP}/{uid}/{purpose}"))


def copy_name(group: str, uid: str) -> str:
    """Return the name of a group's copy. It drops an earlier upgrade's suffix."""
    suffix = f"-{request_token(uid, 'name')[:8]}"
    return re.sub(r"-[0-9a-f]{8}$", "", group)[: _LONGEST_NAME - len(suffix)] + suffix


def copy_request(old: Json, *, uid: str, version: str, nodes: int) -> Json:
    """Return the request that creates a copy of a group which now has `nodes` instances."""
    request = {key: old[key] for key in _COPIED if old.get(key)}
    if template := old.get("launchTemplate"):
        # EKS describes a template by both its ID and its name, and accepts only one.
        key = "id" if template.get("id") else "name"
        request = {k: v for k, v in request.items() if k not in _NOT_WITH_A_TEMPLATE}
        request["launchTemplate"] = {k: template[k] for k in (key, "version") if k in template}
    scaling = old["scalingConfig"]
    size = max(scaling["desiredSize"], nodes)
    return request | {
        "clusterName": old["clusterName"],
        "nodegroupName": copy_name(old["nodegroupName"], uid),
        "version": version,
        "scalingConfig": scaling | {"desiredSize": size, "maxSize": max(scaling["maxSize"], size)},
        "tags": _tags_of_copy(old, uid),
        "clientRequestToken": request_token(uid, "create"),
    }


def _tags_of_copy(old: Json, uid: str) -> dict[str, str]:
    tags = old.get("tags") or {}
    copied = {key: tags[key] for key in tags if not key.lower().startswith("aws:")}  # AWS's own
    return copied | {UPGRADE_TAG: uid, REPLACES_TAG: old["nodegroupArn"]}


def state_of(group: Json) -> str:
    """Return a clause with a group's status, and with what EKS says is wrong with it."""
    issues = group.get("health", {}).get("issues", ())
    said = "; ".join(f"{each.get('code')}: {each.get('message')}" for each in issues)
    state = f"the node group {group['nodegroupName']} is {group['status']}"
    return f"{state} ({said})" if said else state


def is_in_group(node: Node, group: str) -> bool:
    """Return whether a node has the label that EKS gives to the nodes of this group."""
    return node.metadata.labels.get(GROUP_LABEL) == group


def selection_blockers(spec: Eks, nodes: Sequence[Node], others: Sequence[Node]) -> Iterator[str]:
    """Yield how the upgrade's nodes differ from the group's, since EKS takes the group whole."""
    group = f"the node group {spec.nodegroup}: select {GROUP_LABEL}={spec.nodegroup}"
    if extra := [n.metadata.name for n in nodes if not is_in_group(n, spec.nodegroup)]:
        yield f"spec.nodes selects {format_names(extra)} outside {group}"
    if missed := [n.metadata.name for n in others if is_in_group(n, spec.nodegroup)]:
        yield f"spec.nodes leaves out {format_names(missed)} of {group}"


def group_blockers(spec: Eks, cluster: Json, group: Json) -> Iterator[str]:
    """Yield why EKS could not bring this group to the version, or not safely."""
    name, version = f"the node group {spec.nodegroup}", spec.version or cluster["version"]
    if cluster["status"] != "ACTIVE":
        yield f"the EKS cluster {spec.cluster} is {cluster['status']}, and must be ACTIVE"
    if group["status"] != "ACTIVE":
        yield f"{state_of(group)}, and must be ACTIVE"
    wanted, newest = _numbers(version), _numbers(cluster["version"])
    if wanted > newest:
        yield f"version {version} is above the cluster's {cluster['version']}: upgrade that first"
    elif wanted < _numbers(group["version"]):
        yield f"{name} is at {group['version']}, and cannot go back to {version}"
    elif wanted < newest and spec.method == "Replace":
        yield f"EKS creates a node group only at the cluster's version, {cluster['version']}"
    image = group.get("amiType", "")
    if image == "CUSTOM":
        yield (
            f"{name} has a custom AMI, which no version selects: add a group with the new AMI, "
            "and use a NodeUpgrade with no platform"
        )
    elif image.startswith("AL2_") and wanted > _LAST_WITH_AL2:
        yield f"{name} runs Amazon Linux 2, for which EKS has no AMI of version {version}"
    if spec.method == "Replace" and len(_tags_of_copy(group, "")) > _MOST_TAGS:
        yield f"{name} has too many tags: its copy needs 2 more, and may have {_MOST_TAGS}"
    if spec.method == "Update" and group.get("updateConfig", {}).get("updateStrategy") == "MINIMAL":
        yield (
            f"{name} has the updateStrategy MINIMAL, which terminates a node before it adds one: "
            "set it to DEFAULT"
        )


def most_unavailable(group: Json) -> int:
    """Return how many of a group's nodes its own update would drain at once."""
    config = group.get("updateConfig", {})
    share = group["scalingConfig"]["desiredSize"] * config.get("maxUnavailablePercentage", 0) // 100
    return int(config.get("maxUnavailable") or max(share, 1))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)[:2]))
