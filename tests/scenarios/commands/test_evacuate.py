"""`evacuate --to`, and `evacuate` on an upgrade's nodes."""

from nodeevictor.cli.planning import procedure
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.upgrade.live.published import read_published
from tests.support.upgrades import Upgrade


async def command(session, nodes, *, to=None, wait=False, step=procedure.evacuate):
    order = procedure.Order(
        nodes=nodes, selector=None, to=to, yes=True, wait=wait, timeout=None, output=None
    )
    await step(session, await read_published(session.kube, None), order)


async def asked_of(env, node):
    found = (await env.kube.get(NODES.path(name=node), Json))["metadata"].get("annotations", {})
    return found.get(names.EVACUATE), found.get(names.EVACUATE_TO)


async def test_members_land_only_on_the_destination(env, old, add_nodes, session, console):
    pod, first = old[0], [old[0].node_name]
    (other,) = await add_nodes("a", labels={"pool": "old"})
    (new,) = await add_nodes("a", labels={"pool": "new"})
    assert "no node matches" in await console.run(command(session, first, to="pool=nwe"), 2)
    assert "would be evacuated" in await console.run(command(session, first, to="pool"), 2)
    assert await asked_of(env, *first) == (None, None)

    await env.annotate_node(*first, "paused", "true")
    await console.run(command(session, first), 0)
    text = await console.run(command(session, first, to="pool=new"), 0)
    assert f"{other}, " in text
    assert "will take no new pods" in text
    assert await asked_of(env, *first) == ("true", "pool=new")
    await env.annotate_node(*first, "paused", None)
    await console.run(command(session, first, wait=True), 0)
    assert (await env.wait_successor(pod)).node_name == new
    assert await asked_of(env, *first) == ("true", "pool=new")
    await console.run(command(session, first, step=procedure.cancel), 0)
    assert await asked_of(env, *first) == (None, None)


async def test_an_upgrades_node_is_neither_cancelled_nor_redirected(env, old, session, console):
    status = await (await Upgrade(env).create(maxNodes=1)).wait("Waiting", "Room")
    emptying, queued = ([each["name"]] for each in status["nodes"][:2])
    text = await console.run(command(session, emptying, step=procedure.cancel), 1)
    assert text.startswith(f"nodeevictor: not cancelled: the upgrade january owns {emptying[0]}")
    text = await console.run(command(session, queued, step=procedure.cancel), 0)
    assert f"An upgrade keeps {queued[0]} closed" in text
    assert "set its spec.to" in await console.run(command(session, emptying, to="pool=new"), 2)
