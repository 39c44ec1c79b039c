"""What Ceph needs of the planner, in the planner's own small world."""

import dataclasses

import pytest
from msgspec.structs import replace

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.snapshot import Storage, UnmanagedPdb
from tests.unit.planner.world import EXCLUDES, StoreRules, World

KEPT = replace(EXCLUDES, budget_keeper="Operator")


@pytest.mark.parametrize("wanted", [None, Strategy.EXCLUSION])
def test_a_member_that_cannot_be_excluded_is_rebuilt_after_the_others_have_left(wanted):
    world = World()
    store = world.add("db", "a1 a1 b1 c1", Storage.LOCAL, EXCLUDES, strategy=wanted)
    world.replica("db-1").extras["is_excludable"] = False
    world.drain("a1")
    world.run()
    assert (world.reason("db-1"), world.evicted) == (Reason.SHARED_NODE, [])
    world.replica("db-0").has_data = False
    world.run()
    world.stop_pod("db-0")
    world.run()
    assert world.evicted == ["db-0", "db-1"]
    assert [move.strategy for move in store.drain_state.moves] == [Strategy.REBUILD]


@pytest.mark.parametrize(("owner", "first"), [("Operator", ["db-0"]), ("Other", []), ("", [])])
def test_only_the_operators_own_budget_lets_a_node_go_one_member_at_a_time(owner, first):
    world = World()
    store = world.add("db", "a1 a1 b1 c1", Storage.LOCAL, KEPT)
    budget = UnmanagedPdb(
        name="pdb",
        members=frozenset(store.replicas),
        allowed=1,
        allows_nothing=False,
        owner_kind=owner,
    )
    store.extras["budgets"] = (budget,)
    world.nodes["a1"].annotations = Annotations(reboots=True)
    world.drain("a1")
    for _ in range(6):
        world.step()
        store.extras["budgets"] = (replace(budget, allowed=1 - len(world.evicted)),)
    assert (world.evicted, world.reason("db-1")) == (first, Reason.BUDGET_EXHAUSTED)

    others = frozenset({"db-2", "db-3"})
    store.extras["budgets"] = (replace(budget, members=others, allowed=0, allows_nothing=True),)
    world.run()
    assert world.evicted == ["db-0", "db-1"]


def test_an_exclusion_follows_its_members_pod_to_a_new_name():
    world = World()
    store = world.add("db", "a1 a2 b1 c1", Storage.LOCAL, EXCLUDES)
    world.drain("a1")
    world.run()
    (move,) = store.drain_state.moves
    store.drain_state = replace(
        store.drain_state, moves=(replace(move, pod="gone", pod_uid="gone"),)
    )
    world.replica("db-0").has_data = False
    world.step()
    assert [move.pod for move in world.plan["db"].evict] == ["db-0"]


def test_an_exclusion_that_outlasts_its_move_is_withdrawn_when_the_member_returns(monkeypatch):
    monkeypatch.setattr(StoreRules, "undoes_on_return", lambda self, m: m.member in self.excluded)
    world = World()
    store = world.add("db", "a1 a2 b1 c1", Storage.LOCAL, EXCLUDES)
    store.irreversible = False
    world.drain("a1")
    world.run()
    world.replica("db-0").has_data = False
    world.run()
    pending = {"uid": "next", "running": False, "terminating": False}
    store.replicas["db-0"] = dataclasses.replace(world.replica("db-0"), **pending)
    world.run()
    world.uncordon("a1")
    world.run()
    assert (store.drain_state.moves, len(store.drain_state.completed_exclusions)) == ((), 1)

    world.start_pod("db-0", "a1")
    world.step()
    (move,) = world.plan["db"].finish.moves
    assert (move.member, move.stage, move.zone) == ("db-0", Stage.WITHDRAWN, None)
    world.run()
    assert (
        store.drain_state.moves,
        store.drain_state.completed_exclusions,
        store.drain_state.restarts,
    ) == ((), (), ())
