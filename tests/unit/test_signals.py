"""What the table of drainers makes of a node, and of whoever asks for its pods."""

import msgspec
import pytest

from nodeevictor.cluster.signals import NodeClaim, describe, read_signals, sender
from nodeevictor.daemon.policy.disruptions import node_failure, toleration_warning
from nodeevictor.daemon.settings import SettingsError, load_settings
from nodeevictor.kube.objects import Node, Pod, PodSpec
from nodeevictor.model.drainers import built_in, extended
from nodeevictor.model.snapshot import Request

SA = "system:serviceaccount:kube-system:"
KURED, EKS = f"{SA}kured", "eks:node-manager"
GROUP = {"eks.amazonaws.com/nodegroup": "workers"}
MCO = "machineconfiguration.openshift.io/"
MCO_DRAINS = {f"{MCO}desiredDrain": "drain-new", f"{MCO}lastAppliedDrain": "uncordon-old"}


def node(*taints, cordon=False, labels=None, annotations=None):
    def taint(text):
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        return {"key": key, "value": value, "effect": effect or "NoSchedule"}

    metadata = {"name": "n", "labels": labels or {}, "annotations": annotations or {}}
    spec = {"unschedulable": cordon, "taints": [taint(each) for each in taints]}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Node)


def seen(subject, *users, table=None, claim=None):
    table = table or built_in()
    return describe(
        subject,
        read_signals(subject, table, claim),
        table,
        marked_since=0,
        request=Request(1000, 1000, 1000) if users else None,
        requesters={sender(table, user).name for user in users},
    )


