"""A NodeUpgrade with no platform, from its checks to its deletion."""

import asyncio
import datetime

import pytest

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODES, POLICIES
from nodeevictor.model.units import parse_instant
from tests.support.drain_env import zone_of
from tests.support.upgrades import NEW, OLD, Upgrade, closed_nodes, label, wait_nothing_on_nodes

REBUILD = {"strategy": "Rebuild", "deleteClaims": True}


@pytest.fixture
def old(lab, env, nodes):
    """Three members on local disks, in the zones a, b and c of the old pool."""
    lab.run(label(env, nodes, OLD))
    return lab.run(env.stateful_set(storage="local"))


@pytest.fixture
def new(lab, old, add_nodes):
    return lab.run(add_nodes("a", "b", "c", labels=NEW))


async def places(env):
    return {pod.node_name for pod in await env.wait_ready(3)}


def window_from(lab, seconds, duration):
    start = datetime.datetime.fromtimestamp(lab.loop.wall() + seconds, datetime.UTC)
    return {"start": f"{start:%H:%M}", "duration": duration}


async def test_it_empties_its_nodes_and_keeps_them_closed_until_it_is_deleted(env, nodes, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create()
    status = await upgrade.wait("Succeeded")
    assert await places(env) == set(new)
    assert max(map(len, env.outages({pod.name: zone_of(pod) for pod in old}))) == 1
    assert (status["nodesDone"], status["nodesTotal"]) == (3, 3)
    assert [each["reason"] for each in status["history"]] == ["Started", "Succeeded"]
    assert await upgrade.condition("Succeeded") == "True"
    await asyncio.sleep(120)
    assert await closed_nodes(env) == set(nodes)

    second = await Upgrade(env, "february").create()
    assert "january already has" in (await second.wait("Pending", "Blocked"))["blockers"][0]
    await second.delete()
    assert await closed_nodes(env) == set(nodes)
    await upgrade.delete()
    await wait_nothing_on_nodes(env)
    await env.wait_clean({})


async def test_it_stays_pending_with_the_plans_blockers_and_changes_nothing(env, old, new):
    await env.guard(strategy="Rebuild")
    upgrade = await Upgrade(env).create()
    await upgrade.wait("Pending", "Blocked")
    await asyncio.sleep(300)
    assert "Set deleteClaims: true" in (await upgrade.status())["blockers"][0]
    assert await upgrade.condition("Stalled") == "True"
    assert await env.is_untouched(*old)
    assert not await closed_nodes(env)
    await env.apply_policy(**REBUILD)
    assert "blockers" not in await upgrade.wait("Succeeded")


async def test_local_data_that_no_policy_guards_keeps_it_from_starting(env, nodes, old, add_nodes):
    await env.stateful_set("other", replicas=1, storage="local")
    await add_nodes("a", "b", "c")
    await env.guard(**REBUILD)
    status = await (await Upgrade(env).create()).wait("Pending", "Blocked")
    assert any("UnguardedData" in each and "other-0" in each for each in status["blockers"])


async def test_unguarded_data_that_comes_later_keeps_it_from_succeeding(env, lab, old, add_nodes):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(windows=[window_from(lab, 180, "2h")])
    await upgrade.wait("Waiting", "Window")
    (stranger,) = await env.stateful_set("other", replicas=1, storage="local")
    await add_nodes("a", "b", "c")
    await asyncio.sleep(360)
    status = await upgrade.status()
    assert (status["phase"], status["nodesDone"]) == ("Running", 2)
    assert stranger.node_name in status["message"]
    assert await upgrade.condition("Stalled") == "True"


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ({"nodes": {"matchLabels": {"pool": "none"}}}, "no node matches pool=none"),
        ({"to": {"matchLabels": OLD}}, "spec.to matches only"),
        ({"windows": [{"start": "01:00", "duration": "1h", "timeZone": "Berlin"}]}, "IANA"),
    ],
)
async def test_a_spec_that_cannot_work_is_named(env, old, spec, text):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(**spec)
    await asyncio.sleep(5)
    assert text in (await upgrade.wait("Pending"))["message"]
    await upgrade.delete()


