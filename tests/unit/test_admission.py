"""The webhook's table of answers, with at least one case for each row."""

from dataclasses import dataclass, field

import msgspec
import pytest
from msgspec.structs import replace

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.admission.evictions import TABLE, decide
from nodeevictor.daemon.admission.table import (
    Allow,
    Deny,
    Eviction,
    Live,
    Lookup,
    NeedLive,
    NotFound,
    ProbeReply,
    Question,
)
from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy.anchors import anchor_name
from nodeevictor.daemon.policy.config import parse_policy
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.results import PlanResult
from nodeevictor.daemon.policy.view import Disruptions, Placement, PolicyView
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.objects import Meta, Node, Pod, Policy
from nodeevictor.model.drain_state import DrainState, FreedDisk
from nodeevictor.model.drainers import built_in
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.names import ANCHOR as ANCHOR_LABEL
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Member, Storage
from nodeevictor.model.state import DepartedPod, State
from nodeevictor.telemetry.events import ObjectReference

NOW = 1000.0
DAEMON = {"username": "daemon", "token": "secret"}
DESCHEDULER = {"username": "system:serviceaccount:kube-system:descheduler"}
KARPENTER = {"username": "system:serviceaccount:karpenter:karpenter"}


def clock():
    return NOW


def node(name, **spec):
    return msgspec.convert({"metadata": {"name": name, "uid": f"uid-{name}"}, "spec": spec}, Node)


def pod(name="db-0", on="old", uid="first", owner=("StatefulSet", "db", ""), **metadata):
    controller = dict(zip(("kind", "name", "uid"), owner, strict=True), controller=True)
    metadata |= {"name": name, "namespace": "ns", "uid": uid, "ownerReferences": [controller]}
    return msgspec.convert({"metadata": metadata, "spec": {"nodeName": on}}, Pod)


def config(name="db", **spec):
    spec["workload"] = {"kind": "StatefulSet", "name": name}
    context = DriverContext(None, "ns", clock, tuple)
    return parse_policy(spec, context, last_target={}, mid_drain=False)


def policy(its_pod, storage=Storage.LOCAL, *, at=None, **fields):
    """A policy with the one member db-0, which is `at` a node if its pod is on none."""
    on = its_pod.spec.node_name if its_pod else ""
    member = Member(
        id="m",
        pod="db-0",
        pod_uid=its_pod.metadata.uid if its_pod else "",
        scheduled=bool(on),
        node=on or at,
        storage=storage,
    )
    view = PolicyView(
        key="ns/db",
        subject=ObjectReference("DrainPolicy", "db", "uid-policy", "ns"),
        policy=Policy(metadata=Meta(name="db")),
        config=config(),
        pod_selector=config().fallback_selectors[0],
        in_own_namespace=False,
        state=State(version=1),
        damage="",
        drain_state=DrainState(),
        disrupted_at=0,
        acting=False,
        cached_pods={"db-0": its_pod} if its_pod else {},
        placement=Placement(members={"m": member}, nodes=frozenset({member.node})),
        overlap="",
        disks={},
        departed_pods={},
        disruptions=Disruptions(),
        plan=None,
        changed=False,
        crash=None,
        probe=None,
        missing_permissions="",
        caches_unsynced="",
        is_observing=False,
    )
    return replace(view, **fields)


def planned(reason, at=NOW):
    decision = MemberDecision(
        database="ns/db", member="m", pod="db-0", node="old", hold=Hold(reason, "why")
    )
    return PlanResult(
        planned_at=at,
        drain_state=DrainState(),
        member_decisions=(decision,),
        nodes_to_taint=frozenset(),
    )


OLD, NEW = node("old", unschedulable=True), node("new")
NODES = {"old": OLD, "new": NEW}
POD, SUCCESSOR, PENDING = pod(), pod(on="new", uid="second"), pod(on="", uid="second")
STRANGER = pod("web-0", owner=("StatefulSet", "web", ""))
LEFT = {"db-0": DepartedPod(pod_uid="first", node="old", node_uid="uid-old", at=NOW)}
GUARDED, BARE = policy(POD), policy(None, at="old")
RELEASED = replace(
    BARE,
    state=State(
        version=1, drain_state=DrainState(freed=(FreedDisk(member="m", node_uid="uid-old"),))
    ),
    plan=planned(Reason.RELEASED),
)
MOVED = policy(SUCCESSOR, Storage.NETWORK, departed_pods=LEFT)
ANCHOR = pod(anchor_name("old"), owner=("Namespace", "own", ""), labels={ANCHOR_LABEL: "Webhook"})
ANCHOR = replace(ANCHOR, metadata=replace(ANCHOR.metadata, namespace="own"))
ANCHOR_NAME = ANCHOR.metadata.name


