"""Which pods are a workload's, and how a Deployment is judged."""

import pytest

from nodeevictor.drivers.protocol import Roster, Scope, Seat
from nodeevictor.drivers.workload.judgement import judge_deployment
from nodeevictor.model.reading import Health
from nodeevictor.model.selectors import Selector
from tests.support.objects import move, pod

OURS = {"app": "web", "pod-template-hash": "abc"}
SET = "ReplicaSet/web-abc"
GONE = move("web-old", identity="1")


def judge(*pods, moves=()):
    seats = {
        each.metadata.name: Seat(each.metadata.name, each.metadata.name, each, ()) for each in pods
    }
    return judge_deployment(Roster(seats, 2), moves, 0)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (pod("web-abc-1", owner=SET, labels=OURS), True),
        (pod("web-stray", labels=OURS), True),
        (pod("web-api-abc-1", owner="ReplicaSet/web-api-abc", labels=OURS), False),
        (pod("web-migrate-1", owner="Job/web-migrate", labels=OURS), False),
        (pod("web-other", labels={}), False),
    ],
)
def test_a_pod_is_ours_by_its_owner_or_else_by_its_labels(candidate, expected):
    scope = Scope(selector=Selector({"app": "web"}), owner_kind="Deployment", owner_name="web")
    assert scope.includes(candidate) is expected


def test_a_ready_surge_pod_hides_neither_an_unready_nor_a_missing_one():
    reading = judge(pod("a", owner=SET), pod("b", owner=SET, ready=False), pod("c", owner=SET))
    assert (reading.members["b"].health, reading.size) == (Health.DOWN, 2)
    assert judge(pod("a", owner=SET), pod("stray")).unnamed_missing == 1


def test_a_terminating_pod_is_down_and_a_finished_one_is_spare():
    reading = judge(pod("a", owner=SET, deletionTimestamp="2"), pod("b", owner=SET, phase="Failed"))
    assert [each.health for each in reading.members.values()] == [Health.DOWN, Health.RETIRED]
    assert reading.unnamed_missing == 2


def test_a_move_explains_one_absence_and_recovers_with_its_replacement():
    staying = pod("a", owner=SET)
    missing = judge(staying, moves=[GONE])
    assert (missing.unnamed_missing, missing.unrecovered(GONE) is None) == (0, False)

    starting = judge(staying, pod("new", owner=SET, ready=False, created="2"), moves=[GONE])
    assert starting.members["new"].health is Health.REPLACING
    assert starting.unrecovered(GONE)

    assert not judge(staying, pod("new", owner=SET, created="2"), moves=[GONE]).unrecovered(GONE)


def test_an_old_pod_that_fails_is_not_taken_for_a_replacement():
    reading = judge(
        pod("a", owner=SET, ready=False), pod("new", owner=SET, created="2"), moves=[GONE]
    )
    assert reading.members["a"].health is Health.DOWN
