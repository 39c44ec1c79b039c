"""A mark alone never causes an outage, and says what it will start."""

import asyncio

import pytest

from nodeevictor.model.units import format_instant
from tests.support.story import DESCHEDULER, EPHEMERAL, LOCAL, Story

PAST_MARK_DELAY = 420


@pytest.mark.parametrize("size", [1, 3])
def test_a_cordon_moves_no_member_whose_volume_fits_no_other_node(size):
    story = Story(size=size, nodes=3)

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        await asyncio.sleep(PAST_MARK_DELAY)
        assert story.is_untouched(pod)
        assert story.report(pod.machine)["reason"] == "NoRoom"
        assert "the zone of its volume" in story.report(pod.machine)["message"]


def test_a_cordon_moves_a_member_once_it_has_a_place():
    story = Story(nodes=3)

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        await asyncio.sleep(PAST_MARK_DELAY)
        assert story.is_untouched(pod)
        spare = story.cluster.add_machine(pod.machine.zone)
        await story.wait(lambda: story.pod() and story.pod().machine is spare)


@pytest.mark.parametrize("is_notice", [False, True])
def test_the_only_member_goes_for_a_drain_and_for_nothing_less(is_notice):
    story = Story(size=1, startOnNotice=is_notice)

    @story.play
    async def _():
        pod = story.pod()
        if is_notice:
            story.cluster.set_taint(pod.machine, "UpdateInProgress", "PreferNoSchedule")
        else:
            story.cordon(pod.machine)
        await asyncio.sleep(PAST_MARK_DELAY)
        assert story.is_untouched(pod)
        assert await story.drain(pod.machine) == ""


def test_cordons_on_every_node_of_a_zone_leave_one_member_up():
    story = Story(size=2, nodes=9, maxUnavailable="Zone", zoneLabel="example.com/hall")

    @story.play
    async def _():
        pods = story.pod("db-0"), story.pod("db-1")
        for pod in pods:
            story.patch_node(pod.machine, {"metadata": {"labels": {"example.com/hall": "one"}}})
            story.cordon(pod.machine)
        for _ in range(PAST_MARK_DELAY):
            assert any(pod.is_ready and not pod.is_terminating for pod in story.model.pods())
            await asyncio.sleep(1)
        assert not any(map(story.is_untouched, pods))


def test_a_cordon_warns_of_the_exclusion_that_it_will_start():
    story = Story("foundationdb", volume=LOCAL, nodes=12)

    @story.play
    async def _():
        pod = next(pod for pod in story.model.pods() if "storage" in pod.name)
        story.cordon(pod.machine)
        start = format_instant(story.loop.wall() + 300)
        await asyncio.sleep(20)
        for text in (story.report(pod.machine)["message"], *story.warnings("MarkDelay")):
            assert f"At {start}, the exclusion of " in text
            assert "uncordon or pause the node" in text
        assert story.warnings("MarkDelay")


def test_a_drain_that_follows_its_cordon_at_once_gets_no_warning():
    story = Story()

    @story.play
    async def _():
        story.cordon(machine := story.pod().machine)
        await asyncio.sleep(0.3)
        assert await story.drain(machine) == ""
        assert [event for event in story.events if event["type"] == "Warning"] == []


@pytest.mark.parametrize(("own", "moves"), [({}, False), ({"markDelay": "5m"}, True)])
def test_the_settings_give_a_default_that_a_policy_can_override(own, moves):
    story = Story(settings={"policyDefaults": {"markDelay": "Never"}}, **own)

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        await asyncio.sleep(PAST_MARK_DELAY)
        assert story.is_untouched(pod) is not moves


def test_a_node_that_waits_behind_an_ended_drain_says_why_and_until_when():
    story = Story(nodes=9)

    @story.play
    async def _():
        first, second = story.pod("db-0").machine, story.pod("db-1")
        assert await story.drain(first) == ""
        story.cluster.destroy(first)
        story.cordon(second.machine)
        await asyncio.sleep(360)
        report = story.report(second.machine)
        assert report["reason"] == "DrainerAtWork"
        assert "A drainer asked for another node at " in report["message"]
        until = report["message"].partition(". At ")[2].partition(",")[0]
        await story.wait(lambda: not story.is_untouched(second), 1200)
        assert format_instant(story.loop.wall() - 10) <= until <= format_instant(story.loop.wall())


