"""The notification of a forced release, with the user that a real API server authenticated."""

from tests.support.receiver import SETTINGS, receiving, secret_with
from tests.support.user import User
from tests.unit.deploy.conftest import chart

__all__ = ["chart"]


async def test_a_forced_release_is_told_with_its_user_and_reason(lab, env, nodes, chart):
    pod, *_ = await env.stateful_set(storage="local")
    objects = chart(settings=SETTINGS)
    await lab.apply(*(each for name, each in objects.items() if name.endswith("-notifications")))
    async with receiving() as receiver:
        await lab.apply(secret_with(receiver.url))
        await env.start_daemon(**SETTINGS, notificationFormat="slack")
        await env.guard()
        await env.request(pod)
        await env.wait_reason(pod.node_name, "NoSafeStrategy")
        operator = await User.with_role(lab, "operator")
        await operator.run("release", pod.node_name, "--reason", "<!channel> 42", "--yes")
        (body,) = await lab.until(lambda: receiver.bodies, "the forced release is told")
    assert body["text"] == f"prod: 1 member on {pod.node_name} was released by force"
    told = body["blocks"][1]["text"]["text"]
    assert told.endswith("&lt;!channel&gt; 42. force-release was set by a-operator")
