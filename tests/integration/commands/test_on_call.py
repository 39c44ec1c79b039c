"""The commands for a held drain, as processes."""

import json
import re
import shlex
import signal
import subprocess
import time

import yaml

from nodeevictor.kube import resources
from nodeevictor.model.units import format_instant
from tests.e2e.commands.test_on_call import annotations, held_behind_a_broken_member
from tests.support.drain_env import SYSTEM
from tests.support.user import User

STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def test_a_hold_is_shown_explained_paused_and_resumed(lab, env, nodes):
    pod, broken = await held_behind_a_broken_member(env, "zonal")
    node, key = pod.node_name, f"{env.namespace}/db"
    viewer, operator = [await User.with_role(lab, role) for role in ("viewer", "operator")]
    for who in ("a-viewer", "a-operator"):
        asked = "auth", "can-i", "create", "pods", "--subresource=exec", "-n", env.namespace
        assert (await lab.kubectl(*asked, "--as", who, check=False)).stdout.startswith("no")

    # Which node, which database, why, for how long, and what to do.
    text = await viewer.out("status")
    look = f"kubectl -n {env.namespace} describe pod {broken.name}"
    assert re.search(rf"{node}  Waiting: MemberDown  held for \d+ s\n  Database  {key}, zone", text)
    assert re.search(rf"Why +{broken.name} in zone . is not Ready\. .* back or replaced\.\n", text)
    assert re.search(rf"{key} +workload +yes +no +2/3 ", text)
    assert look in text
    assert "\x1b" not in text
    status = await viewer.data("status")
    assert [(each["node"], each["next"]["command"]) for each in status["nodes"]] == [(node, look)]
    assert yaml.safe_load(await viewer.out("status", "-o", "yaml"))["daemon"] == status["daemon"]
    assert (await viewer.data("status", "-n", "default"))["nodes"] == []

    text = await viewer.out("explain", f"node/{node}")
    assert re.search(r"Checks +\d of \d pass, on a reading from \d+ s ago", text)
    assert "ok    The database was read moments ago" in text
    needed = "Needed: The members in other zones are healthy"
    assert re.search(rf"WAIT  {broken.name} in zone .*\n +{needed}", text)
    step = (await viewer.data("explain", node))["next"][0]["command"]
    assert broken.name in (await lab.kubectl(*shlex.split(step)[1:])).stdout
    assert "is not being drained" in await viewer.out("explain", broken.node_name)

    # A deadline that has passed is said once, with the daemon's advice.
    await env.annotate_node(node, "deadline", format_instant(time.time() - 60))
    await env.wait_field(node, "late")
    (late,) = (await viewer.data("status"))["nodes"]
    assert late["message"].endswith("back or replaced.")
    assert late["advice"].startswith("Do not force the upgrade")

    # Mistakes get one line, and change nothing.
    assert f"nearest is {node}" in await viewer.refusal("explain", f"{node}x", code=2)
    assert "no namespace nowhere" in await viewer.refusal("status", "-n", "nowhere", code=2)
    assert 'cannot patch resource "nodes"' in await viewer.refusal("pause", node, code=3)
    assert "no node nope" in await operator.refusal("pause", node, "nope", code=2)
    assert f"nearest is {key}" in await operator.refusal("pause", "--policy", "dc", code=2)
    assert (await viewer.data("status"))["pauses"] == []

    why = "[bold]backup\x1b[2J; $(date)"
    assert "The platform is not paused" in await operator.out("pause", node, "--reason", why)
    await env.wait_reason(node, "Paused")
    assert "was already paused: [bold]" in await operator.out("pause", node)
    await operator.run("pause", "--policy", "db", "--reason", "audit")
    try:
        await operator.run("pause", "--all")
        assert [(e["kind"], e["reason"]) for e in (await viewer.data("status"))["pauses"]] == [
            ("Namespace", None),
            ("DrainPolicy", "audit"),
            ("Node", why),
        ]
        async with viewer.terminal("status", NO_COLOR="1") as terminal:
            await lab.until(lambda: terminal.text and terminal.process.returncode == 0, "it ends")
            assert r"[bold]backup\x1b[2J; $(date)" in terminal.text
            assert "\x1b" not in terminal.text
            assert max(map(len, terminal.text.splitlines())) <= 80
    finally:
        text = await operator.out("resume", "--all")
    assert await annotations(env, resources.NAMESPACES, SYSTEM) == {}
    assert re.findall(r"^  nodeevictor (.*)", text, re.M) == [
        f"resume --policy {key}",
        f"resume {node}",
    ]

    async with (
        viewer.terminal("status", "--watch") as terminal,
        viewer.process("status", "--watch", "-o", "json", stdout=subprocess.PIPE) as piped,
    ):

        async def next_reason():
            document = await piped.stdout.readuntil(b"\n}\n")
            return json.loads(document)["nodes"][0]["reason"]

        assert await next_reason() == "Paused"
        await lab.until(lambda: "is paused" in terminal.text, "the pause is on the screen")
        await operator.run("resume", "--policy", key)
        await operator.run("resume", node)
        while await next_reason() != "MemberDown":
            pass
        await lab.until(lambda: "Waiting: MemberDown" in terminal.text, "the screen follows")
        assert "\x1b[33m" in terminal.text
        await lab.kubectl("delete", "clusterrolebinding", "a-viewer")
        await lab.until(lambda: "What follows is stale" in terminal.text, "it outlives a failure")
        terminal.process.send_signal(signal.SIGINT)
        await lab.until(lambda: terminal.text and terminal.process.returncode, "it ends")
        assert terminal.process.returncode == 130
        assert max(map(len, re.split("[\r\n]", STYLE.sub("", terminal.text)))) <= 80
    assert (await annotations(env, resources.NODES, node)).keys() == {"nodeevictor.io/deadline"}

    await env.daemon.stop()
    assert (await operator.out("status", code=3)).startswith("The daemon is down")
    assert (await operator.data("explain", node, code=3))["daemon"]["running"] is False
    # The annotation would outlast an uncordon that the daemon never saw.
    assert "down" in await operator.refusal("release", node, "--reason", "why", "--yes", code=1)
    assert await env.is_untouched(pod)
