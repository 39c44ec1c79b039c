"""A NodeUpgrade that gets its new nodes from an autoscaler, through placeholder pods."""

import asyncio

import pytest
from aiohttp import web

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import EVENTS
from nodeevictor.lab.foundationdb import FaultDomain, Layout
from nodeevictor.lab.objects import HOSTNAME_LABEL
from nodeevictor.model import names
from tests.scenarios.foundationdb.site import guarded
from tests.support.drain_env import SYSTEM, zone_of
from tests.support.simulated.autoscaler import Autoscaler
from tests.support.upgrades import NEW, OLD, Upgrade, label

TWO_CPUS = {"resources": {"requests": {"cpu": "2"}}}
JUST_ENOUGH = {"allocatable": {"cpu": "2"}}


@pytest.fixture
def member(lab, env, add_nodes):
    """One member on an old node in zone a. The other two are on nodes that stay, and are full."""

    async def prepare():
        nodes = await add_nodes("a", "b", "c", **JUST_ENOUGH)
        await label(env, nodes[:1], OLD)
        pods = await env.stateful_set(storage="local", container=TWO_CPUS)
        return next(pod for pod in pods if pod.node_name == nodes[0])

    return lab.run(prepare())


async def start(env, **spec):
    await env.guard(strategy="Rebuild", deleteClaims=True)
    return await Upgrade(env).create(**spec)


def placeholders(env):
    return env.lab.pods(SYSTEM, names.PLACEHOLDER)


async def wait_placeholder(env):
    [pod] = await env.until(lambda: placeholders(env), "there is a placeholder", 120)
    return pod


async def wait_none(env):
    async def is_none():
        return not await placeholders(env)

    await env.until(is_none, "no placeholder is left", 20)


async def said(env, reason):
    events = await env.kube.list_all(EVENTS.path(), Json, fields=f"reason={reason}")
    return " ".join(event["message"] for event in events)


async def test_each_old_node_gets_one_new_node_in_its_zone_and_pool(env, lab, nodes):
    await label(env, nodes, OLD)
    pods = await env.stateful_set(storage="local", container=TWO_CPUS)
    other, wanted = Autoscaler(lab, {"pool": "web"}), Autoscaler(lab, NEW, **JUST_ENOUGH)
    upgrade = await start(env, to={"matchLabels": NEW})
    await upgrade.wait("Succeeded", timeout=1200)

    moved = await env.wait_ready(3)
    assert sorted(pod.node_name for pod in moved) == sorted(wanted.added)
    assert list(map(zone_of, moved)) == list(map(zone_of, pods))
    assert (other.added, wanted.removed) == ([], [])
    await wait_none(env)


async def test_a_new_node_is_kept_for_a_member_that_must_wait(env, lab, member):
    upgrade = await start(env)
    await wait_placeholder(env)
    await env.annotate_node(member.node_name, "paused", "true")
    autoscaler = Autoscaler(lab, NEW, **JUST_ENOUGH)
    await asyncio.sleep(120)
    keeper = await wait_placeholder(env)
    assert keeper.spec["containers"][0]["resources"]["requests"] == {"cpu": "0", "memory": "0"}
    assert "affinity" not in keeper.spec

    await env.daemon.kill()
    await env.daemon.start()
    await asyncio.sleep(60)
    assert await env.is_untouched(keeper, member)
    await env.annotate_node(member.node_name, "paused", None)
    await upgrade.wait("Succeeded")
    assert [(await env.pod(member.name)).node_name] == [keeper.node_name] == autoscaler.added
    await wait_none(env)


async def test_a_database_that_lacks_a_fault_domain_gets_a_node(env, lab, add_nodes):
    """The other nodes have all the CPU that a placeholder could ask for."""
    nodes = await add_nodes("a", "a", "a")
    async with guarded(env, Layout(fault_domain=FaultDomain.NODE)) as site:
        await label(env, nodes[:1], OLD)
        autoscaler = Autoscaler(lab, NEW)
        await (await Upgrade(env).create()).wait("Succeeded")
        [new] = autoscaler.added
        assert site.fdb.groups_on(new)
        await site.assert_whole()
    await wait_none(env)


