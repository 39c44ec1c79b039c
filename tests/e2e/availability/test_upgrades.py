"""What only a real API server shows of a NodeUpgrade: its schema, kubectl, and `uninstall`."""

import pytest

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import ApiError
from tests.integration.availability.replicas import traces
from tests.support.upgrades import OLD, Upgrade, label


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"nodes": {"matchLabels": {"pool": "other"}}}, "nodes cannot be changed"),
        ({"platform": {"karpenter": {}}}, "platform cannot be changed"),
        ({"to": {}}, "must require a label"),
        ({"maxNodes": 0}, "greater than or equal to 1"),
        ({"windows": [{"start": "25:00", "duration": "1h"}]}, "should match"),
        ({"windows": [{"start": "01:00", "duration": 5}]}, "needs a unit"),
    ],
)
async def test_the_api_server_refuses_a_bad_spec(env, change, text):
    upgrade = await Upgrade(env).create()
    with pytest.raises(ApiError, match=text):
        await env.kube.patch(upgrade.path, {"spec": change})
    await upgrade.delete()


async def test_uninstall_opens_the_nodes_and_takes_back_the_success(
    env, lab, pods, replicas, uninstall
):
    await label(env, [pods[0].node_name], OLD)
    (daemon,) = await replicas.start(1)
    await env.guard()
    upgrade = await Upgrade(env).create()
    await lab.kubectl("wait", "nodeupgrade/january", "--for=condition=Succeeded", "--timeout=120s")
    row = (await lab.kubectl("get", "nodeupgrades", "--no-headers")).stdout
    assert row.split()[:5] == ["january", "Succeeded", "Succeeded", "1", "1"]

    await (await uninstall()).exits(0)
    assert await daemon.stop() == 0
    assert await traces(env) == []
    left = await env.kube.get(upgrade.path, Json)
    assert (left["status"]["reason"], left["metadata"].get("finalizers")) == ("Uninstalled", None)
    await upgrade.delete()
