"""The answers of a hook that is one Service, and of one that lets a whole zone go."""

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.hook.merged_state import NoAnswer, merge_responses
from nodeevictor.drivers.hook.messages import State
from nodeevictor.drivers.hook.service import require_usable
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from tests.drivers.hook.states import answer, read
from tests.drivers.hook.test_judgement import GONE, reading, reason
from tests.support.objects import move, pod

ZONES = {"a": "x", "b": "y", "c": "y", "d": "z"}


def zoned(down="", zones=ZONES):
    members = [
        {"name": name, "state": "Down" if name in down else "Up", "zone": zone}
        for name, zone in zones.items()
    ]
    return {"members": members, "canLoseZone": True}


def refusal(leaving, absent="", **fields):
    moves = ([move(n, strategy=Strategy.MAINTENANCE) for n in names] for names in (leaving, absent))
    return reason(reading("abcd", **fields).check(*moves))


def test_one_zone_may_go_whole_while_no_other_member_is_away():
    assert refusal("bc", **zoned()) is refusal("b", "c", **zoned("c")) is None
    assert refusal("bc", maxDown=0, **zoned()) is None
    assert refusal("bd", **zoned()) is Reason.CROWDED_NODE
    assert refusal("bc", "d", **zoned()) is Reason.TOO_FEW_COPIES
    assert refusal("bc", each={"d": GONE}, **zoned("d")) is Reason.TOO_FEW_COPIES
    assert refusal("bc", problem="a shard has one copy", **zoned()) is Reason.UNHEALTHY


@pytest.mark.parametrize("doubt", [{"canLoseZone": False}, zoned(zones=ZONES | {"c": "z"})])
def test_one_sidecar_that_disagrees_on_a_zone_leaves_max_down_in_force(doubt):
    assert refusal("bc", each={"d": doubt}, **zoned()) is Reason.CROWDED_NODE


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (zoned(zones=ZONES | {"c": None}), "c has no zone"),
        (zoned(zones=dict.fromkeys("abc", "x")), "fewer than two zones"),
        ({"isMember": False}, "calls a Up, and gives no podUid"),
    ],
)
def test_a_claim_that_lacks_its_grounds_is_refused(fields, words):
    with pytest.raises(DriverError, match=words):
        read(answer(**fields))


def from_service(name="hook", **changes):
    members = {n: {"name": n, "state": "Up", "podUid": f"uid-{n}"} for n in "abc"}
    listed = [each | changes.get(n, {}) for n, each in members.items()]
    return msgspec.convert(answer(name, isMember=False, members=listed), State)


@pytest.mark.parametrize(
    ("word", "own", "health"),
    [
        ({}, pod("c"), Health.UP),
        ({"state": "Down"}, pod("c"), Health.DOWN),
        ({"state": "Retired"}, pod("c"), Health.DOWN),
        ({"podUid": "an-earlier-pod"}, pod("c"), Health.DOWN),
        ({"name": "another"}, pod("c"), Health.DOWN),
        ({}, GONE, Health.DOWN),
        ({}, None, Health.DOWN),
    ],
)
def test_a_member_is_up_only_if_each_of_the_services_pods_saw_its_present_pod(word, own, health):
    answers = {"one": from_service("one"), "two": from_service("two", c=word)}
    merged = merge_responses(answers, {"a": pod("a"), "b": pod("b")} | ({"c": own} if own else {}))
    assert (merged.members["a"].health, merged.members["c"].health) == (Health.UP, health)
    assert not answers.keys() & merged.members.keys()


@pytest.mark.parametrize("second", [NoAnswer("is silent"), msgspec.convert(answer(), State)])
def test_every_ready_pod_of_the_service_must_answer_as_one(second):
    with pytest.raises(DriverError, match="two of the hook's Service hook"):
        require_usable("hook", {"one": from_service("one"), "two": second})
