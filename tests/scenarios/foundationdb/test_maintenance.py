"""Drains of nodes whose volumes come back."""

import pytest

from nodeevictor.lab.foundationdb import FaultDomain, Layout
from nodeevictor.lab.machines import volumes
from nodeevictor.model.holds import Reason
from tests.scenarios.foundationdb.site import guarded

NETWORK = Layout(storage_class=volumes.ZONAL)


async def evict_for_good(site, node, group):
    """Drains the node, and keeps the group's processes from coming back until `start`."""
    uid = site.fdb.pod_of(group).uid
    with site.lab.kubelet.hold_terminating(site.fdb.pod_of(group).name):
        drain = await site.lab.drain(node)
        await site.lab.until(lambda: site.fdb.pod_of(group).is_terminating, "it is evicted")
        site.fdb.stop(group)
    await site.lab.until(
        lambda: (pod := site.fdb.pod_of(group)) and pod.uid != uid and pod.is_ready,
        "a new pod runs",
    )
    return drain


@pytest.mark.parametrize("operator_resets", [False, True])
async def test_every_node_is_replaced_with_no_copying_and_few_recoveries_for_each_zone(
    lab, env, nodes, add_nodes, operator_resets
):
    layout = Layout(storage_class=volumes.ZONAL, reset_maintenance_mode=operator_resets)
    async with guarded(env, layout) as site:
        fdb = site.fdb
        await add_nodes("a", "b", "c")
        await lab.kubectl("cordon", *nodes)
        for node in nodes:
            await site.replace(node)
        listed = site.commands("; set ")
        assert [text.count("/storage-") for text in listed] == [1, 1, 1]
        assert not any("/log-" in text or "/stateless-" in text for text in listed)
        assert (fdb.bytes_copied, site.marked()) == (0, set())
        await site.assert_whole()


async def test_a_daemon_killed_during_maintenance_resumes(lab, env, nodes, add_nodes):
    async with guarded(env, NETWORK) as site:
        fdb = site.fdb
        await add_nodes("b")
        await site.finish(await evict_for_good(site, nodes[1], "storage-2"))
        await env.daemon.kill()
        assert (fdb.maintenance_zone, list(fdb.maintenance_list)) == ("b", ["storage-2"])

        fdb.set_maintenance("b", 200)
        fdb.commands.clear()
        await env.daemon.start()
        await lab.until(
            lambda: site.commands("maintenance on b"),
            "the new daemon renews it",
        )
        fdb.start("storage-2")
        await site.assert_whole()
        assert fdb.bytes_copied == 0


async def test_a_storage_failure_elsewhere_holds_the_next_zone(lab, env, nodes, add_nodes):
    async with guarded(env, NETWORK) as site:
        fdb = site.fdb
        await add_nodes("a", "b")
        await site.finish(await lab.drain(nodes[0]))
        await site.wait_at_rest()
        async with env.unobserved():
            fdb.stop("storage-3")
        drain = await lab.drain(nodes[1])
        report = await site.wait_reason(nodes[1], Reason.MEMBER_DOWN)
        assert "storage-3" in report["message"]
        await lab.until(lambda: fdb.bytes_copied, "the database has noticed, a minute later")
        assert {"storage-2", "log-2"} <= set(fdb.groups_on(nodes[1]))
        assert fdb.maintenance_zone is None
        assert drain.returncode is None


async def test_someone_elses_maintenance_is_waited_for(lab, env, nodes, add_nodes):
    async with guarded(env, NETWORK) as site:
        fdb = site.fdb
        await add_nodes("b")
        fdb.set_maintenance("c")
        drain = await lab.drain(nodes[1])
        await site.wait_reason(nodes[1], Reason.OTHER_ZONE_OPEN)
        assert (fdb.maintenance_zone, fdb.maintenance_list) == ("c", {})
        fdb.set_maintenance(None)
        await site.finish(drain)
        await site.assert_whole()


async def test_a_disk_that_comes_back_empty_ends_maintenance_and_holds_the_next_zone(
    lab, env, nodes, add_nodes
):
    async with guarded(env, NETWORK) as site:
        fdb = site.fdb
        await add_nodes("b", "c")
        await site.finish(await evict_for_good(site, nodes[1], "storage-2"))
        fdb.hold_copying()
        fdb.wipe("storage-2")
        fdb.start("storage-2")
        await lab.drain(nodes[2])
        await lab.until(lambda: fdb.maintenance_zone is None, "maintenance ends")
        await site.wait_reason(nodes[2], Reason.OTHER_ZONE_OPEN)
        assert fdb.node_of("storage-3") == nodes[2]

        fdb.resume_copying()
        await lab.until(lambda: set(fdb.copies) == {2}, "the database heals")
        assert fdb.most_zones_down == 1


async def test_with_a_zone_for_each_node_groups_are_followed_to_their_new_zones(
    lab, env, nodes, add_nodes
):
    layout = Layout(storage_class=volumes.ZONAL, fault_domain=FaultDomain.NODE)
    async with guarded(env, layout) as site:
        await add_nodes("a", "b")
        for drain in [await lab.drain(node) for node in nodes[:2]]:
            await site.finish(drain)
        await site.assert_whole()
        zones = [each.split()[2] for each in site.commands("maintenance on")]
        assert sorted(zones) == sorted(nodes[:2])


async def test_a_locked_database_is_drained_and_no_trace_file_is_left(lab, env, nodes, add_nodes):
    async with guarded(env, NETWORK) as site:
        site.fdb.database.is_locked = True
        await add_nodes("b")
        await site.replace(nodes[1])
        await site.assert_whole()
        assert site.commands("maintenance on")
        assert site.fdb.trace_files == 0
