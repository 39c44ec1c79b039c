"""Disks with no pod over them, and the claims that tie members to nodes."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json

ANCHOR = "nodeevictor.io/anchor"


@pytest.fixture
def storage():
    return "local"


async def wait_anchors(env, *nodes):
    async def found():
        anchors = await env.lab.pods(env.namespace, ANCHOR)
        return [anchors] if sorted(pod.node_name for pod in anchors) == sorted(nodes) else None

    return (await env.until(found, f"the anchors are on {nodes}"))[0]


async def test_an_anchor_stands_for_a_pending_or_finished_pod_until_it_runs_again(env, lab, pods):
    node = pods[0].node_name
    await env.guard(markDelay="Never")
    await env.cordon(node)
    await env.delete_pod(pods[0])
    (anchor,) = await wait_anchors(env, node)
    await env.cordon(node, False)
    await env.wait_ready(3)
    await wait_anchors(env)
    # A drainer that listed only the anchor must not finish with the member back on the node.
    assert (await env.evict(anchor.name))[0] == 429

    failed = resources.PODS.path(env.namespace, "db-1", "status")
    keep = {"metadata": {"finalizers": ["example.com/keep"]}}
    await env.kube.patch(resources.PODS.path(env.namespace, "db-1"), keep)
    await env.kube.patch(failed, {"status": {"phase": "Failed"}})
    (anchor,) = await wait_anchors(env, pods[1].node_name)
    await lab.wait_ready(env.namespace, 1, ANCHOR)
    refused = resources.PODS.path(env.namespace, anchor.name, "status")
    await env.kube.patch(refused, {"status": {"phase": "Failed"}})
    assert "kubelet" in (await env.wait_event("AnchorFailed", "DrainPolicy", "db"))["message"]
    await env.wait_successor(anchor)
    await env.kube.patch(
        resources.PODS.path(env.namespace, "db-1"), {"metadata": {"finalizers": None}}
    )
    await env.wait_clean({})


async def test_a_database_that_was_scaled_to_zero_keeps_its_disks(env, lab, pods):
    async def has_finalizer():
        return (await env.policy())["metadata"].get("finalizers")

    async def has_none():
        return not await has_finalizer()

    await env.guard(strategy="Rebuild")
    path = resources.STATEFUL_SETS.path(env.namespace, "db")
    await env.kube.patch(path, {"spec": {"replicas": 0}})
    for pod in pods:
        await env.wait_gone(pod)
    anchors = await wait_anchors(env, *(pod.node_name for pod in pods))
    # A drainer whose mark we do not know may have listed the pod earlier.
    assert (await env.evict("db-0"))[0] == 429
    await env.cordon(anchors[0].node_name)
    await env.wait_answer(anchors[0].name, 429, "LastCopy")
    await env.until(has_finalizer, "the policy has its finalizer")
    await env.cordon(anchors[0].node_name, False)
    await env.until(has_none, "that drain is over, so a later finalizer is the next one's")
    await env.kube.delete(resources.CLAIMS.path(env.namespace, "data-db-2"))
    await wait_anchors(env, pods[0].node_name, pods[1].node_name)

    await env.cordon(pods[0].node_name)
    await env.until(has_finalizer, "the policy has its finalizer")
    await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    (anchor,) = (each for each in anchors if each.node_name == pods[0].node_name)
    await env.wait_answer(anchor.name, 429, "PolicyDeleted")
    await env.cordon(pods[0].node_name, False)
    await env.wait_policy_gone()


async def test_under_a_budget_gate_a_pdb_holds_the_anchor_and_the_report_has_the_caveats(
    env, lab, pods
):
    node = pods[0].node_name
    await env.add_budget(maxUnavailable=1)
    await env.guard(gate="Budget", strategy="Rebuild")
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.cordon(node)
        report = await env.wait_reason(node, "MemberDown")
        assert "autoscalers never start" in report["note"]
        await env.delete_pod(pods[0])
        (anchor,) = await wait_anchors(env, node)
        await lab.wait_ready(env.namespace, 1, ANCHOR)
        drain = await lab.drain(node)
        await env.until(lambda: "disruption budget" in drain.stderr, "kubectl meets the PDB")
        assert await env.is_untouched(anchor)
    assert await drain.wait(60) == 0

    async def only_the_users():
        return list(await env.budgets()) == ["db"]

    await env.until(only_the_users, "the anchor's PDB has gone")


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
