"""PDBs: tightened in place, put back exactly, or left alone and obeyed."""

import json

import msgspec
import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.objects import Pod
from nodeevictor.lab import workloads
from nodeevictor.model.selectors import Selector
from tests.commands.user import User

OUT_OF_REACH = 2147483647
NOT_RELEASED = {"key": "nodeevictor.io/released", "operator": "DoesNotExist"}


async def hold_a_drain(scene, pod):
    await scene.annotate_node(pod.node_name, "paused", "true")
    await scene.cordon(pod.node_name)
    await scene.wait_reason(pod.node_name, "Paused")


async def wait_spec(scene, description, check, name="db"):
    async def found():
        spec = (await scene.budgets()).get(name)
        return spec if spec and check(spec) else None

    return await scene.until(found, description)


def is_tight(spec):
    return NOT_RELEASED in spec["selector"].get("matchExpressions", ())


def blocks_karpenter(spec):
    """Karpenter launches no node ahead for the pods of such a PDB."""
    return spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%"


async def apply_as(scene, manager, manifest, **params):
    await scene.kube.call(
        "PATCH",
        resources.BUDGETS.path(scene.namespace, "db"),
        body=manifest,
        params={"fieldManager": manager, **params},
        content_type="application/apply-patch+yaml",
    )


def ownership(budget):
    return {
        (entry["manager"], entry["operation"]): entry["fieldsV1"]
        for entry in budget["metadata"]["managedFields"]
        if "subresource" not in entry
    }


@pytest.mark.parametrize(
    ("limits", "tight", "edited"),
    [
        ({"minAvailable": 2}, {"minAvailable": OUT_OF_REACH}, {"maxUnavailable": 2}),
        (
            {"maxUnavailable": "34%", "unhealthyPodEvictionPolicy": "AlwaysAllow"},
            {"maxUnavailable": "00%"},
            {"maxUnavailable": 1},
        ),
    ],
)
async def test_a_pdb_keeps_its_form_and_comes_back_with_its_owners(
    scene, lab, pods, limits, tight, edited
):
    before = await scene.add_budget(**limits)
    await scene.guard()
    assert (await scene.budget())["metadata"]["generation"] == 1  # untouched at rest
    await hold_a_drain(scene, pods[0])
    assert await wait_spec(scene, "it is tight", is_tight) == tight | {
        "unhealthyPodEvictionPolicy": "IfHealthyBudget",
        "selector": {"matchLabels": {"app": "db"}, "matchExpressions": [NOT_RELEASED]},
    }

    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.evict("db-0")
    await scene.wait_successor(pods[0])
    await scene.wait_clean({"db": before["spec"]})
    assert ownership(await scene.budget()) == ownership(before)

    # Without force, this would conflict with any field that stayed ours.
    manifest = workloads.budget("db", scene.namespace, {"app": "db"}, **edited)
    await apply_as(scene, "lab", manifest)
    assert (await scene.budget())["spec"] == manifest["spec"]


@pytest.mark.parametrize(
    ("manager", "limit"), [("kustomize-controller", "minAvailable"), ("argocd", "maxUnavailable")]
)
async def test_a_pdb_comes_back_although_a_gitops_tool_has_applied_our_values(
    scene, pods, manager, limit
):
    def manifest(**limits):
        return workloads.budget("db", scene.namespace, {"app": "db"}, **limits)

    in_git = manifest(**{limit: 2})
    await apply_as(scene, manager, in_git)
    before = await scene.budget()
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    live = await wait_spec(scene, "it is tight", is_tight)
    assert not blocks_karpenter(live)

    async def allows_nothing():
        budget = await scene.budget()
        is_current = budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
        return is_current and budget["status"]["disruptionsAllowed"] == 0

    await scene.until(allows_nothing, "Kubernetes has counted the tight PDB")
    # Told to ignore a field, both tools apply the value that they find in it.
    await apply_as(scene, manager, in_git | {"spec": live}, force="true")
    assert f"f:{limit}" in ownership(await scene.budget())[manager, "Apply"]["f:spec"]
    await scene.cordon(pods[0].node_name, False)
    await scene.wait_clean({"db": before["spec"]}, timeout=20)
    assert ownership(await scene.budget()) == ownership(before)

    # A sync that read the PDB before the restore, and writes after it.
    await apply_as(scene, manager, in_git | {"spec": live}, force="true")
    await scene.wait_clean({"db": before["spec"]}, timeout=20)
    await apply_as(scene, manager, manifest(**{limit: 1}))  # with no conflict


async def test_a_pdb_that_an_earlier_release_tightened_is_taken_over_and_restored(scene, pods):
    before = await scene.add_budget(maxUnavailable=1)
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    live = await wait_spec(scene, "it is tight", is_tight)
    saved = json.dumps({"version": 1, "policy": "db", "original": before["spec"]})
    async with scene.unobserved():
        changes = {"metadata": {"annotations": {"nodeevictor.io/original": saved}}}
        path = resources.BUDGETS.path(scene.namespace, "db")
        await scene.kube.patch(path, changes | {"spec": {"maxUnavailable": 0}})
    await wait_spec(scene, "it has today's form", lambda spec: spec == live)
    await scene.cordon(pods[0].node_name, False)
    await scene.wait_clean({"db": before["spec"]})


