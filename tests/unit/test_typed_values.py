"""Durations and times are read as people type them."""

import re

import pytest

from nodeevictor.api.policy import PolicySpec
from nodeevictor.cli.options import parse_speed
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.units import DURATION_PATTERN, parse_duration

WORKLOAD = {"workload": {"kind": "StatefulSet", "name": "db"}}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30d", 30 * 86400),
        ("2w", 14 * 86400),
        ("1d12h", 36 * 3600),
        ("1h 30m", 5400),
        (" 5M ", 300),
        ("5 min", 300),
        ("1.5 Hours", 5400),
        ("1 hour, 5 minutes", 3900),
        ("90 sec", 90),
        ("500MS", 0.5),
        (".5h", 1800),
        ("0", 0),
    ],
)
def test_a_duration_is_read_as_typed_in_a_flag_and_in_a_policy(text, seconds):
    assert parse_duration(text) == seconds
    assert re.fullmatch(DURATION_PATTERN, text)  # which is what the API server checks
    assert PolicySpec.model_validate(WORKLOAD | {"settle": text})


@pytest.mark.parametrize("text", ["", "-5m", "5 months", "1mo", "1y", "1,5h", "h", "5m soon"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration such as"):
        parse_duration(text)


def test_a_bare_number_is_told_that_it_needs_a_unit():
    with pytest.raises(ValueError, match="add its unit, as in 15m"):
        parse_duration("15")


@pytest.mark.parametrize(
    "text", ["2030-01-01 03:00:00 UTC", "2030-01-01 04:00 +0100", '"2030-01-01t03:00:00z"']
)
def test_a_deadline_is_read_as_the_commands_and_date_print_it(text):
    assert read_annotations({"nodeevictor.io/deadline": text}).deadline == 1_893_466_800


@pytest.mark.parametrize(
    ("field", "typed", "meant"),
    [
        ("markDelay", "never", "Never"),
        ("markDelay", 0, "0"),
        ("settle", 0, "0"),
        ("maxUnavailable", "2", 2),
        ("maxUnavailable", "zone", "Zone"),
    ],
)
def test_a_policys_words_and_numbers_are_read_however_yaml_spells_them(field, typed, meant):
    assert PolicySpec.model_validate(WORKLOAD | {field: typed}).as_json()[field] == meant


def test_a_rate_is_read_in_any_case_and_never_as_bits():
    assert [parse_speed(text) for text in ("50 mib/s", "50MB / sec")] == [50 * 2**20, 50e6]
    with pytest.raises(ValueError, match="is not a speed"):
        parse_speed("50Mb/s")