@pytest.mark.parametrize(
    ("subject", "user", "drainer", "returns", "allows"),
    [
        (node(cordon=True), "alice", "kubectl", False, None),
        (node(cordon=True, labels=GROUP), EKS, "eks", False, 900),
        (node("eks.amazonaws.com/nodegroup=unschedulable"), "unknown", "eks", False, 900),
        (node("karpenter.sh/disrupted"), f"{SA}karpenter", "karpenter", False, None),
        (node("ToBeDeletedByClusterAutoscaler=17"), "x", "cluster-autoscaler", False, 120),
        (
            node("aws-node-termination-handler/spot-itn=1"),
            "x",
            "node-termination-handler",
            False,
            120,
        ),
        (
            node(
                cordon=True, labels={"aws-node-termination-handler/action": "UncordonAfterReboot"}
            ),
            f"{SA}aws-node-termination-handler",
            "node-termination-handler-maintenance",
            False,
            120,
        ),
        (node(cordon=True, labels={"cloud.google.com/gke-nodepool": "p"}), "x", "gke", False, 3600),
        (
            node(cordon=True, labels={"kubernetes.azure.com/agentpool": "p"}),
            "x",
            "aks",
            False,
            1800,
        ),
        (
            node(cordon=True, annotations={"cluster.x-k8s.io/machine": "m"}),
            "x",
            "cluster-api",
            False,
            None,
        ),
        (node(cordon=True, labels=GROUP), KURED, "kured", True, None),
        (
            node(annotations=MCO_DRAINS),
            "system:serviceaccount:openshift-machine-config-operator:machine-config-controller",
            "machine-config-operator",
            True,
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_drainer_is_known_with_no_set_up(subject, user, drainer, returns, allows):
    found = seen(subject, user)
    assert (found.is_marked, found.drainer, found.annotations.reboots) == (True, drainer, returns)
    assert (found.deadline and found.deadline.at - 1000) == allows


@pytest.mark.parametrize(
    ("subject", "claim", "drainer"),
    [
        (node("DeletionCandidateOfClusterAutoscaler:PreferNoSchedule"), None, "cluster-autoscaler"),
        (node("node.cluster.x-k8s.io/outdated-revision:PreferNoSchedule"), None, "cluster-api"),
        (node("weave.works/kured-node-reboot:PreferNoSchedule"), None, "kured"),
        (node("UpdateInProgress:PreferNoSchedule"), None, "machine-config-operator"),
        (node(), NodeClaim({"Drifted": "True"}), "karpenter"),
    ],
)
def test_a_notice_is_no_mark(subject, claim, drainer):
    found = seen(subject, claim=claim)
    assert (found.notices, found.is_marked, found.annotations.reboots) == ((drainer,), False, False)


@pytest.mark.parametrize(
    "subject",
    [
        node("eks.amazonaws.com/nodegroup=other", labels=GROUP),
        node(annotations={f"{MCO}desiredDrain": "uncordon-new"}),
        node(annotations={f"{MCO}desiredDrain": "drain-a", f"{MCO}lastAppliedDrain": "drain-a"}),
        node("nodeevictor.io/emptying"),
    ],
)
def test_these_are_no_marks(subject):
    assert not seen(subject).is_marked


@pytest.mark.parametrize(
    ("username", "requested_by", "drainer"),
    [
        (f"{SA}descheduler-sa", "", "descheduler"),
        ("anyone", "sigs.k8s.io/descheduler", "descheduler"),
        (f"{SA}vpa-updater", "", "vpa"),
        (f"{SA}vertical-pod-autoscaler-updater", "", "vpa"),
    ],
)
def test_these_leave_the_node_where_it_is(username, requested_by, drainer):
    row = sender(built_in(), username, requested_by)
    assert (row.name, row.node) == (drainer, "Stays")


REBOOT = {"nodeevictor.io/intent": "reboot"}


@pytest.mark.parametrize(
    ("subject", "users", "returns"),
    [
        (node(cordon=True), [], False),
        (node(cordon=True), [KURED, "alice"], False),
        (node(cordon=True), [KURED, EKS], False),
        (node(cordon=True), [f"{SA}kured-impostor"], False),
        (node("karpenter.sh/disrupted", cordon=True), [KURED], False),
        (node("aws-node-termination-handler/scheduled-maintenance", cordon=True), [KURED], False),
        (
            node(cordon=True, annotations={"weave.works/kured-reboot-in-progress": "x"}),
            ["alice"],
            False,
        ),
        (node(cordon=True, annotations={"nodeevictor.io/intent": "replace"}), [KURED], False),
        (node(cordon=True, annotations={"nodeevictor.io/evacuate": "yes"}), [KURED], False),
        (node(annotations=MCO_DRAINS), [], True),
        (node(annotations=MCO_DRAINS), ["alice"], False),
        (node(cordon=True, annotations=REBOOT), ["alice"], True),
        (node(cordon=True, labels=GROUP, annotations=REBOOT), ["alice"], False),
        (node(cordon=True, labels=GROUP, annotations=REBOOT), [KURED], True),
        (node(cordon=True, annotations=REBOOT), [EKS], False),  # left over from the last reboot
        (node("karpenter.sh/disrupted", annotations=REBOOT), [], False),
    ],
)
def test_a_node_returns_only_if_nothing_says_otherwise(subject, users, returns):
    assert seen(subject, *users).annotations.reboots is returns


def test_a_platforms_label_alone_gives_a_guess_that_closes_no_node():
    guess = seen(node(cordon=True, labels=GROUP), "alice").deadline
    assert ("if this drain is its own" in guess.source, guess.keep_closed) == (True, 0)
    excluded = {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}
    assert seen(node(cordon=True, labels=GROUP | excluded), "x").deadline.keep_closed == 86400
    assert seen(node(cordon=True, labels=excluded), "x").deadline is None


def test_the_annotation_beats_the_row_and_an_earlier_node_claim_beats_both():
    subject = node(cordon=True, annotations={"nodeevictor.io/deadline": "1970-01-01T01:00:00Z"})
    assert seen(subject, EKS).deadline.at == 3600
    assert seen(subject, EKS, claim=NodeClaim(terminates_at=9000)).deadline.at == 3600
    found = seen(subject, EKS, claim=NodeClaim(terminates_at=2000)).deadline
    assert (found.at, found.less_grace) == (2000, True)


def test_an_evacuation_has_no_deadline_and_no_drainer():
    annotations = {
        "nodeevictor.io/evacuate": "true",
        "nodeevictor.io/deadline": "2030-01-01T00:00Z",
    }
    found = seen(node(labels=GROUP, annotations=annotations), "alice")
    assert (found.is_marked, found.voluntary, found.deadline, found.request) == (
        True,
        True,
        None,
        None,
    )


def table_from(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    settings = load_settings(tmp_path / "settings.yaml", {}, {})
    return extended(settings.drainers, settings.drain_taints)


def test_settings_add_rows_and_change_single_fields(tmp_path):
    table = table_from(
        tmp_path,
        """
        drainTaints: [example.com/old]
        drainers:
          - {name: eks, deadline: 20s}
          - name: patcher
            marks: [{label: example.com/patching, value: "wave-*"}]
            users: ["system:serviceaccount:ops:patcher"]
            node: Returns
        """,
    )
    assert seen(node(cordon=True), EKS, table=table).deadline.at == 1020
    assert seen(node("example.com/old"), table=table).is_marked
    patched = node(labels={"example.com/patching": "wave-2"})
    assert seen(patched, "system:serviceaccount:ops:patcher", table=table).annotations.reboots
    assert built_in()["eks"].deadline == "15m"


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("{name: x, mark: []}", "nearest valid one is marks"),
        ("{name: x, marks: [{tiant: a}]}", "nearest valid one is taint"),
        ("{name: x, marks: [{taint: a, label: b}]}", "exactly one of"),
        ("{name: x, deadline: soon}", "not a duration"),
        ("{name: x, node: Reboots}", "'Returns'"),
        ("{marks: []}", "name"),
    ],
)
def test_a_bad_row_is_refused_by_name(tmp_path, row, complaint):
    with pytest.raises(SettingsError, match=complaint):
        table_from(tmp_path, f"drainers: [{row}]")


@pytest.mark.parametrize(
    ("toleration", "named"),
    [
        ({"operator": "Exists"}, "karpenter skips them"),
        ({"key": "eks.amazonaws.com/nodegroup", "value": "unschedulable"}, "that eks drains"),
        ({"operator": "Exists", "effect": "NoExecute"}, None),
        ({"key": "dedicated", "operator": "Exists"}, None),
    ],
)
def test_tolerating_a_drainers_taint_draws_a_warning(toleration, named):
    warning = toleration_warning(
        msgspec.convert({"tolerations": [toleration]}, PodSpec), built_in()
    )
    assert named in warning if named else not warning


@pytest.mark.parametrize(
    ("subject", "tolerations", "kind"),
    [
        (None, [], "NodeLost"),
        (node("node.kubernetes.io/unreachable:NoExecute"), [{"operator": "Exists"}], "NodeLost"),
        (node("x:NoExecute"), [], "NoExecute"),
        (node("x:NoExecute"), [{"operator": "Exists", "tolerationSeconds": 600}], "NoExecute"),
        (node("x:NoExecute"), [{"operator": "Exists"}], None),
        (node("x"), [], None),
    ],
)
def test_what_is_about_to_end_a_pod(subject, tolerations, kind):
    pod = msgspec.convert({"metadata": {"name": "p"}, "spec": {"tolerations": tolerations}}, Pod)
    assert (node_failure(pod, subject) or [None])[0] == kind


def test_a_taint_from_the_settings_outweighs_a_drainer_that_reboots():
    table = extended(drain_taints=["example.com/retire"])
    assert seen(node(cordon=True), KURED, table=table).annotations.reboots
    assert not seen(node("example.com/retire", cordon=True), KURED, table=table).annotations.reboots


def test_tolerating_a_cordon_draws_a_warning():
    tolerations = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    pod = msgspec.convert({"tolerations": tolerations}, PodSpec)
    assert "cordoned node" in toleration_warning(pod, built_in())


def test_only_the_autoscalers_notice_is_a_scale_down():
    assert seen(node("DeletionCandidateOfClusterAutoscaler:PreferNoSchedule")).notice_scales_down
    assert not seen(node("UpdateInProgress:PreferNoSchedule")).notice_scales_down


def test_an_autoscaler_that_has_asked_makes_no_scale_down_of_another_drainers_node():
    autoscaler = f"{SA}cluster-autoscaler"
    assert seen(node("ToBeDeletedByClusterAutoscaler=1"), autoscaler).scaling_down
    assert not seen(node(cordon=True), autoscaler).scaling_down
    replaced = seen(node("karpenter.sh/disrupted"), autoscaler, f"{SA}karpenter")
    assert (replaced.scaling_down, replaced.drainer) == (False, "karpenter")


def test_a_mark_alone_gives_only_the_earliest_that_a_deadline_could_be():
    marked = seen(node("eks.amazonaws.com/nodegroup=unschedulable"))
    assert (marked.deadline, marked.earliest_deadline.at) == (None, 900)
