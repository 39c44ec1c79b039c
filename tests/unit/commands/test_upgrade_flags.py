"""The flags of `upgrade`, and the object that `-o` prints."""

import shlex

import pytest
import yaml

from nodeevictor.model.node_upgrade import NodeUpgradeSpec
from tests.support.user import invoke

EKS = "--eks-cluster prod --eks-nodegroup db"


@pytest.fixture
def run(tmp_path):
    return lambda line: invoke("upgrade", *shlex.split(line), "--kubeconfig", tmp_path / "none")


def test_the_object_has_only_what_was_given_and_needs_no_cluster(run):
    result = run("-l pool=old -o yaml")
    assert (result.exit_code, result.stderr) == (0, "")
    assert yaml.safe_load(result.stdout) == {
        "apiVersion": "nodeevictor.io/v1alpha1",
        "kind": "NodeUpgrade",
        "metadata": {"name": "pool-old"},
        "spec": {"nodes": {"matchLabels": {"pool": "old"}}},
    }


def test_every_field_of_the_spec_has_a_flag(run):
    result = run(
        f"{EKS} --eks-version 1.30 --eks-method update --to 'pool in (a,b)' --canary 2 --soak 30m "
        "--approval --max-nodes 3 --window 'fri-Mon 01:00 5h Europe/Berlin' --window '22:00 90m' "
        "-o yaml"
    )
    found = yaml.safe_load(result.stdout)
    assert found["metadata"] == {"name": "nodegroup-db-1-30"}
    assert found["spec"] == {
        "nodes": {"matchLabels": {"eks.amazonaws.com/nodegroup": "db"}},
        "to": {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a", "b"]}]},
        "canary": {"nodes": 2, "soak": "30m", "approve": True},
        "maxNodes": 3,
        "windows": [
            {"days": ["Mon", "Fri", "Sat", "Sun"], "start": "01:00", "duration": "5h"}
            | {"timeZone": "Europe/Berlin"},
            {"start": "22:00", "duration": "90m"},
        ],
        "platform": {
            "eks": {"cluster": "prod", "nodegroup": "db", "version": "1.30", "method": "Update"}
        },
    }
    assert found["spec"].keys() == {each.alias for each in NodeUpgradeSpec.model_fields.values()}
    assert "platform:\n    karpenter: {}\n" in run("-l a=b --karpenter -o yaml").stdout


@pytest.mark.parametrize("value", ["y", "1e3", "09", "true", "1.30"])
def test_a_label_that_kubectl_would_not_read_as_text_is_quoted(run, value):
    assert f"build: '{value}'\n" in run(f"-l build={value} -o yaml").stdout


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "give the nodes' labels with --selector"),
        ("--name a --canary 1", "give the nodes' labels with --selector"),
        ("-l ''", "--selector: '' is no test of a label"),
        ("-l a!=b", "--selector: 'a!=b' must require a label"),
        ("-l a=b --to =", "--to: '=' is no test of a label"),
        ("-l a=b --name ../x", "--name: '../x' cannot be a name"),
        ("--name January", "--name: 'January' cannot be a name"),
        ("-l a=b --canary 0", "--canary: should be greater than or equal to 1"),
        ("-l a=b --soak 30", "--soak: '30' is not a duration: add its unit"),
        ("-l a=b --max-nodes 9999", "--max-nodes: should be less than or equal to 2000"),
        (
            "-l a=b --window weekends",
            "--window: 'weekends' is not \"[DAYS] START DURATION [ZONE]\"",
        ),
        ("-l a=b --window 'Sa 01:00 5h'", "--window: 'Sa' is no day"),
        ("-l a=b --window '25:00 5h'", "--window: must start at a time of day"),
        (
            "-l a=b --window '01:00 8d'",
            "--window's duration: must be more than 0, and at most 168h",
        ),
        ("-l a=b --window '01:00 5h Berlin'", "--window: 'Berlin' is no IANA time zone"),
        ("-l a=b --eks-version 1.34", "EKS needs both --eks-cluster and --eks-nodegroup"),
        (f"{EKS} --eks-version v1.34", "--eks-version: must be a Kubernetes version such as 1.34"),
        ("--eks-cluster a --eks-nodegroup 'b,c'", "--eks-nodegroup: must be a name"),
        (f"{EKS} --karpenter", "an upgrade has one platform"),
    ],
)
def test_a_bad_flag_is_named_before_the_cluster_is_asked(run, line, complaint):
    result = run(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert complaint in result.stderr
