"""What the daemon sends to a webhook, and what it does when that fails."""

import asyncio
import functools
import itertools
import time

import pytest
from aiohttp import web

from nodeevictor.daemon.controllers.notifications.receiver import Answer, DeliveryError
from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.model.units import format_instant
from tests.simulation import replica
from tests.support.receiver import SETTINGS, TOKEN, secret_with, upgrade_of

URL = f"https://receiver.test/{TOKEN}"
FAILURES = 'nodeevictor_errors_total{source="notification"}'
UPGRADE = resources.NODE_UPGRADES.path(name="may")
RECORD = "/configmaps/nodeevictor-notifications"


class Channel:
    """The simulated receiver. It gives its `answers` and then 200. None is no answer at all."""

    def __init__(self, lab):
        self.answers, self.attempts, self.messages = [], [], []
        self._lab = lab

    async def post(self, url, body, seconds):
        self.attempts.append((time.time(), str(url), body))
        answer = self.answers.pop(0) if self.answers else Answer(200)
        if answer is None:
            await asyncio.sleep(seconds)
            raise DeliveryError("no answer", may_pass=True)
        self.messages += [body] if answer.status == 200 else []
        return answer

    @property
    def kinds(self):
        return [each["kind"] for each in self.messages]

    async def wait(self, kind, seconds=60):
        await self._lab.until(lambda: kind in self.kinds, f"{kind} is sent", seconds)
        return self.messages[self.kinds.index(kind)]


@pytest.fixture
def channel(lab, monkeypatch):
    channel = Channel(lab)
    build = functools.partial(replica.build_daemon, post=channel.post)
    monkeypatch.setattr(replica, "build_daemon", build)
    lab.run(lab.apply(secret_with(URL)))
    return channel


@pytest.fixture
def storage():
    return "zonal"


async def lose_a_node(env, pods, **settings):
    await env.start_daemon(**SETTINGS | settings)
    await env.guard()
    await env.lab.destroy_node(pods[0].node_name)


async def test_a_drain_that_goes_well_sends_nothing(env, lab, pods, channel):
    await env.start_daemon(**SETTINGS)
    await env.guard()
    assert await (await lab.drain(pods[0].node_name)).wait(60) == 0
    await asyncio.sleep(60)
    assert channel.attempts == []


async def test_a_blocked_drain_is_told_once_and_so_is_its_forced_release(env, lab, nodes, channel):
    node = (await env.stateful_set(storage="local"))[0].node_name
    await env.start_daemon(**SETTINGS)
    await env.guard(markDelay="0")
    await env.cordon(node)
    await asyncio.sleep(290)
    assert channel.messages == []
    stall = await channel.wait("Stalled")
    assert stall["title"] == f"The drain of {node} has stalled: NoSafeStrategy"
    assert (stall["cluster"], stall["nodes"], stall["policies"]) == ("prod", [node], ["test/db"])
    assert (await env.report(node))["message"].removeprefix("test/db: ") in stall["message"]

    await asyncio.sleep(1)
    await env.daemon.kill()
    await env.daemon.start()
    await asyncio.sleep(360)
    await env.annotate_node(node, "force-release", "ticket 42")
    await lab.drain(node)
    forced = await channel.wait("Forced")
    assert forced["title"] == f"1 member on {node} was released by force"
    assert "ticket 42" in forced["message"]
    assert channel.kinds == ["Stalled", "Forced"]


@pytest.mark.parametrize("observing", [False, True])
async def test_a_deadline_at_risk_is_told_of_a_real_hold(env, lab, nodes, channel, observing):
    node = (await env.stateful_set(storage="local"))[0].node_name
    await env.start_daemon(**SETTINGS, observeOnly=observing)
    await env.apply_policy(markDelay="0")
    await env.annotate_node(node, "deadline", format_instant(time.time() + 600))
    await env.cordon(node)
    await env.wait_field(node, "late")
    await asyncio.sleep(60)
    assert channel.kinds == ([] if observing else ["DeadlineAtRisk"])


async def test_a_lost_node_is_told_in_slack_s_form(env, pods, channel):
    await lose_a_node(env, pods, notificationFormat="slack")
    (body,) = await env.until(lambda: channel.messages, "a message")
    assert body["text"] == f"prod: 1 member on {pods[0].node_name} was removed past the guard"
    assert "db-0" in body["blocks"][1]["text"]["text"]


async def test_only_the_leader_sends_and_the_next_sends_what_it_left(env, lab, pods, channel):
    await env.start_daemon(**SETTINGS)
    fleet = env.daemon._fleet
    leader, _ = fleet.leader, fleet.start(seat=1)
    await env.guard()
    await asyncio.sleep(10)
    channel.answers = [Answer(404)]
    await lab.destroy_node(pods[0].node_name)
    await asyncio.sleep(60)
    assert (len(channel.attempts), channel.messages) == (1, [])
    fleet.kill(leader)
    assert (await channel.wait("Forced"))["reason"] == "Bypassed"


