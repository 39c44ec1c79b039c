"""What reaches the daemon from the cluster: admission reviews, annotations and what it stored."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from nodeevictor.cluster.pdb_forms import allowed_at_full_health
from nodeevictor.daemon.policy.requests import Attempt, _signature
from nodeevictor.kube.objects import BudgetSpec
from nodeevictor.model import names
from tests.unit.fuzz.damage import TEXTS, fuzz, loosely
from tests.unit.fuzz.static_cluster import NOW, TOKEN, USER, StaticCluster, review

STORED = Path(__file__).parents[2] / "unit" / "stored"
STATE = json.loads((STORED / "state-1-replicas.json").read_text())
BUDGET = json.loads((STORED / "budget-1.json").read_text())
ASK = json.dumps(review()).encode()
NAMES = ("db-0", "db-1", "db-2", "uid-db-1", "n0", "n1", "n2", "uid-n1", "b")
STAGES = ("Preparing", "Releasing", "Recovered", "Withdrawn", "Maintenance", "Exclusion", "Started")
CONTROLS = {
    names.PAUSED: "true",
    names.PAUSE_REASON: "a storm",
    names.EVACUATE: "true",
    names.INTENT: "reboot",
    names.DEADLINE: "2026-12-25T12:00:00+01:00",
    names.CONFIRM: "abc",
}


def assert_held(world):
    """Its own db-0 is down already, and may go again."""
    assert set(world.evicted) <= {"db-0"}
    [(status, body)] = world.answers
    response = json.loads(body)["response"]
    assert (status, response["allowed"], response["status"]["code"]) == (200, False, 429)
    assert response["status"]["message"]


def mid_drain():
    state = json.loads(json.dumps(STATE))
    state["scope"]["selector"].pop("matchExpressions")
    state["progress"]["moves"][0] |= {"node": "n0", "nodeUid": "uid-n0", "forced": False}
    state["progress"]["closed"][0]["nodeUid"] = "uid-n2"
    state["progress"]["paces"]["Eviction"] = state["progress"]["paces"]["Rebuild"]
    return state | {"lastRequestAt": NOW - 2000}


def signed_note():
    note = Attempt(node="n1", pod_uid="uid-db-1", first_at=NOW - 9, last_at=NOW - 1, marked=True)
    note = replace(note, requesters=("eks",), began_at=NOW - 5)
    return json.loads(msgspec.json.encode(replace(note, signature=_signature(note, TOKEN))))


def awaiting_a_request(note):
    world = StaticCluster(is_healthy=True)
    world.policy["spec"]["markDelay"] = "Never"
    world.pods[1]["metadata"]["annotations"][names.REQUESTED] = note
    world.run()
    return world


def test_sound_input_does_release_here():
    world = StaticCluster(is_healthy=True)
    world.policy["status"]["state"] = mid_drain()
    own = review(userInfo={"username": USER})
    own["request"]["object"]["metadata"]["annotations"][names.EVICTOR] = TOKEN
    world.run(json.dumps(own).encode(), ASK)
    assert set(world.evicted) == {"db-1"}
    assert json.loads(world.answers[0][1])["response"]["allowed"]
    assert set(awaiting_a_request(json.dumps(signed_note())).evicted) == {"db-1"}


@fuzz(12)
def test_no_admission_review_is_approved(rng):
    world = StaticCluster(is_healthy=False)
    bodies = [rng.damage(review(), (USER, "nodeevictor-probe-", "db-anchor-1")) for _ in range(50)]
    world.run(*bodies)
    assert not world.evicted
    for sent, (status, body) in zip(bodies, world.answers, strict=True):
        if status != 200:
            assert (status, body.partition(b":")[0]) == (400, b"not an AdmissionReview")
            continue
        response, asked = json.loads(body)["response"], loosely(sent)
        assert not response["allowed"]
        if asked and (asked["request"]["namespace"], asked["request"]["name"]) == ("ns", "db-1"):
            assert response["status"]["code"] == 429


@fuzz(60)
def test_no_saved_state_releases_beside_a_member_that_is_down(rng):
    world = StaticCluster(is_healthy=False)
    world.policy["status"]["state"] = rng.damage_value(mid_drain(), (*NAMES, *STAGES))
    world.run(ASK)
    assert_held(world)


@fuzz(15)
def test_no_saved_state_stops_the_daemon_while_it_evicts(rng):
    world = StaticCluster(is_healthy=True)
    world.policy["status"]["state"] = rng.damage_value(mid_drain(), (*NAMES, *STAGES))
    world.run()
    assert set(world.evicted) <= {"db-1"}


@fuzz(40)
def test_no_saved_budget_releases_or_loosens_the_budget(rng):
    world = StaticCluster(is_healthy=False)
    saved = json.loads(BUDGET["metadata"]["annotations"][names.SAVED_BUDGET])
    world.budget["spec"] = BUDGET["spec"]
    world.budget["metadata"]["annotations"][names.SAVED_BUDGET] = rng.damage_text(saved)
    world.run(ASK)
    assert_held(world)
    assert allowed_at_full_health(msgspec.convert(world.budget["spec"], BudgetSpec), 3) <= 0


@fuzz(30)
def test_a_damaged_note_is_no_request(rng):
    healthy = signed_note()
    text = rng.damage_text(healthy, NAMES)
    if awaiting_a_request(text).evicted:
        assert healthy.items() <= loosely(text.encode()).items()


@fuzz(30)
def test_no_annotation_but_force_release_releases(rng):
    world = StaticCluster(is_healthy=False)
    for subject in (*world.nodes, world.policy, world.namespace):
        for key in rng.sample(sorted(CONTROLS), 2):
            subject["metadata"]["annotations"][key] = garbled(rng, CONTROLS[key])
    world.nodes[1]["metadata"]["annotations"][names.FORCE_RELEASE] = rng.choice(("", " ", "No"))
    world.run(ASK)
    assert_held(world)


@pytest.mark.parametrize("subject", ["node", "policy", "namespace"])
@fuzz(5)
def test_a_garbled_pause_pauses(subject, rng):
    world, value = StaticCluster(is_healthy=True), garbled(rng, "true")
    paused = world.nodes[1] if subject == "node" else getattr(world, subject)
    paused["metadata"]["annotations"][names.PAUSED] = value
    world.run()
    assert not world.evicted or value.strip().strip("'\"").lower() in ("0", "f", "n")


def garbled(rng, healthy):
    damaged = rng.damage_bytes(healthy.encode()).decode(errors="replace")
    return rng.choice((healthy, damaged, damaged, rng.choice(TEXTS)))
