"""What counts as a proven replica, a leader and a member."""

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.patroni import membership
from nodeevictor.drivers.patroni.observation import evaluate, find_leader
from nodeevictor.drivers.patroni.responses import Config, Status
from nodeevictor.drivers.patroni.rest import Secret, access_from
from nodeevictor.drivers.patroni.spec import PatroniSpec
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from nodeevictor.model.selectors import PodSelector
from tests.support.objects import move, pod

COMMON = {"state": "running", "timeline": 3, "database_system_identifier": "7"}
STREAMING = {"role": "replica", "replication_state": "streaming"}
CRUNCHY = "postgres-operator.crunchydata.com/"


def sender(name, state="streaming", sync_state="async"):
    return {"application_name": name, "state": state, "sync_state": sync_state}


def answers(size=3, **changes):
    """`a` leads. A member's changes are a dict of fields, or a phrase on why it is silent."""
    names = "abcde"[:size]
    raw = {name: COMMON | STREAMING | {"xlog": {"replayed_location": 9000}} for name in names}
    raw["a"] = COMMON | {"role": "primary", "xlog": {"location": 9000}}
    raw["a"]["replication"] = [sender(name) for name in names[1:]]
    return {
        name: change
        if isinstance(change := changes.get(name, {}), str)
        else msgspec.convert(raw[name] | change, Status)
        for name in names
    }


def read(size=3, config=None, **changes):
    given = answers(size, **changes)
    members = membership.list_members([pod(name) for name in given], [], {}, None, given)
    return evaluate(members, given, "a", Config(**config or {}), max_lag=1000, taken_at=0)[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"b": "does not answer"},
        {"b": {"state": "creating replica", "role": "uninitialized"}},
        {"b": {"timeline": 2, "replication_state": None}},
        {"b": {"timeline": None}},
        {"b": {"replication_state": "in archive recovery"}},
        {"b": {"database_system_identifier": "8"}},
        {"b": {"xlog": {"replayed_location": 7999, "received_location": 9000}}},
        {"b": {"xlog": {}}},
        {"a": {"replication": [sender("c")]}},
        {"a": {"replication": [sender("c"), sender("pg_basebackup")]}},
        {"a": {"replication": [sender("c"), sender("b", "catchup")]}},
    ],
)
def test_a_replica_is_down_unless_both_it_and_the_leader_prove_otherwise(changes):
    members = read(**changes).members
    assert [members[name].health for name in "abc"] == [Health.UP, Health.DOWN, Health.UP]
    assert members["b"].detail


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (dict.fromkeys("abc", "does not answer"), Reason.UNREADABLE),
        ({"a": "does not answer"}, Reason.UNHEALTHY),
        ({"a": {"cluster_unlocked": True}}, Reason.UNHEALTHY),
        ({"a": {"pause": True}}, Reason.UNHEALTHY),
        ({"b": {"role": "master"}}, Reason.UNHEALTHY),
    ],
)
def test_without_exactly_one_working_leader_nothing_goes(changes, reason):
    assert find_leader(answers(**changes)).reason is reason


SYNC = {"synchronous_mode": "on"}
STRICT = SYNC | {"synchronous_mode_strict": True}


@pytest.mark.parametrize(
    ("size", "config", "leaving", "absent", "reason"),
    [
        (1, {}, "a", "", None),
        (2, {}, "b", "", None),
        (2, {}, "b", "a", Reason.TOO_FEW_COPIES),
        (3, {}, "b", "c", Reason.TOO_FEW_COPIES),
        (3, {}, "bc", "", None),
        (5, {}, "b", "cd", None),
        (2, SYNC, "b", "", None),
        (2, STRICT, "b", "", Reason.LAST_COPY),
        (3, STRICT | {"synchronous_node_count": 2}, "b", "", Reason.LAST_COPY),
        (5, SYNC | {"synchronous_node_count": 3}, "b", "c", Reason.TOO_FEW_COPIES),
    ],
)
def test_enough_copies_and_standbys_remain(size, config, leaving, absent, reason):
    hold = read(size, config).check([move(m) for m in leaving], [move(m) for m in absent])
    assert (hold and hold.reason) == reason


BEHIND = {"xlog": {"replayed_location": 0, "received_location": 9000}}
BY_DESIGN = [
    {"tags": {"replicatefrom": "b"}},
    {"tags": {"nostream": True}, "replication_state": "in archive recovery"},
    {"tags": {"nofailover": True}} | BEHIND,
    {"tags": {"failover_priority": 0}} | BEHIND,
]