@dataclass
class Case:
    """An eviction of db-0 by kubectl. Only the node `old` is cordoned."""

    row: str
    policy: PolicyView | None
    answer: object  # a verdict's type, or the reason of a hold
    request: dict = field(default_factory=dict)
    live_pod: Pod | None = None
    live_nodes: dict = field(default_factory=lambda: NODES)
    new_policies: dict = field(default_factory=dict)
    anchor: Pod | None = None
    synced: bool = True
    reads: str = ""  # the live reads that it costs, in order
    records: tuple = ()  # the pods and nodes of the requests to record


NOTED = (("db-0", "old"),)
PROBE = {"name": f"db-{PROBE_MARK}1", "dry_run": True}
OBSERVING = replace(GUARDED, is_observing=True)
CASES = {
    "a probe": Case("probe", GUARDED, ProbeReply, DAEMON | PROBE, synced=False),
    "the daemon": Case("own_eviction", GUARDED, Allow, DAEMON, synced=False),
    "an allowed evictor": Case("allowed_evictor", GUARDED, Allow, {"username": "trusted"}),
    "an observed pod": Case("observed_pod", OBSERVING, Allow, synced=False),
    "its neighbour": Case("observed_namespace", OBSERVING, Allow, {"name": "web-0"}, synced=False),
    "start-up": Case("caches_behind", None, Reason.NOT_SYNCED, synced=False),
    "a first request": Case("guarded_pod", GUARDED, Reason.CHECKING, records=NOTED),
    "the daemon's name with no token": Case(
        "guarded_pod", GUARDED, Reason.CHECKING, {"username": "daemon"}, records=NOTED
    ),
    "a planned hold": Case(
        "guarded_pod",
        replace(GUARDED, plan=planned(Reason.MEMBER_DOWN)),
        Reason.MEMBER_DOWN,
        records=NOTED,
    ),
    "a hold that this request ends": Case(
        "guarded_pod",
        replace(GUARDED, plan=planned(Reason.MARK_DELAY)),
        Reason.CHECKING,
        records=NOTED,
    ),
    "an invalid policy": Case(
        "guarded_pod", replace(GUARDED, overlap="x"), Reason.INVALID_POLICY, records=NOTED
    ),
    "a stopping pod": Case(
        "guarded_pod", policy(pod(deletionTimestamp="now")), Reason.TERMINATING, records=NOTED
    ),
    "a drainer whose mark is unknown": Case(
        "guarded_pod",
        policy(pod(on="new")),
        Reason.NEEDS_REQUEST,
        KARPENTER,
        records=(("db-0", "new"),),
    ),
    "a pod on no node": Case("guarded_pod", policy(PENDING), Reason.NEEDS_REQUEST),
    "another pod's UID": Case("guarded_pod", GUARDED, Reason.CHECKING, {"uid": "other"}),
    "a dry run": Case("guarded_pod", GUARDED, Allow, {"dry_run": True}),
    "a dry run that would be held": Case(
        "guarded_pod", replace(GUARDED, overlap="x"), Reason.INVALID_POLICY, {"dry_run": True}
    ),
    "an anchor over a needed disk": Case(
        "anchor_pod",
        BARE,
        Reason.CHECKING,
        {"name": ANCHOR_NAME, "namespace": "own"},
        anchor=ANCHOR,
        reads="old",
        records=((ANCHOR_NAME, "old"),),
    ),
    "an anchor over a released disk": Case(
        "anchor_pod",
        RELEASED,
        Reason.EVICTING,
        {"name": ANCHOR_NAME, "namespace": "own"},
        anchor=ANCHOR,
        reads="old",
    ),
    "a deleted anchor": Case(
        "missing_pod",
        RELEASED,
        NotFound,
        {"name": ANCHOR_NAME, "namespace": "own"},
        reads="old pod",
    ),
    "dots for a name": Case("impossible_name", GUARDED, NotFound, {"name": ".."}),
    "a missing pod": Case("missing_pod", policy(None, Storage.NETWORK), NotFound, reads="pod"),
    "a missing pod's needed disk": Case(
        "missing_pod",
        BARE,
        Reason.CHECKING,
        anchor=ANCHOR,
        reads="pod old",
        records=(*NOTED, (ANCHOR_NAME, "old")),
    ),
    "a released disk": Case("missing_pod", RELEASED, NotFound, reads="pod old"),
    "a release that no recent plan confirms": Case(
        "missing_pod",
        replace(RELEASED, plan=planned(Reason.RELEASED, at=NOW - 10)),
        Reason.CHECKING,
        reads="pod old",
        records=NOTED,
    ),
    "a disk whose node is gone": Case(
        "missing_pod", BARE, NotFound, live_nodes={}, reads="pod old"
    ),
    "a disk on an unmarked node": Case(
        "missing_pod",
        policy(None, at="new"),
        Reason.CHECKING,
        reads="pod new",
        records=(("db-0", "new"),),
    ),
    "the same, for a caller that removes no node": Case(
        "missing_pod", policy(None, at="new"), NotFound, DESCHEDULER, reads="pod new"
    ),
    "the same, with a cordon that the cache lacks": Case(
        "missing_pod",
        policy(None, at="new"),
        Reason.CHECKING,
        DESCHEDULER,
        live_nodes={"new": node("new", unschedulable=True)},
        reads="pod new",
        records=(("db-0", "new"),),
    ),
    "a missing pod before the pods are listed": Case(
        "missing_pod", policy(None, pods_unsynced="x"), Reason.NOT_SYNCED, reads="pod"
    ),
    "a policy that is not cached yet": Case(
        "new_policy",
        None,
        Reason.NOT_SYNCED,
        live_pod=POD,
        new_policies={"ns/db": config()},
        reads="pod policies",
    ),
    "a stranger": Case(
        "unguarded_pod",
        GUARDED,
        Allow,
        {"name": "web-0"},
        live_pod=STRANGER,
        new_policies={"ns/other": config("other")},
        reads="pod policies",
    ),
    "a policy whose gate is a PDB": Case(
        "unguarded_pod",
        replace(GUARDED, config=config(gate="Budget")),
        Allow,
        live_pod=POD,
        reads="pod policies",
    ),
    "a successor elsewhere": Case(
        "successor", MOVED, NotFound, live_pod=SUCCESSOR, reads="pod new"
    ),
    "an unscheduled successor": Case(
        "successor",
        policy(PENDING, Storage.NETWORK, departed_pods=LEFT),
        NotFound,
        live_pod=PENDING,
        reads="pod",
    ),
    "a successor that waits for its needed disk": Case(
        "successor",
        policy(PENDING, at="old"),
        Reason.CHECKING,
        live_pod=PENDING,
        reads="pod old",
        records=NOTED,
    ),
    "a successor before the pods are listed": Case(
        "successor",
        replace(MOVED, pods_unsynced="x"),
        Reason.NOT_SYNCED,
        live_pod=SUCCESSOR,
        reads="pod",
    ),
    "an uncached member": Case(
        "other_guarded_pod", BARE, Reason.CHECKING, live_pod=POD, reads="pod", records=NOTED
    ),
} | {
    f"a successor {what}": Case(
        "other_guarded_pod",
        view,
        Reason.CHECKING,
        request,
        live_pod=SUCCESSOR,
        live_nodes={"new": node("new", **spec)},
        reads="pod new" if spec else "pod",
        records=(("db-0", "new"),),
    )
    for what, view, request, spec in (
        ("on a cordoned node", MOVED, {}, {"unschedulable": True}),
        ("under a new taint", MOVED, {}, {"taints": [{"key": "x", "effect": "NoSchedule"}]}),
        ("that is named by its UID", MOVED, {"uid": "second"}, {}),
        ("on a local disk, with no drain left", policy(SUCCESSOR, departed_pods=LEFT), {}, {}),
    )
}
NEIGHBOUR = replace(GUARDED, key="ns/other", config=config("other"), cached_pods={})
CASES["an uncached observed pod"] = Case(
    "observed_new_pod", replace(BARE, is_observing=True), Allow, live_pod=POD, reads="pod"
)


