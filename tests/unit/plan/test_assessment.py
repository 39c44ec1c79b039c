"""Plans, worked out from outlines."""

import msgspec
import pytest
from msgspec.structs import replace

from nodeevictor.cli.advice import with_advice
from nodeevictor.cli.options import parse_speed
from nodeevictor.cli.planning.view import draw_plan, exit_code
from nodeevictor.cli.screen import Page
from nodeevictor.daemon.controllers.drain.summarizing import speeds_of
from nodeevictor.kube.objects import Budget, PodSpec, Toleration
from nodeevictor.model.drain_state import DrainState, MoveDuration, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason, Transfer
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Rules, Storage, UnmanagedPdb
from nodeevictor.model.summary import Refusal, StoredHold
from nodeevictor.model.units import format_instant
from nodeevictor.upgrade.contents import Contents, LocalClaim
from nodeevictor.upgrade.plan.assessment import assess
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.result import Outcome
from nodeevictor.upgrade.plan.scenario import Scenario
from tests.unit.plan.fleets import GIB, NOW, fleet, member, members, move, node, pod, policy
from tests.unit.planner.world import BLIND, REBUILDS

OLD = ["a1", "b1", "c1"]
NEW = ["a2", "b2", "c2"]
THREE = members(*OLD)
EKS = [node(name, labels={"eks.amazonaws.com/nodegroup": "old"}) for name in OLD]
TROUBLE = StoredHold(reason="Unreadable", cause="some trouble")
NO_ZONE = StoredHold(reason="NoCapacity", cause="too few zones", wants_node=True)
REFUSAL = Refusal(zone="b", node="b1", strategy=Strategy.EXCLUSION, stored_hold=NO_ZONE)


def paced(strategy="Exclusion", hold=600, total=600, size=GIB):
    pace = MoveDuration(
        hold_seconds=hold, total_seconds=total, data_bytes=size, measured_at=NOW - 3600
    )
    return DrainState(durations={strategy: pace})


def plan(*policies, cluster=(*OLD, *NEW), nodes=OLD, contents=None, budgets=(), **scenario):
    found, wanted = fleet(policies, cluster), Scenario(nodes=nodes, **scenario)
    return assess(Evidence(found, wanted, contents or Contents(), budgets, {}))


def held(result):
    return [(each.name, each.seconds and round(each.seconds), each.fits) for each in result.nodes]


def test_a_node_waits_for_the_zone_before_it_and_then_for_its_own_copy():
    sizes = [member(f"db-{n}", where, data_bytes=n * GIB) for n, where in enumerate(OLD, 1)]
    database = policy(tuple(sizes), drain_state=paced(hold=300, total=310), rules=Rules(settle=75))
    result = plan(database, cluster=EKS)
    assert [(s.zone, s.strategies, s.bytes, round(s.seconds)) for s in result.steps] == [
        ("a", ["Exclusion"], GIB, 310),
        ("b", ["Exclusion"], 2 * GIB, 610),
        ("c", ["Exclusion"], 3 * GIB, 910),
    ]
    # EKS picks its own order, so the first node may have to wait as well.
    assert held(result) == [("a1", 385, True), ("b1", 685, True), ("c1", 985, False)]
    assert (result.outcome, round(result.seconds)) == (Outcome.LATE, 1980)
    assert result.rates[0].source.startswith("the last one moved 1.0 GiB in 5 min")
    assert {(s.supply, s.pods) for s in result.spare_capacity} == {("Replaced", 1)}
    assert plan(database, cluster=EKS, deadline=1000).outcome is Outcome.FINISHES
    assert plan(database, cluster=EKS, speed=GIB).rates[0].source == "given with --rate"


def test_an_evacuation_excludes_in_all_zones_at_once_and_its_members_share_the_rate():
    nodes = ["a1", "b1", "a3", "c1"]
    database = policy(members(*nodes), drain_state=paced())
    result = plan(database, cluster=[*nodes, *NEW], nodes=nodes, evacuation=True)
    assert [(s.zone, s.nodes, round(s.seconds)) for s in result.steps] == [
        ("a, b, c", sorted(nodes), 2400)
    ]
    capped = policy(members(*nodes), drain_state=paced(), rules=Rules(max_excluded_nodes=2))
    in_turns = plan(capped, cluster=[*nodes, *NEW], nodes=nodes, evacuation=True)
    assert [seconds for _, seconds, _ in held(in_turns)] == [1200, 1200, 2400, 2400]
    assert "removed for good" in result.irreversible[0]


def test_the_leader_goes_last_and_a_reboot_copies_nothing():
    listed = (member("db-0", "a1", leader=True), *THREE[1:])
    result = plan(policy(listed, traits=REBUILDS), together=True, reboots=True, recovery=60)
    assert [(s.zone, s.strategies, s.bytes) for s in result.steps] == [
        (zone, ["Maintenance"], 0) for zone in "bca"
    ]
    assert (round(result.seconds), result.irreversible) == (180, [])
    assert {spare.supply for spare in result.spare_capacity} == {"Returns"}


