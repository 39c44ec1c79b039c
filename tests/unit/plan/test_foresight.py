"""Plans, worked out from what the daemon publishes of a reading."""

import dataclasses
import json
import random
import uuid

import pytest
from msgspec.structs import replace

from nodeevictor.daemon.controllers.drain.summarizing import summary_of, with_refusals
from nodeevictor.drivers.common.contract import MOST_MEMBERS
from nodeevictor.kube.objects import PodSpec
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.snapshot import (
    LEADER,
    Database,
    HealthySince,
    Member,
    Rules,
    Storage,
    UnmanagedPdb,
)
from nodeevictor.model.state import DepartedPod, Disk, State, encode_state
from nodeevictor.model.summary import encode_summary
from nodeevictor.model.units import format_instant
from nodeevictor.upgrade import blockers
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.plan.assessment import assess
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.result import Outcome
from nodeevictor.upgrade.plan.scenario import Scenario
from nodeevictor.upgrade.published import PublishedPolicy
from tests.support.observations import observed
from tests.unit.plan.fleets import GIB, NOW, fleet, members, move, node, outline, pod, policy
from tests.unit.plan.test_assessment import NEW, NO_ZONE, OLD, REFUSAL, THREE, paced, plan
from tests.unit.planner.world import EXCLUDES, REBUILDS

RECOVERED_LATELY = Hold(Reason.SETTLING, "the last recovery is less than 120 s old", until=NOW + 60)


def published(places=None, *, healthy_since=None, budgets=(), **read):
    """`places` has each member's node."""
    places = places or {f"db-{n}": where for n, where in enumerate(OLD)}
    rng = random.Random(0)
    sizes = {name: GIB + rng.randrange(GIB) * (len(places) > 3) for name in places}
    member_statuses = {
        name: MemberStatus(
            health=Health.UP, zone=where[0], data_bytes=sizes[name] * ("log" not in name)
        )
        for name, where in places.items()
    }
    seated = {
        name: Member(
            id=name, pod=name, node=where, scheduled=True, storage=Storage.LOCAL, claims=(name,)
        )
        for name, where in places.items()
    }
    observation = observed(taken_at=NOW, members=member_statuses, size=len(places), **read)
    database = Database(
        key="ns/db",
        traits=EXCLUDES,
        rules=Rules(settle=75),
        members=seated,
        observation=observation,
        healthy_since=healthy_since or HealthySince(),
        budgets=budgets,
    )
    drawn = with_refusals(summary_of(database, outline(())), observation)
    return policy((), drain_state=paced(), status={"outline": encode_summary(drawn)})


@pytest.mark.parametrize(
    ("database", "wait"),
    [
        (published(degraded=RECOVERED_LATELY, hold=RECOVERED_LATELY), 60 + 75),
        (published(degraded=replace(RECOVERED_LATELY, until=NOW - 30)), 45),
        (published(blocker=Hold(Reason.UNHEALTHY, "electing", until=NOW + 20)), 20 + 75),
        (published(hold=Hold(Reason.UNHEALTHY, "a lock expires", until=NOW + 500)), 500),
        (published(healthy_since=HealthySince(NOW, NOW - 15)), 60),
    ],
)
def test_a_hold_that_ends_by_itself_is_a_wait_of_known_length(database, wait):
    result = plan(database, nodes=["a1"])
    assert (result.outcome, round(result.nodes[0].seconds)) == (Outcome.FINISHES, wait + 600)
    assert plan(database, nodes=["a1"], deadline=610).outcome is Outcome.LATE


@pytest.mark.parametrize("reason", [Reason.SETTLING, Reason.ROLLING_OUT, Reason.UNHEALTHY])
def test_a_passing_hold_with_no_known_end_is_neither_a_stall_nor_a_pass(reason):
    result = plan(published(degraded=Hold(reason, "it is busy")))
    assert (result.outcome, "it is busy" in result.unknowns[0]) == (Outcome.UNKNOWN, True)
    stuck = Hold(Reason.UNHEALTHY, "data distribution is off", "Turn it on")
    assert plan(published(degraded=stuck)).outcome is Outcome.STALLS


