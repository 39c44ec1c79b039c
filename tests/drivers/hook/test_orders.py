"""The driver's prepare and finish, over HTTP, when they are repeated or come too late."""

import asyncio
import time

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.hook.driver import HookDriver
from nodeevictor.drivers.hook.spec import HookSpec
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.fence import write_only_while
from nodeevictor.kube.objects import Owner, PodStatus, claim_volume
from nodeevictor.model.drain_state import PrepareState, Stage, Strategy
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Finish, Prepare
from tests.drivers.hook.faults import FAULTS
from tests.drivers.hook.store import Store, StoreMember
from tests.support.objects import move, pod

STARTED = move("a", strategy=Strategy.MAINTENANCE, prepare_state=PrepareState.STARTED)
DONE = move("a", strategy=Strategy.MAINTENANCE, prepare_state=PrepareState.DONE)


@pytest.fixture
async def store(tmp_path):
    store = Store("abc")
    store.authorization, store.members, store.pods = None, [], []
    for n, name in enumerate(store.names, 1):
        (tmp_path / name).mkdir()
        member = StoreMember(store, name, f"uid-{name}")
        await member.start(f"127.1.0.{n}", tmp_path / name)
        store.port = member.port
        store.members.append(member)
        status = PodStatus(phase="Running", pod_ip=f"127.1.0.{n}")
        store.pods.append(msgspec.structs.replace(pod(name), status=status))
    store.fill()
    yield store
    for member in store.members:
        await member.kill()


def restarted(store):
    """A driver with no memory. With no Secret and no survey, it never calls Kubernetes."""
    spec = HookSpec.of(match_labels={"app": "db"}, port=store.port)
    driver = HookDriver(spec, DriverContext(None, "db", time.time, list))
    return driver, driver.members(store.pods, {})


async def prepare(store, ours):
    driver, members = restarted(store)
    await driver.prepare(Prepare((ours,), ("c", "b")), members)


async def finish(store, ours):
    driver, members = restarted(store)
    await driver.finish(Finish((ours,), ()), members)


async def test_after_a_crash_at_any_step_there_is_one_move_and_then_none_of_ours(store):
    await finish(store, STARTED)
    for ours in (STARTED, STARTED, DONE):
        await prepare(store, ours)
    assert (len(store.orders("prepare")), len(store.moves), store.leader) == (3, 1, "c")
    store.moves["theirs"] = {"id": "theirs", "member": "a", "strategy": "Maintenance"}
    for _ in range(2):
        await finish(store, DONE)
        assert list(store.moves) == ["theirs"]


async def test_a_maintenance_that_vanished_since_the_decision_is_not_renewed(store):
    await prepare(store, DONE)
    assert store.orders("prepare") == []


async def test_a_bad_answer_stops_prepare_but_not_the_end_of_maintenance(store):
    await prepare(store, STARTED)
    store.tampering["a"] = FAULTS["malformed"][0]
    with pytest.raises(DriverError, match="a gives a malformed answer"):
        await prepare(store, DONE)
    await finish(store, DONE)
    assert (store.moves, [who for who, call, *_ in store.calls if call == "finish"]) == ({}, ["c"])


async def test_a_move_is_not_set_in_another_database_than_it_began_in(store):
    await store.members[1].kill()
    with pytest.raises(DriverError, match="a left the database store-0"):
        await prepare(store, msgspec.structs.replace(STARTED, driver_data="store-0"))
    assert store.orders("prepare") == []


async def test_an_exclusion_that_has_just_become_final_is_not_taken_for_undone(store):
    store.may_copy, store.irreversible = 0, True
    ours = move(
        "a", strategy=Strategy.EXCLUSION, prepare_state=PrepareState.STARTED, stage=Stage.PREPARING
    )
    await prepare(store, ours)
    assert store.orders("prepare")[0]["ttlSeconds"] is None
    with pytest.raises(DriverError, match="it cannot be undone"):
        await finish(store, ours)


async def test_finish_waits_for_a_database_that_is_down_but_not_for_one_that_is_gone(store):
    for member in store.members:
        await member.kill()
    with pytest.raises(DriverError, match="no member is up"):
        await finish(store, DONE)
    store.pods = []
    await finish(store, DONE)


@pytest.mark.parametrize("order", [prepare, finish])
async def test_a_replica_that_no_longer_leads_sends_no_order(store, order):
    async def deposed():
        write_only_while(lambda: not store.calls)  # it loses the Lease while it reads the state
        await order(store, STARTED)

    with pytest.raises(ConflictError):
        await asyncio.create_task(deposed())
    assert {call for _, call, *_ in store.calls} == {"state"}


@pytest.mark.parametrize(
    "doubt", [None, "it has a claim", "it is listed", "it has a member's owner"]
)
async def test_a_pod_that_only_shares_the_labels_blocks_nothing(store, doubt):
    name = "c" if doubt == "it is listed" else "exporter"
    owners = () if doubt == "it has a member's owner" else (Owner("ReplicaSet", "x", "", True),)
    volumes = (claim_volume("data"),) if doubt == "it has a claim" else ()
    plain, replace = pod(name), msgspec.structs.replace
    other = replace(
        plain,
        metadata=replace(plain.metadata, owner_references=owners),
        spec=replace(plain.spec, volumes=volumes),
        status=PodStatus(phase="Pending"),
    )
    store.pods = [*(each for each in store.pods if each.metadata.name != name), other]
    driver, members = restarted(store)
    observation = await driver.read(members, (), time.time())
    assert observation.members[name].health is (Health.DOWN if doubt else Health.DRAINED)


async def test_a_new_database_cannot_retire_a_silent_member_of_the_one_that_was_read_before(store):
    driver, membership = restarted(store)
    assert (await driver.read(membership, (), time.time())).blocker is None
    driver_state = driver.members(store.pods, membership.driver_state).driver_state

    async def refounded(answer):
        members = [{"name": n, "state": "Retired" if n == "c" else "Up"} for n in "abc"]
        return answer | {"database": "store-2", "members": members}

    store.tampering = dict.fromkeys("ab", refounded)
    disk = store.disks["c"]
    await store.members[2].kill()
    driver, _ = restarted(store)
    observation = await driver.read(driver.members(store.pods, driver_state), (), time.time())
    assert observation.blocker
    assert "store-1" in observation.blocker.cause

    async def joined(answer):
        return answer | {"database": "store-2"}

    store.tampering = dict.fromkeys("abc", joined)
    await store.members[2].start("127.1.0.3", disk)
    assert (
        await driver.read(driver.members(store.pods, driver_state), (), time.time())
    ).blocker is None
    assert "store-2" in driver.members(store.pods, driver_state).driver_state.values()
