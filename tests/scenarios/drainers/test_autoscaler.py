"""cluster-autoscaler, which sends old Evictions and waits two minutes."""

from nodeevictor.lab.drainers import ClusterAutoscaler, Timing
from tests.scenarios.drainers import support

SPEED = 600


async def test_it_scales_down_guarded_nodes_but_never_starts_behind_a_zero_budget(env, group):
    pods = await env.stateful_set()
    await env.add_budget(maxUnavailable=0)
    await support.wait_budget_allows(env, 0)
    async with ClusterAutoscaler(group, Timing(SPEED, deadline=120, patience=1)) as autoscaler:
        assert "unremovable: the budget db allows no" in (await autoscaler.run()).failure
        assert autoscaler.answers == []

        await env.add_budget(maxUnavailable=1)
        before = await env.budgets()
        await env.guard()
        autoscaler.timing = Timing(SPEED, patience=120)
        outcome = await autoscaler.run()

    assert (outcome.failure, len(outcome.done)) == (None, 3)
    await env.wait_ready(3)
    assert support.most_down(env, pods) == 1
    assert support.codes(autoscaler) == {429, 404}
    assert (await env.wait_field(outcome.done[0], "drainer"))["drainer"] == "cluster-autoscaler"
    await env.wait_clean(before)


async def test_a_scale_down_excludes_nothing_and_giving_up_leaves_nothing(lab, env, group):
    async with (
        support.foundationdb(env) as site,
        ClusterAutoscaler(group, Timing(SPEED, deadline=600)) as autoscaler,
    ):
        old = list(group.nodes)
        holders = [site.fdb.pod_of(f"{kind}-{n}") for kind in ("storage", "log") for n in (1, 2, 3)]
        attempt = autoscaler.start()
        await lab.until(lambda: "NoSafeStrategy" in autoscaler.complaint, "it is told why not")
        autoscaler.run_out_of_time()

        assert (await attempt).done == ()
        await env.wait_clean({}, site.fdb.name)
        for node in old:
            await support.wait_taints(lab, node)
        assert await env.is_untouched(*holders)
        assert (site.marked(), site.fdb.bytes_copied) == (set(), 0)
        await site.assert_whole()
