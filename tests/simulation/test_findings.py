"""Bugs that seeds have found, each pinned down so that it does not depend on a seed's path."""

from types import SimpleNamespace

import msgspec
import pytest

from nodeevictor.api.policy import PolicySpec
from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.members import MemberTracker
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.contract import ExpectedMember
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.model import snapshot
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, Move, ReleasedDisk, Stage, Strategy
from nodeevictor.model.drainers import extended
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, MemberStatus, Traits, unreadable
from nodeevictor.planner.decide import decide
from tests.support.observations import observed


def cordoned_cluster():
    settings = Settings()
    cluster = Cluster(
        SimpleNamespace(),
        lambda: 0,
        namespace=settings.namespace,
        watch_period=settings.watch_period,
        drainers=extended(settings.drainers, settings.drain_taints),
    )
    node = {"metadata": {"name": "n1", "uid": "n1"}, "spec": {"unschedulable": True}}
    cluster.nodes._store(("", "n1"), msgspec.convert(node, Node))
    return cluster


@pytest.mark.parametrize(
    ("tolerations", "arrivals", "is_blocked"),
    [([], 1, False), ([{"operator": "Exists"}], 1, True), ([], 4, True)],
)
def test_a_pod_that_came_in_during_an_unseen_uncordon_is_evicted_again(
    tolerations, arrivals, is_blocked
):
    member_tracker = MemberTracker(cordoned_cluster(), "db", {}, {})
    for number in range(arrivals):
        member_tracker.departed("db-0", f"uid-{number}", "n1", 0)
        spec = {"nodeName": "n1", "tolerations": tolerations}
        metadata = {"name": "db-0", "uid": f"uid-{number + 1}"}
        pod = msgspec.convert({"metadata": metadata, "spec": spec}, Pod)
        member_tracker.arrived(pod)
    expected_members = [ExpectedMember("db-0", "db-0", pod, ())]
    spec = PolicySpec.model_validate({"workload": {"kind": "StatefulSet", "name": "db"}})
    member_tracker.update(expected_members, spec, size=1, complete=True, trusted=True)
    assert member_tracker.placement.members["db-0"].rescheduled_on_node is is_blocked


def database(name, *, pending_on):
    """Three members on local disks, one on each node, of which one may have no pod."""
    members = {
        f"{name}-{node}": snapshot.Member(
            id=f"{name}-{node}",
            pod=f"{name}-{node}",
            pod_uid=name + node,
            scheduled=node != pending_on,
            node=node,
            zone=node,
            storage=snapshot.Storage.LOCAL,
        )
        for node in ("n1", "n2", "n3")
    }
    member_statuses = {
        key: MemberStatus(health=Health.UP if each.scheduled else Health.DOWN, pod_uid=each.pod_uid)
        for key, each in members.items()
    }
    times = dict.fromkeys(("drain_interval", "rest_interval", "max_reading_age", "read_timeout"), 9)
    return snapshot.Database(
        key=name,
        traits=Traits(strategies=frozenset({Strategy.REBUILD}), sees_data=True, settle=0, **times),
        rules=snapshot.Rules(),
        members=members,
        observation=observed(taken_at=100, members=member_statuses, size=3),
    )


def hold_of_a_on_n2(*, b_pending_on, requested, **changes):
    nodes = {
        name: snapshot.Node(
            name=name,
            uid=name,
            marked_since=None if name == "n3" else 0,
            request=snapshot.Request(99, 99) if name in requested else None,
            other_pods=snapshot.OtherPods(),
        )
        for name in ("n1", "n2", "n3")
    }
    a = msgspec.structs.replace(database("a", pending_on="n1"), **changes)
    databases = a, database("b", pending_on=b_pending_on)
    plan = decide(snapshot.Snapshot(nodes=nodes, databases=databases), now=100)
    return next(
        member_decision.hold
        for member_decision in plan["a"].member_decisions
        if member_decision.node == "n2"
    )


def test_two_drains_that_wait_on_each_others_pending_member_are_blocked():
    hold = hold_of_a_on_n2(b_pending_on="n2", requested=("n1", "n2"))
    assert hold.reason is Reason.CIRCULAR_WAIT
    assert hold.remedy == "Uncordon n1 until a-n1 is back, and then drain it again"


def test_a_wait_on_a_node_that_can_be_released_is_only_a_wait():
    hold = hold_of_a_on_n2(b_pending_on=None, requested=("n1", "n2"))
    assert hold.reason is Reason.OTHER_ZONE_OPEN