async def add_lookalike(scene, kind, name):
    """A pod with the members' labels, of another owner."""
    made = workloads.deployment(name, scene.namespace, 1)
    template = made["spec"]["template"]
    template["metadata"]["labels"] = {"app": "db"}
    made["spec"]["selector"] = {"matchLabels": {"app": "db"}}
    del template["spec"]["topologySpreadConstraints"]
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        made |= {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}
    await scene.lab.apply(made)

    async def found():
        pods = await scene.kube.list_all(resources.PODS.path(scene.namespace), Pod)
        return [p for p in pods if p.metadata.name.startswith(f"{name}-") and p.is_ready]

    return (await scene.until(found, f"{name} has a pod"))[0].metadata.name


async def test_a_pod_that_comes_later_with_the_members_labels_is_not_held(scene, pods):
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "a temporary PDB exists", is_tight, "nodeevictor-db")
    assert await scene.evict(await add_lookalike(scene, "Job", "backup")) == (201, "")
    await scene.wait_answer(await add_lookalike(scene, "Deployment", "proxy"), 201, timeout=20)
    temporary = msgspec.convert((await scene.budgets())["nodeevictor-db"]["selector"], Selector)
    assert all(temporary.matches(pod.metadata.labels) for pod in pods)


async def test_a_tightened_pdb_is_given_back_once_it_covers_another_pod(scene, pods):
    before = await scene.add_budget(minAvailable=2)
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "it is tight", is_tight)
    await scene.wait_answer(await add_lookalike(scene, "Deployment", "proxy"), 201, timeout=20)
    assert await scene.budgets() == {"db": before["spec"]}


async def test_a_pdb_is_judged_over_all_its_pods_and_as_it_will_be_once_they_are_up(scene, pods):
    """ECK's: it spans every node set, and allows one pod down only while the cluster is green."""
    await scene.stateful_set("masters", 2, labels={"app": "masters"}, storage=None)
    owner = {"apiVersion": "elasticsearch.k8s.elastic.co/v1", "kind": "Elasticsearch"}
    owner |= {"name": "db", "uid": "es", "controller": True}

    async def require(count):
        made = workloads.budget("db", scene.namespace, {}, minAvailable=count)
        both = {"key": "app", "operator": "In", "values": ["db", "masters"]}
        made["spec"]["selector"] = {"matchExpressions": [both]}
        made["metadata"]["ownerReferences"] = [owner]
        await scene.lab.apply(made)

    await require(4)
    await scene.guard()
    await scene.annotate_node(pods[0].node_name, "paused", "true")
    with scene.lab.kubelet.hold_unready("masters-0"):
        await scene.delete_pod(await scene.pod("masters-0"))
        await require(5)
        await scene.request(pods[0])
        await scene.annotate_node(pods[0].node_name, "paused", None)
        await scene.wait_reason(pods[0].node_name, "BudgetExhausted", timeout=20)
        found = await User(scene.lab.kubeconfig).data("doctor", "-n", scene.namespace, code=None)
        grave = [each for each in found["findings"] if each["result"] == "fail"]
        assert not [each for each in grave if each["check"] == "budgets"]
    await require(4)
    await scene.wait_gone(pods[0])
    timeline = (await scene.report(pods[0].node_name))["timeline"]
    assert "BudgetForbids" not in [each["reason"] for each in timeline]


async def test_the_tight_pdb_holds_by_itself_if_the_webhook_is_removed(scene, lab, pods):
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "a temporary PDB exists", is_tight, "nodeevictor-db")
    await scene.daemon.kill()
    await scene.kube.delete(resources.WEBHOOKS.path(name="nodeevictor"))
    await scene.wait_answer("db-0", 429, "disruption budget")


async def test_a_temporary_pdb_gives_way_to_the_users_own(scene, pods):
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "a temporary PDB exists", is_tight, "nodeevictor-db")
    manifest = workloads.budget("db", scene.namespace, {"app": "db"}, minAvailable=2)
    await scene.lab.apply(manifest)
    await wait_spec(scene, "the user's PDB is tight", is_tight)
    assert list(await scene.budgets()) == ["db"]
    await scene.cordon(pods[0].node_name, False)
    await scene.wait_clean({"db": manifest["spec"]})


async def test_an_edit_in_mid_drain_wins(scene, pods):
    before = await scene.add_budget(minAvailable=2)
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "it is tight", is_tight)
    path = resources.BUDGETS.path(scene.namespace, "db")
    await scene.kube.call(
        "PATCH",
        path,
        body={"spec": {"minAvailable": 1}},
        params={"fieldManager": "user"},
        content_type="application/merge-patch+json",
    )
    await wait_spec(scene, "it is tight again", lambda spec: spec["minAvailable"] == OUT_OF_REACH)
    await scene.cordon(pods[0].node_name, False)
    await scene.wait_clean({"db": before["spec"] | {"minAvailable": 1}})


