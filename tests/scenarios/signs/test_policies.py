"""A broken policy holds no other workload, and the weaker of two releases nothing."""

import asyncio

import pytest

from tests.support.story import LOCAL, Story


def add_policy(story, name, spec):
    story.store.create("drainpolicies", "db", {"metadata": {"name": name}, "spec": spec})


@pytest.mark.parametrize(
    "spec", [{"hook": {"matchLabels": {"app ": "etcd"}}}, {"mongodb": {"cluster": "events"}}]
)
def test_a_policy_whose_pods_cannot_be_told_holds_no_stranger(spec):
    story = Story()

    @story.play
    async def _():
        add_policy(story, "broken", spec)
        stranger = {"metadata": {"name": "web"}, "spec": {"nodeName": story.pod().machine.name}}
        story.model.started = lambda pod: None
        story.model.stopped = lambda pod: None
        story.store.create("pods", "db", stranger)
        await asyncio.sleep(10)
        assert story.condition("Valid", "broken") == ("False", "InvalidSpec")
        assert (await story.evict("web"))[0] == 200
        assert story.condition("Guarded", "broken")[0] == "False"


def test_a_policy_with_a_mistake_beside_its_selector_holds_its_own_pods():
    story = Story("patroni")

    @story.play
    async def _():
        story.store.remove("drainpolicies", "db", "p")
        add_policy(story, "p", {"patroni": {"cluster": "db", "port": 80080}})
        assert "InvalidPolicy" in await story.drain(story.pod().machine)


def test_an_older_workload_policy_releases_nothing_beside_a_patroni_policy():
    story = Story("patroni", volume=LOCAL)

    @story.play
    async def _():
        story.store.remove("drainpolicies", "db", "p")
        workload = {"workload": {"kind": "StatefulSet", "name": "db"}, "strategy": "Rebuild"}
        add_policy(story, "older", workload)
        await asyncio.sleep(30)
        add_policy(story, "p", story.model.driver_section())
        leader = story.model.leader.pod
        for pod in story.model.pods():
            if pod is not leader:
                story.model.members[pod.name].behind_until = story.loop.now + 600
        assert "the younger DrainPolicy db/p selects" in await story.drain(leader.machine)
        assert story.is_untouched(leader)
        for policy in ("older", "p"):
            assert story.condition("Valid", policy) == ("False", "Overlap")
            assert story.condition("Guarded", policy)[0] == "False"


def test_a_policy_cannot_change_its_driver_in_mid_drain():
    story = Story("hook", 4, LOCAL)

    @story.play
    async def _():
        story.annotate(machine := story.pod().machine, "paused", "true")
        await story.drain(machine, 10)
        labels = story.model.driver_section()["hook"]["matchLabels"]
        spec = {"hook": None, "etcd": {"matchLabels": labels}}
        story.store.patch("drainpolicies", "db", "p", {"spec": spec})
        await asyncio.sleep(10)
        assert story.condition("Valid") == ("False", "TargetChanged")
