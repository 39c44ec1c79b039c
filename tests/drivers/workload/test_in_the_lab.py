"""Workloads under the real daemon, scheduler and controllers."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource
from nodeevictor.lab import workloads
from nodeevictor.lab.objects import manifest
from tests.scenarios.test_workloads import apart
from tests.support import leader_worker_sets
from tests.support.definitions import define

WEB = {"kind": "Deployment", "name": "web"}
ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
NEW_TEMPLATE = {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}}


async def scale(env, name, replicas):
    path = resources.DEPLOYMENTS.path(env.namespace, name)
    await env.kube.patch(path, {"spec": {"replicas": replicas}})


async def withdraw_right(env, resource):
    """Takes a resource out of the role. The next test applies the chart's again."""
    path = ROLES.path(name="nodeevictor-guard")
    rules = (await env.kube.get(path, Json))["rules"]
    kept = [rule for rule in rules if resource not in rule["resources"]]
    assert len(kept) == len(rules) - 1
    await env.kube.patch(path, {"rules": kept})


async def test_a_leader_worker_set_is_drained_group_by_group(env, lab, add_nodes):
    await add_nodes("a", "a", "b", "b")
    spread = apart({"app": "llm"})
    body = leader_worker_sets.leader_worker_set("llm", env.namespace, 2, 2, pod_spec=spread)
    async with leader_worker_sets.running(lab, body):
        leader, worker, other_leader, other_worker = await env.wait_ready(4, "llm")
        await add_nodes("a", "b")
        # Counted in pods, this budget would let both groups go at once.
        before = {"llm": (await env.add_budget("llm", minAvailable=2))["spec"]}
        await env.guard("llm", workload={"kind": "LeaderWorkerSet", "name": "llm"})
        env.history.clear()

        with lab.kubelet.hold_unready(other_worker.name):
            await env.wait_ready(3, "llm")
            await env.request(worker)
            await env.wait_reason(worker.node_name, "MemberDown", "MaxUnavailable")
            assert await env.is_untouched(leader, worker)
            env.history.clear()
            slow_leader = lab.kubelet.hold_unready(leader.name, only_new=True)
        with slow_leader:
            await env.wait_successor(worker)
            await env.wait_successor(leader)  # deleted by the controller, not by the daemon
            await env.wait_ready(3, "llm")
            await env.request(other_leader)
            await env.wait_reason(other_leader.node_name, "OtherZoneOpen", "MaxUnavailable")
            assert await env.is_untouched(other_leader, other_worker)
        assert await (await lab.drain(other_leader.node_name)).wait(60) == 0
        await env.wait_successor(other_worker)
        await env.wait_ready(4, "llm")
        await env.wait_clean(before, "llm")

    group = {pod.name: pod.name[:5] for pod in (leader, worker, other_leader, other_worker)}
    outages = [{group[name] for name in down} for down in env.outages(group)]
    assert max(map(len, outages)) == 1
    assert set().union(*outages) == {"llm-0", "llm-1"}
    events = await env.kube.list_all(resources.EVENTS.path(env.namespace), Json)
    assert not {"Bypassed", "Disrupted"} & {event["reason"] for event in events}


@pytest.mark.parametrize("gate", [False, True], ids=["gate off", "gate on"])
async def test_a_terminating_pod_holds_after_its_replacement_is_ready(env, lab, add_nodes, gate):
    await lab.set_feature_gates(**{"DeploymentReplicaSetTerminatingReplicas": True} if gate else {})
    await add_nodes("a", "b")
    staying, stopping = await env.deployment(replicas=2)
    await add_nodes("a", "b")
    await env.guard("web", workload=WEB)

    async def status_once_replaced():
        path = resources.DEPLOYMENTS.path(env.namespace, "web")
        status = (await env.kube.get(path, Json))["status"]
        is_current = not gate or status.get("terminatingReplicas")
        return status if status.get("readyReplicas") == 2 and is_current else None

    with lab.kubelet.hold_terminating(stopping.name):
        await env.kube.delete(resources.PODS.path(env.namespace, stopping.name))
        await env.wait_ready(2, "web")
        status = await env.until(status_once_replaced, "the Deployment looks whole")
        assert status.get("terminatingReplicas") == (1 if gate else None)
        await env.request(staying)
        report = await env.wait_reason(staying.node_name, "MemberDown")
        assert f"{stopping.name} in zone" in report["message"]
        assert "is terminating" in report["message"]
        assert await env.is_untouched(staying)
    await env.wait_gone(staying)


