"""What databases answer. A release needs every fact, as another parser reads the same bytes."""

import contextlib
import copy
import dataclasses
import functools
import json
from types import SimpleNamespace

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverError, ExpectedMember, Members
from nodeevictor.drivers.foundationdb import commands
from nodeevictor.drivers.foundationdb.observation import evaluate as judge_foundationdb
from nodeevictor.drivers.foundationdb.status import parse_status
from nodeevictor.drivers.hook.merged_state import merge_responses
from nodeevictor.drivers.hook.observation import evaluate as judge_hook
from nodeevictor.drivers.hook.responses import read_state
from nodeevictor.drivers.patroni import rest
from nodeevictor.drivers.patroni.observation import evaluate as judge_patroni
from nodeevictor.drivers.patroni.observation import find_leader
from nodeevictor.drivers.patroni.responses import Config, Status
from nodeevictor.model.drain_state import PrepareState, Strategy
from nodeevictor.model.holds import Hold
from nodeevictor.model.plan import Prepare
from nodeevictor.planner.decide import decide
from tests.drivers.foundationdb.driver import world as fdb
from tests.drivers.hook import states
from tests.support.objects import move, pod
from tests.support.observations import cluster_state_of
from tests.unit.fuzz.damage import fuzz, loosely

ROSTER = Members({name: ExpectedMember(name, name, pod(name), ()) for name in "abc"}, 3)
CALLS = json.loads((fdb.RECORDED / "fdbcli.json").read_text())
LOCK_PREFIX = b"\xff\x02/org.foundationdb.kubernetes-operator"


def lets_go(observation, leaving):
    order = Prepare((leaving,), ("a", "c"))
    observation.needs_prepare(order)
    holds = [observation.blocker, observation.degraded, observation.check([leaving], [])]
    holds.append(observation.status(leaving, order.successors).hold)
    return not [hold.message for hold in holds if hold]


# Patroni: b is to leave.

_COMMON = {"state": "running", "timeline": 3, "database_system_identifier": "7", "pause": False}
_REPLICA = _COMMON | {"role": "replica", "replication_state": "streaming", "sync_standby": True}
_REPLICA |= {"xlog": {"replayed_location": 9000}, "tags": {"failover_priority": "1"}}
_SENDERS = [{"application_name": n, "state": "streaming", "sync_state": "sync"} for n in "bc"]
PATRONI = {
    "a": _COMMON | {"role": "primary", "xlog": {"location": 9000}, "replication": _SENDERS},
    "b": _REPLICA,
    "c": _REPLICA,
    "config": {"synchronous_mode": "on", "synchronous_node_count": 1},
}


def patroni_lets_go(bodies):
    def fetched(name, shape):
        async def call(*_, **__):
            return 200, bodies[name]

        try:
            rest.get(SimpleNamespace(call=call), "/", shape).send(None)
        except StopIteration as done:
            return done.value
        except DriverError as error:
            return str(error)

    answers, config = {name: fetched(name, Status) for name in "abc"}, fetched("config", Config)
    leader = find_leader(answers)
    if isinstance(leader, Hold) or isinstance(config, str):
        return False
    observation, _ = judge_patroni(ROSTER, answers, leader, config, max_lag=1000, taken_at=0)
    return lets_go(observation, move("b", strategy=Strategy.REBUILD))


def encoded(documents):
    return {name: json.dumps(each).encode() for name, each in documents.items()}


@fuzz(400)
def test_patroni_releases_only_on_a_leader_and_a_current_replica(rng):
    victim, bodies = rng.choice(("a", "a", "b", "c", "c", "config")), encoded(PATRONI)
    bodies[victim] = rng.damage(PATRONI[victim], ("replica", "primary", "stopped"))
    if patroni_lets_go(bodies) and victim in "ac" and (said := loosely(bodies[victim])):
        leader, replica = (said, PATRONI["c"]) if victim == "a" else (PATRONI["a"], said)
        assert (leader["state"], replica["state"]) == ("running", "running")
        assert (leader["role"], replica["role"]) == ("primary", "replica")
        assert int(leader["timeline"]) == int(replica["timeline"])
        assert leader["database_system_identifier"] == replica["database_system_identifier"]
        assert ("c", "streaming") in [
            (each.get("application_name"), each.get("state")) for each in leader["replication"]
        ]
        written, replayed = leader["xlog"]["location"], replica["xlog"]["replayed_location"]
        assert int(written) > 0
        assert int(written) - int(replayed) <= 1000


# A hook: b is to leave, and its maintenance is ready.

HOOK = {name: states.answer(name, moves=[states.listed(bytesLeft=5)]) for name in "abc"}


def hook_lets_go(bodies):
    try:
        cluster_state = merge_responses(
            {n: read_state(200, bodies[n], nonce="n", pod=(n, f"uid-{n}")) for n in bodies}
        )
    except DriverError:
        return False
    if isinstance(cluster_state, Hold):
        return False
    leaving = move("b", strategy=Strategy.MAINTENANCE, prepare_state=PrepareState.DONE)
    options = {"allowed": frozenset([leaving.strategy]), "prepared_at": {}, "copying": {}}
    return lets_go(judge_hook(cluster_state, ROSTER, [leaving], taken_at=0, **options), leaving)


