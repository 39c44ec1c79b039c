"""Moves that no drainer has asked for: evacuations and notices, and the claims that they leave."""

import pytest

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import OtherPods, Request, Storage
from tests.unit.planner.world import BLIND, EXCLUDES, Strategy


def with_claims(world, nodes="a1 b1 c1", **rules):
    store = world.add("db", nodes, Storage.LOCAL, **rules)
    for name, replica in store.replicas.items():
        replica.extras["claims"] = (f"data-{name}",)
    return store


def strand(world, name):
    world.stop_pod(name)
    replica = world.replica(name)
    del world.nodes[replica.node]
    replica.node = replica.zone = None
    replica.extras["stranded"] = True


def test_an_evacuation_starts_at_once_and_goes_zone_by_zone(world):
    world.add("db", "a1 a2 b1 c1", mark_delay=None)
    world.last_request_at = world.now
    world.evacuate("a1", "a2", "b1")
    world.run()
    assert (world.evicted, world.reason("db-2")) == (["db-0", "db-1"], Reason.OTHER_ZONE_OPEN)
    assert world.plan["db"].drain_active


def test_a_drainers_request_goes_before_an_evacuation_and_that_before_a_mark(world):
    world.add("db", "a1 b1 c1", mark_delay=0)
    world.mark("a1")
    world.evacuate("b1")
    world.run()
    assert world.evicted == ["db-1"]
    world.drain("c1")
    world.stop_pod("db-1")
    world.evacuate("a1")
    world.start_pod("db-1", "b2")
    world.run()
    assert world.evicted == ["db-1", "db-2"]


@pytest.mark.parametrize(
    ("no_room", "takes_pods", "reason"),
    [
        ("too little cpu", False, Reason.NO_ROOM),
        (None, False, Reason.CHECKING),
        ("", True, Reason.CHECKING),
    ],
)
def test_nothing_is_evacuated_before_it_has_a_place_and_its_node_is_closed(
    world, no_room, takes_pods, reason
):
    world.add("db", "a1 b1 c1")
    world.evacuate("a1")
    world.replica("db-0").extras["no_room"] = no_room
    world.nodes["a1"].extras["takes_pods"] = takes_pods
    world.run()
    assert (world.evicted, world.reason("db-0")) == ([], reason)


def test_an_evacuation_excludes_where_the_database_can(world):
    store = with_claims(world, traits=EXCLUDES)
    world.evacuate("a1")
    world.run()
    assert (store.replicas["db-0"].excluded, world.evicted) == (True, [])


@pytest.mark.parametrize("gate_is_a_budget", [False, True])
def test_it_rebuilds_only_where_the_claim_may_be_deleted(world, gate_is_a_budget):
    with_claims(world, mark_is_request=gate_is_a_budget)
    world.evacuate("a1")
    world.nodes["a1"].request = Request(world.now, world.now)
    world.run()
    assert (world.evicted, world.reason("db-0")) == ([], Reason.CLAIM_KEPT)
    assert "data-db-0" in world.member_decision("db-0").hold.cause


def test_a_claim_goes_only_after_its_pod_and_while_the_other_copies_are_proven(world):
    store = with_claims(world, delete_claims=True)
    world.nodes["a1"].other_pods = OtherPods(unguarded=("a/stranger",))  # nobody will evict it
    world.evacuate("a1")
    world.run()
    assert (world.evicted, world.plan["db"].delete_pvcs) == (["db-0"], ())
    world.stop_pod("db-0")
    world.run()
    assert world.plan["db"].delete_pvcs == ("db-0",)

    def discards_despite(trouble, end):
        trouble()
        world.step()
        found = world.plan["db"].delete_pvcs
        end()
        world.step(2)
        assert world.plan["db"].delete_pvcs == ("db-0",)
        return found

    def setter(target, name, *values):
        return [lambda value=value: setattr(target, name, value) for value in values]

    paused = Annotations(evacuate=True, paused=True)
    veto = Hold(Reason.UNHEALTHY, "no")
    assert not discards_despite(*setter(store.replicas["db-1"], "up", False, True))
    assert not discards_despite(*setter(store, "readable", False, True))
    assert not discards_despite(*setter(store, "veto", veto, None))
    assert not discards_despite(*setter(world, "paused", True, False))
    assert not discards_despite(
        *setter(world.nodes["a1"], "annotations", paused, Annotations(evacuate=True))
    )
    world.step(seconds=60, read=False)
    assert world.plan["db"].delete_pvcs == ()


def test_a_drain_deletes_no_claim_while_its_node_exists(world):
    with_claims(world, delete_claims=True)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert (world.is_freed("db-0"), world.plan["db"].delete_pvcs) == (True, ())


def test_a_stranded_claim_is_named_in_the_holds_that_wait_for_it(world):
    with_claims(world)
    strand(world, "db-0")
    world.drain("b1")
    world.run()
    hold = world.member_decision("db-1").hold
    assert (hold.reason, "data-db-0" in hold.cause) == (Reason.STRANDED_CLAIM, True)
    assert world.plan["db"].delete_pvcs == ()


