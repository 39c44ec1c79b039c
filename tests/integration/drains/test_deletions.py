"""The registration's conditions, which alone decide while the daemon is down."""

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json

DRY_RUN = {"dryRun": ["All"]}
SELECTOR = {"selector": {"matchLabels": {"app": "db"}}}


async def wait_registered(env, text):
    async def has_it():
        found = await env.kube.get(resources.WEBHOOKS.path(name="nodeevictor"), Json)
        return any(text in str(entry["matchConditions"]) for entry in found["webhooks"])

    await env.until(has_it, f"the registration names {text}")


async def test_with_the_daemon_down_a_delete_passes_at_rest_and_not_in_a_drain(env, lab, nodes):
    pods = await env.stateful_set(storage="local")
    (stranger,) = await env.stateful_set("db-exporter", replicas=1)
    await env.guard()
    pod, claim = (resources.PODS.path(env.namespace, "db-1"), "data-db-1")
    guarded = pod, resources.CLAIMS.path(env.namespace, claim)
    guarded += (resources.NODES.path(name=pods[1].node_name),)
    others = (
        resources.PODS.path(env.namespace, stranger.name),
        resources.CLAIMS.path(env.namespace, f"data-{stranger.name}"),
    )

    async def codes(*paths):
        return [(await env.delete(path, **DRY_RUN))[0] for path in paths]

    await env.daemon.kill()
    assert await codes(*guarded, *others) == [200] * 5
    assert (await env.evict("db-1", deleteOptions=DRY_RUN))[0] == 500
    assert (await env.evict(stranger.name, deleteOptions=DRY_RUN))[0] == 201

    await env.daemon.start()
    flags = "--disable-eviction", "--ignore-daemonsets", "--pod-selector=app=db"
    drain = await lab.kubectl("drain", pods[0].node_name, *flags, check=False)
    assert drain.returncode == 1
    assert "To force it" in drain.stderr
    await wait_registered(env, claim)
    await env.daemon.kill()

    async def is_closed():
        return await codes(*guarded, *others) == [500, 500, 500, 200, 200]

    await env.until(is_closed, "the API server has loaded the registration")
    await env.annotate(pod, "force-delete", pods[1].uid)
    assert await codes(pod) == [200]
    assert await env.is_untouched(*pods)


async def test_beside_a_selector_another_workload_is_evicted_with_the_daemon_down(env, nodes):
    await env.stateful_set()
    (stranger,) = await env.deployment(replicas=1)
    await env.guard(workload=SELECTOR)
    await wait_registered(env, "web-")
    await env.daemon.kill()

    async def passes():
        return (await env.evict(stranger.name, deleteOptions=DRY_RUN))[0] == 201

    await env.until(passes, "the API server has loaded the registration")
    for name in ("db-0", "a-member-that-came-later"):
        assert (await env.evict(name, deleteOptions=DRY_RUN))[0] == 500
