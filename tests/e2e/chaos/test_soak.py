"""The soak's verdict, and a short run of it."""

import pytest

from tests.soak.__main__ import soak
from tests.soak.samples import Sample, trends

AT_REST = {"memory_mib": 100, "tasks": 39, "descriptors": 30, "series": 82}


def growing(figure, values):
    samples = [Sample(minutes=0, drains=0, **AT_REST | {figure: each}) for each in values]
    return [each.figure for each in trends(samples) if not each.is_flat]


@pytest.mark.parametrize("figure", AT_REST)
def test_a_figure_that_gains_one_in_each_upgrade_grows(figure):
    assert growing(figure, range(20)) == [figure]


def test_a_warm_up_and_one_odd_sample_are_no_growth():
    assert growing("memory_mib", [90, 96, 99, 100, 100, 100, 100, 140, 100.5]) == []


@pytest.mark.lab
@pytest.mark.timeout(1800)
async def test_six_upgrades_leave_no_task_or_series_behind(tmp_path):
    samples = await soak(0, tmp_path)
    assert samples[-1].drains == 18
    assert {each.figure for each in trends(samples) if each.is_flat} >= {"tasks", "series"}
