"""What follows from the description of an EKS node group, and the rights that the calls need."""

import json
import re
from pathlib import Path

import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters

from nodeevictor.kube.objects import Node, NodeMeta
from nodeevictor.model.node_upgrade import Eks, NodeUpgradeSpec
from nodeevictor.platforms.contract import UpdateOutcome
from nodeevictor.platforms.eks import groups
from nodeevictor.platforms.eks.update import state_of_update

ROOT = Path(__file__).parents[3]
CLUSTER = {"status": "ACTIVE", "version": "1.34"}
GROUP = {
    "clusterName": "prod",
    "nodegroupName": "db",
    "nodegroupArn": "arn:db/1",
    "status": "ACTIVE",
    "version": "1.32",
    "releaseVersion": "1.32.1-20260101",
    "scalingConfig": {"minSize": 1, "maxSize": 4, "desiredSize": 3},
    "diskSize": 80,
    "subnets": ["subnet-a"],
    "instanceTypes": ["i4i.xlarge"],
    "amiType": "AL2023_x86_64_STANDARD",
    "remoteAccess": {"ec2SshKey": "ops", "sourceSecurityGroups": ["sg-1"]},
    "nodeRole": "arn:nodes",
    "labels": {"pool": "db"},
    "taints": [{"key": "db", "effect": "NO_SCHEDULE"}],
    "tags": {"team": "sre", "aws:cloudformation:stack-name": "db"},
    "updateConfig": {"maxUnavailable": 2, "updateStrategy": "DEFAULT"},
    "nodeRepairConfig": {"enabled": False},
    "capacityType": "ON_DEMAND",
    "warmPoolConfig": {"enabled": True, "minSize": 1},
}


def copy_of(group, nodes=3):
    return groups.copy_request(group, uid="one", version="1.34", nodes=nodes)


def spec(**fields):
    return Eks.model_validate({"cluster": "prod", "nodegroup": "db"} | fields)


def test_the_copy_has_every_field_that_botocores_model_can_both_describe_and_create():
    model = ServiceModel(Loader().load_service_model("eks", "service-2"))
    creation = model.operation_model("CreateNodegroup").input_shape
    shared = creation.members.keys() & model.shape_for("Nodegroup").members.keys()
    copy = copy_of(GROUP)
    validate_parameters(copy, creation)
    assert shared - GROUP.keys() == {"launchTemplate"}
    changed = {key for key in shared & GROUP.keys() if copy.get(key) != GROUP[key]}
    assert changed == {"nodegroupName", "version", "releaseVersion", "tags"}
    assert "releaseVersion" not in copy
    tags = {"team": "sre", groups.UPGRADE_TAG: "one", groups.REPLACES_TAG: "arn:db/1"}
    assert copy["tags"] == tags


def test_a_launch_template_is_named_once_and_keeps_what_it_must_hold():
    copy = copy_of(GROUP | {"launchTemplate": {"id": "lt-1", "name": "db", "version": "7"}})
    assert copy["launchTemplate"] == {"id": "lt-1", "version": "7"}
    assert not copy.keys() & {"diskSize", "remoteAccess"}


def test_the_copy_is_as_large_as_the_group_is_now():
    assert copy_of(GROUP, 6)["scalingConfig"] == {"minSize": 1, "maxSize": 6, "desiredSize": 6}
    assert copy_of(GROUP, 2)["scalingConfig"] == GROUP["scalingConfig"]


def test_names_differ_by_upgrade_and_do_not_grow():
    first = groups.copy_name("db", "one")
    second = groups.copy_name(first, "two")
    assert re.fullmatch("db-[0-9a-f]{8}", second)
    assert second != first == groups.copy_name("db", "one")
    assert len(groups.copy_name("x" * 63, "one")) == 63


