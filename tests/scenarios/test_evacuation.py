"""Emptying nodes before any drainer comes, and what passes no webhook."""

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import zone_of

EMPTYING = "status-taint.cluster-autoscaler.kubernetes.io/nodeevictor-emptying"


async def wait_tainted(env, nodes, wanted=True):
    def is_tainted(name):
        taints = env.lab.view.nodes.get(name).spec.get("taints", ())
        return any(taint["key"] == EMPTYING for taint in taints)

    await env.until(lambda: all(is_tainted(n) is wanted for n in nodes), f"{nodes}: {wanted}")


async def wait_no_room(env, node, text):
    await env.wait_report(
        node, lambda report: report["reason"] == "NoRoom" and text in report["message"], text
    )


async def taint(env, node, key, effect):
    taints = [{"key": key, "effect": effect}] if key else None
    await env.kube.patch(resources.NODES.path(name=node), {"spec": {"taints": taints}})


async def test_an_evacuation_checks_for_room_and_then_empties_zone_by_zone(
    env, lab, nodes, add_nodes
):
    container = {"resources": {"requests": {"cpu": "2"}}}
    pods = await env.stateful_set(storage="local", container=container)
    lab.cleaner.frees_claims = False
    await env.guard(strategy="Rebuild")
    for node in nodes:
        await env.annotate_node(node, "evacuate", "true")
    await wait_tainted(env, nodes)
    assert "data-db-0" in (await env.wait_reason(pods[0].node_name, "ClaimKept"))["message"]

    small = await add_nodes("a", "b", "c", allocatable={"cpu": "1"})
    await env.apply_policy(strategy="Rebuild", deleteClaims=True)
    await wait_no_room(env, nodes[0], "too little cpu")

    # A member that falls before its turn is let back onto its disk.
    await env.delete_pod(pods[1])
    await env.delete_pod(pods[2])
    pods = await env.wait_ready(3)
    assert {pod.node_name for pod in pods} == set(nodes)
    await wait_tainted(env, nodes)
    await wait_no_room(env, nodes[0], "too little cpu")
    assert await env.is_untouched(*pods)
    env.history.clear()

    for node in small:
        await lab.set_allocatable(node, cpu="2")
    for pod in pods:
        await env.wait_gone(pod)
    moved = await env.wait_ready(3)
    assert {pod.node_name for pod in moved} == set(small)
    zones = {pod.name: zone_of(pod) for pod in pods}
    assert max(map(len, env.outages(zones))) == 1
    await env.wait_clean({})
    await wait_tainted(env, nodes)
    for node in nodes:
        await env.annotate_node(node, "evacuate", None)
    await wait_tainted(env, nodes, False)


async def test_a_static_local_volume_needs_a_free_one_to_move_to(env, lab, nodes, add_nodes):
    pods = await env.stateful_set(storage="local")
    (spare,) = await add_nodes(zone_of(pods[0]))
    claim = await env.kube.get(resources.CLAIMS.path(env.namespace, "data-db-0"), Json)
    path = resources.VOLUMES.path(name=claim["spec"]["volumeName"])
    by_hand = {"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": None}}}
    volume = await env.kube.patch(path, by_hand)
    await env.guard(strategy="Rebuild", deleteClaims=True)
    await env.annotate_node(pods[0].node_name, "evacuate", "true")
    await wait_no_room(env, pods[0].node_name, "a free local disk")

    spec = volume["spec"] | {"claimRef": None, "persistentVolumeReclaimPolicy": "Retain"}
    (term,) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"][0]["values"] = [spare]
    await lab.apply(manifest("v1", "PersistentVolume", spare, spec=spec))
    await env.wait_gone(pods[0])


