"""Workloads under the real daemon, scheduler and controllers."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource
from nodeevictor.lab import workloads
from nodeevictor.lab.objects import HOSTNAME_LABEL, manifest
from tests.support import leader_worker_sets
from tests.support.definitions import define

WEB = {"kind": "Deployment", "name": "web"}
ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
NEW_TEMPLATE = {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}}


def apart(labels):
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": labels}}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"affinity": {"podAntiAffinity": required}, "topologySpreadConstraints": []}


async def scale(scene, name, replicas):
    path = resources.DEPLOYMENTS.path(scene.namespace, name)
    await scene.kube.patch(path, {"spec": {"replicas": replicas}})


async def wait_no_moves(scene, name):
    async def has_none():
        return not (await scene.state(name)).get("progress", {}).get("moves")

    await scene.until(has_none, f"{name} has no move under way")


async def withdraw_right(scene, resource):
    """Makes the role what the first release had. The next scene applies the chart's again."""
    path = ROLES.path(name="nodeevictor-guard")
    rules = (await scene.kube.get(path, Json))["rules"]
    kept = [rule for rule in rules if resource not in rule["resources"]]
    assert len(kept) == len(rules) - 1
    await scene.kube.patch(path, {"rules": kept})


async def test_crash_loops_in_two_zones_leave_and_the_ready_replica_stays(
    scene, lab, nodes, add_nodes
):
    *looping, sound = await scene.stateful_set()
    await add_nodes("a", "b", "c")
    before = {"db": (await scene.add_budget(minAvailable=2))["spec"]}
    await scene.guard(workload={"kind": "StatefulSet", "name": "db", "brokenAfter": "2s"})
    with lab.kubelet.hold_unready(lambda pod: pod.name != sound.name):
        await lab.kubelet.kill(scene.namespace, looping[0].name)
        await scene.wait_ready(1)
        for pod in (sound, *looping):
            await scene.request(pod)
        for pod in looping:
            assert (await scene.wait_successor(pod)).node_name not in nodes
        await wait_no_moves(scene, "db")
        await scene.wait_answer(sound.name, 429, "MemberDown")
        assert await scene.is_untouched(sound)
    await scene.wait_gone(sound)
    await scene.wait_clean(before)


async def test_pods_that_turn_unready_when_a_peer_leaves_wait_for_its_replacement(
    scene, lab, add_nodes
):
    await add_nodes("a", "a", "a")
    first, *others = await scene.stateful_set(pod_spec=apart({"app": "db"}))
    await add_nodes("a", "a")
    await scene.guard(workload={"kind": "StatefulSet", "name": "db", "brokenAfter": "0"})
    with lab.kubelet.hold_unready(first.name, only_new=True):
        await scene.request(first)
        await scene.wait_successor(first)
        with lab.kubelet.hold_unready(lambda pod: pod.name != first.name):
            await scene.wait_ready(0)
            await scene.request(others[0])
            await scene.wait_answer(others[0].name, 429, "one at a time, and db-0 is not Ready")
            assert await scene.is_untouched(*others)
    await scene.wait_gone(others[0])


