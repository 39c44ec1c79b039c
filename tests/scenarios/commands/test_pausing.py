"""Pauses with an end, and the commands that let an upgrade go on."""

import asyncio
import time

import pytest
import typer

from nodeevictor.cli.on_call import approving, explanation, pausing, status_screen
from nodeevictor.cli.on_call.pausing import Choice, Terms
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NAMESPACES, NODE_UPGRADES, NODES, POLICIES
from nodeevictor.lab.objects import manifest
from nodeevictor.model import names
from nodeevictor.model.units import format_instant
from tests.support.drain_env import SYSTEM

UPGRADE = NODE_UPGRADES.path(name="january")
HALT = {"id": "h1", "time": "2030-01-01T00:00:00Z", "reason": "NodeLost", "message": "n1 is gone"}


async def annotations(lab, path):
    return (await lab.kube.get(path, Json))["metadata"].get("annotations", {})


async def add_upgrade(lab, status=None, **spec):
    spec["nodes"] = {"matchLabels": {"pool": "none"}}
    await lab.apply(manifest(names.API_VERSION, "NodeUpgrade", "january", spec=spec))
    if status:
        await set_status(lab, **status)


async def set_status(lab, **status):
    stored = await lab.kube.get(UPGRADE, Json)
    await lab.kube.replace(f"{UPGRADE}/status", stored | {"status": status})


@pytest.mark.parametrize("where", ["node", "policy", "namespace"])
async def test_a_pause_ends_on_time_and_nothing_advises_lifting_it(
    env, lab, pods, session, capsys, where
):
    node = pods[0].node_name
    choice, path = {
        "node": (Choice([node]), NODES.path(name=node)),
        "policy": (Choice(policy="db"), POLICIES.path(env.namespace, "db")),
        "namespace": (Choice(), NAMESPACES.path(name=SYSTEM)),
    }[where]
    await env.guard()
    end = int(time.time()) + 150
    await pausing.pause(session, choice, Terms("year end", until=end))
    await env.request(pods[0])
    hold = (await env.wait_reason(node, "Paused"))["message"]
    await status_screen.show(session, status_screen.Scope(), None)
    await explanation.show(session, None, explanation.Subject(node, False, None), None)
    await explanation.show(session, None, explanation.Subject("db", True, None), None)
    said = capsys.readouterr().out
    assert f"until {format_instant(end)} (year end). The drain goes on by itself" in hold
    assert f"is paused until {format_instant(end)}: year end" in said
    assert "resume" not in hold + said
    gauges = await env.daemon.metrics()
    assert [at for name, at in gauges.items() if "_end_timestamp" in name] == [end, end]

    await env.daemon.kill()
    await env.daemon.start()
    await asyncio.sleep(end - time.time() - 1)
    assert names.PAUSED in await annotations(lab, path)
    assert (await env.pod("db-0")).uid == pods[0].uid
    await asyncio.sleep(2)
    assert not await annotations(lab, path)
    await env.wait_gone(pods[0])


async def test_no_end_outlives_its_pause_and_an_unreadable_one_never_comes(env, lab, pods, session):
    first, second = (pod.node_name for pod in pods[:2])
    await env.guard()
    await pausing.pause(session, Choice([first]), Terms(seconds=60))
    await env.annotate_node(first, "paused", None)
    await env.annotate_node(first, "paused", "true")
    await env.annotate_node(second, "paused", "until 2001-01-01")
    for pod in pods[:2]:
        await env.request(pod)
    await asyncio.sleep(200)
    assert await env.is_untouched(*pods)
    assert "Remove the annotation" in (await env.report(first))["message"]
    assert "no end" in (await env.wait_event("UnreadableAnnotation", "Node", second))["message"]


async def test_a_selector_pauses_its_nodes_and_shortens_no_other_pause(
    env, lab, nodes, session, label, capsys
):
    async def values():
        return [(await annotations(lab, NODES.path(name=n))).get(names.PAUSED) for n in nodes]

    old, end = Choice(selector="pool=old"), int(time.time()) + 3600
    until = f"until {format_instant(end)}"
    await label("old", *nodes[:2])
    await pausing.pause(session, Choice([nodes[0]]), Terms("bad disk"))
    await pausing.pause(session, old, Terms(until=end))
    assert await values() == ["true", until, None]
    assert f"{nodes[0]} stays paused (bad disk)" in capsys.readouterr().out
    await pausing.pause(session, old, Terms(until=end, overwrite=True))
    assert await values() == [until, until, None]
    await pausing.pause(session, old, Terms("audit", until=end))
    await status_screen.show(session, status_screen.Scope(), None)
    assert f"Nodes {nodes[0]}, {nodes[1]} are paused {until}: audit" in capsys.readouterr().out
    await pausing.pause(session, Choice([nodes[1]]), Terms())
    assert await values() == [until, "true", None]
    with pytest.raises(typer.Exit):
        await pausing.pause(session, old, Terms(until=end - 7200))
    assert "already" in capsys.readouterr().err
    await pausing.resume(session, old)
    assert await values() == [None] * 3


async def test_an_upgrades_pause_ends_on_time_and_goes_into_its_history(env, lab, pods, session):
    async def history():
        entries = (await lab.kube.get(UPGRADE, Json)).get("status", {}).get("history", ())
        return [each["message"] for each in entries if each["reason"] == "PauseExpired"]

    await add_upgrade(lab)
    await env.guard()
    await pausing.pause(session, Choice(["upgrade/january"]), Terms("audit", seconds=30))
    await asyncio.sleep(28)
    assert names.PAUSED in await annotations(lab, UPGRADE)
    (message,) = await env.until(history, "the end is on record", 10)
    assert message.endswith("(audit) has ended")
    assert not await annotations(lab, UPGRADE)


async def test_resume_shows_a_halt_and_asks_and_leaves_a_freeze(env, lab, session, capsys):
    upgrade = Choice(["upgrade/january"])
    await add_upgrade(lab, {"phase": "Halted", "halt": HALT})
    await pausing.pause(session, upgrade, Terms(seconds=3600))
    with pytest.raises(typer.Exit):
        await pausing.resume(session, upgrade)
    said = capsys.readouterr()
    assert ("n1 is gone" in said.out, "pass --yes" in said.err) == (True, True)
    assert (await annotations(lab, UPGRADE)).keys() == {names.PAUSED}

    await pausing.resume(session, upgrade, yes=True)
    assert "is still paused until" in capsys.readouterr().out
    await pausing.resume(session, upgrade)
    assert await annotations(lab, UPGRADE) == {names.RESUME: "h1"}


async def test_approve_needs_a_canary_that_is_done(env, lab, session, capsys):
    async def refusal(name):
        with pytest.raises(typer.Exit):
            await approving.approve(session, name, early=False)
        return capsys.readouterr().err

    await add_upgrade(lab)
    assert "the nearest is january" in await refusal("janury")
    assert "needs no approval" in await refusal("january")
    await add_upgrade(lab, canary={"approve": True})
    assert "has not begun" in await refusal("january")
    node = {"name": "n1", "uid": "u", "canary": True}
    await set_status(lab, startedAt=HALT["time"], nodes=[node | {"step": "Emptying"}])
    assert "1 node to go" in await refusal("january")
    assert not await annotations(lab, UPGRADE)

    await set_status(lab, startedAt=HALT["time"], nodes=[node | {"step": "Done"}])
    await approving.approve(session, "upgrade/january", early=False)
    meta = (await lab.kube.get(UPGRADE, Json))["metadata"]
    assert meta["annotations"] == {names.APPROVED: meta["uid"]}
