"""The signs, deadlines and fates of the platforms' rows, and node conditions as signs."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.scale import objects
from nodeevictor.cluster.signals import node_transform, read_signals
from nodeevictor.daemon.settings import SettingsError
from nodeevictor.kube.objects import Node, NodeCondition, NodeStatus
from nodeevictor.model.drainers import built_in
from nodeevictor.model.snapshot import Rules
from nodeevictor.upgrade.plan.result import Outcome
from tests.unit.fuzz.static_cluster import StaticCluster, review
from tests.unit.plan import fleets
from tests.unit.plan.test_assessment import NEW, OLD, THREE, paced, plan
from tests.unit.test_signals import KURED, REBOOT, node, seen, table_from

AKS = {"kubernetes.azure.com/agentpool": "db"}
GARDENER = {"node.gardener.cloud/machine-name": "m"}
KOPS = {"kops.k8s.io/instancegroup": "nodes"}
KOPS_TAINT = "kops.k8s.io/scheduled-for-update:PreferNoSchedule"
TALOS = {"talos.dev/owned-annotations": '["extensions.talos.dev/schematic"]'}
TALOS_DRAINS = TALOS | {"talos.dev/cordoned": "true"}
UPGRADER = "system:serviceaccount:system-upgrade:system-upgrade"
RANCHERS_UPGRADER = "system:serviceaccount:cattle-system:system-upgrade-controller"


def having(subject, kind, status="True", message=""):
    condition = NodeCondition(type=kind, status=status, message=message)
    return replace(subject, status=NodeStatus(conditions=(condition,)))


def scheduled(event, subject=None):
    message = f"{event} Scheduled: Thu, 29 Oct 2026 14:34:26 GMT."
    return having(subject or node(cordon=True, labels=AKS), "VMEventScheduled", message=message)


@pytest.mark.parametrize(
    ("subject", "user", "drainer", "returns", "allows", "forces"),
    [
        (node(cordon=True, annotations=TALOS_DRAINS), "system:node:n", "talos", False, 300, True),
        (node(cordon=True, annotations=TALOS_DRAINS | REBOOT), "x", "talos", True, 300, True),
        (node(cordon=True, annotations=TALOS), "admin", "talos", False, 300, True),
        (node(cordon=True, labels=GARDENER), "x", "gardener", False, 7200, True),
        (
            node(cordon=True, labels=GARDENER, annotations=REBOOT),
            "x",
            "gardener",
            False,
            7200,
            True,
        ),
        (
            having(node(cordon=True, labels=GARDENER), "Terminating"),
            KURED,
            "gardener",
            False,
            7200,
            True,
        ),
        (node(KOPS_TAINT, cordon=True, labels=KOPS), "admin", "kops", False, 900, False),
        (node(cordon=True, labels=KOPS, annotations=REBOOT), "admin", "kops", False, 900, False),
        (node(cordon=True), UPGRADER, "system-upgrade-controller", True, 900, False),
        (node(cordon=True), RANCHERS_UPGRADER, "system-upgrade-controller", True, 900, False),
        (node(cordon=True, labels=AKS), "aksService", "aks", False, 1800, True),
        (scheduled("Redeploy"), "aksService", "aks-auto-drain", False, 300, True),
        (scheduled("Preempt"), "x", "aks-auto-drain", False, 300, True),
        (scheduled("Something new"), KURED, "aks-auto-drain", False, 300, True),
        (scheduled("Freeze"), "aksService", "aks", False, 1800, True),
        (scheduled("Reboot"), "aksService", "aks", False, 1800, True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_platform_is_known_from_the_cache(subject, user, drainer, returns, allows, forces):
    found = seen(node_transform(built_in())(subject), user)
    assert (found.drainer, found.annotations.reboots) == (drainer, returns)
    assert (found.deadline.at - 1000, found.deadline.forces) == (allows, forces)


@pytest.mark.parametrize(
    ("subject", "notices"),
    [
        (node(KOPS_TAINT, labels=KOPS), ("kops",)),
        (node("deployment.machine.sapcloud.io/prefer-no-schedule=True"), ("gardener",)),
        (having(node(), "MaintenancePlanned"), ("kubectl",)),
        (scheduled("Redeploy", node(labels=AKS)), ("aks-auto-drain",)),
        (scheduled("Freeze", node(labels=AKS)), ()),
        (having(node(labels=AKS), "VMEventScheduled", "False"), ()),
        (having(node(), "DrainInProgress", "False"), ()),
        (having(node(), "DrainInProgress", "Unknown"), ()),
        (node(annotations=TALOS_DRAINS), ()),  # left behind by an uncordon by hand
    ],
)
def test_these_are_notices_at_most(subject, notices):
    found = seen(subject)
    assert (found.notices, found.is_marked) == (notices, False)
    assert not (notices and found.notice_reboots)


def test_a_drain_in_progress_is_a_mark_that_promises_no_return():
    found = seen(having(node(), "DrainInProgress"), KURED)
    assert (found.is_marked, found.annotations.reboots) == (True, False)


def test_another_tools_terminating_condition_is_not_gardeners():
    assert seen(having(node(cordon=True), "Terminating"), "x").drainer == "kubectl"


def test_a_cached_node_keeps_only_the_conditions_that_are_signs():
    content, condense = objects.node(0), node_transform(built_in())
    content["status"]["conditions"].append({"type": "VMEventScheduled", "status": "False"})
    assert condense(msgspec.convert(content, Node)).status.conditions == ()
    content["status"]["conditions"].append({"type": "DrainInProgress", "status": "True"})
    [kept] = condense(msgspec.convert(content, Node)).status.conditions
    assert kept.type == "DrainInProgress"


def test_a_row_from_the_settings_can_name_a_condition_and_its_status(tmp_path):
    row = '{name: repair, notices: [{condition: KernelReady, value: "False"}]}'
    table = table_from(tmp_path, f"drainers: [{row}]")
    for status, notices in (("False", ("repair",)), ("True", ())):
        cached = node_transform(table)(having(node(), "KernelReady", status))
        assert read_signals(cached, table).notices == notices


def test_only_a_condition_has_messages(tmp_path):
    with pytest.raises(SettingsError, match="exceptMessages needs a condition"):
        table_from(tmp_path, "drainers: [{name: x, marks: [{taint: a, exceptMessages: [b]}]}]")


def old_nodes(labels=None, annotations=None):
    nodes = (fleets.node(name, labels=labels) for name in OLD)
    return [
        replace(each, metadata=replace(each.metadata, our_annotations=annotations or {}))
        for each in nodes
    ]


@pytest.mark.parametrize(
    ("nodes", "drainer", "outcome"),
    [
        (old_nodes(GARDENER), "gardener", Outcome.FINISHES),
        (old_nodes(KOPS), "kops", Outcome.LATE),
        (old_nodes(annotations=TALOS), "talos", Outcome.LATE),
        (old_nodes(AKS), "aks", Outcome.FINISHES),
        ([scheduled("Redeploy", each) for each in old_nodes(AKS)], "aks-auto-drain", Outcome.LATE),
    ],
)
def test_a_plan_sets_a_copy_against_the_platforms_deadline(nodes, drainer, outcome):
    database = fleets.policy(THREE, drain_state=paced(hold=1000, total=1000))
    result = plan(database, cluster=[*nodes, *NEW])
    assert (result.outcome, drainer in result.method) == (outcome, True)


def test_a_plan_copies_nothing_for_system_upgrade_controller():
    result = plan(fleets.policy(THREE), drainer="system-upgrade-controller")
    assert [step.strategies for step in result.steps] == [["Maintenance"]] * 3


def test_a_plan_does_not_pass_where_aks_would_refuse_a_pdb_that_is_tight_at_rest():
    database = fleets.policy(THREE, drain_state=paced(), rules=Rules(mark_is_request=True))
    assert plan(database, cluster=[*old_nodes(GARDENER), *NEW]).outcome is Outcome.FINISHES
    result = plan(database, cluster=[*old_nodes(AKS), *NEW])
    assert (result.outcome, "AKS refuses" in result.summary + str(result.unknowns)) == (
        Outcome.UNKNOWN,
        True,
    )


def test_a_hold_has_the_words_that_keep_ansibles_loop_going():
    cluster = StaticCluster(is_healthy=False)
    cluster.run(json.dumps(review()).encode())
    [(_, body)] = cluster.answers
    status = json.loads(body)["response"]["status"]
    assert (status["code"], "disruption budget" in status["message"]) == (429, True)