async def test_with_no_room_it_says_which_nodes_to_add(env, nodes, add_nodes):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage="zonal")
    await env.guard()
    upgrade = await Upgrade(env).create()
    await upgrade.wait("Waiting", "Room")
    await asyncio.sleep(30)
    wanted = [{"zone": zone, "nodes": 1, "like": n} for zone, n in zip("abc", nodes, strict=True)]
    assert (await upgrade.status())["nodesToAdd"] == wanted
    assert await upgrade.condition("Stalled") == "False"
    await asyncio.sleep(900)
    assert await upgrade.condition("Stalled") == "True"
    assert await env.is_untouched(*pods)

    added = await add_nodes("a", "b", "c")
    assert "nodesToAdd" not in await upgrade.wait("Succeeded")
    assert await places(env) == set(added)


async def test_a_canary_soaks_and_waits_for_approval(env, lab, nodes, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(canary={"nodes": 1, "soak": "5m", "approve": True})
    status = await upgrade.wait("Waiting", "Soak")
    assert status["nodesDone"] == 1
    assert parse_instant(status["estimate"]) > lab.loop.wall() + 300
    await upgrade.annotate("approved", "true")  # as in a copied manifest
    await asyncio.sleep(280)
    assert (await upgrade.status())["reason"] == "Soak"
    await upgrade.wait("Waiting", "Approval")
    await asyncio.sleep(120)
    assert await places(env) & set(nodes) == set(nodes[1:])
    assert await upgrade.condition("Stalled") == "False"
    await upgrade.annotate("approved", upgrade.uid)
    await upgrade.wait("Succeeded")


@pytest.mark.parametrize("storage", ["local", "zonal"])
async def test_a_member_that_waits_for_its_turn_can_start_again(env, nodes, add_nodes, storage):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage=storage)
    await add_nodes("a")
    await env.guard(**(REBUILD if storage == "local" else {}))
    await (await Upgrade(env).create(canary={"approve": True})).wait("Waiting", "Approval")
    waiting = next(pod for pod in pods if pod.node_name == nodes[2])
    await env.delete_pod(waiting)
    await asyncio.sleep(120)
    assert (await env.wait_successor(waiting)).node_name == nodes[2]
    assert await closed_nodes(env) == set(nodes)


async def test_no_member_lands_on_a_node_whose_turn_is_yet_to_come(env, nodes, add_nodes):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage="zonal")
    await add_nodes("a", "a", "b", "b", "c", "c", labels=OLD)
    others = await add_nodes("a", "b", "c")
    to = await add_nodes("a", "b", "c", labels=NEW)
    await env.guard()
    upgrade = await Upgrade(env).create(maxNodes=1, to={"matchLabels": NEW})
    for pod in sorted(pods, key=zone_of):
        await env.wait_gone(pod, timeout=600)
        assert (await env.wait_successor(pod)).node_name in to
        steps = [node["step"] for node in (await upgrade.status())["nodes"]]
        assert steps.count("Emptying") <= 1
    await upgrade.wait("Succeeded")
    assert (await closed_nodes(env)).isdisjoint(others)


async def test_an_evacuation_with_a_destination_closes_the_other_nodes_meanwhile(
    env, nodes, add_nodes
):
    pods = await env.stateful_set(storage="zonal")
    await add_nodes("a", "a", "a")
    await env.guard()
    leaving = next(pod for pod in pods if pod.node_name == nodes[0])
    await env.annotate_node(nodes[0], "evacuate-to", "pool=")
    await env.annotate_node(nodes[0], "evacuate-to", "pool new")
    await env.annotate_node(nodes[0], "evacuate", "true")
    assert "cannot be read" in (await env.wait_reason(nodes[0], "NoRoom"))["message"]
    await env.annotate_node(nodes[0], "evacuate-to", "pool=new")
    assert await env.is_untouched(leaving)
    (wanted,) = await add_nodes("a", labels=NEW)
    assert (await env.wait_successor(leaving)).node_name == wanted
    await env.wait_clean({})
    await asyncio.sleep(5)
    assert await closed_nodes(env) == {nodes[0]}


async def test_no_move_starts_outside_a_window_or_too_late_in_it(env, lab, nodes, old, new):
    await env.guard(**REBUILD, settle="2m")
    await asyncio.sleep(120)
    upgrade = await Upgrade(env).create(windows=[window_from(lab, 180, "1m")])
    await upgrade.wait("Waiting", "Window")
    assert await env.is_untouched(*old)
    assert not await closed_nodes(env)
    await asyncio.sleep(480)
    status = await upgrade.status()
    assert (status["reason"], status["nodesDone"]) == ("Window", 1)
    assert [node["step"] for node in status["nodes"]] == ["Done", "Queued", "Queued"]
    assert await upgrade.condition("Stalled") == "False"
    await env.wait_clean({})  # no PDB is kept tight until the next window
    await env.kube.patch(upgrade.path, {"spec": {"windows": [window_from(lab, 120, "3h")]}})
    await upgrade.wait("Succeeded", timeout=3600)


