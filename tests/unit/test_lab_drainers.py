"""The checks that the stand-in autoscalers make before they touch a node."""

import time

import msgspec
import pytest

from nodeevictor.kube.objects import Budget
from nodeevictor.lab.drainers import karpenter
from nodeevictor.lab.drainers.pods import Pod
from nodeevictor.model.units import format_instant

KEY = "karpenter.sh/disrupted"


def pod(*, tolerations=(), phase="Running", **metadata):
    metadata = {"name": "db-0", "namespace": "db", "labels": {"app": "db"}, **metadata}
    body = {"metadata": metadata, "spec": {"tolerations": tolerations}, "status": {"phase": phase}}
    return msgspec.convert(body, Pod)


def budget(allowed, *, namespace="db", app="db"):
    body = {
        "metadata": {"name": "pdb", "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }
    return msgspec.convert(body, Budget)


@pytest.mark.parametrize(
    ("toleration", "is_skipped"),
    [
        ({"operator": "Exists"}, True),
        ({"key": KEY}, True),
        ({"key": KEY, "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": KEY, "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": KEY, "value": "yes"}, False),
        ({"key": "another", "operator": "Exists"}, False),
    ],
)
def test_karpenter_skips_a_pod_that_tolerates_its_taint(toleration, is_skipped):
    assert (karpenter.awaited([pod(tolerations=[toleration])]) == []) is is_skipped


@pytest.mark.parametrize(("late_by", "is_awaited"), [(-30, True), (30, True), (90, False)])
def test_karpenter_gives_a_pod_that_does_not_stop_one_more_minute(late_by, is_awaited):
    stopping = pod(deletionTimestamp=format_instant(time.time() - late_by))
    assert bool(karpenter.awaited([stopping])) is is_awaited


def test_karpenter_asks_for_a_critical_pod_last():
    critical, other = pod(), pod(name="web")
    critical.spec["priorityClassName"] = "system-cluster-critical"
    assert karpenter.first_to_go([critical, other]) == [other]
    assert karpenter.first_to_go([critical]) == [critical]


@pytest.mark.parametrize(
    ("member", "budgets", "cause"),
    [
        (pod(), [], None),
        (pod(), [budget(1)], None),
        (pod(), [budget(0)], "the budget pdb allows no disruption of db-0"),
        (pod(), [budget(0, namespace="other"), budget(0, app="other")], None),
        (pod(), [budget(1), budget(1)], "db-0 has more than one budget"),
        (pod(phase="Succeeded"), [budget(0)], None),
        (
            pod(annotations={karpenter.DO_NOT_DISRUPT: "true"}),
            [],
            "db-0 has the annotation karpenter.sh/do-not-disrupt",
        ),
    ],
)
def test_what_keeps_karpenter_from_starting(member, budgets, cause):
    assert karpenter.blocker([member], budgets) == cause


@pytest.mark.parametrize(("kind", "stays"), [("DaemonSet", True), ("StatefulSet", False)])
def test_a_daemon_sets_pod_stays_with_its_node(kind, stays):
    assert pod(ownerReferences=[{"kind": kind}]).belongs_to_its_node is stays
