"""The benchmarks' arithmetic and tables. The benchmarks themselves are `make bench`."""

import importlib
import inspect

import pytest

from benchmarks import absences, tables
from benchmarks.figures import Absence, Figure, Findings, percentile
from benchmarks.parts import PARTS, Result
from benchmarks.stage import BenchmarkError

UPGRADE = [Absence("1", "a", 1, 31), Absence("2", "a", 2, 34), Absence("3", "b", 35, 65)]


def test_the_floor_is_the_sum_of_each_zones_slowest_recovery():
    absences.check(UPGRADE, 3)
    assert (absences.floor(UPGRADE), absences.duration(UPGRADE)) == (62, 65)


@pytest.mark.parametrize(
    ("last", "complaint"),
    [(Absence("4", "c", 64, 90), "two zones were down"), (Absence("1", "a", 70, 99), "move once")],
)
def test_an_upgrade_that_is_unsafe_or_incomplete_has_no_time(last, complaint):
    with pytest.raises(BenchmarkError, match=complaint):
        absences.check([*UPGRADE, last], 4)


def test_a_percentile_is_a_measured_value():
    assert [percentile(range(200, 0, -1), share) for share in (0.5, 0.99, 1)] == [100, 198, 200]


@pytest.mark.parametrize(
    ("figure", "verdict"),
    [
        (Figure("A", "s", [1, 2, 3], at_most=3), "Yes"),
        (Figure("A", "", [1, 2, 9], at_most=3), "In 2 of 3"),
        (Figure("A", "s", [2, 2], at_least=3), "No"),
    ],
)
def test_a_target_is_met_only_if_every_repeat_meets_it(figure, verdict):
    lines = tables.table(Result(Findings([figure]), "a machine", 1)).splitlines()
    (row,) = (line for line in lines if line.startswith("| A "))
    assert row.split("|")[-2].strip(" *") == verdict


def test_every_part_imports_and_has_a_smoke_run():
    for part in PARTS.values():
        assert "smoke" in inspect.signature(importlib.import_module(part.module).measure).parameters
