"""The benchmarks' arithmetic and tables. The benchmarks themselves are `make bench`."""

import importlib
import inspect

import pytest

from benchmarks import absences, machine, tables
from benchmarks.__main__ import PAGE, PUBLISHED
from benchmarks.figures import Absence, Figure, Findings, percentile
from benchmarks.parts import PARTS, Result, load_results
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
    lines = tables.table(Result(Findings([figure]), "a machine", 1, 0, 0)).splitlines()
    (row,) = (line for line in lines if line.startswith("| A "))
    assert row.split("|")[-2].strip(" *") == verdict


def test_a_table_says_what_share_of_the_cpu_the_host_withheld(monkeypatch):
    stats = iter(["cpu 100 0 0 900 0 0 0 50 0 0", "cpu 160 0 20 5000 7 0 0 70 0 0"])
    monkeypatch.setattr(machine, "_lines", lambda _: [next(stats)])
    share = machine.withheld_since(machine.cpu_seconds())
    result = Result(Findings([Figure("Time", "s", [1])]), "a machine", 1, 0, 0, share)
    assert tables.table(result).endswith("The host withheld 20% of the CPU time.")


def test_every_part_imports_and_has_a_smoke_run():
    for part in PARTS.values():
        assert "smoke" in inspect.signature(importlib.import_module(part.module).measure).parameters


def test_the_page_shows_the_published_results():
    results = load_results(PUBLISHED)
    assert results.keys() == PARTS.keys()
    assert tables.fill_in(PAGE.read_text(), results) == PAGE.read_text()
