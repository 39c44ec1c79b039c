"""`Guarded`, `doctor`, `plan` and `evacuate --wait` agree with what the daemon would do."""

import shlex

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.drainers import node_claims
from nodeevictor.lab.objects import manifest
from tests.support.rights import bind
from tests.support.user import User

EKS = {"eks.amazonaws.com/nodegroup": "old"}
NODE_POOLS = resources.Resource("karpenter.sh/v1", "nodepools")


async def add_labels(env, nodes, labels):
    for node in nodes:
        await env.kube.patch(resources.NODES.path(name=node), {"metadata": {"labels": labels}})


async def failures(user, env, check):
    found = await user.data("doctor", "-n", env.namespace, code=None)
    failed = [each for each in found["findings"] if each["result"] == "fail"]
    assert found["passed"] == (not failed)
    return " ".join(each["message"] for each in failed if each["check"] == check)


async def user_without_the_lease(lab):
    viewer = await lab.kube.get(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodeevictor-viewer", Json
    )
    rules = [rule for rule in viewer["rules"] if "leases" not in rule["resources"]]
    await lab.apply(
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "no-lease", rules=rules)
    )
    await bind(lab, "no-lease", "no-lease")
    return User(lab.kubeconfig_of_user("no-lease", ()))


async def test_a_policy_that_guards_nothing_is_not_guarded(env, nodes):
    await env.stateful_set()
    await env.stateful_set("none", replicas=0)
    await env.apply_policy("typo", workload={"kind": "StatefulSet", "name": "bd"})
    await env.apply_policy("none")
    await env.guard()
    await env.apply_policy("twin", workload={"kind": "StatefulSet", "name": "db"})
    assert "bd" in (await env.wait_condition("Guarded", "False", "typo", "NotFound"))["message"]
    await env.wait_condition("Guarded", "False", "none", "NoMembers")
    await env.wait_condition("Guarded", "False", "twin", "Overlap")


async def test_no_command_passes_once_the_daemon_and_its_webhook_are_gone(env, lab, nodes):
    await env.stateful_set()
    await env.guard()
    users = await User.with_role(lab, "viewer"), await user_without_the_lease(lab)
    await env.daemon.stop()
    await env.kube.delete(resources.WEBHOOKS.path(name="nodeevictor"))
    await env.wait_condition("Guarded", "True")
    for user in users:
        assert "daemon" in await failures(user, env, "daemon")
        await user.run("plan", nodes[0], "--surge", code=3)
        await user.run("evacuate", nodes[0], "--yes", "--wait", code=3)


async def test_karpenters_grace_period_must_outlast_the_pods(env, lab, nodes):
    await env.stateful_set(replicas=0)
    path = resources.STATEFUL_SETS.path(env.namespace, "db")
    slow = {"spec": {"terminationGracePeriodSeconds": 4800}}
    await env.kube.patch(path, {"spec": {"replicas": 3, "template": slow}})
    await env.wait_ready(3)
    await env.guard()
    pools = node_claims.definition()
    pools["metadata"]["name"] = "nodepools.karpenter.sh"
    pools["spec"]["names"] = {"kind": "NodePool", "plural": "nodepools"}
    await lab.apply(node_claims.definition(), pools)
    await lab.kubectl(
        "wait",
        "--for=condition=Established",
        "crd/nodepools.karpenter.sh",
        "crd/nodeclaims.karpenter.sh",
    )
    await add_labels(env, nodes, {node_claims.POOL_LABEL: "db"})
    viewer, claims = (
        await User.with_role(lab, "viewer"),
        node_claims.NodeClaims(lab.kube, "db", 300),
    )
    try:
        await claims.create(nodes[0])
        plan = await viewer.data("plan", nodes[0], code=1)
        assert [each["reason"] for each in plan["blockers"]] == ["GracePeriodTooShort"]
        assert nodes[0] in await failures(viewer, env, "deadlines")

        longer = {"spec": {"terminationGracePeriod": "1h30m"}}
        await env.kube.patch(claims.path(nodes[0]), longer)
        plan = await viewer.data("plan", nodes[0], "--recovery", "1m")
        assert [(each["deadlineSeconds"], each["fits"]) for each in plan["nodes"]] == [(600, True)]
        assert await failures(viewer, env, "deadlines") == ""

        template = {"template": {"spec": {"terminationGracePeriod": "5m"}}}
        await lab.apply(manifest("karpenter.sh/v1", "NodePool", "db", spec=template))
        assert "NodePool db" in await failures(viewer, env, "deadlines")
        await viewer.run("plan", nodes[1], code=1)
    finally:
        await claims.remove_all()
        await env.kube.delete(NODE_POOLS.path(name="db"))


async def test_the_advice_for_want_of_room_says_what_to_add(env, lab, nodes, add_nodes):
    node = (await env.stateful_set())[0].node_name
    await add_labels(env, nodes, EKS)
    await env.guard()
    viewer = await User.with_role(lab, "viewer")
    await env.annotate_node(node, "evacuate", "true")
    await env.wait_reason(node, "NoRoom")
    (pasted,) = (
        line for line in (await viewer.out("explain", node)).splitlines() if " plan " in line
    )
    command = shlex.split(pasted[pasted.index("nodeevictor") :])[1:]
    zone = node.split("-")[1]
    assert f"Add 1 node like {node} in zone {zone}" in await viewer.out(*command, code=1)
    await add_nodes(zone)
    await env.wait_reason(node, "Released")


async def test_local_data_that_no_policy_guards_fails_a_plan_and_an_evacuation(
    env, lab, nodes, add_nodes
):
    await env.stateful_set()
    (pod,) = await env.stateful_set("backups", replicas=1, storage="local")
    spare, *_ = await add_nodes("a", "b", "c")
    await env.guard()
    user = await User.with_role(lab, "operator")
    plan = await user.data("plan", pod.node_name, code=1)
    (blocker,) = plan["blockers"]
    assert (blocker["reason"], "backups-0" in blocker["message"]) == ("UnguardedData", True)
    await user.run("plan", pod.node_name, "--reboot")
    await user.run("plan", spare)

    wait = "evacuate", pod.node_name, "--yes", "--wait", "--timeout", "40s"
    result = await user.run(*wait, code=1)
    assert ("backups-0" in result.stderr, "Empty" in result.stdout) == (True, False)
    await env.annotate(resources.PODS.path(env.namespace, pod.name), "disposable", "true")
    assert "holds no guarded data" in await user.out(*wait)
