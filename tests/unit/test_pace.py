"""The wait between two readings."""

from types import SimpleNamespace

import pytest

from nodeevictor.daemon.policy.pace import Demand, interval
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.observation import unreadable
from tests.support.observations import observed

HURRIED = SimpleNamespace(rest_interval=60, drain_interval=2, return_interval=0.2)
STEADY = SimpleNamespace(rest_interval=60, drain_interval=2, return_interval=None)
GOOD, FAILED = observed(taken_at=0, members={}), unreadable(0, "no answer")
RESTARTING = SimpleNamespace(stage=Stage.RELEASED, strategy=Strategy.MAINTENANCE)
LEAVING = SimpleNamespace(stage=Stage.PREPARING, strategy=Strategy.MAINTENANCE)
EXCLUDED = SimpleNamespace(stage=Stage.RELEASED, strategy=Strategy.EXCLUSION)


@pytest.mark.parametrize(
    ("observation", "moves", "took", "urgent", "expected"),
    [
        (GOOD, [], 0.01, False, 60),
        (FAILED, [], 0.01, False, 5),
        (GOOD, [], 0.01, True, 2),
        (GOOD, [LEAVING, EXCLUDED], 0.01, True, 2),
        (GOOD, [LEAVING, RESTARTING], 0.01, True, 0.2),
        (GOOD, [RESTARTING], 0.5, True, 1),
        (GOOD, [RESTARTING], 5, True, 2),
        (FAILED, [RESTARTING], 0.01, True, 2),
    ],
)
def test_only_quick_readings_of_a_restarting_zone_come_sooner(
    observation, moves, took, urgent, expected
):
    assert interval(HURRIED, observation, moves, took, Demand(urgent, urgent)) == expected


def test_a_driver_that_does_not_ask_for_it_keeps_its_pace():
    assert interval(STEADY, GOOD, [RESTARTING], 0.01, Demand(urgent=True, is_awaited=True)) == 2


def test_a_hold_that_nobody_asks_about_is_read_seldom():
    assert interval(HURRIED, GOOD, [], 0.01, Demand(urgent=True)) == 15