async def test_retries_back_off_and_honour_retry_after(env, pods, channel):
    channel.answers = [Answer(500), Answer(429, "20"), None, Answer(503), Answer(429, "400")]
    await lose_a_node(env, pods)
    await channel.wait("Forced", 900)
    times, _, bodies = zip(*channel.attempts, strict=True)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert gaps[:3] == pytest.approx([2, 20, 10 + 8], abs=0.1)
    assert 300 <= gaps[3] < 310
    assert 400 <= gaps[4] < 410
    assert len({body["id"] for body in bodies}) == 1
    metrics = await env.daemon.metrics()
    assert (metrics[FAILURES], metrics["nodeevictor_notifications_total"]) == (5, 1)


async def test_a_hanging_receiver_delays_no_drain(env, lab, pods, channel):
    channel.answers = [None] * 100
    await env.start_daemon(**SETTINGS)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "force-release", "ticket 42")
    await (await lab.drain(pods[0].node_name)).wait(60)
    await env.until(lambda: channel.attempts, "the daemon waits for the receiver")
    await env.request(pods[1])
    await env.wait_gone(pods[1], timeout=5)
    assert len(channel.attempts) == 1


@pytest.mark.parametrize(
    ("secret", "answers", "complaint"),
    [
        (None, [], "the Secret nodeevictor-system/webhook does not exist"),
        (secret_with(URL, key="URL"), [], "has no key named url"),
        (secret_with(f"receiver.test/{TOKEN}"), [], "is not one http or https URL"),
        (secret_with(f"https://receiver.test:{TOKEN}"), [], "is not one http or https URL"),
        (secret_with(URL), [Answer(302)], "answered 302, and redirects are not followed"),
    ],
    ids=["missing", "wrong key", "no scheme", "bad port", "moved"],
)
async def test_a_bad_secret_is_named_and_its_repair_picked_up(
    env, lab, pods, channel, secret, answers, complaint
):
    await env.kube.delete(resources.SECRETS.path(replica.NAMESPACE, "webhook"))
    await lab.apply(*filter(None, [secret]))
    channel.answers = list(answers)
    await lose_a_node(env, pods)
    await env.until(lambda: "notification not delivered" in env.daemon.log, "the failure")
    assert complaint in env.daemon.log
    assert ("notifications cannot be sent" in env.daemon.log) == (not answers)
    await lab.apply(secret_with(f"{URL}-new\n"))
    await channel.wait("Forced", 320)
    assert [url for _, url, _ in channel.attempts] == [URL] * len(answers) + [f"{URL}-new"]
    assert TOKEN not in f"{env.daemon.log} {lab.store.all('events')} {await env.daemon.metrics()}"


async def test_a_record_that_cannot_be_kept_stops_no_message(env, lab, pods, channel, proxy):
    proxy.intercept = lambda call: web.Response(status=403) if RECORD in call.path else None
    await env.start_daemon_behind(proxy, **SETTINGS)
    await env.guard()
    await lab.destroy_node(pods[0].node_name)
    await asyncio.sleep(120)
    assert channel.kinds == ["Forced"]
    assert "notifications may be repeated" in env.daemon.log


async def wait_phase(env, phase):
    async def found():
        upgrade = await env.kube.get(UPGRADE, Json)
        return upgrade if upgrade.get("status", {}).get("phase") == phase else None

    return await env.until(found, f"the upgrade is {phase}", 300)


async def test_an_upgrade_s_news_outlasts_crashes_and_is_told_once(env, lab, nodes, pods, channel):
    async def crash_before(kind):
        """The receiver hangs on this message, and the daemon dies while it waits."""
        await env.until(lambda: not channel.answers, f"{kind} is being sent", 300)
        await asyncio.sleep(2)
        cut_off = channel.attempts[-1][2]
        await env.daemon.kill()
        await env.daemon.start()
        told = await channel.wait(kind)
        assert (cut_off["kind"], cut_off["id"]) == (kind, told["id"])
        return told["message"]

    await env.start_daemon(**SETTINGS)
    await env.guard()
    channel.answers = [Answer(200), None]
    await lab.apply(upgrade_of("may", nodes, canary={"approve": True}))
    assert (await crash_before("NeedsApproval")).startswith("1 of 3 nodes done: ")

    channel.answers = [None]
    waiting = (await wait_phase(env, "Waiting"))["status"]["nodes"][-1]["name"]
    await env.annotate_node(waiting, "force-release", "ticket 42")
    await env.annotate_node(waiting, "evacuate", "true")
    assert "ticket 42" in await crash_before("Halted")

    await channel.wait("Forced")  # which only the daemon that died had seen
    halted = await wait_phase(env, "Halted")
    channel.answers = [None]
    await env.annotate(UPGRADE, "resume", halted["status"]["halt"]["id"])
    await env.annotate(UPGRADE, "approved", halted["metadata"]["uid"])
    assert "3 nodes emptied" in await crash_before("Finished")
    await asyncio.sleep(30)
    assert sorted(channel.kinds) == ["Finished", "Forced", "Halted", "NeedsApproval", "Started"]


async def test_the_end_is_told_though_the_upgrade_is_deleted_at_once(
    env, lab, nodes, pods, channel
):
    await env.start_daemon(**SETTINGS)
    await env.guard()
    channel.answers = [Answer(429, "90")]
    await lab.apply(upgrade_of("may", nodes[:1]))
    await wait_phase(env, "Succeeded")
    await env.kube.delete(UPGRADE)
    await env.until(lambda: not lab.store.all("nodeupgrades"), "the upgrade has gone")
    assert channel.messages == []
    assert (await channel.wait("Finished", 120))["upgrade"] == "may"
