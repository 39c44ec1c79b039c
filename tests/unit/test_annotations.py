import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.units import format_instant


def read(**annotations):
    return read_annotations(
        {f"nodeevictor.io/{k.replace('_', '-')}": v for k, v in annotations.items()}
    )


@pytest.mark.parametrize(
    ("values", "paused", "warns"),
    [
        (["true", "True", "YES", "on", "1", "y", " true ", '"true"'], True, False),
        (["false", "FALSE", "no", "Off", "0", "n"], False, False),
        (["", "flase", "until monday"], True, True),
    ],
)
def test_any_boolean_is_read_and_anything_else_pauses(values, paused, warns):
    for value in values:
        annotations = read(paused=value)
        assert (annotations.paused, bool(annotations.warnings)) == (paused, warns), value


def test_a_node_is_replaced_unless_it_is_said_to_reboot():
    assert read(intent="Reboot").reboots
    assert not read().reboots
    assert (read(intent="restart").reboots, len(read(intent="restart").warnings)) == (False, 1)


def test_force_release_needs_a_reason():
    assert read(force_release="Ticket 42").force_release == "Ticket 42"
    assert read(force_release="false").force_release is None
    assert (read(force_release=" ").force_release, len(read(force_release=" ").warnings)) == (
        None,
        1,
    )


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("2030-01-01t02:00:00+02:00", "2030-01-01T00:00:00Z"),
        ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59Z"),
        ("9999-12-31T23:59:59-05:00", None),
        ("2030-01-01T00:00:00", None),
    ],
)
def test_a_deadline_is_an_instant_or_ignored_with_a_warning(text, instant):
    annotations = read(deadline=text)
    assert (annotations.deadline and format_instant(annotations.deadline)) == instant
    assert bool(annotations.warnings) == (instant is None)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.text())
def test_no_text_resumes_or_asserts_a_reboot_without_saying_so(text):
    annotations = read(paused=f"x{text}", intent=f"x{text}", deadline=text, force_release=text)
    assert (annotations.paused, annotations.reboots) == (True, False)


@pytest.mark.parametrize(
    "value",
    [
        *("none", "None", "null", "~", "-", "never", "disabled", "n/a", "No!", "false.", "0.0"),
        *("not yet", "do not force", "Don't", "no - wait for the backup", "<no value>"),
        *("no-force-release", "not approved", "no need", "none yet", "skip", "disabled by ops"),
        *("$REASON", "${REASON}", "{{ .Values.reason }}"),
    ],
)
def test_words_that_mean_no_force_nothing(value):
    annotations = read_annotations({"nodeevictor.io/force-release": value})
    assert annotations.force_release is None
    assert "so it is ignored" in annotations.warnings[0]


@pytest.mark.parametrize("value", ["node is on fire", "offline for good", "4711", "障害"])
def test_a_reason_that_only_starts_like_a_no_forces(value):
    assert read_annotations({"nodeevictor.io/force-release": value}).force_release == value