async def test_a_notice_moves_a_member_once_the_policy_opts_in(env, pods):
    node = pods[0].node_name
    await env.guard(markDelay="0")
    await taint(env, node, "node.cluster.x-k8s.io/outdated-revision", "PreferNoSchedule")
    assert (await env.evict("db-1", params={"dryRun": "All"}))[0] == 201
    assert await env.is_untouched(pods[0])
    await env.apply_policy(markDelay="0", startOnNotice=True)
    assert (await env.wait_successor(pods[0])).node_name != node
    await env.wait_clean({})
    await wait_tainted(env, [node])
    path = resources.NODES.path(name=node)
    taints = (await env.kube.get(path, Json))["spec"]["taints"]
    await env.kube.patch(path, {"spec": {"taints": [t for t in taints if t["key"] == EMPTYING]}})
    await wait_tainted(env, [node], False)


async def test_a_no_execute_taint_is_reported_and_opens_its_zone(env, lab, nodes, add_nodes):
    patient = {
        "key": "slow",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 3600,
    }
    pods = await env.stateful_set(
        pod_spec={"tolerations": [patient, {"key": "karpenter.sh/disrupted", "operator": "Exists"}]}
    )
    await add_nodes("a", "b", "c")
    await env.guard()
    warning = await env.wait_event("ToleratesDrainer", "DrainPolicy", "db")
    assert "karpenter.sh/disrupted" in warning["message"]

    await taint(env, pods[0].node_name, "slow", "NoExecute")
    await env.request(pods[1])
    await env.wait_answer("db-1", 429, "slow:NoExecute")  # while db-0 is still Ready
    assert "db-0" in (await env.wait_event("NodeFailing", "Node", pods[0].node_name))["message"]
    with lab.kubelet.hold_unready("db-0"):
        await taint(env, pods[0].node_name, "now", "NoExecute")
        event = await env.wait_event("Bypassed", "DrainPolicy", "db")
        assert event["message"].startswith("NoExecute: db-0")

        async def shows_the_zone():
            return (await env.policy())["status"].get("openZone") == zone_of(pods[0])

        await env.until(shows_the_zone, "the zone of db-0 is shown as open")
        assert await env.is_untouched(pods[1])
    await env.wait_gone(pods[1])
    await env.wait_clean({})
    assert (await env.daemon.metrics())["nodeevictor_bypasses_total"] == 1


async def test_a_reboot_is_known_by_who_asks_until_someone_else_asks_too(env, lab, nodes):
    pods = await env.stateful_set(storage="local")
    node = pods[0].node_name
    await env.guard()
    async with (
        env.connect_as("system:serviceaccount:kube-system:kured") as as_kured,
        env.connect_as("eks:node-manager") as as_eks,
    ):
        # Not db-0: the daemon then looks the node up, and might find the cordon below.
        code, message = await env.evict("db-1", kube=as_eks)
        assert (code, "no mark has been seen" in message) == (429, True)

        async def kured_is_done():
            return (await env.evict("db-0", kube=as_kured))[0] == 404

        await env.cordon(node)
        await env.until(kured_is_done, "kured may reboot the node")
        assert "Maintenance" in (await env.wait_event("Evicted", "Node", node))["message"]
        await env.daemon.kill()
        await env.daemon.start()
        await env.until(kured_is_done, "the restarted daemon knows who asked")
        assert "reboot" not in str(await env.kube.get(resources.NODES.path(name=node), Json))

        assert (await env.evict("db-0", kube=as_eks))[0] == 429
        report = await env.wait_reason(node, "NoSafeStrategy")
        assert (report["drainer"], report["deadlineSource"]) == ("eks", "eks allows 15m")
        assert not await kured_is_done()


async def test_a_taint_with_the_former_key_is_taken_over_or_removed(env, lab, nodes, add_nodes):
    await env.stateful_set(storage=None)
    evacuated, reopened = await add_nodes("a", "b")
    for node in (evacuated, reopened):
        await taint(env, node, "nodeevictor.io/emptying", "NoSchedule")
    await env.annotate_node(evacuated, "evacuate", "true")
    await env.guard()

    def keys(node):
        return [each["key"] for each in lab.view.nodes.get(node).spec.get("taints", ())]

    await env.until(lambda: (keys(evacuated), keys(reopened)) == ([EMPTYING], []), "both are new")