async def test_the_minimum_comes_from_the_policy_or_else_from_an_autoscaler(env, lab, add_nodes):
    await add_nodes("a", "a")
    (first,) = await env.deployment(replicas=1)
    target = {"apiVersion": "apps/v1", **WEB}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5}
    await lab.apply(
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", env.namespace, spec=spec)
    )
    await env.guard("web", workload={**WEB, "minimum": 3})
    await env.request(first)
    await env.wait_answer(first.name, 429, "BelowMinimum: the policy sets a minimum of 3")
    await env.apply_policy("web", workload=WEB)
    await env.wait_answer(first.name, 429, "HorizontalPodAutoscaler hpa sets a minimum of 2")
    assert await env.is_untouched(first)

    await withdraw_right(env, "horizontalpodautoscalers")
    await env.wait_answer(first.name, 429, "horizontalpodautoscalers")
    assert await env.is_untouched(first)
    await env.apply_policy("web", workload={**WEB, "minimum": 1})
    await env.wait_gone(first)


async def test_a_knative_service_is_guarded_through_its_revisions(env, lab, add_nodes):
    async def deploy(number, spelling):
        """What Knative makes of a Service's template, before its autoscaler has acted."""
        name = f"hello-0000{number}"
        revision = manifest("serving.knative.dev/v1", "Revision", name, env.namespace)
        revision["metadata"]["annotations"] = {f"autoscaling.knative.dev/{spelling}": "2"}
        path = Resource("serving.knative.dev/v1", "revisions").path(env.namespace)
        uid = (await env.kube.create(path, revision))["metadata"]["uid"]
        labels = {"app": name, "serving.knative.dev/service": "hello"}
        body = workloads.deployment(f"{name}-deployment", env.namespace, 1, labels=labels)
        owner = {"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "controller": True}
        body["metadata"] |= {
            "labels": labels,
            "ownerReferences": [{**owner, "name": name, "uid": uid}],
        }
        await lab.apply(body)
        return (await env.wait_ready(1, name))[0]

    await define(lab, "serving.knative.dev/v1", "Revision")
    await add_nodes("a")
    old = await deploy(1, "minScale")
    await env.guard("hello", workload={"kind": "KnativeService", "name": "hello"})
    await env.request(old)
    await env.wait_answer(old.name, 429, "Revision hello-00001 sets a minimum of 2, with 1 ready")

    await add_nodes("a")
    new = await deploy(2, "min-scale")
    await scale(env, "hello-00001-deployment", 0)
    await env.wait_gone(old)
    await env.request(new)
    await env.wait_answer(new.name, 429, "Revision hello-00002 sets a minimum of 2, with 1 ready")

    await withdraw_right(env, "revisions")
    await env.wait_answer(new.name, 429, "get on revisions.serving.knative.dev")
    await add_nodes("a")
    await scale(env, "hello-00002-deployment", 2)
    await env.wait_ready(2, "hello-00002")
    assert await env.is_untouched(new)
    spec = {"kind": "KnativeService", "name": "hello", "minimum": 2}
    await env.apply_policy("hello", workload=spec)
    await env.wait_gone(new)


async def test_two_replicas_on_two_nodes_drain_though_the_surge_pod_has_no_room(
    env, lab, add_nodes
):
    await add_nodes("a", "b")
    first, second = await env.deployment(replicas=2, pod_spec=apart({"app": "web"}))
    await env.add_budget("web", minAvailable=2)
    await env.guard("web", workload=WEB)
    await env.kube.patch(resources.DEPLOYMENTS.path(env.namespace, "web"), NEW_TEMPLATE)

    await env.request(first)
    report = await env.wait_reason(first.node_name, "NoRoom")
    assert report["phase"] == "Blocked"
    for part in ("PDB web", "didn't match pod anti-affinity rules", "Add or uncordon a node"):
        assert part in report["message"]
    assert await env.is_untouched(first, second)

    before = {"web": (await env.add_budget("web", minAvailable=1))["spec"]}
    await env.wait_gone(first)
    await env.request(second)
    await env.wait_answer(second.name, 429, "cannot recover")
    report = await env.wait_reason(second.node_name, "NoRoom")
    assert (report["phase"], "nodes are available" in report["message"]) == ("Blocked", True)
    assert await env.is_untouched(second)

    await env.cordon(first.node_name, False)
    await env.wait_gone(second)
    await env.cordon(second.node_name, False)
    await env.wait_ready(2, "web")
    await env.wait_clean(before, "web")


async def test_a_drain_waits_while_a_rollout_has_the_allowance(env, lab, add_nodes):
    await add_nodes("a", "a", "a")
    pods = await env.stateful_set(storage=None, pod_spec=apart({"app": "db"}))
    await add_nodes("a")
    await env.guard()
    env.history.clear()
    with lab.kubelet.hold_unready("db-2", only_new=True):
        await env.kube.patch(resources.STATEFUL_SETS.path(env.namespace, "db"), NEW_TEMPLATE)
        await env.wait_successor(pods[2])
        await env.request(pods[0])
        await env.wait_answer("db-0", 429, "RollingOut: StatefulSet db is rolling out")
    for pod in pods:
        await env.wait_successor(pod)
    await env.wait_ready(3)
    assert max(map(len, env.outages({pod.name: "a" for pod in pods}))) == 1