class Policies(list):
    """A registry that has these views."""

    def views_in(self, namespace):
        return self if namespace == "ns" else []

    def views_on(self, node):
        return [each for each in self if node in each.placement.nodes]

    def policy_for(self, pod):
        return next((each for each in self if each.selects(pod)), None)


class ViewsOfAHealthyDatabase(Views):
    def foreseen_hold(self, policy, member):
        return None


def views_of(case):
    cluster = Cluster(None, clock, namespace="own", watch_period=60, drainers=built_in())
    for watch in cluster.watches:
        watch.synced = case.synced
    cluster.nodes.items = {("", name): each for name, each in NODES.items()}
    cluster.anchors.items = {("own", ANCHOR_NAME): case.anchor} if case.anchor else {}
    cluster.drained, cluster.marked_since = {"old"}, {"old": NOW}
    policies = Policies(filter(None, [case.policy]))
    if case.row == "observed_new_pod":
        policies.append(NEIGHBOUR)  # it still holds, so the namespace is not only observed
    credential = Credential(**DAEMON)
    return ViewsOfAHealthyDatabase(
        cluster=cluster,
        policies=policies,
        requests=EvictionRequests(None, cluster, clock, credential, lifetime=600),
        snapshot_of=None,
        credential=credential,
        leadership=Leadership(clock, observe_only=True),
        clock=clock,
        settings=Settings.model_validate({"namespace": "own", "allowedEvictors": ["trusted"]}),
    )


