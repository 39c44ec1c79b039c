"""The model under the kubelet: exec reaches it, and its disks live and die with volumes."""

import json

import pytest

from nodeevictor.kube.exec import ExecError, run_in_pod
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.lab.foundationdb import ExecFault, FaultDomain, Layout, ModelFoundationDB
from nodeevictor.lab.machines import volumes


async def fdbcli(fdb, group, command, timeout=30):
    argv = ["fdbcli", "--timeout", "10", "--exec", command]
    pod = fdb.pod_of(group).name
    return await run_in_pod(
        fdb.lab.kube, fdb.namespace, pod, "foundationdb", argv, timeout=timeout, max_bytes=2**20
    )


async def processes(fdb, group):
    status = json.loads((await fdbcli(fdb, group, "status json")).stdout)
    return list(status["cluster"]["processes"].values())


async def test_fdbcli_answers_through_exec_unless_it_is_broken(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, Layout(storage_servers_per_pod=2)) as fdb:
        found = [
            p["locality"] for p in await processes(fdb, "log-1") if p["class_type"] == "storage"
        ]
        assert sorted((place["process_id"], place["zoneid"]) for place in found) == [
            (f"storage-{group}-{n}", zone) for group, zone in enumerate("abc", 1) for n in (1, 2)
        ]
        fdb.break_exec("log-1")
        assert (await fdbcli(fdb, "log-1", "maintenance on b 600")).exit_code == 1
        fdb.break_exec("log-1", ExecFault.HANGS)
        with pytest.raises(ExecError):
            await fdbcli(fdb, "log-1", "maintenance on b 600", timeout=1)
        assert fdb.maintenance_zone is None
        fdb.break_exec("log-1", ExecFault.NOISY)
        noisy = await fdbcli(fdb, "log-1", "status json")
        assert b"Long delay" in noisy.stderr
        assert noisy.stdout.index(b"{") > 0
        fdb.mend_exec("log-1")
        assert (await fdbcli(fdb, "log-1", "maintenance on b 600")).exit_code == 0
        assert fdb.maintenance_zone == "b"
        assert {command.pod for command in fdb.commands} == {"orders-log-1"}


async def test_a_network_volume_brings_its_storage_server_to_another_zone(
    lab, namespace, nodes, add_nodes
):
    layout = Layout(storage_class=volumes.ZONAL, fault_domain=FaultDomain.NODE)
    async with ModelFoundationDB(lab, namespace, layout) as fdb:
        servers = {server.id for server in fdb.database.distributor.servers}
        old, pod = fdb.node_of("storage-1"), fdb.pod_of("storage-1")
        [new] = await add_nodes(old.split("-")[1])
        fdb.set_maintenance(old)
        await lab.kube.patch(NODES.path(name=old), {"spec": {"unschedulable": True}})
        await lab.kube.delete(PODS.path(namespace, pod.name))
        await lab.until(
            lambda: (
                fdb.operator.status.reporting["storage-1"]
                and fdb.groups()["storage-1"].fault_domain == new
            ),
            "it is back",
        )
        assert {server.id for server in fdb.database.distributor.servers} == servers
        assert (fdb.bytes_copied, fdb.most_zones_down, fdb.zones_down) == (0, 1, set())


async def test_local_disks_die_with_their_node_and_their_rows_are_counted(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb, fdb.writer() as writer:
        await lab.until(lambda: len(writer.acknowledged) >= 64, "every shard has a row")
        fdb.hold_copying()
        await lab.destroy_node(nodes[2])
        assert set(fdb.copies) == {1, 2}
        await lab.wait_ready(namespace, 7)
        await lab.until(lambda: fdb.node_of("storage-3") in nodes[:2], "it is back")
        assert fdb.bytes_on("storage-3") == 0
        assert fdb.lost_shards == 0

        fdb.wipe("storage-2")  # the system's keys survive on storage-1
        loss = await writer.read_back()
        lost = {shard for shard, copies in enumerate(fdb.copies) if not copies}
        assert loss.is_readable
        assert loss.rows == sum(row % 64 in lost for row in writer.acknowledged) > 0
        assert fdb.most_zones_down == 2


async def test_a_stopped_group_stays_ready_and_is_rebuilt_elsewhere(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        fdb.stop("storage-2")
        assert fdb.zones_down == {"b"}
        await lab.until(lambda: not fdb.zones_down, "its data is rebuilt")
        await lab.until(lambda: fdb.groups()["storage-2"].since("MissingProcesses"), "it is missed")
        assert fdb.pod_of("storage-2").is_ready
        fdb.start("storage-2")
        await fdb.wait_healthy()
        await lab.until(lambda: fdb.bytes_on("storage-2"), "it is given data again")


async def test_several_clusters_form_one_database(lab, namespace, add_nodes):
    layouts = []
    for hall in "xyz":
        for number in range(3):
            await lab.add_node(f"{namespace}-{hall}{number}", hall, labels={"hall": hall})
        layouts.append(
            Layout(
                f"orders-{hall}",
                storage=1,
                stateless=0,
                prefix=hall,
                data_hall=hall,
                redundancy="three_data_hall",
                fault_domain=FaultDomain.NODE,
                node_selector={"hall": hall},
                tls=True,
            )
        )
    async with ModelFoundationDB(lab, namespace, *layouts) as fdb:
        strings = {(await fdb.resource(x.name))["status"]["connectionString"] for x in layouts}
        [string] = strings
        assert string.count(":4500:tls") == 9
        assert len(await processes(fdb, "y-log-1")) == 12
        assert fdb.pod_of("z-storage-1").name == "orders-z-storage-1"
        assert set(fdb.copies) == {3}
