"""Whole NodeUpgrades, whose nodes the real Karpenter adds and ends."""

import pytest
import yaml

from deploy import render
from nodeevictor.cluster.permissions import Permission
from nodeevictor.kube.resources import NODE_CLAIMS, NODES
from nodeevictor.lab.host import programs
from nodeevictor.lab.objects import Object, path_of
from nodeevictor.model import names
from tests.e2e.karpenter.support import database, nodes_of
from tests.scenarios.drainers import support
from tests.support.drain_env import ACCOUNT, SYSTEM
from tests.support.rights import wait_allowed
from tests.support.upgrades import Upgrade, wait_nothing_on_nodes

DEDICATED = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}
SPEC = {"nodes": {"matchLabels": {names.NODE_POOL_LABEL: "db"}}, "platform": {"karpenter": {}}}
NO_DRIFT = {"nodes": "0", "reasons": ["Drifted"]}


@pytest.fixture
async def allow_deletions(env):
    """Applies what the chart's value adds."""
    args = ["--set", "karpenter.deleteNodeClaims=true", "-s", "templates/rights/karpenter.yaml"]
    rights = list(yaml.safe_load_all(render.template(await programs.install(programs.HELM), args)))

    async def allow():
        await env.lab.apply(*rights)
        await wait_allowed(env.lab, ACCOUNT, Permission("delete", "nodeclaims", "karpenter.sh"))

    yield allow
    for each in rights:
        await env.kube.delete(path_of(each))


@pytest.mark.parametrize("storage", ["zonal", "local"])
async def test_every_old_node_is_replaced_and_room_comes_first(
    env, karpenter, allow_deletions, storage
):
    """The pool consolidates at once, and each member needs most of a node."""
    await karpenter.add_pool(taints=[DEDICATED])
    large = {"resources": {"requests": {"cpu": "3"}}}
    pods = await database(env, storage, container=large, tolerations=[DEDICATED])
    before = await env.budgets()
    await env.guard(**({"strategy": "Rebuild", "deleteClaims": True} if storage == "local" else {}))
    eager = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"}
    await karpenter.change_pool(disruption=eager | {"budgets": [NO_DRIFT, {"nodes": "100%"}]})
    await karpenter.drift()
    upgrade = await Upgrade(env).create(**SPEC)

    async def asks_for_the_right():
        blockers = (await upgrade.status()).get("blockers", ())
        return any("karpenter.deleteNodeClaims" in each for each in blockers)

    await env.until(asks_for_the_right, "the upgrade names the missing right")
    await allow_deletions()
    status = await upgrade.wait("Succeeded", timeout=300)

    await karpenter.wait_ended(*nodes_of(pods))
    moved = await env.wait_ready(3)
    assert sorted(nodes_of(moved)) == sorted(karpenter.launched[3:])
    for old, new in zip(pods, moved, strict=True):
        node = await env.kube.get(NODES.path(name=new.node_name), Object)
        assert node.metadata.labels["image"] == "new"
        left = next(p for _, p in env.history if p and p.uid == old.uid and p.is_terminating)
        assert karpenter.versions[new.node_name] < int(left.metadata.resource_version)
    assert support.most_down(env, pods) == 1
    assert [each["reason"] for each in status["history"]] == ["Started", "Succeeded"]
    assert len(await env.kube.list_all(NODE_CLAIMS.path(), Object)) == 3
    assert not await env.lab.pods(SYSTEM, names.PLACEHOLDER)
    await wait_nothing_on_nodes(env)
    await env.wait_clean(before)
    await upgrade.delete()


async def test_drift_leaves_the_nodes_of_a_halted_upgrade_alone(env, karpenter, allow_deletions):
    await karpenter.add_pool(at_once=3)
    pods = await database(env)
    await env.guard()
    await allow_deletions()
    upgrade = await Upgrade(env).create(**SPEC, canary={"approve": True})
    await upgrade.wait("Waiting", "Approval", timeout=240)
    forced, spared = [pod for pod in pods if await env.is_untouched(pod)]
    await env.cordon(forced.node_name)
    await env.annotate_node(forced.node_name, "force-release", "the disk is dead")
    await upgrade.wait("Halted", "ForcedRelease", timeout=60)
    await env.wait_gone(forced)
    await env.wait_ready(3)

    async def is_whole():
        """Until then the loss protects the database's nodes too."""
        return not (await env.state()).get("losses")

    await env.until(is_whole, "no rebuild is awaited")
    canarys = karpenter.launched[3]
    await karpenter.drift()
    await karpenter.wait_ended(canarys)  # which is not the upgrade's, so drift takes it
    await karpenter.stop()  # or it would not say a second time why it passes over a node
    earlier = len(await karpenter.said_of(spared.node_name, "DisruptionBlocked"))
    await karpenter.start()

    async def is_passed_over():
        said = await karpenter.said_of(spared.node_name, "DisruptionBlocked")
        return any("do-not-disrupt" in message for message in said[earlier:])

    await env.until(is_passed_over, "Karpenter passes over the upgrade's node")
    assert (await karpenter.claim_of(spared.node_name)).condition("Drifted")["status"] == "True"
    assert spared.node_name not in karpenter.terminating()
    assert await env.is_untouched(spared)

    await upgrade.delete()
    await karpenter.wait_ended(spared.node_name)
