"""The order of an evacuation must not depend on how its annotations and taints happen to land."""

from msgspec.structs import replace

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.snapshot import Node, Rules, Snapshot
from nodeevictor.planner.decide import decide
from nodeevictor.upgrade.forecast.database import SimulatedDatabase, Subject
from tests.unit.plan.fleets import NOW, members, outline
from tests.unit.planner.world import EXCLUDES


def evacuated(name, since, **fields):
    annotations = Annotations(evacuate=True)
    return Node(
        name=name, uid=name, marked_since=since, voluntary=True, annotations=annotations, **fields
    )


def opened(*nodes):
    known = outline(members("a1", "b1", "c1"))
    subject = Subject(
        key="ns/db", summary=known, traits=EXCLUDES, rules=Rules(max_excluded_nodes=1)
    )
    database = SimulatedDatabase(subject, frozenset(), NOW).view()
    snapshot = Snapshot(nodes={node.name: node for node in nodes}, databases=(database,))
    return [move.zone for move in decide(snapshot, now=NOW)["ns/db"].drain_state.moves]


def test_nothing_starts_until_all_are_closed_and_then_the_names_decide():
    first, second = evacuated("c1", NOW - 2), evacuated("a1", NOW - 1)
    assert opened(first, replace(second, takes_pods=True)) == []
    assert opened(first, second) == ["a"]
    assert opened(first, evacuated("a1", NOW - 60, takes_pods=True)) == ["c"]