async def test_a_leader_worker_set_is_drained_group_by_group(scene, lab, add_nodes):
    await add_nodes("a", "a", "b", "b")
    spread = apart({"app": "llm"})
    body = leader_worker_sets.leader_worker_set("llm", scene.namespace, 2, 2, pod_spec=spread)
    async with leader_worker_sets.running(lab, body):
        leader, worker, other_leader, other_worker = await scene.wait_ready(4, "llm")
        await add_nodes("a", "b")
        # Counted in pods, this budget would let both groups go at once.
        before = {"llm": (await scene.add_budget("llm", minAvailable=2))["spec"]}
        await scene.guard("llm", workload={"kind": "LeaderWorkerSet", "name": "llm"})
        scene.history.clear()

        with lab.kubelet.hold_unready(other_worker.name):
            await scene.wait_ready(3, "llm")
            await scene.request(worker)
            await scene.wait_reason(worker.node_name, "MemberDown", "MaxUnavailable")
            assert await scene.is_untouched(leader, worker)
            scene.history.clear()
            slow_leader = lab.kubelet.hold_unready(leader.name, only_new=True)
        with slow_leader:
            await scene.wait_successor(worker)
            await scene.wait_successor(leader)  # deleted by the controller, not by the daemon
            await scene.wait_ready(3, "llm")
            await scene.request(other_leader)
            await scene.wait_reason(other_leader.node_name, "OtherZoneOpen", "MaxUnavailable")
            assert await scene.is_untouched(other_leader, other_worker)
        assert await (await lab.drain(other_leader.node_name)).wait(60) == 0
        await scene.wait_successor(other_worker)
        await scene.wait_ready(4, "llm")
        await scene.wait_clean(before, "llm")

    group = {pod.name: pod.name[:5] for pod in (leader, worker, other_leader, other_worker)}
    outages = [{group[name] for name in down} for down in scene.outages(group)]
    assert max(map(len, outages)) == 1
    assert set().union(*outages) == {"llm-0", "llm-1"}
    events = await scene.kube.list_all(resources.EVENTS.path(scene.namespace), Json)
    assert not {"Bypassed", "Disrupted"} & {event["reason"] for event in events}


@pytest.mark.parametrize("gate", [False, True], ids=["gate off", "gate on"])
async def test_a_terminating_pod_holds_after_its_replacement_is_ready(scene, lab, add_nodes, gate):
    await lab.set_feature_gates(**{"DeploymentReplicaSetTerminatingReplicas": True} if gate else {})
    await add_nodes("a", "b")
    staying, stopping = await scene.deployment(replicas=2)
    await add_nodes("a", "b")
    await scene.guard("web", workload=WEB)

    async def status_once_replaced():
        path = resources.DEPLOYMENTS.path(scene.namespace, "web")
        status = (await scene.kube.get(path, Json))["status"]
        is_current = not gate or status.get("terminatingReplicas")
        return status if status.get("readyReplicas") == 2 and is_current else None

    with lab.kubelet.hold_terminating(stopping.name):
        await scene.kube.delete(resources.PODS.path(scene.namespace, stopping.name))
        await scene.wait_ready(2, "web")
        status = await scene.until(status_once_replaced, "the Deployment looks whole")
        assert status.get("terminatingReplicas") == (1 if gate else None)
        await scene.request(staying)
        report = await scene.wait_reason(staying.node_name, "MemberDown")
        assert f"{stopping.name} in zone" in report["message"]
        assert "is terminating" in report["message"]
        assert await scene.is_untouched(staying)
    await scene.wait_gone(staying)


async def test_the_minimum_comes_from_the_policy_or_else_from_an_autoscaler(scene, lab, add_nodes):
    await add_nodes("a", "a")
    (first,) = await scene.deployment(replicas=1)
    target = {"apiVersion": "apps/v1", **WEB}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5}
    await lab.apply(
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", scene.namespace, spec=spec)
    )
    await scene.guard("web", workload={**WEB, "minimum": 3})
    await scene.request(first)
    await scene.wait_answer(first.name, 429, "BelowMinimum: the policy sets a minimum of 3")
    await scene.apply_policy("web", workload=WEB)
    await scene.wait_answer(first.name, 429, "HorizontalPodAutoscaler hpa sets a minimum of 2")
    assert await scene.is_untouched(first)

    await withdraw_right(scene, "horizontalpodautoscalers")
    await scene.wait_gone(first)
    assert scene.daemon.log.count("list horizontalpodautoscalers.autoscaling") == 1


