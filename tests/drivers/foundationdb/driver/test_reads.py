"""Reading through exec, on the real control plane."""

import pytest

from nodeevictor.drivers.common.contract import DriverError, MissingDatabaseError
from nodeevictor.lab.foundationdb import ExecFault, Layout, ModelFoundationDB
from nodeevictor.model.observation import Health
from tests.drivers.foundationdb.driver.bench import DriverHarness
from tests.support.observations import cluster_state_of


async def test_everything_comes_from_the_cluster_and_its_status(lab, namespace, nodes):
    labels = {
        "matchLabels": {"app": "fdb"},
        "processGroupIDLabels": ["group"],
        "processClassLabels": ["class"],
    }
    layout = Layout(
        prefix="dc1",
        storage_servers_per_pod=2,
        tls=True,
        extra_spec={"labels": labels, "imageType": "split"},
    )
    async with ModelFoundationDB(lab, namespace, layout) as fdb:
        observation = await DriverHarness(lab, namespace).read()
        assert (observation.blocker, observation.degraded) == (None, None)
        assert {name: each.health for name, each in observation.members.items()} == dict.fromkeys(
            fdb.groups(), Health.UP
        )
        assert observation.members["dc1-storage-2"].zone == "b"
        assert cluster_state_of(observation).groups["dc1-storage-2"].process_count == 2
        with pytest.raises(MissingDatabaseError, match=r"ordres does not exist.* orders"):
            await DriverHarness(lab, namespace, "ordres").read()


async def test_fdbcli_avoids_the_open_zone_and_falls_over_to_another_pod(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        harness = DriverHarness(lab, namespace)
        move = await harness.move("storage-1")
        fdb.break_exec("log-2")
        fdb.break_exec("log-3", ExecFault.NOISY)
        fdb.commands.clear()
        assert not (await harness.read(move)).blocker
        assert not (await harness.read(move)).blocker
        asked = [each.pod for each in fdb.commands if each.text == "status json"]
        assert asked == ["orders-log-2", "orders-log-3", "orders-log-3"]

        for group in fdb.groups():
            fdb.break_exec(group)
        with pytest.raises(DriverError, match="cluster file"):
            await harness.read()


async def test_a_cluster_that_does_not_exist_is_reported(lab, namespace):
    with pytest.raises(MissingDatabaseError):
        await DriverHarness(lab, namespace).read()
