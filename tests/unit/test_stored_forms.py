"""What a release stores must open whole in every later one. Add fixtures; never edit one."""

import json
from pathlib import Path

import msgspec
import pytest

from nodeevictor.cluster import pdb_forms
from nodeevictor.cluster.single_use import Sighting
from nodeevictor.daemon.policy.requests import Attempt
from nodeevictor.drivers.ceph.identity import Identity as CephIdentity
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.kube.objects import Budget, BudgetSpec
from nodeevictor.model.drain_state import PrepareState, Stage, Stored, Strategy
from nodeevictor.model.selectors import Selector
from nodeevictor.model.state import State, StateError, decode_state, encode_state

STORED = Path(__file__).parent / "stored"


def budget(annotation=None):
    raw = json.loads((STORED / "budget-1.json").read_text())
    if annotation is not None:
        raw["metadata"]["annotations"]["nodeevictor.io/original"] = annotation
    return msgspec.convert(raw, Budget)


@pytest.mark.parametrize(
    "name",
    [
        "state-1.json",
        "state-1-replicas.json",
        "state-1-emptied.json",
        "state-1-released.json",
        "state-1-losses.json",
        "state-1-serving.json",
        "state-1-was-emptied.json",
    ],
)
def test_a_policys_state_of_format_1_opens_whole(name):
    raw = json.loads((STORED / name).read_text())
    state = decode_state(raw)
    move = state.drain_state.moves[0]
    assert (move.strategy, move.stage, move.prepare_state) == (
        Strategy.REBUILD,
        Stage.RELEASED,
        PrepareState.DONE,
    )
    assert encode_state(state) == raw


def unset_fields(value, path=""):
    """Those left at their defaults, which a fixture therefore does not pin."""
    if isinstance(value, Stored | Identity | CephIdentity):
        for field in msgspec.structs.fields(value):
            inner = getattr(value, field.name)
            if field.encode_name in msgspec.to_builtins(value):
                yield from unset_fields(inner, f"{path}.{field.name}")
            else:
                yield f"{path}.{field.name}"
    elif isinstance(value, dict | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from unset_fields(each, path)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("state-1-was-emptied.json", State),
        ("ceph-identity-1.json", CephIdentity),
        ("foundationdb-identity-2.json", Identity),
        ("request-1-grace.json", Attempt),
        ("sighting-1.json", Sighting),
    ],
)
def test_the_newest_fixture_of_each_form_has_every_field(name, form):
    text = (STORED / name).read_bytes()
    value = msgspec.json.decode(text, type=form)
    assert json.loads(msgspec.json.encode(value)) == json.loads(text)
    assert not list(unset_fields(value))


@pytest.mark.parametrize("raw", [{}, [], "x", {"version": 2}, {"version": 1, "progress": 3}])
def test_any_other_state_is_refused_and_never_taken_for_an_empty_one(raw):
    with pytest.raises(StateError):
        decode_state(raw)


def test_a_saved_pdb_of_format_1_gives_its_original_back():
    assert pdb_forms.is_tight(budget())
    assert pdb_forms.users_spec(budget()) == BudgetSpec(
        selector=Selector({"app": "db"}), min_available="60%"
    )


@pytest.mark.parametrize(
    "annotation",
    [
        "",
        "[" * 5000,
        '{"version": 2, "policy": "db", "original": {}}',
        '{"version": 1, "policy": "db", "original": {"maxUnavailable": "one"}}',
    ],
    ids=lambda text: text[:20],
)
def test_a_saved_pdb_that_cannot_be_used_says_why(annotation):
    assert isinstance(pdb_forms.read_saved(budget(annotation)), str)


def test_a_foundationdb_move_that_was_stored_with_no_lock_opens_whole():
    text = (STORED / "foundationdb-identity-1.json").read_text()
    assert json.loads(str(msgspec.json.decode(text, type=Identity))) == json.loads(text)