def test_a_wait_on_a_node_that_nobody_drains_says_to_drain_it():
    hold = hold_of_a_on_n2(b_pending_on=None, requested=("n2",))
    assert hold.reason is Reason.MEMBER_DOWN
    assert hold.remedy == "a-n1 cannot start on n1: drain that node, or uncordon it"


def test_a_database_that_is_down_names_the_members_that_a_cordon_keeps_out():
    down = unreadable(100, "no member answers")
    hold = hold_of_a_on_n2(b_pending_on=None, requested=("n2",), observation=down)
    assert hold.message.endswith("can be read. If it needs a-n1 for that, uncordon n1.")


def test_a_disk_that_waits_for_a_peer_says_that_the_peer_may_need_it():
    a = database("a", pending_on="n2")
    member_statuses = a.observation.members | {
        "a-n3": MemberStatus(health=Health.DOWN, detail="is down")
    }
    changes = {
        "members": a.members,
        "observation": observed(taken_at=100, members=member_statuses, size=3),
    }
    hold = hold_of_a_on_n2(b_pending_on=None, requested=("n2",), **changes)
    assert hold.reason is Reason.MEMBER_DOWN
    assert hold.message.endswith("or replaced. If it needs a-n2 for that, uncordon n2.")


def released_from_n1(strategy):
    move = Move(
        member="a-n1",
        pod="a-n1",
        pod_uid="earlier",
        node="n1",
        node_uid="n1",
        zone="n1",
        strategy=strategy,
        started_at=90,
        stage=Stage.RELEASED,
    )
    return DrainState(moves=(move,))


@pytest.mark.parametrize(
    ("strategy", "closed"), [(Strategy.MAINTENANCE, set()), (Strategy.EXCLUSION, {"n1"})]
)
def test_a_notice_does_not_keep_a_member_from_its_disk_once_the_drainer_has_gone(strategy, closed):
    a = msgspec.structs.replace(
        database("a", pending_on="n1"),
        rules=snapshot.Rules(start_on_notice=True),
        drain_state=released_from_n1(strategy),
    )
    nodes = {"n1": snapshot.Node(name="n1", uid="n1", noticed_since=0, notice_reboots=True)}
    assert (
        decide(snapshot.Snapshot(nodes=nodes, databases=(a,)), now=100)["a"].nodes_to_taint
        == closed
    )


@pytest.mark.parametrize(
    ("progress", "discarded"), [(released_from_n1(Strategy.REBUILD), ("a-n1",)), (DrainState(), ())]
)
def test_a_deleted_policy_deletes_only_the_claim_that_its_last_move_waits_for(progress, discarded):
    replace, a = msgspec.structs.replace, database("a", pending_on="n1")
    stranded = replace(a.members["a-n1"], node=None, stranded=True, claims=("data",))
    a = replace(
        a,
        members=a.members | {"a-n1": stranded},
        rules=snapshot.Rules(delete_claims=True),
        drain_state=progress,
        deleted=True,
    )
    assert (
        decide(snapshot.Snapshot(nodes={}, databases=(a,)), now=100)["a"].delete_pvcs == discarded
    )


def test_a_release_is_remembered_if_its_node_is_seen_to_go_before_its_pod():
    replace, a = msgspec.structs.replace, database("a", pending_on=None)
    disk = ReleasedDisk(member="a-n1", node="n1", node_uid="n1", volumes=("pv",), pod_uid="an1")
    (move,) = released_from_n1(Strategy.REBUILD).moves
    a = replace(
        a,
        rules=snapshot.Rules(delete_released_claims=True),
        drain_state=DrainState(
            moves=(replace(move, stage=Stage.RELEASING, pod_uid="an1"),), released=(disk,)
        ),
    )
    decision = decide(snapshot.Snapshot(nodes={}, databases=(a,)), now=100)["a"]
    assert decision.drain_state.released == (disk,)


def test_an_evacuation_gives_up_no_disk_whose_member_has_no_pod_to_find_a_place_for():
    replace, a = msgspec.structs.replace, database("a", pending_on="n1")
    missing = replace(a.members["a-n1"], pod_uid="", claims=("data",))
    a = replace(a, members=a.members | {"a-n1": missing}, rules=snapshot.Rules(delete_claims=True))
    node = snapshot.Node(
        name="n1",
        uid="n1",
        marked_since=0,
        voluntary=True,
        annotations=Annotations(evacuate=True),
        other_pods=snapshot.OtherPods(),
    )
    decision = decide(snapshot.Snapshot(nodes={"n1": node}, databases=(a,)), now=100)["a"]
    assert not decision.drain_state.moves
    assert [member_decision.hold.reason for member_decision in decision.member_decisions] == [
        Reason.MEMBER_DOWN
    ]
