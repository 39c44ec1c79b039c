"""Karpenter, which taints and never cordons, and never starts behind a zero budget."""

import asyncio

from nodeevictor.lab.drainers import Karpenter, Timing
from nodeevictor.lab.drainers.karpenter import DO_NOT_DISRUPT, TAINT
from tests.scenarios.drainers import support


async def test_it_starts_on_a_guarded_node_and_giving_up_leaves_nothing(lab, env, group):
    pods = await env.stateful_set()
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    [skipped] = await env.deployment("agent", 1, pod_spec=tolerant)
    await env.add_budget(maxUnavailable=0)
    await support.wait_budget_allows(env, 0)
    async with Karpenter(group, Timing(speed=100, patience=1)) as karpenter:
        assert "DisruptionBlocked: the budget db allows no" in (await karpenter.run()).failure
        assert len(group.nodes) == 3

    await env.add_budget(maxUnavailable=1)
    before = await env.budgets()
    async with Karpenter(group, Timing(speed=100, patience=120)) as karpenter:
        await env.guard()
        karpenter.capacity = asyncio.Future()
        attempt = karpenter.start()
        node = karpenter.targets[0]  # by the seed
        await support.wait_taints(lab, node, TAINT["key"])  # and so no cordon
        assert (await env.wait_reason(node, "MarkDelay"))["drainer"] == "karpenter"
        await support.wait_budget_allows(env, 0)
        karpenter.capacity.set_result(False)
        assert "its taint is withdrawn" in (await attempt).failure
        await env.wait_clean(before)
        assert await support.taints_of(lab, node) == set()
        assert await env.is_untouched(*pods)

        karpenter.capacity = None
        outcome = await karpenter.run()

    assert (outcome.failure, len(outcome.done)) == (None, 3)
    await env.wait_ready(3)
    assert support.most_down(env, pods) == 1
    assert {answer.pod for answer in karpenter.answers} == {pod.name for pod in pods}
    assert skipped.name not in {answer.pod for answer in karpenter.answers}
    assert 201 not in support.codes(karpenter)
    await env.wait_clean(before)


async def test_with_the_opt_in_drift_alone_moves_a_member(env, group):
    pods = await env.stateful_set()
    going, *others = pods
    await group.lab.add_node("spare", group.nodes[going.node_name])
    async with Karpenter(group) as karpenter:
        await env.guard(startOnNotice=True, markDelay="0")
        await karpenter.drift([going.node_name])
        assert (await env.wait_successor(going)).node_name == "spare"
        assert await env.is_untouched(*others)
        assert karpenter.answers == []


async def test_past_its_grace_period_it_waits_for_a_held_member(env, group):
    pods = await env.stateful_set(storage="local")
    async with Karpenter(group, Timing(deadline=60)) as karpenter:
        await env.guard()  # which holds for ever, since it allows no rebuild
        attempt = karpenter.start()
        node = await support.wait_draining(karpenter)
        await asyncio.sleep(300)
        assert (karpenter.draining, karpenter.done) == (node, [])
        assert karpenter.complaint.startswith("NoSafeStrategy")
        assert await env.is_untouched(*pods)

        await env.apply_policy(strategy="Rebuild")
        assert (await attempt).failure is None
    assert support.most_down(env, pods) == 1


async def test_after_forcing_one_node_it_waits_for_the_rebuild(lab, env, group):
    lab.cleaner.frees_claims = False  # so the member stays down
    pods = await env.stateful_set(storage="local")
    await env.start_daemon(allowedDeleters=[Karpenter.user])
    async with Karpenter(group, Timing(deadline=60, patience=300)) as karpenter:
        await env.guard()
        outcome = await karpenter.run()
    [forced] = outcome.done
    assert DO_NOT_DISRUPT in outcome.failure
    assert await env.is_untouched(*(pod for pod in pods if pod.node_name != forced))
