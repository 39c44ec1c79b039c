"""A NodeUpgrade of an EKS node group under the real daemon, with the chart's rights."""

import contextlib

from nodeevictor.kube.resources import BUDGETS, NODE_UPGRADES
from nodeevictor.lab import workloads
from nodeevictor.lab.daemon.rights import enable_eks
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.node_upgrade import upgrade_of
from tests.support.drain_env import SYSTEM


async def test_a_deleted_upgrade_takes_its_copy_back_and_the_next_one_finishes(lab, env, site):
    path, namespace = NODE_UPGRADES.path(name="eks"), env.namespace

    async def wait_for(words):
        async def is_said():
            status = (await lab.kube.get(path, Object)).status
            said[:] = [f"{status.get('phase')}: {status.get('message')}"]
            return words in said[0]

        said = []
        with contextlib.suppress(WaitTimeoutError):
            await lab.until(is_said, words, 90)
        assert words in said[0]

    async def delete():
        async def has_gone():
            return not await lab.kube.find(path, Object)

        await lab.kube.delete(path)
        await lab.until(has_gone, "the upgrade has gone")

    await lab.add_node("elsewhere", "a")
    await env.stateful_set(replicas=1, storage=None, pod_spec={"nodeName": "elsewhere"})
    site.old.description["labels"] = pool = {"pool": "web"}
    await site.old.machines.label(pool)
    await lab.apply(workloads.deployment("web", namespace, 3, pod_spec={"nodeSelector": pool}))
    await lab.apply(workloads.budget("web", namespace, {"app": "web"}, maxUnavailable=0))
    await lab.wait_ready(namespace, 3, "app=web")
    account = await lab.kubeconfig_of(SYSTEM, "nodeevictor")
    env.daemon = daemon = lab.daemon(env=site.front.environment, kubeconfig=account)
    await daemon.start()
    await env.guard()  # so the webhook sees the evictions of its neighbours

    await lab.apply(upgrade_of("pool", "Replace", "eks"))
    await wait_for("set eks.enabled")
    await enable_eks(lab)
    await wait_for("disruption budget")
    (copy,) = site.eks.groups.keys() - {"pool"}
    await delete()
    assert (site.deleted, list(site.eks.groups)) == ([copy], ["pool"])

    await lab.kube.patch(BUDGETS.path(namespace, "web"), {"spec": {"maxUnavailable": 1}})
    await lab.apply(upgrade_of("pool", "Replace", "eks"))
    await wait_for("Succeeded")
    (new,) = site.eks.groups.values()
    web = await lab.wait_ready(namespace, 3, "app=web")
    assert {pod.node_name for pod in web} == new.machines.nodes.keys()
    assert site.deleted == [copy, "pool"]
    await delete()
    assert daemon.crashes() == []
