"""What tests can do to the control plane."""

import pytest

from nodeevictor.kube.client import Json, connect
from nodeevictor.kube.errors import ApiError, ExpiredError
from nodeevictor.kube.resources import CONFIG_MAPS, DEPLOYMENTS, EVENTS, NODES, SELF_REVIEWS
from nodeevictor.lab import workloads
from nodeevictor.lab.errors import LabError
from tests.support.scope import scope


async def test_a_service_account_is_known_and_has_no_rights(lab, namespace):
    async with connect(await lab.kubeconfig_of(namespace, "default")) as kube:
        user = (await kube.create(SELF_REVIEWS.path(), {}))["status"]["userInfo"]["username"]
        assert user == f"system:serviceaccount:{namespace}:default"
        with pytest.raises(ApiError, match="403"):
            await kube.list_all(NODES.path(), Json)


async def test_compaction_expires_old_versions_and_pods_run_after_a_restart(lab, namespace, nodes):
    path = CONFIG_MAPS.path(namespace)
    version = (await lab.kube.get(path, Json))["metadata"]["resourceVersion"]
    await lab.compact_etcd()
    await lab.restart_api_server()
    exact = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
    with pytest.raises(ExpiredError):
        await lab.kube.call("GET", path, params=exact)
    await lab.apply(workloads.deployment("web", namespace, 2))
    assert len(await lab.wait_ready(namespace, 2)) == 2


async def test_a_scope_removes_what_was_added_inside_it_alone(lab, namespace, nodes):
    async with scope(lab):
        await lab.add_node(f"{namespace}-extra", "d")
        await lab.apply(workloads.stateful_set("db", namespace, 4, storage_class="local"))
        await lab.wait_ready(namespace, 4)
        about = {"apiVersion": "v1", "kind": "Node", "name": f"{namespace}-extra"}
        event = {"metadata": {"name": "about-a-node"}, "involvedObject": about}
        await lab.kube.create(EVENTS.path("default"), event)
    left = await lab.kubectl("get", "nodes,pods,pvc,pv", "--all-namespaces", "--output=name")
    assert left.stdout.split() == [f"node/{name}" for name in nodes]
    assert await lab.kube.find(EVENTS.path("default", "about-a-node"), Json) is None


async def test_failures_say_what_failed(lab):
    with pytest.raises(LabError, match=r"kubectl get node nowhere: .*not found"):
        await lab.kubectl("get", "node", "nowhere")
    with pytest.raises(LabError, match=r"waited 0\.2 s for: pigs fly"):
        await lab.until(lambda: False, "pigs fly", 0.2)


async def test_a_kubeconfig_can_have_any_user_name(lab):
    async with connect(lab.kubeconfig_of_user("eks:node-manager")) as kube:
        user = (await kube.create(SELF_REVIEWS.path(), {}))["status"]["userInfo"]
    assert user["username"] == "eks:node-manager"


async def test_a_feature_gate_lasts_for_its_scope(lab, namespace, nodes):
    async def status_of_new(name):
        async def settled():
            status = (await lab.kube.get(DEPLOYMENTS.path(namespace, name), Json))["status"]
            return status if status.get("readyReplicas") else None

        await lab.apply(workloads.deployment(name, namespace, 1))
        return await lab.until(settled, f"{name} is Ready")

    async with scope(lab):
        await lab.set_feature_gates(DeploymentReplicaSetTerminatingReplicas=True)
        assert (await status_of_new("on"))["terminatingReplicas"] == 0
    assert "terminatingReplicas" not in await status_of_new("off")
