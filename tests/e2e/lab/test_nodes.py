"""What tests can do to a node."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NODES, PODS
from nodeevictor.lab import workloads
from nodeevictor.lab.objects import Object, manifest


async def test_a_reboot_keeps_pods_and_disks_and_delays_deletions(lab, namespace, add_nodes):
    [node] = await add_nodes("a")
    await lab.apply(workloads.stateful_set("db", namespace, 2, storage_class="local"))
    kept, deleted = await lab.wait_ready(namespace, 2)
    file = lab.volumes.folder_of_claim(namespace, "data-db-0") / "rows"
    file.write_text("42")
    before = await lab.kube.get(NODES.path(name=node), Object)

    await lab.shut_down_node(node)
    await lab.kube.delete(PODS.path(namespace, deleted.name))
    await lab.wait_ready(namespace, 0)
    assert not (await lab.kube.get(NODES.path(name=node), Object)).is_ready
    assert (await lab.pod(namespace, deleted.name)).uid == deleted.uid

    await lab.boot_node(node)
    same, successor = await lab.wait_ready(namespace, 2)
    assert (same.uid, same.status["containerStatuses"][0]["restartCount"]) == (kept.uid, 1)
    assert successor.uid != deleted.uid
    assert file.read_text() == "42"
    after = await lab.kube.get(NODES.path(name=node), Object)
    assert after.is_ready
    assert after.status["nodeInfo"]["bootID"] != before.status["nodeInfo"]["bootID"]


async def test_a_full_node_takes_only_a_pod_that_names_it(lab, namespace, add_nodes):
    [node] = await add_nodes("a", allocatable={"cpu": "1"})
    large = {"resources": {"requests": {"cpu": "2"}}}
    await lab.apply(workloads.stateful_set("db", namespace, 1, container=large))
    anchor = {"name": "anchor", "image": "busybox:1.37", "command": ["sleep", "2147483647"]}
    spec = {"nodeName": node, "containers": [anchor]}
    await lab.apply(manifest("v1", "Pod", "anchor", namespace, spec=spec))

    async def is_refused():
        pod = await lab.kube.find(PODS.path(namespace, "db-0"), Json)
        return "Insufficient cpu" in str(pod)

    await lab.until(is_refused, "the scheduler finds no room")
    assert [pod.name for pod in await lab.wait_ready(namespace, 1)] == ["anchor"]
    await lab.set_allocatable(node, cpu="2")
    await lab.wait_ready(namespace, 2)
