"""What `plan` says where a member's only room is its own node, or that node's successor."""

import asyncio
import dataclasses

import pytest

from nodeevictor.upgrade.live.plan import make_plan
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.plan.result import Outcome
from nodeevictor.upgrade.plan.scenario import Scenario
from tests.simulation.network import Link
from tests.simulation.scenario import Kind
from tests.support.story import Story


def probed(story):
    """`plan` tells nothing before the webhook has been probed."""
    story.fleet.without.discard("webhook_probe")
    return story


async def plan(story, machines, **how):
    await asyncio.sleep(90)
    kube = Link(story.api, story.journal, story.rng, "someone who plans").client()
    scenario = Scenario(nodes=[each.name for each in machines], speed=2**26, recovery=10, **how)
    return await make_plan(kube, await read_published(kube, None), scenario)


@pytest.mark.parametrize("how", [{"drainer": "kured"}, {"surge": False}], ids=["reboot", "replace"])
def test_two_members_that_both_need_their_node_stall_a_database_that_can_spare_one(how):
    story = probed(Story("hook", size=4, nodes=3))
    story.model.shares_nodes = True

    @story.play
    async def _():
        hosts = [pod.machine for pod in story.model.pods()]
        shared, single = max(hosts, key=hosts.count), min(hosts, key=hosts.count)
        assert (await plan(story, [single], **how)).outcome is Outcome.FINISHES
        result = await plan(story, [shared], **how)
        assert result.outcome is Outcome.STALLS
        assert "can spare 1 at once" in result.blockers[0].message
        story.cluster.add_machine(shared.zone)
        assert (await plan(story, [shared], **how)).outcome is Outcome.FINISHES


@pytest.mark.parametrize(
    ("drainer", "has_spare", "outcome"),
    [
        ("eks", False, Outcome.UNKNOWN),
        ("eks", True, Outcome.FINISHES),
        ("karpenter", False, Outcome.FINISHES),
    ],
)
def test_a_pod_with_no_volume_may_take_the_successor_that_another_needs(
    drainer, has_spare, outcome
):
    story = probed(Story("foundationdb", size=3, nodes=7))
    story.scenario = dataclasses.replace(story.scenario, kind=Kind.PLAN)  # pods keep apart

    @story.play
    async def _():
        pods = story.model.pods()
        free = next(pod for pod in pods if not pod.disk)
        tied = next(pod for pod in pods if pod.disk and pod.machine.zone != free.machine.zone)
        if has_spare:
            story.cluster.add_machine(tied.machine.zone)
        result = await plan(story, [free.machine, tied.machine], drainer=drainer)
        assert result.outcome is outcome, result.summary
        assert any(tied.name in each for each in result.unknowns) == (outcome is Outcome.UNKNOWN)
