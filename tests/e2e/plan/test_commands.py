"""`plan` and `evacuate` as processes, with the chart's roles, against the real daemon."""

import json
import signal

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.model import names


async def ours(env, node):
    """Our annotations and taints on the node."""
    found = await env.kube.get(resources.NODES.path(name=node), Json)
    keys = [*found["metadata"].get("annotations", ())]
    keys += [taint["key"] for taint in found["spec"].get("taints", ())]
    return {key for key in keys if key.startswith(names.GROUP) or key == names.EMPTYING_TAINT}


async def test_a_plan_gates_a_pipeline_and_changes_nothing(
    env, lab, nodes, add_nodes, person, label, tmp_path
):
    pods = await env.stateful_set()
    await label(nodes)
    await env.guard()
    viewer, nobody = await person("viewer"), await person(None)
    version = (await env.policy())["metadata"]["resourceVersion"]

    stalled = await viewer.run(1, "plan", "-l", "pool=old")
    assert "NoRoom" in stalled
    assert "no other node is open to it" in stalled

    unmeasured = await viewer.plan(3, "-l", "pool=old", "--drainer", "eks")
    assert [step["zone"] for step in unmeasured["steps"]] == ["a", "b", "c"]
    assert {(n["deadlineSeconds"], n["fits"]) for n in unmeasured["nodes"]} == {(900, None)}
    assert [rate["source"] for rate in unmeasured["rates"]] == [None]

    await add_nodes("a", "b", "c")
    order = nodes[::-1]
    timed = await viewer.plan(1, *order, "--recovery", "2m", "--deadline", "90s")
    assert [(n["name"], n["fits"]) for n in timed["nodes"]] == list(
        zip(order, (True, False, False), strict=True)
    )
    assert (timed["outcome"], round(timed["seconds"])) == ("Late", 360)
    assert "none has been measured" in await viewer.run(0, "plan", *nodes)

    for who, code, args, cause in (
        (viewer, 2, ["plan", "node-x"], "there is no node node-x"),
        (viewer, 2, ["plan", nodes[0], "--drainer", "ekss"], "the nearest is eks"),
        (nobody, 3, ["evacuate", nodes[0], "--yes", "--wait"], 'list resource "drainpolicies"'),
    ):
        (line,) = (await who.run(code, *args)).splitlines()
        assert cause in line
    assert "nothing was changed" in await viewer.run(3, "evacuate", nodes[0], "--yes")

    assert (await env.policy())["metadata"]["resourceVersion"] == version
    assert [await ours(env, node) for node in nodes] == [set()] * 3
    assert await env.is_untouched(*pods)

    await env.daemon.stop()
    assert "the daemon is down" in await viewer.run(3, "plan", *nodes)
    assert "the daemon is down" in await viewer.run(3, "evacuate", *nodes, "--yes", "--wait")


async def test_waiting_ends_only_when_the_data_is_rebuilt_elsewhere(
    env, lab, nodes, add_nodes, person
):
    pod = (await env.stateful_set(storage="local"))[0]
    node = pod.node_name
    lab.cleaner.frees_claims = False
    await add_nodes("a", "b", "c")
    await env.guard(strategy="Rebuild")
    operator = await person("operator")

    assert "pass --yes" in await operator.run(2, "evacuate", node)
    assert await ours(env, node) == set()
    assert "Not known to be empty yet" in await operator.run(0, "evacuate", node, "--yes")
    waiting = await operator.start("evacuate", node, "--wait")
    await operator.hears(waiting, "Blocked: ")
    assert "Cancelled" in await operator.run(0, "evacuate", node, "--cancel")
    assert "was cancelled" in await waiting.exits(1)

    await env.annotate_node(node, "paused", "true")
    await env.apply_policy(strategy="Rebuild", deleteClaims=True)
    await env.wait_condition("Valid", "True")
    waiting = await operator.start("evacuate", node, "--yes", "--wait")
    await operator.hears(waiting, "Paused: ")
    assert "the old claims are deleted" in waiting.output
    with lab.kubelet.hold_unready(pod.name):
        await env.annotate_node(node, "paused", None)
        assert (await env.wait_successor(pod)).node_name != node
        await operator.hears(waiting, "db-0 has left, and is not rebuilt yet")
    assert f"{node} holds no guarded data" in await waiting.exits(0)
    assert await ours(env, node) == {names.EVACUATE, names.EMPTYING_TAINT}

    # All that is published says that the node is empty, and the Lease has not run out.
    env.daemon.send_signal(signal.SIGSTOP)
    try:
        output = await operator.run(1, "evacuate", node, "--wait", "--timeout", "2s")
    finally:
        env.daemon.send_signal(signal.SIGCONT)
    assert "not shown to be empty" in output
    output = await operator.run(0, "evacuate", node, "--wait", "-o", "json")
    assert json.loads(output[output.index("{\n") : output.rindex("}") + 1])["empty"] is True


async def test_a_forced_release_or_a_new_node_in_the_group_opens_no_gate(
    env, lab, nodes, add_nodes, person, label
):
    pod = (await env.stateful_set(storage="local"))[0]
    node = pod.node_name
    lab.cleaner.frees_claims = False
    (empty,) = await add_nodes("a")
    await env.guard(strategy="Rebuild")
    operator = await person("operator")

    await env.annotate_node(node, "force-release", "a test")
    waiting = await operator.start("evacuate", node, "--yes", "--wait")
    await operator.hears(waiting, "the disk of db-0 is still there")
    assert "forced off with no evidence" in waiting.output
    await env.wait_report(node, lambda report: report["phase"] == "Released", "its release")

    await env.annotate_node(empty, "paused", "true")
    await label([empty])
    other = await operator.start("evacuate", "-l", "pool=old", "--yes", "--wait")
    await operator.hears(other, "it is paused")
    await label(await add_nodes("a"))
    await env.annotate_node(empty, "paused", None)
    assert "now matches pool=old too" in await other.exits(1)

    path = resources.POLICIES.path(env.namespace, "db")
    await env.daemon.kill()
    await env.kube.patch(path, {"metadata": {"finalizers": None}})
    await env.kube.delete(path)
    assert "was deleted, so its data cannot be followed" in await waiting.exits(1)


async def test_waiting_outlasts_the_daemon_and_the_api_server(env, lab, nodes, add_nodes, person):
    node = (await env.stateful_set())[0].node_name
    await add_nodes("a", "b", "c")
    await env.guard()
    await env.annotate_node(node, "paused", "true")
    operator = await person("operator")
    waiting = await operator.start("evacuate", node, "--yes", "--wait")
    await operator.hears(waiting, "Paused: ")

    await env.daemon.stop()
    await operator.hears(waiting, "the daemon is down")
    await lab.control_plane.stop_api_server()
    try:
        await operator.hears(waiting, "cannot reach the API server")
    finally:
        await lab.restart_api_server()
    await env.annotate_node(node, "paused", None)
    await env.daemon.start()
    await waiting.exits(0)
    assert node not in {pod.node_name for pod in await env.wait_ready(3)}
