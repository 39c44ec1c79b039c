"""What the model does where no recording shows it."""

import pytest

from nodeevictor.lab.foundationdb.model.database import Data
from tests.drivers.foundationdb.lab.stage import Stage

MANY_SHARDS = Data(shards=40, shard_bytes=1000, copy_rate=1000)


@pytest.fixture
async def stage():
    stage = Stage(data=MANY_SHARDS)
    await stage.configure()
    return stage


def copies(stage):
    return {shard.copies for shard in stage.database.distributor.shards}


def believed(stage):
    return stage.status()["cluster"]["data"]["state"]["min_replicas_remaining"]


async def test_a_database_at_rest_has_its_copies_in_two_zones_and_moves_nothing(stage):
    await stage.wait(300)
    distributor = stage.database.distributor
    zones = [{holder.process.server.zone for holder in s.holders} for s in distributor.shards]
    assert {len(team) for team in zones} == copies(stage) == {2}
    assert (distributor.bytes_copied, stage.database.transactions.recoveries) == (0, 0)


async def test_maintenance_hides_a_wiped_disk_until_a_minute_after_it_expires(stage):
    await stage.fdbcli("maintenance on zone-b 200")
    stage.replace_disk("storage-2")
    await stage.wait(255)
    assert "maintenance_zone" not in stage.status()["cluster"]
    assert (believed(stage), copies(stage)) == (2, {1, 2})
    await stage.wait(12)
    assert believed(stage) == 1
    await stage.wait(60)
    assert (believed(stage), copies(stage)) == (2, {2})


async def test_a_server_that_had_already_failed_does_not_end_maintenance(stage):
    stage.database.distributor.copy_rate = 0
    stage.kill("storage-2")
    await stage.wait(70)
    await stage.fdbcli("maintenance on zone-c 600")
    await stage.wait(120)
    assert (stage.database.maintenance_zone, believed(stage)) == ("zone-c", 1)
    await stage.fdbcli("maintenance on zone-b 600")
    await stage.wait(6)
    assert believed(stage) == 2


@pytest.mark.parametrize("obstacle", ["zones", "space", "switched off"])
async def test_an_exclusion_stalls_when_its_data_cannot_move(stage, obstacle):
    names = "locality_zoneid:zone-b"
    if obstacle == "zones":
        names += " locality_zoneid:zone-c"
    elif obstacle == "space":
        stage.disks["storage-3"].capacity = 20_000
    else:
        await stage.fdbcli("datadistribution off")
    output = await stage.fdbcli(f"exclude FORCE {names}", timeout=200)
    assert "Specified timeout reached" in output.stderr
    assert copies(stage) == {2}


async def test_losing_every_copy_of_a_log_ends_the_database(stage):
    stage.replace_disk("log-1")
    await stage.wait(30)
    assert stage.database.is_available
    stage.replace_disk("log-2")
    stage.replace_disk("log-3")
    await stage.wait(600)
    assert stage.database.has_quorum
    assert not stage.database.is_available


async def test_only_the_transaction_system_causes_recoveries(stage):
    system = stage.database.transactions
    stage.kill("storage-4")
    await stage.wait(30)
    assert system.recoveries == 0
    stage.kill("stateless-1", "log-2")
    assert not stage.database.is_available
    await stage.wait(30)
    assert (system.recoveries, stage.database.is_available) == (1, True)


async def test_only_inner_waits_and_the_age_of_a_recovery_run_fast():
    stage = Stage(speed=20)
    await stage.configure()
    await stage.fdbcli("maintenance on zone-a 600")
    before = stage.status()["cluster"]
    await stage.wait(10)
    after = stage.status()["cluster"]

    def growth(figure):
        return figure(after) - figure(before)

    assert growth(lambda c: c["recovery_state"]["seconds_since_last_recovered"]) == 200
    assert growth(lambda c: c["cluster_controller_timestamp"]) == 10
    assert growth(lambda c: c["maintenance_seconds_remaining"]) == -10
    assert growth(lambda c: min(p["uptime_seconds"] for p in c["processes"].values())) == 10
