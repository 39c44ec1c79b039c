"""Anchor pods, disks with no pod over them, and the claims that tie members to nodes."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import SYSTEM

ANCHOR = "nodeevictor.io/anchor"


@pytest.fixture
def storage():
    return "local"


async def wait_anchors(env, *nodes):
    async def found():
        anchors = await env.anchors()
        return [anchors] if sorted(pod.node_name for pod in anchors) == sorted(nodes) else None

    return (await env.until(found, f"the anchors are on {nodes}"))[0]


async def scale(env, replicas):
    path = resources.STATEFUL_SETS.path(env.namespace, "db")
    await env.kube.patch(path, {"spec": {"replicas": replicas}})
    await env.until(lambda: has_pods(env, replicas), f"there are {replicas} pods")


async def has_pods(env, count):
    return len(await env.lab.pods(env.namespace)) == count


async def test_every_local_disk_has_its_anchor_before_the_policy_is_guarded(env, lab, pods):
    await env.guard()
    anchors = await env.anchors()
    assert sorted(each.node_name for each in anchors) == sorted(each.node_name for each in pods)
    assert await has_pods(env, 3)  # so none counts against the database's quota
    assert (await env.evict(anchors[0].name))[0] == 429
    assert await env.is_untouched(*pods, *anchors)  # and that was no request for a restart

    await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    await env.wait_policy_gone()
    await wait_anchors(env)


@pytest.mark.parametrize("storage", ["zonal"])
async def test_a_network_volume_needs_no_anchor(env, pods):
    await env.guard()
    assert await env.is_untouched(*pods)
    assert not await env.anchors()


async def test_two_databases_share_the_anchor_of_a_node_until_both_have_left(env, lab, nodes):
    pods = await env.stateful_set(storage="local")
    await env.stateful_set("other", storage="local")
    await env.guard(strategy="Rebuild")
    await env.guard("other")  # which holds for ever, since it allows no rebuild
    anchor = await env.anchor_on(pods[0].node_name)
    await wait_anchors(env, *nodes)
    await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    await env.wait_policy_gone()
    await env.cordon(anchor.node_name)
    await env.wait_answer(anchor.name, 429, "NoSafeStrategy")
    assert await env.is_untouched(anchor)


async def test_a_policy_whose_pods_cannot_be_listed_keeps_only_its_own_anchors(
    env, lab, nodes, add_nodes, proxy
):
    await env.stateful_set("other", replicas=1, storage="local")
    pods = await env.stateful_set(storage="local")
    await add_nodes("a", "b", "c")
    await env.start_daemon_behind(proxy)
    await env.guard("other")
    await env.guard(strategy="Rebuild")
    kept = await env.anchor_on((await env.pod("other-0")).node_name)
    await env.daemon.kill()
    read = lab.api.read
    lab.api.read = lambda target, params: (
        (403, b"{}") if "app=other" in params.get("labelSelector", "") else read(target, params)
    )
    await env.daemon.start()
    node = next(pod.node_name for pod in pods if pod.node_name != kept.node_name)
    assert await (await lab.drain(node)).wait(300) == 0
    assert await env.is_untouched(kept)


async def test_a_disk_keeps_its_hold_when_its_pod_goes_while_the_daemon_is_down(env, lab, nodes):
    (pod,) = await env.stateful_set(replicas=1, storage="local")
    await env.guard()
    await env.daemon.kill()
    await env.cordon(pod.node_name)
    assert await env.delete(resources.PODS.path(env.namespace, pod.name)) == (200, "")
    await env.wait_gone(pod)
    anchor = await env.anchor_on(pod.node_name)
    assert await (await lab.drain(pod.node_name)).wait(60) == 1
    assert (await env.delete(resources.PODS.path(SYSTEM, anchor.name)))[0] == 500
    await env.daemon.start()
    await env.wait_answer(anchor.name, 429, "NoSafeStrategy")
    assert await env.is_untouched(anchor)


@pytest.mark.parametrize(
    "spec",
    [{"tolerations": [{"operator": "Exists"}]}, {"priority": -11}],
    ids=["taints", "priority"],
)
async def test_a_member_that_a_drainer_would_skip_has_an_anchor(env, lab, nodes, spec):
    pods = await env.stateful_set(pod_spec=spec)
    await env.guard()
    anchor = await env.anchor_on(pods[0].node_name)
    disrupted = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    assert all(each.get("effect") == "NoExecute" for each in anchor.spec["tolerations"])
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        path = resources.NODES.path(name=anchor.node_name)
        await env.kube.patch(path, {"spec": {"taints": [disrupted]}})
        await env.wait_answer(anchor.name, 429, "MemberDown")
        assert await env.is_untouched(pods[0], anchor)


async def test_a_policy_is_not_guarded_while_a_kubelet_refuses_its_anchor(env, lab, pods):
    await env.guard()
    anchor = await env.anchor_on(pods[1].node_name)
    await lab.wait_ready(SYSTEM, 3, ANCHOR)
    refused = {"status": {"phase": "Failed", "reason": "OutOfpods"}}
    await env.kube.patch(resources.PODS.path(SYSTEM, anchor.name, "status"), refused)
    condition = await env.wait_condition("Guarded", "False", reason="AnchorFailed")
    assert anchor.node_name in condition["message"]
    assert "OutOfpods" in (await env.wait_event("AnchorFailed", "DrainPolicy", "db"))["message"]
    await env.wait_gone(anchor, timeout=90)
    await env.wait_condition("Guarded", "True")


async def test_a_forced_anchor_is_replaced_unless_its_node_is_being_deleted(env, pods):
    node = pods[0].node_name
    await env.guard()
    await env.cordon(node)
    first = await env.anchor_on(node)
    await env.delete_pod(first)
    second = await env.wait_successor(first)
    await env.lab.wait_ready(first.namespace, 3)

    path = resources.NODES.path(name=node)
    await env.kube.patch(path, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    await env.kube.delete(path)
    await env.delete_pod(second)
    assert "past the gate" in (await env.wait_condition("Guarded", "False"))["message"]
    assert await env.is_untouched(*pods)
    assert node not in [anchor.node_name for anchor in await env.anchors()]


async def test_an_anchor_that_an_earlier_release_left_stays_for_its_drain(env, lab, pods):
    node = pods[0].node_name
    await env.apply_policy()
    uid = (await env.policy())["metadata"]["uid"]
    owner = {"apiVersion": "nodeevictor.io/v1alpha1", "kind": "DrainPolicy", "name": "db"}
    spec = {"nodeName": node, "containers": [{"name": "anchor", "image": "busybox:1.37"}]}
    old = manifest("v1", "Pod", "db-nodeevictor-anchor-0123456789", env.namespace, spec=spec)
    old["metadata"]["labels"] = {ANCHOR: uid}
    old["metadata"]["ownerReferences"] = [owner | {"uid": uid, "controller": True}]
    await env.kube.create(resources.PODS.path(env.namespace), old)
    old = await env.pod(old["metadata"]["name"])
    await env.cordon(node)
    await env.guard()
    await env.wait_answer(old.name, 429, "NoSafeStrategy")
    assert await env.is_untouched(old)
    await env.cordon(node, False)
    await env.wait_gone(old)
    await env.anchor_on(node)


async def test_a_database_that_was_scaled_to_zero_keeps_its_disks(env, lab, pods):
    await env.guard(strategy="Rebuild")
    await scale(env, 0)
    anchors = await wait_anchors(env, *(pod.node_name for pod in pods))
    # A drainer whose mark we do not know may have listed the pod earlier.
    assert (await env.evict("db-0"))[0] == 429
    await env.cordon(anchors[0].node_name)
    await env.wait_answer(anchors[0].name, 429, "LastCopy")
    assert await env.delete(resources.CLAIMS.path(env.namespace, "data-db-2")) == (200, "")
    await wait_anchors(env, pods[0].node_name, pods[1].node_name)

    await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    await env.wait_answer(anchors[0].name, 429, "PolicyDeleted")
    await env.cordon(anchors[0].node_name, False)
    await env.wait_policy_gone()


async def test_under_a_budget_gate_a_pdb_holds_the_anchor_and_the_report_has_the_caveats(
    env, lab, pods
):
    node = pods[0].node_name
    await env.add_budget(maxUnavailable=1)
    await env.guard(gate="Budget", strategy="Rebuild")
    anchor = next(
        each for each in await lab.wait_ready(SYSTEM, 3, ANCHOR) if each.node_name == node
    )
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.cordon(node)
        report = await env.wait_reason(node, "MemberDown")
        assert "autoscalers never start" in report["note"]
        await env.delete_pod(pods[0])
        drain = await lab.drain(node)
        await env.until(lambda: "disruption budget" in drain.stderr, "kubectl meets the PDB")
        assert await env.is_untouched(anchor)
    assert await drain.wait(60) == 0

    await env.apply_policy(gate="Webhook", strategy="Rebuild")

    async def has_no_budget():
        return not await env.kube.list_all(resources.BUDGETS.path(SYSTEM), Json)

    await env.until(has_no_budget, "the anchors' PDB has gone")


async def test_a_stranded_claim_is_named_and_deleted_only_on_request(env, lab, pods):
    async def claim():
        found = await env.kube.find(resources.CLAIMS.path(env.namespace, "data-db-0"), Json)
        return found and found["metadata"]["uid"]

    lab.cleaner.frees_claims = False
    await env.guard(strategy="Rebuild")
    before = await claim()
    await lab.destroy_node(pods[0].node_name)
    assert "NodeLost" in (await env.wait_event("Bypassed", "DrainPolicy", "db"))["message"]
    assert "data-db-0" in (await env.wait_event("StrandedClaim", "DrainPolicy", "db"))["message"]
    await env.wait_condition("Healthy", "False", reason="StrandedClaim")
    assert (await env.policy())["status"]["openZone"] == pods[0].node_name.split("-")[1]
    await env.request(pods[1])
    assert "data-db-0" in await env.wait_answer("db-1", 429, "StrandedClaim")
    await env.cordon(pods[1].node_name, False)

    with lab.kubelet.hold_unready("db-2"):
        await env.wait_ready(1)
        await env.apply_policy(strategy="Rebuild", deleteClaims=True)
        await env.request(pods[1])
        await env.wait_answer("db-1", 429, "once enough other copies are proven")
        await env.wait_reason(pods[1].node_name, "StrandedClaim")
        await env.cordon(pods[1].node_name, False)
        await env.wait_reason(pods[1].node_name, "Withdrawn")
        assert await claim() == before
    await env.wait_ready(3)
    assert await claim() != before
    await env.wait_event("ClaimDeleted", "DrainPolicy", "db")
