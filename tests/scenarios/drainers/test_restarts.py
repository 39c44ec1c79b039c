"""kured and the descheduler, after which a local disk is still there."""

from nodeevictor.kube.resources import CLAIMS
from nodeevictor.lab.drainers import Descheduler, Kured, Timing
from nodeevictor.lab.objects import Object
from tests.scenarios.drainers import support
from tests.scenarios.foundationdb.site import SPEED


async def disks(env):
    return {claim.uid for claim in await env.kube.list_all(CLAIMS.path(env.namespace), Object)}


def zones_maintained(site):
    return {
        text.partition("maintenance on ")[2].split()[0] for text in site.commands("maintenance on")
    }


async def test_kured_reboots_local_disks_under_maintenance_and_no_data_is_copied(env, group):
    async with support.foundationdb(env) as site, Kured(group, Timing(SPEED)) as kured:
        before = await disks(env)
        kured.targets = kured.targets[1:2]  # a slow rehearsal reboots all three
        outcome = await kured.run()
        await site.assert_whole()

        assert (outcome.failure, len(outcome.done)) == (None, 1)
        assert zones_maintained(site) == {"b"}
        assert (site.fdb.bytes_copied, site.marked()) == (0, set())
        assert await disks(env) == before
        assert support.codes(kured) == {429, 404}
        assert (await env.wait_field(outcome.done[0], "drainer"))["drainer"] == "kured"
        await env.wait_clean({}, site.fdb.name)


async def test_the_descheduler_restarts_one_pod_and_then_meets_a_back_off(lab, env, group):
    async with support.foundationdb(env) as site, Descheduler(group) as descheduler:
        pod = site.fdb.pod_of("storage-2")
        others = [each for each in await lab.pods(env.namespace) if each.uid != pod.uid]
        assert (await descheduler.ask_for(pod.name)).code == 429
        successor = await env.wait_successor(pod)
        await site.assert_whole()
        assert successor.node_name == pod.node_name
        assert zones_maintained(site) == {"b"}

        async def is_told_to_back_off():
            answer = await descheduler.ask_for(pod.name)
            return answer and "BackOff" in answer.message

        await lab.until(is_told_to_back_off, "the descheduler meets a back-off")
        for _ in range(3):
            await site.fdb.wait_passes(1)
            assert await is_told_to_back_off()
        assert await env.is_untouched(successor, *others)
        assert (site.fdb.bytes_copied, site.marked()) == (0, set())
        assert support.codes(descheduler) == {429}