async def test_a_pdb_that_keeps_being_reverted_is_left_alone(scene, pods):
    before = await scene.add_budget(minAvailable=2)
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    for _ in range(3):
        await wait_spec(scene, "it is tight", is_tight)
        await scene.add_budget(minAvailable=2)
    condition = await scene.wait_condition("BudgetsManaged", "False")
    assert "keeps being reverted" in condition["message"]
    await scene.wait_event("BudgetLeftAlone", "DrainPolicy", "db")
    assert await scene.budgets() == {"db": before["spec"]}


@pytest.mark.parametrize(
    "why", ["is owned by StatefulSet", "also covers other workloads", "under budgets: Leave"]
)
async def test_a_pdb_that_is_not_ours_to_change_is_obeyed_and_reported(scene, lab, pods, why):
    manifest = workloads.budget("db", scene.namespace, {"app": "db"}, minAvailable=2)
    if "owned" in why:
        owner = await scene.kube.get(resources.STATEFUL_SETS.path(scene.namespace, "db"), dict)
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}
        reference |= {"name": "db", "uid": owner["metadata"]["uid"]}
        manifest["metadata"]["ownerReferences"] = [reference]
    if "covers" in why:
        await scene.deployment(replicas=1)
        manifest["spec"]["selector"] = {}
    await lab.apply(manifest)
    await scene.guard(budgets="Leave" if "Leave" in why else "Tighten")
    await hold_a_drain(scene, pods[0])
    assert why in (await scene.wait_condition("BudgetsManaged", "False"))["message"]
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.evict("db-0")
    await scene.wait_successor(pods[0])
    await scene.wait_clean({"db": manifest["spec"]})
    assert (await scene.budget())["metadata"]["generation"] == 1


async def test_under_budgets_leave_whole_drains_go_in_turn_and_no_pdb_is_written(scene, lab, pods):
    before = await scene.add_budget(maxUnavailable=2)
    await scene.guard(budgets="Leave")
    drains = [await lab.drain(pod.node_name) for pod in pods[:2]]
    assert [await drain.wait(90) for drain in drains] == [0, 0]
    await scene.wait_clean({"db": before["spec"]})
    assert max(map(len, scene.outages({pod.name: pod.node_name for pod in pods}))) == 1
    assert (await scene.budget())["metadata"]["generation"] == 1


async def test_a_pdb_that_allows_nothing_blocks_and_says_so(scene, pods):
    await scene.add_budget(maxUnavailable=0)
    await scene.guard()
    await scene.request(pods[0])
    report = await scene.wait_reason(pods[0].node_name, "BudgetForbids")
    assert (report["phase"], "PDB db" in report["message"]) == ("Blocked", True)
    assert (await scene.budget())["metadata"]["generation"] == 1
    await scene.add_budget(maxUnavailable=1)
    await scene.wait_gone(pods[0])


async def test_the_budget_gate_holds_with_no_webhook_and_takes_a_mark_for_a_request(scene, pods):
    before = await scene.add_budget(minAvailable=2)
    await scene.guard(gate="Budget")
    await scene.wait_answer("db-1", 429, "disruption budget")
    with scene.lab.kubelet.hold_terminating("db-0"):
        await scene.cordon(pods[0].node_name)
        await scene.wait_reason(pods[0].node_name, "Terminating")
        drain = await scene.lab.drain(pods[0].node_name)
        await scene.until(lambda: "evicting pod" in drain.output, "kubectl has listed the pod")
    await scene.wait_successor(pods[0])
    await drain.kill()  # it may be asking for the successor by now, as the NodeDrain warns
    assert await (await scene.lab.drain(pods[0].node_name)).wait(60) == 0
    await scene.wait_event("ZoneClosed", "DrainPolicy", "db")
    await scene.apply_policy(gate="Budget", maintenanceLimit="0")  # a mistake keeps the gate
    await scene.wait_condition("Valid", "False")
    await scene.wait_answer("db-1", 429, "disruption budget")
    assert is_tight((await scene.budget())["spec"])

    await scene.kube.delete(resources.POLICIES.path(scene.namespace, "db"))
    await scene.wait_policy_gone()
    assert await scene.budgets() == {"db": before["spec"]}


async def test_a_pdb_whose_policy_was_torn_away_is_restored(scene, pods):
    before = await scene.add_budget(minAvailable=2)
    await scene.guard()
    await hold_a_drain(scene, pods[0])
    await wait_spec(scene, "it is tight", is_tight)
    path = resources.POLICIES.path(scene.namespace, "db")
    await scene.kube.delete(path)
    await scene.kube.patch(path, {"metadata": {"finalizers": None}})
    await wait_spec(scene, "it is restored", lambda spec: spec == before["spec"])
