"""A NodeUpgrade when things go wrong around it: edits, late data, and pods that cannot start."""

import asyncio

import pytest
from aiohttp import web

from nodeevictor.daemon.controllers.node_upgrade import progress, steps
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODES, POLICIES
from nodeevictor.platforms.contract import Platform, PlatformError, Update, UpdateOutcome
from tests.scenarios import test_upgrades
from tests.scenarios.test_upgrades import REBUILD, places, window_from
from tests.support.upgrades import NEW, OLD, Upgrade, closed_nodes, label

old, new = test_upgrades.old, test_upgrades.new  # fixtures
EKS = {"cluster": "prod", "nodegroup": "db"}
BAD_WINDOW = {"start": "01:00", "duration": "1h", "timeZone": "Berlin"}


class Cloud(Platform):
    """A platform that only notes what it is asked."""

    def __init__(self):
        self.calls, self.is_down = [], False

    async def update(self, attempt, known_id):
        if self.is_down:
            raise PlatformError("access denied")
        self.calls.append("update")
        return Update("an-id", UpdateOutcome.RUNNING)

    async def cancel(self):
        self.calls.append("cancel")
        return ""


@pytest.fixture
def cloud(monkeypatch):
    cloud = Cloud()
    monkeypatch.setattr(steps, "platform_for", lambda *_: cloud)
    return cloud


async def wait_stalled(env, upgrade, timeout):
    async def is_stalled():
        return await upgrade.condition("Stalled") == "True"

    await env.until(is_stalled, "the upgrade is Stalled", timeout)


async def node_of(env, pod):
    return (await env.wait_successor(pod, scheduled=False)).node_name


async def test_a_member_that_never_recovers_from_its_move_stalls_it(
    env, lab, nodes, add_nodes, monkeypatch
):
    monkeypatch.setattr(progress, "STALLED_AFTER", 60)
    await label(env, nodes, OLD)
    await env.stateful_set()
    await add_nodes("a", "b", "c")
    await env.guard()
    lab.kubelet.hold_unready(lambda _: True, only_new=True)
    upgrade = await Upgrade(env).create(canary={"approve": True})
    await upgrade.wait("Running")
    await wait_stalled(env, upgrade, 150)


async def test_unguarded_data_that_comes_after_its_success_takes_the_success_back(env, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create()
    await upgrade.wait("Succeeded")
    anywhere = {"nodeSelector": OLD, "tolerations": [{"operator": "Exists"}]}
    (stranger,) = await env.stateful_set("other", replicas=1, storage="local", pod_spec=anywhere)
    await wait_stalled(env, upgrade, 150)
    assert await upgrade.condition("Succeeded") == "False"
    assert stranger.node_name in (await upgrade.status())["message"]


@pytest.mark.parametrize("since", ["the window has closed", "the policy was deleted"])
async def test_a_delayed_update_is_checked_again_before_it_starts(env, lab, old, cloud, since):
    await env.guard(**REBUILD)
    cloud.is_down = True
    upgrade = await Upgrade(env).create(platform={"eks": EKS | {"method": "Update"}})
    await upgrade.wait("Running", "PlatformError")
    if since == "the window has closed":
        await env.kube.patch(upgrade.path, {"spec": {"windows": [window_from(lab, 7200, "1h")]}})
        await asyncio.sleep(5)
        cloud.is_down = False
    else:
        await env.kube.delete(POLICIES.path(env.namespace, "db"))
        await env.wait_policy_gone()
        halt = (await upgrade.wait("Halted"))["halt"]
        cloud.is_down = False
        await upgrade.annotate("resume", halt["id"])
    await asyncio.sleep(30)
    assert cloud.calls == []
    assert await upgrade.condition("Stalled") == str(since == "the policy was deleted")


async def test_a_halt_shows_while_the_platform_fails(env, lab, nodes, old, cloud):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(platform={"eks": EKS | {"method": "Update"}})
    await env.until(lambda: cloud.calls, "the update has started")
    cloud.is_down = True
    await lab.destroy_node(nodes[1])
    await upgrade.wait("Halted", "NodeLost", timeout=30)


async def test_a_mistyped_edit_turns_off_neither_the_breaker_nor_the_clean_up(
    env, lab, nodes, old, cloud
):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(platform={"eks": EKS})
    await upgrade.wait("Waiting", "Room")
    await env.kube.patch(upgrade.path, {"spec": {"windows": [BAD_WINDOW]}})
    await upgrade.wait("Waiting", "InvalidSpec")
    await lab.destroy_node(nodes[1])
    await upgrade.wait("Halted", "NodeLost", timeout=30)
    await upgrade.delete()
    assert "cancel" in cloud.calls


async def test_a_mistyped_edit_does_not_let_the_platforms_update_go_free(env, old, new, cloud):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(platform={"eks": EKS | {"method": "Update"}})
    await env.until(lambda: cloud.calls, "the update has started")
    await env.kube.patch(upgrade.path, {"spec": {"windows": [BAD_WINDOW]}})
    await upgrade.wait("Waiting", "InvalidSpec")
    await env.request(old[0])
    await asyncio.sleep(20)
    assert await env.is_untouched(*old)


@pytest.mark.parametrize("edit", [{"maxNodes": 1}, {"canary": {"approve": True}}])
async def test_a_limit_that_is_added_in_mid_run_takes_turns_back(env, old, edit):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create()
    await upgrade.wait("Waiting", "Room")
    await env.kube.patch(upgrade.path, {"spec": edit})
    await asyncio.sleep(20)
    found = [node["step"] for node in (await upgrade.status())["nodes"]]
    assert found == ["Emptying", "Queued", "Queued"]


@pytest.mark.parametrize("storage", ["local", "zonal"])
async def test_a_canary_that_fails_in_its_soak_does_not_pass(env, lab, nodes, add_nodes, storage):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage=storage)
    await add_nodes("a", "b", "c")
    await env.guard(**(REBUILD if storage == "local" else {}))
    upgrade = await Upgrade(env).create(canary={"soak": "1m"})
    await upgrade.wait("Waiting", "Soak")
    with lab.kubelet.hold_unready(next(pod.name for pod in pods if pod.node_name == nodes[0])):
        await asyncio.sleep(90)
        assert "canaryPassedAt" not in await upgrade.status()
    await upgrade.wait("Succeeded")