async def test_existing_nodes_that_do_not_help_are_passed_over(env, lab, nodes, add_nodes):
    """Only the member's own anti-affinity, to pods that no policy guards, keeps it off them."""
    web_pods = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME_LABEL}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [web_pods]}}
    await env.stateful_set(storage="local", pod_spec={"affinity": apart})
    await label(env, nodes[:1], OLD)
    await add_nodes("a", "a")
    await env.deployment(replicas=2, pod_spec={"topologySpreadConstraints": []})
    await asyncio.sleep(400)
    autoscaler = Autoscaler(lab, NEW)
    await (await start(env)).wait("Succeeded", timeout=300)
    [new] = autoscaler.added
    assert new in {pod.node_name for pod in await env.wait_ready(3)}
    await wait_none(env)


@pytest.mark.slow
async def test_new_nodes_that_give_no_room_are_asked_for_only_twice(env, lab, add_nodes):
    """A placeholder lacks the pod affinity that keeps the member off them."""
    nodes = await add_nodes("a", "b", "c")
    await label(env, nodes[:1], OLD)
    with_a_cache = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME_LABEL}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [with_a_cache]}}
    await env.stateful_set(storage="local", pod_spec={"affinity": near})
    autoscaler = Autoscaler(lab, NEW)
    upgrade = await start(env)
    await asyncio.sleep(900)
    await env.daemon.kill()
    await env.daemon.start()
    await asyncio.sleep(1200)
    assert (autoscaler.added, autoscaler.removed) == (["new-a-1", "new-a-2"], [])
    assert "new-a-1" in await said(env, "NewNodesUnused")
    await upgrade.delete()
    await wait_none(env)


@pytest.mark.slow
async def test_it_stops_asking_a_pool_whose_new_nodes_have_an_unexpected_taint(env, lab, member):
    autoscaler = Autoscaler(lab, NEW, taints=[{"key": "other", "effect": "NoSchedule"}])
    await start(env, to={"matchLabels": NEW})
    await env.until(lambda: said(env, "NewNodesUnused"), "it gives up", 900)
    await asyncio.sleep(90)
    added = len(autoscaler.added)
    await asyncio.sleep(300)
    assert len(autoscaler.added) == added
    assert not await placeholders(env)


@pytest.mark.slow
async def test_with_no_autoscaler_one_placeholder_waits_and_an_event_says_so(env, member):
    await start(env)
    first = await wait_placeholder(env)
    await env.until(lambda: said(env, "NoNodeAdded"), "it says that no node comes", 1000)
    assert await env.is_untouched(first, member)


async def test_a_pause_and_a_halt_each_withdraw_the_placeholder(env, lab, member):
    upgrade = await start(env)
    await wait_placeholder(env)
    await upgrade.annotate("paused", "true")
    await wait_none(env)
    await upgrade.annotate("paused", None)
    await wait_placeholder(env)
    await lab.destroy_node("node-b-2")
    await upgrade.wait("Halted")
    await wait_none(env)


async def test_a_new_leader_removes_the_placeholder_of_an_upgrade_deleted_meanwhile(env, member):
    upgrade = await start(env)
    await wait_placeholder(env)
    async with env.unobserved():
        await env.kube.delete(upgrade.path)
    await wait_none(env)


async def test_a_daemon_that_only_observes_keeps_no_placeholder(env, member):
    await start(env)
    await wait_placeholder(env)
    await env.daemon.stop()
    await env.start_daemon(observeOnly=True)
    await wait_none(env)
    await asyncio.sleep(30)
    assert not await placeholders(env)


async def test_a_refusal_is_reported_and_tried_again(env, proxy, member):
    def over_quota(call):
        if call.method == "POST" and "nodeevictor-placeholder" in str(call.body.get("metadata")):
            return web.json_response({"message": "exceeded quota: small"}, status=403)
        return None

    proxy.intercept = over_quota
    await env.start_daemon_behind(proxy)
    await start(env)
    message = await env.until(lambda: said(env, "PlaceholderRefused"), "it reports the refusal")
    assert "exceeded quota: small" in message
    proxy.intercept = lambda call: None
    await wait_placeholder(env)
