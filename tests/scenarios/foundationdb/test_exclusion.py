"""Drains of nodes whose disks die with them."""

from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import NODES
from nodeevictor.lab.foundationdb import FaultDomain, Layout
from nodeevictor.model import names
from nodeevictor.model.holds import Reason
from tests.scenarios.foundationdb.site import GIB, guarded


async def test_every_node_is_replaced_with_few_recoveries_for_each_zone(lab, env, nodes, add_nodes):
    async with guarded(env, Layout(storage_servers_per_pod=2)) as site:
        await add_nodes("a", "b", "c")
        await lab.kubectl("cordon", *nodes)
        for node in nodes:
            await env.annotate_node(node, "deadline", "2020-01-01T00:00:00Z")
            await site.replace(node)
        # The operator's own deletions are no bypass, however late they come.
        assert not (await env.daemon.metrics())["nodeevictor_bypasses_total"]
        with_data = {f"{kind}-{n}" for kind in ("storage", "log") for n in (1, 2, 3)}
        assert site.marked() == with_data | {"stateless-1"}
        assert not site.commands("maintenance on")
        await site.assert_whole()


async def test_a_daemon_killed_during_an_exclusion_resumes(lab, env, nodes, add_nodes):
    async with guarded(env) as site:
        fdb = site.fdb
        await add_nodes("b")
        fdb.hold_copying()
        async with fdb.operator.turn:
            drain = await lab.drain(nodes[1])
            await lab.until(site.removals, "the exclusion is requested")
            await env.daemon.kill()
        await site.wait_excluded("storage-2")
        assert await site.removals()
        await env.daemon.start()
        await drain.kill()  # kubectl gives up when the webhook is down
        drain = await lab.drain(nodes[1])
        await site.wait_reason(nodes[1], Reason.REPLICATING)
        assert fdb.node_of("storage-2") == nodes[1]
        fdb.resume_copying()
        await site.finish(drain)
        await site.assert_whole()


async def test_too_little_space_refuses_before_anything_is_requested(lab, env, nodes, add_nodes):
    # Three disks hold 8 GiB, which two could not at 70% full.
    async with guarded(env, disk_capacity=5 * GIB) as site:
        fdb = site.fdb
        await add_nodes("b")
        drain = await lab.drain(nodes[1])
        report = await site.wait_reason(nodes[1], Reason.NO_CAPACITY)
        await fdb.wait_passes(4)
        assert report["phase"] == "Blocked"
        assert (await site.removals(), site.marked()) == ([], set())

        fdb.set_disk_capacity(100 * GIB)
        await site.finish(drain)
        await site.assert_whole()


async def test_an_uncordon_finishes_the_exclusion_and_says_why(lab, env, nodes, add_nodes):
    async with guarded(env) as site:
        fdb = site.fdb
        await add_nodes("b")
        fdb.hold_copying()
        drain = await lab.drain(nodes[1])
        await site.wait_excluded("storage-2")
        await drain.kill()
        await lab.kubectl("uncordon", nodes[1])
        await site.wait_reason(nodes[1], Reason.IRREVERSIBLE)
        report = await env.wait_report(
            nodes[1], lambda report: report["progress"].get("bytesLeft"), "what is left to copy"
        )
        assert report["reason"] == Reason.IRREVERSIBLE.label

        async def is_tainted():
            node = await lab.kube.get(NODES.path(name=nodes[1]), Node)
            return any(taint.key == names.EMPTYING_TAINT for taint in node.spec.taints)

        async def is_untainted():
            return not await is_tainted()

        await lab.until(is_tainted, "the node is tainted")
        fdb.resume_copying()
        await lab.until(lambda: not fdb.pod_of("storage-2"), "the group is removed")
        await lab.until(is_untainted, "the taint is removed")
        ended = await site.wait_reason(nodes[1], Reason.RELEASED)
        assert ended["progress"]["bytesMoved"] >= report["progress"]["bytesLeft"]
        await site.assert_whole()


async def test_a_node_lost_in_mid_copy_is_not_reported_as_held(lab, env, nodes, add_nodes):
    async with guarded(env) as site:
        await add_nodes("b")
        site.fdb.hold_copying()
        drain = await lab.drain(nodes[1])
        await site.wait_excluded("storage-2")
        await drain.kill()
        await lab.destroy_node(nodes[1])
        assert "endedAt" in await site.wait_reason(nodes[1], Reason.NODE_LOST)


async def test_a_request_that_a_gitops_sync_drops_is_made_again(lab, env, nodes, add_nodes):
    async with guarded(env) as site:
        await add_nodes("b")
        async with site.fdb.operator.turn:
            drain = await lab.drain(nodes[1])
            await lab.until(site.removals, "the exclusion is requested")
            await site.fdb.patch_spec({"processGroupsToRemove": ["log-777"]})

            async def is_back():
                return "storage-2" in await site.removals()

            await lab.until(is_back, "it is requested again")
        await site.finish(drain)
        await site.wait_at_rest()
        assert await site.removals() == ["log-777"]
        assert set(site.fdb.copies) == {2}


async def test_groups_that_taint_replacement_has_marked_are_adopted(lab, env, nodes, add_nodes):
    async with guarded(env, Layout(replace_tainted_after=1)) as site:
        fdb = site.fdb
        await add_nodes("b")
        fdb.hold_copying()
        await lab.kubectl("cordon", nodes[1])
        await site.wait_excluded("storage-2")
        drain = await lab.drain(nodes[1])
        await site.wait_reason(nodes[1], Reason.REPLICATING)
        assert "storage-2" not in await site.removals()
        assert fdb.node_of("storage-2") == nodes[1]
        fdb.resume_copying()
        await site.finish(drain)
        await site.assert_whole()


async def test_with_a_zone_for_each_node_a_spare_node_is_needed_and_used(
    lab, env, nodes, add_nodes
):
    async with guarded(env, Layout(fault_domain=FaultDomain.NODE)) as site:
        node = next(each for each in nodes if "stateless-1" not in site.fdb.groups_on(each))
        drain = await lab.drain(node)
        await site.wait_reason(node, Reason.NO_CAPACITY)
        assert (await site.removals(), site.marked()) == ([], set())
        await add_nodes("a")
        await site.finish(drain)
        await site.assert_whole()
