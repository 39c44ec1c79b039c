"""An uninstall or a leader that is cut short, or overtaken by events, lifts no guard."""

import json
import signal

import pytest
from aiohttp import web

from nodeevictor.cluster.lease import UNINSTALL
from nodeevictor.kube import resources
from nodeevictor.kube.client import Json, connect
from nodeevictor.kube.errors import ConflictError
from nodeevictor.model import names
from tests.integration.availability.replicas import LEASE, entry, hold_drain, traces
from tests.support.drain_env import SYSTEM


async def account_behind(proxy, lab):
    return proxy.kubeconfig(await lab.kubeconfig_of(SYSTEM, "nodeevictor"))


async def test_a_drain_that_begins_while_uninstall_takes_the_lease_is_held(
    env, lab, pods, proxy, uninstall
):
    def refuse_the_lease(call):
        if call.path == LEASE and call.method == "PUT":
            holder = call.body["spec"]["holderIdentity"]
            if holder == json.loads(call.body["metadata"]["annotations"][UNINSTALL])["by"]:
                refused.append(call)
                return web.Response(status=503)
        return None

    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    proxy.intercept, refused = refuse_the_lease, []
    command = await uninstall(kubeconfig=await account_behind(proxy, lab))
    await env.until(lambda: refused, "it found nothing to wait for, and wants the Lease")
    await env.request(pods[0])
    proxy.intercept = lambda call: None
    await env.until(lambda: "still holds db-0" in command.output, "it waits after all")
    assert await env.is_untouched(*pods)

    # What stops it halfway leaves the daemon to guard again.
    budget = resources.BUDGETS.path(env.namespace, "other")
    await env.add_budget("other", maxUnavailable=1)
    await env.annotate(budget, "original", "not ours")
    await env.cordon(pods[0].node_name, False)
    assert f"could not restore PDB {env.namespace}/other" in await command.exits(1)
    await env.wait_condition("Guarded", "True")
    await env.until(lambda: entry(env.kube), "the webhook is back")
    await env.annotate(budget, "original", None)
    await (await uninstall()).exits(0)
    assert await traces(env) == []


@pytest.mark.parametrize("to_the_end", [False, True])
async def test_what_a_killed_forced_uninstall_asked_for_does_not_bind_the_next_start(
    env, lab, pods, proxy, uninstall, to_the_end
):
    async def kill_once_it_has_asked(call):
        if call.path == LEASE:
            await command.process.kill()

    await env.guard()
    await hold_drain(env, pods[0])
    await env.daemon.stop()
    proxy.after_write = kill_once_it_has_asked
    command = await uninstall("--force", kubeconfig=await account_behind(proxy, lab))
    await command.exits(-signal.SIGKILL)
    await env.daemon.start()
    await env.wait_answer(pods[0].name, 429, "Paused")
    assert UNINSTALL in (await env.kube.get(LEASE, Json))["metadata"]["annotations"]

    if to_the_end:  # the request lapses after a minute
        await env.annotate_node(pods[0].node_name, "paused", None)
        await env.wait_gone(pods[0], timeout=120)
        assert UNINSTALL not in (await env.kube.get(LEASE, Json))["metadata"]["annotations"]


async def test_a_new_leader_keeps_the_webhook_of_a_policy_that_it_has_not_heard_of(
    env, replicas, proxy
):
    async def guarded_names():
        return (await entry(env.kube))["matchConditions"][0]["expression"]

    def lists():
        return sum(c.path == resources.POLICIES.path() and not c.is_watch for c in proxy.calls)

    async def is_listed():
        return "other-" in await guarded_names()

    async def is_dropped():
        return "other-" not in await guarded_names()

    await env.apply_policy()
    (leader,) = await replicas.start()
    await replicas.start(proxy=proxy)
    proxy.stalls = lambda call: call.path.endswith("/drainpolicies")
    await env.apply_policy("other")
    await env.until(is_listed, "the leader has registered the new policy")
    await leader.stop()
    before = lists()
    await env.until(
        lambda: lists() > before + 1, "the next leader has twice found its cache behind"
    )
    assert "other-" in await guarded_names()

    other = resources.POLICIES.path(env.namespace, "other")
    await env.kube.patch(other, {"metadata": {"finalizers": None}})
    await env.kube.delete(other)
    await env.until(is_dropped, "the deleted policy's pods are let go")


async def test_an_eviction_that_arrives_after_its_leader_has_gone_is_refused(env, lab, pods, proxy):
    def delay_the_eviction(call):
        if call.path == resources.PODS.path(env.namespace, pods[0].name, "eviction"):
            daemon.send_signal(signal.SIGSTOP)
            delayed.append(call)
        return web.Response(status=503) if delayed else None

    async def is_taken_back():
        return names.RELEASED not in (await env.pod(pods[0].name)).metadata.labels

    daemon = await env.start_daemon_behind(proxy)
    await env.guard(budgets="Leave")
    proxy.intercept, delayed = delay_the_eviction, []
    await env.request(pods[0])
    await env.until(lambda: delayed, "the eviction is on its way")
    await daemon.kill()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    assert not await is_taken_back()
    proxy.intercept = lambda call: None
    await daemon.start()
    await env.until(is_taken_back, "the next leader has written to the pod")

    async with connect(await lab.kubeconfig_of(SYSTEM, "nodeevictor")) as account:
        with pytest.raises(ConflictError, match="ResourceVersion"):
            await account.create(delayed[0].path, delayed[0].body)
    assert await env.is_untouched(*pods)


async def test_an_uninstall_interrupted_before_it_hears_that_it_has_asked_withdraws(
    env, lab, proxy, uninstall
):
    async def interrupt_and_withhold_the_answer(call):
        if call.path.endswith("/leases"):
            proxy.after_write = None
            command.process.send_signal(signal.SIGINT)
            await command.process.wait()

    proxy.after_write = interrupt_and_withhold_the_answer
    command = await uninstall("--force", kubeconfig=await account_behind(proxy, lab))
    await command.exits(130)

    assert UNINSTALL not in (await env.kube.get(LEASE, Json))["metadata"].get("annotations", ())
