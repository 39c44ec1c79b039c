"""Updates of an EKS managed node group."""

import pytest

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.drainers import Eks, EksMinimal, EksWithTaint, Timing
from nodeevictor.lab.objects import Object
from tests.scenarios.drainers import support

TIMING = Timing(speed=100, deadline=120)


async def test_every_node_is_marked_but_only_the_zone_that_is_asked_for_moves(lab, env, group):
    async with support.foundationdb(env, markDelay="5s") as site:
        fdb, old = site.fdb, list(group.nodes)
        originals = await lab.pods(env.namespace)
        homes = {each: node for node in old for each in fdb.groups_on(node)}
        story = fdb.operator.journal
        fdb.hold_copying()
        async with Eks(group, TIMING, seed=1, report=story.append) as eks:
            update = eks.start()
            first = await support.wait_draining(eks)
            report = await env.wait_reason(first, "Replicating")
            assert report["drainer"] == "eks"
            for node in set(old) - {first}:
                assert lab.view.nodes.get(node).spec["unschedulable"]
                await env.wait_reason(node, "DrainerAtWork")  # so markDelay has passed
            leaving = {each for each, node in homes.items() if node == first}
            await lab.until(lambda: site.marked() >= leaving, "the operator has marked them")
            assert site.marked() == leaving
            fdb.resume_copying()
            outcome = await update

        assert (outcome.failure, outcome.done) == (None, (old[1], old[2], old[0]))
        assert site.marked() == homes.keys()
        for each, node in homes.items():
            marked_at = story.index(f"marks {each}: it is listed for removal")
            assert story.index(f"draining {node}") < marked_at
        assert support.nodes_of_successors(env, originals) == group.nodes.keys()
        assert support.codes(eks) == {429, 404}
        await site.assert_whole()


@pytest.mark.parametrize(("kind", "most_nodes"), [(EksWithTaint, 6), (EksMinimal, 3)])
async def test_the_older_taint_and_the_minimal_strategy_move_one_zone_at_a_time(
    lab, env, group, kind, most_nodes
):
    pods = await env.stateful_set()
    await env.add_budget(maxUnavailable=1)
    before = await env.budgets()
    await env.guard()
    slow_start = lab.kubelet.hold_unready(lambda _: True, only_new=True)
    async with kind(group, TIMING) as eks:
        update = eks.start()
        first = await support.wait_draining(eks)
        assert len(group.nodes) == most_nodes
        last = await lab.kube.get(NODES.path(name=eks.targets[1]), Object)  # by the seed
        assert first != last.name
        assert last.spec.get("unschedulable", False) is (kind is EksMinimal)
        assert (await env.wait_reason(last.name, "MarkDelay"))["drainer"] == "eks"
        slow_start.release()
        outcome = await update

    assert (outcome.failure, len(outcome.done)) == (None, 3)
    await env.wait_ready(3)
    assert support.nodes_of_successors(env, pods) == group.nodes.keys()
    assert support.most_down(env, pods) == 1
    assert support.codes(eks) == {429, 404}
    await env.wait_clean(before)


async def test_the_minimal_strategy_leaves_an_exclusion_nowhere_to_go(lab, env, group):
    async with support.foundationdb(env) as site, EksMinimal(group, TIMING) as eks:
        pod = site.fdb.pod_of("storage-1")
        update = eks.start()
        node = await support.wait_draining(eks)
        assert node == pod.node_name  # by the seed
        assert "Add a node" in (await env.wait_reason(node, "NoCapacity"))["message"]
        eks.run_out_of_time()
        assert (await update).done == ()
        assert await env.is_untouched(pod)
        assert site.marked() == set()
