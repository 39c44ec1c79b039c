"""The stand-in operator removes a group in seven steps, each behind its gate."""

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.foundationdb import FaultDomain, Layout, ModelFoundationDB

GIB = 2**30


async def cordon(lab, *nodes):
    for node in nodes:
        await lab.kube.patch(NODES.path(name=node), {"spec": {"unschedulable": True}})


def marked(fdb):
    return {name for name, group in fdb.groups().items() if group.is_marked}


async def test_a_listed_group_is_deleted_only_once_its_data_has_moved(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, Layout(storage_servers_per_pod=2)) as fdb:
        held = fdb.bytes_on("storage-1")
        fdb.hold_copying()
        await fdb.patch_spec({"processGroupsToRemove": ["storage-1", "storage-404"]})
        await lab.until(lambda: fdb.database.exclusions, "it is excluded")
        await lab.wait_ready(namespace, 8)  # one more than desired
        await fdb.patch_spec({"processGroupsToRemove": None})  # too late to cancel
        await fdb.wait_passes(4)
        assert marked(fdb) == {"storage-1"}
        assert not fdb.groups()["storage-1"].is_excluded
        assert fdb.bytes_on("storage-1") == held > 0

        fdb.resume_copying()
        await lab.until(lambda: "storage-1" not in fdb.groups(), "it is forgotten")
        steps = [line.split()[0] for line in fdb.operator.journal]
        assert steps == ["marks", "adds", "excludes", "deletes", "forgets"]
        assert set(fdb.copies) == {2}
        assert fdb.bytes_copied >= held
        assert (fdb.recoveries, fdb.most_zones_down, fdb.database.exclusions) == (0, 0, set())


async def test_a_coordinator_is_changed_and_the_recovery_is_waited_out(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        before = (await fdb.resource())["status"]["connectionString"]
        await fdb.patch_spec({"processGroupsToRemove": ["log-1"]})
        await lab.until(lambda: fdb.groups()["log-1"].is_excluded, "its exclusion is confirmed")
        assert fdb.operator.status.recovery_age >= 120
        await lab.until(lambda: not fdb.pod_of("log-1"), "its pod is gone")
        assert "log-1" in fdb.groups()  # until the recovery is ten minutes old
        assert (await fdb.resource())["status"]["connectionString"] != before
        assert fdb.recoveries >= 1


async def test_exclusion_starts_without_a_pending_replacement_only_after_five_minutes(
    lab, namespace, nodes
):
    async with ModelFoundationDB(lab, namespace, speed=50) as fdb:
        await cordon(lab, *nodes)
        await fdb.patch_spec({"processGroupsToRemove": ["storage-1"]})
        await lab.until(lambda: fdb.database.exclusions, "it is excluded")
        [pending] = [g for g in fdb.groups().values() if g.since("PodPending")]
        assert fdb.database.clock.age(pending.since("MissingProcesses")) >= 300


async def test_too_little_space_keeps_a_marked_group_from_being_excluded(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, disk_capacity=11.6 * GIB) as fdb:
        await fdb.patch_spec({"processGroupsToRemove": ["storage-1"]})
        await lab.until(lambda: len(fdb.groups()) == 8, "a replacement is added")
        await lab.until(lambda: not any(g.conditions for g in fdb.groups().values()), "it reports")
        await fdb.wait_passes(4)
        assert not fdb.database.exclusions
        fdb.set_disk_capacity(100 * GIB)
        await lab.until(lambda: not fdb.pod_of("storage-1"), "it is removed")


async def test_skip_stops_everything(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        await fdb.patch_spec({"skip": True, "processGroupsToRemove": ["storage-1"]})
        await fdb.wait_passes(1)
        before = (await fdb.resource())["status"]
        await lab.kubectl("delete", "pod", "-n", namespace, "orders-stateless-1")
        await fdb.wait_passes(4)
        assert (await fdb.resource())["status"] == before
        assert not fdb.pod_of("stateless-1")
        await fdb.patch_spec({"skip": False})
        await lab.until(lambda: marked(fdb) and fdb.pod_of("stateless-1"), "it resumes")


async def test_removal_without_exclusion_destroys_copies(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace) as fdb:
        fdb.hold_copying()
        await fdb.patch_spec({"processGroupsToRemoveWithoutExclusion": ["storage-1"]})
        await lab.until(lambda: min(fdb.copies) == 1, "its volume is gone")
        assert fdb.bytes_copied == 0


async def test_tainted_groups_are_replaced_one_at_a_time(lab, namespace, nodes, add_nodes):
    layout = Layout(replace_tainted_after=10, fault_domain=FaultDomain.NODE)
    async with ModelFoundationDB(lab, namespace, layout, speed=50) as fdb:
        await add_nodes("a")
        node = fdb.node_of("storage-1")
        doomed = set(fdb.groups_on(node))
        fdb.hold_copying()
        await cordon(lab, node)
        await lab.until(lambda: fdb.database.exclusions, "the first is excluded")
        await fdb.wait_passes(4)
        assert marked(fdb) == {"storage-1"} < doomed
        assert all(fdb.groups()[group].since("NodeTaintReplacing") for group in doomed)
        fdb.resume_copying()
        await lab.until(lambda: not fdb.groups_on(node), "the node is empty")
        assert set(fdb.copies) == {2}