@pytest.mark.parametrize(
    ("nodes", "lost", "rules", "deleted"),
    [
        ("a1 b1 c1", 1, {}, 1),
        ("a1 b1", 1, {}, 1),
        ("a1 b1 c1", 2, {}, 0),  # one copy is not enough: the lost nodes may yet come back
        ("a1 b1 c1 d1", 2, {}, 2),
        ("a1", 1, {}, 0),
        ("a1 b1 c1", 1, {"traits": BLIND}, 0),  # Ready proves no copy unless the policy says so
        ("a1 b1 c1", 1, {"traits": BLIND, "strategy": Strategy.REBUILD}, 1),
        ("a1 b1 c1", 1, {"traits": EXCLUDES}, 0),
    ],
)
def test_a_stranded_claim_is_deleted_once_enough_copies_are_proven(
    world, nodes, lost, rules, deleted
):
    with_claims(world, nodes, delete_claims=True, **rules)
    for number in range(lost):
        strand(world, f"db-{number}")
    world.run()
    assert len(world.plan["db"].delete_pvcs) == deleted


def test_a_copy_on_a_failing_node_proves_nothing(world):
    with_claims(world, delete_claims=True)
    world.replica("db-1").extras["node_failure"] = "is on b1, which is unreachable"
    world.drain("c1")
    world.run()
    assert (world.evicted, world.reason("db-2")) == ([], Reason.MEMBER_DOWN)
    strand(world, "db-0")
    world.run()
    assert world.plan["db"].delete_pvcs == ()


def test_a_notice_moves_only_the_policy_that_opts_in_and_tightens_nothing_by_itself(world):
    world.add("keen", "a1 b1 c1", mark_delay=60, start_on_notice=True)
    world.add("other", "a1 b1 c1", mark_delay=60)
    world.nodes["a1"].extras |= {"noticed_since": world.now, "takes_pods": True}
    world.run()
    assert world.reason("keen-0") is Reason.MARK_DELAY
    assert not any(
        decision.drain_active or decision.nodes_to_taint for decision in world.plan.values()
    )
    world.step(seconds=60)
    assert (world.plan["keen"].nodes_to_taint, world.evicted) == ({"a1"}, [])
    world.nodes["a1"].extras["takes_pods"] = False
    world.run()
    assert (world.evicted, world.plan["other"].member_decisions) == (["keen-0"], ())


def test_the_notice_of_a_reboot_copies_nothing(world):
    store = with_claims(world, traits=EXCLUDES, mark_delay=0, start_on_notice=True)
    world.nodes["a1"].extras |= {"noticed_since": world.now, "notice_reboots": True}
    world.run()
    assert (store.replicas["db-0"].excluded, world.evicted) == (False, [])


def test_the_notice_of_a_scale_down_starts_no_exclusion(world):
    store = with_claims(world, traits=EXCLUDES, mark_delay=0, start_on_notice=True)
    world.nodes["a1"].extras |= {"noticed_since": world.now, "notice_scales_down": True}
    world.run()
    assert not store.replicas["db-0"].excluded
    assert world.reason("db-0") is Reason.NO_SAFE_STRATEGY


def test_a_node_that_was_emptied_on_a_notice_stays_closed_while_that_lasts(world):
    store = world.add("db", "a1 b1 c1", mark_delay=0, start_on_notice=True)
    world.nodes["a1"].extras["noticed_since"] = world.now
    world.run()
    world.stop_pod("db-0")
    world.start_pod("db-0", "a2")
    world.run()
    assert (store.drain_state.moves, [each.node for each in store.drain_state.tainted_nodes]) == (
        (),
        ["a1"],
    )
    world.nodes["a1"].extras.clear()
    world.step()
    assert store.drain_state.tainted_nodes == ()


def test_no_member_is_restarted_on_a_disk_that_our_taint_would_keep_it_from(world):
    with_claims(world)
    world.nodes["a1"].extras["takes_pods"] = False
    world.replica("db-0").restart = Request(world.now, world.now, keeps_node=True)
    world.run()
    assert (world.evicted, world.reason("db-0")) == ([], Reason.NO_ROOM)
    world.nodes["a1"].extras.clear()
    world.run()
    assert world.evicted == ["db-0"]


def test_a_claim_that_will_never_be_deleted_is_not_promised_to_be(world):
    with_claims(world, traits=BLIND, delete_claims=True)
    strand(world, "db-0")
    world.nodes["b1"].annotations = Annotations(reboots=True)
    world.drain("b1")
    world.run()
    assert "strategy: Rebuild" in world.member_decision("db-1").hold.remedy


def test_a_disk_that_was_given_up_for_a_reboot_is_held_again_once_nobody_asks(world):
    with_claims(world)
    world.nodes["a1"].annotations = Annotations(reboots=True)
    world.drain("a1")
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert world.is_freed("db-0")
    world.step(3, seconds=300)
    assert (world.is_freed("db-0"), world.reason("db-0")) == (False, Reason.NEEDS_REQUEST)


def test_a_node_that_stays_open_says_why(world):
    world.add("db", "a1 b1 c1")
    world.evacuate("a1")
    world.nodes["a1"].extras["takes_pods"] = True
    world.step(3, seconds=60)
    assert (world.evicted, "Pending" in world.member_decision("db-0").hold.cause) == ([], True)


def test_an_evacuation_closes_no_node_for_its_notice(world):
    store = world.add("db", "a1 b1 c1")
    world.evacuate("a1")
    world.nodes["a1"].extras["noticed_since"] = world.now
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert (world.evicted, store.drain_state.tainted_nodes) == (["db-0"], ())
