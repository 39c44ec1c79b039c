"""A NodeUpgrade, as a real receiver of notifications and the dashboard's queries see it."""

import re
import time

from aiohttp import web

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import CONFIG_MAPS, NODE_UPGRADES
from tests.e2e.monitoring.replicas import start_replicas
from tests.support.drain_env import SYSTEM
from tests.support.prometheus import BOARD, filled_in, scraping
from tests.support.receiver import SETTINGS, TOKEN, receiving, secret_with, upgrade_of
from tests.unit.deploy.conftest import chart

__all__ = ["chart"]
RECORD = CONFIG_MAPS.path(SYSTEM, "nodeevictor-notifications")


async def test_an_upgrade_is_told_and_shown_across_a_crash(lab, env, add_nodes, chart, tmp_path):
    old = await add_nodes("a", "b", "c")
    await env.stateful_set()
    await add_nodes("a", "b", "c")
    objects = chart(settings=SETTINGS)
    await lab.apply(*(each for name, each in objects.items() if name.endswith("-notifications")))
    await env.kube.delete(RECORD)  # the daemon's rights let it make another
    busy = web.Response(status=429, headers={"Retry-After": "1"})
    async with receiving(busy) as first, receiving() as second:
        await lab.apply(secret_with(first.url))
        leader, follower = await start_replicas(env, **SETTINGS)
        await env.guard(settle="3s")
        async with scraping(lab, (leader, follower), tmp_path) as prometheus:

            async def wait_shown(title, expected):
                (panel,) = (each for each in BOARD["panels"] if each["title"] == title)

                async def is_shown():
                    return expected == {
                        re.sub("{{(.*?)}}", r"{\1}", target["legendFormat"]).format(**labels): value
                        for target in panel["targets"]
                        for labels, value in await prometheus.now(filled_in(target["expr"]))
                    }

                await lab.until(is_shown, f"{title} shows {expected}", 120)

            async def is_recorded():
                return "NeedsApproval" in str(await env.kube.find(RECORD, Json))

            began, path = time.time(), NODE_UPGRADES.path(name="may")
            on_mars = [{"start": "01:00", "duration": "1h", "timeZone": "Mars/Olympus"}]
            await lab.apply(upgrade_of("may", old, canary={"approve": True}))
            await lab.apply(upgrade_of("june", ["no-such-node"], windows=on_mars))
            await wait_shown("Phase", {"may: Waiting": 1, "june: Pending, stalled": 1})
            await wait_shown("Nodes done", {"may: done": 1, "may: in all": 3})
            await env.kube.delete(NODE_UPGRADES.path(name="june"))
            await lab.until(is_recorded, "the delivery is recorded")

            await leader.kill()
            await lab.apply(secret_with(second.url))
            await env.annotate(
                path, "approved", (await env.kube.get(path, Json))["metadata"]["uid"]
            )
            await wait_shown("Phase", {"may: Succeeded": 1})
            await wait_shown("Nodes done", {"may: done": 3, "may: in all": 3})
            (ends_in,) = (each for each in BOARD["panels"] if each["title"] == "Upgrade ends in")
            query = filled_in(ends_in["targets"][0]["expr"])
            [(labels, seconds)] = await prometheus.between(query, began, time.time())
            assert (labels["upgrade"], 0 < max(seconds) < 3600) == ("may", True)
            await lab.until(lambda: second.bodies, "the end is told")
    assert [each["kind"] for each in first.bodies] == ["Started", "Started", "NeedsApproval"]
    assert first.bodies[0] == first.bodies[1]
    assert "nodeevictor approve may" in first.bodies[2]["message"]
    assert [(each["kind"], each["upgrade"]) for each in second.bodies] == [("Finished", "may")]
    assert TOKEN not in leader.log + follower.log
    assert "notifications may be repeated" not in leader.log + follower.log
    await env.kube.delete(path)