async def test_a_pause_stops_it_at_once(env, old, new):
    await env.guard(**REBUILD, settle="1m")
    upgrade = await Upgrade(env).create()
    await upgrade.wait("Running")
    await asyncio.sleep(70)
    await upgrade.annotate("paused", "true")
    await upgrade.wait("Paused")
    pods = await env.wait_ready(3)
    await asyncio.sleep(200)
    assert await env.is_untouched(*pods)
    assert await places(env) != set(new)
    await upgrade.annotate("paused", None)
    await upgrade.wait("Succeeded")


@pytest.mark.parametrize("mishap", ["NodeLost", "ForcedRelease", "PolicyDeleted"])
async def test_the_breaker_halts_it_until_a_person_resumes_it(env, lab, nodes, old, new, mishap):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(canary={"soak": "5m"})
    await upgrade.wait("Waiting", "Soak")
    if mishap == "NodeLost":
        await lab.destroy_node(nodes[1])
    elif mishap == "ForcedRelease":
        await env.cordon(nodes[1])
        await env.annotate_node(nodes[1], "force-release", "the disk is dead")
    else:
        await env.kube.delete(POLICIES.path(env.namespace, "db"))
        await env.wait_policy_gone()
    status = await upgrade.wait("Halted", mishap)
    if mishap == "ForcedRelease":
        await lab.destroy_node(nodes[1])
    elif mishap == "PolicyDeleted":
        await env.apply_policy(**REBUILD)
    await asyncio.sleep(120)
    await env.daemon.kill()
    await env.daemon.start()
    await upgrade.annotate("resume", "true")
    await asyncio.sleep(300)
    assert nodes[2] in await places(env)
    assert await upgrade.condition("Halted") == "True"
    last = (await env.kube.get(NODES.path(name=nodes[2]), Json))["metadata"]["annotations"]
    assert last["karpenter.sh/do-not-disrupt"] == "true"

    await upgrade.annotate("resume", status["halt"]["id"])
    status = await upgrade.wait("Succeeded")
    assert [each["reason"] for each in status["history"] if "user" not in each] == [
        *("Started", "Halted", "Resumed", "CanaryPassed", "Succeeded")
    ]
    await upgrade.delete()
    await wait_nothing_on_nodes(env)


async def test_deleting_it_in_mid_move_leaves_nothing_behind(env, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create()
    await env.wait_gone(min(old, key=zone_of), timeout=300)
    await upgrade.delete()
    await env.wait_ready(3)
    await wait_nothing_on_nodes(env)
    await env.wait_clean({})


async def test_the_nodes_of_an_upgrade_that_lost_its_finalizer_are_opened(env, old, new):
    await env.guard(**REBUILD)
    upgrade = await Upgrade(env).create(canary={"approve": True})
    await upgrade.wait("Waiting", "Approval")
    await env.daemon.kill()
    await env.kube.patch(upgrade.path, {"metadata": {"finalizers": None}})
    await upgrade.delete()
    await env.daemon.start()
    await wait_nothing_on_nodes(env)


async def test_it_goes_on_after_a_crash_at_each_of_its_writes(env, proxy, nodes, old, new):
    await env.start_daemon_behind(proxy)
    await env.apply_policy(**REBUILD)
    await env.wait_guarded()
    crashes = []

    async def crash(call):
        if "nodeupgrades" in call.path or "nodeevictor.io/upgrade" in str(call.body):
            crashes.append(call.path)
            await env.daemon.kill()
            await env.daemon.start(wait=False)

    proxy.after_write = crash
    upgrade = await Upgrade(env).create(canary={"soak": "1m"}, maxNodes=1)
    status = await upgrade.wait("Succeeded", timeout=3600)
    assert len(crashes) > 12
    assert [each["reason"] for each in status["history"]] == [
        "Started",
        "CanaryPassed",
        "Succeeded",
    ]
    assert await places(env) == set(new)
    await upgrade.delete()
    await wait_nothing_on_nodes(env)
