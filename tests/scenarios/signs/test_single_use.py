"""`intent: reboot` and `force-release` serve one drain."""

import asyncio

import pytest

from tests.support.story import LOCAL, Story

KURED = "system:serviceaccount:kube-system:kured"
HELD = "NoSafeStrategy"


def only_copy():
    return Story(size=1, volume=LOCAL)


async def drain_for_a_reboot(story):
    machine = story.pod().machine
    story.annotate(machine, "intent", "reboot")
    assert await story.drain(machine) == ""
    return machine


@pytest.mark.parametrize("is_away", [False, True])
@pytest.mark.parametrize("reboots", [True, False])
def test_an_intent_does_not_serve_a_second_drain(reboots, is_away):
    story = only_copy()

    @story.play
    async def _():
        machine = await drain_for_a_reboot(story)
        if is_away:
            story.kill_daemon()
        if reboots:
            await story.reboot(machine)
        story.cordon(machine, False)
        await story.wait(story.model.is_whole)
        await asyncio.sleep(60)
        pod = story.pod()
        story.cordon(machine)
        if is_away:
            story.start_daemon()
        assert HELD in await story.drain(machine)
        assert story.is_untouched(pod)
        assert story.annotations(machine) == set()


@pytest.mark.parametrize("user", ["kubernetes-admin", KURED])
def test_a_drain_after_the_reboot_is_held_though_the_cordon_stayed(user):
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        if user != KURED:
            story.annotate(machine, "intent", "reboot")
        assert await story.drain(machine, user=user) == ""
        await story.reboot(machine)
        await asyncio.sleep(5)
        assert HELD in await story.drain(machine)


def test_the_time_between_a_reboot_and_its_uncordon_starts_no_exclusion():
    story = Story("foundationdb", volume=LOCAL, nodes=12, markDelay="0s")

    @story.play
    async def _():
        machine = next(pod for pod in story.model.pods() if "storage" in pod.name).machine
        disks = list(machine.disks)
        story.annotate(machine, "intent", "reboot")
        assert await story.drain(machine, 200) == ""
        await story.reboot(machine)
        await asyncio.sleep(60)
        story.cordon(machine, False)
        await story.wait(story.model.is_whole)
        assert all(disk.exists for disk in disks)
        assert not story.warnings("MaintenanceExpired")
        assert "Replicating" not in {event["reason"] for event in story.events}


@pytest.mark.parametrize("is_cordoned", [False, True])
def test_an_intent_outlasts_a_restart_of_the_daemon(is_cordoned):
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.annotate(machine, "intent", "reboot")
        story.cordon(machine, is_cordoned)
        await asyncio.sleep(5)
        story.kill_daemon()
        story.start_daemon()
        assert await story.drain(machine, 120) == ""


def test_an_intent_ends_with_a_reboot_that_had_no_drain():
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.annotate(machine, "intent", "reboot")
        await asyncio.sleep(5)
        await story.reboot(machine)
        await story.wait(story.model.is_whole)
        assert HELD in await story.drain(machine)


@pytest.mark.parametrize("label", ["cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup"])
def test_a_platform_that_replaces_nodes_outranks_an_intent(label):
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.patch_node(machine, {"metadata": {"labels": {label: "db"}}})
        story.annotate(machine, "intent", "reboot")
        assert "reboot does not count here" in await story.drain(machine)


@pytest.mark.parametrize("is_cordoned_again", [False, True])
def test_a_force_release_whose_drain_the_daemon_missed_forces_no_other(is_cordoned_again):
    story = Story()

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        await asyncio.sleep(5)
        story.kill_daemon()
        story.annotate(pod.machine, "force-release", "incident 7")
        await asyncio.sleep(5)
        story.cordon(pod.machine, False)
        story.model.crash(story.pod("db-1"), 600, wipes=False)
        await asyncio.sleep(5)
        story.cordon(pod.machine, is_cordoned_again)
        story.start_daemon()
        await asyncio.sleep(30)
        assert "MemberDown" in await story.drain(pod.machine)
        assert story.is_untouched(pod)
        assert "Set it again" in story.warnings("ForceReleaseEnded")[0]
        story.annotate(pod.machine, "force-release", "incident 8")
        assert await story.drain(pod.machine) == ""


@pytest.mark.parametrize("is_another_drain", [False, True])
def test_a_force_release_outlasts_a_restart_of_the_daemon_only_in_its_own_drain(is_another_drain):
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.annotate(machine, "paused", "true")
        story.cordon(machine)
        story.annotate(machine, "force-release", "incident 7")
        await asyncio.sleep(5)
        story.kill_daemon()
        if is_another_drain:
            story.cordon(machine, False)
            story.cordon(machine)
        story.annotate(machine, "paused", None)
        story.start_daemon()
        assert (HELD in await story.drain(machine, 120)) is is_another_drain


@pytest.mark.parametrize(
    ("key", "value", "is_cordoned", "seconds"),
    [
        ("force-release", "incident 7", False, 600),
        ("force-release", "incident 7", True, 3600),
        ("intent", "reboot", False, 24 * 3600),
    ],
)
def test_an_annotation_expires(key, value, is_cordoned, seconds):
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.annotate(machine, "paused", "true")
        story.cordon(machine, is_cordoned)
        story.annotate(machine, key, value)
        await asyncio.sleep(5)
        if seconds > 600:  # which spares the simulation a day of readings
            story.kill_daemon()
            story.loop.after(seconds, story.start_daemon)
        await asyncio.sleep(seconds + 30)
        story.annotate(machine, "paused", None)
        assert HELD in await story.drain(machine)
        assert story.annotations(machine) == set()


def test_a_force_release_of_none_forces_nothing():
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.cordon(machine)
        story.annotate(machine, "force-release", "none")
        assert HELD in await story.drain(machine)


def test_a_disk_that_was_forced_off_is_held_in_the_next_drain():
    story = only_copy()

    @story.play
    async def _():
        machine = story.pod().machine
        story.cordon(machine)
        story.annotate(machine, "force-release", "incident 7")
        assert await story.drain(machine) == ""
        await asyncio.sleep(10)
        story.kill_daemon()
        story.cordon(machine, False)
        await story.wait(story.model.is_whole)
        story.cordon(machine)
        story.store.remove("pods", "db", "db-0")
        await asyncio.sleep(20)
        story.start_daemon()
        await asyncio.sleep(120)
        assert HELD in await story.drain(machine)