@pytest.mark.parametrize("design", BY_DESIGN)
def test_a_replica_that_is_no_current_copy_by_design_blocks_nothing_and_is_not_counted(design):
    direct = {"replication": [sender("b"), sender("c")]}
    observation = read(4, a=direct, d=design)
    assert {each.health for each in observation.members.values()} == {Health.UP}
    assert observation.check([move("b")], []) is observation.check([move("d")], []) is None
    assert observation.check([move("b")], [move("c")]).reason is Reason.TOO_FEW_COPIES
    assert observation.procedures[Strategy.REBUILD].successor(("d", "b")) == "b"

    alone = read(2, a={"replication": []}, b=design)
    assert alone.check([move("a", strategy=Strategy.REBUILD)], []).reason is Reason.LAST_COPY


@pytest.mark.parametrize(
    "fault",
    [
        BEHIND,
        {"tags": {"nofailover": True}, "xlog": {"replayed_location": 0, "received_location": 0}},
        {"tags": {"nostream": "false"}, "replication_state": "in archive recovery"},
        {"tags": {"replicatefrom": "c"}, "database_system_identifier": "8"},
    ],
)
def test_a_fault_is_not_taken_for_a_design(fault):
    assert read(b=fault).members["b"].health is Health.DOWN


def test_a_silent_replica_that_was_no_current_copy_goes_only_while_the_others_are_up():
    def health(**changes):
        given = answers(3, c="has no pod", **changes)
        members = membership.list_members([pod(name) for name in given], [], {}, None, given)
        observation, _ = evaluate(
            members, given, "a", Config(), max_lag=9, taken_at=0, were_uncounted="c"
        )
        return observation.members["c"].health

    assert (health(), health(b="does not answer")) == (Health.DRAINED, Health.REPLACING)


def test_a_leader_that_no_replica_may_succeed_is_refused_beforehand():
    barred = {name: {"tags": {"nofailover": True}} for name in "bc"}
    assert read(**barred).check([move("a")], []).reason is Reason.NO_SUCCESSOR


def test_the_leaders_of_two_databases_under_one_label_need_a_policy_each():
    hold = find_leader(answers(b={"role": "primary", "database_system_identifier": "8"}))
    assert "a, b lead different databases" in hold.cause


def test_the_successor_is_the_first_that_patroni_would_accept():
    order = Prepare((move("a"),), ("b", "c"))
    assert read().procedures[Strategy.REBUILD].successor(order.successors) == "b"
    assert (
        read(b={"tags": {"nofailover": True}})
        .procedures[Strategy.REBUILD]
        .successor(order.successors)
        == "c"
    )
    assert (
        read(b={"tags": {"failover_priority": 0}})
        .procedures[Strategy.REBUILD]
        .successor(order.successors)
        == "c"
    )
    assert read(config=SYNC).status(move("a"), order.successors).hold.reason is Reason.NO_SUCCESSOR

    senders = [sender("b"), sender("c", sync_state="sync")]
    observation = read(config=SYNC, a={"replication": senders}, c={"sync_standby": True})
    assert observation.procedures[Strategy.REBUILD].successor(order.successors) == "c"
    assert observation.check([move("a"), move("c")], []).reason is Reason.CROWDED_NODE


@pytest.mark.parametrize(
    ("labels", "owner", "expected"),
    [
        ({"cluster-name": "db"}, None, True),
        ({"cluster-name": "db", "application": "spilo", "spilo-role": "master"}, None, True),
        ({"cluster-name": "db", "application": "db-connection-pooler"}, None, False),
        ({"cluster-name": "db"}, "Job/backup", False),
        ({f"{CRUNCHY}cluster": "db", f"{CRUNCHY}instance": "db-00-abcd"}, None, True),
        ({f"{CRUNCHY}cluster": "db", f"{CRUNCHY}role": "pgbouncer"}, None, False),
    ],
)
def test_members_are_found_by_labels_other_than_their_role(labels, owner, expected):
    selectors = membership.possible_selectors(PatroniSpec(cluster="db"))
    candidate = pod("p", labels=labels, owner=owner)
    assert any(PodSelector(selector=each).includes(candidate) for each in selectors) is expected


def test_a_member_that_no_stateful_set_names_is_missed_and_a_stray_pod_is_not():
    def expected(names, driver_state, size=None):
        return membership.list_members(
            [pod(name) for name in names], [], driver_state, size, "abcd"
        )

    driver_state = expected(["a", "b", "c", "psql"], {}).driver_state
    after = expected("ab", driver_state)
    assert (sorted(after.by_id), after.size) == (["a", "b", "c"], 3)
    assert sorted(expected("abd", driver_state).by_id) == ["a", "b", "d"]
    assert sorted(expected("ab", driver_state, size=2).by_id) == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({}, "has no ca.crt"),
        ({"password": "hunter2"}, "needs both username and password"),
        ({"ca.crt": "hunter2"}, "not PEM"),
    ],
)
def test_a_bad_secret_is_named_and_never_quoted(data, complaint):
    secret = Secret(metadata=pod("s").metadata, data={k: v.encode() for k, v in data.items()})
    with pytest.raises(DriverError, match=complaint) as refused:
        access_from(secret)
    assert "hunter2" not in f"{refused.value} {secret!r}"
