"""The promises, checked against the world's own truth under random drains, faults and crashes."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.snapshot import Storage
from tests.unit.planner.world import EXCLUDES, REBUILDS, Machine, Replica, World

NODES = ("a1", "a2", "b1", "b2", "c1", "c2")

databases = st.fixed_dictionaries(
    {
        "nodes": st.lists(st.sampled_from(NODES), min_size=3, max_size=5, unique=True).map(
            " ".join
        ),
        "storage": st.sampled_from(Storage),
        "traits": st.sampled_from([REBUILDS, EXCLUDES]),
        "max_unavailable": st.sampled_from([None, 1, 2]),
        "settle": st.sampled_from([0, 3]),
    }
)


class Upgrade:
    """Plays the drainers, the kubelets and the databases, and checks each release as it happens."""

    def __init__(self, specs, random):
        self.world, self.random = World(), random
        self.world.nodes = {name: Machine(name[0]) for name in NODES}
        for key, spec in zip("xyz", specs, strict=False):
            self.world.add(key, **spec)
        for machine in self.world.nodes.values():
            machine.annotations = Annotations(reboots=random.random() < 0.2)
        self.left, self.draining = set(NODES), set()
        self.home = {name: replica.zone for name, replica, _ in self.everyone()}
        self.failed, self.silences = set(), {}
        self.serial = itertools.count(10)

    def everyone(self):
        stores = self.world.stores.values()
        return [(name, each, store) for store in stores for name, each in store.replicas.items()]

    def tick(self, *, faults):
        world, random = self.world, self.random
        if self.left and random.random() < 0.3:
            self.draining.add(random.choice(sorted(self.left)))
        self._disturb() if faults else self._mend()
        world.drain(*sorted(self.draining))

        before = {name: replica.up for name, replica, _ in self.everyone()}
        freed = {name for name in before if world.is_freed(name)}
        evictions = len(world.evicted)

        def crash(key):
            return random.choice([None] * 6 + ["before", "after"]) if faults else None

        world.step(crash=crash)
        newly_freed = [name for name in before if name not in freed and world.is_freed(name)]
        for name in world.evicted[evictions:] + newly_freed:
            self._check_release(name, before)
        for decision in world.plan.values():
            assert len(decision.drain_state.open_zones) <= 1
        self._check_explained()
        self._progress()

    def _check_release(self, name, was_up):
        world = self.world
        store, leaving = world.stores[name[0]], world.replica(name)
        if leaving.excluded and not leaving.has_data:
            return
        assert store.readable
        assert not world.paused
        assert not (store.traits is EXCLUDES and self._is_doomed(leaving, store)), "not excluded"
        ours = {move.member for move in store.drain_state.moves}
        needed = {n: r for n, r in store.replicas.items() if r.has_data or not r.excluded}
        down = {n for n, replica in needed.items() if not replica.up}
        for other in down - ours:
            assert needed[other].zone == leaving.zone, "a second zone is down"
        if was_up[name] and store.rules.max_unavailable:
            assert sum(not was_up[n] or n in ours for n in down) <= store.rules.max_unavailable
        if self._is_doomed(leaving, store):
            assert sum(each.up and each.has_data for each in store.replicas.values()) >= 2

    def _is_doomed(self, replica, store):
        reboots = self.world.nodes[replica.node].annotations.reboots
        return store.storage is Storage.EPHEMERAL or (
            store.storage is Storage.LOCAL and not reboots
        )

    def _holders(self, node):
        return [
            name
            for name, replica, _ in self.everyone()
            if replica.node == node
            and (
                replica.running
                or self.world.reason(name) is not Reason.RELEASED
                or not self.world.is_freed(name)
            )
        ]

    def _check_explained(self):
        """Whatever holds a draining node has a verdict, apart from a pass that withdraws a move."""
        silent = {
            name
            for node in self.draining
            for name in self._holders(node)
            if self.world.reason(name) is None or self.world.reason(name).phase is Phase.RELEASED
        }
        self.silences = {name: self.silences.get(name, 0) + 1 for name in silent}
        assert all(count < 8 for count in self.silences.values()), self.silences

    def _disturb(self):
        world, random = self.world, self.random
        name, replica, store = random.choice(self.everyone())
        match random.randrange(30):
            case 0 if replica.up:
                replica.up = False
                self.failed.add(name)
            case 1 if replica.up and store.storage is not Storage.EPHEMERAL:
                world.stop_pod(name)
            case 2:
                store.readable = False
            case 3:
                world.paused = True
            case 4 if self.draining:
                node = random.choice(sorted(self.draining))
                self.draining.remove(node)
                world.uncordon(node)
            case 5 | 6 | 7 | 8:
                self._mend()

    def _mend(self):
        self.failed.clear()
        self.world.paused = False
        for store in self.world.stores.values():
            store.readable = True

    def _progress(self):
        world = self.world
        for name, replica, store in self.everyone():
            if self.random.random() < 0.4:
                continue
            if replica.terminating or (replica.excluded and not replica.has_data):
                world.stop_pod(name)
            elif replica.excluded:
                replica.has_data = False
                spare, newcomer = self._new_node(name), f"{name[0]}-{next(self.serial)}"
                store.replicas[newcomer], self.home[newcomer] = Replica(spare, spare[0]), spare[0]
            elif replica.running:
                replica.up = name not in self.failed
                replica.has_data |= replica.up
            elif replica.node is None or not world.nodes[replica.node].marked_since:
                world.start_pod(name, replica.node or self._new_node(name), up=False)
        for node in [node for node in sorted(self.draining) if not self._holders(node)]:
            self.draining.remove(node)
            self.left.remove(node)
            world.uncordon(node)
            if not world.nodes[node].annotations.reboots:
                del world.nodes[node]
                for _, replica, _ in self.everyone():
                    if replica.node == node:
                        replica.node, replica.has_data = None, False

    def _new_node(self, name):
        node = f"{self.home[name]}{next(self.serial)}"
        self.world.nodes[node] = Machine(node[0])
        return node

    def is_stuck_for_a_reason(self):
        """Members that lost their pods on cordoned nodes in two zones can only be uncordoned."""
        return any(
            sum(not each.running and each.node in self.draining for each in store.replicas.values())
            for store in self.world.stores.values()
        )


def finish(upgrade):
    for _ in range(600):
        upgrade.tick(faults=False)
        idle = not any(each.drain_active for each in upgrade.world.plan.values())
        if idle and not upgrade.left and all(each.up for _, each, _ in upgrade.everyone()):
            return True
    return False


def assert_nothing_is_left(upgrade):
    for store in upgrade.world.stores.values():
        assert (store.maintained, store.drain_state.moves, store.drain_state.freed) == (
            set(),
            (),
            (),
        )


# A seed does not shrink, and trying takes minutes.
quick = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, phases=["generate"]
)
layouts = st.lists(databases, min_size=1, max_size=3)
seeds = st.randoms(use_true_random=True)


@quick
@given(layouts, seeds)
def test_with_sound_databases_every_drain_finishes_safely_in_any_order(specs, random):
    upgrade = Upgrade(specs, random)
    assert finish(upgrade), upgrade.world.plan
    assert_nothing_is_left(upgrade)


@quick
@given(layouts, seeds)
def test_faults_and_crashes_cause_no_wrong_release_and_leave_nothing_behind(specs, random):
    upgrade = Upgrade(specs, random)
    for _ in range(60):
        upgrade.tick(faults=True)
    if not finish(upgrade):
        assert upgrade.is_stuck_for_a_reason(), upgrade.world.plan
        for node in sorted(upgrade.draining):
            upgrade.world.uncordon(node)
        upgrade.draining.clear()
        left, upgrade.left = upgrade.left, set()
        assert finish(upgrade), upgrade.world.plan
        upgrade.left = left
        assert finish(upgrade), upgrade.world.plan
    assert_nothing_is_left(upgrade)