def large(count):
    stem = "orders-of-the-european-shop-storage"
    return {f"{stem}-{n}": f"{'abc'[n // 4 % 3]}-ip-10-120-{n // 4}.internal" for n in range(count)}


def test_thousands_of_members_are_published_planned_and_followed():
    places = large(MOST_MEMBERS)
    budget = UnmanagedPdb(name="db", members=frozenset(places), allowed=9, allows_nothing=False)
    database, (first, *_) = published(places, budgets=(budget,)), places.values()
    cluster = [*dict.fromkeys(places.values()), *NEW]
    pool = cluster[: -len(NEW)]
    timed = plan(database, cluster=cluster, nodes=pool, deadline=7200)
    assert [each.fits for each in timed.nodes] == [True] * len(pool)
    paused = [node(name, paused="true") if name == pool[333] else name for name in cluster]
    (blocker,) = plan(database, cluster=paused, nodes=pool, evacuation=True).blockers
    assert (blocker.reason, blocker.nodes) == ("Paused", [pool[333]])
    found = fleet([database], [*cluster, node("a0", closed=True)])
    assert list(blockers.published_obstacles(found, ["a0"], ["ns/db"])) == []
    assert any("still there" in o.cause for o in blockers.published_obstacles(found, [first], []))

    shown = database.source.status
    damaged = shown | {"outline": shown["outline"] | {"packed": shown["outline"]["packed"][:800]}}
    assert PublishedPolicy(replace(database.source, status=damaged)).summary is None


def test_the_largest_status_fits_etcd():
    """Every member has a local disk, and a whole zone is on the move."""
    places, uid = large(MOST_MEMBERS), str(uuid.UUID(int=0))
    leaving = {name: where for name, where in places.items() if where[0] == "a"}
    fields = {"driver_data": uid, "data_bytes": GIB, "released_at": NOW}
    moves = (replace(move(*each, **fields), pod_uid=uid, node_uid=uid) for each in leaving.items())
    state = State(
        version=1,
        drain_state=DrainState(moves=tuple(moves)),
        disks={
            name: Disk(pod=name, node=where, node_uid=uid, claims=(f"data-{name}",))
            for name, where in places.items()
        },
        departed_pods={
            name: DepartedPod(pod_uid=uid, node=where, node_uid=uid, at=NOW)
            for name, where in leaving.items()
        },
    )
    status = published(places).source.status | {"state": encode_state(state)}
    assert len(json.dumps(status["outline"])) < 100 * 1024
    assert len(json.dumps(status)) < 1024 * 1024  # etcd takes half as much again


def test_the_driver_is_asked_about_each_kind_of_member_however_small():
    places = {f"storage-{n}": f"a{n}" for n in range(40)} | {"log-1": "b1"}
    database = published(places, hold=NO_ZONE.hold, only="log")
    result = plan(database, cluster=places.values(), nodes=["b1"])
    assert [blocker.reason for blocker in result.blockers] == ["NoCapacity"]


def on_eks(name, **annotations):
    return node(name, labels={"eks.amazonaws.com/nodegroup": "old"}, **annotations)


def test_no_successor_is_awaited_for_a_node_that_is_held_already():
    cluster = ["a1", on_eks("b1", evacuate="true"), "c1"]
    result = plan(policy(THREE, refusals=(REFUSAL,)), cluster=cluster, nodes=["b1"])
    (blocker,) = result.blockers
    assert (blocker.reason, [s.nodes_to_add for s in result.spare_capacity]) == ("NoCapacity", [1])


def test_nodes_are_counted_by_zone():
    nodes = ["a1", "a3", "b1", "c1"]
    found = fleet([policy(members(*nodes, storage=Storage.NETWORK), traits=REBUILDS)], nodes)
    no_room = {("ns", f"db-{n}"): "too little memory" for n in range(3)}
    result = assess(
        Evidence(found, Scenario(nodes=nodes, evacuation=True), Contents(), (), no_room)
    )
    assert [(s.zone, s.nodes_to_add) for s in result.spare_capacity] == [
        ("a", 2),
        ("b", 1),
        ("c", 0),
    ]


