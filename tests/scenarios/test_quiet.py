"""The daemon asks and waits no more than it must, and saves nothing on evidence."""

import asyncio

import pytest
from aiohttp import web

from nodeevictor.kube.resources import STATEFUL_SETS
from tests.scenarios.test_freshness import evicted
from tests.simulation.mutations import MUTATIONS


def lists_pods(call):
    return call.method == "GET" and call.path.endswith("/pods") and not call.is_watch


async def calls_within(proxy, seconds):
    first = len(proxy.calls)
    await asyncio.sleep(seconds)
    return proxy.calls[first:]


async def is_evicted_at_once(env, proxy, name):
    await env.until(lambda: name in evicted(proxy), f"{name} is evicted", timeout=0.5)


@pytest.fixture
def pods(env, lab, nodes, proxy):
    pods = lab.run(env.stateful_set())
    lab.run(env.start_daemon_behind(proxy))
    return pods


async def test_a_workload_at_rest_is_read_without_a_list_of_its_pods(env, pods, proxy):
    await env.guard()
    await asyncio.sleep(30)
    calls = await calls_within(proxy, 300)
    assert any(call.path.endswith("/statefulsets/db") for call in calls)
    assert not any(map(lists_pods, calls))


async def test_a_hold_that_nobody_asks_about_lists_no_pods_and_still_ends_at_once(
    env, lab, pods, add_nodes, proxy
):
    await add_nodes("a", "b", "c")
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        await asyncio.sleep(90)
        calls = await calls_within(proxy, 90)
        assert not any(map(lists_pods, calls))
        assert 0 < sum(call.path.endswith("/statefulsets/db") for call in calls) <= 7
        assert (await env.report(pods[0].node_name))["reason"] == "MemberDown"
    await env.wait_ready(3)
    await is_evicted_at_once(env, proxy, "db-0")


async def test_an_earlier_list_releases_nothing_while_the_watch_hides_a_failure(
    env, lab, pods, add_nodes, proxy
):
    await add_nodes("a", "b", "c")
    slow = {"spec": {"minReadySeconds": 20}}
    await env.kube.patch(STATEFUL_SETS.path(env.namespace, "db"), slow)
    await env.guard()
    await env.request(pods[0])
    await env.wait_reason(pods[0].node_name, "Settling")
    await asyncio.sleep(5)
    proxy.stalls = lambda call: call.path.endswith("/pods")
    with lab.kubelet.hold_unready("db-1"):
        await asyncio.sleep(25)
        assert await env.is_untouched(pods[0])


async def test_a_daemon_that_acts_on_an_earlier_list_is_caught(env, lab, pods, add_nodes, proxy):
    script = test_an_earlier_list_releases_nothing_while_the_watch_hides_a_failure
    with MUTATIONS["act-on-an-old-list"].applied(), pytest.raises(AssertionError):
        await script(env, lab, pods, add_nodes, proxy)
    assert evicted(proxy) == ["db-0"]


async def test_a_lack_of_room_is_looked_into_ever_less_until_a_node_comes(
    env, lab, pods, add_nodes, proxy
):
    await env.guard(markDelay="0s")
    await env.cordon(pods[0].node_name)
    await env.wait_reason(pods[0].node_name, "NoRoom")
    await asyncio.sleep(240)
    assert sum(map(lists_pods, await calls_within(proxy, 120))) <= 3
    await add_nodes("a", "b", "c")
    await env.wait_gone(pods[0], timeout=10)


async def test_by_default_the_next_pod_goes_as_soon_as_the_last_is_ready(
    env, lab, pods, add_nodes, proxy
):
    await add_nodes("a", "b", "c")
    await env.guard(settle=None)
    with lab.kubelet.hold_unready("db-0", only_new=True):
        await env.request(pods[0])
        await env.wait_successor(pods[0])
        await env.request(pods[1])
        assert await env.is_untouched(pods[1])
    await env.wait_ready(3)
    await is_evicted_at_once(env, proxy, "db-1")


@pytest.mark.parametrize("settle", [3.2, 3.7])
async def test_a_settle_lasts_no_longer_than_it_says(env, lab, pods, add_nodes, proxy, settle):
    await add_nodes("a", "b", "c")
    await env.guard(settle=f"{settle}s")
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        assert await env.is_untouched(pods[0])
    await asyncio.sleep(settle)
    assert not evicted(proxy)
    await asyncio.sleep(0.25)
    assert evicted(proxy) == ["db-0"]


@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_replica_is_ready_once_the_first_list_of_pods_has_ended(
    env, pods, proxy, is_refused
):
    async def withhold(call):
        if call.path.endswith("/statefulsets/db") or is_ours(call):
            await may_end.wait()

    def is_ours(call):
        return lists_pods(call) and f"/{env.namespace}/" in call.path

    await env.guard()
    await env.daemon.stop()
    may_end, proxy.after_read = asyncio.Event(), withhold
    await env.daemon.start()
    await asyncio.sleep(3)
    assert f"pods of DrainPolicy {env.namespace}/db" in env.daemon.why_unready()
    if is_refused:
        proxy.intercept = lambda call: web.Response(status=403) if is_ours(call) else None
        await env.daemon.stop()
        await env.daemon.start()
    else:
        may_end.set()
    await env.until(lambda: not env.daemon.why_unready(), "the replica is ready")
