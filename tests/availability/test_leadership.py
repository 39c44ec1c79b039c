"""Several replicas: all answer, one acts."""

import asyncio
import collections
import signal
from datetime import datetime

from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from tests.availability.replicas import (
    LEASE,
    REGISTRATION,
    entry,
    hold_drain,
    identity,
    logged,
)


def moment(lease, field):
    return datetime.fromisoformat(lease["spec"][field]).timestamp()


async def test_a_request_that_reaches_a_follower_starts_the_work(scene, pods, replicas):
    (leader,) = await replicas.start()
    (follower,) = await replicas.start()
    await scene.guard(markDelay="Never")
    replicas.routed = [follower]
    await scene.cordon(pods[0].node_name)

    async def a_descheduler_starts_nothing():
        metadata = {"name": "db-0", "annotations": {"requested-by": "sigs.k8s.io/descheduler"}}
        return "markDelay is Never" in (await scene.evict("db-0", metadata=metadata))[1]

    await scene.until(a_descheduler_starts_nothing, "the follower has seen the cordon")
    await scene.request(pods[0])
    await scene.wait_successor(pods[0])
    await scene.wait_answer(pods[0].name, 404)
    await scene.wait_clean({})

    assert (len(logged(leader, "Evicted")), logged(follower, "leading")) == (1, [])
    await scene.wait_event("ZoneClosed", "DrainPolicy", "db")
    path, about = resources.EVENTS.path(scene.namespace), "involvedObject.kind=DrainPolicy"
    events = await scene.kube.list_all(path, Json, fields=about)
    assert set(collections.Counter(each["message"] for each in events).values()) == {1}


async def test_a_leader_that_stops_hands_over_at_once_and_drops_no_request(scene, pods, replicas):
    (leader,) = await replicas.start(shutdownDelay="10m")
    (follower,) = await replicas.start()
    await scene.guard()
    await hold_drain(scene, pods[0])
    async with scene.evictions(pods[0]) as answers:
        before = await scene.kube.get(LEASE, Json)
        leader.send_signal(signal.SIGTERM)
        await replicas.wait_leader(follower)
        after = await scene.kube.get(LEASE, Json)
        assert await leader.get("/readyz") == (503, "stopping\n")
        assert await leader.get("/healthz") == (200, "ok\n")
        for routed in ([leader], [follower]):  # a Service takes its time to drop a replica
            replicas.routed, count = routed, answers.total()
            await scene.until(lambda count=count: answers.total() > count + 3, "more are answered")
        assert await leader.stop() == 0  # the second signal ends the delay
    assert list(answers) == [429]
    assert moment(after, "acquireTime") - moment(before, "renewTime") < 15
    assert after["spec"]["leaseTransitions"] == before["spec"]["leaseTransitions"] + 1
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.wait_gone(pods[0])


async def test_after_sigkill_another_acts_within_20_seconds(scene, pods, replicas):
    (leader,) = await replicas.start()
    (follower,) = await replicas.start()
    await scene.guard()
    await hold_drain(scene, pods[0])

    # Its own successor has proof that it is dead, and does not wait.
    await leader.kill()
    before = await scene.kube.get(LEASE, Json)
    await leader.start()
    await replicas.wait_leader(leader)
    after = await scene.kube.get(LEASE, Json)
    assert moment(after, "acquireTime") - moment(before, "renewTime") < 15

    await leader.kill()
    replicas.routed = [follower]
    before = await scene.kube.get(LEASE, Json)
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.wait_gone(pods[0])
    after = await scene.kube.get(LEASE, Json)
    assert after["spec"]["holderIdentity"] == identity(follower)
    assert 15 <= moment(after, "acquireTime") - moment(before, "renewTime") < 20

    # With the Lease and the registration lost, the policy alone remembers the last epoch.
    await follower.kill()
    await scene.kube.delete(LEASE)
    await scene.kube.delete(REGISTRATION)
    assert (await scene.state())["epoch"] == 3
    await follower.start()
    await scene.wait_clean({})
    await replicas.wait_leader(follower)
    assert (await scene.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 4


async def test_a_frozen_leader_wakes_to_evict_nothing_and_overwrite_nothing(
    scene, pods, replicas, proxy
):
    await scene.stateful_set("other", replicas=1, storage=None)
    (frozen,) = await replicas.start(proxy=proxy)
    (successor,) = await replicas.start()
    await scene.guard()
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
    await scene.request(pods[0])
    await scene.until(lambda: proxy.after_write is note, "the leader is frozen")
    await scene.annotate_node(pods[0].node_name, "paused", "true")
    await scene.apply_policy("other")
    await replicas.wait_leader(successor)
    replaced.set()
    await scene.wait_condition("Guarded", "True", "other")
    await scene.wait_reason(pods[0].node_name, "Paused")
    registered = await entry(scene.kube)

    written.clear()
    calls = len(proxy.calls)
    frozen.send_signal(signal.SIGCONT)  # its watches have told it nothing
    await scene.until(lambda: logged(frozen, "no longer leading"), "it knows that it has lost")
    await scene.until(
        lambda: any((call.method, call.path) == ("GET", LEASE) for call in proxy.calls[calls:]),
        "it has tried to renew its Lease, and read why it cannot",
    )
    assert await frozen.stop() == 0
    assert written == []
    assert await scene.is_untouched(*pods)
    assert await entry(scene.kube) == registered
    assert await replicas.wait_leader(frozen, successor) is successor


async def test_cut_off_from_the_api_server_it_stays_ready_and_stops_leading(
    scene, pods, replicas, proxy
):
    (daemon,) = await replicas.start(proxy=proxy, watchPeriod="2s")
    await scene.guard()
    proxy.intercept = lambda call: web.Response(status=503)
    await scene.until(lambda: logged(daemon, "no longer leading"), "its term has run out")
    assert [(await daemon.get(path))[0] for path in ("/readyz", "/healthz")] == [200, 200]
    await scene.wait_answer(pods[0].name, 429, "NotSynced")
    proxy.intercept = lambda call: None
    await scene.until(lambda: len(logged(daemon, "leading")) == 2, "it leads again")

    await scene.kube.delete(LEASE)
    await replicas.wait_leader(daemon)
    assert (await scene.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 1
    assert await (await scene.lab.drain(pods[0].node_name)).wait(120) == 0