def test_a_deadline_on_a_node_counts_the_time_until_its_turn():
    limited = [node(name, deadline=format_instant(NOW + 1500)) for name in OLD]
    result = plan(policy(THREE, drain_state=paced()), cluster=[*limited, *NEW])
    assert [each.fits for each in result.nodes] == [True, True, False]


def test_a_member_with_no_data_is_not_excluded_in_no_time():
    listed = (member("log-0", "a1", data_bytes=0), *THREE[1:])
    result = plan(policy(listed, drain_state=paced(hold=3000, total=3000)), nodes=["a1"])
    assert held(result) == [("a1", 600, None)]


def test_a_move_that_is_under_way_goes_first():
    begun = move(
        "db-2", "c1", Stage.PREPARING, strategy=Strategy.EXCLUSION, prepare_state=PrepareState.DONE
    )
    copy = Transfer(GIB, 2 * GIB, GIB / 128)
    member_decision = MemberDecision(
        "ns/db", "db-2", "db-2", "c1", Hold(Reason.REPLICATING, ""), "c"
    )
    speeds = speeds_of([replace(member_decision, strategy=Strategy.EXCLUSION, transfer=copy)])
    database = policy(THREE, drain_state=DrainState(moves=(begun,)), is_probed=False, speeds=speeds)
    result = plan(database, nodes=["a1"])
    assert [(s.zone, s.under_way, round(s.seconds)) for s in result.steps] == [
        ("c", True, 128),
        ("a", False, 128),
    ]
    assert (result.outcome, "under way" in result.unknowns[0]) == (Outcome.UNKNOWN, True)


@pytest.mark.parametrize(
    ("database", "options"),
    [
        (policy(THREE), {}),
        (policy(THREE, drain_state=paced(size=None)), {}),  # measured on a member with no data
        (policy(THREE, drain_state=paced("Maintenance")), {}),
        (policy(THREE), {"recovery": 1}),
        (policy(members(*OLD, data_bytes=None), traits=REBUILDS), {"speed": GIB}),
        (policy(members(*OLD, storage=Storage.NONE), traits=BLIND), {}),
        (policy(THREE, drain_state=paced(), read_at=NOW - 10_000), {}),
        (policy(THREE, drain_state=paced(), status={"observedGeneration": 0}), {}),
        (policy(THREE, drain_state=paced()), {"contents": Contents(pods=[pod("db-7", "a1")])}),
        (policy((), omitted=5000), {"contents": Contents(claims=[LocalClaim("ns", "c", "a1")])}),
        (policy((), status={"outline": None}), {"contents": Contents(pods=[pod("db-0", "a1")])}),
    ],
)
def test_nothing_fits_on_what_is_not_known(database, options):
    result = plan(database, deadline=1e6, **options)
    assert (result.outcome, result.seconds) == (Outcome.UNKNOWN, None)
    assert {each.fits for each in result.nodes} == {None}


def test_a_zone_whose_nodes_all_go_is_not_counted_on():
    nodes = ["a1", "a3"]
    database = policy(members("a1", "a3", "b1", "c1"), drain_state=paced())
    result = plan(database, cluster=[*OLD, "a3", "b2"], nodes=nodes, evacuation=True)
    assert (result.outcome, "open in zone a" in result.unknowns[0]) == (Outcome.UNKNOWN, True)


TIGHT = UnmanagedPdb(name="db", members=frozenset({"db-1"}), allowed=0, allows_nothing=True)
UNGUARDED = {
    "type": "Guarded",
    "status": "False",
    "reason": "ProbeFailed",
    "message": "no answer",
    "lastTransitionTime": format_instant(NOW),
    "observedGeneration": 1,
}
FORCED = node("a1", **{"force-release": "last month"})
_EVERYTHING = PodSpec(node_name="a1", tolerations=(Toleration(operator="Exists"),))
TOLERANT = Contents(pods=[replace(pod("db-0", "a1"), spec=_EVERYTHING)])