@pytest.mark.parametrize(("flags", "reasons"), [({}, ["Stalled"]), ({"reboots": True}, [])])
def test_a_drain_that_is_blocked_now_is_not_said_to_finish(flags, reasons):
    outlook = {"phase": "Blocked", "reason": "Stalled", "message": "no byte has moved."}
    drain = NodeDrainStatus.model_validate(
        outlook
        | {"nodeUid": "a1", "startedAt": format_instant(NOW), "progress": {"membersHeld": 1}}
        | {"members": [outlook | {"policy": "ns/db", "pod": "db-0"}], "timeline": []}
    )
    found = dataclasses.replace(fleet([policy(THREE)], [*OLD, *NEW]), drains={"a1": drain})
    result = assess(Evidence(found, Scenario(nodes=["a1"], **flags), Contents(), (), {}))
    assert [blocker.reason for blocker in result.blockers] == reasons


@pytest.mark.parametrize("nodes", [OLD, OLD[:1]])
def test_a_claim_that_is_kept_strands_its_member(nodes):
    def kept(**rules):
        return policy(members(*OLD, claims=("data",)), traits=REBUILDS, rules=Rules(**rules))

    assert [b.reason for b in plan(kept(), nodes=nodes).blockers] == ["StrandedClaim"]
    assert plan(kept(), nodes=nodes, reboots=True).outcome is Outcome.FINISHES
    assert plan(kept(delete_claims=True), nodes=nodes).outcome is Outcome.FINISHES
    assert plan(kept(delete_released_claims=True), nodes=nodes).outcome is Outcome.FINISHES


def test_claims_that_cannot_be_deleted_together_are_foreseen():
    mixed = members(*OLD, claims=("wal",), claims_obstacle="Nothing shows whether")
    rules = Rules(delete_released_claims=True)
    result = plan(policy(mixed, traits=REBUILDS, rules=rules))
    assert {blocker.reason for blocker in result.blockers} == {"ClaimKept"}


EMPTIES_IN_PLACE = replace(EXCLUDES, own_zones=False)  # as OpenSearch's StatefulSets do


def searching(*places, **fields):
    fields = {"rules": Rules(delete_claims=True), "drain_state": paced()} | fields
    return policy(members(*places, claims=("data",)), traits=EMPTIES_IN_PLACE, **fields)


def test_excluded_members_start_again_only_if_their_claims_go():
    assert plan(searching(*OLD)).outcome is Outcome.FINISHES
    assert plan(searching(*OLD), evacuation=True).outcome is Outcome.FINISHES
    kept = searching(*OLD, rules=Rules())
    assert [each.reason for each in plan(kept, evacuation=True).blockers] == ["ClaimKept"]
    result = plan(kept)
    assert (result.outcome, "keeps local claims" in result.unknowns[0]) == (Outcome.UNKNOWN, True)


@pytest.mark.parametrize(
    ("places", "flags", "selector", "reasons"),
    [
        (OLD, {"surge": False}, None, []),
        (OLD, {}, None, ["NoRoom"]),  # nothing says that kubectl's node is replaced
        (OLD, {"drainer": "cluster-autoscaler"}, None, ["NoRoom"]),
        (OLD, {"surge": True}, {"kubernetes.io/hostname": "a1"}, ["NoRoom"]),
        (["a1", "a1", "b1"], {"surge": False}, None, ["NoRoom"]),  # one waits for the other
    ],
)
def test_a_member_with_no_place_can_wait_only_for_its_nodes_successor(
    places, flags, selector, reasons
):
    listed = members(*places, storage=Storage.NETWORK)
    found = fleet([policy(listed, traits=REBUILDS, rules=Rules(max_unavailable=1))], OLD)
    spec = PodSpec(node_name="a1", node_selector=selector)
    pods = [replace(pod(each.pod, "a1"), spec=spec) for each in listed if each.node == "a1"]
    no_room = {("ns", each.metadata.name): "too little memory" for each in pods}
    result = assess(Evidence(found, Scenario(nodes=OLD, **flags), Contents(pods), (), no_room))
    assert [blocker.reason for blocker in result.blockers] == reasons
    assert result.spare_capacity[0].nodes_to_add == 1


def obeyed(*names, **fields):
    fields = {"allowed": 1, "allows_nothing": False, "allows_at_most": 1} | fields
    return (UnmanagedPdb(name="db", members=frozenset(names), **fields),)


