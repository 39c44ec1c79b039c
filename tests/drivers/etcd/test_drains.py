"""The real daemon, in front of the simulation's etcd."""

import asyncio

from tests.support.story import LOCAL, Story


def test_by_default_no_local_disk_is_given_up():
    story = Story("etcd", volume=LOCAL)
    story.model.driver_section = lambda: {"etcd": {"matchLabels": story.model.labels}}

    async def script():
        pod = story.pod()
        story.cordon(pod.machine)
        for _ in range(30):
            code, message = await story.evict(pod.name)
            await asyncio.sleep(10)
        assert (code, "NoSafeStrategy" in message) == (429, True)
        assert story.is_untouched(pod)

    story.play(script)