@pytest.mark.parametrize(
    ("reason", "database", "options"),
    [
        ("NoCapacity", policy(THREE, refusals=(REFUSAL,)), {}),
        ("Unreadable", policy(THREE, blocker=TROUBLE), {}),
        ("Unreadable", policy(THREE, invalid=TROUBLE), {}),
        ("Paused", policy(THREE, annotations={"nodeevictor.io/paused": "true"}), {}),
        ("NotGuarded", policy(THREE, status={"conditions": [UNGUARDED]}), {}),
        ("MemberDown", policy((*THREE, member("db-9", "c2", health=Health.DOWN))), {}),
        ("NoSafeStrategy", policy(THREE, traits=BLIND), {}),
        ("NoSafeStrategy", policy(THREE), {"drainer": "cluster-autoscaler"}),
        ("Forced", policy(THREE), {"cluster": [FORCED, *OLD[1:], *NEW]}),
        ("ToleratesDrainer", policy(THREE), {"drainer": "karpenter", "contents": TOLERANT}),
        ("LastCopy", policy(THREE[:1], traits=REBUILDS), {}),
        ("BudgetForbids", policy(THREE, traits=REBUILDS, budgets=(TIGHT,)), {}),
        ("ClaimKept", policy(members(*OLD, claims=("c",)), traits=REBUILDS), {"evacuation": True}),
    ],
)
def test_a_stall_is_named(reason, database, options):
    result = plan(database, **options)
    assert [blocker.reason for blocker in result.blockers] == [reason]
    assert (exit_code(result.outcome), result.seconds) == (1, None)


@pytest.mark.parametrize(
    ("status", "why"),
    [
        ({"conditions": [UNGUARDED | {"status": "Unknown"}]}, "no probe"),
        ({"state": {"version": 2}}, "newer nodeevictor"),
    ],
)
def test_an_unproven_gate_or_an_unreadable_state_is_not_known_to_finish(status, why):
    result = plan(policy(THREE, status=status))
    assert (result.outcome, why in result.unknowns[0]) == (Outcome.UNKNOWN, True)


def test_a_successor_lifts_a_lack_of_nodes():
    database = policy(THREE, refusals=(REFUSAL,))
    assert [s.supply for s in plan(database).spare_capacity] == ["Found", "Missing", "Found"]
    assert plan(database, surge=True).outcome is Outcome.FINISHES


def test_blockers_behind_the_first_are_shown_too():
    other = policy(members("c1"), "ns/other", traits=REBUILDS)
    result = plan(policy(THREE, refusals=(REFUSAL,)), other)
    assert [(b.reason, b.nodes) for b in result.blockers] == [
        ("NoCapacity", ["b1"]),
        ("LastCopy", ["c1"]),
    ]


def test_a_spent_budget_of_unguarded_pods_is_a_blocker():
    spec = {"selector": {"matchLabels": {"app": "web"}}}
    budget = msgspec.convert({"metadata": {"name": "web", "namespace": "ns"}, "spec": spec}, Budget)
    contents = Contents([pod("web", "b1", {"app": "web"})])
    result = plan(policy(THREE), contents=contents, budgets=[budget])
    assert [(b.reason, b.nodes) for b in result.blockers] == [("BudgetExhausted", ["b1"])]


def test_other_marked_nodes_are_pointed_out():
    cluster = ["a1", "b1", node("c1", evacuate="true"), *NEW]
    notes = plan(policy(THREE), cluster=cluster, nodes=["a1"]).notes
    assert "ns/db: its members on c1 are wanted off too, and may go first" in notes


def test_trouble_far_from_the_nodes_stops_no_drain():
    far = policy(members("a2"), "far/db", invalid=TROUBLE)
    assert plan(policy(THREE), far).outcome is Outcome.FINISHES


def test_a_plan_fits_a_terminal_and_obeys_no_escape(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    nodes = [f"{zone}p-10-120-133-201.ap-southeast-2.compute.internal" for zone in "abc"]
    trouble = StoredHold(reason="NoCapacity", cause="\x1b[2J[bold] " + "long " * 40)
    refusal = Refusal(zone="c", node=nodes[2], strategy=Strategy.EXCLUSION, stored_hold=trouble)
    database = policy(members(*nodes), drain_state=paced(), refusals=(refusal,))
    page = Page()
    draw_plan(page, plan(database, cluster=nodes, nodes=nodes, drainer="eks"), NOW)
    lines = [line.plain for line in page.lines]
    assert max(map(len, lines)) <= 80, "\n".join(lines)
    assert any("\\x1b[2J[bold]" in line for line in lines)
    assert all(any(name in line for line in lines) for name in nodes)
    assert lines[-1] == "It would stall: NoCapacity."


@pytest.mark.parametrize(
    ("text", "speed"),
    [("50MiB/s", 50 * 2**20), ("1.5Gi", 1.5 * GIB), ("20 MB/s", 2e7), ("100", 100)],
)
def test_speeds_are_read_as_people_write_them(text, speed):
    assert parse_speed(text) == speed


def test_advice_is_printed_as_a_command_in_the_message_and_under_no_key_of_its_own():
    result = plan(policy(THREE, status={"conditions": [UNGUARDED]}))
    assert "nodeevictor doctor" not in result.blockers[0].message
    (printed,) = msgspec.to_builtins(with_advice(result))["blockers"]
    assert set(printed) == {"reason", "message", "policy", "nodes"}
    assert printed["message"].endswith(f"{UNGUARDED['message']}. Run nodeevictor doctor.")
