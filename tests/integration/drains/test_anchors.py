"""An anchor pod, which must pass the strictest Pod Security level."""

import pytest

from nodeevictor.kube import resources
from tests.scenarios.test_anchors import wait_anchors


@pytest.fixture
def storage():
    return "local"


async def test_an_anchor_holds_a_drain_that_starts_with_no_pod_on_the_disk(env, lab, pods):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    node, path = pods[0].node_name, resources.NAMESPACES.path(name=env.namespace)
    await env.guard(strategy="Rebuild")
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        # The level also refuses db-0's successor, so that member's pod is missing altogether.
        await env.kube.patch(path, {"metadata": {"labels": labels}})
        await env.delete_pod(pods[0])
        (anchor,) = await wait_anchors(env, node)  # before any mark
        assert (
            "by someone else" in (await env.wait_event("Disrupted", "DrainPolicy", "db"))["message"]
        )

        await env.delete_pod(anchor)
        (anchor,) = await wait_anchors(env, node)
        drain = await lab.drain(node)
        await env.until(lambda: "MemberDown" in drain.stderr, "kubectl is held by the anchor")
        assert drain.returncode is None
        assert await env.is_untouched(anchor)
    assert await drain.wait(60) == 0
    await wait_anchors(env)
    assert (await env.state())["progress"]["freed"][0]["member"] == "db-0"