async def test_a_knative_service_is_guarded_through_its_revisions(scene, lab, add_nodes):
    async def deploy(number, spelling):
        """What Knative makes of a Service's template, before its autoscaler has acted."""
        name = f"hello-0000{number}"
        revision = manifest("serving.knative.dev/v1", "Revision", name, scene.namespace)
        revision["metadata"]["annotations"] = {f"autoscaling.knative.dev/{spelling}": "2"}
        path = Resource("serving.knative.dev/v1", "revisions").path(scene.namespace)
        uid = (await scene.kube.create(path, revision))["metadata"]["uid"]
        labels = {"app": name, "serving.knative.dev/service": "hello"}
        body = workloads.deployment(f"{name}-deployment", scene.namespace, 1, labels=labels)
        owner = {"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "controller": True}
        body["metadata"] |= {
            "labels": labels,
            "ownerReferences": [{**owner, "name": name, "uid": uid}],
        }
        await lab.apply(body)
        return (await scene.wait_ready(1, name))[0]

    await define(lab, "serving.knative.dev/v1", "Revision")
    await add_nodes("a")
    old = await deploy(1, "minScale")
    await scene.guard("hello", workload={"kind": "KnativeService", "name": "hello"})
    await scene.request(old)
    await scene.wait_answer(old.name, 429, "Revision hello-00001 sets a minimum of 2, with 1 ready")

    await add_nodes("a")
    new = await deploy(2, "min-scale")
    await scale(scene, "hello-00001-deployment", 0)
    await scene.wait_gone(old)
    await scene.request(new)
    await scene.wait_answer(new.name, 429, "Revision hello-00002 sets a minimum of 2, with 1 ready")

    await withdraw_right(scene, "revisions")
    await scene.wait_answer(new.name, 429, "get on revisions.serving.knative.dev")
    await add_nodes("a")
    await scale(scene, "hello-00002-deployment", 2)
    await scene.wait_ready(2, "hello-00002")
    assert await scene.is_untouched(new)
    spec = {"kind": "KnativeService", "name": "hello", "minimum": 2}
    await scene.apply_policy("hello", workload=spec)
    await scene.wait_gone(new)


async def test_two_replicas_on_two_nodes_drain_though_the_surge_pod_has_no_room(
    scene, lab, add_nodes
):
    await add_nodes("a", "b")
    first, second = await scene.deployment(replicas=2, pod_spec=apart({"app": "web"}))
    await scene.add_budget("web", minAvailable=2)
    await scene.guard("web", workload=WEB)
    await scene.kube.patch(resources.DEPLOYMENTS.path(scene.namespace, "web"), NEW_TEMPLATE)

    await scene.request(first)
    report = await scene.wait_reason(first.node_name, "NoRoom")
    assert report["phase"] == "Blocked"
    for part in ("PDB web", "didn't match pod anti-affinity rules", "Add or uncordon a node"):
        assert part in report["message"]
    assert await scene.is_untouched(first, second)

    before = {"web": (await scene.add_budget("web", minAvailable=1))["spec"]}
    await scene.wait_gone(first)
    await scene.request(second)
    await scene.wait_answer(second.name, 429, "stays open")
    report = await scene.wait_reason(second.node_name, "NoRoom")
    assert (report["phase"], "nodes are available" in report["message"]) == ("Blocked", True)
    assert await scene.is_untouched(second)

    await scene.cordon(first.node_name, False)
    await scene.wait_gone(second)
    await scene.cordon(second.node_name, False)
    await scene.wait_ready(2, "web")
    await scene.wait_clean(before, "web")


async def test_a_drain_waits_while_a_rollout_has_the_allowance(scene, lab, add_nodes):
    await add_nodes("a", "a", "a")
    pods = await scene.stateful_set(storage=None, pod_spec=apart({"app": "db"}))
    await add_nodes("a")
    await scene.guard()
    scene.history.clear()
    with lab.kubelet.hold_unready("db-2", only_new=True):
        await scene.kube.patch(resources.STATEFUL_SETS.path(scene.namespace, "db"), NEW_TEMPLATE)
        await scene.wait_successor(pods[2])
        await scene.request(pods[0])
        await scene.wait_answer("db-0", 429, "RollingOut: StatefulSet db is rolling out")
    for pod in pods:
        await scene.wait_successor(pod)
    await scene.wait_ready(3)
    assert max(map(len, scene.outages({pod.name: "a" for pod in pods}))) == 1