@fuzz(400)
def test_a_hook_releases_only_on_the_word_of_those_that_stay(rng):
    victim, bodies = rng.choice("ac"), encoded(HOOK)
    bodies[victim] = rng.damage(HOOK[victim], ("Down", "Retired", "problem", "final"))
    if hook_lets_go(bodies):
        said = loosely(bodies[victim])
        assert (said["version"], said["nonce"], said["pod"]) == (1, "n", victim)
        assert said["database"] == "one"
        assert said["maxDown"] >= 1
        assert 0 <= said["ageSeconds"] <= 5
        assert not said.get("problem")
        assert {"a", "c"} <= {each["name"] for each in said["members"] if each["state"] == "Up"}
        assert [each["ready"] for each in said["moves"] if each["member"] == "b"] == [True]


# FoundationDB


@functools.cache
def foundationdb(story):
    """A world, and its status with only the fields that are read."""
    world = {
        "at rest": lambda: fdb.World.settled(storage=fdb.Storage.NETWORK),
        "full disks": fdb.World.settled,
        "excluding": lambda: fdb.excluding("storage-2"),
        "under maintenance": lambda: fdb.under_maintenance("storage-2")[0],
    }[story]()
    return world, _present(
        msgspec.to_builtins(cluster_state_of(world.observation).raw_status.status)
    )


def _present(value):
    if isinstance(value, dict):
        return {key: _present(each) for key, each in value.items() if each not in (None, "")}
    return [_present(each) for each in value] if isinstance(value, tuple | list) else value


def damaged_status(rng, status):
    """Processes are most of it, so half of the inputs leave them alone."""
    if rng.random() < 0.5:
        return rng.damage(status)
    rest_of_it = status | {"cluster": status["cluster"] | {"processes": "<processes>"}}
    processes = json.dumps(status["cluster"]["processes"]).encode()
    return rng.damage(rest_of_it).replace(b'"<processes>"', processes)


def verdicts(story, stdout, draining):
    """The reasons that the planner gives on that output, by member."""
    world = copy.copy(foundationdb(story)[0])
    try:
        raw_status = dataclasses.replace(
            cluster_state_of(world.observation).raw_status, status=parse_status(stdout)
        )
    except DriverError:
        return {}
    world.observation = judge_foundationdb(world.history, raw_status).observation
    decision = decide(world.snapshot(also_draining=[draining]), now=world.now)[fdb.KEY]
    assert all(each.hold.message for each in decision.member_decisions)
    assert all((each.data_bytes or 0) < 2**63 for each in decision.drain_state.moves)
    return {each.member: each.hold.reason for each in decision.member_decisions}


@pytest.mark.parametrize("story", ["at rest", "full disks"])
@fuzz(100)
def test_foundationdb_opens_a_zone_only_on_a_healthy_status(story, rng):
    stdout = damaged_status(rng, foundationdb(story)[1])
    if verdicts(story, stdout, "storage-2").get("storage-2") in fdb.ADMITTED:
        said = loosely(stdout)
        client, state = said["client"], said["cluster"]
        assert client["database_status"]["available"] is True
        assert client["coordinators"]["quorum_reachable"] is True
        recovery, earlier = state.get("recovery_state") or {}, foundationdb(story)[1]["cluster"]
        age = recovery.get("seconds_since_last_recovered")
        assert recovery.get("name") in ("fully_recovered", None, "")
        # What a slow status leaves out is known only if there has been no recovery since.
        if not recovery.get("name") or age is None or age < 0:
            assert state["generation"] == earlier["generation"]
        else:
            assert age >= 5
        assert state["data"]["team_trackers"][0]["state"]["min_replicas_remaining"] >= 2
        assert state["qos"]["worst_data_lag_storage_server"]["seconds"] <= 60
        assert state["qos"]["worst_durability_lag_storage_server"]["seconds"] <= 60
        assert state["qos"]["worst_queue_bytes_storage_server"] < 2**30
        assert state["qos"]["worst_queue_bytes_log_server"] < 2**30
        storing = {
            process.get("locality", {}).get("instance_id")
            for process in state["processes"].values()
            for role in process.get("roles") or ()
            if role.get("stored_bytes") is not None and role["stored_bytes"] >= 0
        }
        assert {"storage-1", "storage-3", "storage-4"} <= storing


@pytest.mark.parametrize("story", ["excluding", "under maintenance"])
@fuzz(50)
def test_no_status_opens_a_second_zone_of_foundationdb(story, rng):
    reasons = verdicts(story, damaged_status(rng, foundationdb(story)[1]), "storage-3")
    if story == "excluding":  # a second exclusion takes no zone down, and both still have data
        for group in ("storage-2", "storage-3"):
            assert reasons.get(group) not in (fdb.Reason.EVICTING, fdb.Reason.RELEASED)
    else:
        assert reasons.get("storage-3") not in fdb.ADMITTED


@fuzz(300)
def test_fdbcli_shows_a_free_slot_or_an_empty_list_only_in_so_many_words(rng):
    printed = rng.choice([call["stdout"] for call in CALLS if len(call["stdout"]) < 1000])
    stdout = rng.damage_bytes(printed.encode())
    with contextlib.suppress(DriverError):
        slot = commands.parse_slot(stdout)
        assert slot.zone is not None or b"No ongoing maintenance" in stdout
        assert 0 <= slot.seconds_left < 2**63
    with contextlib.suppress(DriverError):
        commands.parse_cluster_id(stdout)
    with contextlib.suppress(DriverError):
        listed = commands.parse_list(stdout, LOCK_PREFIX)
        assert listed or b"' is `" not in stdout


def test_sound_output_does_release_here():
    assert patroni_lets_go(encoded(PATRONI))
    assert hook_lets_go(encoded(HOOK))
    for story in ("at rest", "full disks"):
        stdout = json.dumps(foundationdb(story)[1]).encode()
        assert verdicts(story, stdout, "storage-2")["storage-2"] in fdb.ADMITTED
