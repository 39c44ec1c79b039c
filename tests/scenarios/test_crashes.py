"""A daemon that is killed or held up between any two of its writes."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from nodeevictor.kube import resources
from nodeevictor.lab.tasks import cancel


def step_of(call):
    """Names the step that a write takes, or None if it only reports."""
    body, metadata = call.body or {}, (call.body or {}).get("metadata", {})
    if call.path.endswith("/status"):
        progress = body["status"]["state"].get("progress", {})
        stages = [move["stage"] for move in progress.get("moves", ())]
        return f"record {stages[0]}" if stages else "record closed" if progress else None
    if "/drainpolicies/" in call.path:
        return "add finalizer" if metadata["finalizers"] else "remove finalizer"
    if call.path.endswith("/eviction"):
        return "evict"
    if "/pods/" in call.path:
        ((key, value),) = (metadata.get("labels") or metadata["annotations"]).items()
        return f"{'set' if value else 'clear'} {key.partition('/')[2]}"
    if "/poddisruptionbudgets" not in call.path:
        return None
    if call.method != "PUT":
        return "create PDB" if call.method == "POST" else "delete PDB"
    if "matchExpressions" in body["spec"]["selector"]:
        return "tighten"
    return "restore values" if metadata["annotations"] else "restore owners"


class Killer:
    """Kills the daemon after the first write of each step, before it hears the answer."""

    def __init__(self, env, proxy):
        self.steps = []
        self._daemon = env.daemon
        proxy.after_write = self._after_write

    async def _after_write(self, call):
        if (step := step_of(call)) and step not in self.steps:
            self.steps.append(step)
            await self._daemon.kill()

    async def keep_restarting(self):
        while True:
            await self._daemon.wait()
            await self._daemon.start(wait=False)


@contextlib.asynccontextmanager
async def killed_at_each_step(env, proxy):
    await env.start_daemon_behind(proxy)
    killer = Killer(env, proxy)
    restarts = asyncio.create_task(killer.keep_restarting())
    try:
        yield killer
    finally:
        proxy.after_write = None
        await cancel(restarts)


async def drain_and_leave_nothing(env, lab, pods, killer):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    env.history.clear()
    with lab.kubelet.hold_unready("db-0", only_new=True):
        await env.cordon(pods[0].node_name)
        await env.wait_answer("db-0", 404, timeout=180)
        await env.until(lambda: "record Released" in killer.steps, "it has recorded the release")
    await env.wait_clean({"db": before["spec"]}, timeout=120)
    await env.until(lambda: "restore values" in killer.steps, "the last step has been taken")

    assert set(killer.steps) >= {
        "set requested",
        "add finalizer",
        "tighten",
        "record Preparing",
        "record Releasing",
        "set released",
        "clear released",
        "evict",
        "record Released",
        "record closed",
        "restore values",
    }
    assert env.outages(dict.fromkeys(pod.name for pod in pods))[-2:] == [{"db-0"}, set()]
    assert len({pod.uid for _, pod in env.history if pod and pod.name == "db-0"}) == 2


async def test_killed_at_each_step_it_finishes_and_leaves_nothing(env, lab, pods, proxy):
    async with killed_at_each_step(env, proxy) as killer:
        await drain_and_leave_nothing(env, lab, pods, killer)


async def test_an_uncordon_while_it_is_dead_leaves_no_label_or_temporary_pdb(env, lab, pods, proxy):
    async def die_with_the_label_on(call):
        if step_of(call) == "set released":
            await env.daemon.kill()

    await env.start_daemon_behind(proxy)
    await env.guard()
    proxy.after_write = die_with_the_label_on
    await env.request(pods[0])
    await env.daemon.wait()
    assert list(await env.budgets()) == ["nodeevictor-db"]
    assert "nodeevictor.io/released" in (await env.pod("db-0")).metadata.labels

    proxy.after_write = None
    await env.cordon(pods[0].node_name, False)
    await env.daemon.start()
    await env.wait_clean({})
    assert await env.is_untouched(*pods)


async def test_the_open_zone_survives_a_restart(env, lab, pods):
    await env.guard()
    with lab.kubelet.hold_unready("db-0", only_new=True):
        await env.request(pods[0])
        await env.wait_successor(pods[0])
        await env.daemon.kill()
        await env.daemon.start()
        await env.wait_answer("db-0", 404)
        await env.request(pods[1])
        await env.wait_reason(pods[1].node_name, "OtherZoneOpen")
    await env.wait_gone(pods[1])


@pytest.mark.parametrize("voided_by", ["the watch", "a newer reading", "its age"])
async def test_held_up_before_an_eviction_it_does_not_act_on_its_old_reading(
    env, lab, pods, proxy, voided_by
):
    async def delay_the_answer(call):
        if step_of(call) == "set released":
            proxy.after_write = None
            labelled.set()
            await answer.wait()

    def readings():
        return sum(call.path.endswith("/statefulsets/db") for call in proxy.calls)

    def steps():
        return [
            step_of(call)
            for call in proxy.calls
            if call.method != "GET" and "/pods/db-0" in call.path
        ]

    labelled, answer = asyncio.Event(), asyncio.Event()
    await env.start_daemon_behind(proxy)
    await env.guard()
    proxy.after_write = delay_the_answer
    await env.request(pods[0])
    await labelled.wait()
    proxy.stalls = lambda call: call.path.endswith("/pods") and voided_by != "the watch"
    with contextlib.ExitStack() as failure:
        if voided_by == "its age":  # readings are a second apart, and good for five
            before = readings()
            await env.until(lambda: readings() > before + 6, "the old reading has aged")
        else:
            failure.enter_context(lab.kubelet.hold_unready("db-1"))
            await env.wait_reason(pods[0].node_name, "MemberDown")
        answer.set()
        await env.until(lambda: "clear released" in steps(), "it has given the eviction up")
        assert "evict" not in steps()[: steps().index("clear released")]


async def test_a_write_that_is_always_refused_does_not_read_as_progress(env, pods, proxy):
    def refuse(call):
        if call.method == "POST" and call.path.endswith("/db-0/eviction"):
            return web.json_response({"kind": "Status", "message": "no, again"}, status=409)
        return None

    await env.start_daemon_behind(proxy)
    await env.guard()
    proxy.intercept = refuse
    await env.request(pods[0])
    assert "no, again" in (await env.wait_reason(pods[0].node_name, "ActionFailed"))["message"]
    proxy.intercept = lambda call: None
    await env.wait_gone(pods[0])


async def test_state_from_a_newer_version_holds_and_is_kept(env, pods):
    await env.guard()
    await env.daemon.stop()
    state = await env.state() | {"version": 99, "unheardOf": [1]}
    path = resources.POLICIES.path(env.namespace, "db", "status")
    await env.kube.patch(path, {"status": {"state": state}})
    await env.daemon.start()
    await env.wait_condition("Valid", "False", reason="UnreadableState")
    await env.request(pods[0])
    await env.wait_answer("db-0", 429, "newer nodeevictor")
    assert await env.state() == state


async def test_a_retry_that_meets_a_starting_daemon_does_not_evict_the_successor(env, pods, proxy):
    async def answer_late(call):
        if call.path.endswith(("/statefulsets/db", "/test/pods")):
            await asyncio.sleep(2)

    await env.start_daemon_behind(proxy)
    await env.guard()
    await env.request(pods[0])
    successor = await env.wait_successor(pods[0])
    await env.daemon.kill()
    proxy.after_read = answer_late
    await env.daemon.start(wait=False)
    await env.wait_answer("db-0", 404)
    proxy.after_read = None
    assert await env.is_untouched(successor)
