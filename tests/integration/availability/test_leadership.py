"""Several replicas: all answer, one acts."""

import asyncio
import collections
import signal
from datetime import datetime

from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from tests.integration.availability.replicas import (
    LEASE,
    REGISTRATION,
    entry,
    hold_drain,
    identity,
    logged,
)


def moment(lease, field):
    return datetime.fromisoformat(lease["spec"][field]).timestamp()


async def test_a_request_that_reaches_a_follower_starts_the_work(env, pods, replicas):
    (leader,) = await replicas.start()
    (follower,) = await replicas.start()
    await env.guard(markDelay="Never")
    replicas.routed = [follower]
    await env.cordon(pods[0].node_name)

    async def a_descheduler_starts_nothing():
        metadata = {"name": "db-0", "annotations": {"requested-by": "sigs.k8s.io/descheduler"}}
        return "markDelay is Never" in (await env.evict("db-0", metadata=metadata))[1]

    await env.until(a_descheduler_starts_nothing, "the follower has seen the cordon")
    await env.request(pods[0])
    await env.wait_successor(pods[0])
    await env.wait_answer(pods[0].name, 404)
    await env.wait_clean({})

    assert (len(logged(leader, "Evicted")), logged(follower, "leading")) == (1, [])
    await env.wait_event("ZoneClosed", "DrainPolicy", "db")
    path, about = resources.EVENTS.path(env.namespace), "involvedObject.kind=DrainPolicy"
    events = await env.kube.list_all(path, Json, fields=about)
    assert set(collections.Counter(each["message"] for each in events).values()) == {1}


async def test_a_leader_that_stops_hands_over_at_once_and_drops_no_request(env, pods, replicas):
    (leader,) = await replicas.start(shutdownDelay="10m")
    (follower,) = await replicas.start()
    await env.guard()
    await hold_drain(env, pods[0])
    async with env.evictions(pods[0]) as answers:
        before = await env.kube.get(LEASE, Json)
        leader.send_signal(signal.SIGTERM)
        await replicas.wait_leader(follower)
        after = await env.kube.get(LEASE, Json)
        assert await leader.get("/readyz") == (503, "stopping\n")
        assert await leader.get("/healthz") == (200, "ok\n")
        for routed in ([leader], [follower]):  # a Service takes its time to drop a replica
            replicas.routed, count = routed, answers.total()
            await env.until(lambda count=count: answers.total() > count + 3, "more are answered")
        assert await leader.stop() == 0  # the second signal ends the delay
    assert list(answers) == [429]
    assert moment(after, "acquireTime") - moment(before, "renewTime") < 15
    assert after["spec"]["leaseTransitions"] == before["spec"]["leaseTransitions"] + 1
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_gone(pods[0])


async def test_after_sigkill_another_acts_within_20_seconds(env, pods, replicas):
    (leader,) = await replicas.start()
    (follower,) = await replicas.start()
    await env.guard()
    await hold_drain(env, pods[0])

    # Its own successor has proof that it is dead, and does not wait.
    await leader.kill()
    before = await env.kube.get(LEASE, Json)
    await leader.start()
    await replicas.wait_leader(leader)
    after = await env.kube.get(LEASE, Json)
    assert moment(after, "acquireTime") - moment(before, "renewTime") < 15

    await leader.kill()
    replicas.routed = [follower]
    before = await env.kube.get(LEASE, Json)
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_gone(pods[0])
    after = await env.kube.get(LEASE, Json)
    assert after["spec"]["holderIdentity"] == identity(follower)
    assert 15 <= moment(after, "acquireTime") - moment(before, "renewTime") < 20

    # With the Lease and the registration lost, the policy alone remembers the last epoch.
    await follower.kill()
    await env.kube.delete(LEASE)
    await env.kube.delete(REGISTRATION)
    assert (await env.state())["epoch"] == 3
    await follower.start()
    await env.wait_clean({})
    await replicas.wait_leader(follower)
    assert (await env.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 4


async def test_a_frozen_leader_wakes_to_evict_nothing_and_overwrite_nothing(
    env, pods, replicas, proxy
):
    await env.stateful_set("other", replicas=1, storage=None)
    (frozen,) = await replicas.start(proxy=proxy)
    (successor,) = await replicas.start()
    await env.guard()
    replicas.routed, written, replaced = [successor], [], asyncio.Event()

    async def freeze_before_the_eviction(call):
        if (call.body or {}).get("metadata", {}).get("labels", {}).get("nodeevictor.io/released"):
            frozen.send_signal(signal.SIGSTOP)
            proxy.after_write, proxy.stalls = note, lambda call: True
            await replaced.wait()  # or the answer could reach it before the signal does

    async def note(call):
        if not call.path.endswith(("reviews", "/events")):
            written.append((call.method, call.path))

    proxy.after_write = freeze_before_the_eviction
    await env.request(pods[0])
    await env.until(lambda: proxy.after_write is note, "the leader is frozen")
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.apply_policy("other")
    await replicas.wait_leader(successor)
    replaced.set()
    await env.wait_condition("Guarded", "True", "other")
    await env.wait_reason(pods[0].node_name, "Paused")
    registered = await entry(env.kube)

    written.clear()
    calls = len(proxy.calls)
    frozen.send_signal(signal.SIGCONT)  # its watches have told it nothing
    await env.until(lambda: logged(frozen, "no longer leading"), "it knows that it has lost")
    await env.until(
        lambda: any((call.method, call.path) == ("GET", LEASE) for call in proxy.calls[calls:]),
        "it has tried to renew its Lease, and read why it cannot",
    )
    assert await frozen.stop() == 0
    assert written == []
    assert await env.is_untouched(*pods)
    assert await entry(env.kube) == registered
    assert await replicas.wait_leader(frozen, successor) is successor


async def test_cut_off_from_the_api_server_it_stays_ready_and_stops_leading(
    env, pods, replicas, proxy
):
    (daemon,) = await replicas.start(proxy=proxy, watchPeriod="2s")
    await env.guard()
    proxy.intercept = lambda call: web.Response(status=503)
    await env.until(lambda: logged(daemon, "no longer leading"), "its term has run out")
    assert [(await daemon.get(path))[0] for path in ("/readyz", "/healthz")] == [200, 200]
    await env.wait_answer(pods[0].name, 429, "NotSynced")
    proxy.intercept = lambda call: None
    await env.until(lambda: len(logged(daemon, "leading")) == 2, "it leads again")

    await env.kube.delete(LEASE)
    await replicas.wait_leader(daemon)
    assert (await env.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 1
    assert await (await env.lab.drain(pods[0].node_name)).wait(120) == 0
