"""Volumes, and the clean-up after a node is destroyed."""

from nodeevictor.kube.resources import CLAIMS, VOLUMES
from nodeevictor.lab import workloads
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import HOSTNAME_LABEL, ZONE_LABEL, Object

RECORDER = {
    "image": images.HOST,
    "command": ["sh", "-c", "echo $(NODE) >> data/nodes; touch started; exec sleep 600"],
    "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    "readinessProbe": {"exec": {"command": ["test", "-e", "started"]}, "periodSeconds": 1},
}


async def start(lab, namespace, storage_class):
    await lab.apply(
        workloads.stateful_set("db", namespace, 1, storage_class=storage_class, container=RECORDER)
    )
    await lab.wait_ready(namespace, 1)
    return await volume_of(lab, namespace)


async def volume_of(lab, namespace):
    claim = await lab.kube.get(CLAIMS.path(namespace, "data-db-0"), Object)
    return await lab.kube.get(VOLUMES.path(name=claim.spec["volumeName"]), Object)


def affinity(volume):
    [term] = volume.spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return {rule["key"]: rule["values"] for rule in term["matchExpressions"]}


async def history_once_on(lab, namespace, node):
    async def has_moved():
        pod = await lab.pod(namespace, "db-0")
        return pod and pod.node_name == node and pod.is_ready

    await lab.until(has_moved, f"db-0 is Ready on {node}")
    return (lab.volumes.folder_of_claim(namespace, "data-db-0") / "nodes").read_text().split()


async def test_a_zonal_volume_follows_its_pod_within_the_zone(lab, namespace, add_nodes):
    [old] = await add_nodes("a")
    volume = await start(lab, namespace, "zonal")
    assert "csi" in volume.spec
    assert affinity(volume) == {ZONE_LABEL: ["a"]}
    _, new = await add_nodes("b", "a")
    await lab.destroy_node(old)
    assert await history_once_on(lab, namespace, new) == [old, new]


async def test_a_local_volume_strands_its_pod_until_the_node_is_gone(lab, namespace, add_nodes):
    [old] = await add_nodes("a")
    volume = await start(lab, namespace, "local")
    folder = lab.volumes.folder_of_claim(namespace, "data-db-0")
    assert "local" in volume.spec
    assert affinity(volume) == {HOSTNAME_LABEL: [old]}
    [new] = await add_nodes("a")

    drain = await lab.drain(old)
    assert await drain.wait(60) == 0
    assert "drained" in drain.output

    async def is_stranded():
        pod = await lab.pod(namespace, "db-0")
        return pod and pod.condition("PodScheduled").get("reason") == "Unschedulable"

    await lab.until(is_stranded, "db-0 cannot be scheduled")
    assert (folder / "nodes").exists()

    await lab.destroy_node(old)
    assert not folder.exists()
    assert await history_once_on(lab, namespace, new) == [new]
    assert affinity(await volume_of(lab, namespace)) == {HOSTNAME_LABEL: [new]}
    await lab.until(lambda: not lab.view.volumes.get(volume.name), "the old volume is deleted")


async def test_a_lost_node_frees_the_claim_of_a_running_pod(lab, namespace, add_nodes):
    [old] = await add_nodes("a")
    await start(lab, namespace, "local")
    [new] = await add_nodes("a")
    await lab.destroy_node(old)
    assert await history_once_on(lab, namespace, new) == [new]
