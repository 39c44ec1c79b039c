"""A DELETE that the daemon must judge with a slow API server, an old reading or a damaged state."""

import asyncio

import pytest

from nodeevictor.kube.resources import PODS
from tests.scenarios.test_deletions import (
    CLAIMS,
    PASSES,
    ROLLOUT,
    is_refused,
    take_zone_down,
)
from tests.support.story import LOCAL, Story

UPGRADER = "system:serviceaccount:ops:upgrader"


@pytest.mark.parametrize("target", [("db-1",), ("data-db-1", CLAIMS)])
@pytest.mark.parametrize("is_draining", [True, False])
def test_a_daemon_that_is_cut_off_refuses_a_delete_in_a_drain_that_it_has_yet_to_store(
    target, is_draining
):
    story = Story(markDelay="Never")

    @story.play
    async def _():
        link = story.fleet.leader.link
        link._delay = lambda: 7
        story.cordon(story.pod().machine, is_draining)
        story.model.crash(story.pod("db-2"), 600, wipes=False)
        await asyncio.sleep(1)
        answer = await story.delete(*target, user=ROLLOUT)
        assert is_refused(answer, "NotSynced") if is_draining else answer == PASSES


@pytest.mark.parametrize("has_seen_it", [True, False])
def test_a_state_that_cannot_be_read_holds_a_delete(has_seen_it):
    story = Story()

    @story.play
    async def _():
        machine = story.pod().machine
        await take_zone_down(story)
        story.cordon(machine, False)
        story.kill_daemon()
        if not has_seen_it:
            story.start_daemon()
            await asyncio.sleep(30)
            story.fleet.leader.link.lags["drainpolicies"] = 9, story.loop.now + 5
        story.store.patch("drainpolicies", "db", "p", {"status": {"state": {"version": 99}}})
        if has_seen_it:
            story.start_daemon()
            await asyncio.sleep(30)
        assert is_refused(await story.delete("db-1", user=ROLLOUT), "InvalidPolicy")


def test_a_member_that_has_come_up_since_the_last_reading_does_not_count_as_down():
    story = Story("hook", size=4, markDelay="Never")

    @story.play
    async def _():
        pod, member = story.pod("db-1"), story.model.members["db-1"]
        member.behind_until = story.loop.now + 600  # its pod is Ready all the while
        await asyncio.sleep(300)
        member.behind_until = 0
        story.cordon(pod.machine)
        assert story.model.serves(pod)
        assert (await story.delete("db-1"))[0] == 429


@pytest.mark.parametrize("target", [("db-0",), ("data-db-0", CLAIMS)])
def test_a_member_that_was_empty_at_the_last_reading_is_read_again(target):
    story = Story("hook", size=4, volume=LOCAL, markDelay="Never")

    @story.play
    async def _():
        model, pod = story.model, story.pod()
        is_needed, model.is_needed = model.is_needed, lambda member: member.name != "db-0"
        await asyncio.sleep(300)
        model.is_needed = is_needed
        story.cordon(pod.machine)
        assert (await story.delete(*target))[0] == 429


@pytest.mark.parametrize("way_out", ["anchor", "setting"])
async def test_a_service_account_that_drains_by_delete_is_told_how_to_be_heard(
    env, lab, nodes, way_out
):
    rows = [{"name": "upgrader", "users": [UPGRADER]}] if way_out == "setting" else []
    await env.start_daemon(drainers=rows)
    ours = await env.stateful_set(storage="local")
    await env.stateful_set("other", storage="local")
    await env.guard(strategy="Rebuild")
    await env.guard("other", workload={"kind": "StatefulSet", "name": "other"}, strategy="Rebuild")
    await env.cordon(ours[0].node_name)
    async with env.connect_as(UPGRADER) as kube:
        code, message = await env.delete(PODS.path(env.namespace, ours[0].name), kube=kube)
        assert code == 429
        if way_out == "anchor":
            assert f"If {UPGRADER} is draining it" in message
            assert await env.is_untouched(*ours)
            anchor = await env.anchor_on(ours[0].node_name)
            path = PODS.path(anchor.metadata.namespace, anchor.name)
            assert (await env.delete(path, kube=kube))[0] == 429
    await env.wait_gone(ours[0], timeout=300)