@pytest.mark.parametrize(
    ("wanted", "group", "blocker"),
    [
        ({}, {}, None),
        ({"version": "1.33", "method": "Update"}, {}, None),
        ({}, {"updateConfig": {"updateStrategy": "MINIMAL"}}, None),
        ({"method": "Update"}, {"updateConfig": {"updateStrategy": "MINIMAL"}}, "MINIMAL"),
        ({"version": "1.35"}, {}, "above the cluster's 1.34"),
        ({"version": "1.4"}, {}, "cannot go back"),
        ({"version": "1.33"}, {}, "only at the cluster's version"),
        ({}, {"amiType": "CUSTOM"}, "custom AMI"),
        ({}, {"amiType": "AL2_x86_64"}, "Amazon Linux 2"),
        ({}, {"tags": dict.fromkeys(map(str, range(49)), "")}, "too many tags"),
        (
            {},
            {"status": "DEGRADED", "health": {"issues": [{"code": "A", "message": "b"}]}},
            "is DEGRADED (A: b)",
        ),
    ],
)
def test_a_group_that_cannot_be_upgraded_says_why(wanted, group, blocker):
    found = groups.group_blockers(spec(**wanted), CLUSTER, GROUP | group)
    assert [blocker in each for each in found] == ([True] if blocker else [])


def test_the_selector_must_match_the_group_exactly():
    ours, more, theirs = (
        Node(metadata=NodeMeta(name=name, labels={groups.GROUP_LABEL: group}))
        for name, group in (("n1", "db"), ("n2", "db"), ("n3", "web"))
    )
    assert list(groups.selection_blockers(spec(), [ours, more], [theirs])) == []
    extra, missed = groups.selection_blockers(spec(), [ours, theirs], [more])
    assert "selects n3" in extra
    assert "leaves out n2" in missed


@pytest.mark.parametrize(("percent", "nodes"), [(10, 1), (67, 2)])
def test_a_share_of_unavailable_nodes_is_at_least_one(percent, nodes):
    config = {"updateConfig": {"maxUnavailablePercentage": percent}}
    assert groups.most_unavailable(GROUP | config) == nodes


@pytest.mark.parametrize(
    ("status", "codes", "outcome"),
    [
        ("InProgress", [], UpdateOutcome.RUNNING),
        ("Successful", [], UpdateOutcome.SUCCEEDED),
        ("Failed", ["PodEvictionFailure"], UpdateOutcome.TIMED_OUT),
        ("Failed", ["PodEvictionFailure", "NodeCreationFailure"], UpdateOutcome.FAILED),
        ("Failed", [], UpdateOutcome.FAILED),
        ("Cancelled", ["PodEvictionFailure"], UpdateOutcome.FAILED),
    ],
)
def test_only_an_update_that_failed_by_its_drains_is_tried_again(status, codes, outcome):
    errors = [{"errorCode": code, "errorMessage": "why"} for code in codes]
    update = state_of_update({"id": "u", "status": status, "errors": errors})
    assert update.outcome is outcome
    assert all(code in update.message for code in codes)


def test_the_iam_policy_names_the_calls_and_what_eks_checks_of_a_creator():
    code = "".join(file.read_text() for file in ROOT.glob("nodeevictor/platforms/eks/*.py"))
    calls = re.findall(r'await call_aws\(\s*("[\w:]+")?', code)
    assert all(calls), "name each action where it is called"
    checked = {"eks:TagResource", "ec2:DescribeSubnets"}
    checked |= {"iam:PassRole", "iam:GetRole", "iam:ListAttachedRolePolicies"}
    statements = json.loads((ROOT / "deploy" / "eks-iam-policy.json").read_text())["Statement"]
    granted = [action for each in statements for action in each["Action"]]
    assert sorted(granted) == sorted({each.strip('"') for each in calls} | checked)
    for each in statements:
        assert "*" not in each["Resource"] or all(":Describe" in a for a in each["Action"])


def test_the_recipe_in_the_docs_selects_its_own_group():
    page = (ROOT / "docs" / "platforms.md").read_text().partition("## EKS managed")[2]
    recipe = yaml.safe_load(re.search(r"<<EOF\n(.*?)\nEOF", page, re.DOTALL)[1])
    upgrade = NodeUpgradeSpec.model_validate(recipe["spec"])
    assert upgrade.nodes.match_labels == {groups.GROUP_LABEL: upgrade.platform.eks.nodegroup}
