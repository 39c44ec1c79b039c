"""How the members' answers are merged, and what the planner is told."""

import itertools

import pytest

from nodeevictor.drivers.common import copying
from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.hook.merged_state import Fault, NoAnswer, merge_responses, recipient
from nodeevictor.drivers.hook.observation import evaluate
from nodeevictor.model.drain_state import PrepareState, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.hook.states import answers, listed
from tests.support.objects import move, pod

MAINTENANCE, EXCLUSION, REBUILD = Strategy
GONE = NoAnswer("has no pod")
OURS = "nodeevictor:b:0"
SHRUNK = {"states": {"c": "Down"}, "each": {"c": GONE}}


def reading(
    names="abc", *, ours=(), allowed=Strategy, at=100, prepared_at=100, copy=None, **fields
):
    members = Members(
        {name: ExpectedMember(name, name, pod(name), ()) for name in names}, len(names)
    )
    return evaluate(
        merge_responses(answers(names, **fields)),
        members,
        ours,
        allowed=frozenset(allowed),
        prepared_at={} if prepared_at is None else {OURS: prepared_at},
        copying={OURS: copy} if copy else {},
        taken_at=at,
    )


def done(strategy=MAINTENANCE, member="b", **fields):
    return move(member, strategy=strategy, **{"prepare_state": PrepareState.DONE} | fields)


def order(*moves):
    return Prepare(moves, ("c",))


def reason(hold):
    return hold and hold.reason


def test_a_member_is_up_or_retired_only_if_no_witness_says_otherwise():
    words = ("Up", "Down", "Retired", None)
    for own, by_a, by_b in itertools.product(words, repeat=3):
        each = {"a": {"states": {"c": by_a}}, "b": {"states": {"c": by_b}}}
        each["c"] = {"states": {"c": own}} if own else GONE
        expected = Health.DOWN
        if own == by_a == by_b == "Up":
            expected = Health.UP
        elif by_a == by_b == "Retired" and own != "Up":
            expected = Health.DRAINED
        assert reading(each=each).members["c"].health is expected, (own, by_a, by_b)


def test_a_member_that_is_cut_off_and_does_not_know_it_counts_for_nothing():
    cut_off = {"c": {"states": {"a": "Down", "b": "Down"}}}
    members = reading(states={"c": "Down"}, each=cut_off).members
    assert {each.health for each in members.values()} == {Health.DOWN}
    assert members["c"].detail == "calls itself Up, and a calls it Down"


def test_the_view_of_a_member_that_calls_itself_down_is_not_used():
    lost = {"c": {"states": dict.fromkeys("abc", "Down"), "database": "empty", "leader": None}}
    members = reading(each=lost).members
    assert [each.health for each in members.values()] == [Health.UP, Health.UP, Health.DOWN]


def test_a_member_that_only_the_database_knows_is_down_until_it_is_retired():
    assert reading(states={"d": "Up"}).members["d"].health is Health.DOWN
    forgetting = reading(each={"a": {"states": {"d": "Retired"}}})
    assert (forgetting.members["d"].health, forgetting.size) == (Health.DRAINED, 3)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"each": {"c": {"database": "two"}}}, "a and c belong to different databases"),
        ({"each": {"c": {"leader": "c"}}}, "a and c name different leaders, a and c"),
        ({"each": {"c": {"leader": None}}}, "different leaders, a and none"),
        (
            {"moves": [listed()], "each": {"c": {"moves": [listed(strategy="Rebuild")]}}},
            "a and c disagree on what the move",
        ),
        ({"states": dict.fromkeys("abc", "Down")}, "no member is up: a is down"),
        ({"each": dict.fromkeys("abc", GONE)}, "no member is up: a has no pod"),
        ({"names": ""}, "no pod is a member"),
    ],
)
def test_nothing_goes_without_witnesses_that_agree(fields, words):
    assert words in merge_responses(answers(**fields)).cause


@pytest.mark.parametrize(
    ("fault", "peers_say", "holds_all"),
    [
        (Fault.CLOSED, "Up", False),
        (Fault.UNABLE, "Up", False),
        (Fault.SILENT, "Up", True),
        (Fault.SILENT, "Down", False),
        (Fault.SILENT, "Retired", False),
        (Fault.BROKEN, "Down", True),
    ],
)
def test_a_dead_member_is_down_and_a_bad_answer_holds_everything(fault, peers_say, holds_all):
    merged = merge_responses(
        answers(states={"c": peers_say}, each={"c": NoAnswer("is odd", fault)})
    )
    if holds_all:
        assert (merged.reason, merged.cause) == (Reason.UNREADABLE, "c is odd")
    else:
        assert merged.members["c"].health is not Health.UP


