"""What the real operator was seen to do."""

import asyncio

from aiohttp import web

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb import FaultDomain, Layout
from nodeevictor.lab.machines import volumes
from nodeevictor.model.holds import Reason
from tests.scenarios.foundationdb.site import guarded

MOVABLE = Layout(storage_class=volumes.ZONAL, fault_domain=FaultDomain.NODE)


async def event_reasons(lab):
    return {each["reason"] for each in await lab.kube.list_all("/api/v1/events", Json)}


async def test_a_drain_with_no_spare_node_is_refused_and_plan_says_so(lab, env, add_nodes):
    nodes = await add_nodes("a", "a", "a")
    async with guarded(env, MOVABLE, speed=4) as site:
        plan = await site.plan(*nodes, reboots=True)
        assert [each.reason for each in plan.blockers] == [Reason.NO_CAPACITY.label]
        groups = site.fdb.groups_on(nodes[0])
        drain = await lab.drain(nodes[0])
        assert (await site.wait_reason(nodes[0], Reason.NO_CAPACITY))["phase"] == "Blocked"
        assert site.fdb.groups_on(nodes[0]) == groups

        await add_nodes("a")
        assert await drain.wait(120) == 0
        await lab.kubectl("uncordon", nodes[0])
        await site.assert_whole()
        assert not (await site.plan(*nodes[1:], reboots=True)).blockers
        (blocker,) = (await site.plan(*nodes[1:], evacuation=True)).blockers
        assert "Add 1 node" in blocker.message


async def test_pods_that_restart_in_too_few_zones_block_the_next_drain_with_a_remedy(
    lab, env, add_nodes
):
    nodes = await add_nodes("a", "a", "a")
    async with guarded(env, MOVABLE, speed=4) as site:
        fdb = site.fdb
        (spare,) = await add_nodes("a")
        async with fdb.operator.turn:
            drain = await lab.drain(nodes[0])
            assert await drain.wait(120) == 0
            await lab.destroy_node(spare)
        await lab.until(lambda: all(map(fdb.node_of, fdb.groups())), "the pods are scheduled")
        await lab.kubectl("uncordon", nodes[0])
        await asyncio.sleep(30)
        (blocker,) = (await site.plan(*nodes[1:], reboots=True)).blockers
        assert fdb.maintenance_zone is None
        drain = await lab.drain(nodes[1])
        report = await site.wait_reason(nodes[1], Reason.NO_ROOM)
        assert report["phase"] == "Blocked"
        await drain.kill()
        await lab.kubectl("uncordon", nodes[1])

        pod = blocker.message.partition("delete the pod ")[2].split()[0]
        await env.delete_pod(fdb.pod_of(pod.removeprefix("orders-")))
        await site.assert_whole()


async def test_an_evacuation_wakes_the_operator_as_soon_as_its_wait_is_over(
    lab, env, nodes, add_nodes
):
    async with guarded(env, speed=1) as site:
        fdb = site.fdb
        await add_nodes("b")
        await env.annotate_node(nodes[1], "evacuate", "true")
        await lab.until(lambda: fdb.groups()["log-2"].is_excluded, "it is confirmed", 600)
        assert fdb.operator.status.recovery_age < 135
        await site.assert_whole()


async def test_a_group_that_the_operator_replaces_by_itself_is_no_incident(
    lab, env, nodes, add_nodes
):
    async with guarded(env, Layout(replace_tainted_after=1), speed=8) as site:
        await add_nodes("b")
        await lab.kubectl("cordon", nodes[1])
        await lab.until(lambda: not site.fdb.groups_on(nodes[1]), "the node is empty", 600)
        await asyncio.sleep(90)
        assert not {"Bypassed", "Disrupted"} & await event_reasons(lab)


async def test_the_exclusion_of_a_node_costs_one_recovery_and_warns_of_nothing(
    lab, env, nodes, add_nodes
):
    async with guarded(env, speed=1) as site:
        await add_nodes("a", "b", "c")
        node = site.fdb.node_of("stateless-1")
        await asyncio.sleep(90)
        drain = await lab.drain(node)
        await lab.until(lambda: not site.fdb.groups_on(node), "the node is empty", 900)
        await site.finish(drain)
        await site.assert_whole()
        assert site.fdb.recoveries == 1
        assert not {"Irreversible", "Bypassed", "Disrupted"} & await event_reasons(lab)


async def test_an_exclusion_that_ends_between_two_readings_is_no_incident(
    lab, env, nodes, add_nodes, proxy
):
    await env.start_daemon_behind(proxy)
    async with guarded(env, speed=8) as site:
        fdb, node = site.fdb, site.fdb.node_of("storage-2")
        await add_nodes("a", "b", "c")
        fdb.hold_copying()
        drain = await lab.drain(node)
        await site.wait_excluded("storage-2")
        await lab.until(lambda: "log-2" not in fdb.groups(), "its log has gone", 600)
        await asyncio.sleep(20)  # for a reading in which it is marked
        proxy.intercept = lambda call: (
            web.Response(status=503) if "foundationdbclusters" in call.path else None
        )
        fdb.resume_copying()
        await lab.until(lambda: "storage-2" not in fdb.groups(), "the operator forgets it", 600)
        proxy.intercept = lambda call: None
        assert await drain.wait(600) == 0
        await asyncio.sleep(300)  # what was not seen to be emptied must be proven rebuilt
        await site.assert_whole()
        assert not {"Bypassed", "Disrupted", "AwaitingRebuild"} & await event_reasons(lab)
