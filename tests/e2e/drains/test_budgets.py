"""An operator's PDB, as the real controller counts it."""

from nodeevictor.lab import workloads
from tests.support.user import User


async def test_a_pdb_is_judged_over_all_its_pods_and_as_it_will_be_once_they_are_up(env, pods):
    """ECK's: it spans every node set, and allows one pod down only while the cluster is green."""
    await env.stateful_set("masters", 2, labels={"app": "masters"}, storage=None)
    owner = {"apiVersion": "elasticsearch.k8s.elastic.co/v1", "kind": "Elasticsearch"}
    owner |= {"name": "db", "uid": "es", "controller": True}

    async def require(count):
        made = workloads.budget("db", env.namespace, {}, minAvailable=count)
        both = {"key": "app", "operator": "In", "values": ["db", "masters"]}
        made["spec"]["selector"] = {"matchExpressions": [both]}
        made["metadata"]["ownerReferences"] = [owner]
        await env.lab.apply(made)

    await require(4)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    with env.lab.kubelet.hold_unready("masters-0"):
        await env.delete_pod(await env.pod("masters-0"))
        await require(5)
        await env.request(pods[0])
        await env.annotate_node(pods[0].node_name, "paused", None)
        await env.wait_reason(pods[0].node_name, "BudgetExhausted", timeout=20)
        found = await User(env.lab.kubeconfig).data("doctor", "-n", env.namespace, code=None)
        grave = [each for each in found["findings"] if each["result"] == "fail"]
        assert not [each for each in grave if each["check"] == "budgets"]
    await require(4)
    await env.wait_gone(pods[0])
    timeline = (await env.report(pods[0].node_name))["timeline"]
    assert "BudgetForbids" not in [each["reason"] for each in timeline]
