"""status, explain, pause, resume and release, with only the rights of the chart's roles."""

import signal

from nodeevictor.kube import resources
from nodeevictor.kube.objects import Named
from tests.support.user import User

FORCE = "nodeevictor.io/force-release"


async def held_behind_a_broken_member(env, storage, **spec):
    pod, broken, _ = await env.stateful_set(storage=storage)
    await env.guard(**spec)
    env.lab.kubelet.hold_unready(broken.name)
    await env.wait_condition("Healthy", "False")
    await env.request(pod)
    await env.wait_reason(pod.node_name, "MemberDown")
    return pod, broken


async def annotations(env, kind, name):
    return (await env.kube.get(kind.path(name=name), Named)).metadata.annotations


async def test_a_release_says_what_would_be_lost_and_asks(lab, env, nodes):
    pod, broken = await held_behind_a_broken_member(env, "local", strategy="Rebuild")
    node, operator = pod.node_name, await User.with_role(lab, "operator")
    release = "release", node, "--reason", "the disk is failing"

    result = await operator.run(*release, code=2)
    assert f"{pod.name}: its data on a local disk is lost once the node is" in result.stdout
    assert f"not up either: {broken.name}" in result.stdout
    assert "pass --yes" in result.stderr
    assert "must say why" in await operator.refusal(*release[:3], "no", "--yes", code=2)
    idle = "release", broken.node_name, "--reason", "why", "--yes"
    assert "is not being drained" in await operator.refusal(*idle, code=1)

    async def answer(reply, meanwhile=None):
        async with operator.terminal(*release) as terminal:
            await lab.until(lambda: "[y/N]" in terminal.text, "it asks")
            if meanwhile:
                await meanwhile()
            if reply is None:
                terminal.process.send_signal(signal.SIGINT)
            else:
                terminal.type(reply)
            await lab.until(
                lambda: terminal.text and terminal.process.returncode is not None, "end"
            )
            return terminal.process.returncode, terminal.text

    async def lose_the_last_other_member():
        (third,) = {"db-0", "db-1", "db-2"} - {pod.name, broken.name}
        lab.kubelet.hold_unready(third)

        async def is_published():
            return (await operator.data("status"))["databases"][0]["membersUp"] == 1

        await lab.until(is_published, "the daemon has seen it")

    assert (await answer("\n"))[0] == 1
    assert (await answer(None))[0] == 130
    code, text = await answer("y\n", lose_the_last_other_member)
    assert (code, "has grown" in text) == (1, True)
    assert FORCE not in await annotations(env, resources.NODES, node)
    assert await env.is_untouched(pod)

    code, text = await answer("y\n")
    assert (code, "this may be the last copy" in text) == (0, True)
    await env.wait_gone(pod)
    await env.wait_field(node, "incidents")
    (incident,) = (await operator.data("status"))["incidents"]
    assert (incident["kind"], "the disk is failing" in incident["message"]) == (
        "ForcedRelease",
        True,
    )
