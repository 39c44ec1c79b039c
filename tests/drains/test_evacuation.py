"""Emptying nodes before any drainer comes, and what passes no webhook."""

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json, connect
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import zone_of

EMPTYING = "nodeevictor.io/emptying"


async def wait_tainted(scene, nodes, wanted=True):
    def is_tainted(name):
        taints = scene.lab.view.nodes.get(name).spec.get("taints", ())
        return any(taint["key"] == EMPTYING for taint in taints)

    await scene.until(lambda: all(is_tainted(n) is wanted for n in nodes), f"{nodes}: {wanted}")


async def wait_no_room(scene, node, text):
    await scene.wait_report(
        node, lambda report: report["reason"] == "NoRoom" and text in report["message"], text
    )


async def taint(scene, node, key, effect):
    taints = [{"key": key, "effect": effect}] if key else None
    await scene.kube.patch(resources.NODES.path(name=node), {"spec": {"taints": taints}})


async def test_an_evacuation_checks_for_room_and_then_empties_zone_by_zone(
    scene, lab, nodes, add_nodes
):
    container = {"resources": {"requests": {"cpu": "2"}}}
    pods = await scene.stateful_set(storage="local", container=container)
    lab.cleaner.frees_claims = False
    await scene.guard(strategy="Rebuild")
    for node in nodes:
        await scene.annotate_node(node, "evacuate", "true")
    await wait_tainted(scene, nodes)
    assert "data-db-0" in (await scene.wait_reason(pods[0].node_name, "ClaimKept"))["message"]

    small = await add_nodes("a", "b", "c", allocatable={"cpu": "1"})
    await scene.apply_policy(strategy="Rebuild", deleteClaims=True)
    await wait_no_room(scene, nodes[0], "too little cpu")

    # A member that falls before its turn is let back onto its disk.
    await scene.delete_pod(pods[1])
    await scene.delete_pod(pods[2])
    pods = await scene.wait_ready(3)
    assert {pod.node_name for pod in pods} == set(nodes)
    await wait_tainted(scene, nodes)
    await wait_no_room(scene, nodes[0], "too little cpu")
    assert await scene.is_untouched(*pods)
    scene.history.clear()

    for node in small:
        await lab.set_allocatable(node, cpu="2")
    for pod in pods:
        await scene.wait_gone(pod)
    moved = await scene.wait_ready(3)
    assert {pod.node_name for pod in moved} == set(small)
    zones = {pod.name: zone_of(pod) for pod in pods}
    assert max(map(len, scene.outages(zones))) == 1
    await scene.wait_clean({})
    await wait_tainted(scene, nodes)
    for node in nodes:
        await scene.annotate_node(node, "evacuate", None)
    await wait_tainted(scene, nodes, False)


async def test_a_static_local_volume_needs_a_free_one_to_move_to(scene, lab, nodes, add_nodes):
    pods = await scene.stateful_set(storage="local")
    (spare,) = await add_nodes(zone_of(pods[0]))
    claim = await scene.kube.get(resources.CLAIMS.path(scene.namespace, "data-db-0"), Json)
    path = resources.VOLUMES.path(name=claim["spec"]["volumeName"])
    by_hand = {"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": None}}}
    volume = await scene.kube.patch(path, by_hand)
    await scene.guard(strategy="Rebuild", deleteClaims=True)
    await scene.annotate_node(pods[0].node_name, "evacuate", "true")
    await wait_no_room(scene, pods[0].node_name, "a free local disk")

    spec = volume["spec"] | {"claimRef": None, "persistentVolumeReclaimPolicy": "Retain"}
    (term,) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"][0]["values"] = [spare]
    await lab.apply(manifest("v1", "PersistentVolume", spare, spec=spec))
    await scene.wait_gone(pods[0])


async def test_a_notice_moves_a_member_once_the_policy_opts_in(scene, pods):
    node = pods[0].node_name
    await scene.guard(markDelay="0")
    await taint(scene, node, "node.cluster.x-k8s.io/outdated-revision", "PreferNoSchedule")
    assert (await scene.evict("db-1", params={"dryRun": "All"}))[0] == 201
    assert await scene.is_untouched(pods[0])
    await scene.apply_policy(markDelay="0", startOnNotice=True)
    assert (await scene.wait_successor(pods[0])).node_name != node
    await scene.wait_clean({})
    await wait_tainted(scene, [node])
    path = resources.NODES.path(name=node)
    taints = (await scene.kube.get(path, Json))["spec"]["taints"]
    await scene.kube.patch(path, {"spec": {"taints": [t for t in taints if t["key"] == EMPTYING]}})
    await wait_tainted(scene, [node], False)


async def test_a_no_execute_taint_is_reported_and_opens_its_zone(scene, lab, nodes, add_nodes):
    patient = {
        "key": "slow",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 3600,
    }
    pods = await scene.stateful_set(
        pod_spec={"tolerations": [patient, {"key": "karpenter.sh/disrupted", "operator": "Exists"}]}
    )
    await add_nodes("a", "b", "c")
    await scene.guard()
    warning = await scene.wait_event("ToleratesDrainer", "DrainPolicy", "db")
    assert "karpenter.sh/disrupted" in warning["message"]

    await taint(scene, pods[0].node_name, "slow", "NoExecute")
    await scene.request(pods[1])
    await scene.wait_answer("db-1", 429, "slow:NoExecute")  # while db-0 is still Ready
    assert "db-0" in (await scene.wait_event("NodeFailing", "Node", pods[0].node_name))["message"]
    with lab.kubelet.hold_unready("db-0"):
        await taint(scene, pods[0].node_name, "now", "NoExecute")
        event = await scene.wait_event("Bypassed", "DrainPolicy", "db")
        assert event["message"].startswith("NoExecute: db-0")

        async def shows_the_zone():
            return (await scene.policy())["status"].get("openZone") == zone_of(pods[0])

        await scene.until(shows_the_zone, "the zone of db-0 is shown as open")
        assert await scene.is_untouched(pods[1])
    await scene.wait_gone(pods[1])
    await scene.wait_clean({})
    assert (await scene.daemon.metrics())["nodeevictor_bypasses_total"] == 1


async def test_a_reboot_is_known_by_who_asks_until_someone_else_asks_too(scene, lab, nodes):
    pods = await scene.stateful_set(storage="local")
    node = pods[0].node_name
    await scene.guard()
    kured, eks = map(
        lab.kubeconfig_of_user, ("system:serviceaccount:kube-system:kured", "eks:node-manager")
    )
    async with connect(kured) as as_kured, connect(eks) as as_eks:
        # Not db-0: the daemon then looks the node up, and might find the cordon below.
        code, message = await scene.evict("db-1", kube=as_eks)
        assert (code, "no mark has been seen" in message) == (429, True)

        async def kured_is_done():
            return (await scene.evict("db-0", kube=as_kured))[0] == 404

        await scene.cordon(node)
        await scene.until(kured_is_done, "kured may reboot the node")
        assert "Maintenance" in (await scene.wait_event("Evicted", "Node", node))["message"]
        await scene.daemon.kill()
        await scene.daemon.start()
        await scene.until(kured_is_done, "the restarted daemon knows who asked")
        assert "reboot" not in str(await scene.kube.get(resources.NODES.path(name=node), Json))

        assert (await scene.evict("db-0", kube=as_eks))[0] == 429
        report = await scene.wait_reason(node, "NoSafeStrategy")
        assert (report["drainer"], report["deadlineSource"]) == ("eks", "eks allows 15m")
        assert not await kured_is_done()