def test_two_pods_on_one_local_disk_node_wait_for_ever_behind_a_budget_of_one():
    budgets = obeyed("db-0", "db-1", "db-2", "db-3")
    database = searching("a1", "a1", "b1", "c1", budgets=budgets)
    (blocker,) = plan(database, nodes=["a1"]).blockers
    assert (blocker.reason, "PDB db" in blocker.message) == ("BudgetForbids", True)
    assert plan(database, nodes=["b1", "c1"]).outcome is Outcome.FINISHES


def test_a_budget_on_the_leaders_role_passes_to_the_next_leader():
    leader, *others = members(*OLD, storage=Storage.NETWORK)
    budgets = obeyed("db-0", allowed=0, allows_nothing=True, allows_at_most=0, role=LEADER)
    database = policy((replace(leader, leader=True), *others), traits=REBUILDS, budgets=budgets)
    assert plan(database).outcome is Outcome.FINISHES


@pytest.mark.parametrize(
    ("storage", "flags", "outcome"),
    [
        (Storage.LOCAL, {"drainer": "eks"}, Outcome.UNKNOWN),
        (Storage.LOCAL, {"drainer": "eks", "together": True}, Outcome.FINISHES),
        (Storage.LOCAL, {"drainer": "karpenter"}, Outcome.FINISHES),
        (Storage.NETWORK, {"drainer": "eks"}, Outcome.FINISHES),
    ],
)
def test_behind_a_budget_alone_the_daemon_may_pick_another_marked_node(storage, flags, outcome):
    rules = Rules(mark_is_request=True, delete_claims=True)
    listed = members(*OLD, storage=storage, claims=("data",))
    result = plan(policy(listed, traits=REBUILDS, rules=rules), speed=GIB, recovery=10, **flags)
    assert result.outcome is outcome
    assert ("gate: Budget" in "".join(result.unknowns)) == (outcome is Outcome.UNKNOWN)


@pytest.mark.parametrize(
    ("places", "surge", "outcome"),
    [
        (OLD, False, Outcome.FINISHES),
        (OLD, None, Outcome.STALLS),
        (["a1", *OLD], False, Outcome.STALLS),
    ],
)
def test_an_operator_excludes_one_member_whose_replacement_is_pending(places, surge, outcome):
    listed = members(*places)
    found = fleet([policy(listed, drain_state=paced())], OLD)
    pods = [pod(each.pod, "a1") for each in listed if each.node == "a1"]
    no_room = {("ns", each.metadata.name): "too little memory" for each in pods}
    scenario = Scenario(nodes=["a1"], surge=surge)
    result = assess(Evidence(found, scenario, Contents(pods), (), no_room))
    assert (result.outcome, result.seconds) == (outcome, None)


@pytest.mark.parametrize(
    ("places", "flags", "reasons"),
    [
        (["a1"], {"drainer": "kured"}, ["LastCopy"]),
        (["a1"], {"drainer": "machine-config-operator"}, []),  # its mark names it
        (["a1"], {"reboots": True}, []),
        (OLD, {"drainer": "kured"}, []),  # each claim is kept, and its disk returns after all
    ],
)
def test_behind_a_budget_alone_the_daemon_does_not_hear_who_asks(places, flags, reasons):
    listed = members(*places, claims=("data",))
    result = plan(policy(listed, traits=REBUILDS, rules=Rules(mark_is_request=True)), **flags)
    assert [blocker.reason for blocker in result.blockers] == reasons


@pytest.mark.parametrize(
    ("places", "nodes", "flags", "outcome"),
    [
        (["a1", *OLD], ["b1", "a1"], {"reboots": True}, Outcome.UNKNOWN),
        (["a1", *OLD], ["a1", "b1"], {"drainer": "kured"}, Outcome.UNKNOWN),
        (["a1", *OLD], ["a1", "b1"], {"reboots": True}, Outcome.FINISHES),
        (["a1", "c2", *OLD], ["b1", "a1"], {"reboots": True}, Outcome.FINISHES),
    ],
)
def test_votes_may_move_to_a_node_with_half_of_the_members(places, nodes, flags, outcome):
    database = policy(members(*places), traits=replace(EMPTIES_IN_PLACE, moves_votes=True))
    assert plan(database, nodes=nodes, **flags).outcome is outcome
