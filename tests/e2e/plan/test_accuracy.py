"""A plan against what then happens, with the model of FoundationDB."""

import asyncio
import re
import time

import pytest

from nodeevictor.lab.foundationdb import Data, Layout, ModelFoundationDB
from tests.scenarios.foundationdb.site import SPEED, Site

MIB = 2**20
ACTIVE = ("Preparing", "Releasing")


class Diary:
    """The zones of the moves that the daemon stored together, in order, and when the last ended."""

    def __init__(self, env, name):
        self.zones, self.closed_at = [], None
        self._env, self._name = env, name

    async def follow(self, until):
        before = set()

        async def is_over():
            nonlocal before
            moves = (await self._env.state(self._name)).get("progress", {}).get("moves", ())
            active = (move for move in moves if move["stage"] in ACTIVE)
            if zones := {move["zone"] for move in active}:
                if zones.isdisjoint(before):
                    self.zones.append(set())
                self.zones[-1] |= zones
            before = zones
            if moves:
                self.closed_at = time.monotonic()
            return until() and not moves

        await self._env.until(is_over, "the upgrade ends", 600)


def zones_of(plan):
    return [set(re.findall(r"\b[abc]\b", step["zone"])) for step in plan["steps"]]


async def rehearse(env, add_nodes, person, zones, *, copy_rate, first, rest, drains=False):
    """Evacuates one node to learn a rate, then empties the rest. Returns plan and facts."""
    nodes = await add_nodes(*zones)
    layout, data = Layout(storage=len(zones)), Data(shards=64, copy_rate=copy_rate)
    async with ModelFoundationDB(env.lab, env.namespace, layout, speed=SPEED, data=data) as fdb:
        await env.guard(layout.name, **fdb.policy(), markDelay="Never")
        operator = await person("operator")
        stalled = await operator.plan(1, *nodes, "--evacuate")
        assert {spare["supply"] for spare in stalled["spareCapacity"]} == {"Missing"}
        await add_nodes(*zones)

        async def has_no_objection():
            return "refusals" not in (await env.policy(layout.name))["status"]["outline"]

        await env.until(has_no_objection, "the new nodes count, before a reading is due", 45)
        not_synced = await operator.plan(0, nodes[first], "--evacuate")
        assert (not_synced["seconds"], not_synced["rates"][0]["source"]) == (None, None)
        await operator.run(0, "evacuate", nodes[first], "--yes", "--wait")

        others = [nodes[index] for index in rest]
        plan = await operator.plan(0, *others, *(() if drains else ("--evacuate",)))
        diary, began = Diary(env, layout.name), time.monotonic()
        if drains:
            drain = await env.lab.drain(*others)
            ending = asyncio.create_task(drain.wait(600))
        else:
            command = await operator.start("evacuate", *others, "--yes", "--wait")
            ending = asyncio.create_task(command.process.wait())
        await diary.follow(ending.done)
        assert await ending == 0
        for node in nodes:
            await env.lab.destroy_node(node)
        await Site(env, fdb).assert_whole()
    return plan, diary.zones, diary.closed_at - began


async def test_the_order_of_a_plan_is_the_order_that_happens(env, add_nodes, person):
    plan, zones, seconds = await rehearse(
        env, add_nodes, person, "abc", copy_rate=200 * MIB, first=1, rest=(2, 0)
    )
    print(f"planned {plan['seconds']} s, took {seconds:.1f} s")
    assert zones_of(plan) == zones == [{"a", "c"}]
    assert "the last one moved" in plan["rates"][0]["source"]


@pytest.mark.parametrize(
    ("zones", "rest", "drains"),
    [("abcabc", (0, 2, 3, 4, 5), False), ("abc", (2, 0), True)],
    ids=["evacuate", "kubectl"],
)
async def test_once_a_rate_is_known_the_time_is_within_a_quarter(
    env, add_nodes, person, zones, rest, drains
):
    plan, order, seconds = await rehearse(
        env, add_nodes, person, zones, copy_rate=5 * MIB, first=1, rest=rest, drains=drains
    )
    print(f"planned {plan['seconds']} s, took {seconds:.1f} s, in the order {order}")
    assert zones_of(plan) == order
    assert abs(plan["seconds"] - seconds) <= seconds / 4
