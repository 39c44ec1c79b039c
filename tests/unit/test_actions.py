"""What counts as an action, and which names can be believed."""

import json

import msgspec
import pytest

from nodeevictor.daemon.admission.annotation_review import read_annotation_review
from nodeevictor.daemon.admission.recorder import ActionRecorder
from nodeevictor.daemon.controllers.node_drain.forcers import Forcers
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.actions import actions_in
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.authors import Author, encode_authors
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.units import format_instant

END = "2030-01-04T08:00:00Z"


def ours(**values):
    return {f"{names.GROUP}/{key.replace('_', '-')}": value for key, value in values.items()}


def record(annotation, value, at=1000):
    return encode_authors([Author(user="ann", at=at, uid="u", annotation=annotation, value=value)])


@pytest.mark.parametrize(
    ("value", "end"),
    [
        (f"until {END}", END),
        ("Until 2030-01-04 09:00+01:00", END),
        (END, None),  # it may as well be the time at which someone paused
        ("until 2030-01-04", None),
        ("until Monday", None),
    ],
)
def test_only_a_time_that_is_clearly_an_end_ends_a_pause(value, end):
    found = read_annotations(ours(paused=value))
    assert found.paused
    assert (found.paused_until and format_instant(found.paused_until)) == end
    assert bool(found.warnings) == (end is None)


def test_a_name_counts_only_for_its_own_object_and_pause():
    pause = ours(paused="true", pause_reason="audit", paused_by=record(names.PAUSED, "true audit"))
    assert read_annotations(pause, "u").pause_details == " by ann (audit)"
    assert read_annotations(pause, "a copy").paused_by == ""
    for change in (ours(paused="yes"), ours(pause_reason="other"), ours(paused_by="ann")):
        assert read_annotations(pause | change, "u").paused_by == ""


@pytest.mark.parametrize(
    ("kind", "old", "new", "verbs"),
    [
        ("Node", {}, ours(paused="true", force_release="why"), ["paused", "set force-release on"]),
        ("Node", ours(paused="true"), ours(paused="false"), ["resumed"]),
        ("Node", ours(paused="true"), ours(paused=f"until {END}"), ["paused"]),
        ("Node", {}, ours(paused="false", force_release="no", force_delete="other"), []),
        ("Node", ours(force_release="why"), {}, []),
        ("Pod", {}, ours(paused="true", force_release="why"), []),
        ("PersistentVolumeClaim", {}, ours(force_delete="u"), ["set force-delete on"]),
        ("NodeUpgrade", {}, ours(approved="u", resume="h2"), ["approved", "lifted the halt of"]),
        ("NodeUpgrade", {}, ours(approved="true", resume="h1"), []),
        ("NodeUpgrade", ours(approved="u"), ours(approved="u", paused="true"), ["paused"]),
    ],
)
def test_only_a_change_with_an_effect_is_an_action(kind, old, new, verbs):
    found = actions_in(old, new, kind=kind, uid="u", halt="h2", user="ann")
    assert [(each.user, each.verb) for each in found] == [("ann", verb) for verb in verbs]


def review(user, kind="Node", name="n1"):
    meta = {"name": name, "uid": "u"}
    request = {"uid": "1", "kind": {"kind": kind}, "userInfo": {"username": user}}
    request["oldObject"] = {"metadata": meta}
    request["object"] = {"metadata": meta | {"annotations": ours(forced_by="[]")}}
    return read_annotation_review(json.dumps({"request": request}).encode())[1]


async def test_the_webhook_refuses_a_forged_name_even_with_no_admission_policy():
    unused = dict.fromkeys(("kube", "policies", "clock", "events", "metrics", "add_history"))
    recorder = ActionRecorder(credential=Credential("daemon", ""), **unused)
    assert await recorder.review(review("ann")) == f"only nodeevictor sets {names.FORCED_BY}"
    assert await recorder.review(review("daemon")) == ""


@pytest.mark.parametrize("fault", [{"kind": "Secret"}, {"name": ".."}])
def test_a_review_of_anything_else_is_malformed(fault):
    with pytest.raises(msgspec.DecodeError, match="no object that the webhook is registered for"):
        review("ann", **fault)


@pytest.mark.parametrize(
    ("node", "why", "time", "user"),
    [
        ("n1", "why", 999, "ann"),
        ("n2", "why", 1001, None),
        ("n1", "another", 1001, None),
        ("n1", "why", 900, None),
        ("n1", "why", 9000, None),
    ],
)
def test_an_incident_gets_the_name_of_its_own_force_release_alone(node, why, time, user):
    annotations = ours(forced_by=record(names.FORCE_RELEASE, "why"))
    forcers, meta = Forcers(), {"name": "n1", "uid": "u", "annotations": annotations}
    forcers.note(msgspec.convert({"metadata": meta}, Node), 1000)
    incident = Incident.of(
        time=format_instant(time), kind="ForcedRelease", policy="a/b", pod="p", message=f"x: {why}"
    )
    assert forcers.named(node, incident).user == user
