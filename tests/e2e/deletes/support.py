"""What the tests of DELETE share."""

from nodeevictor.kube import resources
from tests.support.drain_env import SYSTEM

NEW_TEMPLATE = {"spec": {"template": {"metadata": {"annotations": {"example.com/revision": "2"}}}}}


async def take_zone_down(env, pod):
    """Drains the pod's node. Returns the hold that keeps its successor from being Ready."""
    hold = env.lab.kubelet.hold_unready(pod.name, only_new=True)
    assert await (await env.lab.drain(pod.node_name)).wait(60) == 0
    await env.wait_successor(pod)
    return hold


async def start_a_drain_that_is_held(env, pod):
    """For a member on a local disk, whose policy allows no rebuild."""
    await env.anchor_on(pod.node_name)
    await env.request(pod)
    await env.wait_reason(pod.node_name, "NoSafeStrategy", "LastCopy")


async def kill_daemon_in_mid_drain(env, pod):
    """Waits until the API server would refuse the pod's DELETE by itself."""

    async def fails_closed():
        [found] = await env.kube.list_all(resources.WEBHOOKS.path(), dict)
        closed = (each for each in found["webhooks"] if each["name"].startswith("deletions."))
        return any(f"{env.namespace}/data-{pod.name}" in str(each) for each in closed)

    await env.until(fails_closed, "the registration names the database's claims")
    await env.daemon.kill()


async def refusals(env):
    return (await env.daemon.metrics())['nodeevictor_deletion_answers_total{answer="hold"}']


async def wait_refusals(env, count):
    async def has_refused():
        return await refusals(env) >= count

    await env.until(has_refused, f"{count} DELETEs have been refused")


async def wait_rolled_out(env, workload):
    await env.lab.kubectl("-n", env.namespace, "rollout", "status", workload, timeout=180)


async def wait_no_anchors(env):
    async def have_gone():
        return not await env.anchors()

    await env.until(have_gone, f"{SYSTEM} has no anchors")
