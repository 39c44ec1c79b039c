"""Each row of the webhook's table."""

from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import SYSTEM


async def test_an_unguarded_pod_is_allowed_and_a_missing_one_is_not_found(env, pods):
    spec = {"containers": [{"name": "main", "image": "any"}]}
    await env.lab.apply(manifest("v1", "Pod", "db-7", env.namespace, spec=spec))  # by name alone
    await env.guard()
    assert (await env.evict("db-7"))[0] == 201
    assert (await env.evict("db-9"))[0] == 404


async def test_a_listed_evictor_is_allowed_and_its_pdb_still_applies(env, lab, pods):
    await env.add_budget(minAvailable=3)
    await env.start_daemon(allowedEvictors=["lab-admin"])
    await env.guard()
    await env.wait_answer("db-0", 429, "disruption budget")
    await env.kube.delete(resources.BUDGETS.path(env.namespace, "db"))
    await env.wait_answer("db-0", 201)


async def test_a_moved_pod_is_not_evicted_twice_and_is_held_on_its_new_node(env, lab, pods):
    await env.guard()
    drain = await lab.drain(pods[0].node_name)
    moved = await env.wait_successor(pods[0])
    assert await drain.wait(60) == 0
    assert (await env.evict("db-0"))[0] == 404
    await env.wait_clean({})
    assert await env.is_untouched(moved)

    await env.annotate_node(moved.node_name, "paused", "true")
    second = await lab.drain(moved.node_name)
    await env.until(lambda: "Paused" in second.stderr, "the second drain is held")
    assert await env.is_untouched(moved)
    await env.annotate_node(moved.node_name, "paused", None)
    assert await second.wait(60) == 0


async def test_the_404_rests_on_a_live_read_of_the_new_node(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard()
    await env.request(pods[0])
    moved = await env.wait_successor(pods[0])
    await env.wait_answer("db-0", 404)
    proxy.stalls = lambda call: call.path.endswith("/nodes")
    await env.cordon(moved.node_name)
    assert (await env.evict("db-0"))[0] == 429


async def test_a_pod_or_a_policy_that_the_cache_has_not_seen_is_looked_up(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard()
    proxy.stalls = lambda call: call.path.endswith(("/pods", "/drainpolicies"))
    await env.stateful_set(replicas=4)
    await env.annotate(resources.NAMESPACES.path(name=SYSTEM), "paused", "true")
    assert (await env.evict("db-3"))[0] == 429

    newcomers = await env.stateful_set("db-new", storage=None)
    await env.apply_policy("db-new")
    code, message = await env.evict(newcomers[0].name)
    assert (code, "NotSynced" in message) == (429, True)


async def test_a_failed_look_up_is_a_429_and_never_a_500(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard()
    for answer, reason in (
        ({"status": 503}, "NotSynced"),
        ({"status": 200, "text": "<html>"}, "InternalError"),
    ):
        proxy.intercept = lambda call, answer=answer: (
            web.Response(**answer) if call.path.endswith("/db-9") else None
        )
        code, message = await env.evict("db-9")
        assert (code, reason in message) == (429, True)


async def test_a_repeated_hold_is_answered_from_memory(env, lab, pods, proxy):
    await env.start_daemon_behind(proxy)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.request(pods[0])
    await env.wait_answer("db-0", 429, "Paused")
    for _ in range(20):
        assert (await env.evict("db-0"))[0] == 429
    assert [call.method for call in proxy.calls if call.path.endswith("/pods/db-0")] == ["PATCH"]
