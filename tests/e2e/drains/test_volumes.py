"""Volumes and claims on a real API server, where the daemon has only the chart's rights."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource
from nodeevictor.lab.objects import manifest
from tests.support.user import User

ROLE = Resource("rbac.authorization.k8s.io/v1", "clusterroles").path(name="nodeevictor")


async def test_the_claim_of_a_released_disk_goes_with_its_node_as_plan_foresees(
    env, lab, nodes, add_nodes
):
    first, second, _ = await env.stateful_set(storage="local")
    lab.cleaner.frees_claims = False
    await add_nodes("a", "b", "c")
    await env.guard(strategy="Rebuild")
    viewer = await User.with_role(lab, "viewer")
    plan = await viewer.data("plan", first.node_name, second.node_name, code=None)
    assert "StrandedClaim" not in str(plan)
    assert not plan["blockers"]

    assert await (await lab.drain(first.node_name)).wait(60) == 0
    await lab.destroy_node(first.node_name)
    assert "data-db-0" in (await env.wait_event("ClaimDeleted", "DrainPolicy", "db"))["message"]
    await env.wait_ready(3)
    await env.request(second)
    await env.wait_gone(second)


async def test_the_only_copy_on_aks_nvme_is_held_and_a_missing_right_holds_too(env, lab, nodes):
    spec = {
        "csi": {"driver": "localdisk.csi.acstor.io", "volumeHandle": "nvme"},
        "storageClassName": "nvme",
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
    }
    await lab.apply(manifest("v1", "PersistentVolume", "nvme", spec=spec))
    (pod,) = await env.stateful_set(replicas=1, storage="nvme")
    await env.guard()
    await env.request(pod)
    await env.wait_answer(pod.name, 429, "localdisk.csi.acstor.io uses the node's own disks")
    operator = await User.with_role(lab, "operator")
    findings = (await operator.data("doctor", "-n", env.namespace, code=None))["findings"]
    (said,) = (each["message"] for each in findings if each["check"] == "volumes")
    assert "The volume data holds data" in said
    assert "It dies with its node: localdisk.csi.acstor.io uses" in said

    # As after an upgrade of the image alone.
    await env.daemon.stop()
    rules = (await env.kube.get(ROLE, Json))["rules"]
    older = [each for each in rules if each["apiGroups"] != ["storage.k8s.io"]]
    await env.kube.patch(ROLE, {"rules": older})
    await env.daemon.start(wait=False)
    assert "storageclasses" in await env.wait_answer(pod.name, 429, "apply this release's roles")
    assert await env.is_untouched(pod)
