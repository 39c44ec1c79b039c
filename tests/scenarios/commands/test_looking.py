"""`status`, `report` and `explain`, for a part of the cluster."""

import asyncio
import json
import re
import time

import pytest
import typer

from nodeevictor.cli.on_call import explanation, status_screen
from nodeevictor.cli.report_sources import read_sources
from nodeevictor.upgrade.errors import UnknownNameError

pytestmark = pytest.mark.parametrize("storage", ["zonal"])


async def reported(session, selector=None, namespace=None):
    report = (await read_sources(session, selector, namespace)).report(now=time.time(), since=None)
    return sorted(node.name for node in report.nodes), report.notes


async def test_status_and_report_keep_to_the_nodes_and_the_namespace_asked_for(
    lab, env, pods, add_nodes, session, label, capsys
):
    first, second = (pod.node_name for pod in pods[:2])
    await label("old", first)
    await label("other", second)
    await label("bare", *await add_nodes("a"))
    await env.guard()
    await env.annotate_node(second, "paused", "true")
    for pod in pods[:2]:
        await env.request(pod)
    await env.wait_reason(first, "Released")
    await env.wait_reason(second, "Paused")

    async def status(selector):
        capsys.readouterr()
        await status_screen.show(session, status_screen.Scope(selector=selector), "json")
        found = json.loads(capsys.readouterr().out)
        return [each["node"] for each in found["nodes"]], found["databases"], found["pauses"]

    nodes, databases, pauses = await status("pool=old")
    assert (nodes, len(databases), pauses) == ([first], 1, [])
    nodes, _, (pause,) = await status("pool=other")
    assert (nodes, pause["name"]) == ([second], second)
    assert await status("pool=bare") == ([], [], [])
    with pytest.raises(typer.Exit):
        await status("pool=odl")
    assert "no node matches pool=odl" in capsys.readouterr().err

    assert await reported(session, "pool=old") == ([first], [])
    assert await reported(session, namespace=env.namespace) == (sorted([first, second]), [])
    await lab.create_namespace("other")
    assert await reported(session, namespace="other") == ([], [])
    with pytest.raises(UnknownNameError):
        await reported(session, namespace="nowhere")
    await lab.destroy_node(first)
    await env.wait_field(first, "nodeGoneAt")
    note = f"Left out, because their labels went with them: {first}"
    assert await reported(session, "pool=old") == ([], [note])


async def test_a_database_is_explained_at_rest_and_with_a_member_down(
    lab, env, pods, session, capsys
):
    await env.guard()
    await asyncio.sleep(90)

    async def explain(name, output=None):
        capsys.readouterr()
        await explanation.show(session, None, explanation.Subject(name, False, None), output)
        return capsys.readouterr().out

    text = await explain("test/db")
    assert text.startswith("test/db (workload)  guarded, healthy\n")
    assert all(re.search(rf"\n[abc] +{pod.name} +{pod.node_name} .* Up", text) for pod in pods)
    assert "No member is moving" in text
    assert "It would finish" in text

    held, broken = pods[:2]
    lab.kubelet.hold_unready(broken.name)
    await env.wait_condition("Healthy", "False")
    await env.request(held)
    await env.wait_reason(held.node_name, "MemberDown")
    text = await explain("db")
    assert "guarded, not healthy" in text
    assert f"{held.name} holds {held.node_name}  Waiting: MemberDown" in text
    assert "It would finish" not in text
    found = json.loads(await explain("test/db", "json"))
    assert {each["type"]: each["status"] for each in found["conditions"]}["Healthy"] == "False"
    assert found["next"][0]["command"] == f"nodeevictor explain {held.node_name}"
    with pytest.raises(typer.Exit):
        await explain("test/dc")
    assert "the nearest is test/db" in capsys.readouterr().err
