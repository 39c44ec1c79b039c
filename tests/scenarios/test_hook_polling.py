"""How often two replicas of the daemon ask a hook for its state."""

import asyncio
from collections import defaultdict

from tests.simulation.loop import current_process
from tests.support.story import Story


def most_within(seconds, times):
    return max(sum(at <= other < at + seconds - 1e-6 for other in times) for at in times)


def test_each_replica_asks_a_member_no_more_often_than_the_manual_says():
    story = Story("hook", 4)
    calls, answer = defaultdict(list), story.model.answer

    def counted(pod, path, query, order):
        if order is None:
            calls[current_process().name, pod.name].append(story.loop.now)
        return answer(pod, path, query, order)

    async def measure(activity):
        """The most calls of one replica to one member: in a second, and in 30 s."""
        calls.clear()
        await activity
        assert len({replica for replica, _ in calls}) == 2
        return [max(most_within(span, times) for times in calls.values()) for span in (1, 30)]

    async def hold():
        story.model.meddle(45)
        assert "someone else has set" in await story.drain(story.pod().machine, 40)

    async def move():
        old = story.pod()
        assert await story.drain(old.machine, 120) == ""
        await story.wait(lambda: story.pod() not in (None, old) and story.model.is_whole())
        await story.wait(lambda: not list(story.model.leftovers()))

    async def script():
        story.start_daemon()
        await asyncio.sleep(60)
        story.model.answer = counted
        assert await measure(asyncio.sleep(120)) == [1, 1]
        in_a_second, in_30_seconds = await measure(hold())
        assert (in_a_second <= 4, 30 < in_30_seconds <= 60) == (True, True)
        assert (await measure(move()))[0] == 4

    story.play(script)