@pytest.mark.parametrize("is_tainted", [True, False])
def test_an_unknown_drainer_is_taken_to_destroy_the_only_copy(is_tainted):
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        pod = story.pod()
        if is_tainted:
            story.cluster.set_taint(pod.machine, "example.com/retiring", "NoSchedule")
        assert (await story.evict())[0] == 429
        await asyncio.sleep(20)
        assert story.is_untouched(pod)
        assert "an unknown drainer may go on to destroy" in (await story.evict())[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"volume": LOCAL}, "would keep db-0 from its disk"), ({"nodes": 3}, "has nowhere to go")],
)
def test_a_restart_waits_until_the_pod_could_start_again(options, cause):
    story = Story(size=1, **options)

    @story.play
    async def _():
        pod = story.pod()
        story.cluster.set_taint(pod.machine, "example.com/dedicated", "NoSchedule")
        await story.evict(user=DESCHEDULER)
        await asyncio.sleep(20)
        assert story.is_untouched(pod)
        assert cause in (await story.evict(user=DESCHEDULER))[1]
        story.cluster.set_taint(pod.machine, "example.com/dedicated", None)
        await story.wait(lambda: not story.is_untouched(pod) and story.model.is_whole())


@pytest.mark.parametrize(
    ("is_tainted", "by_uid"), [(True, True), (True, False), (False, True), (False, False)]
)
def test_a_member_on_its_new_disk_is_not_given_to_an_unknown_drainer(is_tainted, by_uid):
    story = Story("patroni", volume=LOCAL, deleteClaims=True)

    @story.play
    async def _():
        old = story.pod()
        story.annotate(old.machine, "evacuate", "true")
        await story.wait(lambda: not story.is_untouched(old) and story.model.is_whole())
        new = story.pod()
        story.model.crash(story.pod("db-1"), 600, wipes=False)
        if is_tainted:
            story.cluster.set_taint(new.machine, "example.com/retiring", "NoSchedule")
        for _ in range(5):
            assert (await story.evict(uid=new.uid if by_uid else None))[0] == 429
            await asyncio.sleep(5)
        assert story.is_untouched(new)


@pytest.mark.parametrize("kind", ["hook", "opensearch"])
def test_a_cordon_excludes_no_member_that_its_claim_would_keep_pending(kind):
    story = Story(kind, 4, LOCAL)

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        await asyncio.sleep(PAST_MARK_DELAY)
        assert story.is_untouched(pod)
        assert story.report(pod.machine)["reason"] == "NeedsRequest"


@pytest.mark.parametrize("kind", ["hook", "opensearch"])
def test_an_evacuation_starts_an_emptied_member_again_elsewhere(kind):
    story = Story(kind, 4, LOCAL, nodes=9)

    @story.play
    async def _():
        old = [story.pod(name).machine for name in ("db-0", "db-1")]
        for machine in old:
            story.annotate(machine, "evacuate", "true")
        await story.wait(lambda: not any(m.pods for m in old) and story.model.is_whole(), 300)
        assert all(pod.machine for pod in story.model.pods())


def test_an_evacuation_excludes_no_member_whose_claim_must_be_kept():
    story = Story("hook", 4, LOCAL, deleteClaims=False)

    @story.play
    async def _():
        pod = story.pod()
        story.annotate(pod.machine, "evacuate", "true")
        await asyncio.sleep(60)
        assert story.is_untouched(pod)
        assert story.report(pod.machine)["reason"] == "ClaimKept"


def test_a_member_whose_data_dies_with_its_new_pod_is_not_given_to_an_unknown_drainer():
    story = Story("patroni", volume=EPHEMERAL)

    @story.play
    async def _():
        assert await story.drain(story.pod().machine, 300) == ""
        await story.wait(story.model.is_whole, 300)
        await asyncio.sleep(200)
        story.model.crash(story.pod("db-1"), 1000, wipes=False)
        assert (await story.evict(user="talos"))[0] == 429
