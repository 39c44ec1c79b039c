"""Each driver that copies first empties nodes in all zones at once, with one zone down at most."""

import asyncio

import pytest

from tests.support.story import LOCAL, Story


@pytest.mark.parametrize("kind", ["foundationdb", "ceph", "opensearch", "hook"])
def test_an_evacuation_excludes_in_several_zones_at_once(kind):
    story = Story(kind, 6, LOCAL, nodes=15)

    def zones_being_excluded():
        moves = story.model.policy["status"]["state"].get("progress", {}).get("moves", ())
        return {m["zone"] for m in moves if m["strategy"] == "Exclusion" and "setup" in m}

    async def script():
        hosts = {pod.machine for pod in story.model.pods() if pod.disk and "mon" not in pod.name}
        hosts -= {pod.machine for pod in story.model.pods() if "mon" in pod.name}
        old = {each.zone: each for each in sorted(hosts, key=lambda each: each.name)}.values()
        disks = [disk for machine in old for disk in machine.disks]
        for machine in old:
            story.annotate(machine, "evacuate", "true")
        most = 0
        for _ in range(600):
            await asyncio.sleep(1)
            most = max(most, len(zones_being_excluded()))
            down = story.model.absentees().values()
            assert not down or set.intersection(*down), "two zones are down"
            if not any(pod.machine in old for pod in story.model.pods()):
                break
        else:
            pytest.fail("\n".join(story.holds()))
        assert most == len(old) > 1
        assert [story.model.copies_without(disk) for disk in disks] == [None] * len(disks)

    story.play(script)
