"""Node conditions as signals, and the drainers that have no stand-in of their own."""

from nodeevictor.kube.resources import NODES
from tests.scenarios.drainers import support

UPGRADER = "system:serviceaccount:system-upgrade:system-upgrade"


async def set_condition(env, node, kind, status="True", message=""):
    path = NODES.path(name=node)
    others = (await env.kube.get(path, dict)).get("status", {}).get("conditions", ())
    conditions = [each for each in others if each["type"] != kind]
    conditions.append({"type": kind, "status": status, "message": message})
    await env.kube.patch(f"{path}/status", {"status": {"conditions": conditions}})


async def label(env, node, key):
    await env.kube.patch(NODES.path(name=node), {"metadata": {"labels": {key: "pool"}}})


async def test_a_drain_in_progress_tightens_the_budget_until_it_is_over(env, nodes):
    pod, *_ = await env.stateful_set()
    await env.add_budget(maxUnavailable=1)
    budgets = await env.budgets()
    await env.guard()
    await set_condition(env, pod.node_name, "DrainInProgress")
    await env.wait_reason(pod.node_name, "MarkDelay")
    await support.wait_budget_allows(env, 0)
    await set_condition(env, pod.node_name, "DrainInProgress", "False")
    await env.wait_clean(budgets)
    assert await env.is_untouched(pod)


async def test_planned_maintenance_moves_a_member_only_on_request(env, nodes, add_nodes):
    pod, *_ = await env.stateful_set()
    await add_nodes("a", "b", "c")
    await env.guard(markDelay="1s")
    await set_condition(env, pod.node_name, "MaintenancePlanned")
    assert await env.is_untouched(pod)
    await env.guard(markDelay="1s", startOnNotice=True)
    assert (await env.wait_successor(pod)).node_name != pod.node_name


async def test_a_member_leaves_a_node_that_has_the_condition_and_no_cordon(env, nodes, add_nodes):
    pod, *_ = await env.stateful_set()
    await add_nodes("a", "b", "c")
    await env.guard()
    await set_condition(env, pod.node_name, "DrainInProgress")
    await env.wait_reason(pod.node_name, "MarkDelay")
    await env.wait_answer(pod.name, 404)
    assert (await env.wait_successor(pod)).node_name != pod.node_name
    await set_condition(env, pod.node_name, "DrainInProgress", "False")
    await support.wait_taints(env.lab, pod.node_name)


async def test_aks_is_not_left_to_fail_and_a_redeploy_shortens_its_deadline(env, nodes):
    pod, *_ = await env.stateful_set(storage="local")
    await label(env, pod.node_name, "kubernetes.azure.com/agentpool")
    await env.guard()  # which holds for ever, since it allows no rebuild
    await env.request(pod)
    message = await env.wait_answer(pod.name, 429, "aks allows 30m")
    assert "may then destroy the node: stop it" in message
    await set_condition(env, pod.node_name, "VMEventScheduled", message="Redeploy Scheduled")
    await env.wait_answer(pod.name, 429, "aks-auto-drain allows 5m")


async def test_system_upgrade_controller_starts_no_exclusion(env, group):
    async with support.foundationdb(env) as site:
        pod = site.fdb.pod_of("storage-2")
        await env.cordon(pod.node_name)
        async with env.connect_as(UPGRADER) as upgrader:
            assert (await env.evict(pod.name, kube=upgrader))[0] == 429
        await env.wait_gone(pod)
        assert site.commands("maintenance on")
        assert (site.fdb.bytes_copied, site.marked()) == (0, set())
