"""What a release stores must open whole in every later one. Add fixtures; never edit one."""

import json
from pathlib import Path

import msgspec
import pytest

from nodeevictor.daemon.budgets import forms
from nodeevictor.daemon.state import StateError, decode_state, encode_state
from nodeevictor.kube.objects import Budget, BudgetSpec
from nodeevictor.model.progress import Setup, Stage, Strategy
from nodeevictor.model.selectors import Selector

STORED = Path(__file__).parent / "stored"


def budget(annotation=None):
    raw = json.loads((STORED / "budget-1.json").read_text())
    if annotation is not None:
        raw["metadata"]["annotations"]["nodeevictor.io/original"] = annotation
    return msgspec.convert(raw, Budget)


def test_a_policys_state_of_format_1_opens_whole():
    raw = json.loads((STORED / "state-1.json").read_text())
    state = decode_state(raw)
    move = state.progress.moves[0]
    assert (move.strategy, move.stage, move.setup) == (Strategy.REBUILD, Stage.RELEASED, Setup.DONE)
    assert encode_state(state) == raw


@pytest.mark.parametrize("raw", [{}, [], "x", {"version": 2}, {"version": 1, "progress": 3}])
def test_any_other_state_is_refused_and_never_taken_for_an_empty_one(raw):
    with pytest.raises(StateError):
        decode_state(raw)


def test_a_saved_pdb_of_format_1_gives_its_original_back():
    assert forms.is_tight(budget())
    assert forms.users_spec(budget()) == BudgetSpec(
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
    assert isinstance(forms.read_saved(budget(annotation)), str)