def test_a_reading_is_as_old_as_its_oldest_answer_and_carries_sizes():
    members = [{"name": name, "state": "Up", "dataBytes": 7} for name in "abc"]
    found = reading(each={"b": {"ageSeconds": 4, "members": members}})
    assert (found.taken_at, found.members["c"].data_bytes, found.spare_faults) == (96, 7, 1)
    assert reading(**SHRUNK).spare_faults == 0


@pytest.mark.parametrize(
    ("fields", "leaving", "absent", "expected"),
    [
        ({}, "b", "", None),
        ({}, "bc", "", Reason.CROWDED_NODE),
        ({}, "b", "c", Reason.TOO_FEW_COPIES),
        (SHRUNK, "b", "", Reason.TOO_FEW_COPIES),
        (SHRUNK, "c", "", None),
        ({"states": {"c": "Retired"}}, "b", "", None),
        ({"names": "abcde", "maxDown": 2}, "b", "c", None),
        ({"each": {"c": {"maxDown": 0}}}, "b", "", Reason.LAST_COPY),
        ({"each": {"c": {"problem": "disk full"}}}, "b", "", Reason.UNHEALTHY),
        ({"each": {"c": {"strategies": ["Exclusion"]}}}, "b", "", Reason.NO_SAFE_STRATEGY),
        ({"allowed": [EXCLUSION]}, "b", "", Reason.NO_SAFE_STRATEGY),
    ],
)
@pytest.mark.parametrize("strategy", [MAINTENANCE, REBUILD])
def test_no_more_members_go_than_the_database_can_spare(
    strategy, fields, leaving, absent, expected
):
    leaving, absent = (
        [move(name, strategy=strategy) for name in each] for each in (leaving, absent)
    )
    assert reason(reading(**fields).check(leaving, absent)) == expected


@pytest.mark.parametrize(
    ("fields", "absent", "expected"),
    [
        ({"maxDown": 0}, "", None),
        ({"each": {"c": {"minMembers": 3}}}, "", Reason.NO_CAPACITY),
        ({}, "c", Reason.TOO_FEW_COPIES),
        (SHRUNK, "", Reason.TOO_FEW_COPIES),
        ({"minMembers": 3, "states": {"b": "Down"}}, "", Reason.NO_CAPACITY),
        ({"problem": "disk full"}, "", Reason.UNHEALTHY),
        ({"problem": "copying", "moves": [listed("b", "Exclusion")]}, "", None),
    ],
)
def test_an_exclusion_starts_only_with_somewhere_to_go(fields, absent, expected):
    leaving, absent = ([move(name, strategy=EXCLUSION) for name in each] for each in ("b", absent))
    assert reason(reading(**fields).check(leaving, absent)) == expected


def test_a_problem_stops_a_prepared_member_but_not_the_disk_of_one_that_has_left():
    fields = {"problem": "two copies only", "moves": [listed("c", "Rebuild")]}
    leaving = [done(REBUILD, "c")]
    assert reading(**fields).check(leaving, []).reason is Reason.UNHEALTHY
    assert reading(**fields, **SHRUNK).check(leaving, []) is None
    unprepared = [move("c", strategy=REBUILD)]
    assert reading(**fields, **SHRUNK).check(unprepared, []).reason is Reason.UNHEALTHY


def test_a_strategy_that_the_sidecar_lacks_is_reported_at_rest():
    degraded = reading(strategies=["Maintenance", "Rebuild"]).degraded
    assert degraded.remedy == "Set hook.strategies: [Maintenance, Rebuild]"
    assert reading(allowed=[REBUILD]).degraded is None


@pytest.mark.parametrize(
    "theirs", [listed(id="by-hand"), listed("c", id=OURS), listed(id="nodeevictor:b:999")]
)
def test_a_move_that_is_not_ours_holds_even_if_one_member_alone_lists_it(theirs):
    found = reading(ours=[done()], each={"c": {"moves": [theirs]}})
    assert reason(found.degraded) is reason(found.check([done()], [])) is Reason.OTHER_ZONE_OPEN


