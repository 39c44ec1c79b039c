"""`nodeevictor upgrade`, against the real controller."""

import asyncio
import math
import time

import pytest

from nodeevictor.cli.report_sources import read_sources
from nodeevictor.cli.upgrading import procedure
from nodeevictor.cli.upgrading.request import Flags, request_of
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODE_UPGRADES, POLICIES

PATH = NODE_UPGRADES.path(name="pool-old")


def upgrade(session, *, yes=True, **flags):
    wanted = request_of(Flags(**{"selector": "pool=old"} | flags))
    return procedure.upgrade(session, None, wanted, yes=yes)


async def names(env):
    return [
        each["metadata"]["name"] for each in await env.kube.list_all(NODE_UPGRADES.path(), Json)
    ]


async def approve(env):
    await env.annotate(PATH, "approved", (await env.kube.get(PATH, Json))["metadata"]["uid"])


async def test_it_asks_makes_one_upgrade_outlives_an_outage_and_can_be_run_again(
    lab, env, nodes, old, new, link, session, console
):
    assert "pass --yes" in await console.run(upgrade(session, yes=False), 2)
    assert await names(env) == []

    console.start(upgrade(session, approval=True, to="pool=new"))
    await console.hears("  nodeevictor approve pool-old\n")
    assert "1 node goes first, and then it waits for approval." in console.text
    assert "Waiting: Approval [1 of 3 nodes done" in console.text
    said = console.text
    await asyncio.sleep(100)
    assert console.text == said
    console.task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await console.task
    assert console.text.endswith("To follow it again: nodeevictor upgrade --name pool-old\n")

    assert "pool-old already has" in await console.run(upgrade(session, name="second"), 1)
    console.start(upgrade(session, selector="pool in (old)", max_nodes=2, yes=False))
    await console.hears("nodeevictor approve pool-old")
    assert "maxNodes: it has 32, and you asked for 2" in console.text
    assert "  nodes:" not in console.text
    link.cut_until = math.inf
    await console.hears("cannot reach the API server")
    await approve(env)
    await asyncio.sleep(200)  # longer than it would wait for the daemon
    link.cut_until = 0
    assert "Succeeded [3 of 3 nodes done]" in await console.exits(0)
    assert {pod.node_name for pod in await env.wait_ready(3)} == set(new)
    assert await names(env) == ["pool-old"]

    for node in nodes:
        await lab.destroy_node(node)
    await console.run(procedure.upgrade(session, None, "pool-old", yes=False), 0)
    report = (await read_sources(session, "pool=old", None)).report(now=time.time(), since=None)
    assert (
        {n.name for n in report.upgrades[0].nodes} == {n.name for n in report.nodes} == set(nodes)
    )


async def test_a_success_that_is_not_what_was_asked_for_is_no_green_light(
    env, old, new, add_nodes, session, console
):
    await console.run(upgrade(session), 0)
    assert "is not what you asked for" in await console.run(upgrade(session, karpenter=True), 1)

    await env.daemon.stop()  # its Lease has not run out, and it has not seen this change
    await env.kube.patch(PATH, {"spec": {"maxNodes": 2}})
    assert "the daemon is down" in await console.run(upgrade(session), 3)
    assert "cannot be followed" in await console.run(upgrade(session), 3)
    assert "nothing was changed" in await console.run(upgrade(session, selector="pool=new"), 3)

    await env.daemon.start()
    (late,) = await add_nodes("a", labels={"pool": "old"})
    assert f"{late} now matches pool=old too" in await console.run(upgrade(session), 1)


async def test_a_halt_and_a_deletion_end_it_and_a_restart_of_the_daemon_does_not(
    lab, env, old, new, session, console
):
    console.start(upgrade(session, approval=True))
    await console.hears("nodeevictor approve")
    await env.daemon.stop()
    await console.hears("the daemon is down")
    await env.daemon.start()
    await env.kube.delete(POLICIES.path(env.namespace, "db"))
    text = await console.exits(1)
    assert "Halted: PolicyDeleted" in text
    assert text.count("nodeevictor resume upgrade/pool-old") == 1

    await env.wait_policy_gone()
    await env.guard(strategy="Rebuild", deleteClaims=True)
    await env.annotate(PATH, "resume", (await env.kube.get(PATH, Json))["status"]["halt"]["id"])
    console.start(upgrade(session, approval=True))
    await console.hears("nodeevictor approve")
    await env.kube.delete(PATH)
    assert "was deleted, with 1 of 3 nodes done" in await console.exits(1)


async def test_the_plan_tells_a_wait_for_room_from_a_blocker(env, old, session, console):
    assert "only nodes that are to be" in await console.run(upgrade(session, to="pool"), 2)
    text = await console.run(upgrade(session, to="pool=new", yes=False), 2)
    assert "No node matches --to pool=new yet" in text
    assert "It would start, and wait for the nodes to be added" in text
    assert "Add 1 node like" in text
    assert "stall" not in text
    await env.guard(strategy="Rebuild", deleteClaims=False)
    await asyncio.sleep(90)
    console.start(upgrade(session))
    await console.hears("Pending: Blocked")
    assert "The upgrade would stay Pending" in console.text
    assert "no node matches" in await console.run(upgrade(session, selector="pool=odl"), 2)