def ask(case):
    """Return the name of the row that answers, its verdict, and the live reads."""
    request = Eviction(**{"namespace": "ns", "name": "db-0", "username": "admin"} | case.request)
    views, live, reads = views_of(case), Live(), []
    while isinstance(verdict := decide(request, views, live), NeedLive):
        pods, nodes, policies = dict(live.pods), dict(live.nodes), live.new_policies
        if verdict.lookup is Lookup.POD:
            pods[verdict.name] = case.live_pod
        elif verdict.lookup is Lookup.NODE:
            nodes[verdict.name] = case.live_nodes.get(verdict.name)
        else:
            policies = case.new_policies
        reads.append(verdict.name if verdict.lookup is Lookup.NODE else verdict.lookup.name.lower())
        live = Live(pods, nodes, policies)
    row = next(row for row in TABLE if row(Question(request, views, live)))
    return row.__name__, verdict, " ".join(reads)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_answer(case):
    row, verdict, reads = ask(case)
    is_held = isinstance(verdict, Deny)
    answer = verdict.hold.reason if is_held else type(verdict)
    records = tuple((each.name, each.node) for each in verdict.requests) if is_held else ()
    assert (row, answer, reads, records) == (case.row, case.answer, case.reads, case.records)


def test_every_row_has_a_case():
    assert {case.row for case in CASES.values()} == {row.__name__ for row in TABLE}


def test_a_policy_that_is_cached_during_the_reads_holds_the_pod_and_records_nothing():
    request = Eviction(namespace="ns", name="db-0", username="admin")
    views = views_of(Case("", policy(None, Storage.NETWORK), None))
    verdict = decide(request, views, Live({"db-0": POD}, {}, {}))
    assert (verdict.hold.reason, verdict.requests) == (Reason.NOT_SYNCED, ())


def test_only_a_real_eviction_of_an_observed_pod_is_an_event():
    real, dry = (ask(Case("", OBSERVING, None, {"dry_run": each}))[1] for each in (False, True))
    assert [each.name for each in real.would_hold.subjects] == ["db", "old"]
    assert (dry.would_hold, dry.warning) == (None, real.warning)
    assert real.warning.endswith("but the daemon is observe-only")


def test_a_withdrawn_request_hides_no_hold_of_the_plan():
    assert ask(CASES["a first request"])[1].hold_if_withdrawn.reason is Reason.WITHDRAWN
    assert ask(CASES["a planned hold"])[1].hold_if_withdrawn is None