def test_our_own_move_and_the_exclusion_of_a_retired_member_hold_nothing():
    moves = [listed(), listed("d", "Exclusion", id="by-hand", ready=True)]
    found = reading(ours=[done()], states={"d": "Retired"}, moves=moves)
    assert (found.degraded, found.check([done()], [])) == (None, None)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, None),
        ({"leader": "b"}, "b is handing over"),
        ({"moves": []}, "has yet to confirm it"),
        ({"each": {"c": {"moves": []}}}, "c does not list it"),
        ({"each": {"c": {"moves": [listed(ready=False, detail="flushing")]}}}, '("flushing")'),
    ],
)
def test_a_pod_goes_only_once_every_witness_calls_its_move_ready(fields, words):
    hold = reading(**{"moves": [listed()]} | fields).status(done(), order(done()).successors).hold
    assert words in hold.cause if words else hold is None


def test_a_leader_with_no_successor_is_not_prepared():
    leaving = move("a", strategy=REBUILD)
    assert reading().status(leaving).hold.reason is Reason.NO_SUCCESSOR
    assert not reading().needs_prepare(Prepare((leaving,), ()))


@pytest.mark.parametrize(
    ("ours", "fields", "expected"),
    [
        (done(prepare_state=PrepareState.NONE), {}, True),
        (done(prepare_state=PrepareState.STARTED), {"moves": [listed()]}, True),
        (done(), {"moves": [listed()], "at": 159}, False),
        (done(), {"moves": [listed()], "at": 160}, True),
        (done(), {"moves": [listed()], "prepared_at": None}, True),
        (done(), {"moves": [listed(ready=False)], "at": 101}, False),
        (done(), {"moves": [listed(ready=False)], "at": 102}, True),
        (done(), {"moves": [listed()], "leader": "b", "at": 102}, True),
        (done(stage=Stage.RELEASED), {"moves": [listed()], "at": 160}, True),
        (done(), {"at": 999}, False),
        (done(REBUILD), {"at": 102}, True),
        (done(REBUILD, stage=Stage.RELEASED), {"at": 999}, False),
        (done(EXCLUSION), {"moves": [listed("b", "Exclusion")], "at": 102}, False),
        (done(EXCLUSION), {"at": 102}, True),
        (move("b"), {}, False),
    ],
)
def test_prepare_is_repeated_to_resume_to_retry_and_to_renew(ours, fields, expected):
    assert reading(**fields).needs_prepare(order(ours)) is expected


def test_only_a_maintenance_that_was_set_and_has_vanished_is_void():
    assert reading().status(done()).lapsed
    assert not reading().status(done(prepare_state=PrepareState.STARTED)).lapsed
    assert not reading().status(done(REBUILD)).lapsed
    assert not reading(each={"c": {"moves": [listed()]}}).status(done()).lapsed


def test_an_exclusion_is_final_on_any_members_word_and_complete_on_everyones():
    ours, final = done(EXCLUSION), listed("b", "Exclusion", final=True)
    running = {"moves": [listed("b", "Exclusion", bytesLeft=0)]}
    assert not reading(**running).status(ours).irreversible
    assert reading(**running, each={"c": {"moves": [final]}}).status(ours).irreversible
    assert reading(**running).status(ours, order(ours).successors).hold.reason is Reason.REPLICATING

    complete = {"moves": [final | {"ready": True}], "states": {"b": "Retired"}}
    assert reading(**complete).status(ours, order(ours).successors).hold is None
    assert not reading(**complete).status(ours).irreversible
    doubted = reading(**complete, each={"b": running | {"states": {}}})
    assert doubted.status(ours, order(ours).successors).hold.reason is Reason.REPLICATING


def test_a_copy_has_a_rate_and_stalls_once_nothing_has_moved_for_ten_minutes():
    copy = None
    for now, left in ((0, 0), (10, 1000), (20, 800), (30, 600)):
        copy = copying.follow(copy, left, now)
    assert (copy.transfer.bytes_total, copy.transfer.seconds_left) == (1000, 30)
    copy = copying.follow(copy, 700, 600)
    ours, fields = done(EXCLUSION), {"moves": [listed("b", "Exclusion")], "copy": copy}
    holds = [
        reading(**fields, at=at).status(ours, order(ours).successors).hold for at in (630, 631)
    ]
    assert [hold.reason for hold in holds] == [Reason.REPLICATING, Reason.STALLED]
    assert holds[1].transfer.seconds_left is None


