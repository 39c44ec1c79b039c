"""What the driver writes, on the real control plane, and that it can do so twice."""

import asyncio

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb.identity import list_time
from nodeevictor.lab.foundationdb import Layout, ModelFoundationDB
from nodeevictor.model.drain_state import PrepareState, Strategy
from tests.drivers.foundationdb.driver.bench import DriverHarness
from tests.support.observations import cluster_state_of


def done(move):
    return replace(move, prepare_state=PrepareState.DONE)


def writes(fdb):
    words = ("; set ", "; clear ", "maintenance on", "maintenance off")
    return [word.strip("; ") for each in fdb.commands for word in words if word in each.text]


async def removals(fdb):
    return (await fdb.resource())["spec"].get("processGroupsToRemove", [])


async def test_trap_13_the_list_comes_before_the_zone_and_has_storage_only(lab, namespace, nodes):
    prefix = {"lockOptions": {"lockKeyPrefix": 'my "locks"; \\x41'}}
    layout = Layout(reset_maintenance_mode=True, extra_spec=prefix)
    async with ModelFoundationDB(lab, namespace, layout) as fdb:
        harness = DriverHarness(lab, namespace)
        storage, log = await harness.move("storage-2"), await harness.move("log-2")
        for _ in range(2):
            await harness.prepare(storage, log)
        await fdb.wait_passes(2)
        assert fdb.maintenance_zone == "b"
        assert fdb.maintenance_list == {"storage-2": list_time(storage)}

        for _ in range(2):
            await harness.finish(done(storage), done(log))
        assert (fdb.maintenance_zone, fdb.maintenance_list) == (None, {})
        assert writes(fdb) == ["set", "maintenance on", "maintenance off", "clear"]


async def test_trap_14_someone_elses_zone_is_neither_replaced_nor_cleared(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        harness = DriverHarness(lab, namespace)
        move = await harness.move("storage-2")
        for theirs in ("c", "b"):
            fdb.set_maintenance(theirs)
            with pytest.raises(DriverError, match="someone else"):
                await harness.prepare(move)
            await harness.finish(move)
        assert (fdb.maintenance_zone, writes(fdb)) == ("b", [])

        fdb.set_maintenance(None)
        await harness.prepare(move)
        fdb.set_maintenance("c")
        await harness.prepare(done(move))
        await harness.finish(done(move))
        assert (fdb.maintenance_zone, fdb.maintenance_list) == ("c", {})

        await fdb.fdbcli("maintenance off; datadistribution disable ssfailure")
        with pytest.raises(DriverError):
            await harness.prepare(move)
        await harness.finish(done(move))
        assert "disabled" in (await fdb.fdbcli("maintenance")).stdout


async def test_trap_15_a_zone_is_renewed_but_never_set_again(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, Layout(storage=4)) as fdb:
        harness = DriverHarness(lab, namespace)
        first, second = await harness.move("storage-1"), await harness.move("storage-4")
        await harness.prepare(first)
        fdb.set_maintenance("a", 200)
        await harness.prepare(done(first), second)
        assert cluster_state_of(await harness.read()).raw_status.slot.seconds_left > 500

        await harness.finish(done(first), remaining=(done(second),))
        assert (fdb.maintenance_zone, list(fdb.maintenance_list)) == ("a", ["storage-4"])

        fdb.set_maintenance(None)
        await harness.prepare(done(second), first)
        assert fdb.maintenance_zone is None
        assert (await harness.read(done(second))).status(done(second)).lapsed


async def test_trap_18_other_writers_entries_survive_and_ours_are_pruned(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, Layout(storage=12)) as fdb:
        fdb.hold_copying()
        await fdb.patch_spec({"processGroupsToRemove": ["log-777"]})
        harness = DriverHarness(lab, namespace)
        groups = ["storage-1", "storage-4", "storage-7", "storage-10"]
        moves = [await harness.move(group, Strategy.EXCLUSION) for group in groups]
        async with fdb.operator.turn:
            # Each reads the same version, so all but one meet a conflict.
            await asyncio.gather(*map(harness.prepare, moves))
            assert sorted(await removals(fdb)) == sorted(["log-777", *groups])
            await harness.finish(*moves[1:])
            assert await removals(fdb) == ["log-777", "storage-1"]
        await lab.until(lambda: fdb.groups()["storage-1"].is_marked, "the group is marked")
        await harness.prepare(moves[0])
        assert await removals(fdb) == ["log-777"]
        assert "processGroupsToRemoveWithoutExclusion" not in (await fdb.resource())["spec"]


async def test_a_change_of_the_lock_prefix_strands_no_entry(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        harness = DriverHarness(lab, namespace)
        move = await harness.move("storage-2")
        await harness.prepare(move)
        await fdb.patch_spec({"lockOptions": {"lockKeyPrefix": "new"}})
        await harness.finish(done(move))
        await fdb.patch_spec({"lockOptions": None})
        raw_status = cluster_state_of(await harness.read()).raw_status
        assert (raw_status.slot.zone, raw_status.maintenance_list) == (None, {})
