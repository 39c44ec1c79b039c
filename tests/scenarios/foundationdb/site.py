"""A modelled database under the real daemon, drained by the real kubectl."""

import asyncio
import contextlib

from nodeevictor.lab.foundationdb import Data, ModelFoundationDB
from nodeevictor.model.names import WAKE_UP
from nodeevictor.upgrade.live.plan import make_plan
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.plan.scenario import Scenario

SPEED = 50
GIB = 1024**3


class Site:
    def __init__(self, env, fdb):
        self.env, self.lab, self.fdb = env, env.lab, fdb
        self.clusters = [layout.name for layout in fdb.layouts]

    async def wait_reason(self, node, reason):
        return await self.env.wait_reason(node, reason.label)

    async def removals(self, cluster=None):
        return (await self.fdb.resource(cluster))["spec"].get("processGroupsToRemove", [])

    def marked(self):
        """Every group that the operator has ever marked."""
        lines = (line.split() for line in self.fdb.operator.journal)
        return {words[1].rstrip(":") for words in lines if words[0] == "marks"}

    def commands(self, part):
        return [each.text for each in self.fdb.commands if part in each.text]

    async def plan(self, *nodes, **how):
        """What `plan` says, once the daemon has published its next reading."""
        await asyncio.sleep(90)
        published = await read_published(self.lab.kube, None)
        return await make_plan(self.lab.kube, published, Scenario(nodes=nodes, **how))

    async def wait_excluded(self, group):
        await self.lab.until(
            lambda: any(group in each for each in self.fdb.database.exclusions),
            f"{group} is excluded",
        )

    async def finish(self, drain):
        """Waits for the drain, and ends its node at once, as a node group would."""
        assert await drain.wait(120) == 0
        await self.lab.destroy_node(drain.args[1])

    async def replace(self, node, most=3):
        """Drains and ends the node. Fails if that takes more recoveries than `most`.

        By default those are the pods' leaving, a change of coordinators, and a log's return.
        """
        before = self.fdb.recoveries
        await self.finish(await self.lab.drain(node))
        await self.wait_at_rest()
        assert 1 <= self.fdb.recoveries - before <= most

    async def wait_at_rest(self):
        async def no_move_is_left():
            states = [await self.env.state(name) for name in self.clusters]
            return not any(state.get("progress", {}).get("moves") for state in states)

        await self.lab.until(no_move_is_left, "no move is left")

    async def assert_whole(self):
        """Nothing was lost or at risk, and nothing of ours is left in the database or its CRs."""
        await self.wait_at_rest()
        assert set(self.fdb.copies) == {2}
        assert self.fdb.most_zones_down <= 1
        assert (self.fdb.maintenance_zone, self.fdb.maintenance_list) == (None, {})
        assert not any([await self.removals(name) for name in self.clusters])
        for name in self.clusters:
            assert WAKE_UP not in (await self.fdb.resource(name))["metadata"].get("annotations", {})


@contextlib.asynccontextmanager
async def guarded(env, *layouts, speed=SPEED, **options):
    model = ModelFoundationDB(
        env.lab, env.namespace, *layouts, speed=speed, data=Data(shards=16), **options
    )
    async with model as fdb:
        site = Site(env, fdb)
        for name in site.clusters:
            await env.guard(name, **fdb.policy(name), markDelay="Never")
        yield site
