"""Work that the daemon must take up again after a watch, a member or the daemon was interrupted."""

import asyncio
import dataclasses

from nodeevictor.model import names
from tests.simulation.api import Caller, Target
from tests.simulation.replica import NAMESPACE
from tests.support.story import LOCAL, Story


def freed_disks(story):
    return story.model.policy["status"]["state"].get("progress", {}).get("freed", ())


def test_a_request_leaves_its_anchor_though_the_caches_were_behind_meanwhile():
    story = Story(size=1, volume=LOCAL, budgets="Leave")

    @story.play
    async def _():
        machine, link = story.pod().machine, story.fleet.leader.link
        anchor = f"nodeevictor-anchor-{machine.name}"

        def is_noted():
            annotations = story.store.get("pods", NAMESPACE, anchor)["metadata"]["annotations"]
            return names.REQUESTED in annotations

        story.cordon(machine)
        await asyncio.sleep(1)
        assert (await story.evict(anchor))[0] == 429
        await story.wait(is_noted)
        delay, link._delay = link._delay, lambda: 3
        next(each for each in link.streams if each.kind == "persistentvolumes").expire()
        await asyncio.sleep(2)
        link._delay = delay
        await asyncio.sleep(20)
        story.cordon(machine, False)
        await story.wait(lambda: not is_noted())


def test_a_member_whose_exclusion_cannot_be_undone_gets_back_to_its_disk():
    story = Story("hook", size=4, volume=LOCAL)

    @story.play
    async def _():
        model, pod = story.model, story.pod()
        model.plan = dataclasses.replace(model.plan, copy_seconds=900)
        model._exclusions_are_final = True
        assert "Replicating" in await story.drain(pod.machine, 30)
        story.cordon(pod.machine, False)
        await asyncio.sleep(10)
        assert not story.cluster.takes_pods(pod.machine)
        story.api.delete(Caller("an operator"), Target("pods", "db", pod.name), {})
        await story.wait(lambda: story.pod() not in (None, pod) and story.pod().is_running)
        await story.wait(lambda: not story.cluster.takes_pods(pod.machine))


def test_a_disk_that_was_used_again_while_the_daemon_was_down_keeps_its_claim():
    story = Story("hook", size=4, volume=LOCAL)

    @story.play
    async def _():
        model, pod, leader = story.model, story.pod(), story.fleet.leader
        machine, disk, send = pod.machine, pod.disk, leader.link._send

        def drop_deletes(method, *call):
            if method == "DELETE" and call[0].kind == "persistentvolumeclaims":
                raise TimeoutError
            send(method, *call)

        # The claim outlasts the release, and a pause then lets the move be cleared up.
        leader.link._send = drop_deletes
        story.annotate(machine, "evacuate", "true")
        await story.wait(lambda: freed_disks(story))
        story.annotate(machine, "paused", "true")
        await asyncio.sleep(60)
        story.kill_daemon()

        story.patch_node(machine, {"spec": {"taints": None}})
        await story.wait(lambda: story.pod() and story.pod().is_running)
        member = model.members[pod.name]
        if model.is_needed(member):  # the database gives it data again
            member.owns.add(0)
            disk.shards.add(0)
        story.cordon(machine)
        story.api.delete(Caller("an operator"), Target("pods", "db", pod.name), {})
        story.annotate(machine, "paused", None)
        await asyncio.sleep(10)
        story.start_daemon()
        await story.wait(lambda: not disk.exists)
        assert not disk.shards
