"""`upgrade` at a terminal and in a pipe, and the other commands where NodeUpgrades are missing."""

import re
import shlex
import signal
import subprocess

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODE_UPGRADES, NODES
from tests.support.upgrades import NEW, OLD, Upgrade, label
from tests.support.user import User

STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def test_a_whole_upgrade_with_only_the_rights_of_the_charts_roles(
    lab, env, nodes, add_nodes, tmp_path
):
    await label(env, nodes, OLD)
    await env.stateful_set(storage="local")
    new = await add_nodes("a", "b", "c", labels=NEW)
    await env.guard(strategy="Rebuild", deleteClaims=True)
    viewer, operator = [await User.with_role(lab, role) for role in ("viewer", "operator")]
    asked = "upgrade", "-l", "pool=old", "--to", "pool=new", "--approval", "--name", "january"

    manifest = tmp_path / "upgrade.yaml"
    flags = "--window", "Sat,Sun 01:00 5h Europe/Berlin", "--karpenter", "-l", "build=1e3"
    manifest.write_text(await viewer.out(*asked, *flags, "-o", "yaml"))
    await lab.kubectl("apply", "--dry-run=server", "-f", str(manifest))
    assert "nothing was changed" in (await viewer.run(*asked, "--yes", code=3)).stderr

    async def ended(terminal):
        await lab.until(lambda: terminal.text and terminal.process.returncode is not None, "end")
        return terminal.process.returncode

    async with operator.terminal(*asked) as terminal:
        await lab.until(lambda: "[y/N]" in terminal.text, "it asks")
        terminal.type("\n")
        assert await ended(terminal) == 1
    assert await env.kube.list_all(NODE_UPGRADES.path(), Json) == []

    async with operator.terminal(*asked) as terminal:
        await lab.until(lambda: "[y/N]" in terminal.text, "it asks")
        terminal.type("y\n")
        await lab.until(lambda: "nodeevictor approve january" in terminal.text, "approval", 180)
        bar = "██████░░░░░░░░░░░░░░ 1 of 3 nodes done"
        await lab.until(lambda: bar in STYLE.sub("", terminal.text), "the bar is drawn")
        terminal.process.send_signal(signal.SIGINT)
        assert await ended(terminal) == 130
        assert "To follow it again" in terminal.text

    (shown,) = (await viewer.data("status", "-l", "pool=old"))["upgrades"]
    assert (shown["nodesDone"], shown["nodes"]["Queued"]) == (1, nodes[1:])
    assert "It belongs to january" in await viewer.out("explain", nodes[2])
    async with viewer.process("upgrade", "--name", "january", stdout=subprocess.PIPE) as piped:
        await piped.stdout.readuntil(b"nodeevictor approve january\n")
        await operator.run(*shlex.split(shown["next"]["command"])[1:])
        rest = (await piped.stdout.read()).decode()
        assert await piped.wait() == 0
    assert "Succeeded [3 of 3 nodes done]" in rest
    assert "\x1b" not in rest
    assert {pod.node_name for pod in await env.wait_ready(3)} == set(new)

    for node in nodes:
        await lab.destroy_node(node)
    await lab.kubectl("delete", "nodedrains", "--all")
    text = await viewer.out("report", "-l", "pool=old", "--html", tmp_path / "report.html")
    assert all(node in text for node in nodes)
    assert "a-operator approved NodeUpgrade january" in text
    assert "<td>a-operator</td>" in (tmp_path / "report.html").read_text()
    await Upgrade(env).delete()


async def test_the_commands_work_without_node_upgrades_and_doctor_says_so(lab, env, nodes):
    await env.stateful_set()
    await env.guard()
    operator = await User.with_role(lab, "operator")

    async def finding():
        findings = (await operator.data("doctor", code=None))["findings"]
        return next(f"{e['result']}: {e['message']}" for e in findings if e["check"] == "upgrades")

    async def finds(words):
        async def is_found():
            return words in await finding()

        await lab.until(is_found, f"doctor says {words}")

    async def take_from(role):
        found = await lab.kube.get(path := f"/apis/rbac.authorization.k8s.io/v1/{role}", Json)
        for rule in found["rules"]:
            rule["resources"] = [e.replace("nodeupgrades", "others") for e in rule["resources"]]
        await lab.kube.replace(path, found)

    async def look():
        commands = ["status"], ["explain", nodes[0]], ["explain", "db"], ["report"]
        return [await operator.out(*each) for each in commands]

    assert (await finding()).startswith("ok")
    await take_from("clusterroles/nodeevictor")
    await finds("update nodeupgrades/status, so no upgrade can run")

    await lab.kubectl("delete", "crd", "nodeupgrades.nodeevictor.io")
    try:
        await finds("warn: the CRD nodeupgrades.nodeevictor.io is not installed")
        assert "nodeupgrades" not in "".join(await look())
        assert "nodeevictor crds" in await operator.refusal("upgrade", "-l", "a=b", code=3)
    finally:
        await lab.install_crds(again=True)

    await take_from("clusterroles/nodeevictor-operator")
    await finds("skip: you may not list nodeupgrades")
    status, _, _, report = await look()
    assert ["You may not list nodeupgrades" in each for each in (status, report)] == [True, True]


async def test_a_destination_is_planned_for_and_labels_and_policies_are_completed(
    lab, env, nodes, add_nodes
):
    await label(env, nodes, OLD)
    await env.stateful_set()
    await add_nodes("a", labels=NEW)
    await env.guard()
    operator = await User.with_role(lab, "operator")
    plan = "plan", nodes[0], "--evacuate", "--to"
    assert "will take no new pods" in " ".join((await operator.data(*plan, "pool=new"))["notes"])
    assert "would be evacuated" in await operator.refusal(*plan, "pool=old", code=2)
    await operator.run("evacuate", nodes[0], "--to", "pool=new", "--yes", "--wait")
    node = await env.kube.get(NODES.path(name=nodes[0]), Json)
    assert node["metadata"]["annotations"]["nodeevictor.io/evacuate-to"] == "pool=new"

    async def offered(*words):
        line = {"COMP_WORDS": " ".join(["nodeevictor", *words]), "COMP_CWORD": str(len(words))}
        tab = {"_NODEEVICTOR_COMPLETE": "complete_bash", **line}
        async with operator.process(env=tab, stdout=subprocess.PIPE) as process:
            return (await process.stdout.read()).decode().split()

    assert await offered("status", "-l", "poo") == ["pool=new", "pool=old"]
    assert await offered("explain", "test") == [f"{env.namespace}/db"]