def test_an_order_goes_to_the_member_itself_or_else_to_the_leader():
    assert recipient("c", answers(leader="b")).pod == "c"
    assert recipient("c", answers(leader="b", **SHRUNK)).pod == "b"
    cut_off = answers(leader="b", states={"c": "Down"}, each={"c": {"states": {}}})
    assert recipient("c", cut_off).pod == "b"


def test_an_empty_new_database_cannot_retire_the_members_of_the_old_one():
    founder = {"database": "two", "maxDown": 0, "states": dict.fromkeys("bc", "Retired")}
    stranded = {"leader": None, "states": dict.fromkeys("abc", "Down")}
    each = {"a": founder, "b": stranded, "c": stranded}
    found = reading(each=each).members["b"]
    assert found.health is Health.DOWN
    assert found.detail == "belongs to the database one, and those that are up to two"

    # The empty successor of a member that we excluded knows of no database yet.
    each = {"b": stranded | {"database": "none", "moves": []}}
    moves = [listed("b", "Exclusion", ready=True)]
    excluded = reading(states={"b": "Retired"}, moves=moves, each=each)
    assert excluded.members["b"].health is Health.DRAINED


def test_a_member_that_comes_back_in_another_database_has_not_recovered():
    identity = reading().members["a"].driver_data
    ours = [done(REBUILD, "a", stage=Stage.RELEASED, driver_data=identity)]
    founder = {"database": "two", "maxDown": 0, "states": dict.fromkeys("bc", "Retired")}
    mute = NoAnswer("cannot tell", Fault.UNABLE)
    failure = reading(ours=ours, each={"a": founder, "b": mute, "c": mute}).blocker
    assert failure.cause == "a left the database one, and the members that are up belong to two"
    assert reading(ours=ours, database="two").blocker is None  # restored from a backup
    assert reading(ours=ours, **SHRUNK).blocker is None


def test_a_freed_disk_is_held_again_if_a_member_says_that_it_is_needed_after_all():
    left = [done(REBUILD, "c", stage=Stage.RELEASED)]
    needed = listed("c", "Rebuild", ready=False, detail="shard 4 is nowhere else")
    hold = reading(moves=[needed], **SHRUNK).check(left, [])
    assert hold.reason is Reason.TOO_FEW_COPIES
    assert "shard 4 is nowhere else" in hold.cause
    lapsing = {"a": {"moves": [listed("c", "Rebuild")]}, "c": GONE}
    assert reading(states={"c": "Down"}, each=lapsing).check(left, []) is None


def test_a_retired_member_does_not_make_a_database_of_three_one_of_two():
    """The planner lets a Rebuild leave a single copy only in a database of two."""
    assert reading(states={"c": "Retired"}, each={"c": GONE}).size == 3


@pytest.mark.parametrize(("names", "expected"), [("abc", Reason.TOO_FEW_COPIES), ("abcd", None)])
def test_a_member_that_an_exclusion_counts_on_stays_until_that_is_done(names, expected):
    leaving, absent = [move("c", strategy=MAINTENANCE)], [done(EXCLUSION)]
    found = reading(names, moves=[listed("b", "Exclusion")])
    assert reason(found.check(leaving, absent)) == expected


def test_a_move_left_over_by_a_daemon_is_not_put_down_to_someone_else():
    assert reading(moves=[listed()]).degraded.cause == (
        f"the Maintenance of b ({OURS}) is still set, and this policy has no such move"
    )


@pytest.mark.parametrize(("ready", "expected"), [(True, None), (False, Reason.TOO_FEW_COPIES)])
def test_the_problem_that_a_member_leaves_behind_does_not_keep_its_claim(ready, expected):
    left, loss = done(REBUILD, "c", stage=Stage.RELEASED), move("c", strategy=REBUILD, started_at=9)
    fields = {"problem": "two copies only", "moves": [listed("c", "Rebuild", ready=ready)]}
    assert reason(reading(ours=[left], **fields, **SHRUNK).check([loss], [])) == expected