async def test_a_halt_before_its_first_window_protects_its_nodes(env, lab, nodes, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(windows=[window_from(lab, 7200, "1h")])
    await upgrade.wait("Waiting", "Window")
    await env.kube.delete(POLICIES.path(env.namespace, "db"))
    await upgrade.wait("Halted")
    await asyncio.sleep(10)
    meta = (await env.kube.get(NODES.path(name=nodes[0]), Json))["metadata"]
    assert "karpenter.sh/do-not-disrupt" in meta.get("annotations", ())


async def test_a_destination_closes_nothing_while_no_member_can_move(env, nodes, old, add_nodes):
    others = await add_nodes("a", "b", "c")
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(to={"matchLabels": NEW})
    await upgrade.wait("Waiting", "Room")
    await asyncio.sleep(5)
    assert await closed_nodes(env) == set(nodes)
    await upgrade.annotate("paused", "true")
    wanted = await add_nodes("a", "b", "c", labels=NEW)
    await asyncio.sleep(20)
    assert (await closed_nodes(env)).isdisjoint(others)
    await upgrade.annotate("paused", None)
    await upgrade.wait("Succeeded")
    assert await places(env) == set(wanted)


@pytest.mark.parametrize("has_room_in", ["", "ab"])
async def test_a_member_that_waits_for_room_can_start_again(env, nodes, add_nodes, has_room_in):
    await label(env, nodes, OLD)
    pods = await env.stateful_set()
    await add_nodes(*has_room_in)
    await env.guard()
    upgrade = await Upgrade(env).create()
    await asyncio.sleep(90 if has_room_in else 0)
    await upgrade.wait("Waiting", "Room")
    waiting = next(pod for pod in pods if pod.node_name == nodes[2])
    await env.delete_pod(waiting)
    await asyncio.sleep(90)
    assert await node_of(env, waiting) == nodes[2]
    assert await closed_nodes(env) == set(nodes)


async def test_a_member_can_start_again_while_another_is_slow_to_recover(
    env, lab, nodes, add_nodes
):
    await label(env, nodes, OLD)
    pods = {pod.node_name: pod for pod in await env.stateful_set()}
    await add_nodes("a")
    await env.guard()
    lab.kubelet.hold_unready(pods[nodes[0]].name, only_new=True)
    await Upgrade(env).create(maxNodes=1)
    await env.wait_successor(pods[nodes[0]])
    await env.delete_pod(pods[nodes[2]])
    await asyncio.sleep(90)
    assert await node_of(env, pods[nodes[2]]) == nodes[2]


async def test_a_loss_stops_the_moves_before_the_controller_has_stored_the_halt(
    env, lab, proxy, nodes, add_nodes
):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage="zonal")
    await add_nodes("a", "b", "b", "c")
    await env.start_daemon_behind(proxy)
    await env.apply_policy(settle="20s")
    await env.wait_guarded()
    await Upgrade(env).create()
    await env.wait_successor(next(pod for pod in pods if pod.node_name == nodes[0]))
    proxy.intercept = lambda call: (
        web.Response(status=500) if call.path.endswith("nodeupgrades/january/status") else None
    )
    await lab.destroy_node(nodes[1])
    await env.wait_reason(nodes[2], "UpgradeHalted")
    await asyncio.sleep(120)
    assert await env.is_untouched(next(pod for pod in pods if pod.node_name == nodes[2]))


async def test_a_freeze_before_it_starts_is_no_stall(env, nodes, add_nodes):
    await label(env, nodes, OLD)
    await env.stateful_set(storage="zonal")
    await add_nodes("a", "b", "c")
    await env.guard()
    await env.annotate_node(nodes[0], "paused", "true")
    upgrade = await Upgrade(env).create()
    await asyncio.sleep(120)
    assert "paused" in (await upgrade.wait("Pending"))["message"]
    assert await upgrade.condition("Stalled") == "False"
